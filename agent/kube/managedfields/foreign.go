package managedfields

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/structured-merge-diff/v7/fieldpath"
)

// ForeignFields are the paths of the fields that one foreign field manager has added to an object, and that drift
// correction preserves. A foreign field manager is a controller or a provisioning tool, other than Cairn and the
// controllers of Kubernetes itself.
type ForeignFields struct {
	Manager string
	Paths   []string
}

// HasForeignManager reports whether FindForeignFields can find anything in live. It parses no field set.
func HasForeignManager(live *unstructured.Unstructured) bool {
	return slices.ContainsFunc(listEntries(live), isForeignManager)
}

func isForeignManager(entry managedEntry) bool {
	isController := entry.role == roleController || entry.role == roleProvisioner
	return isController && !entry.isSubresource() && classifyManager(entry.getManager()) != clusterComponent
}

// FindForeignFields returns the fields that foreign field managers have added to live, compared with desired. desired
// must not have been passed to PreserveExternalFields. The result omits Kubernetes' own controllers, common defaults,
// ignored paths, and the object's annotations, where controllers store state that changes often.
func FindForeignFields(desired, live *unstructured.Unstructured, rules Rules) []ForeignFields {
	omitted := append(slices.Clone(exemptPaths), jsonPointer{"metadata", "annotations"})
	// Ignored values are copied to the baseline, so that they are not listed as additions to an atomic value.
	baseline := desired.DeepCopy()
	for _, pointer := range parsePointers(rules.IgnoredPaths) {
		omitted = append(omitted, pointer)
		preserveIgnoredField(pointer, baseline, live, Rules{Earlier: []*unstructured.Unstructured{desired}})
	}
	var foreignFields []ForeignFields
	for _, entry := range rules.resolveEntries(live) {
		if !isForeignManager(entry) {
			continue
		}
		var paths []string
		ownedFields := entry.parseFields()
		for _, leaf := range listLeaves(ownedFields) {
			pointer, exists := resolvePath(live.Object, leaf)
			if exists && !pointer.isWithinAny(omitted) && !isRancherMetadata(pointer) {
				paths = append(paths, findAddedPaths(baseline, live, leaf, ownedFields, rules)...)
			}
		}
		if len(paths) > 0 {
			slices.Sort(paths)
			foreignFields = append(foreignFields, ForeignFields{entry.getManager(), slices.Compact(paths)})
		}
	}
	return foreignFields
}

// findAddedPaths returns the paths at which the live value at leaf adds to the desired one.
func findAddedPaths(
	desired, live *unstructured.Unstructured, leaf fieldpath.Path, ownedFields *fieldpath.Set, rules Rules,
) []string {
	desiredValue := getValueAt(desired.Object, leaf)
	liveValue := getValueAt(live.Object, leaf)
	if desiredValue != nil {
		if !rules.isExtensible(live, leaf) || !IsSubset(desiredValue, liveValue) || !isAtomic(live, leaf) {
			return nil
		}
		filledValue := fillPlaceholders(runtime.DeepCopyJSONValue(desiredValue), liveValue, nil)
		return appendDiffPaths(nil, formatPath(leaf), filledValue, liveValue)
	}
	if isPlaceholder(liveValue) || isServerDefault(leaf, liveValue) {
		return nil
	}
	// An added list item is reported once, not field by field.
	for length := len(findMissingPrefix(desired.Object, leaf)); length > 0 && length < len(leaf); length++ {
		if isListElement(leaf[length-1]) && ownedFields.Has(leaf[:length]) {
			return []string{formatPath(leaf[:length])}
		}
	}
	return []string{formatPath(leaf)}
}

// serverDefaults holds common defaults by field name. FindForeignFields omits them. The tool that created an object
// also owns its defaults. After Cairn adopts the object, they would displace that tool's real additions from the
// size-limited list in the Release's status. A default that is missing here only causes one more reported path.
var serverDefaults = map[string][]string{
	// Workloads
	"progressDeadlineSeconds": {"600"},
	"revisionHistoryLimit":    {"10"},
	"maxSurge":                {"25%", "0"},
	"maxUnavailable":          {"25%", "1"},
	"partition":               {"0"},
	"podManagementPolicy":     {"OrderedReady"},
	"whenDeleted":             {"Retain"},
	"whenScaled":              {"Retain"},
	// Pods
	"dnsPolicy":                     {"ClusterFirst"},
	"restartPolicy":                 {"Always"},
	"schedulerName":                 {"default-scheduler"},
	"terminationGracePeriodSeconds": {"30"},
	"imagePullPolicy":               {"IfNotPresent", "Always"},
	"terminationMessagePath":        {"/dev/termination-log"},
	"terminationMessagePolicy":      {"File"},
	"defaultMode":                   {"420"},
	// Probes
	"failureThreshold": {"3"},
	"successThreshold": {"1"},
	"periodSeconds":    {"10"},
	"timeoutSeconds":   {"1"},
	"scheme":           {"HTTP"},
	"path":             {"/"},
	// Services and PersistentVolumeClaims
	"protocol":              {"TCP"},
	"sessionAffinity":       {"None"},
	"internalTrafficPolicy": {"Cluster"},
	"externalTrafficPolicy": {"Cluster"},
	"volumeMode":            {"Filesystem"},
	// The type of a strategy, a Service or a Secret
	"type": {"RollingUpdate", "ClusterIP", "Opaque"},
}

func isServerDefault(leaf fieldpath.Path, liveValue any) bool {
	name := leaf[len(leaf)-1].FieldName
	// The keys of a ConfigMap's data, for instance, are not API fields.
	isAPIField := len(leaf) == 1 || formatPath(leaf[:1]) == "spec"
	return name != nil && isAPIField && slices.Contains(serverDefaults[*name], fmt.Sprint(liveValue))
}

// formatPath formats a path as ListDifferences does. The result ends at a list whose items are identified by a value
// other than a name.
func formatPath(path fieldpath.Path) string {
	var text string
	for _, element := range path {
		switch {
		case element.FieldName != nil:
			text += "." + *element.FieldName
		case element.Key != nil && len(*element.Key) == 1 && (*element.Key)[0].Name == "name":
			text += fmt.Sprintf("[%v]", (*element.Key)[0].Value.Unstructured())
		default:
			return strings.TrimPrefix(text, ".")
		}
	}
	return strings.TrimPrefix(text, ".")
}
