// Package cluster runs a temporary Kubernetes control plane for tests, the demo and benchmarks. It consists of etcd,
// kube-apiserver and kube-controller-manager, and a simulator of the scheduler and the kubelet.
//
// No container runs. The simulator derives the status of a pod from its spec:
//
//   - an image containing "missing" stays in ImagePullBackOff;
//   - an image containing "crash" is in CrashLoopBackOff, or fails the pod when
//     its restartPolicy is Never;
//   - any other pod becomes ready, or succeeds when its restartPolicy is Never
//     or OnFailure, after its [DelayAnnotation] and the [Cluster.OnPod] callbacks.
//
// A DaemonSet pod is bound to its target node. On a node that is not Ready, pods neither start nor finish
// terminating.
package cluster

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"cairn.dev/cairn/e2e/process"
)

const (
	loopback = "127.0.0.1"
	// systemUser is the user of the controllers and the simulator. Its requests are excluded from the audit log.
	systemUser = "cluster-system"
)

// Options configures a cluster. The zero value is valid.
type Options struct {
	// Dir is the directory for the cluster's data, credentials and logs. Stop does not remove it. If Dir is empty, a
	// temporary directory is used, and Stop removes it.
	Dir string
	// NoFsync disables fsync in etcd. Benchmarks do not set it.
	NoFsync bool
	// Bind is the API server's IP address, for use inside a network namespace.
	// The default is 127.0.0.1.
	Bind string
	// NoSimulator disables the simulator, for use with a real scheduler and kubelet.
	NoSimulator bool
}

// Cluster is a running control plane. Its methods are safe for concurrent use.
type Cluster struct {
	// Config connects as the user "admin", with no client-side rate limit.
	Config *rest.Config
	// Kubeconfig is the path of a kubeconfig for the user "admin".
	Kubeconfig string
	// SystemKubeconfig is the path of a kubeconfig for additional components, such as a kubelet. Its user has admin
	// permissions and is excluded from the audit log.
	SystemKubeconfig string
	// Dir is the absolute path of the cluster's directory. Each program logs to NAME.log in it.
	Dir string

	opts          Options
	ca            *certificateAuthority
	servingCert   tls.Certificate
	apiPort       string
	etcdURL       string
	systemClient  *kubernetes.Clientset
	auditLog      auditLog
	podCallbacks  podCallbacks
	stopSimulator func()

	mu        sync.Mutex
	stopped   bool
	processes []*process.Process
	apiServer *process.Process

	etcd, controllerManager *process.Process
}

// Start starts a cluster from the executables in PATH, and returns when it can run workloads. ctx applies only to
// startup: the cluster runs until Stop is called.
func Start(ctx context.Context, opts Options) (*Cluster, error) {
	opts.Bind = cmp.Or(opts.Bind, loopback)
	if net.ParseIP(opts.Bind) == nil {
		return nil, fmt.Errorf("start cluster: Bind is %q, but must be an IP address", opts.Bind)
	}
	c := &Cluster{opts: opts, stopSimulator: func() {}}
	if err := c.startComponents(ctx, c.prepareDirectory, c.startEtcd); err != nil {
		c.Stop()
		return nil, fmt.Errorf("start cluster: %w", err)
	}
	return c, nil
}

// startComponents runs storageSteps, which must start etcd, and then starts the other components.
func (c *Cluster) startComponents(ctx context.Context, storageSteps ...func(context.Context) error) error {
	steps := append(storageSteps, c.StartAPIServer, c.startControllerManager)
	if !c.opts.NoSimulator {
		steps = append(steps, c.startSimulator)
	}
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

// prepareDirectory creates c.Dir and writes the audit policy and the credentials to it.
func (c *Cluster) prepareDirectory(context.Context) (err error) {
	dir := c.opts.Dir
	if dir == "" {
		if dir, err = os.MkdirTemp("", "cairn-cluster-"); err != nil {
			return err
		}
	}
	if c.Dir, err = filepath.Abs(dir); err != nil {
		return err
	}
	if _, err := os.Stat(c.getPath("etcd")); err == nil {
		return fmt.Errorf("%s already contains a cluster: remove it or choose another directory", c.Dir)
	}
	if err := os.MkdirAll(c.Dir, 0o700); err != nil {
		return err
	}
	if c.apiPort, err = process.FindFreePort(c.opts.Bind); err != nil {
		return err
	}
	c.auditLog.path = c.getPath("audit.log")
	return errors.Join(os.WriteFile(c.getPath("audit.yaml"), []byte(auditPolicy), 0o600), c.writeCredentials())
}

// Stop kills the cluster's processes and waits for them to exit. It is idempotent.
func (c *Cluster) Stop() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stopped {
		return
	}
	c.stopped = true
	c.stopSimulator()
	for _, child := range slices.Backward(c.processes) {
		child.Kill()
	}
	if c.opts.Dir == "" {
		_ = os.RemoveAll(c.Dir)
	}
}

// StartProgram starts an additional executable from PATH, such as kube-scheduler, in Dir. It runs until Stop is
// called, and inherits only PATH from the environment.
func (c *Cluster) StartProgram(name string, args ...string) error {
	_, err := c.startProcess(name, args...)
	return err
}

func (c *Cluster) startProcess(name string, args ...string) (*process.Process, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.startProcessLocked(name, args...)
}

// startProcessLocked starts a process that Stop kills. The caller must hold c.mu.
func (c *Cluster) startProcessLocked(name string, args ...string) (*process.Process, error) {
	if c.stopped {
		return nil, fmt.Errorf("cannot start %s: the cluster is stopped", name)
	}
	child, err := process.Start(process.Command{Dir: c.Dir, Name: name, Args: args})
	if err == nil {
		c.processes = append(c.processes, child)
	}
	return child, err
}

// getPath returns the path of the file name in the cluster's directory.
func (c *Cluster) getPath(name string) string { return filepath.Join(c.Dir, name) }
