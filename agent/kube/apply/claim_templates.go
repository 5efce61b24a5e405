package apply

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/managedfields"
	"cairn.dev/cairn/agent/retry"
)

const claimTemplatesPath = "spec.volumeClaimTemplates"

func getClaimTemplates(statefulSet *unstructured.Unstructured) []map[string]any {
	return kube.NestedMaps(statefulSet.Object, "spec", "volumeClaimTemplates")
}

// matchesClaimTemplate reports whether claimName, the name of a PersistentVolumeClaim (a "claim" in this file), has the
// form TEMPLATE-STATEFULSET-ORDINAL. template is an item of the StatefulSet's volumeClaimTemplates.
func matchesClaimTemplate(claimName string, template map[string]any, statefulSetName string) bool {
	prefix := kube.NestedString(template, "metadata", "name") + "-" + statefulSetName + "-"
	ordinal, hasPrefix := strings.CutPrefix(claimName, prefix)
	_, err := strconv.ParseUint(ordinal, 10, 32)
	return hasPrefix && err == nil
}

// isCreatedByStatefulSet reports whether claim matches one of the volumeClaimTemplates of statefulSet.
func isCreatedByStatefulSet(statefulSet *unstructured.Unstructured, claim kube.Key) bool {
	return statefulSet.GetNamespace() == claim.Namespace &&
		slices.ContainsFunc(getClaimTemplates(statefulSet), func(template map[string]any) bool {
			return matchesClaimTemplate(claim.Name, template, statefulSet.GetName())
		})
}

// syncClaims expands a StatefulSet's existing PersistentVolumeClaims to the size in their changed template, and warns
// of the differences that remain. Kubernetes uses a template only for new claims. If the templates are unchanged and
// the deployed revision has no warning about them, it sends no request.
func (w *Writer) syncClaims(ctx context.Context, desired DesiredObject) error {
	hadWarning := desired.wasUnapplied(claimTemplatesPath)
	if desired.isUnchanged() && !hadWarning {
		return nil
	}
	templates := getClaimTemplates(desired.Decode())
	isChanged := slices.ContainsFunc(desired.decodeEarlierBodies(), func(earlier *unstructured.Unstructured) bool {
		return !reflect.DeepEqual(getClaimTemplates(earlier), templates)
	})
	if !isChanged && !hadWarning {
		return nil
	}
	claims, err := listObjects(ctx, w.client, kube.PersistentVolumeClaims, desired.Namespace)
	if err != nil {
		return fmt.Errorf("listing its PersistentVolumeClaims: %w", err)
	}
	for _, template := range templates {
		for _, claim := range claims {
			if !matchesClaimTemplate(claim.GetName(), template, desired.Name) {
				continue
			}
			if err := w.syncClaim(ctx, desired, template, claim); err != nil {
				return err
			}
		}
	}
	return nil
}

// syncClaim expands claim to the size in template, and warns of each field that still differs from template.
func (w *Writer) syncClaim(
	ctx context.Context, desired DesiredObject, template map[string]any, claim *unstructured.Unstructured,
) error {
	sizePath := []string{"spec", "resources", "requests", "storage"}
	desiredSize := kube.NestedField(template, sizePath...)
	liveSize := kube.NestedField(claim.Object, sizePath...)
	warnRetained := func(detail string) {
		reason := fmt.Sprintf("the existing claim %s keeps its %s", claim.GetName(), detail)
		desired.warnUnapplied(claimTemplatesPath, reason)
	}
	switch {
	case managedfields.IsLargerQuantity(liveSize, desiredSize):
		warnRetained("size, because a volume cannot shrink")
	case managedfields.IsLargerQuantity(desiredSize, liveSize):
		resources := map[string]any{"requests": map[string]any{"storage": desiredSize}}
		patch := map[string]any{"spec": map[string]any{"resources": resources}}
		err := w.patchIfExists(ctx, kube.PersistentVolumeClaims, claim, patch)
		if retry.IsTransient(err) {
			return fmt.Errorf("expanding %s: %w", kube.GetKey(claim), err)
		}
		if err != nil {
			firstLine, _, _ := strings.Cut(err.Error(), "\n")
			warnRetained("size: " + firstLine)
		}
	}
	for _, section := range []string{"metadata", "spec"} {
		desiredFields, _ := template[section].(map[string]any)
		for _, name := range slices.Sorted(maps.Keys(desiredFields)) {
			liveValue := kube.NestedField(claim.Object, section, name)
			// A claim's name always differs from the template's, and the size in resources was handled above.
			if name != "name" && name != "resources" && !managedfields.IsSubset(desiredFields[name], liveValue) {
				warnRetained(section + "." + name)
			}
		}
	}
	return nil
}
