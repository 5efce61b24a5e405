package bootstrap

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path"
	"regexp"
	"strings"

	"cairn.dev/cairn/agent"
	"cairn.dev/cairn/agent/source/git"
	"cairn.dev/cairn/manifests"
)

// Data keys of the credentials Secret.
const (
	sshKeyDataKey           = "ssh-key"
	knownHostsDataKeyPrefix = "known-hosts."
)

// credential describes one command-line flag whose value is the path of a credential file.
type credential struct {
	// flag is the name of the flag, without the leading dashes.
	flag string
	// dataKey is the key of the file's content in the credentials Secret.
	dataKey string
	// path points to the flag's field in an agent.Config.
	path *string
}

// getMountPath returns the path of the credential's file in the agent's pod.
func (c credential) getMountPath() string { return path.Join(manifests.CredentialsDir, c.dataKey) }

func (c credential) isRequiredForSSH() bool {
	return c.flag == "ssh-key-file" || c.flag == "known-hosts"
}

// listCredentials returns the credential flags of config. The data key of a host-specific credential includes the
// host, so that neither old nor new pods send a token to the wrong server when the repository moves.
// The forge is the git provider, such as GitHub, whose API receives commit statuses.
func listCredentials(config *agent.Config) []credential {
	gitHost := formatHostForDataKey(config.Repo)
	forgeHost := formatHostForDataKey(cmp.Or(config.ForgeURL, config.Repo))
	return []credential{
		{"git-token-file", "git-token." + gitHost, &config.GitTokenFile},
		{"forge-token-file", "forge-token." + forgeHost, &config.ForgeTokenFile},
		{"known-hosts", knownHostsDataKeyPrefix + gitHost, &config.KnownHosts},
		{"ssh-key-file", sshKeyDataKey, &config.SSHKeyFile},
		{"ca-file", "ca", &config.CAFile},
		{"registry-config", "registry-config", &config.RegistryConfig},
		{"allowed-signers", "allowed-signers", &config.AllowedSigners},
		{"webhook-secret-file", "webhook-secret", &config.WebhookSecretFile},
	}
}

// getHostname returns the host of address without a port, so that it is the same for SSH and HTTPS.
func getHostname(address string) string {
	hostname, _, _ := strings.Cut(git.CanonicalizeURL(address), "/")
	return hostname
}

var invalidDataKeyCharacters = regexp.MustCompile(`[^a-z0-9.-]`)

// formatHostForDataKey returns the host and port of address in characters that a Secret's data key allows. It returns
// "" for a local path.
func formatHostForDataKey(address string) string {
	host := getHostname(address)
	if parsedURL, err := url.Parse(git.RedactURL(address)); err == nil && parsedURL.Host != "" {
		host = parsedURL.Host
	}
	return invalidDataKeyCharacters.ReplaceAllString(strings.ToLower(host), "_")
}

// readCredentialFile reads filePath, the value of flag. The error omits filePath, because the user may have passed the
// credential itself instead of a path.
func readCredentialFile(flag, filePath string) ([]byte, error) {
	data, err := os.ReadFile(filePath)
	if pathError, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, fmt.Errorf("--%s: %w; pass the path of a file, not the credential itself", flag, pathError.Err)
	}
	return data, err
}
