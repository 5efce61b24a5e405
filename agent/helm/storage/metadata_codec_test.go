package storage

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/plan"
	"cairn.dev/cairn/agent/spec"
)

// format1Annotation is metadata as existing clusters store it. It must stay readable, so this text never changes.
const format1Annotation = `{"format":1,"action":"rollback",
"attempt":{"inputs":{"values":"v","chart":"c"},
"terms":{"timeout":60000000000,"wait":true,"rollback":true,"recreate":true},"retry":"r"},
"policy":{"name":"shop","tier":2,"tierName":"apps","needs":["db"],
"drift":{"mode":"warn","ignore":[{"kind":"K","name":"n","paths":["/p"]}]},"paused":true,"held":"h"},
"commit":"abc","chart":"app-1.0.0","chartDigest":"d","asked":{"x/v1":true},"crds":["a.b"],
"strays":[{"group":"g","kind":"K","namespace":"ns","name":"n"}],"hooked":["pre-rollback"],"tries":1,"failure":"f",
"rejected":{"attempt":{"inputs":{"values":"w"},"terms":{"timeout":1}},"asked":{"y/v1":false},"cause":"c"}}`

// format2Annotation has every key of format 2, in the order in which they are written. No key or value may change.
const format2Annotation = `{"format":2,"requires":["f"],"serial":7,"contentDigest":"c","storedChartDigest":"s",
"verification":{"gitPending":true,"excludedObjects":[{"kind":"K","name":"e"}],"excludesHooks":true},"action":"delete",
"attempt":{"inputs":{"values":"v","chart":"c"},
"terms":{"timeout":1,"wait":true,"rollback":true,"recreate":true,"dropUnknownFields":true},"retry":"r"},
"policy":{"name":"shop","tier":2,"tierName":"apps","needs":["db"],
"drift":{"mode":"heal","ignore":[{"kind":"K","name":"n","paths":["/p"]}]},
"paused":true,"pausedUntil":9,"hold":"claims","held":"h","staleApproval":true},
"commit":"abc","chart":"app-1.0.0","chartDigest":"d","asked":{"x/v1":true},"lookup":true,"hasSecrets":true,
"publicImages":["i"],"generatedSecrets":[{"kind":"Secret","namespace":"ns","name":"g"}],
"crds":["a.b"],"crdSchemas":{"a.b":{"fieldCount":3,"digest":"d"}},"warnings":["w"],
"strays":[{"group":"g","kind":"K","namespace":"ns","name":"n"}],"taken":[{"kind":"K","name":"t"}],
"hooked":["pre-delete"],"tries":1,"failure":"f","unready":true,
"rejected":{"attempt":{"inputs":{"values":"w"},"terms":{"timeout":1}},"asked":{"y/v1":false},"cause":"c"}}`

func TestFormat1MetadataIsDecodedCompletely(t *testing.T) {
	expected := &RevisionMetadata{
		Format: 1,
		Action: Rollback,
		Desired: DesiredRevision{
			Inputs:     Inputs{Values: "v", Chart: "c"},
			Options:    RolloutOptions{Timeout: time.Minute, Wait: true, Rollback: true, Recreate: true},
			RetryToken: "r",
		},
		Policy: Policy{
			Name: "shop", Tier: 2, TierName: "apps", Needs: []string{"db"}, Paused: true,
			RemovalHold: RemovalHold{HoldReason: plan.HoldForPVCs, HoldMessage: "h"},
			Drift: spec.Drift{
				Mode:   spec.DriftWarn,
				Ignore: []spec.IgnoreRule{{Kind: "K", Name: "n", Paths: []string{"/p"}}},
			},
		},
		Commit:              "abc",
		Chart:               "app-1.0.0",
		ChartDigest:         "d",
		CapabilityQueries:   map[string]bool{"x/v1": true},
		CRDs:                []string{"a.b"},
		PendingPrune:        KeyList{{Group: "g", Kind: "K", Namespace: "ns", Name: "n"}},
		CompletedHookEvents: []HookEvent{"pre-rollback"},
		FailureCount:        1,
		Failure:             "f",
		RolledBackUpgrade: &FailedUpgrade{
			Desired:           DesiredRevision{Inputs: Inputs{Values: "w"}, Options: RolloutOptions{Timeout: 1}},
			CapabilityQueries: map[string]bool{"y/v1": false},
			Cause:             "c",
		},
	}
	if actual := decodeMetadata(format1Annotation); !reflect.DeepEqual(actual, expected) {
		t.Errorf("decoded %+v, expected %+v", actual, expected)
	}
	for message, expected := range map[string]plan.RemovalHold{
		"more than five releases would go at once": plan.HoldForCount,
		"all releases would go at once":            plan.HoldForAll,
		"":                                         "",
	} {
		const template = `{"format":1,"lookup":true,"taken":[{"kind":"K","name":"n"}],"policy":{"held":%q}}`
		metadata := decodeMetadata(fmt.Sprintf(template, message))
		if metadata.Policy.HoldReason != expected || !metadata.UsesLookup || len(metadata.TransferredObjects) != 1 {
			t.Errorf("message %q: decoded %+v, expected the hold %q", message, metadata, expected)
		}
	}
}

func TestFormat2MetadataIsRewrittenUnchanged(t *testing.T) {
	metadata := decodeMetadata(format2Annotation)
	if len(metadata.Extensions) > 0 {
		t.Errorf("the unknown keys are %v, expected none", slices.Collect(maps.Keys(metadata.Extensions)))
	}
	if actual, expected := encodeMetadata(*metadata), strings.ReplaceAll(format2Annotation, "\n", ""); actual != expected {
		t.Errorf("the metadata is rewritten as\n%s, expected\n%s", actual, expected)
	}
}

// The fixture holds the Secrets that commit 1aefe91 stored in the upgrade test. It never changes.
func TestFormat1SecretsAreDecodedCompletely(t *testing.T) {
	data, err := os.ReadFile("testdata/records-format-1.json")
	if err != nil {
		t.Fatal(err)
	}
	var secrets corev1.SecretList
	if err := json.Unmarshal(data, &secrets); err != nil || len(secrets.Items) == 0 {
		t.Fatalf("decoded %d Secrets with error %v, expected at least one and no error", len(secrets.Items), err)
	}
	for _, secret := range secrets.Items {
		record, err := decodeRecord(secret.Data[recordDataKey])
		if err != nil || record.Name != secret.Labels["name"] || record.Manifest == "" || record.Chart.Name == "" {
			t.Errorf("%s: decoded %+v with error %v, expected a record with its name, manifest and chart", secret.Name, record, err)
		}
		annotation := secret.Annotations[metadataAnnotation]
		rewritten := encodeMetadata(*decodeMetadata(annotation))
		var expected, actual map[string]any
		err = errors.Join(json.Unmarshal([]byte(annotation), &expected), json.Unmarshal([]byte(rewritten), &actual))
		if err != nil {
			t.Fatal(err)
		}
		expected["format"] = float64(metadataFormat)
		if policy := expected["policy"].(map[string]any); policy["held"] != nil {
			policy["hold"] = string(plan.HoldForPVCs)
		}
		if !reflect.DeepEqual(actual, expected) {
			t.Errorf("%s: the metadata is rewritten as %v, expected %v", secret.Name, actual, expected)
		}
	}
}

func TestUnknownKeysArePreservedAndUnknownFeaturesAreUnsupported(t *testing.T) {
	metadata := decodeMetadata(`{"format":2,"action":"install","tests":{"passed":true}}`)
	encoded := encodeMetadata(*metadata)
	if metadata.isUnsupported() || !strings.Contains(encoded, `"tests":{"passed":true}`) {
		t.Errorf("the metadata is rewritten as %s, expected it to keep the key tests", encoded)
	}
	for _, annotation := range []string{
		`{"format":3,"policy":"of another type"}`,
		`{"format":3,"policy":{"drift":"of another type"}}`,
		`{"format":2,"requires":["tenant"],"tenant":"payments"}`,
	} {
		if metadata := decodeMetadata(annotation); metadata == nil || !metadata.isUnsupported() {
			t.Errorf("%s is decoded as %+v, expected unsupported metadata", annotation, metadata)
		}
	}
}

func TestLongKeyListsFitInAnAnnotation(t *testing.T) {
	for _, keyCount := range []int{1, maxUncompressedKeyCount, maxUncompressedKeyCount + 1, 20_000} {
		var keys KeyList
		for i := range keyCount {
			keys = append(keys, kube.ConfigMaps.NewKey("monitoring", fmt.Sprintf("grafana-dashboard-of-the-team-%d", i)))
		}
		encoded := encodeMetadata(RevisionMetadata{PendingPrune: keys})
		if decoded := decodeMetadata(encoded); len(encoded) > 128<<10 || !slices.Equal(decoded.PendingPrune, keys) {
			t.Errorf("%d keys take %d bytes and %d are decoded, expected at most 128 KiB and all keys",
				keyCount, len(encoded), len(decoded.PendingPrune))
		}
		decodedCount := len(decodeUnsignedMetadata(encoded).PendingPrune)
		if (decodedCount == keyCount) != (keyCount <= maxUncompressedKeyCount) {
			t.Errorf("%d of %d keys are decoded from unsigned metadata, expected all keys only for a list of at most %d",
				decodedCount, keyCount, maxUncompressedKeyCount)
		}
	}
}
