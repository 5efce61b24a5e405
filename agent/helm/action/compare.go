package action

import (
	"bytes"
	"context"
	"maps"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cairn.dev/cairn/agent/helm/storage"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/object"
)

// renderPair holds two renders of the same inputs. A field in which they differ is random.
type renderPair struct {
	first, second             *RenderedRelease
	firstBodies, secondBodies map[kube.Key][]byte
}

// renderTwice renders content twice as the revision with the given number. It returns nil if the templates fail.
func (o *operation) renderTwice(ctx context.Context, content Content, version int, isUpgrade bool) (*renderPair, error) {
	var renders [2]*RenderedRelease
	for i := range renders {
		rendered, err := o.renderRelease(ctx, content, version, isUpgrade)
		if err != nil || rendered.err != nil {
			return nil, err
		}
		renders[i] = rendered
	}
	return &renderPair{
		first:        renders[0],
		second:       renders[1],
		firstBodies:  indexBodies(renders[0].Objects),
		secondBodies: indexBodies(renders[1].Objects),
	}, nil
}

// environmentMarkers occur in templates whose output can change while their inputs stay the same.
var environmentMarkers = []string{
	// The template reads the clock.
	" now", "(now", "{now",
	// The template reads the served APIs, or the version of Kubernetes or Helm.
	".Capabilities",
	// A rollback stores the render of another revision.
	".Revision", ".IsInstall", ".IsUpgrade",
}

// dependsOnEnvironment reports whether an earlier render of the same inputs may differ in any field or object.
func (p *renderPair) dependsOnEnvironment() bool {
	hasRandomNames := !maps.EqualFunc(p.firstBodies, p.secondBodies, func(_, _ []byte) bool { return true })
	return p.first.usedLookup || hasRandomNames || slices.ContainsFunc(environmentMarkers, p.first.chart.ContainsText)
}

// renderComparison is the result of comparing a stored manifest with a render from git.
type renderComparison struct {
	// matches is true if the release needs no upgrade.
	matches bool
	// unverifiedKeys lists the stored objects that match neither the render nor the cluster.
	unverifiedKeys storage.KeyList
}

// compareWithRender checks that the stored objects are a render of the same inputs as renders. Where two renders can
// differ, the stored value must equal the live one. That rule always applies to random fields. If allowEnvironment is
// true, it also applies to every field and object of a chart for which dependsOnEnvironment is true.
func (o *operation) compareWithRender(
	ctx context.Context, stored []object.Rendered, renders *renderPair, allowEnvironment bool,
) (renderComparison, error) {
	mayVary := allowEnvironment && renders.dependsOnEnvironment()
	comparison := renderComparison{matches: true}
	storedBodies := indexBodies(stored)
	for _, obj := range renders.first.Objects {
		if storedBodies[obj.Key] != nil {
			continue
		}
		live, err := o.getLiveObject(ctx, obj.Key, obj.Version)
		if err != nil {
			return comparison, err
		}
		// The manifest lacks a rendered object. That is acceptable only if renders may vary and the release does not
		// own such an object in the cluster.
		if !mayVary || o.ownsObject(live) {
			comparison.matches = false
		}
	}
	for _, obj := range stored {
		isVerified, needsUpgrade, err := o.compareStoredObject(ctx, obj, renders, mayVary)
		if err != nil {
			return comparison, err
		}
		if !isVerified {
			comparison.unverifiedKeys = append(comparison.unverifiedKeys, obj.Key)
		}
		if needsUpgrade {
			comparison.matches = false
		}
	}
	return comparison, nil
}

// compareStoredObject is compareWithRender for one stored object. If mayVary is true, any of its fields may differ from
// the render.
func (o *operation) compareStoredObject(
	ctx context.Context, stored object.Rendered, renders *renderPair, mayVary bool,
) (isVerified, needsUpgrade bool, err error) {
	firstBody, secondBody := renders.firstBodies[stored.Key], renders.secondBodies[stored.Key]
	if bytes.Equal(stored.Body, firstBody) {
		return true, false, nil
	}
	live, err := o.getLiveObject(ctx, stored.Key, stored.Version)
	if err != nil {
		return false, false, err
	}
	hasOnlyRandomChanges := false
	if firstBody != nil && secondBody != nil {
		content, first, second := stored.Decode().Object, decodeBody(firstBody).Object, decodeBody(secondBody).Object
		if isStoredValueVerified(content, first, second, o.getReferenceContent(stored, live), mayVary) {
			return true, false, nil
		}
		hasOnlyRandomChanges = isStoredValueVerified(content, first, second, content, false /* fieldsMayVary */)
	}
	if mayVary {
		if isVerified, err = o.matchesLive(ctx, stored, live); isVerified || err != nil {
			return isVerified, false, err
		}
	}
	// Neither a finished Job nor a random value justifies an upgrade, which could restart pods.
	isFinishedJob := mayVary && stored.Is(kube.Jobs) && live == nil
	return false, !isFinishedJob && !hasOnlyRandomChanges, nil
}

// getReferenceContent returns the content with which the variable fields of stored are compared. live may be nil.
func (o *operation) getReferenceContent(stored object.Rendered, live *unstructured.Unstructured) map[string]any {
	if o.ownsObject(live) {
		return live.Object
	}
	// The record may hold the last copy of a generated password. A user who can write the record can also write a
	// Secret in the same namespace, so accepting the stored data grants no further access.
	if live == nil && stored.Is(kube.Secrets) && stored.Namespace == o.request.ID.Namespace {
		return map[string]any{"data": stored.Decode().Object["data"]}
	}
	return map[string]any{}
}

// matchesLive reports whether live belongs to the release and is in sync with stored.
func (o *operation) matchesLive(
	ctx context.Context, stored object.Rendered, live *unstructured.Unstructured,
) (matches bool, err error) {
	err = o.retryTransient(ctx, func() (err error) {
		matches, err = o.writer.MatchesLive(ctx, o.request.ID, stored, live)
		return stored.RedactError(err)
	})
	return matches, err
}

// isStoredValueVerified reports whether every leaf of stored is verified. stored, live and the two renders, first and
// second, are decoded JSON. A leaf is verified if it has the same value in first. A variable leaf is also verified if
// it has the same value in live. A leaf is variable if fieldsMayVary is true, or if first and second differ in it.
func isStoredValueVerified(stored, first, second, live any, fieldsMayVary bool) bool {
	if reflect.DeepEqual(stored, first) {
		return true
	}
	switch stored := stored.(type) {
	case map[string]any:
		firstMap, _ := first.(map[string]any)
		secondMap, _ := second.(map[string]any)
		liveMap, _ := live.(map[string]any)
		if len(stored) != len(firstMap) {
			return false
		}
		for key, value := range stored {
			firstValue, isRendered := firstMap[key]
			if !isRendered || !isStoredValueVerified(value, firstValue, secondMap[key], liveMap[key], fieldsMayVary) {
				return false
			}
		}
		return true
	case []any:
		firstList, _ := first.([]any)
		if len(stored) != len(firstList) {
			return false
		}
		for index, item := range stored {
			secondItem, liveItem := findListItem(second, item, index), findListItem(live, item, index)
			if !isStoredValueVerified(item, firstList[index], secondItem, liveItem, fieldsMayVary) {
				return false
			}
		}
		return true
	case nil:
		return false
	}
	return (fieldsMayVary || !reflect.DeepEqual(first, second)) && stored == live
}

// findListItem returns the item of list that has the same name as item, or else the one at index, or nil.
func findListItem(list, item any, index int) any {
	items, _ := list.([]any)
	getName := func(item any) string {
		fields, _ := item.(map[string]any)
		return kube.NestedString(fields, "name")
	}
	if name := getName(item); name != "" && (index >= len(items) || getName(items[index]) != name) {
		namedIndex := slices.IndexFunc(items, func(other any) bool { return getName(other) == name })
		if namedIndex >= 0 {
			return items[namedIndex]
		}
	}
	if index < len(items) {
		return items[index]
	}
	return nil
}
