package preview

import (
	"fmt"
	"regexp"
	"strings"
)

const (
	// maxMarkdownBytes limits the size of a pull request comment. Bitbucket Server has the smallest limit of all git
	// providers, at 32,768 characters.
	maxMarkdownBytes = 32_000
	// maxLineBytes limits one line, and maxCodeBlockBytes limits the object diffs of one release. Both leave space for
	// other releases.
	maxLineBytes      = 600
	maxCodeBlockBytes = 12_000
	// footerBytes is reserved for the notice about truncation.
	footerBytes = 300
)

// sectionPriority determines which sections of a comment are kept. A lower value is kept first.
type sectionPriority int

const (
	priorityTitle sectionPriority = iota
	priorityError
	priorityWarning
	// priorityCluster also applies to warnings about CRDs, because one chart can add dozens of them.
	priorityCluster
	priorityRelease
	priorityReleaseNote
	priorityObjects
)

type markdownSection struct {
	text     string
	priority sectionPriority
}

// FormatMarkdown formats the diff as a pull request comment. If the comment is too long, it omits objects first, then
// releases, and warnings and validation errors last.
func (d *Diff) FormatMarkdown() string {
	sections := d.buildSections()
	isIncluded, isTruncated := selectSections(sections)
	var comment strings.Builder
	for i, section := range sections {
		if isIncluded[i] {
			comment.WriteString(section.text)
		}
	}
	if isTruncated {
		comment.WriteString("\n_This diff is truncated to fit in a comment. " +
			"Run `cairn diff` in a terminal to see all of it._\n")
	}
	return comment.String()
}

func (d *Diff) buildSections() []markdownSection {
	var sections []markdownSection
	addSection := func(priority sectionPriority, format string, args ...any) {
		sections = append(sections, markdownSection{fmt.Sprintf(format, args...), priority})
	}
	addSection(priorityTitle, "## Cairn: changes against %s\n\n%s\n\n", escapeMarkdown(d.Base), d.FormatSummary())
	for _, finding := range d.Errors {
		addSection(priorityError, "- :x: **error** on %s: %s\n",
			escapeMarkdown(formatList(finding.Clusters)), escapeMarkdown(finding.String()))
	}
	for _, cluster := range d.Clusters {
		for _, release := range cluster.Releases {
			for _, warning := range release.Warnings {
				priority := priorityWarning
				if warning.Category == WarningCRD {
					priority = priorityCluster
				}
				addSection(priority, "- :warning: **%s** in %s on %s: %s\n",
					warning.Category, escapeMarkdown(release.Name), escapeMarkdown(cluster.Name), escapeMarkdown(warning.Text))
			}
		}
	}
	for _, cluster := range d.Clusters {
		addSection(priorityCluster, "\n### %s\n", escapeMarkdown(cluster.Name))
		for _, note := range cluster.Notes {
			addSection(priorityCluster, "\n- %s\n", escapeMarkdown(note))
		}
		for _, release := range cluster.Releases {
			addSection(priorityRelease, "\n**%s** is %s\n", escapeMarkdown(release.Name), release.Action)
			for _, note := range release.Notes {
				addSection(priorityReleaseNote, "- %s\n", escapeMarkdown(note))
			}
			if len(release.Objects) > 0 {
				addSection(priorityObjects, "\n<details><summary>Objects: %d</summary>\n\n%s\n</details>\n",
					len(release.Objects), formatCodeBlock(release.Objects))
			}
		}
	}
	return sections
}

// selectSections chooses the sections that fit in a comment, in order of priority. After the first section that does
// not fit, it omits all remaining sections, which could otherwise appear under the wrong heading. The exception is
// priorityObjects: if one such section does not fit, a later one can still be included.
func selectSections(sections []markdownSection) (isIncluded []bool, isTruncated bool) {
	isIncluded = make([]bool, len(sections))
	freeBytes := maxMarkdownBytes - footerBytes
	for priority := priorityTitle; priority <= priorityObjects && !isTruncated; priority++ {
		for i, section := range sections {
			if section.priority != priority {
				continue
			}
			isIncluded[i] = len(section.text) <= freeBytes && (!isTruncated || priority == priorityObjects)
			if isIncluded[i] {
				freeBytes -= len(section.text)
			} else {
				isTruncated = true
			}
		}
	}
	return isIncluded, isTruncated
}

var backticksPattern = regexp.MustCompile("`+")

// formatCodeBlock returns objects in a code block whose fence is longer than any run of backticks inside it.
func formatCodeBlock(objects []ObjectDiff) string {
	var body strings.Builder
	omittedLineCount := 0
	for _, objectDiff := range objects {
		heading := fmt.Sprintf("# %s: %s", objectDiff.Action, escapeControlCharacters(objectDiff.Title))
		for _, line := range append([]string{heading}, objectDiff.Lines...) {
			if body.Len() < maxCodeBlockBytes {
				body.WriteString(truncateLine(line) + "\n")
			} else {
				omittedLineCount++
			}
		}
	}
	if omittedLineCount > 0 {
		fmt.Fprintf(&body, "# %d more lines are omitted; run cairn diff in a terminal to see them\n", omittedLineCount)
	}
	fence := "```"
	for _, backticks := range backticksPattern.FindAllString(body.String(), -1) {
		if len(backticks) >= len(fence) {
			fence = backticks + "`"
		}
	}
	return fence + "diff\n" + body.String() + fence + "\n"
}

func truncateLine(line string) string {
	if len(line) > maxLineBytes {
		return strings.ToValidUTF8(line[:maxLineBytes], "") + "…"
	}
	return line
}

const zeroWidthSpace = "&#8203;"

var (
	markupPattern = regexp.MustCompile("[\\\\`*_\\[\\]|~$]|^[-+#=/]")
	// Git providers expand mentions, references, links and emoji even if they are escaped, but not if a zero-width
	// space splits them.
	htmlAndLinkEscaper = strings.NewReplacer(
		"&", "&amp;", "<", "&lt;", ">", "&gt;",
		"@", "@"+zeroWidthSpace, "#", "#"+zeroWidthSpace, "!", "!"+zeroWidthSpace,
		"://", ":"+zeroWidthSpace+"//", "www.", "www"+zeroWidthSpace+".",
	)
	emojiPattern = regexp.MustCompile(`:([\w\\+-]+:)`)
)

// escapeMarkdown truncates text, and prevents it from being interpreted as Markdown or HTML.
func escapeMarkdown(text string) string {
	text = markupPattern.ReplaceAllString(truncateLine(escapeControlCharacters(text)), `\$0`)
	return emojiPattern.ReplaceAllString(htmlAndLinkEscaper.Replace(text), ":"+zeroWidthSpace+"$1")
}
