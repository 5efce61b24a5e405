package report

import (
	"fmt"
	"sync"
	"time"

	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/agent/controller/drift"
	"cairn.dev/cairn/agent/controller/rollout"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/secret/redact"
)

// The maximum lengths of reported text, in runes.
const (
	maxMessageLength      = 800
	maxDetailLength       = 400
	maxObjectNameLength   = 400
	maxSubjectLength      = 100
	maxFieldManagerLength = 100
)

// Reporter redacts secret values from the controllers' results, and delivers the results to a Sink as events. It
// implements rollout.Reporter and drift.StatusStore. Its methods do not block, and are safe for concurrent use.
type Reporter struct {
	redactor         *redact.Redactor
	sink             Sink
	manualEditCutoff time.Time

	mutex sync.Mutex
	// redactedStatuses maps each release status of the previous outcome to its redacted copy.
	redactedStatuses map[*v1alpha1.ReleaseStatus]*v1alpha1.ReleaseStatus
}

var (
	_ rollout.Reporter  = (*Reporter)(nil)
	_ drift.StatusStore = (*Reporter)(nil)
)

// NewReporter returns a Reporter that delivers events to sink. manualEditCutoff, from the Sync's status, is the time
// from which a write by a tool such as Terraform counts as a manual edit.
func NewReporter(redactor *redact.Redactor, sink Sink, manualEditCutoff time.Time) *Reporter {
	return &Reporter{redactor: redactor, sink: sink, manualEditCutoff: manualEditCutoff}
}

// GetManualEditCutoff returns the value of v1alpha1.SyncStatus.ManualEditCutoff that was passed to NewReporter.
func (r *Reporter) GetManualEditCutoff() time.Time { return r.manualEditCutoff }

// PublishOutcome delivers RolloutUpdated.
func (r *Reporter) PublishOutcome(outcome rollout.Outcome) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.sink.Handle(RolloutUpdated{Sync: r.redactSync(outcome.Sync), Releases: r.redactReleases(outcome.Releases)})
}

func (r *Reporter) redactSync(status v1alpha1.SyncStatus) v1alpha1.SyncStatus {
	redacted := status
	redacted.Message = r.redactor.RedactLine(status.Message, maxMessageLength)
	redacted.Subject = r.redactor.RedactLine(status.Subject, maxSubjectLength)
	redacted.ValidationErrors = nil
	for _, message := range status.ValidationErrors {
		redacted.ValidationErrors = append(redacted.ValidationErrors, r.redactor.RedactLine(message, maxMessageLength))
	}
	return redacted
}

// redactReleases redacts only the statuses that have changed since its previous call. The caller must hold r.mutex.
func (r *Reporter) redactReleases(statuses map[string]*v1alpha1.ReleaseStatus) map[string]*v1alpha1.ReleaseStatus {
	if statuses == nil {
		return nil
	}
	previous := r.redactedStatuses
	r.redactedStatuses = make(map[*v1alpha1.ReleaseStatus]*v1alpha1.ReleaseStatus, len(statuses))
	byName := make(map[string]*v1alpha1.ReleaseStatus, len(statuses))
	for name, status := range statuses {
		redacted := previous[status]
		if redacted == nil {
			// The warnings were redacted before they were stored in the Helm record.
			redacted = new(*status)
			redacted.Message = r.redactor.RedactLine(status.Message, maxMessageLength)
		}
		r.redactedStatuses[status] = redacted
		byName[name] = redacted
	}
	return byName
}

// ReportUninstall delivers ReleaseUninstalled.
func (r *Reporter) ReportUninstall(release string) {
	r.sink.Handle(ReleaseUninstalled{Release: release})
}

// ReportRetainedObject delivers ObjectRetained.
func (r *Reporter) ReportRetainedObject(release string, key kube.Key) {
	r.sink.Handle(ObjectRetained{Description: r.redactObjectName(fmt.Sprintf("%s, of %s", key, release))})
}

// ReportSkippedCRDDowngrade delivers CRDDowngradeSkipped.
func (r *Reporter) ReportSkippedCRDDowngrade(release string, crd kube.Key) {
	r.sink.Handle(CRDDowngradeSkipped{Release: release, CRD: r.redactObjectName(crd.Name)})
}

// ReportDrift delivers DriftDetected.
func (r *Reporter) ReportDrift(release string, finding v1alpha1.Drift) {
	finding.Time = finding.Time.Rfc3339Copy() // The API server stores whole seconds.
	finding.Object = r.redactObjectName(finding.Object)
	finding.Detail = r.redactor.RedactLine(finding.Detail, maxDetailLength)
	finding.FieldManager = r.redactor.RedactLine(finding.FieldManager, maxFieldManagerLength)
	r.sink.Handle(DriftDetected{Release: release, Finding: finding})
}

// ResolveDrift delivers DriftResolved.
func (r *Reporter) ResolveDrift(release, object string) {
	r.sink.Handle(DriftResolved{Release: release, Object: r.redactObjectName(object)})
}

// SetAdditions delivers AdditionsUpdated. An addition lists the fields that another field manager has added to object.
func (r *Reporter) SetAdditions(release, object string, additions []v1alpha1.Addition) {
	event := AdditionsUpdated{Release: release, Object: r.redactObjectName(object)}
	for _, addition := range additions {
		event.Additions = append(event.Additions, v1alpha1.Addition{
			Object:       event.Object,
			Paths:        r.redactor.RedactLine(addition.Paths, maxDetailLength),
			FieldManager: r.redactor.RedactLine(addition.FieldManager, maxFieldManagerLength),
		})
	}
	r.sink.Handle(event)
}

// RetainAdditions delivers WatchedObjectsUpdated, which removes the additions of every object that is not in objects.
func (r *Reporter) RetainAdditions(release string, objects []string) {
	redactedObjects := func(yield func(string) bool) {
		for _, object := range objects {
			if !yield(r.redactObjectName(object)) {
				return
			}
		}
	}
	r.sink.Handle(WatchedObjectsUpdated{Release: release, Objects: redactedObjects})
}

// ReportPoll delivers PollFinished. err is nil if the poll succeeded.
func (r *Reporter) ReportPoll(response v1alpha1.PollResponse, err error) {
	r.sink.Handle(PollFinished{Response: response, Error: r.redactError(err)})
}

// ReportCommitStatus delivers CommitStatusAttempted. err is nil if the attempt succeeded.
func (r *Reporter) ReportCommitStatus(err error) {
	r.sink.Handle(CommitStatusAttempted{Error: r.redactError(err)})
}

func (r *Reporter) redactObjectName(name string) string {
	return r.redactor.RedactLine(name, maxObjectNameLength)
}

func (r *Reporter) redactError(err error) string {
	if err == nil {
		return ""
	}
	return r.redactor.RedactLine(err.Error(), maxMessageLength)
}
