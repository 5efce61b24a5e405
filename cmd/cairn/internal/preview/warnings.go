package preview

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/object"
	"cairn.dev/cairn/agent/plan"
)

// immutableFields lists the fields that the API server does not allow to change, by "group/Kind". An entry is a field
// path, followed by "=" and the default value if there is one.
var immutableFields = map[string][]string{
	"apps/Deployment": {"spec.selector"},
	"apps/DaemonSet":  {"spec.selector"},
	"apps/ReplicaSet": {"spec.selector"},
	"apps/StatefulSet": {
		"spec.selector", "spec.serviceName", "spec.volumeClaimTemplates", "spec.podManagementPolicy=OrderedReady",
	},
	"batch/Job": {"spec.selector", "spec.template", "spec.completionMode=NonIndexed", "spec.podFailurePolicy"},
	"/Service":  {"spec.clusterIP", "spec.loadBalancerClass"},
	"/Secret":   {"type=Opaque"},
	"/PersistentVolumeClaim": {
		"spec.accessModes", "spec.storageClassName", "spec.volumeMode=Filesystem", "spec.volumeName",
		"spec.selector", "spec.dataSource",
	},
	"/PersistentVolume": {
		"spec.csi", "spec.hostPath", "spec.local", "spec.nfs", "spec.volumeMode=Filesystem",
	},
	"rbac.authorization.k8s.io/RoleBinding":        {"roleRef.kind", "roleRef.name"},
	"rbac.authorization.k8s.io/ClusterRoleBinding": {"roleRef.kind", "roleRef.name"},
	"storage.k8s.io/StorageClass": {
		"provisioner", "parameters", "reclaimPolicy=Delete", "volumeBindingMode=Immediate",
	},
	"storage.k8s.io/CSIDriver":                      {"spec.attachRequired=true", "spec.volumeLifecycleModes"},
	"scheduling.k8s.io/PriorityClass":               {"value", "preemptionPolicy=PreemptLowerPriority"},
	"networking.k8s.io/IngressClass":                {"spec.controller"},
	"node.k8s.io/RuntimeClass":                      {"handler"},
	"apiextensions.k8s.io/CustomResourceDefinition": {"spec.scope", "spec.names.kind"},
}

// listChangedImmutableFields returns the paths of the immutable fields that differ. p.before and p.after must not be
// nil.
func (p objectPair) listChangedImmutableFields() []string {
	fields := immutableFields[p.after.Group+"/"+p.after.Kind]
	if p.before.content["immutable"] == true && (p.after.Is(kube.Secrets) || p.after.Is(kube.ConfigMaps)) {
		fields = slices.Concat(fields, []string{"data", "binaryData", "immutable"})
	}
	var changedFields []string
	for _, field := range fields {
		path, defaultValue, _ := strings.Cut(field, "=")
		if !reflect.DeepEqual(p.before.getFieldValue(path, defaultValue), p.after.getFieldValue(path, defaultValue)) {
			changedFields = append(changedFields, path)
		}
	}
	if p.after.Is(kube.PersistentVolumeClaims) {
		oldSize, oldErr := p.before.getStorageRequest()
		newSize, newErr := p.after.getStorageRequest()
		if oldErr == nil && newErr == nil && newSize.Cmp(oldSize) < 0 {
			changedFields = append(changedFields, "spec.resources.requests.storage (it cannot shrink)")
		}
	}
	return changedFields
}

// getFieldValue returns nil if the field at the dotted path is missing or equal to defaultValue.
func (o *comparedObject) getFieldValue(path, defaultValue string) any {
	value := kube.NestedField(o.content, strings.Split(path, ".")...)
	if value == nil || fmt.Sprint(value) == defaultValue {
		return nil
	}
	return value
}

func (o *comparedObject) getStorageRequest() (resource.Quantity, error) {
	return resource.ParseQuantity(fmt.Sprint(kube.NestedField(o.content, "spec", "resources", "requests", "storage")))
}

// listWarnings returns the warnings for one changed object of release, which exists after the change.
func (p objectPair) listWarnings(title string, release *plan.Release) []Warning {
	latest := p.getAfterOrBefore()
	var warnings []Warning
	switch {
	case latest.role == roleHook:
		return nil
	case p.after == nil && latest.isRetained():
		return []Warning{{WarningRemoval, title + " is no longer declared, but is retained in the cluster"}}
	case p.after == nil:
		return []Warning{{WarningRemoval, title + " is deleted"}}
	case latest.Is(kube.CRDs):
		warnings = append(warnings, Warning{WarningCRD, p.describeCRDChange()})
	}
	if p.before == nil {
		return warnings
	}
	if fields := p.listChangedImmutableFields(); len(fields) > 0 {
		outcome := "the upgrade will fail unless the release sets recreate: true"
		if object.IsProtectedKind(latest.Key) {
			outcome = "the upgrade will fail, because Cairn never recreates objects of this kind"
		} else if release.Recreate {
			outcome = "the object will be deleted and recreated"
		}
		text := fmt.Sprintf("%s changes %s; %s", title, formatList(fields), outcome)
		warnings = append(warnings, Warning{WarningImmutable, text})
	}
	return warnings
}

func (p objectPair) describeCRDChange() string {
	if p.before == nil {
		return p.after.Name + " is added"
	}
	oldVersions := summarizeCRD(p.before.Rendered).servedVersions
	newVersions := summarizeCRD(p.after.Rendered).servedVersions
	text := p.after.Name + " changes, and a rollback does not revert CRD changes"
	if removedVersions := subtractStrings(oldVersions, newVersions); len(removedVersions) > 0 {
		text += "; it stops serving " + formatList(removedVersions)
	}
	if addedVersions := subtractStrings(newVersions, oldVersions); len(addedVersions) > 0 {
		text += "; it starts serving " + formatList(addedVersions)
	}
	return text
}

// isRetained reports whether the agent keeps the object in the cluster after no release declares it.
func (o renderedObject) isRetained() bool {
	return o.role == roleChartCRD || object.IsProtectedKind(o.Key) || object.HasKeepPolicy(o.Decode())
}

// hasVolumeClaims reports whether the object is a PersistentVolumeClaim, or a StatefulSet with volumeClaimTemplates.
func (o renderedObject) hasVolumeClaims() bool {
	if o.role != roleManifest {
		return false
	}
	return o.Is(kube.PersistentVolumeClaims) ||
		o.Is(kube.StatefulSets) && len(kube.NestedMaps(o.Decode().Object, "spec", "volumeClaimTemplates")) > 0
}

const approvedRemovalText = "the release is uninstalled, because cairn.yaml approves it; " +
	"volume claims, volumes, CRDs and namespaces are retained"

// predictRemoval describes whether the agent uninstalls a release that was deleted from git. objects holds the objects
// of the release that are not transferred to another release.
//
// An uninstall requires approval if the release has PersistentVolumeClaims, or if the commit deletes too many releases
// (see plan.GetMassRemovalHold). An approval is a new entry in the remove list of cairn.yaml. The agent enforces these
// rules, and this function only predicts the result.
func (c *clusterComparison) predictRemoval(release *plan.Release, objects []renderedObject) Warning {
	isInRemoveList := slices.Contains(c.after.ApprovedRemovals, release.Name)
	wasInRemoveList := slices.Contains(c.before.ApprovedRemovals, release.Name)
	blockReason := plan.GetMassRemovalReason(c.removedReleaseCount, len(c.before.Releases))
	if i := slices.IndexFunc(objects, renderedObject.hasVolumeClaims); blockReason == "" && i >= 0 {
		blockReason = "it has volume claims (" + c.formatTitle(release, objects[i]) + ")"
	}
	isCustomResource := func(rendered renderedObject) bool { return !c.before.catalog.builtInGroups[rendered.Group] }
	switch {
	case len(c.after.ValidationErrors) > 0:
		return Warning{WarningBlocked, "the release is not uninstalled while the repository has validation errors"}
	case isInRemoveList && !wasInRemoveList:
		return Warning{WarningRemoval, approvedRemovalText}
	case blockReason != "":
		fix := "add " + release.Name + " to the remove list in cairn.yaml"
		if isInRemoveList {
			fix = "delete " + release.Name + " from the remove list in cairn.yaml and add it again in a later commit, " +
				"because an entry that predates the release's deletion is not an approval"
		}
		return Warning{WarningBlocked, fmt.Sprintf("the uninstall requires approval, because %s; to approve it, %s",
			blockReason, fix)}
	case slices.ContainsFunc(objects, isCustomResource):
		return Warning{WarningRemoval, "the release is uninstalled, " +
			"unless its custom resources own volume claims, in which case the uninstall requires approval"}
	}
	return Warning{WarningRemoval, "the release is uninstalled"}
}

// listApprovalsOfEarlierDeletions returns the releases that the change adds to the remove list of cairn.yaml, but that
// were already deleted from git at the base revision.
func (c *clusterComparison) listApprovalsOfEarlierDeletions() []ReleaseDiff {
	var diffs []ReleaseDiff
	for _, name := range subtractStrings(c.after.ApprovedRemovals, c.before.ApprovedRemovals) {
		if len(c.before.FatalErrors) == 0 && c.before.findRelease(name) == nil && c.after.findRelease(name) == nil {
			warning := Warning{WarningRemoval, "if its uninstall is waiting for approval in this cluster, " + approvedRemovalText}
			diffs = append(diffs, ReleaseDiff{Name: name, Action: ActionRemoved, Warnings: []Warning{warning}})
		}
	}
	return diffs
}
