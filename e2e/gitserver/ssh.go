package gitserver

import (
	"bytes"
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"
)

// SSH serves the repositories of a Server over SSH. It supports only fetch.
type SSH struct {
	// Addr is the host and port.
	Addr string
	// KeyFile is the path of an authorized private key.
	KeyFile string
	// KnownHostsFile is the path of a known_hosts file that lists all HostKeys.
	KnownHostsFile string
	// HostKeys are an Ed25519, an ECDSA and an RSA key. The RSA key signs only with SHA-2, as in OpenSSH.
	HostKeys []ssh.PublicKey

	server         *Server
	config         ssh.ServerConfig
	authorizedKeys sync.Map // the set of authorized public keys, in wire format
	stop           context.CancelFunc
	goroutines     sync.WaitGroup
}

// startSSHServer generates keys, and serves the repositories of server on a new loopback port.
func startSSHServer(server *Server) (*SSH, error) {
	dir, err := os.MkdirTemp(server.dir, "ssh-")
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	sshServer := &SSH{
		Addr:           listener.Addr().String(),
		KeyFile:        filepath.Join(dir, "id_ed25519"),
		KnownHostsFile: filepath.Join(dir, "known_hosts"),
		server:         server,
		stop:           stop,
	}
	if err := errors.Join(sshServer.generateHostKeys(), sshServer.generateClientKey()); err != nil {
		stop()
		return nil, err
	}
	sshServer.config.PublicKeyCallback = func(_ ssh.ConnMetadata, key ssh.PublicKey) (*ssh.Permissions, error) {
		if _, ok := sshServer.authorizedKeys.Load(string(key.Marshal())); !ok {
			return nil, errors.New("public key is not authorized")
		}
		return &ssh.Permissions{}, nil
	}
	sshServer.goroutines.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			sshServer.goroutines.Go(func() { sshServer.handleConnection(ctx, conn) })
		}
	})
	return sshServer, nil
}

// URL returns the repository's ssh:// address.
func (s *SSH) URL(repo *Repo) string { return "ssh://git@" + s.Addr + "/" + filepath.Base(repo.Dir) }

// Authorize adds key to the authorized keys, like a deploy key.
func (s *SSH) Authorize(key ssh.PublicKey) { s.authorizedKeys.Store(string(key.Marshal()), true) }

func (s *SSH) close() {
	s.stop()
	s.goroutines.Wait()
}

func (s *SSH) generateHostKeys() error {
	_, ed25519Key, ed25519Err := ed25519.GenerateKey(rand.Reader)
	ecdsaKey, ecdsaErr := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	rsaKey, rsaErr := rsa.GenerateKey(rand.Reader, 2048)
	if err := errors.Join(ed25519Err, ecdsaErr, rsaErr); err != nil {
		return err
	}
	var knownHosts bytes.Buffer
	for _, key := range []crypto.Signer{ed25519Key, ecdsaKey, rsaKey} {
		signer, err := ssh.NewSignerFromSigner(key)
		if err == nil && signer.PublicKey().Type() == ssh.KeyAlgoRSA {
			signer, err = ssh.NewSignerWithAlgorithms(signer.(ssh.AlgorithmSigner),
				[]string{ssh.KeyAlgoRSASHA512, ssh.KeyAlgoRSASHA256})
		}
		if err != nil {
			return err
		}
		s.config.AddHostKey(signer)
		s.HostKeys = append(s.HostKeys, signer.PublicKey())
		fmt.Fprintln(&knownHosts, knownhosts.Line([]string{s.Addr}, signer.PublicKey()))
	}
	return os.WriteFile(s.KnownHostsFile, knownHosts.Bytes(), 0o600)
}

func (s *SSH) generateClientKey() error {
	publicKey, privateKey, err := ed25519.GenerateKey(rand.Reader)
	if err != nil {
		return err
	}
	key, err := ssh.NewPublicKey(publicKey)
	if err != nil {
		return err
	}
	block, err := ssh.MarshalPrivateKey(privateKey, "")
	if err != nil {
		return err
	}
	s.Authorize(key)
	return os.WriteFile(s.KeyFile, pem.EncodeToMemory(block), 0o600)
}

func (s *SSH) handleConnection(ctx context.Context, conn net.Conn) {
	ctx, disconnect := context.WithCancel(ctx)
	defer disconnect()
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	_, channels, requests, err := ssh.NewServerConn(conn, &s.config)
	if err != nil {
		return
	}
	go ssh.DiscardRequests(requests)
	for newChannel := range channels {
		if channel, requests, err := newChannel.Accept(); err == nil {
			s.goroutines.Go(func() { s.handleSession(ctx, channel, requests) })
		}
	}
}

func (s *SSH) handleSession(ctx context.Context, channel ssh.Channel, requests <-chan *ssh.Request) {
	defer func() { _ = channel.Close() }()
	for req := range requests {
		var payload struct{ Command string }
		isExec := req.Type == "exec" && ssh.Unmarshal(req.Payload, &payload) == nil
		_ = req.Reply(isExec, nil)
		if !isExec {
			continue
		}
		var exit struct{ Status uint32 }
		if err := s.runUploadPack(ctx, channel, payload.Command); err != nil {
			_, _ = fmt.Fprintln(channel.Stderr(), err)
			exit.Status = 1
		}
		_, _ = channel.SendRequest("exit-status", false, ssh.Marshal(exit))
		return
	}
}

// runUploadPack serves a fetch on channel. command is the client's request, such as "git-upload-pack '/name.git'".
func (s *SSH) runUploadPack(ctx context.Context, channel ssh.Channel, command string) error {
	path, ok := strings.CutPrefix(command, "git-upload-pack ")
	repo := s.server.findRepo(strings.Trim(path, "'"))
	if !ok || repo == nil {
		return errors.New("repository not found")
	}
	if !repo.recordRequest("SSH " + command) {
		return nil
	}
	cmd := exec.CommandContext(ctx, repo.gitPath, "upload-pack", repo.Dir)
	cmd.Env = buildGitEnv()
	cmd.Stdout, cmd.Stderr = channel, channel.Stderr()
	// If the channel were cmd.Stdin, Run would block until the client closed it.
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	go func() {
		_, _ = io.Copy(stdin, channel)
		_ = stdin.Close()
	}()
	return cmd.Run()
}
