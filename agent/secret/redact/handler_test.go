package redact

import (
	"bytes"
	"encoding/json"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"testing/slogtest"
)

type lazyValue string

func (l lazyValue) LogValue() slog.Value { return slog.StringValue(string(l)) }

func TestHandlerMasksEveryPartOfARecord(t *testing.T) {
	const secret = "hunter2"
	var output bytes.Buffer
	redactor := New()
	logger := slog.New(redactor.WrapHandler(slog.NewJSONHandler(&output, nil))).With("early", secret).WithGroup(secret)
	redactor.Add(secret, "987654")
	logger.Info("saw "+secret, secret, 1, "err", errors.New(secret+` in {"a":"generated"}`), "bytes", []byte(secret),
		"lazy", lazyValue(secret), "list", []string{secret}, "object", map[string]string{"a": "generated"},
		slog.Group("g", "pin", 987654), "count", 3, "none", nil)
	expected := strings.ReplaceAll(`"msg":"saw _","early":"_","_":{"_":1,"err":"_ in _","bytes":"_","lazy":"_",`+
		`"list":"[_]","object":"_","g":{"pin":"_"},"count":3,"none":null}}`, "_", Mask)
	if !strings.Contains(output.String(), expected) {
		t.Errorf("actual %sexpected %s", &output, expected)
	}
}

func TestHandlerSatisfiesSlogContract(t *testing.T) {
	var output bytes.Buffer
	slogtest.Run(t, func(*testing.T) slog.Handler {
		output.Reset()
		return New().WrapHandler(slog.NewJSONHandler(&output, nil))
	}, func(t *testing.T) (record map[string]any) {
		if err := json.Unmarshal(output.Bytes(), &record); err != nil {
			t.Fatal(err)
		}
		return record
	})
}
