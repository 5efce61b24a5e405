package object

import (
	"encoding/base64"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cairn.dev/cairn/agent/kube"
)

// omittedMetadataFields are set by the API server or, in the case of namespace, stored in Rendered.Key.
var omittedMetadataFields = []string{
	"namespace", "creationTimestamp", "resourceVersion", "uid", "generation", "managedFields",
}

// podSpecPaths maps the GroupKind of a workload to the path of its pod spec.
var podSpecPaths = map[string][]string{
	"Deployment.apps":  {"spec", "template", "spec"},
	"StatefulSet.apps": {"spec", "template", "spec"},
	"DaemonSet.apps":   {"spec", "template", "spec"},
	"ReplicaSet.apps":  {"spec", "template", "spec"},
	"CronJob.batch":    {"spec", "jobTemplate", "spec", "template", "spec"},
}

// stringMapFields are the names of fields of type map[string]string. The API server decodes a null value in such a
// map as "", and keeps its key.
var stringMapFields = []string{"data", "stringData", "labels", "annotations", "matchLabels", "nodeSelector"}

// normalizeObject rewrites the parts of content that the API server would not store as written, and that would
// therefore always be detected as drift.
func normalizeObject(key kube.Key, content *unstructured.Unstructured) {
	delete(content.Object, "status")
	for _, field := range omittedMetadataFields {
		unstructured.RemoveNestedField(content.Object, "metadata", field)
	}
	isBuiltInGroup := !strings.Contains(key.Group, ".") || strings.HasSuffix(key.Group, ".k8s.io")
	if isBuiltInGroup {
		removeNulls(content.Object)
	} else {
		// Outside its metadata, a null in a custom resource can be significant.
		removeNulls(content.Object["metadata"])
	}
	// The aggregation controller overwrites the rules of an aggregated ClusterRole.
	if key.Is(kube.ClusterRoles) && content.Object["aggregationRule"] != nil {
		delete(content.Object, "rules")
	}
	// The API server copies serviceAccountName to the deprecated alias serviceAccount, and copies it back if only the
	// alias remains. Setting both makes Cairn the owner of both, so that they are removed together.
	if path, isWorkload := podSpecPaths[key.GroupKind().String()]; isWorkload {
		podSpec, _ := kube.NestedField(content.Object, path...).(map[string]any)
		if name := podSpec["serviceAccountName"]; name != nil {
			podSpec["serviceAccount"] = name
		}
	}
	if key.Is(kube.Secrets) {
		encodeStringData(content.Object)
	}
}

// encodeStringData moves the strings in the stringData of secret to its data, because a key that was applied as
// stringData is never removed: https://github.com/kubernetes/kubernetes/issues/108008
// Values of other types remain, and Validate rejects them.
func encodeStringData(secret map[string]any) {
	stringData, isMap := secret["stringData"].(map[string]any)
	if !isMap {
		return
	}
	for name, value := range stringData {
		if text, isString := value.(string); isString {
			_ = unstructured.SetNestedField(secret, base64.StdEncoding.EncodeToString([]byte(text)), "data", name)
			delete(stringData, name)
		}
	}
	if len(stringData) == 0 {
		delete(secret, "stringData")
	}
}

// removeNulls recursively deletes the map entries of node whose value is null. In one of stringMapFields, it replaces
// the null with "" instead.
func removeNulls(node any) {
	switch node := node.(type) {
	case map[string]any:
		for key, child := range node {
			if child == nil {
				delete(node, key)
			}
			if stringMap, isMap := child.(map[string]any); isMap && slices.Contains(stringMapFields, key) {
				for name, value := range stringMap {
					if value == nil {
						stringMap[name] = ""
					}
				}
			}
			removeNulls(child)
		}
	case []any:
		for _, item := range node {
			removeNulls(item)
		}
	}
}
