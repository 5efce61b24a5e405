package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"time"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/bootstrap"
	"cairn.dev/cairn/cmd/cairn/internal/commitwait"
	"cairn.dev/cairn/cmd/cairn/internal/flags"
	"cairn.dev/cairn/cmd/cairn/internal/terminal"
)

// maxPodReadyTimeout caps --timeout for the wait until the agent's pods are ready.
const maxPodReadyTimeout = 5 * time.Minute

func newBootstrapCommand() *cobra.Command {
	var cluster flags.Cluster
	var request bootstrap.Request
	var image, valuesFile string
	var export bool
	cmd := &cobra.Command{
		Use:   "bootstrap",
		Short: "Install or update the agent in a cluster",
		Long: `Install or update the agent in a cluster, then wait until the latest commit is deployed.

The command is safe to run again. An omitted flag keeps its installed value, and decryption keys are never
removed. To remove a credential, pass its flag with an empty value, such as --webhook-secret-file=""`,
		Example: `  cairn bootstrap --repo https://git.example.com/ops/platform.git --cluster prod \
    --key-file ~/prod.agekey --image registry.example.com/cairn:1.0.0
  cairn bootstrap --git-token-file ~/new-token   # rotate one credential`,
		Args: cobra.NoArgs,
	}
	flags.AddAgentConfig(cmd, &request.Config)
	cluster.AddFlags(cmd)
	cmd.Flags().StringVar(&image, "image", "",
		"container image of the agent; required on first install, unless clusters/NAME.yaml sets one")
	cmd.Flags().StringVar(&valuesFile, "values", "",
		"values `file` for the agent's Helm chart, to set resources or imagePullSecrets, for example")
	cmd.Flags().BoolVar(&export, "export", false,
		"print the agent's manifests, without Secrets, instead of installing them")
	timeout := flags.AddPositiveDuration(cmd, "timeout", 30*time.Minute,
		"time to wait for the agent's pods (at most 5m), and then for the commit")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		values, err := loadChartValues(valuesFile, image)
		if err != nil {
			return err
		}
		request.Values = values
		request.Config.Namespace = cluster.Namespace
		request.IsFlagSet = cmd.Flags().Changed
		request.PodReadyTimeout = min(*timeout, maxPodReadyTimeout)
		if export {
			return printAgentManifests(cmd, request)
		}
		console := terminal.NewConsole(cmd.InOrStdin(), cmd.OutOrStdout(), redactor)
		return installAgent(cmd.Context(), console, &cluster, request, *timeout)
	}
	return cmd
}

func printAgentManifests(cmd *cobra.Command, request bootstrap.Request) error {
	manifests, err := bootstrap.Export(cmd.Context(), request)
	if err != nil {
		return err
	}
	_, err = io.WriteString(cmd.OutOrStdout(), manifests)
	return err
}

// installAgent installs the agent, and then waits at most timeout for the result of the latest commit.
func installAgent(
	ctx context.Context, console *terminal.Console, cluster *flags.Cluster, request bootstrap.Request, timeout time.Duration,
) error {
	restConfig, err := cluster.LoadRESTConfig()
	if err != nil {
		return err
	}
	console.PrintLine(cluster.Describe(restConfig))
	client, err := kube.NewClient(restConfig)
	if err != nil {
		return err
	}
	credentialsChanged, err := bootstrap.Install(ctx, client, request, redactor, console)
	if err != nil {
		return err
	}
	ctx, cancel := commitwait.WithTimeout(ctx, timeout)
	defer cancel()
	console.PrintLine("The agent's pods are ready. Interrupting this command does not stop the rollout.")
	options := commitwait.Options{Client: client, Namespace: cluster.Namespace, Screen: console.Screen}
	return commitwait.WaitAfterInstall(ctx, options, credentialsChanged)
}

// loadChartValues returns the values in valuesFile, with the key "image" set to image. Either argument may be empty.
func loadChartValues(valuesFile, image string) (map[string]any, error) {
	var fileValues map[string]any
	if valuesFile != "" {
		data, err := os.ReadFile(valuesFile)
		if err != nil {
			return nil, fmt.Errorf("--values: %w", err)
		}
		if err := yaml.UnmarshalStrict(data, &fileValues); err != nil {
			return nil, fmt.Errorf("--values: the file must contain a YAML mapping, such as {replicas: 2}: %w", err)
		}
	}
	if _, hasFlags := fileValues["flags"]; hasFlags {
		return nil, errors.New("--values cannot set flags; pass them to `cairn bootstrap` directly")
	}
	values := map[string]any{}
	maps.Copy(values, fileValues)
	if image != "" {
		values["image"] = image
	}
	return values, nil
}
