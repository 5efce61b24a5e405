package report

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/agent/controller/rollout"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/secret/redact"
)

const secretValue = "test-secret-value-123"

func newTestReporter(sink SinkFunc) *Reporter {
	redactor := redact.New()
	redactor.Add(secretValue)
	return NewReporter(redactor, sink, time.Time{})
}

func TestEveryEventIsRedacted(t *testing.T) {
	eventCount := 0
	reporter := newTestReporter(func(event Event) {
		eventCount++
		text := fmt.Sprint(event)
		switch event := event.(type) {
		case RolloutUpdated:
			text += fmt.Sprint(*event.Releases["shop"])
		case WatchedObjectsUpdated:
			text += fmt.Sprint(slices.Collect(event.Objects))
		}
		if strings.Contains(text, secretValue) || !strings.Contains(text, redact.Mask) {
			t.Errorf("%T is %s, expected %s instead of the secret value", event, text, redact.Mask)
		}
	})
	outcome := v1alpha1.Outcome{Message: secretValue}
	reporter.PublishOutcome(rollout.Outcome{
		Sync:     v1alpha1.SyncStatus{Outcome: outcome, Subject: secretValue, ValidationErrors: []string{secretValue}},
		Releases: map[string]*v1alpha1.ReleaseStatus{"shop": {Outcome: outcome}},
	})
	reporter.ReportRetainedObject("shop", kube.ConfigMaps.NewKey("shop", secretValue))
	reporter.ReportSkippedCRDDowngrade("shop", kube.CRDs.NewKey("", secretValue))
	reporter.ReportDrift("shop", v1alpha1.Drift{Object: secretValue, Detail: secretValue, FieldManager: secretValue})
	reporter.ResolveDrift("shop", secretValue)
	reporter.SetAdditions("shop", secretValue, []v1alpha1.Addition{
		{Object: secretValue, Paths: secretValue, FieldManager: secretValue},
	})
	reporter.RetainAdditions("shop", []string{secretValue})
	reporter.ReportPoll(v1alpha1.PollResponse{}, errors.New(secretValue))
	reporter.ReportCommitStatus(errors.New(secretValue))
	if eventCount != 9 {
		t.Errorf("%d events, expected 9", eventCount)
	}
}

func TestUnchangedReleaseStatusKeepsItsPointer(t *testing.T) {
	var delivered []*v1alpha1.ReleaseStatus
	reporter := newTestReporter(func(event Event) { delivered = append(delivered, event.(RolloutUpdated).Releases["shop"]) })
	unchanged := &v1alpha1.ReleaseStatus{Revision: 1}
	for _, status := range []*v1alpha1.ReleaseStatus{unchanged, unchanged, {Revision: 2}} {
		reporter.PublishOutcome(rollout.Outcome{Releases: map[string]*v1alpha1.ReleaseStatus{"shop": status}})
	}
	if delivered[0] != delivered[1] || delivered[2].Revision != 2 {
		t.Errorf("the statuses are %v, expected the same pointer twice and then revision 2", delivered)
	}
}

func TestThrottleReducesTheRateUntilTheBusyDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var throttle Throttle
		waitForToken := throttle.NewLimiter(busyWriteCost)
		throttle.SetBusyDeadline(time.Now().Add(8 * time.Second))
		for _, expected := range []int{8 * BackgroundWriteRate / busyWriteCost, 8 * BackgroundWriteRate} {
			writeCount := 0
			for deadline := time.Now().Add(8 * time.Second); time.Now().Before(deadline); writeCount++ {
				if err := waitForToken(t.Context()); err != nil {
					t.Fatal(err)
				}
			}
			if writeCount < expected || writeCount > expected+2 {
				t.Errorf("%d writes in 8s, expected about %d", writeCount, expected)
			}
		}
	})
}
