package apply

import (
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/informer"
	"cairn.dev/cairn/agent/retry"
)

// schemaPropagationTimeout is how long checkSchemaPropagation stays active after a CRD has changed. The limit ends the
// retries if the API server and the CRD disagree for a reason other than a propagation delay.
const schemaPropagationTimeout = 10 * time.Minute

// schemaState is the state of a kind's CRD. hashDesiredObject includes it, so a cached in-sync result is valid only for
// the state at the start of its comparison.
type schemaState struct {
	changedAt     int64 // the last change of the CRD, in Unix nanoseconds; after a change, a dropped field may be stored
	isPropagating bool  // an API server may still use the previous schema
}

// getSchemaState returns the state that pinSchemaState recorded, or else the current one.
func (w *Writer) getSchemaState(desired DesiredObject) schemaState {
	if desired.schemaState != nil {
		return *desired.schemaState
	}
	definition, _ := w.cluster.Mapper.GetCRD(desired.GroupKind())
	return schemaState{
		changedAt:     definition.SpecChangedAt.UnixNano(),
		isPropagating: time.Since(definition.SpecChangedAt) < informer.SchemaPropagationDelay,
	}
}

// pinSchemaState records the current state before a request, since the CRD may change before the response arrives.
func (w *Writer) pinSchemaState(desired DesiredObject) DesiredObject {
	desired.schemaState = new(w.getSchemaState(desired))
	return desired
}

// checkSchemaPropagation returns a transient error if the API server would drop a field of body that its CRD has.
// Call it before a create or a merge patch, which drop unknown fields without an error. It makes a request only for
// a custom resource whose CRD has changed recently.
func (w *Writer) checkSchemaPropagation(
	ctx context.Context, resource kube.Resource, body *unstructured.Unstructured,
) error {
	definition, _ := w.cluster.Mapper.GetCRD(resource.GroupKind())
	if time.Since(definition.SpecChangedAt) > schemaPropagationTimeout {
		return nil
	}
	probe := body.DeepCopy()
	probe.SetResourceVersion("")
	result, err := w.client.CheckSchema(ctx, resource, body.GetNamespace(), probe)
	if err != nil {
		return err
	}
	crd, _ := w.cluster.CRDs.Get(kube.CRDs.NewKey("", resource.Plural+"."+resource.Group))
	expected := checkAgainstSchemaIndex(crd.Schema, resource.Version, body).UnknownFields
	if slices.ContainsFunc(result.UnknownFields, func(path string) bool { return !slices.Contains(expected, path) }) {
		return retry.MarkTransient(errors.New("the API server still uses the previous schema of its CRD"))
	}
	return nil
}
