package flags

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"cairn.dev/cairn/agent/api/apiclient"
	"cairn.dev/cairn/agent/kube"
)

// Cluster holds the flags that select a cluster and the agent in it.
type Cluster struct {
	// Namespace is the agent's namespace.
	Namespace string

	kubeconfigPath string
	contextName    string
}

// AddFlags adds --kubeconfig, --context and --namespace to cmd.
func (c *Cluster) AddFlags(cmd *cobra.Command) {
	flagSet := cmd.Flags()
	flagSet.StringVar(&c.kubeconfigPath, "kubeconfig", "", "kubeconfig `file` (default: $KUBECONFIG or ~/.kube/config)")
	flagSet.StringVar(&c.contextName, "context", "", "kubeconfig context (default: the current context)")
	flagSet.StringVarP(&c.Namespace, "namespace", "n", "cairn-system", "namespace of the agent")
}

func (c *Cluster) newConfigLoader() clientcmd.ClientConfig {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = c.kubeconfigPath
	overrides := &clientcmd.ConfigOverrides{CurrentContext: c.contextName}
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides)
}

// LoadRESTConfig returns the client configuration of the selected cluster.
func (c *Cluster) LoadRESTConfig() (*rest.Config, error) {
	config, err := c.newConfigLoader().ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("no cluster is configured; set KUBECONFIG or --kubeconfig")
	}
	if err != nil {
		return nil, fmt.Errorf("cannot load the kubeconfig: %w; check KUBECONFIG, --kubeconfig and --context", err)
	}
	config.WarningHandlerWithContext = &warningLogger{}
	return config, nil
}

// NewClient returns a client for the selected cluster.
func (c *Cluster) NewClient() (*kube.Client, error) {
	config, err := c.LoadRESTConfig()
	if err != nil {
		return nil, err
	}
	return kube.NewClient(config)
}

// Describe returns a line with the kubeconfig context, config.Host and the namespace. Commands print it before
// they modify a cluster.
func (c *Cluster) Describe(config *rest.Config) string {
	kubeconfig, _ := c.newConfigLoader().RawConfig() // A pod has no kubeconfig.
	contextName := cmp.Or(c.contextName, kubeconfig.CurrentContext, "(none)")
	return fmt.Sprintf("Cluster: context %s at %s, namespace %s", contextName, config.Host, c.Namespace)
}

// CompleteReleaseName is a cobra.CompletionFunc that offers the names of the cluster's Release objects as the first
// argument.
func (c *Cluster) CompleteReleaseName(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
	client, err := c.NewClient()
	if err != nil || len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	var names []string
	query := kube.Query{Resource: apiclient.Releases, Namespace: c.Namespace}
	_, _ = client.MetadataOnly().List(cmd.Context(), query, func(release *unstructured.Unstructured) {
		names = append(names, release.GetName())
	})
	return names, cobra.ShellCompDirectiveNoFileComp
}

// warningLogger logs each distinct API server warning once. It omits warnings about unknown fields, because a field
// name may be derived from a secret. The release's status reports those warnings with such names masked.
type warningLogger struct {
	loggedWarnings sync.Map
}

func (l *warningLogger) HandleWarningHeaderWithContext(_ context.Context, _ int, _, warning string) {
	if strings.Contains(warning, "unknown field") {
		return
	}
	if _, alreadyLogged := l.loggedWarnings.LoadOrStore(warning, true); !alreadyLogged {
		slog.Warn("the API server returned a warning", "warning", warning)
	}
}
