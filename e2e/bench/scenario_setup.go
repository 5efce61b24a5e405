package main

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"filippo.io/age"
	"github.com/getsops/sops/v3"
	"github.com/getsops/sops/v3/aes"
	sopsage "github.com/getsops/sops/v3/age"
	"github.com/getsops/sops/v3/config"
	sopsyaml "github.com/getsops/sops/v3/stores/yaml"
	"sigs.k8s.io/yaml"

	"cairn.dev/cairn/e2e/chartserver"
	"cairn.dev/cairn/e2e/cluster"
)

// indexBytesPerChart is the size of the repository index in the charts scenario, per chart in use.
const indexBytesPerChart = 150_000

func (r *trialRunner) getKeyFilePath() string { return filepath.Join(r.tempDir, "age.key") }

func (r *trialRunner) generateAgeKey(context.Context) (err error) {
	r.ageKey, err = age.GenerateX25519Identity() //nolint:staticcheck // Deprecated, but most users have this key type.
	if err != nil {
		return err
	}
	return os.WriteFile(r.getKeyFilePath(), []byte(r.ageKey.String()+"\n"), 0o600)
}

// generateEncryptedValues returns a SOPS-encrypted values file with random secrets and a new data key.
func (r *trialRunner) generateEncryptedValues() (string, error) {
	const aes256KeyBytes = 32
	dataKey := make([]byte, aes256KeyBytes)
	rand.Read(dataKey)
	recipient := &sopsage.MasterKey{Recipient: r.ageKey.Recipient().String()}
	if err := recipient.Encrypt(dataKey); err != nil {
		return "", err
	}
	tree := sops.Tree{
		Branches: sops.TreeBranches{{
			{Key: "password", Value: rand.Text()},
			{Key: "apiKey", Value: rand.Text()},
			{Key: "signingKey", Value: rand.Text()},
		}},
		Metadata: sops.Metadata{
			KeyGroups:         []sops.KeyGroup{{recipient}},
			LastModified:      time.Now().UTC(),
			UnencryptedSuffix: sops.DefaultUnencryptedSuffix,
			Version:           "3.13.3",
		},
	}
	mac, err := tree.Encrypt(dataKey, aes.NewCipher())
	if err != nil {
		return "", err
	}
	lastModified := tree.Metadata.LastModified.Format(time.RFC3339)
	tree.Metadata.MessageAuthenticationCode, err = aes.NewCipher().Encrypt(mac, dataKey, lastModified)
	if err != nil {
		return "", err
	}
	file, err := sopsyaml.NewStore(&config.YAMLStoreConfig{}).EmitEncryptedFile(tree)
	return string(file), err
}

// publishChartPerRelease publishes a copy of the chart for each release, and pads the index with unused charts.
func (r *trialRunner) publishChartPerRelease(ctx context.Context) error {
	files := map[string]string{}
	chartFS := os.DirFS(r.chartDir)
	err := fs.WalkDir(chartFS, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := fs.ReadFile(chartFS, name)
		files[name] = string(content)
		return err
	})
	if err != nil {
		return err
	}
	nameLine := regexp.MustCompile(`(?m)^name:.*$`)
	for i, release := range r.releases {
		release.chart = fmt.Sprint(r.chartMetadata.Name, "-", i)
		files["Chart.yaml"] = nameLine.ReplaceAllString(files["Chart.yaml"], "name: "+release.chart)
		if _, err := r.chartServer.Add(chartserver.PackageChart(files)); err != nil {
			return err
		}
	}
	originalIndex, err := sendRequest(ctx, http.MethodGet, r.chartServer.URL+"/index.yaml")
	// The unused charts come first, so that a parser cannot stop early.
	header, entries, _ := strings.Cut(originalIndex, "entries:\n")
	index := []byte(header + "entries:\n")
	const versionsPerChart = 100
	for i := 0; len(index) < r.Size*indexBytesPerChart; i++ {
		chartNumber, minorVersion := i/versionsPerChart, i%versionsPerChart
		if minorVersion == 0 {
			index = fmt.Appendf(index, "  other-%d:\n", chartNumber)
		}
		index = fmt.Appendf(index, `  - apiVersion: v2
    appVersion: 2.%[2]d.0
    created: "2025-03-04T05:06:07Z"
    description: One of the many charts in this repository that no release uses
    digest: %[3]x
    keywords:
    - database
    - cache
    maintainers:
    - name: Charts
      url: https://example.test/charts
    name: other-%[1]d
    urls:
    - other-%[1]d-1.%[2]d.0.tgz
    version: 1.%[2]d.0
`, chartNumber, minorVersion, sha256.Sum256(fmt.Append(nil, i)))
	}
	r.chartServer.SetFile("index.yaml", append(index, entries...))
	return err
}

// generateGitHistory commits r.Size files of 1 kB that belong to no release, and repacks the repository as a git
// hosting service would.
func (r *trialRunner) generateGitHistory(ctx context.Context) error {
	const (
		filesPerCommit      = 10
		linesPerFile        = 16
		filesPerDirectory   = 25
		subdirectoryCount   = 40 // per top-level directory
		firstCommitUnixTime = 1_700_000_000
	)
	var stream strings.Builder // the input of git fast-import
	for i := range r.Size {
		if i%filesPerCommit == 0 {
			fmt.Fprintf(&stream,
				"commit refs/heads/main\ncommitter Cairn <cairn@example.test> %d +0000\ndata 9\nAdd code\n",
				firstCommitUnixTime+i)
		}
		var content strings.Builder
		for range linesPerFile {
			fmt.Fprintf(&content, "const setting%s = %q\n", rand.Text()[:18], rand.Text())
		}
		directoryIndex := i / filesPerDirectory
		fmt.Fprintf(&stream, "M 100644 inline src/%d/%d/%d.go\ndata %d\n%s\n",
			directoryIndex/subdirectoryCount, directoryIndex%subdirectoryCount, i, content.Len(), content.String())
	}
	_, err := r.runUntimedCommandWithInput(ctx, stream.String(),
		"git", "--git-dir", r.repo.Dir, "fast-import", "--quiet")
	if err != nil {
		return err
	}
	_, err = r.repo.RunGit("repack", "-a", "-d", "--quiet")
	return err
}

// configureSlowPods sets the values for one replica that becomes ready after r.podDelay. The keys apply to the
// built-in chart and to the podinfo chart.
func (r *trialRunner) configureSlowPods(context.Context) error {
	var values map[string]any
	if err := yaml.Unmarshal([]byte(r.valuesTemplate), &values); err != nil {
		return err
	}
	values["replicaCount"] = 1
	values["podAnnotations"] = map[string]string{cluster.DelayAnnotation: r.podDelay.String()}
	text, err := yaml.Marshal(values)
	r.valuesTemplate = string(text)
	return err
}
