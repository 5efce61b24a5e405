package git

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/go-git/go-git/v5/plumbing/format/pktline"
	"github.com/skeema/knownhosts"
	"golang.org/x/crypto/ssh"

	"cairn.dev/cairn/agent/secret/credentials"
)

// maxServerMessageSize limits the bytes of the server's standard error that an error message quotes.
const maxServerMessageSize = 500

// sshTransport runs git-upload-pack on the server, over a new connection each time.
type sshTransport struct {
	address Address
	config  Config
	dialer  idleTimeoutDialer
}

func (t *sshTransport) close() {}

func (t *sshTransport) open(ctx context.Context) (exchange, error) {
	client, err := t.login(ctx)
	if err != nil {
		return exchange{}, err
	}
	session, err := client.NewSession()
	if err != nil {
		return exchange{}, newConnectionError(err)
	}
	stdin, stdinErr := session.StdinPipe()
	stdout, stdoutErr := session.StdoutPipe()
	stderr, stderrErr := session.StderrPipe()
	path := strings.TrimRight(t.address.path, "/") // Git providers treat a trailing slash as part of the name
	// As in git, ssh://host/~user/repo is relative to the home directory of user.
	if strings.HasPrefix(path, "/~") {
		path = path[1:]
	}
	command := "git-upload-pack '" + strings.ReplaceAll(path, "'", `'\''`) + "'"
	if err := errors.Join(stdinErr, stdoutErr, stderrErr, session.Start(command)); err != nil {
		return exchange{}, newConnectionError(err)
	}
	output := bufio.NewReader(stdout)
	if _, err := output.Peek(1); err != nil {
		// The login has succeeded, so a message in place of the refs is treated as denied access to the repository.
		if serverMessage, _ := io.ReadAll(io.LimitReader(stderr, maxServerMessageSize)); len(serverMessage) > 0 {
			return exchange{}, KeyRejectedError{fmt.Errorf("the server returned the error %q; check the URL, "+
				"and that the key in --ssh-key-file has read access to the repository",
				bytes.TrimSpace(serverMessage))}
		}
		return exchange{}, newTransientError("the connection was closed or timed out before the server listed any refs")
	}
	return exchange{
		advertisementReader: output,
		sendRequest: func(request []byte) (io.Reader, error) {
			if _, err := stdin.Write(request); err != nil {
				return nil, newConnectionError(err)
			}
			return output, nil
		},
		// Without the flush packet, the server logs each poll as a failed fetch.
		finish: func() { _, _ = stdin.Write(pktline.FlushPkt) },
	}, nil
}

func (t *sshTransport) login(ctx context.Context) (*ssh.Client, error) {
	keyPEM, err := credentials.ReadText("--ssh-key-file", t.config.SSHKeyFile)
	if err != nil {
		return nil, err
	}
	key, err := ssh.ParsePrivateKey(bytes.TrimSpace(keyPEM))
	if err != nil {
		return nil, fmt.Errorf("--ssh-key-file: %s must contain a private key with no passphrase: %w", t.config.SSHKeyFile, err)
	}
	hostKeys, err := loadKnownHosts(t.config.KnownHostsFile)
	if err != nil {
		return nil, err
	}
	host := t.address.getHostPort()
	// Without this list, the server may choose a host key type that the file does not contain.
	algorithms := hostKeys.HostKeyAlgorithms(host)
	if len(algorithms) == 0 {
		return nil, fmt.Errorf("no host key is known for %s; add the output of ssh-keyscan to the --known-hosts file",
			knownhosts.Normalize(host))
	}
	client, err := dialSSH(ctx, t.dialer, host, &ssh.ClientConfig{
		User:              cmp.Or(t.address.user, "git"),
		Auth:              []ssh.AuthMethod{ssh.PublicKeys(key)},
		HostKeyAlgorithms: algorithms,
		HostKeyCallback: func(name string, remote net.Addr, hostKey ssh.PublicKey) error {
			err := hostKeys.HostKeyCallback()(name, remote, hostKey)
			if err != nil {
				return hostKeyError{fmt.Errorf("the server's host key %s is not the one in the --known-hosts file; "+
					"if the server's operator confirms it, update the file: %w", ssh.FingerprintSHA256(hostKey), err)}
			}
			return nil
		},
	})
	if err != nil {
		return nil, wrapLoginError(err, key.PublicKey())
	}
	return client, nil
}

// KeyRejectedError means that the server rejected the client's SSH key, or denied it access to the repository.
type KeyRejectedError struct{ error }

// hostKeyError distinguishes a rejected host key from other handshake failures.
type hostKeyError struct{ error }

func wrapLoginError(err error, key ssh.PublicKey) error {
	if hostKeyErr, ok := errors.AsType[hostKeyError](err); ok {
		return hostKeyErr.error
	}
	if _, ok := errors.AsType[*ssh.AlgorithmNegotiationError](err); ok {
		return fmt.Errorf("the server may have no host key of the types in the --known-hosts file; "+
			"compare the file with the output of ssh-keyscan: %w", err)
	}
	if strings.Contains(err.Error(), "unable to authenticate") { // package ssh has no typed error for this failure
		return KeyRejectedError{fmt.Errorf("the server rejected the SSH key %s; "+
			"add the public key of --ssh-key-file to the repository as a deploy key",
			ssh.FingerprintSHA256(key))}
	}
	return newConnectionError(err)
}

// dialSSH opens an SSH connection, which is closed when ctx is cancelled.
func dialSSH(ctx context.Context, dialer idleTimeoutDialer, host string, config *ssh.ClientConfig) (*ssh.Client, error) {
	conn, err := dialer.dial(ctx, "tcp", host)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	sshConn, channels, requests, err := ssh.NewClientConn(conn, host, config)
	if err != nil {
		return nil, err
	}
	return ssh.NewClient(sshConn, channels, requests), nil
}

// loadKnownHosts reads file or, if file is empty, OpenSSH's default known_hosts files.
func loadKnownHosts(file string) (*knownhosts.HostKeyDB, error) {
	files := []string{file}
	if file == "" {
		files = []string{"/etc/ssh/ssh_known_hosts"}
		if home, err := os.UserHomeDir(); err == nil {
			files = append(files, filepath.Join(home, ".ssh", "known_hosts"))
		}
		files = slices.DeleteFunc(files, func(name string) bool { return !pathExists(name) })
	}
	for _, name := range files {
		// The library would parse a byte order mark as part of the first host name. It accepts only paths, so the mark
		// cannot be stripped. Host names are ASCII, so any other first byte is taken as a mark.
		if data, _ := os.ReadFile(name); len(data) > 0 && data[0] >= utf8.RuneSelf {
			return nil, fmt.Errorf("--known-hosts: %s starts with a byte order mark; save it as UTF-8 without one", name)
		}
	}
	hostKeys, err := knownhosts.NewDB(files...)
	if err != nil {
		return nil, fmt.Errorf("--known-hosts: %w", err)
	}
	return hostKeys, nil
}

// ScanHostKey returns an SSH server's host key as a known_hosts line without a newline, and its SHA-256 fingerprint.
// The key is not authenticated, so the user must confirm the fingerprint.
func ScanHostKey(ctx context.Context, url string) (knownHostsLine, fingerprint string, err error) {
	address, err := ParseAddress(url)
	if err != nil {
		return "", "", err
	}
	if address.Scheme != "ssh" {
		return "", "", fmt.Errorf("%s is not an SSH address, so it has no host key", RedactURL(url))
	}
	ctx, cancel := context.WithTimeout(ctx, sessionTimeout)
	defer cancel()
	hostKeys := make(chan ssh.PublicKey, 1)
	_, err = dialSSH(ctx, defaultDialer, address.getHostPort(), &ssh.ClientConfig{
		HostKeyAlgorithms: []string{
			ssh.KeyAlgoED25519, ssh.KeyAlgoECDSA256, ssh.KeyAlgoECDSA384, ssh.KeyAlgoECDSA521, ssh.KeyAlgoRSASHA512,
			ssh.KeyAlgoRSASHA256,
		},
		HostKeyCallback: func(_ string, _ net.Addr, key ssh.PublicKey) error {
			hostKeys <- key
			return errors.New("only scanning")
		},
	})
	select {
	case key := <-hostKeys:
		return knownhosts.Line([]string{address.getHostPort()}, key), ssh.FingerprintSHA256(key), nil
	default:
		return "", "", fmt.Errorf("reading the host key of %s: %w", address.getHostPort(), newConnectionError(err))
	}
}
