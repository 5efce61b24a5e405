package action

import (
	"context"
	"fmt"
	"slices"
	"time"

	"helm.sh/helm/v3/pkg/release"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/object"
	"cairn.dev/cairn/agent/retry"
)

// peerRenderTimeout limits the wait for other releases to be rendered, one of which may declare a missing namespace.
const peerRenderTimeout = 15 * time.Second

// validateNamespaces returns an error for an object whose namespace neither exists nor is declared by any release.
// It creates a missing namespace if another release is installed into it. If another release declares the Namespace
// object, the later write waits for it.
func (o *operation) validateNamespaces(ctx context.Context, objects []object.Rendered) error {
	isValid := map[string]bool{"": true, o.request.ID.Namespace: true}
	for _, obj := range objects {
		if obj.Is(kube.Namespaces) {
			isValid[obj.Name] = true
		}
	}
	for _, obj := range o.request.Deployed.Objects {
		isValid[obj.Namespace] = true // The namespace of a deployed object needs no API request.
	}
	for _, obj := range objects {
		key, isServed := o.cluster.Mapper.NormalizeKey(obj.Key)
		if !isServed || isValid[key.Namespace] {
			continue
		}
		if err := o.validateNamespace(ctx, key.Namespace); err != nil {
			return fmt.Errorf("%s: %w", describeObject(obj), err)
		}
		isValid[key.Namespace] = true
	}
	return nil
}

func (o *operation) validateNamespace(ctx context.Context, name string) error {
	peers := o.request.Peers
	deadline := time.Now().Add(min(peerRenderTimeout, o.getTimeout()))
	return o.retryTransient(ctx, func() error {
		hasPendingRenders := peers.HasPendingRenders()
		if exists, err := o.client.HasNamespace(ctx, name); exists || err != nil {
			return err
		}
		if peers.HasReleaseIn(name) {
			// That release would create the namespace in the same way, but it may be deployed after this one.
			return o.client.EnsureNamespace(ctx, name)
		}
		if peers.IsDeclaredByOther(kube.Namespaces.NewKey("", name), o.request.ID) {
			return nil
		}
		err := fmt.Errorf("namespace %q not found, and no release declares it; correct the name, or add a Namespace object",
			name)
		if hasPendingRenders && time.Now().Before(deadline) {
			return retry.MarkTransient(err)
		}
		return err
	})
}

// validateNamespacesBeforeHooks is validateNamespaces for preHooks and then objects. It stops after the first Job or
// Pod among the hooks, which may create the namespace of any later object.
func (o *operation) validateNamespacesBeforeHooks(
	ctx context.Context, objects []object.Rendered, preHooks []*release.Hook,
) error {
	hookObjects, _ := parseHooks(preHooks, o.request.ID.Namespace) // validateFields reports the error.
	if i := slices.IndexFunc(hookObjects, func(obj object.Rendered) bool { return isJobOrPod(obj.Key) }); i >= 0 {
		return o.validateNamespaces(ctx, hookObjects[:i+1])
	}
	return o.validateNamespaces(ctx, slices.Concat(hookObjects, objects))
}

// validateRenderNamespaces validates the namespaces of rendered before the objects in its crds/ are written.
func (o *operation) validateRenderNamespaces(ctx context.Context, rendered *RenderedRelease) error {
	if err := o.validateNamespaces(ctx, rendered.crdDirectory); err != nil {
		return err
	}
	preHooks := selectHooks(rendered.record.Hooks, rendered.getAction().GetPreHookEvent())
	return o.validateNamespacesBeforeHooks(ctx, slices.Concat(rendered.crdDirectory, rendered.Objects), preHooks)
}
