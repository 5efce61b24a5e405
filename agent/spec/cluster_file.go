package spec

import (
	"maps"
	"path"
	"slices"
	"strings"
	"unicode"

	"cairn.dev/cairn/agent/source/tree"
	"cairn.dev/cairn/agent/spec/schedule"
)

// ListClusters returns the sorted names of the clusters that have a file in the clusters directory under rootDirectory.
// The result is nil only if that directory does not exist.
func ListClusters(fileTree *tree.Tree, rootDirectory string) ([]string, error) {
	rootDirectory = path.Join(".", rootDirectory)
	entries, err := fileTree.ReadDir(rootDirectory)
	if err != nil {
		return nil, err
	}
	if _, ok := tree.FindEntry(entries, clustersDirectory); !ok {
		return nil, nil
	}
	entries, err = fileTree.ReadDir(path.Join(rootDirectory, clustersDirectory))
	if err != nil {
		return nil, err
	}
	names := []string{}
	for _, entry := range entries {
		if name := getYAMLStem(entry.Name); name != "" && entry.Kind != tree.Dir {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

// parsedClusterFile is a cluster file, validated as far as is possible without other files.
type parsedClusterFile struct {
	ClusterFile
	*fieldIndex
	// windowSpans and freezeSpans have the same indexes as Windows and Freezes.
	windowSpans, freezeSpans []schedule.Span
}

// readClusterFile reads the file of s.cluster, which is required if the clusters directory exists.
func (s *loadState) readClusterFile() {
	directory := path.Join(s.root, clustersDirectory)
	var entries []tree.Entry
	var err error
	s.clusterNames, err = ListClusters(s.tree, s.root)
	if s.clusterNames != nil {
		entries, err = s.tree.ReadDir(directory)
	}
	switch {
	case err != nil:
		s.fatalErrors.addReadError(directory, err)
	case s.clusterNames == nil:
		s.checkMisnamedClustersDirectory()
	case !s.hasClusterFile(s.cluster):
		s.fatalErrors.add(path.Join(directory, s.cluster+".yaml"), 0,
			"the cluster "+quote(s.cluster)+" has no file in clusters/", s.suggestCluster(s.cluster))
	default:
		if filePath, contentID := s.selectYAMLFile(directory, entries, s.cluster, &s.fatalErrors); filePath != "" {
			s.applyClusterFile(filePath, s.parseClusterFile(filePath, contentID))
		}
	}
}

func (s *loadState) parseClusterFile(filePath, contentID string) *parsedClusterFile {
	return parseCached(s, "cluster", contentID, func() (*parsedClusterFile, bool) {
		parsed := &parsedClusterFile{}
		decoder, _ := s.decodeFile(filePath, encryptionOptional, &parsed.ClusterFile)
		parsed.fieldIndex = decoder.fieldIndex
		parsed.windowSpans = parsed.parseSpans("windows", parsed.Windows)
		parsed.freezeSpans = parsed.parseSpans("freezes", parsed.Freezes)
		parsed.checkAgent()
		return parsed, len(parsed.errs) == 0
	})
}

// checkMisnamedClustersDirectory reports a misspelling such as Clusters/, which would otherwise silently
// disable the cluster's variables and freezes.
func (s *loadState) checkMisnamedClustersDirectory() {
	rootEntries, _ := s.tree.ReadDir(s.root) // The tree has cached this listing, so it cannot fail.
	for _, entry := range rootEntries {
		isSimilarName := computeEditDistance(strings.ToLower(entry.Name), clustersDirectory) <= 1
		if !isSimilarName || isHidden(entry.Name) || slices.Contains(s.repo.Tiers, entry.Name) {
			continue
		}
		directory := path.Join(s.root, entry.Name)
		entries, err := s.tree.ReadDir(directory)
		if err != nil {
			continue
		}
		if strings.EqualFold(entry.Name, clustersDirectory) || len(findYAMLEntries(entries, s.cluster)) > 0 {
			s.fatalErrors.add(directory, 0, "Cairn does not read a directory with this name",
				`rename it to "clusters", or create a separate clusters directory`)
		}
	}
}

// hasClusterFile reports whether the named cluster has a file. Every cluster that the repository names
// needs one, because a misspelt name could not be detected otherwise.
func (s *loadState) hasClusterFile(name string) bool {
	_, ok := slices.BinarySearch(s.clusterNames, name)
	return ok
}

// suggestCluster returns the fix for a reference to a cluster that has no file.
func (s *loadState) suggestCluster(name string) string {
	fix := "create " + quote(clustersDirectory+"/"+name+".yaml") + ", which may be empty"
	if len(s.clusterNames) > 0 {
		fix += ", or use one of " + joinTruncated(s.clusterNames, ", ")
	} else {
		fix += ", and a file for every other cluster"
	}
	return s.suggestNameWithinLimit(name, s.clusterNames, fix)
}

// applyClusterFile adds the variables, agent settings, windows and freezes of parsed to the result.
func (s *loadState) applyClusterFile(filePath string, parsed *parsedClusterFile) {
	s.fatalErrors.addContentErrors(filePath, parsed.errs)
	// Both maps belong to cached parse results, so neither may be modified.
	variables := map[string]Var{}
	maps.Copy(variables, s.variables)
	maps.Copy(variables, parsed.Vars)
	s.variables = variables
	if parsed.Agent != nil && *parsed.Agent != (Agent{}) {
		s.repo.Agent = &Agent{parsed.Agent.Image, parsed.Agent.Replicas, filePath, parsed.getLine("agent")}
	}
	for i, window := range parsed.Windows {
		s.checkPeriodTiers(filePath, parsed, joinItemPath("windows", i), window)
		for _, calendar := range s.selectCalendars(window) {
			calendar.Windows = append(calendar.Windows, parsed.windowSpans[i])
		}
	}
	for i, freeze := range parsed.Freezes {
		s.checkPeriodTiers(filePath, parsed, joinItemPath("freezes", i), freeze)
		for _, calendar := range s.selectCalendars(freeze) {
			calendar.Freezes = append(calendar.Freezes, parsed.freezeSpans[i])
		}
	}
}

// checkPeriodTiers reports each tier of period that is not defined in cairn.yaml. s.repo.Tiers is nil if cairn.yaml is
// invalid, and nothing is reported then.
func (s *loadState) checkPeriodTiers(filePath string, parsed *parsedClusterFile, periodPath string, period Period) {
	for i, tier := range period.Tiers {
		if s.repo.Tiers == nil || slices.Contains(s.repo.Tiers, tier) || isMasked(tier) {
			continue
		}
		fieldPath := joinItemPath(joinFieldPath(periodPath, "tiers"), i)
		fix := "use one of " + joinTruncated(s.repo.Tiers, ", ")
		if !parsed.fields[fieldPath].isSecret {
			fix = suggestName(tier, s.repo.Tiers, fix)
		}
		s.fatalErrors.add(filePath, parsed.getLine(fieldPath),
			"unknown tier "+parsed.quoteValue(fieldPath, tier), fix)
	}
}

// selectCalendars returns the calendars of the tiers to which period applies. It returns none if isMaskedPeriod is
// true, because the period's zero Span would block every change.
func (s *loadState) selectCalendars(period Period) []*schedule.Calendar {
	var calendars []*schedule.Calendar
	for i, tier := range s.repo.Tiers {
		if !isMaskedPeriod(period) && (len(period.Tiers) == 0 || slices.Contains(period.Tiers, tier)) {
			calendars = append(calendars, &s.repo.Calendars[i])
		}
	}
	return calendars
}

// isMaskedPeriod reports whether period is masked: a field holds sops.Placeholder, because the file is encrypted and
// was loaded without keys. The schedule of such a period is unknown.
func isMaskedPeriod(period Period) bool {
	return isMasked(period.Cron) || isMasked(period.For) || isMasked(period.Timezone)
}

// parseSpans parses periods, which is the list under key: "windows" or "freezes". The span of an invalid or masked
// period is zero.
func (p *parsedClusterFile) parseSpans(key string, periods []Period) []schedule.Span {
	spans := make([]schedule.Span, len(periods))
	for i, period := range periods {
		spans[i] = p.parseSpan(joinItemPath(key, i), period)
	}
	return spans
}

func (p *parsedClusterFile) parseSpan(periodPath string, period Period) schedule.Span {
	if period.Cron == "" || period.For == "" {
		p.addErrorUnlessPartial(periodPath, describeField(periodPath)+" must set both cron and for",
			`write it as in {cron: "0 9 * * 1-4", for: 7h}`)
		return schedule.Span{}
	}
	if isMaskedPeriod(period) {
		return schedule.Span{}
	}
	duration := p.parseDuration(joinFieldPath(periodPath, "for"), period.For)
	if duration == 0 {
		return schedule.Span{}
	}
	span, err := schedule.NewSpan(period.Cron, duration, period.Timezone)
	if err == nil {
		return span
	}
	// The error quotes the fields, so it is replaced if any of them was encrypted.
	isSecretField := func(key string) bool { return p.fields[joinFieldPath(periodPath, key)].isSecret }
	if slices.ContainsFunc([]string{"cron", "for", "timezone"}, isSecretField) {
		p.addError(periodPath, "this encrypted schedule is invalid",
			"check its cron, for and timezone fields with `sops edit`")
	} else {
		p.addError(periodPath, err.Error(), "")
	}
	return span
}

func (p *parsedClusterFile) checkAgent() {
	if p.Agent == nil {
		return
	}
	image := p.Agent.Image
	if isMasked(image) {
		p.Agent.Image = ""
	} else if strings.ContainsFunc(image, unicode.IsSpace) || strings.Contains(image, "://") || strings.Contains(image, "${") {
		p.addError("agent/image", "agent.image is not a valid image reference",
			"use a reference such as registry.example.com/cairn:1.2.0")
	}
	if p.hasValue("agent/replicas") && p.Agent.Replicas < 1 {
		p.addErrorUnlessPartial("agent/replicas",
			"agent.replicas must be at least 1, because a stopped agent cannot scale itself up again", "set it to 1 or more")
	}
}
