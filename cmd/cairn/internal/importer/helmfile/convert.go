package helmfile

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

const (
	// maxReleaseNameLength is Helm's limit.
	maxReleaseNameLength = 53
	// defaultTimeoutSeconds must equal spec.DefaultTimeout, which applies if release.yaml has no timeout.
	defaultTimeoutSeconds = 300
	secondsPerMinute      = 60
)

// release is a helmfile release and the result of its conversion.
type release struct {
	input *importInput
	// state is the helmfile that declares the release.
	state *stateFile
	spec  releaseSpec

	// dirName is the name of the release's directory, and so its name in the repository.
	dirName   string
	namespace string
	chart     chartSource
	// layers holds the values files in order of increasing precedence.
	layers      []valuesLayer
	patches     []any
	needs       []string
	diagnostics diagnosticList
}

// reportFunc records a diagnostic whose severity and subject are fixed.
type reportFunc func(format string, args ...any)

func (r *release) reportInfo(format string, args ...any) {
	r.diagnostics.add(SeverityInfo, r.dirName, format, args...)
}

// reportPaused records a diagnostic that sets paused: true on the release.
func (r *release) reportPaused(format string, args ...any) {
	r.diagnostics.add(SeverityPaused, r.dirName, format, args...)
}

// convertReleases returns the releases that can be imported, and the diagnostics for all of input.
func convertReleases(input *importInput) ([]*release, diagnosticList, error) {
	var enabled []*release
	var diagnostics diagnosticList
	for _, state := range input.states {
		pauseReasons := state.reportGlobalKeys(&diagnostics)
		for _, spec := range state.Releases {
			candidate := &release{
				input:     input,
				state:     state,
				spec:      spec,
				dirName:   spec.Name,
				namespace: cmp.Or(state.Namespace, spec.Namespace),
			}
			if reason := candidate.getDisabledReason(); reason != "" {
				diagnostics.add(SeverityInfo, spec.Name, "the release was not imported, because %s", reason)
				continue
			}
			for _, reason := range pauseReasons {
				candidate.reportPaused("%s", reason)
			}
			enabled = append(enabled, candidate)
		}
	}
	if err := checkSingleKubeContext(enabled, &diagnostics); err != nil {
		return nil, nil, err
	}
	disambiguateDirNames(enabled)

	var converted []*release
	for _, release := range enabled {
		if err := release.convertSpec(); err != nil {
			diagnostics.add(SeveritySkipped, release.dirName, "%v", err)
		} else {
			converted = append(converted, release)
		}
	}
	resolveNeeds(converted)
	for _, release := range converted {
		diagnostics = append(diagnostics, release.diagnostics...)
	}
	return converted, diagnostics, nil
}

// reportGlobalKeys reports the unsupported keys outside the releases of s. A key that may change the manifests of all
// releases is returned in pauseReasons instead of being added to diagnostics.
func (s *stateFile) reportGlobalKeys(diagnostics *diagnosticList) (pauseReasons []string) {
	reportSection := func(subject string, otherKeys map[string]any, maxSeverity Severity) {
		reportInfo := func(format string, args ...any) { diagnostics.add(SeverityInfo, subject, format, args...) }
		reportUnsafe := reportInfo
		if maxSeverity == SeverityPaused && len(s.Releases) > 0 {
			reportUnsafe = func(format string, args ...any) {
				pauseReasons = append(pauseReasons, "in "+subject+", "+fmt.Sprintf(format, args...))
			}
		}
		reportUnsupportedKeys(otherKeys, reportInfo, reportUnsafe)
	}
	deleteKeys(s.OtherKeys, buildTimeStateKeys)
	// An unknown top-level key usually only holds YAML anchors, so it does not pause the releases.
	reportSection("the helmfile", s.OtherKeys, SeverityInfo)
	reportSection("helmDefaults", s.HelmDefaults.OtherKeys, SeverityPaused)
	for _, repository := range s.Repositories {
		reportSection("repository "+repository.Name, repository.OtherKeys, SeverityInfo)
	}
	if len(s.Environments) > 0 {
		diagnostics.add(SeverityInfo, "environments",
			"only their effect on the releases was imported; import each environment with its own --cluster")
	}
	return pauseReasons
}

// getDisabledReason returns the reason why helmfile does not install the release, or "" if it does.
func (r *release) getDisabledReason() string {
	if r.spec.Installed != nil && !*r.spec.Installed {
		return "it has installed: false"
	}
	condition := r.spec.Condition
	if condition == "" || strings.EqualFold(condition, "true") {
		return ""
	}
	if getNestedValue(r.state.RenderedValues, strings.Split(condition, ".")) != true {
		return "its condition " + condition + " is not true"
	}
	return ""
}

// checkSingleKubeContext returns an error if releases target more than one kubeconfig context.
func checkSingleKubeContext(releases []*release, diagnostics *diagnosticList) error {
	contexts := map[string]bool{}
	for _, release := range releases {
		state := release.state
		contexts[cmp.Or(state.KubeContext, release.spec.KubeContext, state.HelmDefaults.KubeContext)] = true
	}
	if len(contexts) > 1 {
		return errors.New("the releases have different kubeContexts; run `helmfile --selector ... build` " +
			"for one cluster's releases at a time, and import each with its --cluster")
	}
	if len(releases) > 0 && !contexts[""] {
		diagnostics.add(SeverityInfo, "kubeContext", "not imported: the agent manages the cluster that it runs in")
	}
	return nil
}

// disambiguateDirNames prefixes dirName with the namespace for releases that have the same name.
func disambiguateDirNames(releases []*release) {
	countByName := map[string]int{}
	for _, release := range releases {
		countByName[release.spec.Name]++
	}
	for _, release := range releases {
		if countByName[release.spec.Name] > 1 {
			release.dirName = cmp.Or(release.namespace, "default") + "-" + release.spec.Name
		}
	}
}

// convertSpec converts all of r.spec except needs. An error means that the release cannot be imported.
func (r *release) convertSpec() error {
	if r.namespace == "" {
		r.namespace = "default"
		r.reportPaused(`the release has no namespace, so helmfile used the one in your kubeconfig; ` +
			`check that "default" is correct`)
	}
	switch {
	case r.state.OtherKeys["chart"] != nil:
		return errors.New("the helmfile's top-level chart key overrides every release's chart; set chart in each release instead")
	case len(r.spec.Name) > maxReleaseNameLength || len(validation.IsDNS1123Subdomain(r.spec.Name)) > 0:
		return errors.New("the name is not a valid Helm release name; " +
			"use at most 53 lower-case letters, digits, hyphens and dots")
	case len(validation.IsDNS1123Label(r.namespace)) > 0:
		return errors.New("the namespace is not valid; use at most 63 lower-case letters, digits and hyphens")
	}
	chart, err := r.resolveChart()
	if err != nil {
		return err
	}
	r.chart = chart
	deleteKeys(r.spec.OtherKeys, buildTimeReleaseKeys)
	if labels, ok := r.spec.OtherKeys["labels"].(map[string]any); ok && r.state.isBuildOutput {
		deleteKeys(labels, builtInLabels)
	}
	reportUnsupportedKeys(r.spec.OtherKeys, r.reportInfo, r.reportPaused)
	r.convertValues()
	r.convertSecrets()
	r.convertSetEntries()
	r.convertPatches()
	return nil
}

// resolveNeeds converts the needs of each release from helmfile's [[context/]namespace/]name to directory names.
func resolveNeeds(releases []*release) {
	type releaseID struct{ namespace, name string }
	dirNamesByID := map[releaseID]string{}
	for _, release := range releases {
		dirNamesByID[releaseID{release.namespace, release.spec.Name}] = release.dirName
	}
	for _, release := range releases {
		for _, need := range release.spec.Needs {
			// The release's own namespace is prepended as the default for a need that has only a name.
			segments := append([]string{release.namespace}, strings.Split(need, "/")...)
			dirName, exists := dirNamesByID[releaseID{
				namespace: cmp.Or(release.state.Namespace, segments[len(segments)-2], "default"),
				name:      segments[len(segments)-1],
			}]
			if !exists {
				release.reportInfo("%s was dropped from needs, because that release was not imported", need)
			} else if !slices.Contains(release.needs, dirName) {
				release.needs = append(release.needs, dirName)
			}
		}
	}
}

// buildRolloutFields returns the fields of release.yaml that correspond to helmfile's atomic, wait and timeout. Helm's
// atomic implies wait and a rollback on failure. Both are Cairn's defaults, so atomic: true needs no field.
func (r *release) buildRolloutFields() map[string]any {
	defaults := r.state.HelmDefaults
	fields := map[string]any{}
	if atomic := *cmp.Or(r.spec.Atomic, &defaults.Atomic); !atomic {
		fields["onFailure"] = "retry"
		if wait := *cmp.Or(r.spec.Wait, &defaults.Wait); !wait {
			fields["wait"] = false
		}
	}
	seconds := *cmp.Or(r.spec.Timeout, &defaults.Timeout)
	if seconds <= 0 || seconds == defaultTimeoutSeconds {
		return fields
	}
	if seconds%secondsPerMinute == 0 {
		fields["timeout"] = fmt.Sprintf("%dm", seconds/secondsPerMinute)
	} else {
		fields["timeout"] = fmt.Sprintf("%ds", seconds)
	}
	return fields
}
