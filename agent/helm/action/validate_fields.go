package action

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"cairn.dev/cairn/agent/helm/storage"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/apply"
	"cairn.dev/cairn/agent/kube/object"
)

// fieldValidator decides which unknown fields and invalid values fail a rollout.
type fieldValidator struct {
	op *operation
	// isRedeploy is true if the content has been deployed before. No unknown field or invalid value is then an error.
	isRedeploy bool
	// loadInventory is called only for an object that has an error.
	loadInventory func() (revisionInventory, error)
	addWarning    func(message string)
	// isDeclared reports whether the new revision's manifest has the object.
	isDeclared func(key kube.Key) bool
	// existsFromCRDDirectory reports whether key is a non-CRD object from crds/ that exists in the cluster. It may be
	// nil.
	existsFromCRDDirectory func(key kube.Key) bool

	// hasSecrets is true if map keys may derive from a secret. maskPaths then masks the keys in messages, except those
	// that getPublicKeys or deployedWarnings contains.
	hasSecrets       bool
	getPublicKeys    func() object.KeySet
	deployedWarnings []string
}

func (r *revisionRunner) newFieldValidator() fieldValidator {
	validator := fieldValidator{
		op:            r.op,
		isRedeploy:    r.isRedeploy(),
		loadInventory: func() (revisionInventory, error) { return r.inventory, nil },
		addWarning:    r.addWarning,
		isDeclared:    r.isDeclared,
		hasSecrets:    r.mayHaveSecrets(),
		getPublicKeys: newLazyKeyCollector(r.op.renderWithoutSecrets),
	}
	if deployed := r.inventory.getDeployedMetadata(); deployed != nil && r.options.assumeSecrets {
		validator.deployedWarnings = deployed.Warnings
	}
	return validator
}

// warnAboutDeployedFields adds a warning to the metadata of a deployed record for each unknown field of objects.
func (o *operation) warnAboutDeployedFields(ctx context.Context, record *storage.Record, objects []object.Rendered) error {
	runner := o.newRunner(record, nil, revisionInventory{deployed: record})
	return runner.newFieldValidator().validateObjects(ctx, objects, false /* isHook */)
}

// newRenderValidator returns a validator for the CRD writes that precede the revision of rendered.
func (o *operation) newRenderValidator(ctx context.Context, rendered *RenderedRelease) fieldValidator {
	deployed := o.request.History.FindLastSuccessful()
	isAdoption := deployed != nil && rendered.record != nil && rendered.record.Version == deployed.Version
	return fieldValidator{
		op:            o,
		isRedeploy:    o.request.IsRepair || isAdoption,
		loadInventory: sync.OnceValues(func() (revisionInventory, error) { return o.loadInventory(ctx) }),
		addWarning:    o.addPendingWarning,
		isDeclared:    func(key kube.Key) bool { return containsKey(rendered.Objects, key) },
		existsFromCRDDirectory: func(key kube.Key) bool {
			return slices.ContainsFunc(o.selectNonCRDObjects(rendered), func(obj object.Rendered) bool {
				if obj.Key != key {
					return false
				}
				live, _ := o.writer.GetLiveObject(ctx, key, obj.Version) // After an error, the rollout fails and is retried.
				return live != nil
			})
		},
		hasSecrets:    rendered.hasSecrets,
		getPublicKeys: newLazyKeyCollector(o.newLazyRenderWithoutSecrets(ctx, rendered)),
	}
}

// withUnknownFieldHandler returns a context under which a write fails if the API server would drop a new unknown field
// (see checkUnknownFields). This covers what local validation cannot detect: a field that the compiled-in types have
// and an older API server lacks.
// isHook may be nil.
func (v fieldValidator) withUnknownFieldHandler(ctx context.Context, isHook func(kube.Key) bool) context.Context {
	return kube.WithUnknownFieldHandler(ctx, func(key kube.Key, paths []string) error {
		return v.checkUnknownFields(key, isHook != nil && isHook(key), paths)
	})
}

// validateRender validates rendered before crdWrites are sent. It skips the custom resources whose schema may be about
// to change: by one of crdWrites or, if isBeforeDependencies is true, by a release that is deployed earlier.
func (v fieldValidator) validateRender(
	ctx context.Context, rendered *RenderedRelease, crdWrites []apply.CRDRequest, isBeforeDependencies bool,
) error {
	var crds []object.Rendered
	isChangingGroup := map[string]bool{}
	for _, request := range crdWrites {
		crds = append(crds, request.Rendered)
		_, group, _ := strings.Cut(request.Name, ".")
		isChangingGroup[group] = true
	}
	isSkipped := func(obj object.Rendered) bool {
		return obj.Is(kube.CRDs) || v.op.isCustomResource(obj.Key) && (isBeforeDependencies || isChangingGroup[obj.Group])
	}
	objects := slices.DeleteFunc(slices.Concat(rendered.Objects, rendered.crdDirectory), isSkipped)
	if err := v.validateObjects(ctx, slices.Concat(crds, objects), false /* isHook */); err != nil || rendered.record == nil {
		return err
	}
	hookObjects, _ := parseHooks(rendered.record.Hooks, v.op.request.ID.Namespace) // runPreflight reports the error.
	return v.validateObjects(ctx, slices.DeleteFunc(hookObjects, isSkipped), true /* isHook */)
}

// validateObjects returns the first validation error of objects. It skips objects whose kind is not served yet.
func (v fieldValidator) validateObjects(ctx context.Context, objects []object.Rendered, isHook bool) error {
	for _, obj := range objects {
		resource, notServedErr := v.op.cluster.Mapper.MapExactVersion(obj.GroupKind(), obj.Version)
		if notServedErr != nil {
			continue
		}
		obj.Key = resource.NewKey(obj.Namespace, obj.Name)
		if err := v.op.retryTransient(ctx, func() error { return v.validateObject(ctx, resource, obj, isHook) }); err != nil {
			return fmt.Errorf("%s: %w", describeObject(obj), err)
		}
	}
	return nil
}

// describeObject formats the key of obj, with metadata.generateName for a hook that has no name.
func describeObject(obj object.Rendered) string {
	if obj.Name == "" {
		obj.Name = obj.Decode().GetGenerateName()
	}
	return obj.String()
}

func (v fieldValidator) validateObject(ctx context.Context, resource kube.Resource, obj object.Rendered, isHook bool) error {
	fieldErrors, err := v.op.writer.FindFieldErrors(ctx, resource, obj)
	if err != nil {
		return err
	}
	if invalidValue := fieldErrors.InvalidValue; invalidValue != nil && !v.isRedeploy {
		// The deployed revision can have the same invalid value in a hook that never ran, or in a custom resource that
		// was stored before its CRD changed.
		deployedBodies, err := v.findDeployedBodies(obj.Key, isHook)
		if err != nil {
			return err
		}
		isDeployed := invalidValue.IsInPreviousBodies(obj.Body, deployedBodies)
		invalidValue.Path = v.maskPaths(obj.Key, []string{invalidValue.Path})[0]
		if !isDeployed {
			return invalidValue
		}
		v.addWarning(fmt.Sprintf("%s: %s", describeObject(obj), invalidValue))
	}
	return v.checkUnknownFields(obj.Key, isHook, fieldErrors.UnknownFields)
}

// checkUnknownFields returns an error if one of the unknown fields at paths is new, which means that the deployed
// revision lacks it. Otherwise it adds a warning.
func (v fieldValidator) checkUnknownFields(key kube.Key, isHook bool, paths []string) error {
	if len(paths) == 0 || v.op.request.Desired.Options.DropUnknownFields {
		return nil
	}
	if !v.isRedeploy {
		deployedBodies, err := v.findDeployedBodies(key, isHook)
		if err != nil {
			return err
		}
		newPaths := apply.FindNewPaths(paths, deployedBodies)
		if len(newPaths) > 0 && !v.isDeployedWithoutBody(key) {
			return fmt.Errorf("unknown field %s; correct it, or set `unknownFields: drop` in release.yaml",
				apply.FormatPaths(v.maskPaths(key, newPaths)))
		}
	}
	v.addWarning(fmt.Sprintf("%s: unknown field %s is dropped by the API server; correct or remove it",
		key, apply.FormatPaths(v.maskPaths(key, paths))))
	return nil
}

// isDeployedWithoutBody reports whether the object may be from a subchart's crds/, which the deployed revision's record
// omits. It is then unknown which of its fields are new.
func (v fieldValidator) isDeployedWithoutBody(key kube.Key) bool {
	inventory, err := v.loadInventory()
	if err != nil || inventory.deployed == nil || inventory.deployedBodies[key] != nil {
		return false
	}
	if bodies, err := v.findCRDDirectoryBodies(inventory.deployed, key); err != nil || len(bodies) > 0 {
		return false
	}
	if key.Is(kube.CRDs) {
		_, exists := v.op.cluster.CRDs.Get(key)
		return exists
	}
	return v.existsFromCRDDirectory != nil && v.existsFromCRDDirectory(key)
}

// findDeployedBodies returns the JSON that the deployed revision has for an object. A name can change with each
// revision. For a hook, the result therefore holds all deployed hooks of its kind. For another object with a new name,
// it holds the objects of its kind that the new revision drops.
func (v fieldValidator) findDeployedBodies(key kube.Key, isHook bool) (bodies [][]byte, err error) {
	inventory, err := v.loadInventory()
	if err != nil || inventory.deployed == nil {
		return nil, err
	}
	if body := inventory.deployedBodies[key]; body != nil {
		return [][]byte{body}, nil
	}
	if isHook {
		// A hook that does not parse has no fields.
		hookObjects, _ := parseHooks(inventory.deployed.Hooks, v.op.request.ID.Namespace)
		for _, obj := range hookObjects {
			if obj.GroupKind() == key.GroupKind() {
				bodies = append(bodies, obj.Body)
			}
		}
		return bodies, nil
	}
	if bodies, err = v.findCRDDirectoryBodies(inventory.deployed, key); err != nil || len(bodies) > 0 {
		return bodies, err
	}
	for deployedKey, body := range inventory.deployedBodies {
		if deployedKey.GroupKind() == key.GroupKind() && !v.isDeclared(deployedKey) {
			bodies = append(bodies, body)
		}
	}
	return bodies, nil
}

// findCRDDirectoryBodies returns the JSON that crds/ of the record's chart has for an object.
func (v fieldValidator) findCRDDirectoryBodies(record *storage.Record, key kube.Key) (bodies [][]byte, err error) {
	stored, err := readStoredCRDDirectory(record)
	for _, obj := range v.op.resolveObjectScopes(stored) {
		if obj.Key == key {
			bodies = append(bodies, obj.Body)
		}
	}
	return bodies, err
}
