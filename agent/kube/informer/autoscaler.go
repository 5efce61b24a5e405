package informer

import (
	"cmp"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"cairn.dev/cairn/agent/kube"
)

// IsAutoscaler reports whether key names a HorizontalPodAutoscaler or a ScaledObject.
func IsAutoscaler(key kube.Key) bool {
	return key.Is(kube.HorizontalPodAutoscalers) || key.Is(scaledObjects)
}

// GetScaleTarget returns the workload that a HorizontalPodAutoscaler or a ScaledObject scales.
func GetScaleTarget(autoscaler *unstructured.Unstructured) kube.Key {
	getRefField := func(field string) string {
		return kube.NestedString(autoscaler.Object, "spec", "scaleTargetRef", field)
	}
	apiVersion := getRefField("apiVersion")
	kind := getRefField("kind")
	if kube.GetKey(autoscaler).Is(scaledObjects) { // KEDA applies these defaults itself
		apiVersion = cmp.Or(apiVersion, kube.Deployments.APIVersion())
		kind = cmp.Or(kind, kube.Deployments.Kind)
	}
	groupVersion, _ := schema.ParseGroupVersion(apiVersion)
	return kube.Key{Group: groupVersion.Group, Kind: kind, Namespace: autoscaler.GetNamespace(), Name: getRefField("name")}
}

// handleAutoscalerChange updates the autoscaler counts, and requests a recheck of a workload that lost an autoscaler.
func (c *Cluster) handleAutoscalerChange(change Change[kube.Key]) {
	c.mu.Lock()
	previousTarget, wasKnown := c.scaleTargets[change.Key]
	isDetached := wasKnown && (change.Live == nil || previousTarget != change.Summary)
	// The KEDA event (see GetKEDAEvent) is recorded before the count is decremented. A reader therefore always sees
	// either the workload's autoscaler or the event.
	if isDetached {
		c.keda.recordDetachment(change.Key, previousTarget)
	}
	if change.Live != nil && previousTarget != change.Summary {
		c.keda.recordAttachment(change.Summary)
	}
	if wasKnown {
		c.autoscalerCounts[previousTarget]--
		if c.autoscalerCounts[previousTarget] == 0 {
			delete(c.autoscalerCounts, previousTarget)
		}
		delete(c.scaleTargets, change.Key)
	}
	if change.Live != nil {
		c.scaleTargets[change.Key] = change.Summary
		c.autoscalerCounts[change.Summary]++
	}
	c.mu.Unlock()
	if isDetached {
		c.listener.OnRecheck(previousTarget)
	}
}

// IsAutoscaled reports whether a HorizontalPodAutoscaler or a ScaledObject targets the object.
func (c *Cluster) IsAutoscaled(key kube.Key) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.autoscalerCounts[key] > 0
}
