package object

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"

	"k8s.io/client-go/rest"

	"cairn.dev/cairn/agent/kube"
)

// errInvalidName is wrapped by the error for a name or namespace that is not a valid URL path segment.
var errInvalidName = errors.New("a name or a namespace")

// Validate returns the first error in objects that can be detected without a request. Call it before any write.
func Validate(objects []Rendered) error {
	bodiesByKey := map[kube.Key][]byte{}
	for _, rendered := range objects {
		if body, isDuplicate := bodiesByKey[rendered.Key]; isDuplicate && !bytes.Equal(body, rendered.Body) {
			return fmt.Errorf("%s is declared twice with different content; remove or rename one", rendered.Key)
		}
		bodiesByKey[rendered.Key] = rendered.Body
		// No request can address an object with such a name, not even a deletion.
		problems := slices.Concat(
			rest.IsValidPathSegmentName(rendered.Name), rest.IsValidPathSegmentName(rendered.Namespace))
		if len(problems) > 0 {
			return fmt.Errorf("%s: %w %s", rendered.Key, errInvalidName, problems[0])
		}
		if rendered.Is(kube.Secrets) {
			if err := validateSecret(rendered.Decode().Object); err != nil {
				return fmt.Errorf("%s: %w", rendered.Key, err)
			}
		}
	}
	return nil
}

// validateSecret checks the values of a normalized Secret, because the API server's error about one value would
// quote the others.
func validateSecret(secret map[string]any) error {
	if secret["stringData"] != nil {
		return errors.New("a value in stringData is not a string; quote it")
	}
	data, _ := secret["data"].(map[string]any)
	for name, value := range data {
		text, isString := value.(string)
		if _, err := base64.StdEncoding.DecodeString(text); !isString || err != nil {
			return fmt.Errorf("the value of %q in data is not base64; encode it, or use stringData", name)
		}
	}
	return nil
}
