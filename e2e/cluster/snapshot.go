package cluster

import (
	"context"
	"os"
)

// SnapshotEtcd stops etcd, copies its data directory to snapshotDir, and restarts etcd. It must not be called
// concurrently with Stop or RestoreEtcd.
func (c *Cluster) SnapshotEtcd(ctx context.Context, snapshotDir string) error {
	c.etcd.Kill()
	if err := os.CopyFS(snapshotDir, os.DirFS(c.getPath("etcd"))); err != nil {
		return err
	}
	if err := c.startEtcdProcess(ctx); err != nil {
		return err
	}
	return c.waitForAPIServer(ctx, c.etcd)
}

// RestoreEtcd replaces etcd's data directory with snapshotDir from SnapshotEtcd, so that resource versions decrease.
// It restarts the whole control plane, as the Kubernetes documentation advises. It must not be called concurrently
// with Stop or SnapshotEtcd.
func (c *Cluster) RestoreEtcd(ctx context.Context, snapshotDir string) error {
	c.stopSimulator()
	c.controllerManager.Kill()
	c.StopAPIServer()
	c.etcd.Kill()
	if err := os.RemoveAll(c.getPath("etcd")); err != nil {
		return err
	}
	if err := os.CopyFS(c.getPath("etcd"), os.DirFS(snapshotDir)); err != nil {
		return err
	}
	return c.startComponents(ctx, c.startEtcdProcess)
}
