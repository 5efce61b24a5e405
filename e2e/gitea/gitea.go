// Package gitea runs a Gitea server with one user on loopback, for tests and screenshots.
package gitea

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"cairn.dev/cairn/e2e/process"
)

// User is the name of the only Gitea user, which owns every repository.
const User = "ops"

const loopback = "127.0.0.1"

// configTemplate is the format of app.ini. Its arguments are the system user, the working directory, the HTTP port
// and the SSH port. It disables all features that access external hosts.
const configTemplate = `RUN_USER = %[1]s
WORK_PATH = %[2]s
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = %[3]s
DOMAIN = 127.0.0.1
ROOT_URL = http://127.0.0.1:%[3]s/
LOCAL_ROOT_URL = http://127.0.0.1:%[3]s/
OFFLINE_MODE = true
START_SSH_SERVER = true
BUILTIN_SSH_SERVER_USER = git
SSH_LISTEN_HOST = 127.0.0.1
SSH_PORT = %[4]s
SSH_SERVER_HOST_KEYS = %[2]s/host_key
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 20000
[security]
INSTALL_LOCK = true
[service]
DISABLE_REGISTRATION = true
[webhook]
ALLOWED_HOST_LIST = loopback
[picture]
DISABLE_GRAVATAR = true
ENABLE_FEDERATED_AVATAR = false
[cron.update_checker]
ENABLED = false
[actions]
ENABLED = false
[log]
LEVEL = Warn
`

// Server is a running Gitea.
type Server struct {
	// URL is the base URL, without a trailing slash.
	URL string
	// Password is the password of User. Token is an access token of User whose only scope is write:repository.
	Password, Token string
	// KnownHosts is a known_hosts line for Gitea's SSH server.
	KnownHosts string

	dir, sshAddress string
	process         *process.Process
}

// Start runs the gitea executable from PATH in a temporary directory, and returns when it is ready. Gitea refuses to
// run as root, so if the caller is root it runs as the user nobody, which needs access to TMPDIR and git.
func Start(ctx context.Context) (_ *Server, err error) {
	s := &Server{Password: rand.Text()}
	if s.dir, err = os.MkdirTemp("", "cairn-gitea-"); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, s.Stop())
		}
	}()
	command, err := s.prepareCommand()
	if err != nil {
		return nil, err
	}
	command.Args = []string{"web"}
	if s.process, err = process.Start(command); err != nil {
		return nil, err
	}
	checkReady := func(ctx context.Context) error { return s.callAPI(ctx, http.MethodGet, "/version", nil, nil) }
	if err := s.process.WaitUntilReady(ctx, checkReady); err != nil {
		return nil, err
	}
	command.Args = []string{
		"admin", "user", "create", "--username", User, "--password", s.Password,
		"--email", User + "@example.test", "--must-change-password=false",
	}
	if err := process.Run(ctx, command); err != nil {
		return nil, err
	}
	if s.Token, err = s.NewToken(ctx, "write:repository"); err != nil {
		return nil, err
	}
	return s, nil
}

// Stop kills Gitea and removes its files.
func (s *Server) Stop() error {
	if s.process != nil {
		s.process.Kill()
	}
	return os.RemoveAll(s.dir)
}

// prepareCommand writes the configuration to s.dir, and returns the command that runs gitea there.
func (s *Server) prepareCommand() (process.Command, error) {
	command := process.Command{Dir: s.dir}
	executable, err := exec.LookPath("gitea")
	if err != nil {
		return command, fmt.Errorf("%w: run `make tools-gitea` and put bin/tools on PATH", err)
	}
	isRoot := os.Geteuid() == 0
	account, err := user.Current()
	if isRoot {
		account, err = user.Lookup("nobody")
	}
	if err != nil {
		return command, err
	}
	if err := s.writeConfig(account.Username); err != nil {
		return command, err
	}
	command.Name = executable
	command.Env = []string{
		"HOME=" + s.dir,
		"USER=" + account.Username,
		"GITEA_WORK_DIR=" + s.dir,
		"GITEA_CUSTOM=" + filepath.Join(s.dir, "custom"),
	}
	if !isRoot {
		return command, nil
	}
	// The executable may be in root's home directory, which other users cannot read.
	command.Name = filepath.Join(s.dir, "gitea")
	if err := copyExecutable(executable, command.Name); err != nil {
		return command, err
	}
	if command.User, err = strconv.Atoi(account.Uid); err != nil {
		return command, err
	}
	return command, filepath.WalkDir(s.dir, func(path string, _ fs.DirEntry, err error) error {
		return errors.Join(err, os.Chown(path, command.User, command.User))
	})
}

// writeConfig allocates the HTTP and SSH ports, and writes app.ini and the SSH host key. systemUser is the operating
// system user that runs Gitea.
func (s *Server) writeConfig(systemUser string) error {
	httpPort, err := process.FindFreePort(loopback)
	sshPort := httpPort
	for err == nil && sshPort == httpPort {
		sshPort, err = process.FindFreePort(loopback)
	}
	if err != nil {
		return err
	}
	privateKey, publicKey, err := generateSSHKey()
	if err != nil {
		return err
	}
	s.URL = "http://" + net.JoinHostPort(loopback, httpPort)
	s.sshAddress = net.JoinHostPort(loopback, sshPort)
	s.KnownHosts = knownhosts.Line([]string{s.sshAddress}, publicKey) + "\n"
	config := fmt.Appendf(nil, configTemplate, systemUser, s.dir, httpPort, sshPort)
	configDir := filepath.Join(s.dir, "custom", "conf")
	return errors.Join(os.MkdirAll(configDir, 0o700),
		os.WriteFile(filepath.Join(configDir, "app.ini"), config, 0o600),
		os.WriteFile(filepath.Join(s.dir, "host_key"), privateKey, 0o600))
}

// generateSSHKey returns a new Ed25519 key pair. privateKey is in PEM format.
func generateSSHKey() (privateKey []byte, publicKey ssh.PublicKey, err error) {
	rawPublicKey, rawPrivateKey, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, nil, err
	}
	block, err := ssh.MarshalPrivateKey(rawPrivateKey, "")
	if err != nil {
		return nil, nil, err
	}
	publicKey, err = ssh.NewPublicKey(rawPublicKey)
	return pem.EncodeToMemory(block), publicKey, err
}

func copyExecutable(sourcePath, targetPath string) error {
	source, err := os.Open(sourcePath)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := os.OpenFile(targetPath, os.O_CREATE|os.O_WRONLY, 0o700)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	return errors.Join(err, target.Close())
}
