package action

import (
	"context"
	"slices"

	"helm.sh/helm/v3/pkg/release"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cairn.dev/cairn/agent/helm/storage"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/apply"
	"cairn.dev/cairn/agent/kube/object"
	"cairn.dev/cairn/agent/render/generated"
)

// A generated value is one that a chart's templates produce with a random function, such as a password.

// declaredSecret is a Secret of the manifest or of a hook.
type declaredSecret struct {
	object object.Rendered
	// hook is nil for a Secret of the manifest.
	hook *release.Hook
}

// rolloutHookEvents are the hook events of installs and upgrades.
var rolloutHookEvents = []release.HookEvent{
	release.HookPreInstall, release.HookPostInstall, release.HookPreUpgrade, release.HookPostUpgrade,
}

func isRolloutEvent(event release.HookEvent) bool { return slices.Contains(rolloutHookEvents, event) }

// listSecrets returns the release's Secrets, except hooks that are deleted after they have run.
func (r *RenderedRelease) listSecrets() (secrets []declaredSecret) {
	for _, obj := range r.Objects {
		if obj.Is(kube.Secrets) {
			secrets = append(secrets, declaredSecret{object: obj})
		}
	}
	for _, hook := range r.record.Hooks {
		if hook.Kind != kube.Secrets.Kind || !slices.ContainsFunc(hook.Events, isRolloutEvent) {
			continue
		}
		for _, obj := range parseHookObjects(hook, r.record.Namespace) {
			if object.HasKeepPolicy(obj.Decode()) || !slices.Contains(hook.DeletePolicies, release.HookSucceeded) {
				secrets = append(secrets, declaredSecret{object: obj, hook: hook})
			}
		}
	}
	return secrets
}

// secretHistory holds the rendered and the previous data of a Secret.
type secretHistory struct {
	// samples.Second is nil until setSecondRender is called.
	samples generated.Secret
	// isAlwaysPreserved is true if the generated values are preserved even without PersistentVolumeClaims.
	isAlwaysPreserved bool
	// wasGenerated is true if the previous data may be generated. Two renders do not show that if the chart reads the
	// data back with lookup.
	wasGenerated bool
}

// listGeneratedSecrets returns the keys of the Secrets that may hold a generated value.
func listGeneratedSecrets(secrets []secretHistory) (keys storage.KeyList) {
	for _, secret := range secrets {
		samples := secret.samples
		if secret.wasGenerated || samples.HasRandomValue() || samples.Second == nil && !samples.IsUnchanged() {
			keys = append(keys, samples.Key)
		}
	}
	return keys
}

// addSecondRender renders the release again, and calls setSecondRender with the result.
func (o *operation) addSecondRender(ctx context.Context, first *RenderedRelease, secrets []secretHistory) error {
	second, err := o.renderRelease(ctx, first.content, first.record.Version, first.isUpgrade)
	if err != nil {
		return err
	}
	if second.err != nil {
		return second.err
	}
	setSecondRender(secrets, second)
	return nil
}

// setSecondRender adds the data from a second render to secrets, which reveals their random values.
func setSecondRender(secrets []secretHistory, second *RenderedRelease) {
	secondData := map[kube.Key]generated.SecretData{}
	for _, secret := range second.listSecrets() {
		secondData[secret.object.Key] = generated.DecodeSecretData(secret.object.Decode())
	}
	for i := range secrets {
		secrets[i].samples.Second = secondData[secrets[i].samples.Key]
	}
}

// loadSecretHistories returns the history of each Secret of rendered.
func (o *operation) loadSecretHistories(
	ctx context.Context, rendered *RenderedRelease, inventory revisionInventory,
) (secrets []secretHistory, err error) {
	lastDeployedBodies := indexBodies(o.request.LastDeployedObjects)
	isGenerated := inventory.filterGeneratedSecrets(inventory.keys).ToSet()
	for _, declared := range rendered.listSecrets() {
		key := declared.object.Key
		previous, err := o.findPreviousSecret(ctx, declared.object, lastDeployedBodies[key], inventory.getStoredBody(key))
		if err != nil {
			return nil, err
		}
		secret := secretHistory{
			samples: generated.Secret{Key: key, First: generated.DecodeSecretData(declared.object.Decode())},
		}
		if previous != nil {
			isReinstalled := !rendered.isUpgrade || declared.hook == nil && inventory.deployedBodies[key] == nil
			isPersistentHook := declared.hook != nil && !isReplacedOnEachRun(declared.hook)
			secret.samples.Previous = generated.DecodeSecretData(previous)
			secret.isAlwaysPreserved = isReinstalled || isPersistentHook || object.HasKeepPolicy(previous)
			secret.wasGenerated = isGenerated[key] || isReinstalled && rendered.usedLookup
		}
		secrets = append(secrets, secret)
	}
	return secrets, nil
}

// findPreviousSecret returns the previous state of a Secret from the first source that has it, or nil. The sources are
// the revision that this process saw deployed, then the live Secret if it belongs to the release, and then the stored
// revisions.
func (o *operation) findPreviousSecret(
	ctx context.Context, secret object.Rendered, lastDeployedBody, storedBody []byte,
) (*unstructured.Unstructured, error) {
	if lastDeployedBody != nil {
		return decodeBody(lastDeployedBody), nil
	}
	live, err := o.getLiveObject(ctx, secret.Key, secret.Version)
	switch {
	case err != nil:
		return nil, err
	case o.ownsObject(live) || live != nil && apply.IsHookOf(live, o.request.ID):
		return live, nil
	case len(storedBody) > 0:
		return decodeBody(storedBody), nil
	}
	return nil, nil
}
