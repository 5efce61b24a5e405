package bootstrap

import (
	"context"
	"crypto/ed25519"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"

	"github.com/skeema/knownhosts"
	"golang.org/x/crypto/ssh"

	"cairn.dev/cairn/agent"
	"cairn.dev/cairn/agent/source/git"
)

const defaultSSHPort = "22"

func isSSHURL(repoURL string) bool {
	address, _ := git.ParseAddress(repoURL) // validateRepoURL reports an invalid URL.
	return address.Scheme == "ssh"
}

// ensureSSHCredentials obtains the host keys and generates the agent's private key, unless a flag or the Secret
// provides them.
func (s *agentSecrets) ensureSSHCredentials(ctx context.Context, config agent.Config, console Console) error {
	data := s.credentials.Data
	knownHostsDataKey := knownHostsDataKeyPrefix + formatHostForDataKey(config.Repo)
	if data[knownHostsDataKey] == nil {
		knownHosts, err := resolveKnownHosts(ctx, config.Repo, console)
		if err != nil {
			return err
		}
		data[knownHostsDataKey] = knownHosts
	}
	if config.SSHKeyFile != "" {
		return nil
	}
	if data[sshKeyDataKey] == nil {
		_, privateKey, _ := ed25519.GenerateKey(nil) // crypto/rand does not fail.
		pemBlock, err := ssh.MarshalPrivateKey(privateKey, "")
		if err != nil {
			return err
		}
		data[sshKeyDataKey] = pem.EncodeToMemory(pemBlock)
	}
	signer, err := ssh.ParsePrivateKey(data[sshKeyDataKey])
	if err != nil {
		return fmt.Errorf("the stored SSH key is invalid: %w; replace it with --ssh-key-file", err)
	}
	s.deployPublicKey = strings.TrimSpace(string(ssh.MarshalAuthorizedKey(signer.PublicKey()))) + " cairn-" + config.Cluster
	return nil
}

// resolveKnownHosts returns the known_hosts lines for the server of repoURL. It reads them from ~/.ssh/known_hosts.
// If that file has none, it prompts the user to confirm the key that the server presents.
func resolveKnownHosts(ctx context.Context, repoURL string, console Console) ([]byte, error) {
	scannedLine, fingerprint, err := git.ScanHostKey(ctx, repoURL)
	if err != nil {
		return nil, err
	}
	host, _, _ := strings.Cut(scannedLine, " ")
	if lines := readUserKnownHosts(host); lines != nil {
		return lines, nil
	}
	question := fmt.Sprintf("The host %s is not in known_hosts. Its key fingerprint is %s. "+
		"Does that match the fingerprint that your git provider publishes?", host, fingerprint)
	if !console.Confirm(ctx, question) {
		return nil, fmt.Errorf("the host key %s was not confirmed; "+
			"if it is correct, save this line in a file and pass that file as --known-hosts:\n%s", fingerprint, scannedLine)
	}
	return []byte(scannedLine + "\n"), nil
}

// readUserKnownHosts returns the lines for host in ~/.ssh/known_hosts, or nil if there are none or it is unreadable.
func readUserKnownHosts(host string) []byte {
	homeDir, err := os.UserHomeDir()
	if err != nil {
		return nil
	}
	database, err := knownhosts.NewDB(filepath.Join(homeDir, ".ssh", "known_hosts"))
	if err != nil {
		return nil
	}
	if _, _, err := net.SplitHostPort(host); err != nil {
		host = net.JoinHostPort(strings.Trim(host, "[]"), defaultSSHPort)
	}
	var lines []byte
	for _, key := range database.HostKeys(host) {
		if key.Cert {
			lines = append(lines, "@cert-authority "...)
		}
		lines = append(lines, knownhosts.Line([]string{host}, key.PublicKey)+"\n"...)
	}
	return lines
}
