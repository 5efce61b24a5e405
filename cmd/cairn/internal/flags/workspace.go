package flags

import (
	"path/filepath"

	"github.com/spf13/cobra"

	"cairn.dev/cairn/agent"
	"cairn.dev/cairn/cmd/cairn/internal/preview"
)

const registryConfigUsage = "Docker config.json `file` with credentials for OCI registries and chart repositories"

// Workspace holds the flags that select a local repository directory and the clusters in it.
type Workspace struct {
	preview.Options
}

// AddFlags adds --dir and --cluster to cmd.
func (w *Workspace) AddFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&w.Directory, "dir", ".", "`directory` that contains cairn.yaml")
	cmd.Flags().StringVar(&w.Cluster, "cluster", "", "use only the cluster with this `name` (default: all clusters)")
	_ = cmd.MarkFlagDirname("dir")
	_ = cmd.RegisterFlagCompletionFunc("cluster", w.completeClusterName)
}

// AddRenderFlags adds the flags of the commands that render charts to cmd.
func (w *Workspace) AddRenderFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&w.KubeVersion, "kube-version", "",
		"Kubernetes `version` to render charts for (default: the same as \"helm template\")")
	cmd.Flags().StringVar(&w.Charts.RegistryConfig, "registry-config", "", registryConfigUsage)
	cmd.Flags().StringVar(&w.Charts.CAFile, "ca-file", "", "PEM `file` of CA certificates to trust for chart repositories")
}

// Open opens the selected directory. If there is no cache directory, charts are downloaded on every run.
func (w *Workspace) Open() (*preview.Workspace, error) {
	if cacheDir, err := agent.EnsureCacheDirectory(); err == nil {
		w.Charts.CacheDirectory = filepath.Join(cacheDir, "charts")
	}
	return preview.Open(w.Options)
}

// CompleteReleaseName is a cobra.CompletionFunc that offers the repository's release names as the first argument.
func (w *Workspace) CompleteReleaseName(_ *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return w.completeNames((*preview.Workspace).ListReleaseNames)
}

func (w *Workspace) completeClusterName(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	return w.completeNames((*preview.Workspace).ListClusters)
}

func (w *Workspace) completeNames(listNames func(*preview.Workspace) []string) ([]string, cobra.ShellCompDirective) {
	workspace, err := preview.Open(w.Options)
	if err != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return listNames(workspace), cobra.ShellCompDirectiveNoFileComp
}
