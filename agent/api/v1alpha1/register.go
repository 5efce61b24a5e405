package v1alpha1

import (
	_ "embed" // for the go:embed directives

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion is the API group and version of the types in this package.
var GroupVersion = schema.GroupVersion{Group: "cairn.dev", Version: "v1alpha1"}

// The generated CustomResourceDefinitions, as YAML.
var (
	//go:embed crds/cairn.dev_syncs.yaml
	SyncCRD string
	//go:embed crds/cairn.dev_releases.yaml
	ReleaseCRD string
)

// AddToScheme registers the types of this package with scheme.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion, &Sync{}, &SyncList{}, &Release{}, &ReleaseList{})
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}
