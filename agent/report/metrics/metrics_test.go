package metrics

import (
	"encoding/json"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"sigs.k8s.io/yaml"

	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/agent/report"
)

// collectLabelNames returns the label names of each metric, after the events that create every series.
func collectLabelNames(t *testing.T) map[string][]string {
	registry := prometheus.NewRegistry()
	// In the agent, controller-runtime's registry has these two collectors.
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	sink := NewSink(registry)
	rolloutUpdated := report.RolloutUpdated{Releases: map[string]*v1alpha1.ReleaseStatus{}}
	rolloutUpdated.Sync.Phase = v1alpha1.Ready
	sink.Handle(rolloutUpdated)
	for _, action := range []v1alpha1.DriftAction{
		v1alpha1.DriftActionCorrected, v1alpha1.DriftActionBackoff, v1alpha1.DriftActionDetected,
	} {
		sink.Handle(report.DriftDetected{Release: "shop", Finding: v1alpha1.Drift{Action: action}})
	}
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	labelsByMetric := map[string][]string{}
	for _, family := range families {
		name := family.GetName()
		labels := []string{"job", "instance", "pod"} // Prometheus adds these labels.
		for _, label := range family.Metric[0].Label {
			labels = append(labels, label.GetName())
		}
		if family.Metric[0].Histogram != nil {
			name += "_bucket"
			labels = append(labels, "le")
		}
		labelsByMetric[name] = labels
	}
	return labelsByMetric
}

func readRepositoryFile(t *testing.T, path string) []byte {
	data, err := os.ReadFile("../../../" + path)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// loadMonitoringQueries returns each alert rule and dashboard query, followed by the templates that use its labels.
func loadMonitoringQueries(t *testing.T) (queries []string) {
	var alerts struct {
		Groups []struct {
			Rules []struct {
				Expr        string
				Annotations struct{ Summary, Description string }
			}
		}
	}
	var dashboard struct {
		Panels []struct {
			Targets []struct{ Expr, LegendFormat string }
		}
	}
	if err := yaml.Unmarshal(readRepositoryFile(t, "manifests/monitoring/alerts.yaml"), &alerts); err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal(readRepositoryFile(t, "manifests/monitoring/dashboard.json"), &dashboard); err != nil {
		t.Fatal(err)
	}
	for _, rule := range alerts.Groups[0].Rules {
		queries = append(queries, rule.Expr+" "+rule.Annotations.Summary+" "+rule.Annotations.Description)
	}
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, target.Expr+" "+target.LegendFormat)
		}
	}
	return queries
}

func TestAlertsAndDashboardUseExistingMetricsAndLabels(t *testing.T) {
	metricPattern := regexp.MustCompile(`\b(cairn|process|go)_\w+`)
	// A label appears as $labels.name in an alert, {{name}} in a legend, name="..." in a selector, or in by or without.
	labelPattern := regexp.MustCompile(`\$labels\.(\w+)|\{\{(\w+)\}\}|(\w+)=~?"|(?:by|without) \(([^)]*)\)`)
	phasePattern := regexp.MustCompile(`phase="(\w*)"`)
	labelsByMetric := collectLabelNames(t)
	isQueried := map[string]bool{}
	for _, query := range loadMonitoringQueries(t) {
		names := metricPattern.FindAllString(query, -1)
		if names == nil {
			t.Errorf("the query %s names no metric, expected at least one", query)
		}
		for _, name := range names {
			isQueried[name] = true
			if labelsByMetric[name] == nil {
				t.Errorf("a query uses %s, expected a metric that the agent exports", name)
				continue
			}
			for _, match := range labelPattern.FindAllStringSubmatch(query, -1) {
				for label := range strings.SplitSeq(strings.Join(match[1:], ""), ", ") {
					if !slices.Contains(labelsByMetric[name], label) {
						t.Errorf("a query of %s uses the label %s, expected one of %v", name, label, labelsByMetric[name])
					}
				}
			}
		}
		for _, match := range phasePattern.FindAllStringSubmatch(query, -1) {
			if !slices.Contains(allPhases, v1alpha1.Phase(match[1])) {
				t.Errorf("a query uses the phase %q, expected one of %v", match[1], allPhases)
			}
		}
	}
	for name := range labelsByMetric {
		if strings.HasPrefix(name, "cairn_") && !isQueried[name] {
			t.Errorf("no alert or panel queries %s, expected at least one", name)
		}
	}
}

func TestEveryMetricIsDocumented(t *testing.T) {
	manual := string(readRepositoryFile(t, "docs/operating.md"))
	for name := range collectLabelNames(t) {
		name = strings.TrimSuffix(name, "_bucket")
		if strings.HasPrefix(name, "cairn_") && !strings.Contains(manual, "`"+name+"`") {
			t.Errorf("docs/operating.md lacks %s", name)
		}
	}
}
