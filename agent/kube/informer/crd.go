package informer

import (
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/health"
)

// CRDOriginAnnotation, on a CRD, records the release and the chart that last wrote it. Its value is the JSON form of
// apply.CRDOrigin.
const CRDOriginAnnotation = "cairn.dev/shipped"

// SchemaPropagationDelay is how long after a CRD's change an API server may still use the previous schema. Package
// apply treats a rejected apply as transient during that time.
const SchemaPropagationDelay = 5 * time.Second

// CRDSummary is the summary of a CustomResourceDefinition.
type CRDSummary struct {
	kube.CRDInfo
	Generation int64
	// Origin is the value of CRDOriginAnnotation.
	Origin string
	// IsReleaseOwned reports whether the CRD has Helm's ownership annotations.
	IsReleaseOwned bool
	Health         health.Status
	Schema         kube.SchemaIndex
	// IsSchemaApplied is the result of kube.IsSchemaApplied.
	IsSchemaApplied bool
	// ComparedInputs is a set of digests, each of one release's chart and values. Package action adds a digest after it
	// has compared that chart's CRD with this state of the live CRD. Each change of the CRD starts an empty set.
	ComparedInputs *sync.Map
}

func summarizeCRD(live *unstructured.Unstructured) CRDSummary {
	crd := CRDSummary{
		Generation: live.GetGeneration(),
		Origin:     kube.GetAnnotation(live, CRDOriginAnnotation),
		Health:     health.ComputeStatus(live, false),
	}
	crd.Schema = kube.BuildSchemaIndex(live)
	crd.IsSchemaApplied = kube.IsSchemaApplied(live)
	crd.ComparedInputs = &sync.Map{}
	crd.IsReleaseOwned = kube.GetOwnerRelease(live).Name != ""
	getSpecField := func(path ...string) string {
		return kube.NestedString(live.Object, append([]string{"spec"}, path...)...)
	}
	for _, crdVersion := range kube.NestedMaps(live.Object, "spec", "versions") {
		if crdVersion["served"] != true || kube.GetCondition(live, "Established")["status"] != "True" {
			continue
		}
		crd.ServedResources = append(crd.ServedResources, kube.Resource{
			Group:      getSpecField("group"),
			Version:    kube.NestedString(crdVersion, "name"),
			Kind:       getSpecField("names", "kind"),
			Plural:     getSpecField("names", "plural"),
			Namespaced: getSpecField("scope") == "Namespaced",
		})
		if kube.NestedField(crdVersion, "subresources", "scale") != nil {
			crd.ScalableVersions = append(crd.ScalableVersions, kube.NestedString(crdVersion, "name"))
		}
		columns := kube.NestedMaps(crdVersion, "additionalPrinterColumns")
		crd.HasReadyColumn = crd.HasReadyColumn || slices.ContainsFunc(columns, func(column map[string]any) bool {
			return health.IsReadyConditionPath(kube.NestedString(column, "jsonPath"))
		})
	}
	return crd
}

// newCRDHandler returns the change handler that keeps the resource mapper in sync with the CRDs.
func (c *Cluster) newCRDHandler() func(Change[CRDSummary]) {
	knownCRDs := map[kube.Key]CRDSummary{}
	return func(change Change[CRDSummary]) {
		previous, existed := knownCRDs[change.Key]
		crd := change.Summary
		if change.Live == nil {
			delete(knownCRDs, change.Key)
			c.Mapper.SetCRD(change.Key.Name, nil)
			c.handleKindsChange()
			// A CRD that another tool installed lacks Helm's label, so the watch on Helm-managed CRDs does not report
			// it.
			c.listener.OnRecheck(change.Key)
			return
		}
		if existed && previous.Generation == crd.Generation && slices.Equal(previous.ServedResources, crd.ServedResources) {
			return
		}
		crd.SpecChangedAt = previous.SpecChangedAt
		if existed && previous.Generation != crd.Generation {
			crd.SpecChangedAt = time.Now()
		}
		knownCRDs[change.Key] = crd
		c.Mapper.SetCRD(change.Key.Name, &crd.CRDInfo)
		c.handleKindsChange()
		if existed && !slices.Equal(previous.Schema, crd.Schema) {
			c.listener.OnRecheck(change.Key)
			time.AfterFunc(SchemaPropagationDelay, func() { c.recheckObjects(crd.ServedResources) })
		}
	}
}

// recheckObjects requests a recheck of the custom resources of a changed CRD. The API server may have pruned a field
// from them that the previous schema lacked.
func (c *Cluster) recheckObjects(resources []kube.Resource) {
	var keys []kube.Key
	c.mu.Lock()
	for _, resource := range resources {
		if watched, isWatched := c.watches[resource]; isWatched {
			keys = slices.AppendSeq(keys, maps.Keys(watched.cache.GetAll()))
		}
	}
	c.mu.Unlock()
	for _, key := range keys {
		c.listener.OnRecheck(key)
	}
}
