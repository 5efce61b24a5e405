// Package apiclient accesses the Sync and Release objects through a kube.Client: it installs their CRDs and caches
// the objects.
package apiclient

import (
	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/agent/kube"
)

// The resources of the cairn.dev API group.
var (
	Syncs    = newResource("Sync", "syncs")
	Releases = newResource("Release", "releases")
)

func newResource(kind, plural string) kube.Resource {
	return kube.Resource{
		Group:      v1alpha1.GroupVersion.Group,
		Version:    v1alpha1.GroupVersion.Version,
		Kind:       kind,
		Plural:     plural,
		Namespaced: true,
	}
}
