package cluster

import (
	"context"
	"errors"
	"net"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cairn.dev/cairn/e2e/process"
)

const (
	serviceCIDR = "10.96.0.0/16"
	// apiServiceIP is the cluster IP of the Service "kubernetes", which is the first address in serviceCIDR.
	apiServiceIP = "10.96.0.1"
)

// startEtcd allocates a client port and starts etcd on it.
func (c *Cluster) startEtcd(ctx context.Context) error {
	clientPort, err := process.FindFreePort(loopback)
	if err != nil {
		return err
	}
	c.etcdURL = "http://" + net.JoinHostPort(loopback, clientPort)
	return c.startEtcdProcess(ctx)
}

// startEtcdProcess starts etcd at c.etcdURL, and returns when it accepts connections.
func (c *Cluster) startEtcdProcess(ctx context.Context) error {
	address := strings.TrimPrefix(c.etcdURL, "http://")
	// A single-member etcd cluster has no peers, so the peer port is arbitrary.
	peerURL := "http://" + net.JoinHostPort(loopback, "0")
	args := []string{
		"--data-dir=etcd",
		"--listen-client-urls=" + c.etcdURL,
		"--advertise-client-urls=" + c.etcdURL,
		"--listen-peer-urls=" + peerURL,
		"--initial-advertise-peer-urls=" + peerURL,
		"--initial-cluster=default=" + peerURL,
		"--quota-backend-bytes=8000000000",
		"--logger=zap",
		"--log-level=warn",
	}
	if c.opts.NoFsync {
		args = append(args, "--unsafe-no-fsync")
	}
	child, err := c.startProcess("etcd", args...)
	if err != nil {
		return err
	}
	c.etcd = child
	return child.WaitUntilReady(ctx, func(ctx context.Context) error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

// StartAPIServer starts the API server, and returns when it is ready. After StopAPIServer, it reuses the same port.
func (c *Cluster) StartAPIServer(ctx context.Context) error {
	child, err := c.launchAPIServer()
	if err != nil {
		return err
	}
	return c.waitForAPIServer(ctx, child)
}

// waitForAPIServer returns when the API server is ready. It returns an error if the process child exits first.
func (c *Cluster) waitForAPIServer(ctx context.Context, child *process.Process) error {
	return child.WaitUntilReady(ctx, func(ctx context.Context) error {
		return c.systemClient.RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error()
	})
}

// StopAPIServer kills the API server with SIGKILL and waits until it has exited.
func (c *Cluster) StopAPIServer() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.apiServer != nil {
		c.apiServer.Kill()
		c.apiServer = nil
	}
}

// RestartAPIServer is StopAPIServer followed by StartAPIServer.
func (c *Cluster) RestartAPIServer(ctx context.Context) error {
	c.StopAPIServer()
	return c.StartAPIServer(ctx)
}

// launchAPIServer starts the kube-apiserver process without waiting for it to be ready.
func (c *Cluster) launchAPIServer() (_ *process.Process, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.apiServer != nil {
		return nil, errors.New("the API server is already running")
	}
	if err := c.auditLog.truncatePartialLine(); err != nil {
		return nil, err
	}
	args := []string{
		"--etcd-servers=" + c.etcdURL,
		"--bind-address=" + c.opts.Bind,
		"--advertise-address=" + c.opts.Bind,
		"--secure-port=" + c.apiPort,
		"--tls-cert-file=" + servingCertFile,
		"--tls-private-key-file=" + servingKeyFile,
		"--client-ca-file=" + caFile,
		"--authorization-mode=RBAC",
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file=" + serviceAccountKeyFile,
		"--service-account-signing-key-file=" + serviceAccountKeyFile,
		"--service-cluster-ip-range=" + serviceCIDR,
		"--kubelet-preferred-address-types=InternalIP",
		"--allow-privileged",
		"--enable-priority-and-fairness=false",
		// With this flag, a webhook behind a Service is called at its endpoints. Simulated pods have no IP address,
		// so the call fails immediately, and no connection to a cluster IP is attempted outside this machine.
		"--enable-aggregator-routing",
		"--audit-policy-file=audit.yaml",
		"--audit-log-path=" + c.auditLog.path,
		"--audit-log-maxsize=1000000", // megabytes: never rotate
	}
	if net.ParseIP(c.opts.Bind).IsLoopback() {
		// The Endpoints API rejects loopback addresses.
		args = append(args, "--endpoint-reconciler-type=none")
	}
	c.apiServer, err = c.startProcessLocked("kube-apiserver", args...)
	return c.apiServer, err
}

func (c *Cluster) startControllerManager(ctx context.Context) error {
	args := []string{
		"--kubeconfig=" + c.SystemKubeconfig,
		"--leader-elect=false",
		"--secure-port=0",
		"--root-ca-file=" + caFile,
		"--service-account-private-key-file=" + serviceAccountKeyFile,
		"--kube-api-qps=2000",
		"--kube-api-burst=4000",
		"--horizontal-pod-autoscaler-sync-period=1s",
		// The directory is created at startup, and creating the default one requires root.
		"--flex-volume-plugin-dir=" + c.getPath("volume-plugins"),
	}
	if !c.opts.NoSimulator {
		// Without the node lifecycle controller, the simulated node stays Ready without heartbeats.
		args = append(args, "--controllers=*,-node-lifecycle-controller,-taint-eviction-controller,"+
			"-persistentvolume-attach-detach-controller")
	}
	child, err := c.startProcess("kube-controller-manager", args...)
	if err != nil {
		return err
	}
	c.controllerManager = child
	// The default ServiceAccount exists only after the controllers have started.
	return child.WaitUntilReady(ctx, func(ctx context.Context) error {
		_, err := c.systemClient.CoreV1().ServiceAccounts("default").Get(ctx, "default", metav1.GetOptions{})
		return err
	})
}
