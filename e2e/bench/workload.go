package main

import (
	"context"
	"embed"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"sigs.k8s.io/yaml"
)

//go:embed chart
var builtInChart embed.FS

const (
	// revisionPlaceholder is replaced in the values with a string that contains the release's revision.
	revisionPlaceholder = "$REVISION"
	// defaultValues make both the built-in chart and the podinfo chart render a Deployment with no pods, a Service, a
	// ServiceAccount and an Ingress.
	defaultValues = `replicaCount: 0
serviceAccount: {enabled: true}
ingress: {enabled: true}
ui: {message: "` + revisionPlaceholder + `"}
`
)

// releaseSpec describes a Helm release that every tool deploys in the same way.
type releaseSpec struct {
	name      string
	namespace string
	chart     string
	// revision is the expected Helm revision. It is also substituted into the values.
	revision int
	// dependency is the release that this one depends on, or nil.
	dependency *releaseSpec
}

// workload holds the chart, values and releases, which are the same for every tool.
type workload struct {
	releases       []*releaseSpec
	chartDir       string
	archivePath    string
	archive        []byte
	chartMetadata  struct{ Name, Version string }
	valuesTemplate string
}

func (w *workload) renderValues(revision int) string {
	return strings.ReplaceAll(w.valuesTemplate, revisionPlaceholder, "r"+strconv.Itoa(revision))
}

func (w *workload) renderValuesMap(revision int) (values map[string]any, err error) {
	err = yaml.Unmarshal([]byte(w.renderValues(revision)), &values)
	return values, err
}

// publishChart packages the chart, adds it to the chart repository, and loads the values template.
func (r *trialRunner) publishChart(ctx context.Context) error {
	r.chartDir = r.customChartDir
	r.valuesTemplate = defaultValues
	if r.customChartDir == "" {
		r.chartDir = filepath.Join(r.tempDir, "chart")
		if err := os.CopyFS(r.tempDir, builtInChart); err != nil {
			return err
		}
	}
	if r.valuesFile != "" {
		text, err := os.ReadFile(r.valuesFile)
		if err != nil {
			return err
		}
		r.valuesTemplate = string(text)
		if !strings.Contains(r.valuesTemplate, revisionPlaceholder) {
			return fmt.Errorf("values file %s does not contain %s: add it to a value that each upgrade should change",
				r.valuesFile, revisionPlaceholder)
		}
	}
	chartYAML, err := r.runUntimedCommand(ctx, "helm", "show", "chart", r.chartDir)
	if err != nil {
		return err
	}
	if err := yaml.Unmarshal([]byte(chartYAML), &r.chartMetadata); err != nil {
		return err
	}
	if _, err := r.runUntimedCommand(ctx, "helm", "package", r.chartDir, "--destination", r.tempDir); err != nil {
		return err
	}
	r.Chart = r.chartMetadata.Name + " " + r.chartMetadata.Version
	r.archivePath = filepath.Join(r.tempDir, r.chartMetadata.Name+"-"+r.chartMetadata.Version+".tgz")
	if r.archive, err = os.ReadFile(r.archivePath); err != nil {
		return err
	}
	_, err = r.chartServer.Add(r.archive)
	return err
}

// addReleases adds count releases to the workload, whose names are prefix and an index. It also creates their
// namespaces, so that no measured step includes namespace creation.
func (r *trialRunner) addReleases(ctx context.Context, prefix string, count int) ([]*releaseSpec, error) {
	var added []*releaseSpec
	var namespaces []string
	for i := range count {
		release := &releaseSpec{name: prefix + strconv.Itoa(i), namespace: "apps", chart: r.chartMetadata.Name}
		if r.Layout == layoutNamespacePerRelease {
			release.namespace = release.name
		}
		added = append(added, release)
		if i == 0 || r.Layout == layoutNamespacePerRelease {
			namespaces = append(namespaces, release.namespace)
		}
	}
	r.releases = append(r.releases, added...)
	defer r.waitForIdle(ctx)
	return added, forEachParallel(namespaces, func(name string) error {
		return r.adminClient.EnsureNamespace(ctx, name)
	})
}
