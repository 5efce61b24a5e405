package apply

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/health"
	"cairn.dev/cairn/agent/kube/informer"
	"cairn.dev/cairn/agent/kube/managedfields"
	"cairn.dev/cairn/agent/kube/object"
	"cairn.dev/cairn/agent/retry"
)

// CRDMode selects which changes [Writer.ApplyCRD] may make to an existing CRD. A missing CRD is created in every mode.
type CRDMode int

const (
	// CreateCRD leaves an existing CRD unchanged.
	CreateCRD CRDMode = iota
	// RestoreCRD adds the fields and versions that the CRD lacks, if decideCRDAction allows that. It never removes any.
	RestoreCRD
	// UpgradeCRD replaces the CRD if the desired one is newer, as determined by decideCRDAction.
	UpgradeCRD
)

// CRDRequest is one CRD to write. Its Owner is zero for a CRD from a chart's crds/.
type CRDRequest struct {
	DesiredObject
	// Origin identifies the release and the chart that declare the CRD. The Writer computes the digests.
	Origin CRDOrigin
	Mode   CRDMode
	// IsDeployed is set if the release has a deployed revision, which Helm may have installed.
	IsDeployed bool
	// IsDeclaredByOtherRelease is set if the manifest of another release has the CRD, or may have it.
	IsDeclaredByOtherRelease bool
	// MustDeferDrops, if set, is called before a write that would drop a field or a version. If it returns true, the
	// CRD keeps those fields and versions until a later request. They are called deferred drops.
	MustDeferDrops func() bool
}

// HasDeferredDrops reports, without a request, whether the live CRD was written for the release and body of request,
// and still has deferred drops (see CRDRequest.MustDeferDrops).
func (w *Writer) HasDeferredDrops(request CRDRequest) bool {
	summary, _ := w.cluster.CRDs.Get(kube.CRDs.NewKey("", request.Name))
	origin := decodeCRDOrigin(summary.Origin)
	return origin.HasDeferredDrops && origin.Release == request.Origin.Release &&
		origin.Digest == computeDigest(request.Body)
}

// ListCRDsWithDeferredDrops returns, without a request, the CRDs that release wrote with deferred drops.
func (w *Writer) ListCRDsWithDeferredDrops(release kube.Release) (keys []kube.Key) {
	for key, summary := range w.cluster.CRDs.GetAll() {
		if origin := decodeCRDOrigin(summary.Origin); origin.HasDeferredDrops && origin.Release == release.String() {
			keys = append(keys, key)
		}
	}
	return keys
}

// deferDrops returns the request's object, extended by the fields and versions that only the live CRD has.
func (r CRDRequest) deferDrops(live *unstructured.Unstructured) object.Rendered {
	merged := r.Decode()
	addMissingVersions(merged, live)
	r.Body = encodeJSON(merged.Object)
	r.Origin.SchemaDigest = kube.BuildSchemaIndex(merged).ComputeDigest()
	r.Origin.HasDeferredDrops = true
	return r.Origin.annotateBody(r.Rendered)
}

// NeedsCRDWrite reports, without a request, whether [Writer.ApplyCRD] might have to write.
func (w *Writer) NeedsCRDWrite(request CRDRequest) bool {
	summary, exists := w.cluster.CRDs.Get(kube.CRDs.NewKey("", request.Name))
	// An unsupported API version counts as a write, so that ApplyCRD is called and returns the error for it.
	if !exists || request.Version != kube.CRDs.Version {
		return true
	}
	if request.Mode == CreateCRD {
		return false
	}
	isSameBody := decodeCRDOrigin(summary.Origin).Digest == computeDigest(request.Body)
	lacksOwner := request.Owner.Name != "" && !summary.IsReleaseOwned
	if request.Mode == UpgradeCRD && (!isSameBody || lacksOwner) {
		return true
	}
	return !slices.Equal(summary.Schema, kube.BuildSchemaIndex(request.Decode()))
}

// ApplyCRD creates a CRD, or updates it as far as decideCRDAction allows. If the live CRD then differs from the desired
// one, warning describes the difference.
func (w *Writer) ApplyCRD(ctx context.Context, request CRDRequest) (warning string, err error) {
	if request.Version != kube.CRDs.Version {
		return "", fmt.Errorf("%s: the cluster does not serve apiextensions.k8s.io/%s; use a newer chart",
			request.Key, request.Version)
	}
	desired := request.Decode()
	request.Namespace = ""
	request.Origin.Digest = computeDigest(request.Body)
	request.Origin.SchemaDigest = kube.BuildSchemaIndex(desired).ComputeDigest()
	request.Rendered = request.Origin.annotateBody(request.Rendered)
	err = retryOnConflict(func() error {
		live, err := w.client.Get(ctx, kube.CRDs, "", request.Name)
		switch {
		case apierrors.IsNotFound(err):
			live, err = w.createObject(ctx, kube.CRDs, w.buildRequestBody(kube.CRDs, request.DesiredObject, nil))
		case err == nil && request.Mode != CreateCRD:
			live, warning, err = w.updateCRD(ctx, request, desired, live)
		}
		if err == nil {
			w.cluster.CRDs.Put(live)
		}
		return err
	})
	if err != nil {
		return "", fmt.Errorf("%s: %w", request.Key, err)
	}
	return warning, nil
}

// updateCRD performs the action that decideCRDAction selects, and returns the resulting live CRD.
func (w *Writer) updateCRD(
	ctx context.Context, request CRDRequest, desired, live *unstructured.Unstructured,
) (result *unstructured.Unstructured, warning string, err error) {
	action := decideCRDAction(request, desired, live)
	if action == replaceCRD {
		if owner := kube.GetOwnerRelease(live); owner.Name != "" {
			// The first owner remains, so that the ownership does not alternate between two releases.
			request.Owner = owner
		}
		if request.MustDeferDrops != nil && len(diffCRDSchemas(desired, live).liveOnly) > 0 && request.MustDeferDrops() {
			request.Rendered = request.deferDrops(live)
		}
		result, err = w.updateObject(ctx, newUpdateRequest(kube.CRDs, request.DesiredObject, live))
		return result, "", err
	}
	if action == extendCRD {
		if live, err = w.extendCRD(ctx, desired, live); err != nil {
			return nil, "", err
		}
	}
	return live, describeSkippedCRD(request, desired, live), nil
}

// extendCRD adds to the live CRD the fields and versions that only the desired one has. It uses a merge patch,
// since an apply would record Cairn as the writer of fields that another manager added.
func (w *Writer) extendCRD(
	ctx context.Context, desired, live *unstructured.Unstructured,
) (*unstructured.Unstructured, error) {
	extended := live.DeepCopy()
	addMissingVersions(extended, desired)
	if reflect.DeepEqual(extended, live) {
		return live, nil
	}
	patch := &unstructured.Unstructured{Object: map[string]any{
		"spec": map[string]any{"versions": getCRDVersions(extended)},
	}}
	patch.SetResourceVersion(live.GetResourceVersion())
	origin, isSchemaUnmodified := readLiveOrigin(live)
	switch {
	case isSchemaUnmodified:
		origin.SchemaDigest = kube.BuildSchemaIndex(extended).ComputeDigest()
		setAnnotation(patch, informer.CRDOriginAnnotation, origin.encode())
	case origin.Digest != "" && origin.SchemaDigest == "":
		// Without a schema digest, readLiveOrigin would count this patch as a write of the whole schema.
		origin.SchemaDigest = mixedSchemaDigest
		setAnnotation(patch, informer.CRDOriginAnnotation, origin.encode())
	}
	return w.client.MergePatch(ctx, kube.CRDs, "", live.GetName(), patch.Object)
}

// ApplyCRDDirectoryObject writes a non-CRD object from a chart's crds/ directory. It creates the object, or updates it
// if the same release created it. As in Helm, the object has no owner and is never deleted. An object from another
// source is left unchanged, with a warning if it differs.
func (w *Writer) ApplyCRDDirectoryObject(
	ctx context.Context, resource kube.Resource, rendered object.Rendered, origin CRDOrigin,
) (warning string, err error) {
	origin.Digest = computeDigest(rendered.Body)
	desired := DesiredObject{Rendered: origin.annotateBody(rendered)}
	err = retryOnConflict(func() error {
		live, err := w.client.Get(ctx, resource, rendered.Namespace, rendered.Name)
		if apierrors.IsNotFound(err) {
			_, err = w.createObject(ctx, resource, w.buildRequestBody(resource, desired, nil))
			return err
		}
		if err != nil {
			return err
		}
		liveOrigin := decodeCRDOrigin(kube.GetAnnotation(live, informer.CRDOriginAnnotation))
		if liveOrigin.Release == origin.Release && kube.GetOwnerRelease(live).Name == "" {
			_, err = w.updateObject(ctx, newUpdateRequest(resource, desired, live))
			return err
		}
		unannotated := w.buildRequestBody(resource, DesiredObject{Rendered: rendered}, nil)
		if liveOrigin.Digest != origin.Digest && !managedfields.MatchesDesired(live, unannotated) {
			warning = fmt.Sprintf("%s from crds/ was not applied: it exists, and this release did not create it",
				rendered.Key)
		}
		return nil
	})
	if err != nil {
		return "", fmt.Errorf("%s: %w", rendered.Key, err)
	}
	return warning, nil
}

// establishTimeout is how long to wait for the API server to serve a CRD.
const establishTimeout = 15 * time.Second

// WaitForCRDEstablished waits until the CRD with the given name is served. After establishTimeout it returns a
// transient error.
func (w *Writer) WaitForCRDEstablished(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, establishTimeout)
	defer cancel()
	key := kube.CRDs.NewKey("", name)
	cause := "it does not exist"
	err := w.cluster.CRDs.WaitUntil(ctx, key, func(summary informer.CRDSummary, exists bool) bool {
		if !exists {
			return false
		}
		cause = summary.Health.Cause
		// The summary is cached shortly before its kind is registered in the resource mapper.
		if len(summary.ServedResources) > 0 {
			if _, isRegistered := w.cluster.Mapper.GetCRD(summary.ServedResources[0].GroupKind()); !isRegistered {
				return false
			}
		}
		return summary.Health.State == health.Ready
	})
	if errors.Is(err, context.DeadlineExceeded) {
		return retry.MarkTransient(fmt.Errorf("%s is not established: %s", key, cause))
	}
	return err
}
