package apply

import (
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cairn.dev/cairn/agent/kube"
)

// crdSchemaDiff describes how a desired CRD differs from the live one. Its paths are sorted, and have the format of
// kube.WalkCRDSchemas.
type crdSchemaDiff struct {
	desiredOnly, liveOnly []string
	// narrowed holds the paths at which the desired CRD has another type or a tighter constraint.
	narrowed    []string
	changesType bool
}

func diffCRDSchemas(desired, live *unstructured.Unstructured) (diff crdSchemaDiff) {
	desiredSchemas := collectSchemasByPath(desired)
	liveSchemas := collectSchemasByPath(live)
	for path, liveSchema := range liveSchemas {
		desiredSchema, exists := desiredSchemas[path]
		if !exists {
			diff.liveOnly = append(diff.liveOnly, path)
			continue
		}
		changesType := kube.NestedString(desiredSchema, "type") != kube.NestedString(liveSchema, "type")
		diff.changesType = diff.changesType || changesType
		if changesType || hasTighterConstraint(desiredSchema, liveSchema) {
			diff.narrowed = append(diff.narrowed, path)
		}
	}
	for path := range desiredSchemas {
		if _, exists := liveSchemas[path]; !exists {
			diff.desiredOnly = append(diff.desiredOnly, path)
		}
	}
	slices.Sort(diff.desiredOnly)
	slices.Sort(diff.liveOnly)
	slices.Sort(diff.narrowed)
	return diff
}

func collectSchemasByPath(crd *unstructured.Unstructured) map[string]map[string]any {
	schemas := map[string]map[string]any{}
	kube.WalkCRDSchemas(crd, func(path string, schema map[string]any) { schemas[path] = schema })
	return schemas
}

// addMissingVersions copies into live the versions and fields that only desired has. The storage version is
// unchanged.
func addMissingVersions(live, desired *unstructured.Unstructured) {
	spec, _ := live.Object["spec"].(map[string]any)
	liveVersions := kube.NestedMaps(spec, "versions")
	for _, version := range kube.NestedMaps(desired.DeepCopy().Object, "spec", "versions") {
		i := slices.IndexFunc(liveVersions, func(other map[string]any) bool { return other["name"] == version["name"] })
		if i < 0 {
			version["storage"] = false
			versions, _ := spec["versions"].([]any)
			spec["versions"] = append(versions, version)
			continue
		}
		if version["served"] == true {
			liveVersions[i]["served"] = true
		}
		liveSchema := kube.NestedField(liveVersions[i], "schema", "openAPIV3Schema")
		addMissingFields(liveSchema, kube.NestedField(version, "schema", "openAPIV3Schema"))
	}
}

func addMissingFields(liveNode, desiredNode any) {
	live, _ := liveNode.(map[string]any)
	desired, _ := desiredNode.(map[string]any)
	if live == nil || desired == nil || kube.NestedString(live, "type") != kube.NestedString(desired, "type") {
		return
	}
	if desired["x-kubernetes-preserve-unknown-fields"] == true {
		live["x-kubernetes-preserve-unknown-fields"] = true
	}
	addMissingFields(live["items"], desired["items"])
	addMissingFields(live["additionalProperties"], desired["additionalProperties"])
	// A schema may have only one of these two keywords.
	for _, keyword := range []string{"properties", "additionalProperties"} {
		if live["properties"] == nil && live["additionalProperties"] == nil && desired[keyword] != nil {
			live[keyword] = desired[keyword]
			return
		}
	}
	liveProperties, hasProperties := live["properties"].(map[string]any)
	desiredProperties, _ := desired["properties"].(map[string]any)
	for name, property := range desiredProperties {
		if hasProperties && liveProperties[name] == nil {
			liveProperties[name] = property
		} else {
			addMissingFields(liveProperties[name], property)
		}
	}
}
