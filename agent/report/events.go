package report

import (
	"iter"
	"time"

	"cairn.dev/cairn/agent/api/v1alpha1"
)

// Event is one of the event types of this package. All its text is already redacted. Sinks share an event's maps,
// slices and pointers, and must not modify them.
type Event interface{ isEvent() }

// event is embedded by each type that implements Event.
type event struct{}

func (event) isEvent() {}

// The events that a Reporter delivers.
type (
	// RolloutUpdated carries the current state of the commit and of every release.
	RolloutUpdated struct {
		event
		// Sync has an empty phase until the first commit has been fetched.
		Sync v1alpha1.SyncStatus
		// Releases is nil until a commit has a plan. An unchanged status has the same pointer as in the previous event.
		Releases map[string]*v1alpha1.ReleaseStatus
	}

	// ReleaseUninstalled reports that a release was uninstalled.
	ReleaseUninstalled struct {
		event
		Release string
	}

	// ObjectRetained reports that an upgrade or an uninstall kept an object instead of deleting it. It may be
	// delivered more than once for the same object.
	ObjectRetained struct {
		event
		// Description names the object and its release.
		Description string
	}

	// CRDDowngradeSkipped reports that a release did not replace a CRD, because the live CRD is newer.
	CRDDowngradeSkipped struct {
		event
		Release, CRD string
	}

	// DriftDetected reports drift, and the action that the agent took.
	DriftDetected struct {
		event
		Release string
		Finding v1alpha1.Drift
	}

	// DriftResolved reports that an object no longer has uncorrected drift.
	DriftResolved struct {
		event
		Release, Object string
	}

	// AdditionsUpdated replaces the additions that a release's status lists for one object. An addition lists the
	// fields that another field manager has added to the object, and that git does not declare.
	AdditionsUpdated struct {
		event
		Release, Object string
		Additions       []v1alpha1.Addition
	}

	// WatchedObjectsUpdated lists the objects of a release that drift detection covers. The additions of the release's
	// other objects are obsolete.
	WatchedObjectsUpdated struct {
		event
		Release string
		// Objects yields the names. It redacts them on demand, because most releases have no additions.
		Objects iter.Seq[string]
	}

	// PollFinished reports the result of one poll of the repository.
	PollFinished struct {
		event
		// Response is the response to the latest poll request.
		Response v1alpha1.PollResponse
		// Error is empty if the poll succeeded.
		Error string
	}

	// CommitStatusAttempted reports the result of the latest attempt to post commit statuses.
	CommitStatusAttempted struct {
		event
		// Error is empty if the attempt succeeded.
		Error string
	}
)

// The transitions that the status sink detects.
type (
	// CommitObserved reports that the Sync describes a new commit.
	CommitObserved struct {
		event
		Commit string
	}

	// CommitReady reports that the current commit became Ready for the first time.
	CommitReady struct {
		event
		// Duration is the time since the agent first observed the commit.
		Duration time.Duration
	}

	// CommitFinished reports the write of a Sync status that has a new commit or message, and no rollout in progress.
	CommitFinished struct {
		event
		Status v1alpha1.SyncStatus
	}

	// SyncStored reports that the stored Sync equals Status, which this process computed. It is also delivered if no
	// write was needed.
	SyncStored struct {
		event
		Status v1alpha1.SyncStatus
	}

	// ReleaseReady reports that a release became Ready with a new revision, or recovered from a failure.
	ReleaseReady struct {
		event
		Release, Chart string
		Revision       int64
	}

	// ReleaseFailed reports that a release became Failed, or that the cause of its failure changed.
	ReleaseFailed struct {
		event
		Release, Message string
	}

	// RetainedObjectListed reports that the object of an ObjectRetained event was newly added to
	// SyncStatus.RetainedObjects.
	RetainedObjectListed struct {
		event
		Description string
	}

	// SourceErrorChanged reports that polls began to fail, failed with another error, or recovered.
	SourceErrorChanged struct {
		event
		// Error is empty after a recovery.
		Error string
	}

	// ForgeErrorChanged reports that posts of commit statuses began to fail, failed with another error, or recovered.
	ForgeErrorChanged struct {
		event
		// Error is empty after a recovery.
		Error string
	}
)
