package engine

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"sync"

	"github.com/mitchellh/copystructure"
	"helm.sh/helm/v3/pkg/chartutil"
	kubeversion "k8s.io/component-base/version"
)

// capabilities is chartutil.Capabilities with APIVersions replaced. The fields keep their order
// because charts detect Helm's version by printing the struct.
type capabilities struct {
	KubeVersion chartutil.KubeVersion
	APIVersions apiSet
	HelmVersion any // The type of this field is internal to Helm.
}

// preserveCapabilitiesInDeepCopy makes the template function deepCopy share a *capabilities instead of copying it.
// Charts call deepCopy on the whole context, and calls to Has on a copied apiSet would not be recorded.
func preserveCapabilitiesInDeepCopy() {
	copystructure.ShallowCopiers[reflect.TypeFor[*capabilities]()] = struct{}{}
}

// apiSet is the type of .Capabilities.APIVersions. It must be a slice for range and Sprig's list functions, so it
// cannot have a field for recorded calls.
type apiSet []string

// apiCheckRecorders records the calls to Has. Its key is the address of the first element of an apiSet. Its value is a
// map[string]bool from the argument of each call to the result.
var apiCheckRecorders sync.Map

// Has reports whether the cluster serves an API, and records the result.
func (s apiSet) Has(api string) bool {
	isServed := slices.Contains(s, api)
	if len(s) > 0 {
		if checks, ok := apiCheckRecorders.Load(&s[0]); ok {
			checks.(map[string]bool)[api] = isServed
		}
	}
	return isServed
}

// recordChecks records the results of Has in checks until stop is called.
func (s apiSet) recordChecks(checks map[string]bool) (stop func()) {
	apiCheckRecorders.Store(&s[0], checks)
	return func() { apiCheckRecorders.Delete(&s[0]) }
}

// newCapabilities returns an error if cluster violates constraint, which is a chart's kubeVersion.
func newCapabilities(cluster Cluster, constraint string) (*capabilities, error) {
	// The Helm CLI defaults to the version of its Kubernetes libraries; the SDK defaults to v1.20.
	gitVersion := cmp.Or(cluster.Version, "v"+kubeversion.DefaultKubeBinaryVersion+".0")
	version, err := chartutil.ParseKubeVersion(gitVersion)
	if err != nil {
		return nil, fmt.Errorf("%q is not a Kubernetes version such as v1.34.3", gitVersion)
	}
	// The parsed version has no vendor suffix, which a constraint would treat as a pre-release.
	if constraint != "" && !chartutil.IsCompatibleRange(constraint, version.Version) {
		message := fmt.Sprintf("the chart requires Kubernetes %s, but the cluster runs %s", constraint, gitVersion)
		return nil, &RenderError{Reason: ReasonKubeVersion, Message: message}
	}
	if gitVersion[0] == 'v' {
		version.Version = gitVersion
	}
	apis := cluster.APIs
	if len(apis) == 0 {
		apis = chartutil.DefaultVersionSet
	}
	return &capabilities{*version, slices.Clone(apis), chartutil.DefaultCapabilities.HelmVersion}, nil
}
