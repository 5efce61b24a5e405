package bootstrap

import (
	"context"
	"fmt"
	"strings"

	"sigs.k8s.io/yaml"

	"cairn.dev/cairn/agent"
	"cairn.dev/cairn/agent/controller/selfupgrade"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/render/chart"
	"cairn.dev/cairn/agent/render/chart/engine"
	"cairn.dev/cairn/agent/secret/redact"
	"cairn.dev/cairn/manifests"
)

// Export returns the agent's manifests, preceded by comments that describe the Secrets to create. It accesses no
// cluster, network or credential file.
func Export(ctx context.Context, request Request) (string, error) {
	config := request.Config
	if err := validateRepoURL(config); err != nil {
		return "", err
	}
	// The credential files need not exist, so each path is replaced by ".". That path is never read, and only marks the
	// flag as set. An SSH repository always requires a private key and a known_hosts file.
	config.KeyFiles = nil
	for _, credential := range listCredentials(&config) {
		if *credential.path != "" || (isSSHURL(config.Repo) && credential.isRequiredForSSH()) {
			*credential.path = "."
		}
	}
	// Open is called only to validate the flags.
	if _, err := config.Open(redact.New()); err != nil {
		return "", err
	}
	values := request.buildChartValues(nil, config)
	if config.SwitchSource {
		// Install does not run, so the pod must update the ConfigMap that records its repository, path and cluster.
		values["flags"].(map[string]any)["switch-source"] = "true"
	}
	if kube.NestedString(values, "image") == "" {
		return "", errImageRequired
	}
	manifest, err := renderAgentChart(ctx, config.Namespace, values)
	if err != nil {
		return "", err
	}
	namespaceYAML, err := yaml.Marshal(newNamespace(config.Namespace).Object)
	if err != nil {
		return "", err
	}
	return describeRequiredSecrets(config) + string(namespaceYAML) + manifest, nil
}

func renderAgentChart(ctx context.Context, namespace string, values map[string]any) (string, error) {
	charts := chart.NewStore(chart.Options{})
	source, err := selfupgrade.GetChartSource(charts)
	if err != nil {
		return "", err
	}
	agentChart, err := charts.Load(ctx, source)
	if err != nil {
		return "", err
	}
	renderRequest := engine.Request{Name: selfupgrade.ReleaseName, Namespace: namespace, Values: values}
	rendered, err := charts.Render(ctx, agentChart, renderRequest)
	if err != nil {
		return "", wrapRenderError(err)
	}
	return rendered.Manifest, nil
}

// describeRequiredSecrets returns YAML comments that give the Secret and the data key of each credential in config.
func describeRequiredSecrets(config agent.Config) string {
	var comments strings.Builder
	fmt.Fprintf(&comments, "# Store the decryption keys in the Secret %s/%s, under any key names.\n",
		config.Namespace, manifests.KeysSecret)
	for _, credential := range listCredentials(&config) {
		if *credential.path != "" {
			fmt.Fprintf(&comments, "# Store the content of --%s in the Secret %s/%s, under the key %s\n",
				credential.flag, config.Namespace, manifests.CredentialsSecret, credential.dataKey)
		}
	}
	return comments.String()
}
