package storage

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/informer"
	"cairn.dev/cairn/agent/spec"
)

// CRDInventory is the part of RevisionMetadata that describes the release's CRDs, so that the live CRDs can be
// checked without the chart.
type CRDInventory struct {
	// CRDs holds the names of the CustomResourceDefinitions in crds/, which the manifest omits.
	CRDs []string `json:"crds,omitempty"`
	// CRDSchemas describes the CRDs in crds/ and in templates, by name. It is absent if RevisionMetadata.Format is 1.
	CRDSchemas map[string]CRDSchemaSummary `json:"crdSchemas,omitempty"`
}

// CRDSchemaSummary holds the length and the digest of a kube.SchemaIndex.
type CRDSchemaSummary struct {
	FieldCount int    `json:"fieldCount"`
	Digest     string `json:"digest"`
}

// NeedsCRDRepair reports whether a CRD from the chart's crds/ directory is missing or may have lost a field.
// It makes no API request.
func (m *RevisionMetadata) NeedsCRDRepair(cluster *informer.Cluster) bool {
	return slices.ContainsFunc(m.CRDs, func(name string) bool {
		live, exists := cluster.CRDs.Get(kube.CRDs.NewKey("", name))
		if !exists {
			return true
		}
		_, isCompared := live.ComparedInputs.Load(m.Desired.Inputs)
		// isCompared means that a repair has already compared the chart with this state of the CRD.
		if isCompared || !m.Policy.AllowsCRDCorrection(name) {
			return false
		}
		if applied, isKnown := m.CRDSchemas[name]; isKnown {
			return len(live.Schema) < applied.FieldCount
		}
		// The metadata has no field count. A CRD whose origin Cairn recorded needs a repair if its schema is no longer
		// the applied one.
		return live.Origin != "" && !live.IsSchemaApplied
	})
}

// FindCRDWarnings returns a warning for each of the release's CRDs whose schema another client has changed since the
// rollout. A CRD that drift correction has restored gets no warning. It makes no API request.
func (m *RevisionMetadata) FindCRDWarnings(cluster *informer.Cluster) (warnings []string) {
	if m.Policy.Drift.Mode == spec.DriftOff {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(m.CRDSchemas)) {
		key := kube.CRDs.NewKey("", name)
		live, exists := cluster.CRDs.Get(key)
		if !exists || live.IsSchemaApplied || live.Schema.ComputeDigest() == m.CRDSchemas[name].Digest {
			continue
		}
		isReported := slices.ContainsFunc(m.Warnings, func(warning string) bool {
			return strings.HasPrefix(warning, key.String()+" ")
		})
		if !isReported && !m.Policy.isCRDIgnored(name) {
			warnings = append(warnings,
				fmt.Sprintf("%s has a different schema in the cluster than in the chart, and was not replaced", key))
		}
	}
	return warnings
}
