package commitstatus

import (
	"encoding/json"
	"reflect"
	"testing"
)

func TestCheckpointKeepsItsStoredFormat(t *testing.T) {
	const stored = `{"head":{"commit":"c3","ref":"main","state":1,"description":"up"},"since":5,"revisions":2,` +
		`"traced":"c3","riders":["c2"],"owed":[{"commit":"c1","state":2}]}`
	expected := Checkpoint{
		Head:                Status{Commit: "c3", Ref: "main", State: Success, Description: "up"},
		HeadStartTime:       5,
		RepostCount:         2,
		LastScannedCommit:   "c3",
		SupersededCommits:   []string{"c2"},
		UnconfirmedStatuses: []Status{{Commit: "c1", State: Failure}},
	}
	var decoded Checkpoint
	assertNoError(t, json.Unmarshal([]byte(stored), &decoded))
	if !reflect.DeepEqual(decoded, expected) {
		t.Errorf("decoded %+v, expected %+v", decoded, expected)
	}
	if encoded := string(mustSucceed(json.Marshal(expected))); encoded != stored {
		t.Errorf("encoded %s, expected %s", encoded, stored)
	}
}
