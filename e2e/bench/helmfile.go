package main

import (
	"context"
	"os"
	"path/filepath"

	"sigs.k8s.io/yaml"
)

// helmfileTool runs `helmfile sync` with a state file that lists only the changed releases. The chart repository's
// index is downloaded before any measurement.
type helmfileTool struct{ *trialRunner }

func (h helmfileTool) start(ctx context.Context) (build string, err error) {
	if _, err := h.runUntimedCommand(ctx, "helm", "repo", "add", "bench", h.chartServer.URL); err != nil {
		return "", err
	}
	helmVersion, err := h.runUntimedCommand(ctx, "helm", "version", "--template", "{{.Version}}")
	if err != nil {
		return "", err
	}
	helmfileVersion, err := h.runUntimedCommand(ctx, "helmfile", "--version")
	return helmfileVersion + ", Helm " + helmVersion, err
}

func (h helmfileTool) prepareDeploy(_ context.Context, releases []*releaseSpec) (timedFunc, error) {
	var entries []map[string]any
	for _, release := range releases {
		values, err := h.renderValuesMap(release.revision)
		if err != nil {
			return nil, err
		}
		entry := map[string]any{
			"name":      release.name,
			"namespace": release.namespace,
			"chart":     "bench/" + release.chart,
			"version":   h.chartMetadata.Version,
			"values":    []any{values},
		}
		if release.dependency != nil {
			entry["needs"] = []string{release.dependency.namespace + "/" + release.dependency.name}
		}
		entries = append(entries, entry)
	}
	state, err := yaml.Marshal(
		map[string]any{"helmDefaults": map[string]bool{"wait": true, "createNamespace": false}, "releases": entries},
	)
	if err != nil {
		return nil, err
	}
	statePath := filepath.Join(h.tempDir, "helmfile.yaml")
	return func(ctx context.Context) error {
		return h.runTimedCommand(
			h.newCommand(ctx, "helmfile", "--file", statePath, "sync", "--skip-deps", "--concurrency", "10"),
		)
	}, os.WriteFile(statePath, state, 0o600)
}
