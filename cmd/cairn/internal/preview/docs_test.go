package preview

import (
	"encoding/json"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestTheDocumentedRenovateRuleFindsChartVersions(t *testing.T) {
	_, text, _ := strings.Cut(string(must(os.ReadFile("../../../../docs/preview.md"))), "```json\n")
	var config struct {
		CustomManagers []struct{ MatchStrings []string }
	}
	if err := json.NewDecoder(strings.NewReader(text)).Decode(&config); err != nil {
		t.Fatal(err)
	}
	for file, expected := range map[string][]string{
		"# why\nchart: web\nrepo: https://charts.example.test # ours\nversion: \"1.10\"\n": {
			"web",
			"https://charts.example.test",
			"1.10",
		},
		"chart: oci://example.test/charts/web\nversion: 1.2.3\n": {"example.test/charts/web", "1.2.3"},
		"chart: ./chart\n": nil,
	} {
		var actual []string
		for _, manager := range config.CustomManagers {
			if match := regexp.MustCompile(manager.MatchStrings[0]).FindStringSubmatch(file); match != nil {
				actual = append(actual, match[1:]...)
			}
		}
		if !slices.Equal(actual, expected) {
			t.Errorf("%q: the matches are %q, expected %q", file, actual, expected)
		}
	}
}
