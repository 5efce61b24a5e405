package e2e

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cairn.dev/cairn/agent/kube"
)

// waitForConvergence commits a fix for each defect in git, changes nothing else, and checks that the cluster converges
// to git.
func (c *chaosTest) waitForConvergence() {
	current := c.getCurrentState()
	hasDefect := func(version releaseVersion) bool { return version.defect != "" }
	if current.isInvalid || slices.ContainsFunc(slices.Collect(maps.Values(current.versions)), hasDefect) {
		c.pushState(func(state *repositoryState, nextNumber int) {
			for name, version := range state.versions {
				if version.defect != "" {
					state.versions[name] = releaseVersion{number: nextNumber}
				}
			}
		})
	}
	// The controller manager can take half a minute to find a restarted API server.
	c.waitUntilNoErrorWithin(2*time.Minute, func() error {
		c.restartAgentIfExited()
		if status := c.getSyncStatus(); status.Commit != c.head || !status.Quiescent {
			return fmt.Errorf("the Sync is %s at %q, expected a final result for %s: %s", status.Phase, status.Commit,
				c.head, status.Message)
		}
		return nil
	})
	c.waitForSyncReady()
	for _, release := range chaosReleases {
		c.waitForAuthenticRecord(release)
	}
	c.waitForSyncReady()
	for _, release := range chaosReleases {
		c.assertReleaseConverged(release)
	}
	c.assertPasswordUnchanged()
	c.assertProtectedObjectsRetained()
}

// assertProtectedObjectsRetained checks that each object in protectedUIDs still has its UID, and adds new objects.
func (c *chaosTest) assertProtectedObjectsRetained() {
	for _, resource := range []kube.Resource{kube.PersistentVolumeClaims, kube.CRDs, kube.Namespaces} {
		actualUIDs := map[kube.Key]string{}
		_, err := c.client.MetadataOnly().List(context.Background(), kube.Query{Resource: resource},
			func(object *unstructured.Unstructured) {
				if object.GetDeletionTimestamp() == nil {
					actualUIDs[kube.GetKey(object)] = string(object.GetUID())
				}
			})
		c.requireNoError(err)
		for key, expectedUID := range c.protectedUIDs {
			if key.Is(resource) && actualUIDs[key] != expectedUID {
				c.Fatalf("%s has the UID %q, expected %q", key, actualUIDs[key], expectedUID)
			}
		}
		maps.Copy(c.protectedUIDs, actualUIDs)
	}
}

func (c *chaosTest) assertReleaseConverged(release chaosRelease) {
	version, isDeclared := c.getCurrentState().versions[release.name]
	history := c.getHistory(release.name)
	var actual, expected []string
	_, err := c.client.MetadataOnly().List(context.Background(), kube.Query{Resource: kube.ConfigMaps, Namespace: c.id},
		func(object *unstructured.Unstructured) {
			isCurrent := object.GetName() == fmt.Sprintf("%s-v%d", release.name, version.number)
			if strings.HasPrefix(object.GetName(), release.name+"-v") &&
				(isCurrent || !c.unrecordedObjects[object.GetName()]) {
				actual = append(actual, object.GetName())
			}
		})
	c.requireNoError(err)
	if isDeclared {
		expected = []string{fmt.Sprintf("%s-v%d", release.name, version.number)}
	}
	if !slices.Equal(actual, expected) {
		c.Fatalf("%s has the objects %v, expected %v; its history is %s", release.name, actual, expected, history)
	}
	if !isDeclared {
		c.waitForHistory(release.name, "")
		c.assertNotFound("deployment/" + release.name)
		return
	}
	const maxHistory = 10
	// "ing" matches the statuses pending-* and uninstalling.
	if strings.Count(history, "deployed") != 1 || !strings.HasSuffix(history, "deployed") ||
		strings.Contains(history, "ing") || strings.Count(history, ":") > maxHistory {
		c.Fatalf("the history of %s is %s, expected at most %d finished revisions, of which only the last is deployed",
			release.name, history, maxHistory)
	}
	c.waitForField("configmap/"+release.name, ".data", fmt.Sprintf(`{"value":"%d"}`, version.number))
	c.waitForField("deployment/"+release.name, imagePath, fmt.Sprintf("app:%d", version.number))
	c.waitForField("deployment/"+release.name, envPath, fmt.Sprintf("V%d", version.number))
	c.waitForField("deployment/"+release.name, ".spec.replicas", "1")
}

// assertRolloutOrder checks two properties in the audit log and returns the number of orderings that it checked. First,
// the agent deleted no object of a protected kind. Second, when a version was first applied, some pushed state declared
// it, and all predecessors in that state with the same or a later version number were ready.
func (c *chaosTest) assertRolloutOrder() (orderingCount int) {
	protectedResources := []string{"persistentvolumeclaims", "persistentvolumes", "customresourcedefinitions", "namespaces"}
	firstWriteTimes := map[string]time.Time{}
	for _, request := range c.listWrites(time.Time{}) {
		if request.Verb == "delete" && slices.Contains(protectedResources, request.Resource) {
			c.Errorf("unexpected request from the agent: %s %s", request.Verb, request.URI)
		}
		if _, isKnown := firstWriteTimes[request.Name]; !isKnown && request.Resource == "configmaps" {
			firstWriteTimes[request.Name] = request.ReceivedTime
		}
	}
	for _, release := range chaosReleases {
		for number := range c.states {
			applyTime, exists := firstWriteTimes[fmt.Sprintf("%s-v%d", release.name, number)]
			if !exists {
				continue
			}
			var unready []string
			isOrdered := false
			isContinuouslyDeclared := true
			for _, state := range c.states[number:] {
				version, isDeclared := state.versions[release.name]
				isRequested := isDeclared && version.number == number
				isContinuouslyDeclared = isContinuouslyDeclared && isRequested
				if !isRequested || state.pushTime.After(applyTime) {
					continue
				}
				unreadyCount := len(unready)
				for _, predecessor := range chaosReleases {
					// A version that is declared again counts as a change of the later commit, so a stalled predecessor
					// does not block it.
					predecessorVersion, isDeclared := state.versions[predecessor.name]
					if !isDeclared || !release.isOrderedAfter(predecessor) ||
						predecessorVersion.number < number || !isContinuouslyDeclared {
						continue
					}
					orderingCount++
					readyTime, exists := firstWriteTimes[fmt.Sprintf("%s-ready-v%d", predecessor.name, predecessorVersion.number)]
					if !exists || readyTime.After(applyTime) {
						unready = append(unready, fmt.Sprintf("%s-v%d", predecessor.name, predecessorVersion.number))
					}
				}
				isOrdered = isOrdered || len(unready) == unreadyCount
			}
			if !isOrdered {
				c.Errorf("%s-v%d was applied at %s, expected only after these were ready: %v", release.name, number,
					applyTime.Format(time.StampMilli), unready)
			}
		}
	}
	return orderingCount
}
