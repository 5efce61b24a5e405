//go:build node && linux

package node

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"cairn.dev/cairn/e2e/cluster"
	"cairn.dev/cairn/e2e/process"
)

const (
	nodeIP       = "10.200.0.1"
	busyboxImage = "node.test/busybox:1"
	// dirVariable is the environment variable that passes the cluster's directory to the test process inside the
	// Linux namespaces.
	dirVariable = "CAIRN_NODE_DIR"
)

func TestMain(m *testing.M) {
	if os.Getenv(dirVariable) != "" {
		os.Exit(m.Run())
	}
	if err := runInNamespaces(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// runInNamespaces re-executes the test binary in new Linux namespaces. All processes and mounts of the tests end when
// it exits.
func runInNamespaces() error {
	if os.Geteuid() != 0 || os.Getenv("CAIRN") == "" {
		return errors.New("run these tests as root, with `make test-node`")
	}
	programs := []string{"containerd", "runc", "ip", "iptables", "busybox", "/usr/lib/cni/bridge", "kubelet"}
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			return fmt.Errorf("%w: run e2e/node/install", err)
		}
	}
	dir, err := os.MkdirTemp("", "cairn-node-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	unshareArgs := []string{"--net", "--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"}
	cmd := exec.Command("unshare", append(unshareArgs, os.Args...)...)
	cmd.Env = append(os.Environ(), dirVariable+"="+dir)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	exited, err := process.Launch(cmd)
	if err != nil {
		return err
	}
	<-exited
	removeCgroups(dir)
	if !cmd.ProcessState.Success() {
		return errors.New("some tests failed")
	}
	return nil
}

// removeCgroups removes the empty cgroups of the containers of the cluster in dir. Cgroups outlive the namespaces.
func removeCgroups(dir string) {
	containers, _ := filepath.Glob(filepath.Join(dir, "containerd/io.containerd.grpc.v1.cri/*/*"))
	for _, container := range containers {
		for _, root := range []string{"/sys/fs/cgroup", "/sys/fs/cgroup/*"} {
			groups, _ := filepath.Glob(filepath.Join(root, "k8s.io", filepath.Base(container)))
			for _, group := range groups {
				_ = syscall.Rmdir(group)
			}
		}
	}
}

// namespaceSetupScript configures the node's network, and bind-mounts private copies over the kernel settings that
// the kubelet requires.
const namespaceSetupScript = `
hostname node
mount --make-rshared /
for path in /run /var/log /var/lib; do mount -t tmpfs tmpfs $path; done
override_file() { copy=$(mktemp -p /run); printf '%b\n' "$2" >$copy; [ ! -e $1 ] || mount --bind $copy $1; }
override_file /etc/resolv.conf 'nameserver 127.0.0.1'
override_file /etc/hosts '127.0.0.1 localhost\n` + nodeIP + ` node'
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
	kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
	override_file /proc/sys/${setting%=*} ${setting#*=}
done
ip link add uplink type veth peer name uplink-peer
ip address add ` + nodeIP + `/24 dev uplink
for link in lo uplink uplink-peer; do ip link set $link up; done
ip route add default dev uplink
`

// configFiles maps each path under the cluster's directory to its content. $DIR is replaced with that directory.
var configFiles = map[string]string{
	"cni/10-node.conflist": `{"cniVersion": "1.0.0", "name": "node",
  "plugins": [{"type": "bridge", "bridge": "cni0", "isGateway": true,
  "ipam": {"type": "host-local", "ranges": [[{"subnet": "10.244.0.0/24"}]], "routes": [{"dst": "0.0.0.0/0"}]}}]}`,
	"containerd.toml": `version = 2
root = "$DIR/containerd"
grpc.address = "$DIR/containerd.sock"
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "` + busyboxImage + `"
restrict_oom_score_adj = true
cni = {bin_dir = "/usr/lib/cni", conf_dir = "$DIR/cni"}
`,
	"kubelet.yaml": `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://$DIR/containerd.sock
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
makeIPTablesUtilChains: false
resolvConf: ""
imageGCHighThresholdPercent: 100
evictionHard: {nodefs.available: 0%, imagefs.available: 0%}
`,
}

// testNode is a running single-node cluster and the test that uses it.
type testNode struct {
	*testing.T
	cluster *cluster.Cluster
	dir     string
}

func startNode(t *testing.T) *testNode {
	n := &testNode{T: t, dir: os.Getenv(dirVariable)}
	n.mustRunCommand("sh", "-ec", namespaceSetupScript)
	var err error
	n.cluster, err = cluster.Start(t.Context(),
		cluster.Options{Dir: n.dir, Bind: nodeIP, NoSimulator: true, NoFsync: true})
	n.requireNoError(err)
	t.Cleanup(n.cluster.Stop)
	t.Setenv("KUBECONFIG", n.cluster.Kubeconfig)
	t.Setenv("CONTAINERD_ADDRESS", filepath.Join(n.dir, "containerd.sock"))
	t.Setenv("CONTAINERD_NAMESPACE", "k8s.io")
	for name, content := range configFiles {
		n.writeFile(name, strings.ReplaceAll(content, "$DIR", n.dir))
	}
	kubeconfigFlag := "--kubeconfig=" + n.cluster.SystemKubeconfig
	n.requireNoError(n.cluster.StartProgram("containerd", "--config=containerd.toml"))
	n.requireNoError(
		n.cluster.StartProgram("kube-scheduler", kubeconfigFlag, "--leader-elect=false", "--secure-port=0"),
	)
	n.loadBusyboxImage()
	n.requireNoError(n.cluster.StartProgram("kubelet", kubeconfigFlag, "--config=kubelet.yaml", "--node-ip="+nodeIP))
	n.requireNoError(n.cluster.StartProgram("kube-proxy", kubeconfigFlag, "--proxy-mode=iptables", "--masquerade-all",
		"--conntrack-max-per-core=0", "--conntrack-tcp-timeout-established=0", "--conntrack-tcp-timeout-close-wait=0"))
	n.waitUntil("the node is ready", func() bool {
		_, err := n.runCommand("kubectl", "wait", "--for=condition=Ready", "node/node")
		return err == nil
	})
	return n
}

// loadBusyboxImage builds and imports the image that all workloads use. It is also the pause image.
func (n *testNode) loadBusyboxImage() {
	path, err := exec.LookPath("busybox")
	n.requireNoError(err)
	binary, err := os.ReadFile(path)
	n.requireNoError(err)
	var layerTar bytes.Buffer
	tarWriter := tar.NewWriter(&layerTar)
	n.requireNoError(tarWriter.WriteHeader(&tar.Header{Name: "busybox", Mode: 0o755, Size: int64(len(binary))}))
	_, err = tarWriter.Write(binary)
	n.requireNoError(errors.Join(err, tarWriter.Close()))
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) {
		return io.NopCloser(bytes.NewReader(layerTar.Bytes())), nil
	})
	n.requireNoError(err)
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{Entrypoint: []string{"/busybox"}, Cmd: []string{"sleep", "86400"}},
	})
	n.requireNoError(err)
	image, err = mutate.AppendLayers(image, layer)
	n.requireNoError(err)
	imagePath := filepath.Join(n.dir, "busybox.tar")
	n.requireNoError(tarball.WriteToFile(imagePath, name.MustParseReference(busyboxImage), image))
	n.waitUntil("containerd imports the busybox image", func() bool {
		_, err := n.runCommand("ctr", "images", "import", imagePath)
		return err == nil
	})
}

// loadAgentImage builds image from the executable at the path binary, as `make image` does, and imports it.
func (n *testNode) loadAgentImage(image, binary string) {
	n.mustRunCommand(os.Getenv("DIST"), "-dir", n.dir, "-binary", binary, "image", image)
	n.mustRunCommand("ctr", "images", "import", filepath.Join(n.dir, "cairn-image.tar"))
}

func (n *testNode) requireNoError(err error) {
	n.Helper()
	if err != nil {
		n.Fatal(err)
	}
}

// writeFile writes content to the path name under n.dir, and returns the full path.
func (n *testNode) writeFile(name, content string) string {
	path := filepath.Join(n.dir, name)
	n.requireNoError(errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o600)))
	return path
}

// runCommand runs program and returns its combined output, with surrounding whitespace trimmed.
func (n *testNode) runCommand(program string, args ...string) (string, error) {
	cmd := exec.Command(program, args...)
	cmd.Env = append(os.Environ(), "HOME="+n.dir, "XDG_CACHE_HOME="+n.dir)
	output, err := cmd.CombinedOutput()
	return strings.TrimSpace(string(output)), err
}

// mustRunCommand is like runCommand, but fails the test if program fails.
func (n *testNode) mustRunCommand(program string, args ...string) string {
	n.Helper()
	output, err := n.runCommand(program, args...)
	if err != nil {
		n.Fatalf("%s %s: %v\n%s", program, args, err, output)
	}
	return output
}

// waitUntil polls condition until it returns true, and fails the test after two minutes.
func (n *testNode) waitUntil(description string, condition func() bool) {
	n.Helper()
	deadline := time.Now().Add(2 * time.Minute)
	for !condition() {
		if time.Now().After(deadline) {
			n.Fatal("timed out waiting until " + description)
		}
		time.Sleep(50 * time.Millisecond)
	}
}

func (n *testNode) requireContains(text string, substrings ...string) {
	n.Helper()
	for _, expected := range substrings {
		if !strings.Contains(text, expected) {
			n.Fatalf("expected %q in:\n%s", expected, text)
		}
	}
}
