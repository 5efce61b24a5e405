package spec

import (
	"net/url"
	"regexp"
	"strings"
)

var (
	exactVersionPattern = regexp.MustCompile(`^v?\d+(\.\d+){0,2}(-[0-9A-Za-z.-]+)?(\+[0-9A-Za-z.-]+)?$`)
	chartNamePattern    = regexp.MustCompile(`^\w[\w.-]*$`)
	ociReferencePattern = regexp.MustCompile(`^oci://(?:[\w.-]+|\[[0-9A-Fa-f:]+\])(?::\d+)?(?:/[a-z0-9][a-z0-9._-]*)+$`)
	// ociTagOrDigestPattern matches a reference with a tag or a digest, but not one that only has a port.
	ociTagOrDigestPattern = regexp.MustCompile(`^oci://[^/]+/.*[:@]`)
	urlUserinfoPattern    = regexp.MustCompile(`^[^/]*//[^/]*@`)
)

// isLocalChart reports whether the value of the chart field is a path in the repository.
func isLocalChart(chart string) bool {
	firstElement, _, _ := strings.Cut(chart, "/")
	return chart != "" && (firstElement == "" || firstElement == "." || firstElement == "..")
}

// parseChart validates the fields chart, repo and version, and sets p.chart. Its errors never quote a URL,
// because an invalid one may contain a credential.
func (p *parsedReleaseFile) parseChart() {
	const credentialFix = "remove it, rotate it if it was pushed, and pass credentials to the agent with --registry-config"
	p.chart = Chart{Version: p.Version, Line: p.getLine("chart")}
	switch {
	case urlUserinfoPattern.MatchString(p.Repo):
		p.addError("repo", "the URL in repo contains a credential", credentialFix)
	case urlUserinfoPattern.MatchString(p.Chart):
		p.addError("chart", "the URL in chart contains a credential", credentialFix)
	case p.Chart == "":
		p.chart = Chart{}
		p.checkFieldsUnset(map[string]string{"repo": p.Repo, "version": p.Version},
			"chart is not set", "set chart")
		return
	case isLocalChart(p.Chart):
		p.chart = Chart{Path: p.Chart, Line: p.chart.Line}
		p.checkFieldsUnset(map[string]string{"repo": p.Repo, "version": p.Version},
			"the chart is a path in this repository", "set chart to a remote chart")
		return
	case strings.HasPrefix(p.Chart, "oci://"):
		p.chart.OCI = p.Chart
		p.checkFieldsUnset(map[string]string{"repo": p.Repo},
			"the chart is an oci:// reference", "set chart to only the chart's name")
		p.checkOCIReference()
	case !chartNamePattern.MatchString(p.Chart):
		p.addError("chart", "chart is not a chart name, an oci:// reference or a path",
			"set chart to only the name and repo to the Helm repository's URL, or start a path with ./ or /")
	default:
		p.chart.Repo = p.Repo
		p.chart.Name = p.Chart
		p.checkRepositoryURL()
	}
	p.checkChartVersion()
}

// checkFieldsUnset adds an error for each field in valuesByKey that is set. reason states why the fields do
// not apply, and alternativeFix how to make them apply.
func (p *parsedReleaseFile) checkFieldsUnset(valuesByKey map[string]string, reason, alternativeFix string) {
	for key, value := range valuesByKey {
		if value != "" {
			p.addErrorUnlessPartial(key, key+" has no effect, because "+reason, "remove it, or "+alternativeFix)
		}
	}
}

func (p *parsedReleaseFile) checkOCIReference() {
	if ociTagOrDigestPattern.MatchString(p.Chart) {
		p.addError("chart", "the oci:// reference in chart must not contain a tag or a digest",
			"remove it, and set the version field instead")
	} else if !ociReferencePattern.MatchString(p.Chart) {
		p.addError("chart", "chart is not a valid oci:// reference",
			"use a lowercase reference such as oci://registry.example.com/charts/app")
	}
}

func (p *parsedReleaseFile) checkRepositoryURL() {
	repositoryURL, err := url.Parse(p.Repo)
	switch {
	case p.Repo == "":
		p.addErrorUnlessPartial("chart", "the chart "+quote(p.Chart)+" has no repo",
			"set repo to the Helm repository's URL, or write ./"+p.Chart+" for a local directory")
	case err == nil && repositoryURL.Scheme == "oci":
		p.addError("repo", "repo must be an HTTP Helm repository, not an OCI registry",
			"remove it, and write the full reference as chart: oci://HOST/PATH/"+p.Chart)
	case err != nil || repositoryURL.Scheme != "http" && repositoryURL.Scheme != "https" || repositoryURL.Hostname() == "":
		p.addError("repo", "repo is not an http:// or https:// URL",
			"use the URL that you would pass to `helm repo add`")
	case repositoryURL.RawQuery != "" || repositoryURL.Fragment != "":
		p.addError("repo", "the URL in repo must not contain a query or a fragment",
			"remove it, and pass any credentials to the agent with --registry-config")
	}
}

func (p *parsedReleaseFile) checkChartVersion() {
	if p.Version != "" && !exactVersionPattern.MatchString(p.Version) {
		p.addError("version", "version is "+quote(p.Version)+", which is not an exact version",
			"pin a version such as 1.2.3, so that a commit always deploys the same chart")
	} else if p.Version == "" && len(p.errs) == 0 {
		// After another error, the chart may not be a remote chart at all, so a missing version is not reported.
		p.addErrorUnlessPartial("chart", "the chart has no version", "add an exact version, such as version: 1.2.3")
	}
}
