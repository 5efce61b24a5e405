package spec

import (
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

// DefaultTimeout is the timeout of a release that does not set one.
const DefaultTimeout = 5 * time.Minute

var jsonPointerPattern = regexp.MustCompile(`^/(?:[^~]|~[01])*$`)

// parsedReleaseFile is a release.yaml with one cluster's override (its entry in the clusters field) applied. It is
// validated as far as is possible without other files.
type parsedReleaseFile struct {
	ReleaseFile
	*fieldIndex
	// chart has its Path as it was written, not yet resolved.
	chart   Chart
	timeout time.Duration
	// allValuesPaths concatenates the values lists of all clusters, for isReferenced.
	allValuesPaths       []string
	hasChartOnAnyCluster bool
}

// readReleaseFile sets directory.releaseFile and directory.parsed.
func (s *loadState) readReleaseFile(directory *releaseDirectory) {
	directory.releaseFile = path.Join(directory.path, findYAMLEntries(directory.entries, "release")[0].Name)
	filePath, contentID := s.selectYAMLFile(directory.path, directory.entries, "release", &directory.errs)
	if filePath == "" {
		directory.parsed = &parsedReleaseFile{fieldIndex: &fieldIndex{isPartial: true}}
		return
	}
	directory.parsed = parseCached(s, "release/"+s.cluster, contentID, func() (*parsedReleaseFile, bool) {
		parsed := s.parseReleaseFile(filePath)
		return parsed, len(parsed.errs) == 0
	})
}

func (s *loadState) parseReleaseFile(filePath string) *parsedReleaseFile {
	parsed := &parsedReleaseFile{timeout: DefaultTimeout}
	decoder, mapping := s.decodeFile(filePath, encryptionForbidden, &parsed.ReleaseFile)
	parsed.fieldIndex = decoder.fieldIndex
	parsed.allValuesPaths = slices.Clone(parsed.Values)
	parsed.hasChartOnAnyCluster = parsed.Chart != ""
	for override := range maps.Values(parsed.Clusters) {
		parsed.allValuesPaths = append(parsed.allValuesPaths, override.Values...)
		parsed.hasChartOnAnyCluster = parsed.hasChartOnAnyCluster || override.Chart != ""
	}
	if override, ok := parsed.Clusters[s.cluster]; ok {
		// An override that changes the type of chart source does not inherit the fields that no longer apply.
		if isLocalChart(override.Chart) {
			parsed.Repo = ""
			parsed.Version = ""
		} else if strings.HasPrefix(override.Chart, "oci://") {
			parsed.Repo = ""
		}
		overrideNode := getChild(getChild(mapping, "clusters"), s.cluster)
		if overrideNode.Kind == yaml.MappingNode {
			decoder.decodeInto(overrideNode, &parsed.Settings)
		}
	}
	if parsed.hasField("only") && len(parsed.Only) == 0 && !parsed.fields["only"].hasDecodeError {
		parsed.addError("only", "the `only` field lists no cluster",
			"list at least one, remove the field to run on all clusters, or delete the directory to uninstall the release")
	}
	if parsed.Timeout != "" {
		parsed.timeout = parsed.parseDuration("timeout", parsed.Timeout)
	}
	parsed.parseChart()
	parsed.checkIgnoreRules()
	for i := range parsed.Patches {
		patchPath := joinItemPath("patches", i)
		parsed.Patches[i].Line = parsed.getLine(patchPath)
		parsed.checkPatch(parsed.Patches[i], patchPath)
	}
	return parsed
}

func (p *parsedReleaseFile) checkIgnoreRules() {
	for i, rule := range p.Drift.Ignore {
		rulePath := joinItemPath("drift/ignore", i)
		if rule.Kind == "" && rule.Name == "" && len(rule.Paths) == 0 {
			p.addErrorUnlessPartial(rulePath, "this drift.ignore rule is empty, so it would ignore all drift",
				"set its kind, name or paths, or set drift.mode to off")
		}
		for j, pointer := range rule.Paths {
			if !jsonPointerPattern.MatchString(pointer) {
				p.addError(joinItemPath(joinFieldPath(rulePath, "paths"), j), quote(pointer)+" is not a JSON pointer",
					"use a path such as /spec/replicas, and inside a key escape / as ~1 and ~ as ~0")
			}
		}
	}
}
