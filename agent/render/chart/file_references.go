package chart

import (
	"bytes"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/gobwas/glob"
	helmchart "helm.sh/helm/v3/pkg/chart"

	"cairn.dev/cairn/agent/render/internal/helmtree"
)

var (
	// literalAccessPattern matches the text after "Files" if the file name or glob pattern is a string literal.
	literalAccessPattern = regexp.MustCompile(`^\.(Get|GetBytes|Lines|Glob)\s+"([^"\\]*)"`)
	// documentationPattern matches the files that document, package or test a chart.
	documentationPattern = regexp.MustCompile(`(?i)^((readme|license|changelog|owners)(\.txt)?|[^/]*\.md|\.helmignore|ci/.*)$`)
	tplCallPattern       = regexp.MustCompile(`\{\{[^}]*\btpl\b`)
)

// fileReferences is the set of files that templates can read through .Files. A chart and its subcharts share one set,
// because they can include each other's templates.
type fileReferences struct {
	// hasComputedName means that a use of .Files has no literal file name or valid pattern, so it can read any file.
	hasComputedName bool
	// hasIndirectAccess means that text outside the templates is executed, such as values that are passed to tpl. That
	// text is assumed to read any file except documentation.
	hasIndirectAccess bool
	names             []string
	patterns          []glob.Glob
}

// findFileReferences scans root and its subcharts for uses of .Files. hasIndirectAccess is the initial value of the
// field of that name, which a call to tpl also sets.
func findFileReferences(root *helmchart.Chart, hasIndirectAccess bool) *fileReferences {
	references := &fileReferences{hasIndirectAccess: hasIndirectAccess}
	members := helmtree.ListCharts(root)
	for _, member := range members {
		for _, file := range member.Templates {
			references.scanTemplate(file.Data)
			references.hasIndirectAccess = references.hasIndirectAccess || hasTplCall(file.Data)
		}
	}
	if !references.hasIndirectAccess {
		return references
	}
	for _, member := range members {
		references.scanValue(member.Values)
		for _, file := range member.Files {
			if isPossibleTplInput(file) {
				references.scanTemplate(file.Data)
			}
		}
	}
	return references
}

func hasTplCall(template []byte) bool {
	return bytes.Contains(template, []byte("tpl")) && tplCallPattern.Match(template)
}

// isPossibleTplInput reports whether a chart might pass file, which is outside templates/, to tpl.
func isPossibleTplInput(file *helmchart.File) bool {
	return !isCRD(file) && !documentationPattern.MatchString(file.Name) && bytes.Contains(file.Data, []byte("{{"))
}

func (r *fileReferences) scanValue(value any) {
	switch value := value.(type) {
	case string:
		if strings.Contains(value, "{{") {
			r.scanTemplate([]byte(value))
		}
	case []any:
		for _, item := range value {
			r.scanValue(item)
		}
	case map[string]any:
		for key, item := range value {
			r.scanValue(key)
			r.scanValue(item)
		}
	}
}

func (r *fileReferences) scanTemplate(template []byte) {
	const fieldName = "Files"
	for {
		index := bytes.Index(template, []byte(fieldName))
		if index < 0 {
			return
		}
		// The two forms of access are .Files and index . "Files".
		isFieldAccess := index > 0 && strings.ContainsRune(".\"`", rune(template[index-1]))
		template = template[index+len(fieldName):]
		if !isFieldAccess {
			continue
		}
		if match := literalAccessPattern.FindSubmatch(template); match != nil {
			r.addLiteralAccess(string(match[1]), string(match[2]))
		} else {
			r.hasComputedName = true
		}
	}
}

func (r *fileReferences) addLiteralAccess(method, argument string) {
	if method != "Glob" {
		r.names = append(r.names, path.Clean(argument))
		return
	}
	pattern, err := glob.Compile(argument, '/')
	if err != nil {
		r.hasComputedName = true // Helm's Glob matches all files if the pattern is malformed.
		return
	}
	r.patterns = append(r.patterns, pattern)
}

func (r *fileReferences) containsFile(name string) bool {
	return r.hasComputedName ||
		r.hasIndirectAccess && !documentationPattern.MatchString(name) ||
		slices.Contains(r.names, name) ||
		slices.ContainsFunc(r.patterns, func(pattern glob.Glob) bool { return pattern.Match(name) })
}
