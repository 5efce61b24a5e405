package fetch

import (
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"cairn.dev/cairn/agent/render/internal/charttest"
	"cairn.dev/cairn/e2e/chartserver"
)

func TestRotatedCredentialsAndCAsNeedNoRestart(t *testing.T) {
	for _, requireAuth := range []func(*chartserver.Server, string, string){
		(*chartserver.Server).RequireBasic, (*chartserver.Server).RequireBearer,
	} {
		runForEachProtocol(t, chartserver.StartTLS, func(t *testing.T, fixture protocolFixture) {
			server := fixture.server
			requireAuth(server, "me", "first:secret")
			charttest.AssertErrorContains(t, fixture.fetchVersion(t, NewFetcher(Options{}), "1.0.0"), "--ca-file")
			directory := charttest.Files{"ca": "invalid", "config": `{"credsStore": "desktop"}`}.WriteTempDir(t)
			options := Options{RegistryConfig: filepath.Join(directory, "config"), CAFile: filepath.Join(directory, "ca")}
			fetcher := NewFetcher(options)
			charttest.AssertErrorContains(t, fixture.fetchVersion(t, fetcher, "1.0.0"), "no PEM certificate")
			charttest.RequireNoError(t, os.WriteFile(options.CAFile, server.CACertPEM, 0o600))
			charttest.AssertErrorContains(t, fixture.fetchVersion(t, fetcher, "1.0.0"), "docker-credential-desktop")
			charttest.RequireNoError(t, os.WriteFile(options.RegistryConfig, server.DockerConfig("me", "first:secret"), 0o600))
			charttest.RequireNoError(t, fixture.fetchVersion(t, fetcher, "1.0.0"))

			requireAuth(server, "me", "second")
			publishChart(t, server, charttest.NewChart("app", "2.0.0", "x"))
			charttest.AssertErrorContains(t, fixture.fetchVersion(t, fetcher, "2.0.0"), "401", "check the credential", "!secret")
			charttest.RequireNoError(t, os.WriteFile(options.RegistryConfig, server.DockerConfig("me", "second"), 0o600))
			charttest.RequireNoError(t, fixture.fetchVersion(t, fetcher, "2.0.0"))
		})
	}
}

func TestACredentialIsSentOnlyToItsHost(t *testing.T) {
	runForEachProtocol(t, chartserver.Start, func(t *testing.T, fixture protocolFixture) {
		server := fixture.server
		redirectTarget := startServer(t, chartserver.Start, charttest.NewChart("app", "1.0.0", "x"))
		server.RequireBearer("me", "secret")
		options := Options{RegistryConfig: charttest.WriteTempFile(t, string(server.DockerConfig("me", "secret")))}
		server.InjectFault(chartserver.Fault{Path: fixture.archivePath, Redirect: redirectTarget.URL})
		charttest.RequireNoError(t, fixture.fetchVersion(t, NewFetcher(options), "1.0.0"))
		server.SetFile("index.yaml", []byte("entries:\n  app:\n  - {version: 1.0.0, urls: ['"+redirectTarget.URL+
			"/app-1.0.0.tgz']}\n"))
		charttest.RequireNoError(t, fixture.fetchVersion(t, NewFetcher(options), "1.0.0"))
		redirectTarget.RequireBasic("me", "secret")
		charttest.AssertErrorContains(t, fixture.fetchVersion(t, NewFetcher(options), "1.0.0"), "401")
		for _, request := range redirectTarget.ListRequests("") {
			if request.Authorization != "" {
				t.Errorf("the other host received %+v, expected no Authorization header", request)
			}
		}
	})
}

func TestCredentialsMatchTheExactHost(t *testing.T) {
	config, err := readDockerConfig(charttest.WriteTempFile(t, "\uFEFF"+`{"auths": {
		"charts.example": {"username": "a"}, "http://plain.example/path": {"username": "b"},
		"https://index.docker.io/v1/": {"auth": "Yzpk"}}}`))
	charttest.RequireNoError(t, err)
	for address, expectedUser := range map[string]string{
		"https://charts.example:443": "a", "https://sub.charts.example": "", "https://charts.example:8443": "",
		"http://charts.example": "", "http://plain.example/path/index.yaml": "b", "https://registry-1.docker.io": "c",
	} {
		location, _ := url.Parse(address)
		if credential, err := config.findCredential(location); err != nil || credential.Username != expectedUser {
			t.Errorf("%s: the user is %q (error %v), expected %q", address, credential.Username, err, expectedUser)
		}
	}
}

func TestCredentialsMatchTheLongestPathPrefix(t *testing.T) {
	config, err := readDockerConfig(charttest.WriteTempFile(t, `{"auths": {"x.example/team-a": {"username": "a"},
		"https://x.example/team-b/": {"username": "b"},
		"x.example/team-b/inner": {"username": "inner"},
		"y.example": {"username": "all"}, "y.example/z": {"username": "z"}}}`))
	charttest.RequireNoError(t, err)
	for address, expectedUser := range map[string]string{
		"x.example/team-a": "a", "x.example/team-b/index.yaml": "b",
		"x.example/team-b/inner/a.tgz": "inner", "x.example/team-ab": "",
		"x.example": "", "x.example/team-a/../c": "", "y.example/z/app": "z", "y.example/other": "all",
	} {
		location, _ := url.Parse("https://" + address)
		if credential, err := config.findCredential(location); err != nil || credential.Username != expectedUser {
			t.Errorf("%s: the user is %q (error %v), expected %q", address, credential.Username, err, expectedUser)
		}
	}
}

func TestARegistryGetsTheCredentialOfTheChartsPath(t *testing.T) {
	server := startServer(t, chartserver.Start, charttest.NewChart("app", "1.0.0", "x"))
	server.RequireBearer("me", "secret")
	scope := strings.TrimPrefix(server.OCIPrefix, "oci://")
	config := `{"auths": {"` + scope + `/another": {"username": "other"}, "` +
		scope + `/app": {"username": "me", "password": "secret"}}}`
	fetcher := NewFetcher(Options{RegistryConfig: charttest.WriteTempFile(t, config)})
	charttest.RequireNoError(t, fetchChart(t, fetcher, server.OCIPrefix, "app", "1.0.0"))
}

func TestIrregularRegistryConfigsAreParsedOrReportTheCause(t *testing.T) {
	server := startServer(t, chartserver.Start, charttest.NewChart("app", "1.0.0", "x"))
	server.RequireBasic("me", "secret")
	config := string(server.DockerConfig("me", "secret"))
	for text, expected := range map[string]string{
		"\uFEFF\r\n" + strings.ReplaceAll(config, " ", "\r\n\t") + "\r\n\r\n": "",
		string(server.DockerConfig("me", "secret\r\n")):                       "",
		strings.Replace(config, server.Host, server.URL+"/", 1):               "",
		"":                     "not a Docker config.json",
		"// secret\n" + config: "no comments",
		"{}":                   "add a credential for " + server.Host,
		strings.Replace(config, `"auth": "`, `"auth": "me:secret`, 1): "not user:password in base64",
	} {
		options := Options{RegistryConfig: charttest.WriteTempFile(t, text)}
		for _, repository := range []string{server.URL, server.OCIPrefix} {
			if err := fetchChart(t, NewFetcher(options), repository, "app", "1.0.0"); expected == "" {
				charttest.RequireNoError(t, err)
			} else {
				charttest.AssertErrorContains(t, err, expected, "!secret")
			}
		}
	}
}
