package bootstrap

import (
	"errors"
	"fmt"
	"maps"
	"time"

	"cairn.dev/cairn/agent"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/source/git"
)

var errImageRequired = errors.New("--image is required, because there is no public Cairn image; " +
	"run `make push IMAGE=...` to build one and push it to your registry")

// Request holds the arguments of `cairn bootstrap`. A setting that it omits keeps its installed value.
type Request struct {
	Config agent.Config
	// IsFlagSet reports whether the flag called name is on the command line, even with an empty value.
	IsFlagSet func(name string) bool
	// Values overrides the installed values of the agent's chart. Each top-level key is replaced, not merged.
	Values map[string]any
	// PodReadyTimeout is the time to wait for the agent's pods to become ready.
	PodReadyTimeout time.Duration
}

// getPassthroughFlags maps the name of each flag that is passed to the pod unchanged to its field in config.
func getPassthroughFlags(config *agent.Config) map[string]*string {
	return map[string]*string{
		"repo":      &config.Repo,
		"ref":       &config.Ref,
		"path":      &config.Path,
		"cluster":   &config.Cluster,
		"poll":      &config.Poll,
		"forge":     &config.Forge,
		"forge-url": &config.ForgeURL,
	}
}

// mergeConfig returns r.Config, with the value from installedValues for each flag that is not set.
func (r Request) mergeConfig(installedValues map[string]any) agent.Config {
	config := r.Config
	commitStatusesDisabled := r.IsFlagSet("forge-token-file") && config.ForgeTokenFile == ""
	// The forge is the git provider whose API receives commit statuses. If --forge and --forge-url kept their installed
	// values after a change of host, the new host's token would be sent to the old forge.
	installedRepo := kube.NestedString(installedValues, "flags", "repo")
	hostChanged := r.IsFlagSet("repo") && getHostname(config.Repo) != getHostname(installedRepo)
	for flag, field := range getPassthroughFlags(&config) {
		isForgeFlag := field == &config.Forge || field == &config.ForgeURL
		if r.IsFlagSet(flag) || (isForgeFlag && (commitStatusesDisabled || hostChanged)) {
			continue
		}
		if installedValue := kube.NestedString(installedValues, "flags", flag); installedValue != "" {
			*field = installedValue
		}
	}
	return config
}

// buildChartValues returns installedValues overridden by r.Values, with the pod's flags built from config.
func (r Request) buildChartValues(installedValues map[string]any, config agent.Config) map[string]any {
	config.Repo = git.RedactURL(config.Repo)
	config.Path = config.GetRootPath()
	flags := map[string]any{}
	for flag, field := range getPassthroughFlags(&config) {
		if *field != "" {
			flags[flag] = *field
		}
	}
	for _, credential := range listCredentials(&config) {
		if *credential.path != "" {
			flags[credential.flag] = credential.getMountPath()
		}
	}
	values := map[string]any{}
	maps.Copy(values, installedValues)
	maps.Copy(values, r.Values)
	values["flags"] = flags
	return values
}

// validateRepoURL returns an error unless config.Repo is a URL that a pod can fetch.
func validateRepoURL(config agent.Config) error {
	if config.Repo == "" {
		return fmt.Errorf("--repo is required to install a new agent in the namespace %s; "+
			"to update an existing agent, check --context and --namespace", config.Namespace)
	}
	address, err := git.ParseAddress(config.Repo)
	if err == nil && address.Scheme == "file" {
		return errors.New("--repo is a local path, which a pod cannot read; " +
			"push the repository to a git server, and pass its URL as https://host/path or git@host:path")
	}
	return err
}
