// Package manifests embeds the agent's own Helm chart.
package manifests

import (
	"embed"
	"path"

	"cairn.dev/cairn/agent/source/tree"
)

// These constants must match the chart's templates.
const (
	// ChartDir is the chart's directory in the embedded files.
	ChartDir = "cairn"
	// Deployment is the name of the agent's Deployment.
	Deployment = "cairn"
	// PodLabels is the label selector of the agent's pods.
	PodLabels = "app.kubernetes.io/name=cairn"

	// KeysSecret and CredentialsSecret name the Secrets that the pods mount. The chart does not create them, so no
	// Helm record contains them.
	KeysSecret        = "cairn-keys"
	CredentialsSecret = "cairn-credentials"
	// CredentialsDir is the mount path of CredentialsSecret.
	CredentialsDir = "/etc/cairn/credentials"

	// ImageVariable and UpgradeTimeoutVariable name the environment variables that hold the chart values image and
	// upgradeTimeout.
	ImageVariable          = "CAIRN_IMAGE"
	UpgradeTimeoutVariable = "CAIRN_UPGRADE_TIMEOUT"
)

//go:embed cairn
var embeddedFiles embed.FS

// NewChartTree returns the embedded files, which hold the agent's chart in ChartDir.
func NewChartTree() *tree.Tree { return tree.New(embeddedStore{}, ".") }

// embeddedStore is a tree.Store whose IDs are paths in embeddedFiles.
type embeddedStore struct{}

func (embeddedStore) List(id string) ([]tree.Entry, error) {
	directoryEntries, err := embeddedFiles.ReadDir(id)
	entries := make([]tree.Entry, len(directoryEntries))
	for i, entry := range directoryEntries {
		entries[i] = tree.Entry{Name: entry.Name(), ID: path.Join(id, entry.Name())}
		if entry.IsDir() {
			entries[i].Kind = tree.Dir
		}
	}
	return entries, err
}

func (embeddedStore) Read(id string) ([]byte, error) { return embeddedFiles.ReadFile(id) }
