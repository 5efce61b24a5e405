package preview

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	kubeversion "k8s.io/component-base/version"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/object"
)

// apiCatalog replaces API discovery. It has the built-in kinds of one Kubernetes version, and the kinds of the CRDs
// that were added to it.
type apiCatalog struct {
	kubeVersion string
	kinds       map[schema.GroupKind]kindInfo
	// apis holds each "group/version" and "group/version/Kind" of .Capabilities.APIVersions.
	apis          map[string]bool
	builtInGroups map[string]bool
}

type kindInfo struct {
	isNamespaced bool
	// versions lists the API versions that a cluster can serve. For a built-in kind, the list includes alpha and beta
	// versions that are disabled by default.
	versions []string
	isCustom bool
}

// newBuiltInCatalog derives the kinds and their scopes from the methods of client-go's clientset.
func newBuiltInCatalog(kubeVersion string) (*apiCatalog, error) {
	clusterVersion, err := version.ParseGeneric(cmp.Or(kubeVersion, kubeversion.DefaultKubeBinaryVersion))
	if err != nil {
		return nil, fmt.Errorf("--kube-version: %q is not a version such as 1.34.3", kubeVersion)
	}
	catalog := &apiCatalog{
		kubeVersion: fmt.Sprintf("v%d.%d.%d", clusterVersion.Major(), clusterVersion.Minor(), clusterVersion.Patch()),
		kinds:       map[schema.GroupKind]kindInfo{}, apis: map[string]bool{}, builtInGroups: map[string]bool{},
	}
	for groupClient := range reflect.TypeFor[kubernetes.Interface]().Methods() {
		for getter := range groupClient.Type.Out(0).Methods() {
			emptyObject := newEmptyObject(getter.Type)
			if emptyObject == nil {
				continue
			}
			isNamespaced := getter.Type.NumIn() == 1 // The only parameter is the namespace.
			gvks, _, _ := scheme.Scheme.ObjectKinds(emptyObject)
			for _, gvk := range gvks {
				catalog.addBuiltInKind(gvk, isNamespaced, emptyObject, clusterVersion)
			}
		}
	}
	for _, resource := range []kube.Resource{kube.CRDs, kube.APIServices} { // The clientset lacks these kinds.
		gvk := schema.GroupVersionKind{Group: resource.Group, Version: resource.Version, Kind: resource.Kind}
		catalog.addBuiltInKind(gvk, false, nil, clusterVersion)
	}
	return catalog, nil
}

// newEmptyObject returns an empty object of the kind that a getter such as Deployments(namespace) serves, or nil.
func newEmptyObject(getter reflect.Type) runtime.Object {
	if getter.NumOut() != 1 || getter.Out(0).Kind() != reflect.Interface {
		return nil
	}
	createMethod, ok := getter.Out(0).MethodByName("Create")
	if !ok {
		return nil
	}
	emptyObject, _ := reflect.New(createMethod.Type.Out(0).Elem()).Interface().(runtime.Object)
	return emptyObject
}

// addBuiltInKind reads the Kubernetes versions that introduce and remove gvk from emptyObject, which may be nil.
func (c *apiCatalog) addBuiltInKind(
	gvk schema.GroupVersionKind, isNamespaced bool, emptyObject runtime.Object, clusterVersion *version.Version,
) {
	isAtLeast := func(major, minor int) bool {
		return clusterVersion.AtLeast(version.MajorMinor(uint(major), uint(minor)))
	}
	isIntroduced, isRemoved := true, false
	if lifecycle, ok := emptyObject.(interface{ APILifecycleIntroduced() (int, int) }); ok {
		isIntroduced = isAtLeast(lifecycle.APILifecycleIntroduced())
	}
	if lifecycle, ok := emptyObject.(interface{ APILifecycleRemoved() (int, int) }); ok {
		isRemoved = isAtLeast(lifecycle.APILifecycleRemoved())
	}
	c.builtInGroups[gvk.Group] = true
	info := c.kinds[gvk.GroupKind()]
	info.isNamespaced = isNamespaced
	if isIntroduced && !isRemoved {
		info.versions = append(info.versions, gvk.Version)
	}
	c.kinds[gvk.GroupKind()] = info
	isStable := !strings.ContainsAny(gvk.Version, "ab") // Only "alpha" and "beta" versions contain these letters.
	// Alpha and beta APIs are omitted from .Capabilities, because a cluster may not enable them.
	if isStable && isIntroduced {
		c.addAPI(gvk)
	}
}

func (c *apiCatalog) addAPI(gvk schema.GroupVersionKind) {
	c.apis[gvk.GroupVersion().String()] = true
	c.apis[gvk.GroupVersion().String()+"/"+gvk.Kind] = true
}

func (c *apiCatalog) cloneCatalog() *apiCatalog {
	return &apiCatalog{c.kubeVersion, maps.Clone(c.kinds), maps.Clone(c.apis), c.builtInGroups}
}

// crdSummary is the part of a CRD that an apiCatalog uses.
type crdSummary struct {
	schema.GroupKind
	isNamespaced   bool
	servedVersions []string
}

func summarizeCRD(crd object.Rendered) crdSummary {
	content := crd.Decode().Object
	summary := crdSummary{
		Group:        kube.NestedString(content, "spec", "group"),
		Kind:         kube.NestedString(content, "spec", "names", "kind"),
		isNamespaced: kube.NestedString(content, "spec", "scope") != "Cluster",
	}
	for _, crdVersion := range kube.NestedMaps(content, "spec", "versions") {
		if crdVersion["served"] != false {
			summary.servedVersions = append(summary.servedVersions, kube.NestedString(crdVersion, "name"))
		}
	}
	return summary
}

func (c *apiCatalog) addCRD(crd crdSummary) {
	versions := slices.Concat(c.kinds[crd.GroupKind].versions, crd.servedVersions)
	slices.Sort(versions)
	c.kinds[crd.GroupKind] = kindInfo{isNamespaced: crd.isNamespaced, versions: slices.Compact(versions), isCustom: true}
	c.addServedAPIs(crd)
}

// addServedAPIs adds the APIs of crd to .Capabilities, without effect on validateAPIVersion.
func (c *apiCatalog) addServedAPIs(crd crdSummary) {
	for _, servedVersion := range crd.servedVersions {
		c.addAPI(crd.WithVersion(servedVersion))
	}
}

// normalizeKey removes the namespace from key if its kind is known to be cluster-scoped.
func (c *apiCatalog) normalizeKey(key kube.Key) kube.Key {
	if info, isKnown := c.kinds[key.GroupKind()]; isKnown && !info.isNamespaced {
		key.Namespace = ""
	}
	return key
}

// matchesAPIChecks reports whether c gives the results in apiChecks. apiChecks maps the argument of each
// .Capabilities.APIVersions.Has call in an earlier render to its result.
func (c *apiCatalog) matchesAPIChecks(apiChecks map[string]bool) bool {
	for api, wasServed := range apiChecks {
		if c.apis[api] != wasServed {
			return false
		}
	}
	return true
}

// listMissingCustomAPIs returns the sorted APIs in apiChecks that were not served and that a CRD could provide.
func (c *apiCatalog) listMissingCustomAPIs(apiChecks map[string]bool) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(apiChecks)), func(api string) bool {
		return apiChecks[api] || !c.isCustomGroup(getAPIGroup(api))
	})
}

// isCustomGroup reports whether group is not built into Kubernetes and contains a dot, as the group of a CRD must.
func (c *apiCatalog) isCustomGroup(group string) bool {
	return strings.Contains(group, ".") && !c.builtInGroups[group]
}

func getAPIGroup(api string) string {
	group, _, _ := strings.Cut(api, "/")
	return group
}

// validateAPIVersion returns a message and a fix if no cluster can serve the kind and version of rendered. It accepts
// an unknown kind in a custom group, because its CRD may be installed separately.
func (c *apiCatalog) validateAPIVersion(rendered object.Rendered) (message, fix string) {
	info, isKnown := c.kinds[rendered.GroupKind()]
	apiVersion := schema.GroupVersion{Group: rendered.Group, Version: rendered.Version}.String()
	switch {
	case slices.Contains(info.versions, rendered.Version) || !isKnown && c.isCustomGroup(rendered.Group):
		return "", ""
	case info.isCustom:
		message = fmt.Sprintf("the CRD of %s in this repository does not serve %s", rendered.Kind, apiVersion)
		return message, "it serves " + cmp.Or(formatList(info.versions), "no version")
	}
	message = fmt.Sprintf("Kubernetes %s has no kind %s in %s", c.kubeVersion, rendered.Kind, apiVersion)
	for _, api := range slices.Sorted(maps.Keys(c.apis)) {
		if groupVersion, kind, ok := strings.CutLast(api, "/"); ok && strings.EqualFold(kind, rendered.Kind) {
			return message, fmt.Sprintf("did you mean %s of %s?", kind, groupVersion)
		}
	}
	return message, "check kind and apiVersion, or set --kube-version to the cluster's version"
}
