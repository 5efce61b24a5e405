package status

import (
	"fmt"
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cairn.dev/cairn/agent/api/apiclient"
	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/report"
)

type releaseStatuses = map[string]*v1alpha1.ReleaseStatus

// A Sync is quiescent if no rollout is in progress.
func TestEachReleaseIsWrittenOnceBeforeTheQuiescentSync(t *testing.T) {
	f := newFixture(t)
	writer, _ := f.startWriter()
	f.publishAndWait(writer, "first", releaseStatuses{
		"shop":  newReleaseStatus(v1alpha1.Ready, ""),
		"cache": newReleaseStatus(v1alpha1.Waiting, "paused"),
	})
	writes := f.listWrites()
	if len(writes) != 3 || writes[2] != "PATCH syncs/cairn" {
		t.Errorf("the writes are %q, expected two Release writes and then PATCH syncs/cairn", writes)
	}
}

func TestRestartWithAnUnchangedStateCausesNoWriteOrTransition(t *testing.T) {
	f := newFixture(t)
	releases := releaseStatuses{
		"shop":  newReleaseStatus(v1alpha1.Ready, ""),
		"cache": newReleaseStatus(v1alpha1.Failed, "timeout"),
	}
	countTransitions := func() []int {
		return []int{
			len(listTransitions[report.CommitObserved](f)),
			len(listTransitions[report.CommitReady](f)),
			len(listTransitions[report.CommitFinished](f)),
			len(listTransitions[report.ReleaseReady](f)),
			len(listTransitions[report.ReleaseFailed](f)),
		}
	}
	firstWriter, stop := f.startWriter()
	f.publishAndWait(firstWriter, "first", releases)
	stop()
	if counts := countTransitions(); !slices.Equal(counts, []int{1, 1, 1, 1, 1}) {
		t.Errorf("transition counts %v, expected one of each", counts)
	}

	f.clearWritesAndTransitions()
	f.requireNoError(apiclient.InstallCRDs(t.Context(), f.client))
	secondWriter, _ := f.startWriter()
	f.publishAndWait(secondWriter, "first", releases)
	if writes, counts := f.listWrites(), countTransitions(); len(writes) > 0 || slices.Max(counts) > 0 {
		t.Errorf("the restart caused the writes %q and the transition counts %v, expected none", writes, counts)
	}
	if !secondWriter.GetManualEditCutoff().Equal(firstWriter.GetManualEditCutoff()) {
		t.Errorf("the manual edit cutoff after the restart is %v, expected %v",
			secondWriter.GetManualEditCutoff(), firstWriter.GetManualEditCutoff())
	}
}

func TestConditionsFollowThePhase(t *testing.T) {
	f := newFixture(t)
	writer, _ := f.startWriter()
	for _, step := range []struct {
		phase    v1alpha1.Phase
		expected []string
	}{
		{v1alpha1.Progressing, []string{"Ready=False", "Reconciling=True"}},
		{v1alpha1.Failed, []string{"Ready=False", "Stalled=True"}},
		{v1alpha1.Ready, []string{"Ready=True"}},
	} {
		f.publishAndWait(writer, string(step.phase), releaseStatuses{"shop": newReleaseStatus(step.phase, "")})
		var actual []string
		for _, condition := range f.getReleaseStatus("shop").Conditions {
			actual = append(actual, fmt.Sprintf("%s=%s", condition.Type, condition.Status))
		}
		if !slices.Equal(actual, step.expected) {
			t.Errorf("phase %s has the conditions %v, expected %v", step.phase, actual, step.expected)
		}
	}
}

func TestReleaseObjectIsDeletedOnlyOnceAPlanOmitsIt(t *testing.T) {
	f := newFixture(t)
	firstWriter, stop := f.startWriter()
	f.publishAndWait(firstWriter, "first", releaseStatuses{"shop": newReleaseStatus(v1alpha1.Ready, "")})
	stop()

	secondWriter, _ := f.startWriter()
	f.publishAndWait(secondWriter, "without-plan", nil)
	if f.getObject(apiclient.Releases, "shop") == nil {
		t.Fatal("the Release is missing after a commit without a plan, expected it to exist")
	}
	f.publishAndWait(secondWriter, "empty-plan", releaseStatuses{})
	if f.getObject(apiclient.Releases, "shop") != nil {
		t.Error("the Release exists after an empty plan, expected it to be deleted")
	}
}

func TestDeletedCRDAndReleaseAreRecreatedWithThePauseAnnotation(t *testing.T) {
	f := newFixture(t)
	writer, _ := f.startWriter()
	paused := newReleaseStatus(v1alpha1.Waiting, "paused")
	paused.PausedUntil = new(metav1.Date(2099, 1, 1, 0, 0, 0, 0, time.UTC))
	f.publishAndWait(writer, "first", releaseStatuses{"shop": paused})
	deletedUID := f.getObject(apiclient.Releases, "shop").GetUID()

	_, err := f.client.Delete(t.Context(), kube.CRDs, "", "releases.cairn.dev", metav1.DeleteOptions{})
	f.requireNoError(err)
	f.waitUntil("the Release is recreated", func() bool {
		object := f.getObject(apiclient.Releases, "shop")
		return object != nil && object.GetUID() != deletedUID && object.Object["status"] != nil
	})
	annotations := f.getObject(apiclient.Releases, "shop").GetAnnotations()
	if annotations[v1alpha1.PausedUntilAnnotation] != "2099-01-01T00:00:00Z" {
		t.Errorf("the annotations are %v, expected %s to be 2099-01-01T00:00:00Z", annotations, v1alpha1.PausedUntilAnnotation)
	}
}

func TestSourceErrorFailsASyncWithoutACommitAndIsReportedOncePerOutage(t *testing.T) {
	f := newFixture(t)
	writer, _ := f.startWriter()
	writer.Handle(report.PollFinished{Error: "read from port 50001: connection reset"})
	writer.Handle(report.PollFinished{Error: "read from port 50002: connection reset"})
	f.waitUntil("the Sync is Failed", func() bool {
		object := f.getObject(apiclient.Syncs, v1alpha1.SyncName)
		return object != nil && v1alpha1.DecodeStatus[v1alpha1.SyncStatus](object).Phase == v1alpha1.Failed
	})
	writer.Handle(report.PollFinished{})
	if changes := listTransitions[report.SourceErrorChanged](f); len(changes) != 2 || changes[1].Error != "" {
		t.Errorf("transitions %v, expected one failure and one recovery", changes)
	}
}

// An addition lists fields that another field manager has added. An open finding is drift that is still ongoing.
func TestRestartKeepsCorrectionsAndAdditionsAndDropsOpenFindings(t *testing.T) {
	f := newFixture(t)
	releases := releaseStatuses{"shop": newReleaseStatus(v1alpha1.Ready, "")}
	firstWriter, stop := f.startWriter()
	for _, action := range []v1alpha1.DriftAction{v1alpha1.DriftActionCorrected, v1alpha1.DriftActionDetected} {
		firstWriter.Handle(report.DriftDetected{Release: "shop", Finding: v1alpha1.Drift{Time: getCurrentTime(), Action: action}})
	}
	firstWriter.Handle(report.AdditionsUpdated{Release: "shop", Object: "web", Additions: []v1alpha1.Addition{{Object: "web"}}})
	f.publishAndWait(firstWriter, "first", releases)
	stop()
	if findings := f.getReleaseStatus("shop").Drift; len(findings) != 2 {
		t.Fatalf("the findings are %v, expected 2", findings)
	}

	secondWriter, _ := f.startWriter()
	f.publishAndWait(secondWriter, "second", releases)
	status := f.getReleaseStatus("shop")
	if len(status.Drift) != 1 || status.Drift[0].Action != v1alpha1.DriftActionCorrected || len(status.Additions) != 1 {
		t.Fatalf("the findings are %v and the additions are %v, expected one correction and one addition",
			status.Drift, status.Additions)
	}
	secondWriter.Handle(report.WatchedObjectsUpdated{Release: "shop", Objects: slices.Values([]string{"other"})})
	f.waitUntil("the additions are removed", func() bool { return len(f.getReleaseStatus("shop").Additions) == 0 })
}

func TestCorrectionsDoNotEvictAnOpenFinding(t *testing.T) {
	openFinding := v1alpha1.Drift{Action: v1alpha1.DriftActionBackoff, Object: "web"}
	findings := insertFinding(insertFinding(nil, openFinding), openFinding)
	for range 2 * maxFindingCount {
		findings = insertFinding(findings, v1alpha1.Drift{Action: v1alpha1.DriftActionCorrected, Object: "web"})
	}
	if len(findings) != maxFindingCount || slices.IndexFunc(findings, isOpenFinding) != maxFindingCount-1 {
		t.Errorf("the findings are %v, expected %d, of which only the last is open", findings, maxFindingCount)
	}
}
