package agentstatus

import (
	"strings"
	"testing"
)

func TestFindReleaseErrorListsExistingNames(t *testing.T) {
	_, err := Snapshot{Releases: []Release{{Name: "db"}, {Name: "shop"}}}.FindRelease("missing")
	if err == nil || !strings.Contains(err.Error(), "this cluster has db, shop") {
		t.Errorf("expected an error that lists db and shop, actual %v", err)
	}
}
