package health

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"cairn.dev/cairn/agent/kube"
)

var testTime = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// parsePods parses text such as "old:ready new:crashing", which has one REVISION:STATE field for each pod. The index of
// a field is the pod's ordinal and the name of its node. The revision "old" is the current revision, "new" is the update
// revision, and "bad" is a revision whose rollout never completed. A "hung" pod has been running and unready for an hour.
func parsePods(text string) (pods []Pod) {
	for ordinal, field := range strings.Fields(text) {
		revision, state, _ := strings.Cut(field, ":")
		pod := Pod{
			Name:         fmt.Sprint("web-", ordinal),
			Node:         fmt.Sprint(ordinal),
			Revision:     revision,
			Ready:        state == "ready",
			Terminating:  state == "terminating",
			UnreadySince: testTime,
		}
		switch state {
		case "crashing":
			pod.Cause = "CrashLoopBackOff"
		case "hung":
			pod.UnreadySince = testTime.Add(-time.Hour)
			pod.RunningSince = pod.UnreadySince
		case "started", "restarted":
			pod.RunningSince = testTime
			pod.HasRestarted = state == "restarted"
		}
		pods = append(pods, pod)
	}
	return pods
}

func TestFindStalledPods(t *testing.T) {
	for name, testCase := range map[string]struct {
		pods                                        string
		partition                                   int64
		daemonSet, onDelete, afterFailure, outdated bool
		expected                                    string
	}{
		"a ready pod is kept":                       {pods: "old:ready bad:ready"},
		"a pod with the new template is kept":       {pods: "new:crashing"},
		"an abandoned revision is replaced":         {pods: "old:ready bad:starting", expected: "web-1"},
		"the lowest ordinal is deleted first":       {pods: "bad:crashing bad:crashing", expected: "web-0"},
		"one is deleted at a time":                  {pods: "bad:terminating bad:crashing"},
		"a restarting pod is kept":                  {pods: "old:starting"},
		"a failed rollout skips the grace period":   {pods: "old:starting", afterFailure: true, expected: "web-0"},
		"the grace period has expired":              {pods: "old:hung", expected: "web-0"},
		"an unready updated pod blocks deletion":    {pods: "old:crashing new:crashing"},
		"a partition keeps its current revision":    {pods: "old:crashing new:ready", partition: 1},
		"a partition deletes an abandoned revision": {pods: "bad:crashing new:ready", partition: 1, expected: "web-0"},
		"OnDelete keeps a pod that runs":            {pods: "old:hung", onDelete: true, afterFailure: true},
		"OnDelete deletes a pod that cannot run":    {pods: "old:crashing", onDelete: true, expected: "web-0"},
		"an outdated status selects no pod":         {pods: "bad:crashing", outdated: true},
		"a rolling DaemonSet's pods are kept":       {pods: "old:crashing", daemonSet: true},
		"an OnDelete DaemonSet's pods are deleted": {
			pods:      "old:crashing old:ready old:crashing",
			daemonSet: true,
			onDelete:  true,
			expected:  "web-0 web-2",
		},
	} {
		workload := Workload{
			Key:             kube.StatefulSets.NewKey("shop", "web"),
			Observed:        !testCase.outdated,
			OnDelete:        testCase.onDelete,
			Partition:       testCase.partition,
			CurrentRevision: "old",
			UpdateRevision:  "new",
		}
		if testCase.daemonSet {
			workload.Key = kube.DaemonSets.NewKey("shop", "web")
		}
		var names []string
		for _, pod := range workload.FindStalledPods(parsePods(testCase.pods), testCase.afterFailure, testTime) {
			names = append(names, pod.Name)
		}
		if actual := strings.Join(names, " "); actual != testCase.expected {
			t.Errorf("%s: actual %q, expected %q", name, actual, testCase.expected)
		}
	}
}

func TestPodIsNotStalledIfImplicitPartitionWouldRecreateItUnchanged(t *testing.T) {
	for pods, expected := range map[string]string{
		"old:crashing old:ready old:ready":       "",
		"old:ready old:crashing old:ready":       "",
		"old:crashing old:crashing old:crashing": "web-2",
		"old:ready old:crashing new:ready":       "web-1",
		"bad:crashing old:ready old:ready":       "web-0",
		"old:crashing":                           "web-0",
	} {
		workload := Workload{
			Key:                  kube.StatefulSets.NewKey("shop", "web"),
			Observed:             true,
			HasImplicitPartition: true,
			CurrentRevision:      "old",
			UpdateRevision:       "new",
			CurrentCount:         int64(strings.Count(pods, "old:")),
		}
		var actual string
		for _, pod := range workload.FindStalledPods(parsePods(pods), false, testTime) {
			actual += pod.Name
		}
		if actual != expected {
			t.Errorf("%s: actual %q, expected %q", pods, actual, expected)
		}
	}
}

func TestCountAcceptedUnreadyPods(t *testing.T) {
	for name, testCase := range map[string]struct {
		pods                               string
		isParallel, isRolling, isLastCheck bool
		expected                           int
	}{
		"running pods are accepted":         {pods: "new:hung old:hung", expected: 2},
		"a ready pod is not counted":        {pods: "new:ready new:hung", expected: 1},
		"a rolling update accepts none":     {pods: "new:hung new:hung", isRolling: true},
		"one pod crashes":                   {pods: "new:hung new:crashing"},
		"one pod has no running container":  {pods: "new:hung new:starting", isLastCheck: true},
		"one pod is terminating":            {pods: "new:hung old:terminating"},
		"a pod has just started":            {pods: "new:ready new:started"},
		"a just-started pod at the timeout": {pods: "new:ready new:started", isLastCheck: true, expected: 1},
		"a pod is between two crashes":      {pods: "new:ready new:restarted", isLastCheck: true},
		"OrderedReady creates no later pod": {pods: "new:hung", expected: 1},
		"Parallel lacks a pod":              {pods: "new:hung", isParallel: true},
	} {
		workload := Workload{
			Key:          kube.StatefulSets.NewKey("shop", "web"),
			Observed:     true,
			OnDelete:     !testCase.isRolling,
			IsParallel:   testCase.isParallel,
			DesiredCount: 2,
		}
		actual := workload.CountAcceptedUnreadyPods(parsePods(testCase.pods), testCase.isLastCheck, testTime)
		if actual != testCase.expected {
			t.Errorf("%s: actual %d, expected %d", name, actual, testCase.expected)
		}
	}
}

func TestIsRolledOutToReadyNodes(t *testing.T) {
	for name, testCase := range map[string]struct {
		pods                             string
		desired, available, misscheduled int64
		expected                         bool
	}{
		"only the NotReady node's pod is unready":  {"new:hung new:ready", 2, 1, 0, true},
		"the NotReady node's pod cannot terminate": {"old:terminating new:ready", 2, 1, 0, true},
		"a Ready node is outdated":                 {"new:hung old:ready", 2, 1, 0, false},
		"a Ready node's pod crashes":               {"new:hung new:crashing new:ready", 2, 1, 1, false},
		"a Ready node has no pod":                  {"new:hung new:ready", 2, 1, 1, false},
		"minReadySeconds has not passed":           {"new:hung new:ready new:ready", 3, 1, 0, false},
		"no node is Ready":                         {"new:hung", 1, 0, 0, false},
	} {
		workload := Workload{
			Observed:          true,
			UpdateRevision:    "new",
			DesiredCount:      testCase.desired,
			AvailableCount:    testCase.available,
			MisscheduledCount: testCase.misscheduled,
		}
		notReadyNodes := []string{"0"}
		if actual := workload.IsRolledOutToReadyNodes(parsePods(testCase.pods), notReadyNodes); actual != testCase.expected {
			t.Errorf("%s: actual %t, expected %t", name, actual, testCase.expected)
		}
	}
}
