package apply

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/informer"
	"cairn.dev/cairn/agent/kube/object"
)

// CRDOrigin identifies the release and the chart that wrote a CRD. It is stored as JSON in informer.CRDOriginAnnotation
// on the CRD.
type CRDOrigin struct {
	Release    string `json:"release"`
	Chart      string `json:"chart,omitempty"`
	Version    string `json:"version,omitempty"`
	AppVersion string `json:"appVersion,omitempty"`
	// Digest is the digest of the rendered body, without this annotation.
	Digest string `json:"digest"`
	// SchemaDigest is the digest of the kube.SchemaIndex that was written.
	SchemaDigest string `json:"schemaDigest,omitempty"`
	// HasDeferredDrops is set if the CRD still has fields that the rendered body lacks.
	HasDeferredDrops bool `json:"hasDeferredDrops,omitempty"`
}

// mixedSchemaDigest is the SchemaDigest of a CRD that has fields from several writers. It matches no schema.
const mixedSchemaDigest = "mixed"

// decodeCRDOrigin decodes the value of the origin annotation. Invalid JSON is treated as a missing annotation.
func decodeCRDOrigin(annotation string) (origin CRDOrigin) {
	_ = json.Unmarshal([]byte(annotation), &origin)
	return origin
}

func (o CRDOrigin) encode() string { return string(encodeJSON(o)) }

// annotateBody returns a copy of rendered that has o as its origin annotation.
func (o CRDOrigin) annotateBody(rendered object.Rendered) object.Rendered {
	decoded := rendered.Decode()
	setAnnotation(decoded, informer.CRDOriginAnnotation, o.encode())
	rendered.Body = encodeJSON(decoded.Object)
	return rendered
}

// digestByteCount is the length to which the SHA-256 hash in CRDOrigin.Digest is truncated.
const digestByteCount = 12

func computeDigest(body []byte) string {
	sum := sha256.Sum256(body)
	return hex.EncodeToString(sum[:digestByteCount])
}

// readLiveOrigin returns the origin annotation of live, and whether the live schema is still the one that it describes.
// kubectl preserves the annotation, so the annotation alone does not identify the writer of the schema.
func readLiveOrigin(live *unstructured.Unstructured) (origin CRDOrigin, isSchemaUnmodified bool) {
	origin = decodeCRDOrigin(kube.GetAnnotation(live, informer.CRDOriginAnnotation))
	switch {
	case origin.Digest == "":
		return origin, false
	case origin.SchemaDigest == "":
		// Earlier versions of the agent recorded no schema digest, and always wrote the whole schema. The schema is
		// therefore unmodified if Cairn is still one of its field managers.
		return origin, slices.ContainsFunc(kube.FindSchemaManagers(live), func(entry map[string]any) bool {
			return entry["manager"] == kube.FieldManager
		})
	}
	return origin, kube.IsSchemaApplied(live) || origin.SchemaDigest == kube.BuildSchemaIndex(live).ComputeDigest()
}

// originComparison compares the last writer of a live CRD with the release that requests a write now.
type originComparison struct {
	liveOrigin                 CRDOrigin
	isSameRelease, isSameChart bool
	// isSchemaUnmodified is set if no field has been added or removed since the last writer wrote the CRD.
	isSchemaUnmodified bool
	// chartOrder is positive if the requesting chart is a later version of the last writer's, and negative if earlier.
	chartOrder int
}

func compareOrigins(request CRDRequest, live *unstructured.Unstructured) originComparison {
	liveOrigin, isSchemaUnmodified := readLiveOrigin(live)
	comparison := originComparison{liveOrigin: liveOrigin, isSchemaUnmodified: isSchemaUnmodified}
	owner := kube.GetOwnerRelease(live)
	if liveOrigin.Digest != "" {
		comparison.isSameChart = liveOrigin.Chart == request.Origin.Chart
		// The CRD is no longer in the last writer's manifest: the release was renamed, or the file was moved.
		hasMoved := comparison.isSameChart && owner.String() == liveOrigin.Release && !request.IsDeclaredByOtherRelease
		comparison.isSameRelease = liveOrigin.Release == request.Origin.Release || hasMoved
		if comparison.isSameChart {
			comparison.chartOrder = compareVersions(request.Origin.Version, liveOrigin.Version)
		}
		return comparison
	}
	// Cairn has not written the CRD. Helm sets the ownership annotations on a CRD from a template, but not on one
	// from crds/.
	for _, entry := range kube.FindSchemaManagers(live) {
		manager := strings.ToLower(kube.NestedString(entry, "manager"))
		if !request.IsDeployed || strings.HasPrefix(manager, "kubectl") {
			continue
		}
		ownerField := kube.NestedField(entry, "fieldsV1", "f:metadata", "f:annotations", "f:"+kube.ReleaseNameAnnotation)
		if ownerField != nil && owner.String() == request.Origin.Release {
			return originComparison{isSameRelease: true, isSameChart: true, isSchemaUnmodified: true}
		}
		if owner.Name == "" && strings.Contains(manager, "helm") {
			// The release probably installed the CRD. isSameRelease alone allows adding fields, but not dropping any.
			comparison.isSameRelease = true
		}
	}
	return comparison
}

// compareVersions compares two semantic versions as cmp.Compare does. It returns 0 if either is invalid.
func compareVersions(first, second string) int {
	firstVersion, firstErr := semver.NewVersion(first)
	secondVersion, secondErr := semver.NewVersion(second)
	if firstErr != nil || secondErr != nil {
		return 0
	}
	return firstVersion.Compare(secondVersion)
}
