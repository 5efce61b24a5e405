package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"cairn.dev/cairn/agent"
	"cairn.dev/cairn/agent/controller/selfupgrade"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/secret/redact"
	"cairn.dev/cairn/agent/spec"
)

// restoreTimeout limits the writes that restore the previous configuration after a failed upgrade.
const restoreTimeout = 10 * time.Second

// Install runs the preflight checks, installs or upgrades the agent, and waits until its pods are ready.
// credentialsChanged is true if a Secret was modified. A running pod sees such a change only after the kubelet has
// refreshed its Secret volumes.
func Install(
	ctx context.Context, client *kube.Client, request Request, redactor *redact.Redactor, console Console,
) (credentialsChanged bool, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if err := checkClusterAdmin(ctx, client); err != nil {
		return false, err
	}
	release, err := openAgentRelease(ctx, client, request.Config.Namespace, redactor, console)
	if err != nil {
		return false, err
	}
	installedValues, err := release.engine.Store.LoadValues(ctx, release.id)
	if err != nil {
		return false, err
	}
	config := request.mergeConfig(installedValues)
	if err := validateRepoURL(config); err != nil {
		return false, err
	}
	if err := config.GetSourceRecord().Check(ctx, client); err != nil {
		return false, err
	}

	// The checks read credentials from files, as the pod does, so the stored credentials are copied to tempDir.
	tempDir, err := os.MkdirTemp("", "cairn-bootstrap-")
	if err != nil {
		return false, err
	}
	defer os.RemoveAll(tempDir)
	secrets, err := loadAgentSecrets(ctx, client, config.Namespace, tempDir)
	if err != nil {
		return false, err
	}
	if err := secrets.mergeCredentials(ctx, &config, request.IsFlagSet, console); err != nil {
		return false, err
	}
	// The forge is the git provider whose API receives commit statuses. Its token is stored per host.
	hadForgeToken := kube.NestedString(installedValues, "flags", "forge-token-file") != ""
	if hadForgeToken && config.ForgeTokenFile == "" && !request.IsFlagSet("forge-token-file") {
		return false, errors.New(`the stored forge token belongs to a different host; ` +
			`pass --forge-token-file again, or --forge-token-file="" to disable commit statuses`)
	}
	agentSpec, err := checkRepository(ctx, config, secrets, redactor, console)
	if err != nil {
		return false, err
	}

	values := request.buildChartValues(installedValues, config)
	isUpgrade := release.engine.Store.GetHistory(release.id).FindLastSuccessful() != nil
	flagImage := kube.NestedString(request.Values, "image")
	if flagImage != "" && agentSpec.Image != "" && flagImage != agentSpec.Image {
		console.PrintLine(fmt.Sprintf("%s sets the image %s, which takes precedence over --image.",
			agentSpec.File, agentSpec.Image))
		// Keep the installed image. completeChartValues or the running agent then applies agentSpec.Image.
		values["image"] = installedValues["image"]
	}
	if err := completeChartValues(values, agentSpec, isUpgrade); err != nil {
		return false, err
	}
	revision, err := release.prepareRevision(ctx, values, installedValues, agentSpec, request.PodReadyTimeout)
	if err != nil {
		return false, err
	}

	credentialsChanged, err = storeConfiguration(ctx, client, config, secrets, console)
	if err != nil {
		return false, err
	}
	if err := release.deployRevision(ctx, revision); err != nil {
		if isUpgrade && !revision.isUpToDate() {
			err = errors.Join(err, restoreConfiguration(ctx, client, config, installedValues, secrets))
		}
		return false, err
	}
	return credentialsChanged, secrets.pruneCredentials(ctx, config)
}

// completeChartValues applies agentSpec, the agent block of clusters/NAME.yaml, to the values of a first install. On
// an upgrade, the running agent applies that block itself. It returns errImageRequired if values has no image.
func completeChartValues(values map[string]any, agentSpec spec.Agent, isUpgrade bool) error {
	if !isUpgrade {
		selfupgrade.OverrideValues(values, agentSpec)
	}
	if strings.TrimSpace(kube.NestedString(values, "image")) == "" {
		return errImageRequired
	}
	return nil
}

// storeConfiguration writes the agent's Secrets and the source ConfigMap, which records the repository, path and
// cluster that the agent deploys.
func storeConfiguration(
	ctx context.Context, client *kube.Client, config agent.Config, secrets *agentSecrets, console Console,
) (credentialsChanged bool, err error) {
	credentialsChanged, err = secrets.storeModifiedSecrets(ctx)
	if err != nil {
		return false, err
	}
	if credentialsChanged {
		console.PrintLine("Stored the credentials.")
		refreshSecretVolumes(ctx, client, config.Namespace)
	}
	for _, line := range secrets.describeDecryptionKeys() {
		console.PrintLine(line)
	}
	// This ConfigMap lists the objects that an earlier teardown did not delete. The new agent may adopt them, so a
	// later teardown must not delete them on the basis of that list.
	if err := deleteRetainedConfigMap(ctx, client, config.Namespace); err != nil {
		return false, err
	}
	return credentialsChanged, config.GetSourceRecord().Store(ctx, client)
}

// restoreConfiguration reverts the credentials and the source ConfigMap after a failed upgrade, because the pods of
// the previous revision are still running. The writes are made even if ctx is canceled.
func restoreConfiguration(
	ctx context.Context, client *kube.Client, config agent.Config, installedValues map[string]any, secrets *agentSecrets,
) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), restoreTimeout)
	defer cancel()
	requestWithoutFlags := Request{Config: config, IsFlagSet: func(string) bool { return false }}
	previousConfig := requestWithoutFlags.mergeConfig(installedValues)
	return errors.Join(secrets.restoreCredentials(ctx), previousConfig.GetSourceRecord().Store(ctx, client))
}
