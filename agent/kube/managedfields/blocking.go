package managedfields

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/structured-merge-diff/v7/fieldpath"

	"cairn.dev/cairn/agent/kube"
)

// blockingRule names fields that the API server rejects in combination with a desired value. An apply leaves them in
// the live object if they are defaults, which no manager owns, or if another manager owns them.
type blockingRule struct {
	// kind is the object's kind, or "" for any kind with a pod template.
	kind string
	// parents are the names of the maps, or of the lists of maps, that hold the fields.
	parents      []string
	findBlocking blockingKeyFinder
}

// blockingKeyFinder returns the keys that must be absent from a map. The caller disregards keys that desired has.
type blockingKeyFinder func(desired, live map[string]any) []string

var blockingRules = []blockingRule{
	// rollingUpdate is defaulted, and forbidden for other types: https://github.com/kubernetes/kubernetes/issues/24198
	{"Deployment", []string{"strategy"}, allowOnlyWith("type", "RollingUpdate", "rollingUpdate")},
	// A StatefulSet has the same restriction. A DaemonSet needs no rule, because it accepts rollingUpdate with OnDelete.
	{"StatefulSet", []string{"updateStrategy"}, allowOnlyWith("type", "RollingUpdate", "rollingUpdate")},
	// When the type changes, the server clears the values that it allocated, but not this field.
	{"Service", []string{"spec"}, allowOnlyWith("type", "LoadBalancer", "loadBalancerSourceRanges")},
	// A CA injector owns a field inside webhook, which is forbidden for other strategies.
	{"CustomResourceDefinition", []string{"conversion"}, allowOnlyWith("strategy", "Webhook", "webhook")},
	// A probe has exactly one handler.
	{"", []string{"livenessProbe", "readinessProbe", "startupProbe"}, allowOneOf("exec", "httpGet", "tcpSocket", "grpc")},
	// A lifecycle hook has exactly one handler.
	{"", []string{"postStart", "preStop"}, allowOneOf("exec", "httpGet", "tcpSocket", "sleep")},
	// A variable has a value or a source.
	{"", []string{"env"}, allowOneOf("value", "valueFrom")},
	// A volume has exactly one source, and a variable's valueFrom too. A volume's default is emptyDir.
	{"", []string{"volumes", "valueFrom"}, findOtherSources},
}

// blockingRuleGroups are the API groups of the kinds in blockingRules.
var blockingRuleGroups = []string{"", kube.Deployments.Group, kube.Jobs.Group, kube.CRDs.Group}

// nameKeyedLists are the lists that contain the fields in blockingRules. Server-side apply identifies their items by name.
var nameKeyedLists = []string{"containers", "initContainers", "volumes", "env"}

// allowOnlyWith blocks dependents when discriminator is declared with a value other than requiredValue.
func allowOnlyWith(discriminator, requiredValue string, dependents ...string) blockingKeyFinder {
	return func(desired, _ map[string]any) []string {
		desiredValue := kube.NestedString(desired, discriminator)
		if desiredValue == "" || desiredValue == requiredValue {
			return nil
		}
		return dependents
	}
}

// allowOneOf blocks the other alternatives when one is declared.
func allowOneOf(alternatives ...string) blockingKeyFinder {
	return func(desired, _ map[string]any) []string {
		isDeclared := func(key string) bool { return desired[key] != nil && desired[key] != "" }
		if !slices.ContainsFunc(alternatives, isDeclared) {
			return nil
		}
		return alternatives
	}
}

// findOtherSources treats every key but name as an alternative.
func findOtherSources(desired, live map[string]any) []string {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(desired)), maps.Keys(live))
	return allowOneOf(slices.DeleteFunc(keys, func(key string) bool { return key == "name" })...)(desired, live)
}

// findBlockingFields returns the fields of live that blockingRules forbid together with desired, and their descendants.
func findBlockingFields(desired, live *unstructured.Unstructured) *fieldpath.Set {
	search := blockingSearch{kind: live.GetKind(), blockingFields: fieldpath.NewSet()}
	if slices.Contains(blockingRuleGroups, kube.GetKey(live).Group) {
		search.visitMap(nil, "", desired.Object, live.Object)
	}
	for _, root := range listLeaves(search.blockingFields) {
		for _, entry := range listEntries(live) {
			entry.parseFields().Iterate(func(path fieldpath.Path) {
				if hasPrefix(path, root) {
					search.blockingFields.Insert(path.Copy())
				}
			})
		}
	}
	return search.blockingFields
}

// blockingSearch collects the blocking fields of one object of the given kind.
type blockingSearch struct {
	kind           string
	blockingFields *fieldpath.Set
}

// visitMap searches the map at path, whose field name or list name is parent.
func (s blockingSearch) visitMap(path fieldpath.Path, parent string, desired, live map[string]any) {
	for _, rule := range blockingRules {
		if rule.kind != "" && rule.kind != s.kind || !slices.Contains(rule.parents, parent) {
			continue
		}
		for _, key := range rule.findBlocking(desired, live) {
			if desired[key] == nil && live[key] != nil {
				s.blockingFields.Insert(appendField(path, key))
			}
		}
	}
	for key, desiredValue := range desired {
		desiredMap, isDesiredMap := desiredValue.(map[string]any)
		liveMap, isLiveMap := live[key].(map[string]any)
		switch {
		case isDesiredMap && isLiveMap:
			s.visitMap(appendField(path, key), key, desiredMap, liveMap)
		case slices.Contains(nameKeyedLists, key):
			s.visitList(appendField(path, key), key, kube.NestedMaps(desired, key), kube.NestedMaps(live, key))
		}
	}
}

func (s blockingSearch) visitList(path fieldpath.Path, listName string, desiredItems, liveItems []map[string]any) {
	for index, desiredItem := range desiredItems {
		name := kube.NestedString(desiredItem, "name")
		hasName := func(item map[string]any) bool { return item["name"] == name }
		liveIndex := slices.IndexFunc(liveItems, hasName)
		// If several items have the same name, a path with that name refers to the first, so the others are skipped.
		if liveIndex >= 0 && slices.IndexFunc(desiredItems, hasName) == index {
			itemPath := append(slices.Clip(path), fieldpath.PathElement{Key: fieldpath.KeyByFields("name", name)})
			s.visitMap(itemPath, listName, desiredItem, liveItems[liveIndex])
		}
	}
}

func appendField(path fieldpath.Path, name string) fieldpath.Path {
	return append(slices.Clip(path), fieldpath.PathElement{FieldName: &name})
}
