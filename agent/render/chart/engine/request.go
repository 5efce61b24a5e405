package engine

import (
	"k8s.io/client-go/dynamic"

	"cairn.dev/cairn/agent/render/patch"
)

// Request holds all inputs of a render other than the chart.
type Request struct {
	Name, Namespace string
	// Revision is the value of .Release.Revision. Zero means 1.
	Revision int
	Upgrade  bool
	// Values are the merged values files, including nulls. Rendering does not modify them.
	Values    map[string]any
	Manifests []Manifest
	Patches   []patch.Patch
	Cluster   Cluster
	// PlaceholderPaths holds the paths of the placeholders in Values. A placeholder is a dummy value that replaces
	// unavailable data, such as a secret. validateValues ignores schema violations at or below these paths, so an empty
	// path ignores all violations.
	PlaceholderPaths [][]string
	// Lookup serves the lookup function. If it is nil, lookup returns an empty map.
	Lookup Lookup
	// GetMaskedValues returns Values with a placeholder for each secret. It is nil if the release has no secrets, and
	// only redactTemplateError uses it, after a template has failed.
	GetMaskedValues func() (map[string]any, error)
}

// Manifest is an object that is added to the release without templating.
type Manifest struct {
	// File is the object's source in the stored manifest, so it must not change when the release's
	// directory moves. Several objects may have the same File.
	File   string
	Object map[string]any
}

// Cluster is the source of .Capabilities. An empty field takes Helm's default.
type Cluster struct {
	// Version is the API server's git version, such as v1.34.3.
	Version string
	// APIs holds each served "group/version" and "group/version/Kind", sorted.
	APIs []string
}

// Lookup gives templates read access to a cluster.
type Lookup interface {
	// GetClientFor returns a client for a kind, and whether the kind is namespaced. A NotFound or
	// "no match" error means that the cluster lacks the kind, and lookup then returns an empty map.
	GetClientFor(apiVersion, kind string) (dynamic.NamespaceableResourceInterface, bool, error)
}
