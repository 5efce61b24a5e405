package fetch

import (
	"bytes"
	"strings"
)

const (
	// unknownColumn is the value of a column that has not been detected yet. Only top-level keys are in column 0.
	unknownColumn = 0
	// nonKeyIndicators start a flow mapping, an anchor, an alias, a tag or a comment.
	nonKeyIndicators = "{&*!#"
)

// indexFilter splits a YAML index by chart and drops the fields that indexEntry lacks, using only indentation.
// Indentation suffices because every line of a value is indented more than its key, even in multi-line text. The
// exception is a list item, which may start in the key's column.
type indexFilter struct {
	// repositoryIndex.entriesByChart is nil until the key "entries" is read.
	repositoryIndex
	isInEntries bool
	// chartName and chartText are the current chart and its filtered lines.
	chartName string
	chartText []byte
	// nameColumn, dashColumn and keyColumn are the columns of the chart names, of the dashes that start entries, and of
	// the keys of an entry. An entry whose keyColumn is unknownColumn is kept completely.
	nameColumn, dashColumn, keyColumn int
	isSkippingField                   bool
}

// addLine processes the next line of the index, and may modify line.
func (f *indexFilter) addLine(line []byte) {
	content := bytes.TrimLeft(line, " ")
	if len(bytes.TrimSpace(content)) == 0 || content[0] == '#' {
		return
	}
	column := len(line) - len(content)
	isItem := content[0] == '-' && (len(content) == 1 || content[1] == ' ')
	switch {
	case column == 0:
		if bytes.Contains(content, []byte(":")) {
			f.startTopLevelField(parseKey(content))
			return
		}
		// The line is not a key. Some encoders put a closing quote in column 0 if the string ends in a line break.
	case !f.isInEntries:
		return
	case !isItem && (f.nameColumn == unknownColumn || column == f.nameColumn):
		f.flushChart()
		f.chartName = parseKey(content)
		f.nameColumn = column
		f.startEntry(unknownColumn)
		_, line, _ = bytes.Cut(content, []byte(":"))
	case isItem && (f.dashColumn == unknownColumn || column == f.dashColumn):
		// The dash is written on a separate line, so that the first key can be dropped like any other.
		f.startEntry(column)
		f.appendLine(line[:column+1])
		line[column] = ' '
		content = bytes.TrimLeft(line, " ")
		if len(content) > 0 && !strings.ContainsRune(nonKeyIndicators, rune(content[0])) {
			f.keyColumn = len(line) - len(content)
			f.addLine(line)
			return
		}
	case !isItem && column == f.keyColumn:
		key := parseKey(content)
		f.isSkippingField = key != "version" && key != "digest" && key != "urls"
	}
	if !f.isSkippingField {
		f.appendLine(line)
	}
}

func (f *indexFilter) startTopLevelField(key string) {
	f.isInEntries = key == "entries"
	if f.isInEntries {
		f.entriesByChart = map[string][]byte{}
	}
}

func (f *indexFilter) startEntry(dashColumn int) {
	f.dashColumn = dashColumn
	f.keyColumn = unknownColumn
	f.isSkippingField = false
}

func (f *indexFilter) appendLine(line []byte) {
	f.chartText = append(append(f.chartText, line...), '\n')
}

// flushChart adds the current chart, if any, to the index.
func (f *indexFilter) flushChart() {
	if f.chartName != "" {
		f.addChart(f.chartName, f.chartText)
	}
	f.chartName = ""
	f.chartText = f.chartText[:0]
}

func parseKey(line []byte) string {
	key, _, _ := bytes.Cut(line, []byte(":"))
	return string(bytes.Trim(key, `"' `))
}
