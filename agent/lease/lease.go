// Package lease elects the one agent in a namespace that may write to the cluster. Its write fence, a check before each
// write request, rejects the request if the last renewal of the Lease failed or is older than renewDeadline. See
// fence.go.
//
// It uses client-go's elector directly. A controller-runtime Manager cannot restart its runnables after an etcd
// restore. The Manager also tries to release a lost Lease, which delays the exit.
package lease

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordination "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"cairn.dev/cairn/agent/kube"
)

// Name is the name of the Lease, in the agent's namespace.
const Name = "cairn"

// A standby tries to acquire the Lease every 1 to 2.2 retry periods, so it takes over within 3 s of a clean exit and
// within 20 s of a kill. A leader that cannot renew the Lease stops 4 s before a standby can acquire it.
const (
	leaseDuration = 15 * time.Second
	renewDeadline = 10 * time.Second
	retryPeriod   = time.Second
)

// identityTokenLength is the number of random characters in a holder identity.
const identityTokenLength = 8

var errLeaseLost = errors.New("lost the lease, because the API server was unreachable or another agent acquired it")

// Run acquires the Lease in namespace, calls `work`, and releases the Lease after `work` has returned. The context of
// `work` carries the write fence. After an etcd restore, that context is cancelled and `work` is called again.
//
// If the Lease is lost, Run returns an error without waiting for `work`, and the process must exit.
func Run(ctx context.Context, config *rest.Config, namespace, identity string, work func(context.Context) error) error {
	config = rest.CopyConfig(config)
	config.Timeout = renewDeadline / 2 // One unresponsive request must leave time for a second attempt.
	config.UserAgent = kube.FieldManager
	client, err := coordination.NewForConfig(config)
	if err != nil {
		return err
	}
	return runWithLock(ctx, &resourcelock.LeaseLock{
		LeaseMeta:  metav1.ObjectMeta{Namespace: namespace, Name: Name},
		Client:     client,
		LockConfig: resourcelock.ResourceLockConfig{Identity: identity},
	}, work)
}

func runWithLock(ctx context.Context, leaseLock resourcelock.Interface, work func(context.Context) error) error {
	lock := &fencingLock{Interface: leaseLock}
	elected := make(chan struct{})
	electorStopped := make(chan struct{})
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock:          lock,
		LeaseDuration: leaseDuration,
		RenewDeadline: renewDeadline,
		RetryPeriod:   retryPeriod,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(context.Context) { close(elected) },
			OnStoppedLeading: func() { close(electorStopped) },
			OnNewLeader: func(leader string) {
				if leader != lock.Identity() && leader != "" {
					slog.Info("standing by", "leader", leader)
				}
			},
		},
	})
	if err != nil {
		return err
	}
	// The elector outlives ctx, so that the Lease is renewed while work shuts down.
	electorCtx, stopElector := context.WithCancel(context.WithoutCancel(ctx))
	defer stopElector()
	go elector.Run(electorCtx)
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-elected:
	}

	slog.Info("became the leader", "identity", lock.Identity())
	workResult := make(chan error, 1)
	go func() { workResult <- lock.runFenced(ctx, work) }()
	select {
	case <-electorStopped:
		return errLeaseLost
	case err = <-workResult:
	}
	stopElector()
	<-electorStopped
	releaseLease(context.WithoutCancel(ctx), lock)
	return err
}

// releaseLease lets a standby acquire the Lease immediately. The elector's ReleaseOnCancel option is not used, because
// it also runs after a failed renewal, where its requests delay OnStoppedLeading.
func releaseLease(ctx context.Context, lock resourcelock.Interface) {
	record, _, err := lock.Get(ctx)
	if err != nil || record.HolderIdentity != lock.Identity() {
		return
	}
	record.HolderIdentity = ""
	record.LeaseDurationSeconds = 1
	_ = lock.Update(ctx, *record) // If the update fails, the Lease expires.
}

// LoadIdentity returns the holder identity of this agent, whose random part it stores in cacheDirectory.
//
// The identity survives a restart, so an agent that has crashed need not wait for its own Lease to expire. Two running
// agents never share an identity, because agents on one host cannot listen on the same address.
func LoadIdentity(cacheDirectory, listenAddress string) (string, error) {
	hostname, err := os.Hostname()
	if err != nil {
		return "", err
	}
	path := filepath.Join(cacheDirectory, "identity")
	token, err := os.ReadFile(path)
	if err != nil {
		token = []byte(rand.Text()[:identityTokenLength])
		if err := os.WriteFile(path, token, 0o600); err != nil {
			return "", err
		}
	}
	return fmt.Sprintf("%s_%s_%s", hostname, listenAddress, token), nil
}
