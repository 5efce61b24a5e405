package action

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"cairn.dev/cairn/agent/helm/storage"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/apply"
	"cairn.dev/cairn/agent/kube/object"
	"cairn.dev/cairn/agent/render/generated"
)

// A generated value is one that a chart's templates produce with a random function, such as a password.

// LostValuesError is returned by Deploy if a generated value is lost, and the data of one of the release's
// PersistentVolumeClaims may depend on it. A value is lost if its previous content cannot be restored.
// Request.IsValueLossApproved suppresses the error.
type LostValuesError struct {
	Secret, Claim kube.Key
	// DataKey is the key of the value in the Secret's data.
	DataKey string
}

func (e LostValuesError) Error() string {
	return fmt.Sprintf("%s already exists, but the generated value data.%s of %s is lost, "+
		"and a new value may not match the data on the volume", e.Claim, e.DataKey, e.Secret)
}

// mayGenerateValues reports whether the release has a Secret and its chart calls a random function.
func (r *RenderedRelease) mayGenerateValues() bool {
	return len(r.listSecrets()) > 0 && slices.ContainsFunc(generated.RandomFunctions, r.chart.ContainsText)
}

// assumeGeneratedSecrets returns the Secrets that may hold a generated value, for a revision whose original render the
// agent did not observe.
func (r *RenderedRelease) assumeGeneratedSecrets() storage.KeyList {
	if !r.mayGenerateValues() {
		return nil
	}
	return listSecretKeys(r.Objects)
}

// preserveGeneratedValues replaces the newly generated values in rendered with the previous ones. It returns the
// resulting render, and the keys of the Secrets that hold generated values. It preserves a Secret that outlived its
// release or has the keep policy, and every Secret of a release with PersistentVolumeClaims. It makes no request for a
// chart that calls no random function.
func (o *operation) preserveGeneratedValues(
	ctx context.Context, rendered *RenderedRelease, inventory revisionInventory,
) (*RenderedRelease, storage.KeyList, error) {
	if !rendered.mayGenerateValues() {
		return rendered, nil, nil
	}
	secrets, err := o.loadSecretHistories(ctx, rendered, inventory)
	if err != nil {
		return nil, nil, err
	}
	if !slices.ContainsFunc(secrets, func(secret secretHistory) bool { return !secret.samples.IsUnchanged() }) {
		return rendered, listGeneratedSecrets(secrets), nil
	}
	claims, orphanedClaims, err := o.listExistingClaims(ctx, rendered, inventory)
	if err != nil {
		return nil, nil, err
	}
	// A PersistentVolumeClaim that is only declared counts too. Its volume may be initialised with this revision's
	// password before a rollback.
	hasClaims := len(claims) > 0 || slices.ContainsFunc(rendered.Objects, apply.DeclaresClaims)
	isPreserved := func(secret secretHistory) bool { return hasClaims || secret.isAlwaysPreserved }
	if !slices.ContainsFunc(secrets, isPreserved) {
		return rendered, listGeneratedSecrets(secrets), nil
	}
	if err := o.addSecondRender(ctx, rendered, secrets); err != nil {
		return nil, nil, err
	}
	substitution := newSubstitution(filterSlice(secrets, isPreserved))
	for _, lost := range substitution.Lost {
		// A value that is new to a deployed release is not lost, unless it may be an old value under another name.
		wasInUse := len(orphanedClaims) > 0 ||
			len(claims) > 0 && (hasPreviousValue(secrets, lost) || dropsGeneratedValue(secrets, inventory))
		if wasInUse && !o.request.IsValueLossApproved {
			claim := slices.Concat(orphanedClaims, claims)[0]
			return nil, nil, LostValuesError{Secret: lost.Secret, DataKey: lost.DataKey, Claim: claim}
		}
	}
	rendered, err = o.applySubstitution(rendered, substitution)
	return rendered, listGeneratedSecrets(secrets), err
}

// restoreGeneratedValues returns the first of renders with the generated values of the live Secrets, or else with the
// generated values in stored.
func (o *operation) restoreGeneratedValues(
	ctx context.Context, renders *renderPair, stored []object.Rendered,
) (*RenderedRelease, error) {
	if len(renders.first.record.Hooks) == 0 || !renders.first.mayGenerateValues() {
		return renders.first, nil
	}
	storedInNamespace := filterSlice(stored, func(obj object.Rendered) bool {
		return obj.Namespace == o.request.ID.Namespace
	})
	inventory := revisionInventory{deployedBodies: indexBodies(storedInNamespace)}
	secrets, err := o.loadSecretHistories(ctx, renders.first, inventory)
	if err != nil {
		return nil, err
	}
	setSecondRender(secrets, renders.second)
	return o.applySubstitution(renders.first, newSubstitution(secrets))
}

func newSubstitution(secrets []secretHistory) generated.Substitution {
	samples := make([]generated.Secret, len(secrets))
	for i, secret := range secrets {
		samples[i] = secret.samples
	}
	return generated.NewSubstitution(samples)
}

func hasPreviousValue(secrets []secretHistory, entry generated.Entry) bool {
	return slices.ContainsFunc(secrets, func(secret secretHistory) bool {
		return secret.samples.Key == entry.Secret && secret.samples.Previous[entry.DataKey] != ""
	})
}

// dropsGeneratedValue reports whether the render omits a value that a generated Secret of the deployed revision has. A
// value is omitted if its data key is gone and no rendered Secret has the same value. Certificates are ignored.
func dropsGeneratedValue(secrets []secretHistory, inventory revisionInventory) bool {
	renderedData := map[kube.Key]generated.SecretData{}
	isRenderedValue := map[string]bool{"": true}
	for _, secret := range secrets {
		renderedData[secret.samples.Key] = secret.samples.First
		for _, value := range secret.samples.First {
			isRenderedValue[value] = true
		}
	}
	for _, key := range inventory.filterGeneratedSecrets(slices.Collect(maps.Keys(inventory.deployedBodies))) {
		deployedData := generated.DecodeSecretData(decodeBody(inventory.deployedBodies[key]))
		for _, dataKey := range deployedData.ListKeysWithoutCertificates() {
			if _, isRendered := renderedData[key][dataKey]; !isRendered && !isRenderedValue[deployedData[dataKey]] {
				return true
			}
		}
	}
	return false
}

// listExistingClaims returns the PersistentVolumeClaims of the rendered objects that already exist in the cluster.
// orphanedClaims is the subset that remains from an earlier installation: the release is uninstalled, or no stored
// revision declares the claim's object.
func (o *operation) listExistingClaims(
	ctx context.Context, rendered *RenderedRelease, inventory revisionInventory,
) (claims, orphanedClaims []kube.Key, err error) {
	objects := slices.Clone(rendered.Objects)
	for _, hook := range rendered.record.Hooks {
		objects = append(objects, parseHookObjects(hook, o.request.ID.Namespace)...)
	}
	var claimsByObject map[kube.Key][]kube.Key
	err = o.retryTransient(ctx, func() (err error) {
		claimsByObject, err = o.writer.FindDeclaredClaims(ctx, objects)
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	latest := inventory.latest
	isUninstalled := latest == nil || latest.State() == storage.Uninstalled || latest.State() == storage.Uninstalling
	isStored := storage.KeyList(slices.Concat(inventory.keys, inventory.listHookClaims())).ToSet()
	var customResourceKeys []kube.Key
	for _, obj := range objects {
		claims = append(claims, claimsByObject[obj.Key]...)
		isHookOfDeployedRelease := inventory.deployed != nil && !containsKey(rendered.Objects, obj.Key)
		if isUninstalled || !isStored[obj.Key] && !isHookOfDeployedRelease {
			orphanedClaims = append(orphanedClaims, claimsByObject[obj.Key]...)
		}
		if o.isCustomResource(obj.Key) {
			customResourceKeys = append(customResourceKeys, obj.Key)
		}
	}
	if len(claims) == 0 && len(customResourceKeys) > 0 && inventory.deployed != nil {
		claims, err = o.listClaims(ctx, customResourceKeys)
	}
	return claims, orphanedClaims, err
}

// applySubstitution returns a copy of rendered whose manifest, hooks and NOTES.txt have the previous values.
func (o *operation) applySubstitution(
	rendered *RenderedRelease, substitution generated.Substitution,
) (_ *RenderedRelease, err error) {
	record := rendered.record.Clone()
	record.Info.Notes = substitution.RewriteText(record.Info.Notes)
	if record.Manifest, err = substitution.RewriteManifest(record.Manifest, record.Namespace); err != nil {
		return nil, err
	}
	for _, hook := range record.Hooks {
		if hook.Manifest, err = substitution.RewriteManifest(hook.Manifest, record.Namespace); err != nil {
			return nil, err
		}
	}
	objects, err := object.Parse(record.Manifest, record.Namespace)
	if err != nil {
		return nil, err
	}
	result := *rendered
	result.record = record
	result.Objects = o.resolveObjectScopes(objects)
	return &result, nil
}
