package flags

import (
	"github.com/spf13/cobra"

	"cairn.dev/cairn/agent"
)

// AddAgentConfig adds the flags that `cairn agent` and `cairn bootstrap` share to cmd, and binds them to config.
func AddAgentConfig(cmd *cobra.Command, config *agent.Config) {
	flagSet := cmd.Flags()
	flagSet.StringVar(&config.Repo, "repo", "",
		"HTTP(S) or SSH `URL` of the git repository; \"cairn agent\" also accepts a local path")
	flagSet.StringVar(&config.Ref, "ref", "",
		"branch or tag to deploy (default: the repository's default branch)")
	flagSet.StringVar(&config.Path, "path", ".",
		"`directory` in the repository that contains cairn.yaml")
	flagSet.StringVar(&config.Cluster, "cluster", "default",
		"`name` of this cluster in the repository, as in clusters/NAME.yaml")
	flagSet.StringVar(&config.Poll, "poll", "15s",
		"`schedule` for polling the repository: an interval or a cron expression")
	flagSet.StringArrayVar(&config.KeyFiles, "key-file", nil,
		"`file` with a SOPS decryption key: an age identity or an armored OpenPGP key (repeatable)")
	flagSet.StringVar(&config.GitTokenFile, "git-token-file", "",
		"`file` with a token, or user:token, for git over HTTP(S)")
	flagSet.StringVar(&config.SSHKeyFile, "ssh-key-file", "",
		"private key `file` for git over SSH")
	flagSet.StringVar(&config.KnownHosts, "known-hosts", "",
		"known_hosts `file` for git over SSH (default: that of the current user)")
	flagSet.StringVar(&config.CAFile, "ca-file", "",
		"PEM `file` of CA certificates to trust for git, chart repositories and the git provider's API")
	flagSet.StringVar(&config.RegistryConfig, "registry-config", "", registryConfigUsage)
	flagSet.StringVar(&config.AllowedSigners, "allowed-signers", "",
		"`file` of OpenPGP or SSH public keys; only commits signed by one of them are deployed")
	flagSet.StringVar(&config.Forge, "forge", "",
		"git `provider` for commit statuses (default: detected from --repo); one of\n"+
			"github, gitlab, gitea, forgejo, bitbucket, bitbucket-server or azure")
	flagSet.StringVar(&config.ForgeURL, "forge-url", "",
		"base `URL` of the git provider (default: derived from --repo)")
	flagSet.StringVar(&config.ForgeTokenFile, "forge-token-file", "",
		"`file` with a git provider API token or GitHub App credentials; enables commit statuses")
	flagSet.StringVar(&config.WebhookSecretFile, "webhook-secret-file", "",
		"`file` with the webhook secret; enables POST /webhook")
	flagSet.BoolVar(&config.SwitchSource, "switch-source", false,
		"allow --repo, --path or --cluster to differ from the values recorded in the cluster")
}
