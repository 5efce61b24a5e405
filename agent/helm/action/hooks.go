package action

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"helm.sh/helm/v3/pkg/release"
	helmtime "helm.sh/helm/v3/pkg/time"

	"cairn.dev/cairn/agent/helm/storage"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/managedfields"
	"cairn.dev/cairn/agent/kube/object"
)

// HookError is the failure of a hook. A retry runs the hook's Job again, so callers should back off for longer.
type HookError struct {
	event storage.HookEvent
	cause error
}

func (e HookError) Error() string { return fmt.Sprintf("%s hook: %v", e.event, e.cause) }
func (e HookError) Unwrap() error { return e.cause }

// parseHookObjects returns the objects of a hook. It ignores a parse error, because such a hook has created no object.
func parseHookObjects(hook *release.Hook, namespace string) []object.Rendered {
	objects, _ := object.ParseHook(hook.Manifest, namespace)
	return objects
}

// parseHookWithSource returns the objects of a hook. An error names the hook's template.
func parseHookWithSource(hook *release.Hook, namespace string) ([]object.Rendered, error) {
	return object.ParseHook("# Source: "+hook.Path+"\n"+hook.Manifest, namespace)
}

// parseHooks returns the objects of all hooks except test hooks, which never run.
func parseHooks(hooks []*release.Hook, namespace string) (objects []object.Rendered, err error) {
	for _, hook := range hooks {
		if slices.ContainsFunc(hook.Events, func(event release.HookEvent) bool { return event != release.HookTest }) {
			parsed, parseErr := parseHookWithSource(hook, namespace)
			objects = append(objects, parsed...)
			err = errors.Join(err, parseErr)
		}
	}
	return objects, err
}

// selectHooks returns the hooks for event in the order in which they run: by weight, and then by name.
func selectHooks(hooks []*release.Hook, event storage.HookEvent) []*release.Hook {
	selected := filterSlice(hooks, func(hook *release.Hook) bool {
		return slices.Contains(hook.Events, release.HookEvent(event))
	})
	slices.SortStableFunc(selected, func(a, b *release.Hook) int {
		return cmp.Or(cmp.Compare(a.Weight, b.Weight), cmp.Compare(a.Name, b.Name))
	})
	return selected
}

// listPreHooks returns the hooks that run before the action changes any object. Like listPostHooks and runHooks, it
// omits hooks that this agent has neither rendered nor verified against git. See storage.Record.GetTrustedHooks.
func (r *revisionRunner) listPreHooks() []*release.Hook {
	return selectHooks(r.record.GetTrustedHooks(), r.record.Metadata.Action.GetPreHookEvent())
}

func (r *revisionRunner) listPostHooks() []*release.Hook {
	return selectHooks(r.record.GetTrustedHooks(), r.record.Metadata.Action.GetPostHookEvent())
}

func (r *revisionRunner) runPreHooks(ctx context.Context) error {
	return r.runHooks(ctx, r.record.Metadata.Action.GetPreHookEvent())
}

func (r *revisionRunner) runPostHooks(ctx context.Context) error {
	return r.runHooks(ctx, r.record.Metadata.Action.GetPostHookEvent())
}

// runHooks runs the hooks for event as Helm does, unless the metadata lists the event as completed.
func (r *revisionRunner) runHooks(ctx context.Context, event storage.HookEvent) error {
	hooks := selectHooks(r.record.GetTrustedHooks(), event)
	if len(hooks) == 0 {
		return nil
	}
	metadata := r.record.Metadata
	if !slices.Contains(metadata.CompletedHookEvents, event) {
		if err := r.runHooksInOrder(ctx, hooks, event); err != nil {
			return err
		}
		// For pre hooks, field ownership is transferred later, by the phase transferFieldOwnershipToPreHooks.
		if event == metadata.Action.GetPostHookEvent() {
			if err := r.op.transferFieldOwnershipToHooks(ctx, hooks, r.objects); err != nil {
				return err
			}
		}
		metadata.CompletedHookEvents = append(metadata.CompletedHookEvents, event)
		if err := r.op.updateRecord(ctx, r.record); err != nil {
			return err
		}
	}
	return r.deleteHooksByPolicy(ctx, hooks, event, release.HookSucceeded)
}

// runHooksInOrder stops at the first hook that fails, and then applies the delete policies of the hooks that have run.
func (r *revisionRunner) runHooksInOrder(ctx context.Context, hooks []*release.Hook, event storage.HookEvent) error {
	for i, hook := range hooks {
		if err := r.runHook(ctx, hook, event); err != nil {
			if ctx.Err() == nil {
				// Errors of the cleanup are ignored, so that the hook's own error is reported.
				_ = r.deleteHooksByPolicy(ctx, hooks[i:i+1], event, release.HookFailed)
				_ = r.deleteHooksByPolicy(ctx, hooks[:i], event, release.HookSucceeded)
			}
			return HookError{event: event, cause: err}
		}
	}
	return nil
}

// runHook runs the objects of one hook in order, and sets hook.LastRun.
func (r *revisionRunner) runHook(ctx context.Context, hook *release.Hook, event storage.HookEvent) error {
	objects, err := r.buildHookObjects(hook, event)
	if err != nil {
		return err
	}
	now := helmtime.Now()
	hook.LastRun = release.HookExecution{StartedAt: now, CompletedAt: now, Phase: release.HookPhaseFailed}
	runID := r.formatRunID(event)
	for _, obj := range objects {
		if err := r.op.retryTransient(ctx, func() error { return r.runHookObject(ctx, hook, obj, runID) }); err != nil {
			return err
		}
	}
	hook.LastRun.Phase = release.HookPhaseSucceeded
	return nil
}

// deleteHooksByPolicy deletes the objects of the hooks that have the given delete policy, in reverse order.
func (r *revisionRunner) deleteHooksByPolicy(
	ctx context.Context, hooks []*release.Hook, event storage.HookEvent, policy release.HookDeletePolicy,
) error {
	for _, hook := range slices.Backward(hooks) {
		if !slices.Contains(hook.DeletePolicies, policy) {
			continue
		}
		objects, err := r.buildHookObjects(hook, event)
		for _, obj := range objects {
			err = errors.Join(err, r.op.deleteHookObject(ctx, obj.Key))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *revisionRunner) transferFieldOwnershipToPreHooks(ctx context.Context) error {
	return r.op.transferFieldOwnershipToHooks(ctx, r.listPreHooks(), r.objects)
}

// transferFieldOwnershipToHooks keeps drift correction from reverting the fields that hooks wrote to objects. A field
// counts as written by a hook if it changed while the hook's Job or Pod was running. The field manager cairn-hook
// becomes its owner. Only hooks that succeeded are considered.
func (o *operation) transferFieldOwnershipToHooks(ctx context.Context, hooks []*release.Hook, objects []object.Rendered) error {
	var runTimes []managedfields.TimeSpan
	for _, hook := range hooks {
		hasContainers := hook.Kind == kube.Jobs.Kind || hook.Kind == kube.Pods.Kind
		if lastRun := hook.LastRun; hasContainers && lastRun.Phase == release.HookPhaseSucceeded {
			runTimes = append(runTimes, managedfields.TimeSpan{From: lastRun.StartedAt.Time, To: lastRun.CompletedAt.Time})
		}
	}
	if len(runTimes) == 0 {
		return nil
	}
	return o.retryTransient(ctx, func() error {
		return forEachParallel(objects, func(obj object.Rendered) error {
			resource, err := o.cluster.Mapper.MapAnyVersion(obj.GroupKind(), obj.Version)
			if errors.Is(err, kube.ErrNotServed) {
				return nil
			}
			if err != nil {
				return err
			}
			if err := o.writer.TransferFieldOwnershipToHooks(ctx, resource, obj.Key, runTimes); err != nil {
				return obj.RedactError(fmt.Errorf("%s: %w", obj.Key, err))
			}
			return nil
		})
	})
}
