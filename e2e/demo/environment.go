package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"filippo.io/age"
	corev1 "k8s.io/api/core/v1"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/e2e/cluster"
	"cairn.dev/cairn/e2e/gitserver"
	"cairn.dev/cairn/e2e/process"
)

const (
	exampleDir  = "examples/demo"
	secretsFile = "apps/shop/secrets.yaml"
	// agentUser is the agent's user name in the audit log.
	agentUser = "cairn"
	// podStartupTime is the simulated startup time of a pod. It makes the rollout order visible.
	podStartupTime = time.Second
)

var errAgentExited = errors.New("the agent exited unexpectedly")

// environment holds the cluster, the git repository and the agent of the demo. All its files are under the temporary
// directory dir.
type environment struct {
	dir     string
	cluster *cluster.Cluster
	client  *kube.Client
	// origin is the remote repository that the agent pulls from.
	origin *gitserver.Repo
	// password is the plaintext value in secretsFile.
	password       string
	agentStartTime time.Time
	// podReadyTimes maps each namespace to the time at which its most recent pod was allowed to become ready.
	podReadyTimes sync.Map
	cleanups      []func()
}

// getPath joins parts into a path under e.dir.
func (e *environment) getPath(parts ...string) string {
	return filepath.Join(e.dir, filepath.Join(parts...))
}

// setUp creates the environment and starts the agent. onAgentExit is called with errAgentExited when the agent exits.
func (e *environment) setUp(ctx context.Context, onAgentExit context.CancelCauseFunc) (err error) {
	if _, err := os.Stat(exampleDir); err != nil || os.Getenv("CAIRN") == "" {
		return errors.New("examples/demo or $CAIRN is missing: run `make demo` in the repository root")
	}
	if e.dir, err = os.MkdirTemp("", "cairn-demo-"); err != nil {
		return err
	}
	e.cleanups = append(e.cleanups, func() { _ = os.RemoveAll(e.dir) })
	steps := []func(context.Context) error{e.linkExecutables, e.startCluster, e.createRepository, e.writeEnvScript}
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return e.startAgent(onAgentExit)
}

func (e *environment) close() {
	for _, cleanup := range slices.Backward(e.cleanups) {
		cleanup()
	}
}

// linkExecutables creates a bin directory with symlinks to the executables that the demo and the user run.
func (e *environment) linkExecutables(context.Context) error {
	if err := os.Mkdir(e.getPath("bin"), 0o700); err != nil {
		return err
	}
	executables := map[string]string{"cairn": os.Getenv("CAIRN"), "kubectl": "kubectl", "helm": "helm", "sops": "sops"}
	for name, program := range executables {
		executablePath, err := exec.LookPath(program)
		if err != nil {
			return fmt.Errorf("%w: run the demo with `make demo`", err)
		}
		if executablePath, err = filepath.Abs(executablePath); err != nil {
			return err
		}
		if err := os.Symlink(executablePath, e.getPath("bin", name)); err != nil {
			return err
		}
	}
	return nil
}

func (e *environment) startCluster(ctx context.Context) (err error) {
	e.cluster, err = cluster.Start(ctx, cluster.Options{Dir: e.getPath("cluster"), NoFsync: true})
	if err != nil {
		return err
	}
	e.cleanups = append(e.cleanups, e.cluster.Stop)
	e.cluster.OnPod(func(pod *corev1.Pod) error {
		time.Sleep(podStartupTime)
		e.podReadyTimes.Store(pod.Namespace, time.Now())
		return nil
	})
	e.client, err = kube.NewClient(e.cluster.Config)
	return err
}

// createRepository pushes a copy of exampleDir to a new git server. It adds a random password, encrypted with a new
// age key.
func (e *environment) createRepository(ctx context.Context) error {
	server, err := gitserver.Start(e.getPath("git"), gitserver.Options{})
	if err != nil {
		return err
	}
	e.cleanups = append(e.cleanups, server.Close)
	if e.origin, err = server.NewRepo("demo"); err != nil {
		return err
	}
	key, err := age.GenerateHybridIdentity()
	if err != nil {
		return err
	}
	e.password = rand.Text()
	if err := errors.Join(
		os.CopyFS(e.getPath("repo"), os.DirFS(exampleDir)),
		e.writeFile("age.key", key.String()+"\n"),
		e.writeFile("repo/.sops.yaml", fmt.Sprintf("creation_rules:\n  - age: %s\n", key.Recipient())),
		e.writeFile("repo/"+secretsFile, "password: "+e.password+"\n"),
	); err != nil {
		return err
	}
	return e.runCommands(ctx,
		[]string{"sops", "encrypt", "--in-place", secretsFile},
		[]string{"git", "init", "--initial-branch=main"},
		[]string{"git", "config", "user.name", "Cairn demo"},
		[]string{"git", "config", "user.email", "demo@example.test"},
		[]string{"git", "remote", "add", "origin", e.origin.URL},
		[]string{"git", "add", "."},
		[]string{"git", "commit", "-m", "Describe the platform"},
		[]string{"git", "push", "--set-upstream", "origin", "main"},
	)
}

func (e *environment) writeFile(name, content string) error {
	return os.WriteFile(e.getPath(name), []byte(content), 0o600)
}

// writeEnvScript writes the script that a shell sources to use the demo's cluster, key and git clone.
func (e *environment) writeEnvScript(context.Context) error {
	script := fmt.Sprintf("export KUBECONFIG=%s KUBECACHEDIR=%s SOPS_AGE_KEY_FILE=%s PATH=%s:\"$PATH\"\ncd %s\n",
		quoteShellWord(e.cluster.Kubeconfig),
		quoteShellWord(e.getPath(".kube", "cache")),
		quoteShellWord(e.getPath("age.key")),
		quoteShellWord(e.getPath("bin")),
		quoteShellWord(e.getPath("repo")))
	return e.writeFile("env", script)
}

// safeShellWordPattern matches a word that needs no quoting in a shell.
var safeShellWordPattern = regexp.MustCompile(`^[\w./=-]+$`)

func quoteShellWord(word string) string {
	if safeShellWordPattern.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

// newCommand returns a command that runs program in the git clone, isolated from the user's configuration files.
func (e *environment) newCommand(ctx context.Context, program string, args ...string) *exec.Cmd {
	if program != "git" {
		program = e.getPath("bin", program)
	}
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = e.getPath("repo")
	cmd.Env = []string{"HOME=" + e.dir, "KUBECONFIG=" + e.cluster.Kubeconfig, "GIT_CONFIG_NOSYSTEM=1"}
	for _, name := range []string{"PATH", "TERM", "NO_COLOR", "TZ"} {
		if value, isSet := os.LookupEnv(name); isSet {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
	}
	return cmd
}

// runCommands runs commands in order, and stops at the first failure. Each is a program name and its arguments.
func (e *environment) runCommands(ctx context.Context, commands ...[]string) error {
	for _, argv := range commands {
		if output, err := e.newCommand(ctx, argv[0], argv[1:]...).CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w\n%s", strings.Join(argv, " "), err, output)
		}
	}
	return nil
}

func (e *environment) startAgent(onAgentExit context.CancelCauseFunc) error {
	kubeconfig, err := e.cluster.WriteKubeconfig(agentUser)
	if err != nil {
		return err
	}
	logFile, err := os.Create(e.getPath("agent.log"))
	if err != nil {
		return err
	}
	defer logFile.Close()
	ctx, killAgent := context.WithCancel(context.Background())
	agent := e.newCommand(ctx, "cairn", "agent", "--repo", e.origin.URL, "--cluster", "demo",
		"--key-file", e.getPath("age.key"),
		"--poll", "1s", "--kubeconfig", kubeconfig, "--listen", "127.0.0.1:0")
	agent.Stdout, agent.Stderr = logFile, logFile
	e.agentStartTime = time.Now()
	exited, err := process.Launch(agent)
	e.cleanups = append(e.cleanups, func() {
		killAgent()
		<-exited
	})
	if err == nil {
		go func() {
			<-exited
			onAgentExit(errAgentExited)
		}()
	}
	return err
}

// readAgentLog returns the agent's log, or an empty string if the agent has not started.
func (e *environment) readAgentLog() string {
	if e.agentStartTime.IsZero() {
		return ""
	}
	log, _ := os.ReadFile(e.getPath("agent.log"))
	return string(log)
}
