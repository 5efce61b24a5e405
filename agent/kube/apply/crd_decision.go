package apply

import (
	"fmt"
	"reflect"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cairn.dev/cairn/agent/kube"
)

// crdAction is the operation to perform on an existing CRD.
type crdAction int

const (
	// keepCRD leaves the CRD unchanged.
	keepCRD crdAction = iota
	// extendCRD adds the desired fields and versions that the CRD lacks, and changes nothing else.
	extendCRD
	// replaceCRD applies the desired CRD.
	replaceCRD
)

// decideCRDAction compares the desired CRD with the live one. Dropping a field loses the data stored in it. Narrowing a
// field, which means changing its type or tightening a constraint, can make that data invalid. Only the chart that
// wrote the live schema may therefore do either.
func decideCRDAction(request CRDRequest, desired, live *unstructured.Unstructured) crdAction {
	comparison := compareOrigins(request, live)
	diff := diffCRDSchemas(desired, live)
	addsFields := len(diff.desiredOnly) > 0
	dropsOrNarrows := len(diff.liveOnly) > 0 || len(diff.narrowed) > 0
	isLastWriter := comparison.isSchemaUnmodified && comparison.isSameChart

	if request.Mode == RestoreCRD {
		switch {
		case !addsFields:
			return keepCRD
		case comparison.isSchemaUnmodified && comparison.isSameRelease:
			return extendCRD // An upgrade that was rolled back dropped the field.
		case len(diff.liveOnly) > 0, dropsOrNarrows && !comparison.isSameRelease:
			return keepCRD // Another writer installed a different version.
		}
	}
	switch {
	case isLastWriter && (comparison.chartOrder > 0 || comparison.chartOrder == 0 && comparison.isSameRelease):
		return replaceCRD
	case dropsOrNarrows, isLastWriter && comparison.chartOrder < 0:
		if addsFields && comparison.isSameRelease {
			return extendCRD
		}
		return keepCRD
	case addsFields, prefersDesiredCRD(request, comparison, kube.GetOwnerRelease(live)):
		return replaceCRD
	}
	return keepCRD
}

// prefersDesiredCRD reports whether the desired CRD takes precedence over a live CRD that has the same fields.
// owner is the release that owns the live CRD.
func prefersDesiredCRD(request CRDRequest, comparison originComparison, owner kube.Release) bool {
	order := comparison.chartOrder
	if order == 0 && comparison.isSameChart {
		order = compareVersions(request.Origin.AppVersion, comparison.liveOrigin.AppVersion)
	}
	if order != 0 {
		return order > 0
	}
	// A CRD from a template takes precedence over one from crds/.
	hasPrecedence := request.Owner.Name != "" && (owner.Name == "" || owner == request.Owner)
	return comparison.liveOrigin.Release == "" || comparison.isSameRelease || hasPrecedence
}

// isCRDDriftExempt reports whether the live CRD is newer than the desired one, or has additional fields
// or values that may hold data. A field that it lacks is drift unless a rollout dropped it.
func isCRDDriftExempt(desired DesiredObject, live *unstructured.Unstructured) bool {
	diff := diffCRDSchemas(desired.Decode(), live)
	liveOrigin, isSchemaUnmodified := readLiveOrigin(live)
	isSameBody := liveOrigin.Digest == computeDigest(desired.Body)
	if diff.changesType || len(diff.narrowed) > 0 && !isSameBody {
		return true
	}
	isFromOtherBody := liveOrigin.Digest != "" && !isSameBody
	return len(diff.liveOnly) > 0 || isFromOtherBody && (isSchemaUnmodified || len(diff.desiredOnly) == 0)
}

// describeSkippedCRD returns a warning about a live CRD that was not replaced, or "" if nothing was skipped.
func describeSkippedCRD(request CRDRequest, desired, live *unstructured.Unstructured) string {
	liveOrigin, isSchemaUnmodified := readLiveOrigin(live)
	isUpToDate := isSchemaUnmodified && liveOrigin.Digest == request.Origin.Digest
	if isUpToDate || reflect.DeepEqual(getCRDVersions(desired), getCRDVersions(live)) {
		return ""
	}
	warning := fmt.Sprintf("%s was not replaced: the live CRD is newer, or another chart or tool wrote it",
		request.Key)
	diff := diffCRDSchemas(desired, live)
	if len(diff.liveOnly) > 0 {
		warning += "; the chart's CRD would drop " + FormatPaths(diff.liveOnly)
	}
	if len(diff.narrowed) > 0 {
		warning += "; the chart's CRD has another type or a tighter constraint at " + FormatPaths(diff.narrowed)
	}
	if len(diff.desiredOnly) > 0 {
		warning += "; the live CRD lacks " + FormatPaths(diff.desiredOnly)
	}
	return warning
}

func getCRDVersions(crd *unstructured.Unstructured) any {
	return kube.NestedField(crd.Object, "spec", "versions")
}
