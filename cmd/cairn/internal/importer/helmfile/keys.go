package helmfile

import (
	"maps"
	"reflect"
	"slices"
	"strings"
)

// buildTimeStateKeys are the top-level keys that have no further effect after `helmfile build`.
var buildTimeStateKeys = []string{"filepath", "helmBinary", "kustomizeBinary", "templates", "defaultInherit"}

// buildTimeReleaseKeys are the release keys that `helmfile build` merges into other keys, or derives from them.
var buildTimeReleaseKeys = []string{
	"inherit", "chartPath", "valuesTemplate", "setTemplate",
	"installedTemplate", "waitTemplate", "verifyTemplate", "conditionTemplate",
}

// builtInLabels are the labels that `helmfile build` adds to every release.
var builtInLabels = []string{"name", "namespace", "chart"}

// safeKeyAdvice holds the diagnostic text for each unsupported key that cannot change a release's manifests.
var safeKeyAdvice = expandKeyGroups(map[string]string{
	"hooks":                               "Cairn runs no local commands; use Helm hooks, manifests/ or live variables",
	"labels commonLabels":                 "Cairn does not select releases by label",
	"createNamespace":                     "Cairn always creates a missing namespace",
	"force updateStrategy":                "see the recreate field of release.yaml",
	"verify keyring":                      "Cairn does not check a chart's provenance",
	"waitForJobs":                         "Cairn waits for Jobs unless the release has wait: false",
	"apiVersions kubeVersion":             "the agent reads this from the API server",
	"username password registryConfig":    "pass the credential to the agent with --registry-config",
	"passCredentials managed":             "the agent reads per-host credentials from --registry-config",
	"caFile":                              "pass the file to the agent with --ca-file",
	"certFile keyFile":                    "Cairn does not support client certificates",
	"skipTLSVerify insecureSkipTLSVerify": "Cairn always verifies certificates; see --ca-file",
	"plainHttp":                           "check that the agent can reach the registry",
	"description devel waitRetries recreatePods cleanupOnFail forceConflicts historyMax skipDeps skipRefresh cascade " +
		"diffArgs suppressDiff suppressOutputLineRegex disableAutoDetectedKubeVersionForDiff disableValidation " +
		"disableValidationOnInstall disableOpenAPIValidation skipSchemaValidation deleteWait deleteTimeout " +
		"syncReleaseLabels takeOwnership serverSide unitTests missingFileHandlerConfig rollbackOnFailure trackMode " +
		"trackTimeout trackLogs trackKinds skipKinds trackResources kubedogQPS kubedogBurst": "Cairn has no such setting",
})

// unsafeKeyAdvice holds the diagnostic text for each unsupported key that can change a release's manifests.
var unsafeKeyAdvice = expandKeyGroups(map[string]string{
	"transformers postRenderer postRendererArgs forceNamespace": "express its changes as patches in release.yaml",
	"dependencies":               "add the dependencies to the chart, or define them as separate releases",
	"args syncArgs templateArgs": "check whether its flags set Helm values, and add those to a values file",
	"reuseValues":                "add the output of `helm get values` to a values file",
	"env":                        "put the values in a values or secrets file",
	"skipCRDs":                   "Cairn installs and upgrades a chart's CRDs",
	"enableDNS":                  "templates cannot look up host names",
})

// expandKeyGroups converts a map whose keys are space-separated lists to a map with one entry per list item.
func expandKeyGroups(adviceByGroup map[string]string) map[string]string {
	adviceByKey := map[string]string{}
	for group, advice := range adviceByGroup {
		for key := range strings.FieldsSeq(group) {
			adviceByKey[key] = advice
		}
	}
	return adviceByKey
}

// reportUnsupportedKeys reports each key in fields that has a non-default value. It calls reportSafe for a key in
// safeKeyAdvice, and reportUnsafe for any other, including an unknown key.
func reportUnsupportedKeys(fields map[string]any, reportSafe, reportUnsafe reportFunc) {
	const format = "%s was not imported: %s"
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		if isDefaultValue(key, fields[key]) {
			continue
		}
		switch {
		case safeKeyAdvice[key] != "":
			reportSafe(format, key, safeKeyAdvice[key])
		case unsafeKeyAdvice[key] != "":
			reportUnsafe(format, key, unsafeKeyAdvice[key])
		default:
			reportUnsafe(format, key, "the key is unknown")
		}
	}
}

// isDefaultValue reports whether value is equivalent to omitting key. `helmfile build` prints many such values.
func isDefaultValue(key string, value any) bool {
	if key == "createNamespace" {
		// Unlike the other boolean keys, createNamespace defaults to true.
		return value != false
	}
	if value == nil {
		return true
	}
	reflected := reflect.ValueOf(value)
	isCollection := reflected.Kind() == reflect.Map || reflected.Kind() == reflect.Slice
	return reflected.IsZero() || (isCollection && reflected.Len() == 0)
}

func deleteKeys(fields map[string]any, keys []string) {
	for _, key := range keys {
		delete(fields, key)
	}
}
