package main

import (
	"cmp"
	"fmt"
	"html"
	"maps"
	"slices"
	"strings"
)

// String returns the label of the benchmark case in tables and charts.
func (c benchmarkCase) String() string {
	layoutLabels := map[string]string{
		layoutSingleNamespace:     "one namespace",
		layoutNamespacePerRelease: "a namespace each",
	}
	return fmt.Sprintf("%s, %d, %s", c.step, c.size, layoutLabels[c.layout])
}

// groupSections groups the benchmark cases into report sections, one per scenario and Helm chart, with the main
// scenario first.
func (s summary) groupSections() (groups [][]benchmarkCase) {
	getSectionKey := func(benchCase benchmarkCase) string {
		// Without its name, the main scenario has a key that starts with a space, and so sorts first.
		return strings.TrimPrefix(benchCase.scenario, "main") + " " + benchCase.chart
	}
	cases := slices.SortedFunc(maps.Keys(s), func(a, b benchmarkCase) int {
		steps := scenarios[a.scenario].steps
		return cmp.Or(cmp.Compare(getSectionKey(a), getSectionKey(b)), a.size-b.size, cmp.Compare(b.layout, a.layout),
			slices.Index(steps, a.step)-slices.Index(steps, b.step))
	})
	for i, benchCase := range cases {
		if i == 0 || getSectionKey(benchCase) != getSectionKey(cases[i-1]) {
			groups = append(groups, nil)
		}
		groups[len(groups)-1] = append(groups[len(groups)-1], benchCase)
	}
	return groups
}

// formatCell returns the median of metric for toolName and, for tools other than Cairn, its ratio to Cairn's.
func (s summary) formatCell(benchCase benchmarkCase, toolName, metric string) string {
	records := s[benchCase][toolName]
	value, ok := records.computeMedian(metric)
	if len(records) > 0 && records.countFailures() == len(records) {
		return "failed"
	}
	if !ok {
		return ""
	}
	if cairnValue, _ := s[benchCase]["cairn"].computeMedian(metric); cairnValue > 0 && toolName != "cairn" {
		return fmt.Sprintf("%s (%s×)", formatNumber(value), formatNumber(value/cairnValue))
	}
	return formatNumber(value)
}

func (s summary) formatRunCount(benchCase benchmarkCase, toolName string) string {
	records := s[benchCase][toolName]
	if failureCount := records.countFailures(); failureCount > 0 {
		return fmt.Sprintf("%d, and %d failed", len(records)-failureCount, failureCount)
	}
	if len(records) == 0 {
		return ""
	}
	return fmt.Sprint(len(records))
}

func (s summary) renderMarkdown() string {
	var out strings.Builder
	for _, cases := range s.groupSections() {
		s.writeSection(&out, cases)
	}
	return out.String()
}

// writeSection writes the tables of one section. With several tools, it writes one table per metric. With a single
// tool, it writes one table of all metrics.
func (s summary) writeSection(out *strings.Builder, cases []benchmarkCase) {
	var toolsWithResults, metricNames, footnotes []string
	for _, benchCase := range cases {
		for toolName, records := range s[benchCase] {
			toolsWithResults = append(toolsWithResults, toolName)
			for _, result := range records {
				metricNames = slices.AppendSeq(metricNames, maps.Keys(result.Metrics))
				footnotes = append(footnotes, "Hardware: "+result.Hardware,
					fmt.Sprintf("Build of %s: `%s`", toolName, result.Build))
				if result.Error != "" {
					message := strings.Join(strings.Fields(strings.ReplaceAll(result.Error, "`", "'")), " ")
					footnotes = append(footnotes, fmt.Sprintf("Failed: %s at %s: `%s`", toolName, benchCase, message))
				}
			}
		}
	}
	tools := slices.DeleteFunc(slices.Clone(toolNames), func(name string) bool {
		return !slices.Contains(toolsWithResults, name)
	})
	fmt.Fprintf(out, "## Scenario %s, chart %s\n\nValues are medians. The size is the number of %s.",
		cases[0].scenario, cases[0].chart, scenarios[cases[0].scenario].sizeUnit)
	if len(tools) == 1 {
		columns := append(sortMetricNames(metricNames), "Runs")
		writeTable(out, tools[0], cases, columns, func(benchCase benchmarkCase, metric string) string {
			if metric == "Runs" {
				return s.formatRunCount(benchCase, tools[0])
			}
			return s.formatCell(benchCase, tools[0], metric)
		})
	} else {
		out.WriteString(" The ratio to Cairn's value is in parentheses.")
		for _, metric := range sortMetricNames(metricNames) {
			writeTable(out, metric, cases, tools, func(benchCase benchmarkCase, toolName string) string {
				return s.formatCell(benchCase, toolName, metric)
			})
		}
		writeTable(out, "Runs", cases, tools, s.formatRunCount)
	}
	slices.Sort(footnotes)
	out.WriteString("\n\n- " + strings.Join(slices.Compact(footnotes), "\n- ") + "\n\n")
}

// writeTable writes a Markdown table. title is the header of the first column, which holds the row labels.
func writeTable(
	out *strings.Builder,
	title string,
	rows []benchmarkCase,
	columns []string,
	formatCell func(benchmarkCase, string) string,
) {
	fmt.Fprintf(out, "\n\n| %s | %s |\n| --- |%s",
		title, strings.Join(columns, " | "), strings.Repeat(" ---: |", len(columns)))
	for _, benchCase := range rows {
		fmt.Fprintf(out, "\n| %s |", benchCase)
		for _, column := range columns {
			fmt.Fprintf(out, " %s |", formatCell(benchCase, column))
		}
	}
}

var barColors = map[string]string{"cairn": "#1a7f64", "bare": "#b4bac1", "helmfile": "#d99a3d", "flux": "#5a82c9"}

// renderSVG draws, in two columns, a bar chart for each case of the main scenario that has results for Cairn and
// for Flux or helmfile. Each bar chart has its own scale.
func (s summary) renderSVG() string {
	const (
		columnCount = 2
		// All lengths are in pixels. A panel is the bar chart of one benchmark case.
		leftMargin          = 16
		headerHeight        = 40
		firstTitleY         = 56
		panelWidth          = 440
		panelHeight         = 116
		rowHeight           = 20
		toolNameWidth       = 64
		barTopAboveBaseline = 11
		maxBarWidth         = 240
		labelGap            = 6
	)
	var out strings.Builder
	panelCount := 0
	for _, benchCase := range slices.Concat(s.groupSections()...) {
		recordsByTool := s[benchCase]
		if benchCase.scenario != "main" || recordsByTool["cairn"] == nil ||
			(recordsByTool["flux"] == nil && recordsByTool["helmfile"] == nil) {
			continue
		}
		maxDuration := 0.001 // A positive minimum avoids a division by zero.
		for _, records := range recordsByTool {
			duration, _ := records.computeMedian(metricDuration)
			maxDuration = max(maxDuration, duration)
		}
		x := leftMargin + panelCount%columnCount*panelWidth
		y := firstTitleY + panelCount/columnCount*panelHeight
		title := html.EscapeString(benchCase.String() + ": " + benchCase.chart)
		fmt.Fprintf(&out, "<text x='%d' y='%d' font-weight='bold'>%s</text>\n", x, y, title)
		for _, toolName := range toolNames {
			records := recordsByTool[toolName]
			if records == nil {
				continue
			}
			duration, _ := records.computeMedian(metricDuration)
			barWidth := int(duration/maxDuration*maxBarWidth + 0.5)
			label := s.formatCell(benchCase, toolName, metricDuration)
			y += rowHeight
			fmt.Fprintf(&out, "<text x='%d' y='%d'>%s</text>", x, y, toolName)
			fmt.Fprintf(&out, "<rect x='%d' y='%d' width='%d' height='14' fill='%s'/>",
				x+toolNameWidth, y-barTopAboveBaseline, barWidth, barColors[toolName])
			fmt.Fprintf(&out, "<text x='%d' y='%d'>%s</text>\n", x+toolNameWidth+barWidth+labelGap, y, label)
		}
		panelCount++
	}
	panelRowCount := (panelCount + columnCount - 1) / columnCount
	return fmt.Sprintf(svgTemplate, leftMargin+columnCount*panelWidth, headerHeight+panelRowCount*panelHeight, &out)
}

// svgTemplate is the format of the SVG document. Its arguments are the width, the height and the bar charts.
const svgTemplate = `<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 %d %d' ` +
	`font-family='sans-serif' font-size='13' fill='#1f2328' role='img'>
<title>Seconds until ready</title><rect width='100%%' height='100%%' fill='white'/>
<text x='16' y='26' font-size='15'>Median seconds until ready, and the ratio to Cairn. Lower is better.</text>
%s</svg>
`
