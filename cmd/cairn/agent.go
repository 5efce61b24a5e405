package main

import (
	"log/slog"
	"os"
	"runtime/debug"

	"github.com/spf13/cobra"

	"cairn.dev/cairn/agent"
	"cairn.dev/cairn/agent/render/chart/engine"
	"cairn.dev/cairn/cmd/cairn/internal/flags"
)

// agentGCPercent is the default for GOGC. The agent is I/O-bound, so more frequent garbage collection saves memory at
// little cost.
const agentGCPercent = 50

func newAgentCommand() *cobra.Command {
	var config agent.Config
	var cluster flags.Cluster
	cmd := &cobra.Command{
		Use:   "agent",
		Short: "Run the agent in the foreground",
		Long: `Run the agent in the foreground. It polls the git repository, deploys its releases and corrects drift.

The pods that "cairn bootstrap" installs run this command. It also runs outside a cluster, with a kubeconfig.`,
		Example: `  cairn agent --repo https://git.example.com/ops/platform.git --cluster prod --key-file ~/prod.agekey
  cairn agent --repo . --once`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			restConfig, err := cluster.LoadRESTConfig()
			if err != nil {
				return err
			}
			config.Namespace = cluster.Namespace
			logLevel.Set(slog.LevelInfo)
			if os.Getenv("GOGC") == "" {
				debug.SetGCPercent(agentGCPercent)
			}
			engine.MinimizeWorkerMemory()
			return agent.Run(cmd.Context(), config, restConfig, redactor)
		},
	}
	defaultListenAddress := "127.0.0.1:8080"
	if isInPod := os.Getenv("KUBERNETES_SERVICE_HOST") != ""; isInPod {
		defaultListenAddress = ":8080"
	}
	flags.AddAgentConfig(cmd, &config)
	cluster.AddFlags(cmd)
	cmd.Flags().StringVar(&config.Listen, "listen", defaultListenAddress,
		"`address` on which to serve /healthz, /readyz, /metrics and /webhook")
	cmd.Flags().BoolVar(&config.Once, "once", false,
		"reconcile the latest commit and exit, with status 0 only if it is Ready")
	return cmd
}
