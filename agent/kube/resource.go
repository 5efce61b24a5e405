package kube

import (
	"path"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Resource identifies the REST resource that serves one version of one kind.
type Resource struct {
	Group, Version, Kind, Plural string
	Namespaced                   bool
}

// These are the built-in resources that the agent refers to directly.
var (
	Namespaces               = Resource{"", "v1", "Namespace", "namespaces", false}
	Secrets                  = Resource{"", "v1", "Secret", "secrets", true}
	ConfigMaps               = Resource{"", "v1", "ConfigMap", "configmaps", true}
	Services                 = Resource{"", "v1", "Service", "services", true}
	Pods                     = Resource{"", "v1", "Pod", "pods", true}
	Nodes                    = Resource{"", "v1", "Node", "nodes", false}
	Events                   = Resource{"", "v1", "Event", "events", true}
	PersistentVolumeClaims   = Resource{"", "v1", "PersistentVolumeClaim", "persistentvolumeclaims", true}
	PersistentVolumes        = Resource{"", "v1", "PersistentVolume", "persistentvolumes", false}
	Deployments              = Resource{"apps", "v1", "Deployment", "deployments", true}
	StatefulSets             = Resource{"apps", "v1", "StatefulSet", "statefulsets", true}
	DaemonSets               = Resource{"apps", "v1", "DaemonSet", "daemonsets", true}
	ReplicaSets              = Resource{"apps", "v1", "ReplicaSet", "replicasets", true}
	Jobs                     = Resource{"batch", "v1", "Job", "jobs", true}
	HorizontalPodAutoscalers = Resource{"autoscaling", "v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers", true}
	Leases                   = Resource{"coordination.k8s.io", "v1", "Lease", "leases", true}
	ClusterRoles             = Resource{"rbac.authorization.k8s.io", "v1", "ClusterRole", "clusterroles", false}
	CRDs                     = Resource{
		"apiextensions.k8s.io", "v1", "CustomResourceDefinition", "customresourcedefinitions", false,
	}
	APIServices = Resource{"apiregistration.k8s.io", "v1", "APIService", "apiservices", false}

	ControllerRevisions    = Resource{"apps", "v1", "ControllerRevision", "controllerrevisions", true}
	ReplicationControllers = Resource{"", "v1", "ReplicationController", "replicationcontrollers", true}
)

// APIVersion returns the value of the apiVersion field of the resource's objects.
func (r Resource) APIVersion() string { return path.Join(r.Group, r.Version) }

// GroupKind returns the resource's kind with its group.
func (r Resource) GroupKind() schema.GroupKind { return schema.GroupKind{Group: r.Group, Kind: r.Kind} }

// NewKey returns the key of one of the resource's objects.
func (r Resource) NewKey(namespace, name string) Key {
	if !r.Namespaced {
		namespace = ""
	}
	return Key{r.Group, r.Kind, namespace, name}
}

// NewObject returns an object of the resource with only its apiVersion, kind, namespace and name set.
func (r Resource) NewObject(namespace, name string) *unstructured.Unstructured {
	object := &unstructured.Unstructured{Object: map[string]any{"apiVersion": r.APIVersion(), "kind": r.Kind}}
	object.SetName(name)
	if r.Namespaced {
		object.SetNamespace(namespace)
	}
	return object
}
