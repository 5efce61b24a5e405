package informer

import (
	"strconv"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cairn.dev/cairn/agent/kube"
)

func TestCacheIgnoresOutdatedResourceVersions(t *testing.T) {
	// Each step is an origin and a resource version. expected lists the versions that onChange receives, with "deleted"
	// for a deletion.
	for name, testCase := range map[string]struct{ steps, expected string }{
		"a write is visible at once and notified once":   {"put 5, watch 5", "5"},
		"an outdated watch event is ignored":             {"put 7, watch 5, watch 7", "7"},
		"an outdated write response is ignored":          {"watch 7, put 5", "7"},
		"an outdated response does not undo a deletion":  {"watch 5, delete 6, put 5", "5 deleted"},
		"an outdated deletion keeps a recreated object":  {"watch 5, put 9, delete 6, watch 9", "5 9"},
		"a deletion may have the version last delivered": {"watch 5, delete 5", "5 deleted"},
	} {
		var notifications []string
		summaryCache := &SummaryCache[string]{
			query:     kube.Query{Resource: kube.Pods},
			summarize: (*unstructured.Unstructured).GetResourceVersion,
			entries:   map[kube.Key]cacheEntry[string]{},
			onChange: func(change Change[string]) {
				if change.Live == nil {
					change.Summary = "deleted"
				}
				notifications = append(notifications, change.Summary)
			},
		}
		for step := range strings.SplitSeq(testCase.steps, ", ") {
			origin, resourceVersion, _ := strings.Cut(step, " ")
			live := kube.Pods.NewObject("shop", "web")
			live.SetResourceVersion(resourceVersion)
			if origin == "put" {
				summaryCache.Put(live)
			} else if err := (reflectorAdapter[string]{summaryCache}).handleEvent(live, origin == "delete"); err != nil {
				t.Fatal(err)
			}
		}
		cached, exists := summaryCache.Get(kube.Pods.NewKey("shop", "web"))
		if !exists {
			cached = "deleted"
		}
		if actual := strings.Join(notifications, " "); actual != testCase.expected || !strings.HasSuffix(actual, cached) {
			t.Errorf("%s: notified %q and cached %q, expected %q", name, actual, cached, testCase.expected)
		}
	}
}

func TestWaitUntilMissesNoChangeBetweenChecks(t *testing.T) {
	summaryCache := newSummaryCache(nil, kube.Query{Resource: kube.Pods}, parseResourceVersion, nil)
	// A change follows each check immediately, and no other event wakes the wait.
	err := summaryCache.WaitUntil(t.Context(), kube.Pods.NewKey("shop", "web"), func(observedVersion uint64, _ bool) bool {
		live := kube.Pods.NewObject("shop", "web")
		live.SetResourceVersion(strconv.FormatUint(observedVersion+1, 10))
		summaryCache.Put(live)
		return observedVersion == 5
	})
	if err != nil {
		t.Fatal(err)
	}
}
