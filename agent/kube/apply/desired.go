package apply

import (
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/informer"
	"cairn.dev/cairn/agent/kube/object"
	"cairn.dev/cairn/agent/spec"
)

// DesiredObject is the desired state of one object of a release.
type DesiredObject struct {
	object.Rendered
	// Owner is the release that declares the object. It is zero for a hook, and for an object from a chart's crds/.
	Owner kube.Release
	// IgnoredPaths holds the JSON pointers of the fields that are never drift. The pointer "" is the whole object.
	IgnoredPaths []string
	// IsAutoscaled is set if an autoscaler of the same release targets the object, even if it does not exist yet.
	IsAutoscaled bool
	// Previous is the object's body in the release's deployed revision, or nil if that revision lacks the object.
	Previous []byte
	// Attempted holds the object's bodies in later revisions that were not deployed successfully. The live object may
	// have values from any of them, and from Previous.
	Attempted [][]byte
	// Warn, if set, receives a message for each desired change that a rollout could not apply.
	Warn func(message string)
	// PreviousWarnings are the messages that Warn received for the deployed revision. A rollout checks them again.
	PreviousWarnings []string

	// isRollout distinguishes the write of a revision from drift correction.
	isRollout bool
	// schemaState is set by pinSchemaState.
	schemaState *schemaState
}

// BuildDesiredObjects returns the desired state of each of the objects of owner. Previous is set to the current body,
// so each object counts as unchanged since the deployed revision.
func BuildDesiredObjects(owner kube.Release, objects []object.Rendered, policy spec.Drift) []DesiredObject {
	var scaleTargets []kube.Key
	for _, rendered := range objects {
		if informer.IsAutoscaler(rendered.Key) {
			autoscaler := rendered.Decode()
			autoscaler.SetNamespace(rendered.Namespace)
			scaleTargets = append(scaleTargets, informer.GetScaleTarget(autoscaler))
		}
	}
	desiredObjects := make([]DesiredObject, len(objects))
	for i, rendered := range objects {
		desiredObjects[i] = DesiredObject{
			Rendered:     rendered,
			Owner:        owner,
			IgnoredPaths: policy.ListIgnoredPaths(rendered.Kind, rendered.Name),
			IsAutoscaled: slices.Contains(scaleTargets, rendered.Key),
			Previous:     rendered.Body,
		}
	}
	return desiredObjects
}

// IsIgnored reports whether the whole object is exempt from drift detection, including its deletion.
func (d DesiredObject) IsIgnored() bool { return slices.Contains(d.IgnoredPaths, "") }

// isUnchanged reports whether d.Body equals d.Previous and every body in d.Attempted.
func (d DesiredObject) isUnchanged() bool {
	isDifferent := func(body []byte) bool { return !slices.Equal(d.Body, body) }
	return !isDifferent(d.Previous) && !slices.ContainsFunc(d.Attempted, isDifferent)
}

// decodeEarlierBodies returns d.Previous followed by d.Attempted, for managedfields.Rules.Earlier. It returns nil if
// d.Previous is nil.
func (d DesiredObject) decodeEarlierBodies() []*unstructured.Unstructured {
	if d.Previous == nil {
		return nil
	}
	earlier := []*unstructured.Unstructured{object.Decode(d.Previous)}
	for _, body := range d.Attempted {
		earlier = append(earlier, object.Decode(body))
	}
	return earlier
}
