package apply

import (
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/managedfields"
	"cairn.dev/cairn/agent/retry"
)

// ErrNotOwned is wrapped by the error for an existing object that the release does not own.
var ErrNotOwned = errors.New("the object exists and is not owned by this release")

func newOwnershipError(owner kube.Release) error {
	return fmt.Errorf("%w: it belongs to the release %s; remove it from one of the two releases", ErrNotOwned, owner)
}

// CheckOwnership checks the cached owner of an object that is new to the release, without a request. It returns an error if
// another release owns the object and still declares it. isAdoption is true if that release no longer declares it.
func (w *Writer) CheckOwnership(resource kube.Resource, desired DesiredObject) (isAdoption bool, err error) {
	summary, _ := w.cluster.GetObjectCache(resource).Get(desired.Key)
	if summary.Owner.Name == "" || summary.Owner == desired.Owner || desired.Previous != nil {
		return false, nil
	}
	if !w.IsRelinquished(desired.Key, summary.Owner) {
		return false, fmt.Errorf("%s: %w", desired.Key, newOwnershipError(summary.Owner))
	}
	return true, nil
}

// checkWritable returns an error if live is terminating, or if desired.Owner neither owns it nor may adopt it.
func (w *Writer) checkWritable(desired DesiredObject, live *unstructured.Unstructured) error {
	owner := kube.GetOwnerRelease(live)
	switch {
	case live.GetDeletionTimestamp() != nil:
		finalizers := strings.Join(live.GetFinalizers(), ", ")
		return retry.MarkTransient(fmt.Errorf("it is being deleted (finalizers: %s)", finalizers))
	case owner == desired.Owner, owner.Name == "" && desired.Is(kube.Namespaces):
		return nil
	case IsHookOf(live, desired.Owner) && kube.GetAnnotation(live, HookRunAnnotation) != "", IsAggregationRemnant(live):
		// A release may adopt its own hook. HookRunAnnotation is required because IsHookOf also matches every hook that
		// the helm CLI created.
		return nil
	case desired.Previous != nil && (owner.Name == "" || owner.Namespace == "" || managedfields.IsOwnerEdited(live)):
		// The release deployed the object, and its ownership annotations were removed or edited afterwards.
		return nil
	case owner.Name == "":
		return fmt.Errorf("%w; delete it, or adopt it by setting the annotations %s=%s and %s=%s", ErrNotOwned,
			kube.ReleaseNameAnnotation, desired.Owner.Name, kube.ReleaseNamespaceAnnotation, desired.Owner.Namespace)
	case !w.IsRelinquished(desired.Key, owner):
		return newOwnershipError(owner)
	}
	return nil
}

// IsAggregationRemnant reports whether live is a ClusterRole that only the aggregation controller has written.
// That controller uses server-side apply, so it recreates a role that is deleted while it updates the rules.
func IsAggregationRemnant(live *unstructured.Unstructured) bool {
	entries := live.GetManagedFields()
	return len(entries) == 1 && entries[0].Manager == "clusterrole-aggregation-controller" &&
		len(live.GetLabels()) == 0 && len(live.GetAnnotations()) == 0
}
