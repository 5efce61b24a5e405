// Package node tests the agent in pods, on a single-node cluster with a kubelet and containerd. The cluster runs in
// its own network, mount and PID namespaces, so it cannot reach external hosts or change the host's settings. Run the
// tests with `make test-node`, as root on Linux.
package node
