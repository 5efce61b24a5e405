package kube

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

var (
	widgets      = Resource{"a.test", "v1", "Widget", "widgets", true}
	otherWidgets = Resource{"b.test", "v1", "Widget", "widgets", false}
	otherEvents  = Resource{"events.k8s.io", "v1", "Event", "events", true}
)

// newTestMapper returns a mapper with built-in kinds, two CRDs, and the unavailable group metrics.test.
func newTestMapper() *ResourceMapper {
	mapper := NewResourceMapper(nil)
	mapper.discovered = []Resource{Deployments, otherEvents, Events, widgets}
	mapper.unavailableGroups = map[string]bool{"metrics.test": true}
	mapper.SetCRD("widgets.a.test", &CRDInfo{ServedResources: []Resource{widgets}})
	mapper.SetCRD("widgets.b.test", &CRDInfo{ServedResources: []Resource{otherWidgets}})
	return mapper
}

func TestMapByNameAcceptsKubectlNames(t *testing.T) {
	for name, expected := range map[string]Resource{
		"Deployment":       Deployments,
		"deployments.apps": Deployments,
		"event":            Events,
		"widget.b.test":    otherWidgets,
	} {
		if actual, err := newTestMapper().MapByName(name); actual != expected {
			t.Errorf("%s: actual %v, %v; expected %v", name, actual, err, expected)
		}
	}
	_, err := newTestMapper().MapByName("widget")
	if err == nil || !strings.Contains(err.Error(), "write it as widget.a.test") {
		t.Errorf("ambiguous kind: error is %v, expected one that suggests widget.a.test", err)
	}
}

func TestUnservedKindIsDistinguishedFromUnavailableGroup(t *testing.T) {
	mapper := newTestMapper()
	if resource, _ := mapper.MapAnyVersion(widgets.GroupKind(), "v1beta1"); resource != widgets {
		t.Errorf("the fallback for an unserved version is %v, expected %v", resource, widgets)
	}
	if _, err := mapper.MapExactVersion(widgets.GroupKind(), "v1beta1"); !errors.Is(err, ErrNotServed) {
		t.Errorf("unserved version: error is %v, expected ErrNotServed", err)
	}
	mapper.SetCRD("widgets.a.test", nil)
	if _, err := mapper.MapAnyVersion(widgets.GroupKind(), "v1"); !errors.Is(err, ErrNotServed) {
		t.Errorf("deleted CRD: error is %v, expected ErrNotServed", err)
	}
	unavailableKind := schema.GroupKind{Group: "metrics.test", Kind: "Usage"}
	if _, err := mapper.MapAnyVersion(unavailableKind, "v1"); err == nil || errors.Is(err, ErrNotServed) {
		t.Errorf("unavailable group: error is %v, expected an error other than ErrNotServed", err)
	}
}

func TestUnavailableGroupMatchesAnyRecordedCapability(t *testing.T) {
	for _, testCase := range []struct {
		apiVersion               string
		recordedResult, expected bool
	}{
		{"a.test/v1/Widget", true, true},
		{"a.test/v1", false, false},
		{"c.test/v1", true, false},
		{"metrics.test/v1", true, true},
		{"metrics.test/v1", false, true},
	} {
		queries := map[string]bool{testCase.apiVersion: testCase.recordedResult}
		if actual := newTestMapper().MatchesCapabilities(queries); actual != testCase.expected {
			t.Errorf("%+v: actual %t, expected %t", testCase, actual, testCase.expected)
		}
	}
}

func TestSubresourceKindsAreListedAndMatchAnyRecordedCapability(t *testing.T) {
	mapper := NewResourceMapper(nil)
	mapper.discovered = []Resource{
		Deployments, {"apps", "v1", "Scale", "deployments/scale", true},
		{"apps", "v1", "Deployment", "deployments/status", true},
		otherWidgets, {"b.test", "v1", "Scale", "widgets/scale", false},
	}
	mapper.SetCRD("widgets.a.test", &CRDInfo{ServedResources: []Resource{widgets}, ScalableVersions: []string{"v1"}})
	mapper.SetCRD("widgets.b.test", nil)
	expected := []string{"a.test/v1", "a.test/v1/Scale", "a.test/v1/Widget", "apps/v1", "apps/v1/Deployment", "apps/v1/Scale"}
	if _, apiVersions := mapper.GetAPIVersions(); !slices.Equal(apiVersions, expected) {
		t.Errorf("actual %v, expected %v", apiVersions, expected)
	}
	if resource, err := mapper.MapByName("scale"); err == nil {
		t.Errorf("a subresource was resolved as the resource %v, expected an error", resource)
	}
	if !mapper.MatchesCapabilities(map[string]bool{"apps/v1/Scale": false, "a.test/v1/Scale": true}) {
		t.Error("MatchesCapabilities is false for the recorded results of subresource kinds, expected true")
	}
	if mapper.MatchesCapabilities(map[string]bool{"apps/v1/Deployment": false}) ||
		mapper.MatchesCapabilities(map[string]bool{"b.test/v1/Scale": true}) {
		t.Error("MatchesCapabilities is true for an outdated result, expected false")
	}
}

func TestNameQueryEscapesSelectorSyntax(t *testing.T) {
	const name = "team:a,b=c"
	selector, err := fields.ParseSelector(NewNameQuery(ClusterRoles, "", name).FieldSelector)
	if err != nil || !selector.Matches(fields.Set{"metadata.name": name}) {
		t.Errorf("actual %v, %v; expected a selector that matches the name %q", selector, err, name)
	}
}
