package rollout

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/util/jsonpath"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/informer"
	"cairn.dev/cairn/agent/secret/redact"
	"cairn.dev/cairn/agent/spec"
)

// variableResolver reads live variables, whose values come from objects in the cluster. It has one watch for each
// source object.
type variableResolver struct {
	ctx      context.Context
	cluster  *informer.Cluster
	redactor *redact.Redactor
	// enqueueRelease is called for each release that reads a source object which has changed.
	enqueueRelease func(kube.Release)

	mutex               sync.Mutex
	sources             map[kube.Key]*variableSource
	sourceKeysByRelease map[kube.Release][]kube.Key
}

// variableSource is the watch on one object, and the releases that read it.
type variableSource struct {
	cache   *informer.SummaryCache[*unstructured.Unstructured]
	cancel  context.CancelFunc
	readers map[kube.Release]bool
}

func newVariableResolver(ctx context.Context, cluster *informer.Cluster, redactor *redact.Redactor,
	enqueueRelease func(kube.Release)) *variableResolver {
	return &variableResolver{
		ctx:                 ctx,
		cluster:             cluster,
		redactor:            redactor,
		enqueueRelease:      enqueueRelease,
		sources:             map[kube.Key]*variableSource{},
		sourceKeysByRelease: map[kube.Release][]kube.Key{},
	}
}

// resolveVariables returns the values of a release's live variables, and the first error. It watches the source
// object of every variable, including those after an error.
func (r *variableResolver) resolveVariables(id kube.Release, variables []spec.LiveVar) (map[string]any, error) {
	if len(variables) == 0 {
		r.stopWatching(id)
		return nil, nil
	}
	values := make(map[string]any, len(variables))
	var sourceKeys []kube.Key
	var firstErr error
	for _, variable := range variables {
		resource, err := r.cluster.Mapper.MapByName(variable.Kind)
		if err == nil && resource.Namespaced && variable.Namespace == "" {
			err = errors.New("its kind is namespaced; write `from` as kind/namespace/name")
		}
		if err == nil {
			key := resource.NewKey(variable.Namespace, variable.Object)
			sourceKeys = append(sourceKeys, key)
			values[variable.Name], err = r.readValue(r.watchSource(id, resource, key), key, variable.Path)
		}
		if err != nil && firstErr == nil {
			firstErr = fmt.Errorf("variable %s: %w", variable.Name, err)
		}
	}
	r.setSourceKeys(id, sourceKeys)
	return values, firstErr
}

// stopWatching ends the watches that only this release needs.
func (r *variableResolver) stopWatching(id kube.Release) { r.setSourceKeys(id, nil) }

func (r *variableResolver) setSourceKeys(id kube.Release, keys []kube.Key) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for _, key := range r.sourceKeysByRelease[id] {
		source := r.sources[key]
		if source == nil || slices.Contains(keys, key) {
			continue
		}
		delete(source.readers, id)
		if len(source.readers) == 0 {
			source.cancel()
			delete(r.sources, key)
		}
	}
	if len(keys) == 0 {
		delete(r.sourceKeysByRelease, id)
	} else {
		r.sourceKeysByRelease[id] = keys
	}
}

// watchSource adds the release to the readers of the object with this key, and starts its watch if necessary.
func (r *variableResolver) watchSource(id kube.Release, resource kube.Resource, key kube.Key) *variableSource {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if source := r.sources[key]; source != nil {
		source.readers[id] = true
		return source
	}
	ctx, cancel := context.WithCancel(r.ctx)
	source := &variableSource{cancel: cancel, readers: map[kube.Release]bool{id: true}}
	source.cache = informer.StartCache(ctx, r.cluster.Client, kube.NewNameQuery(resource, key.Namespace, key.Name),
		func(live *unstructured.Unstructured) *unstructured.Unstructured { return live },
		func(informer.Change[*unstructured.Unstructured]) { r.enqueueReaders(source) })
	go func() {
		// readValue reports an error from the initial list.
		_ = source.cache.WaitForSync(ctx)
		r.enqueueReaders(source)
	}()
	r.sources[key] = source
	return source
}

func (r *variableResolver) enqueueReaders(source *variableSource) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for id := range source.readers {
		r.enqueueRelease(id)
	}
}

// readValue evaluates the JSONPath template path on the source object. A single result keeps its type, and several
// results are formatted as one string.
func (r *variableResolver) readValue(source *variableSource, key kube.Key, path string) (any, error) {
	live, exists := source.cache.Get(key)
	if !exists {
		if err := source.cache.Err(); err != nil {
			return nil, err
		}
		return nil, fmt.Errorf("%s does not exist; create it, or correct `from`", key)
	}
	content := live.Object
	if key.Is(kube.Secrets) {
		content = r.decodeSecret(live)
	}
	template := jsonpath.New(path).AllowMissingKeys(true)
	if err := template.Parse(path); err != nil {
		return nil, err
	}
	resultsByExpression, err := template.FindResults(content)
	results := slices.Concat(resultsByExpression...)
	hasMissingKey := slices.ContainsFunc(resultsByExpression, func(matches []reflect.Value) bool { return len(matches) == 0 })
	isEmpty := len(results) == 0 || len(results) == 1 && (results[0].Interface() == nil || results[0].Interface() == "")
	if err != nil || hasMissingKey || isEmpty {
		return nil, fmt.Errorf("%s has no value at %s; set that field, or correct `path`", key, path)
	}
	if len(results) == 1 {
		return results[0].Interface(), nil
	}
	var text strings.Builder
	err = template.Execute(&text, content)
	return text.String(), err
}

// decodeSecret returns the content of secret with its data decoded from base64, and adds that data to the redactor.
func (r *variableResolver) decodeSecret(secret *unstructured.Unstructured) map[string]any {
	content := secret.DeepCopy().Object
	data, _ := content["data"].(map[string]any)
	for name := range data {
		// The API server encoded the value, so decoding cannot fail.
		plaintext, _ := base64.StdEncoding.DecodeString(kube.NestedString(data, name))
		data[name] = string(plaintext)
		r.redactor.Add(string(plaintext))
	}
	return content
}
