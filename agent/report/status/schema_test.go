package status

import (
	"encoding/json"
	"errors"
	"os"
	"reflect"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/discovery"

	"cairn.dev/cairn/agent/api/apiclient"
	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/agent/kube"
)

var statusResources = []kube.Resource{apiclient.Syncs, apiclient.Releases}

// loadStoredStatuses returns, for Sync and for Release, a status that sets every JSON key.
func (f *fixture) loadStoredStatuses() map[string]any {
	content, err := os.ReadFile("testdata/stored_statuses.yaml")
	f.requireNoError(err)
	var statuses map[string]any
	f.requireNoError(utilyaml.Unmarshal(content, &statuses))
	return statuses
}

// installSchemalessCRDs applies the CRDs of the first released agent, which preserve unknown status fields.
func (f *fixture) installSchemalessCRDs() {
	content, err := os.ReadFile("testdata/schemaless_crds.yaml")
	f.requireNoError(err)
	for document := range strings.SplitSeq(string(content), "\n---\n") {
		crd := &unstructured.Unstructured{}
		f.requireNoError(utilyaml.Unmarshal([]byte(document), &crd.Object))
		_, err := f.client.Apply(f.t.Context(), kube.CRDs, crd)
		f.requireNoError(err)
	}
	f.waitForSchema(false /* expectsStrict */)
}

// waitForSchema waits until the API server has loaded the CRDs, which it does asynchronously. A strict schema rejects
// an undeclared status field.
func (f *fixture) waitForSchema(expectsStrict bool) {
	for _, resource := range statusResources {
		probe := resource.NewObject(f.namespace, "probe")
		probe.Object["status"] = map[string]any{"undeclaredField": true}
		f.waitUntil("the schema of "+resource.Kind+" is loaded", func() bool {
			_, err := f.client.Apply(f.t.Context(), resource, probe)
			return (err != nil) == expectsStrict
		})
	}
}

func (f *fixture) listPrinterColumns() []any {
	var columns []any
	for _, name := range []string{"syncs.cairn.dev", "releases.cairn.dev"} {
		versions, _, _ := unstructured.NestedSlice(f.getObject(kube.CRDs, name).Object, "spec", "versions")
		columns = append(columns, versions[0].(map[string]any)["additionalPrinterColumns"])
	}
	return columns
}

func TestStoredStatusesAndPrinterColumnsSurviveACRDUpgradeAndRollback(t *testing.T) {
	f := newFixture(t)
	statuses := f.loadStoredStatuses()
	applyStatuses := func(name string) {
		for _, resource := range statusResources {
			object := resource.NewObject(f.namespace, name)
			object.Object["status"] = statuses[resource.Kind]
			_, err := f.client.Apply(t.Context(), resource, object)
			f.requireNoError(err)
		}
	}
	assertStatuses := func(name string) {
		t.Helper()
		for _, resource := range statusResources {
			if actual := f.getObject(resource, name).Object["status"]; !reflect.DeepEqual(actual, statuses[resource.Kind]) {
				t.Errorf("%s %s has the status %v, expected %v", resource.Kind, name, actual, statuses[resource.Kind])
			}
		}
	}
	f.installSchemalessCRDs()
	expectedColumns := f.listPrinterColumns()
	applyStatuses("before-upgrade")

	f.requireNoError(apiclient.InstallCRDs(t.Context(), f.client))
	f.waitForSchema(true /* expectsStrict */)
	assertStatuses("before-upgrade")
	for _, name := range []string{"after-upgrade", "before-rollback"} {
		applyStatuses(name)
		assertStatuses(name)
	}
	if actual := f.listPrinterColumns(); !reflect.DeepEqual(actual, expectedColumns) {
		t.Errorf("the printer columns are %v, expected %v", actual, expectedColumns)
	}

	// An apply must remove the structs and list items that it omits, whichever schema they were added under.
	statuses["Sync"] = map[string]any{"phase": "Ready", "conditions": []any{}}
	statuses["Release"] = map[string]any{"phase": "Ready"}
	for _, name := range []string{"before-upgrade", "after-upgrade"} {
		applyStatuses(name)
		assertStatuses(name)
	}
	f.installSchemalessCRDs()
	applyStatuses("before-rollback")
	assertStatuses("before-rollback")
}

func TestGoTypesHoldEveryStoredStatusKey(t *testing.T) {
	f := &fixture{t: t}
	scheme := runtime.NewScheme()
	f.requireNoError(v1alpha1.AddToScheme(scheme))
	for kind, status := range f.loadStoredStatuses() {
		object, err := scheme.New(v1alpha1.GroupVersion.WithKind(kind))
		f.requireNoError(err)
		content := map[string]any{"status": status}
		if err := runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(content, object, true); err != nil {
			t.Errorf("%s: %v", kind, err)
		}
	}
}

// `kubectl explain` reads the OpenAPI v3 document.
func TestServedOpenAPISchemaDescribesEveryStatusField(t *testing.T) {
	f := newFixture(t)
	for _, resource := range statusResources {
		var status apiextensionsv1.JSONSchemaProps
		f.waitUntil("the schema of "+resource.Kind+" is published", func() bool {
			schemas, err := fetchOpenAPISchemas()
			status = schemas["dev.cairn.v1alpha1."+resource.Kind].Properties["status"]
			return err == nil && status.Description != ""
		})
		assertDescribed(t, resource.Kind+".status", f.loadStoredStatuses()[resource.Kind], status)
	}
}

func fetchOpenAPISchemas() (map[string]apiextensionsv1.JSONSchemaProps, error) {
	paths, err := discovery.NewDiscoveryClientForConfigOrDie(sharedCluster.Config).OpenAPIV3().Paths()
	if err != nil {
		return nil, err
	}
	groupVersion, ok := paths["apis/"+v1alpha1.GroupVersion.String()]
	if !ok {
		return nil, errors.New("the API group is not published")
	}
	content, err := groupVersion.Schema("application/json")
	if err != nil {
		return nil, err
	}
	var document struct {
		Components struct {
			Schemas map[string]apiextensionsv1.JSONSchemaProps
		}
	}
	err = json.Unmarshal(content, &document)
	return document.Components.Schemas, err
}

// assertDescribed checks that schema has a description for every key in value, recursively.
func assertDescribed(t *testing.T, path string, value any, schema apiextensionsv1.JSONSchemaProps) {
	switch value := value.(type) {
	case []any:
		assertDescribed(t, path, value[0], *schema.Items.Schema)
	case map[string]any:
		for key, child := range value {
			if schema.Properties[key].Description == "" {
				t.Errorf("%s.%s has no description, expected one in the OpenAPI schema", path, key)
				continue
			}
			assertDescribed(t, path+"."+key, child, schema.Properties[key])
		}
	}
}
