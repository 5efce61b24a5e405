package commitwait

import (
	"context"
	"errors"
	"fmt"
	"time"

	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/retry"
	"cairn.dev/cairn/bootstrap"
	"cairn.dev/cairn/cmd/cairn/internal/agentstatus"
	"cairn.dev/cairn/manifests"
)

const (
	// networkGracePeriod is the time for the network of a new pod to become ready.
	networkGracePeriod = 10 * time.Second
	// credentialsGracePeriod is the time for the kubelet to update the Secret volumes of a running pod.
	credentialsGracePeriod = 45 * time.Second

	agentCheckInterval = 5 * time.Second
	// agentFailureThreshold is the number of consecutive failed checks after which waitForAgentFailure considers the
	// agent stopped.
	agentFailureThreshold = 3
)

// WaitAfterInstall waits until the latest commit is Ready or Failed. credentialsChanged is the result of
// bootstrap.Install. Install has just fetched and validated the repository, so fetch and validation errors from the
// agent are retried for a grace period. WaitAfterInstall fails early if the agent's pods stop running.
func WaitAfterInstall(ctx context.Context, options Options, credentialsChanged bool) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() { cancel(waitForAgentFailure(ctx, options.Client, options.Namespace)) }()

	isAgentUp := func(snapshot agentstatus.Snapshot) (bool, error) { return !snapshot.AgentDown, nil }
	if err := agentstatus.WatchUntil(ctx, options.Client, options.Namespace, isAgentUp); err != nil {
		return fmt.Errorf("%w; the agent has not reported a status; see `kubectl logs -n %s deployment/%s`",
			err, options.Namespace, manifests.Deployment)
	}

	gracePeriod := networkGracePeriod
	if credentialsChanged {
		gracePeriod = credentialsGracePeriod
	}
	startTime := time.Now()
	for {
		waiter := &Waiter{options: options}
		err := waiter.requestPoll(ctx)
		if err == nil {
			err = waiter.Wait(ctx)
		}
		if err == nil || time.Since(startTime) > gracePeriod {
			return err
		}
		// If the status cannot be read, the next iteration reports the error.
		snapshot, _ := agentstatus.ReadSnapshot(ctx, options.Client, options.Namespace)
		if isRolloutFailure(snapshot.Sync) || retry.Sleep(ctx, time.Second) != nil {
			return err
		}
	}
}

// isRolloutFailure reports whether status is Failed although the agent could read and validate the commit.
func isRolloutFailure(status v1alpha1.SyncStatus) bool {
	return status.Phase == v1alpha1.Failed && status.SourceError == "" && len(status.ValidationErrors) == 0
}

// waitForAgentFailure returns an error after agentFailureThreshold consecutive failed checks. A check fails if no agent
// holds the leader election lease and bootstrap.DescribePodFailure finds a cause. If ctx ends first,
// waitForAgentFailure returns context.Cause(ctx).
func waitForAgentFailure(ctx context.Context, client *kube.Client, namespace string) error {
	failureCount := 0
	for retry.Sleep(ctx, agentCheckInterval) == nil {
		podFailure := bootstrap.DescribePodFailure(ctx, client, namespace)
		if podFailure == "" || !agentstatus.IsAgentDown(ctx, client, namespace) {
			failureCount = 0
			continue
		}
		failureCount++
		if failureCount == agentFailureThreshold {
			return errors.New("the agent has stopped: " + podFailure)
		}
	}
	return context.Cause(ctx)
}
