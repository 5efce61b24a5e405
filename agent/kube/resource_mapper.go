package kube

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"

	"cairn.dev/cairn/agent/retry"
)

// ErrNotServed is wrapped by the error for a kind that the cluster does not have. The error for a kind whose API group
// is unavailable does not wrap it.
var ErrNotServed = errors.New("the cluster does not serve it")

// CRDInfo holds the parts of a CustomResourceDefinition that REST mapping and health checks need.
type CRDInfo struct {
	// ServedResources is empty until the CRD is established.
	ServedResources []Resource
	// HasReadyColumn reports whether the CRD has a printer column for the Ready condition.
	HasReadyColumn bool
	// SpecChangedAt is when this process last observed a change of the CRD's spec.
	SpecChangedAt time.Time
	// ScalableVersions are the served versions that have the scale subresource.
	ScalableVersions []string
}

// ResourceMapper maps kinds to the resources that the cluster serves. Custom resources are mapped from their CRDs, so
// only built-in and aggregated resources need discovery.
type ResourceMapper struct {
	client *Client

	mu                sync.RWMutex
	version           string
	discovered        []Resource      // subresources included, with a Plural such as "deployments/scale"
	unavailableGroups map[string]bool // the groups whose discovery failed
	crds              map[string]CRDInfo
	index             *kindIndex // nil when it must be rebuilt
}

// kindIndex is an immutable lookup table, derived from the discovery results and the CRDs.
type kindIndex struct {
	resourcesByKind map[schema.GroupKind][]Resource
	crds            map[schema.GroupKind]CRDInfo
	apiVersions     []string
	// subresourceAPIVersions are the apiVersions that only a subresource provides, such as apps/v1/Scale.
	subresourceAPIVersions map[string]bool
}

// NewResourceMapper returns an empty mapper. Discover and SetCRD populate it.
func NewResourceMapper(client *Client) *ResourceMapper {
	return &ResourceMapper{client: client, crds: map[string]CRDInfo{}}
}

// Discover reads the server's version and resources. A group version whose discovery fails keeps its last known
// resources.
func (m *ResourceMapper) Discover() error {
	version, err := m.client.discovery.ServerVersion()
	if err != nil {
		return ClassifyError(err)
	}
	_, lists, err := m.client.discovery.ServerGroupsAndResources()
	failedGroupVersions, isPartial := discovery.GroupDiscoveryFailedErrorGroups(err)
	if err != nil && !isPartial {
		return ClassifyError(err)
	}
	unavailableGroups := map[string]bool{}
	for groupVersion := range failedGroupVersions {
		unavailableGroups[groupVersion.Group] = true
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	resources := slices.DeleteFunc(slices.Clone(m.discovered), func(resource Resource) bool {
		return failedGroupVersions[schema.GroupVersion{Group: resource.Group, Version: resource.Version}] == nil
	})
	for _, list := range lists {
		groupVersion, _ := schema.ParseGroupVersion(list.GroupVersion)
		for _, resource := range list.APIResources {
			resources = append(resources,
				Resource{groupVersion.Group, groupVersion.Version, resource.Kind, resource.Name, resource.Namespaced})
		}
	}
	m.version = version.GitVersion
	m.discovered = resources
	m.unavailableGroups = unavailableGroups
	m.index = nil
	return nil
}

// SetCRD stores crd under name, or removes that entry if crd is nil.
func (m *ResourceMapper) SetCRD(name string, crd *CRDInfo) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.index = nil
	if crd != nil {
		m.crds[name] = *crd
		return
	}
	delete(m.crds, name)
	m.discovered = slices.DeleteFunc(m.discovered, func(resource Resource) bool { return getCRDName(resource) == name })
}

// getCRDName returns the name that a CRD of the resource, or of a subresource's parent, would have.
func getCRDName(resource Resource) string {
	plural, _, _ := strings.Cut(resource.Plural, "/")
	return plural + "." + resource.Group
}

// MapExactVersion returns the resource that serves groupKind at version.
func (m *ResourceMapper) MapExactVersion(groupKind schema.GroupKind, version string) (Resource, error) {
	resource, err := m.MapAnyVersion(groupKind, version)
	if err == nil && resource.Version != version {
		return Resource{}, m.newNoMatchError(groupKind, version, "; it serves "+resource.APIVersion())
	}
	return resource, err
}

// MapAnyVersion returns the resource that serves groupKind at version or, failing that, at any served version.
func (m *ResourceMapper) MapAnyVersion(groupKind schema.GroupKind, version string) (Resource, error) {
	served := m.getIndex().resourcesByKind[groupKind]
	if len(served) == 0 {
		return Resource{}, m.newNoMatchError(groupKind, version, "")
	}
	index := slices.IndexFunc(served, func(resource Resource) bool { return resource.Version == version })
	return served[max(0, index)], nil
}

func (m *ResourceMapper) newNoMatchError(groupKind schema.GroupKind, version, hint string) error {
	m.mu.RLock()
	defer m.mu.RUnlock()
	name := strings.Trim(groupKind.Group+"/"+version, "/")
	if m.unavailableGroups[groupKind.Group] {
		return retry.MarkTransient(fmt.Errorf("the API %s is unavailable; check the status of its APIService", name))
	}
	return retry.MarkTransient(fmt.Errorf("kind %s of %s: %w%s", groupKind.Kind, name, ErrNotServed, hint))
}

// MapByName resolves name as kubectl does: it is a case-insensitive kind or plural, with an optional ".group" suffix.
func (m *ResourceMapper) MapByName(name string) (Resource, error) {
	name, group, hasGroup := strings.Cut(strings.ToLower(name), ".")
	var matches []Resource
	for _, served := range m.getIndex().resourcesByKind {
		resource := served[0]
		if (strings.ToLower(resource.Kind) == name || resource.Plural == name) && (!hasGroup || resource.Group == group) {
			matches = append(matches, resource)
		}
	}
	slices.SortFunc(matches, func(a, b Resource) int { return strings.Compare(a.Group, b.Group) })
	switch {
	case len(matches) == 0:
		return Resource{}, m.newNoMatchError(schema.GroupKind{Group: group, Kind: name}, "", "")
	case len(matches) > 1 && matches[0].Group != "":
		// The core group, "", sorts first and takes precedence over the other groups.
		return Resource{}, fmt.Errorf("the kind %s exists in several API groups; write it as %[1]s.%s", name, matches[0].Group)
	}
	return matches[0], nil
}

// NormalizeKey clears the namespace of key if its kind is cluster-scoped. It also reports whether the kind is served.
func (m *ResourceMapper) NormalizeKey(key Key) (Key, bool) {
	if served := m.getIndex().resourcesByKind[key.GroupKind()]; len(served) > 0 {
		return served[0].NewKey(key.Namespace, key.Name), true
	}
	return key, false
}

// GetCRD returns the CRD of groupKind, and whether groupKind is a served custom kind.
func (m *ResourceMapper) GetCRD(groupKind schema.GroupKind) (CRDInfo, bool) {
	crd, ok := m.getIndex().crds[groupKind]
	return crd, ok
}

// GetAPIVersions returns the server's version and the sorted value of Helm's .Capabilities.APIVersions.
func (m *ResourceMapper) GetAPIVersions() (version string, apiVersions []string) {
	apiVersions = m.getIndex().apiVersions
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.version, apiVersions
}

// MatchesCapabilities reports whether queries, the recorded results of .Capabilities.APIVersions.Has, still match
// discovery. An API group whose discovery failed matches either result. So does a subresource kind such as
// apps/v1/Scale: earlier versions of the agent recorded false for those, and upgrading the agent must not upgrade a
// release.
func (m *ResourceMapper) MatchesCapabilities(queries map[string]bool) bool {
	index := m.getIndex()
	m.mu.RLock()
	defer m.mu.RUnlock()
	for apiVersion, recordedResult := range queries {
		group, _, _ := strings.Cut(apiVersion, "/")
		_, isServed := slices.BinarySearch(index.apiVersions, apiVersion)
		if isServed != recordedResult && !m.unavailableGroups[group] && !index.subresourceAPIVersions[apiVersion] {
			return false
		}
	}
	return true
}

// getIndex returns the index, and rebuilds it first if it was invalidated.
func (m *ResourceMapper) getIndex() *kindIndex {
	m.mu.RLock()
	index := m.index
	m.mu.RUnlock()
	if index != nil {
		return index
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	index = &kindIndex{resourcesByKind: map[schema.GroupKind][]Resource{}, crds: map[schema.GroupKind]CRDInfo{}}
	apiVersions := map[string]bool{}
	subresourceAPIVersions := map[string]bool{}
	addResource := func(resource Resource) {
		index.resourcesByKind[resource.GroupKind()] = append(index.resourcesByKind[resource.GroupKind()], resource)
		apiVersions[resource.APIVersion()] = true
		apiVersions[resource.APIVersion()+"/"+resource.Kind] = true
	}
	for _, resource := range m.discovered {
		if _, isCustom := m.crds[getCRDName(resource)]; isCustom {
			continue
		}
		if strings.Contains(resource.Plural, "/") {
			subresourceAPIVersions[resource.APIVersion()] = true
			subresourceAPIVersions[resource.APIVersion()+"/"+resource.Kind] = true
		} else {
			addResource(resource)
		}
	}
	for _, crd := range m.crds {
		for _, resource := range crd.ServedResources {
			addResource(resource)
			index.crds[resource.GroupKind()] = crd
			if slices.Contains(crd.ScalableVersions, resource.Version) {
				subresourceAPIVersions[resource.APIVersion()+"/Scale"] = true
			}
		}
	}
	maps.DeleteFunc(subresourceAPIVersions, func(apiVersion string, _ bool) bool { return apiVersions[apiVersion] })
	maps.Copy(apiVersions, subresourceAPIVersions)
	index.subresourceAPIVersions = subresourceAPIVersions
	index.apiVersions = slices.Sorted(maps.Keys(apiVersions))
	m.index = index
	return index
}
