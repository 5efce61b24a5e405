package action

import (
	"context"
	"fmt"

	"cairn.dev/cairn/agent/helm/storage"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/apply"
	"cairn.dev/cairn/agent/kube/object"
	"cairn.dev/cairn/agent/render/chart/engine"
)

// parseCRDDirectory returns the objects in the files of a chart's crds/ directory. After an error, it returns the
// objects of the preceding files.
func parseCRDDirectory(files []engine.File, namespace string) (objects []object.Rendered, err error) {
	for _, file := range files {
		parsed, err := object.Parse("# Source: "+file.Name+"\n"+string(file.Data), namespace)
		if err != nil {
			return objects, err
		}
		objects = append(objects, parsed...)
	}
	return objects, nil
}

// selectNonCRDObjects returns the objects in rendered.crdDirectory that are not CRDs, and that no template declares.
func (o *operation) selectNonCRDObjects(rendered *RenderedRelease) []object.Rendered {
	return filterSlice(o.resolveObjectScopes(rendered.crdDirectory), func(obj object.Rendered) bool {
		return !obj.Is(kube.CRDs) && !containsKey(rendered.Objects, obj.Key)
	})
}

// writeNonCRDObjects writes the result of selectNonCRDObjects in the order of the files, as Helm does.
func (o *operation) writeNonCRDObjects(ctx context.Context, objects []object.Rendered, origin apply.CRDOrigin) error {
	for _, obj := range objects {
		if err := o.retryTransient(ctx, func() error { return o.writeNonCRDObject(ctx, obj, origin) }); err != nil {
			return err
		}
	}
	return nil
}

func (o *operation) writeNonCRDObject(ctx context.Context, obj object.Rendered, origin apply.CRDOrigin) error {
	resource, err := o.cluster.Mapper.MapExactVersion(obj.GroupKind(), obj.Version)
	if err != nil {
		return fmt.Errorf("%s: %w", obj.Key, err)
	}
	obj.Key = resource.NewKey(obj.Namespace, obj.Name)
	warning, err := o.writer.ApplyCRDDirectoryObject(ctx, resource, obj, origin)
	if kube.IsNamespaceNotFound(err) && obj.Namespace == o.request.ID.Namespace {
		if err = o.client.EnsureNamespace(ctx, obj.Namespace); err == nil {
			warning, err = o.writer.ApplyCRDDirectoryObject(ctx, resource, obj, origin)
		}
	}
	if warning != "" {
		o.addPendingWarning(warning)
	}
	return err
}

// readStoredCRDDirectory returns the objects in crds/ of the record's chart. Helm's record format omits subcharts.
func readStoredCRDDirectory(record *storage.Record) (objects []object.Rendered, err error) {
	storedChart, err := record.Chart.Decode()
	if err != nil {
		return nil, fmt.Errorf("reading the chart of revision %d: %w", record.Version, err)
	}
	for _, file := range storedChart.CRDObjects() {
		// A file that does not parse was not applied.
		parsed, _ := object.Parse(string(file.File.Data), record.Namespace)
		objects = append(objects, parsed...)
	}
	return objects, nil
}

// readAuthenticCRDDirectory returns the result of readStoredCRDDirectory if the chart is authentic, which means that it
// matches StoredChartDigest in the signed metadata. It returns no objects for any other chart, or if the metadata lists
// no CRDs.
func readAuthenticCRDDirectory(record *storage.Record) ([]object.Rendered, error) {
	metadata := record.Metadata
	if metadata == nil || len(metadata.CRDs) == 0 || metadata.StoredChartDigest != record.Chart.Digest {
		return nil, nil
	}
	return readStoredCRDDirectory(record)
}
