package main

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cairn.dev/cairn/agent/api/apiclient"
	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/retry"
	"cairn.dev/cairn/e2e/cluster"
)

const (
	agentNamespace = "cairn-system"
	// routesCRD is the name of the CRD that the release route-crds installs.
	routesCRD = "routes.gateway.example.test"
	// waitTimeout limits each wait in the tour. It is reached only if a step fails.
	waitTimeout = 90 * time.Second
)

// tour runs the steps of the demo. It prints only results that it has verified in git, in the cluster or in the audit
// log.
type tour struct {
	*environment
	*printer
}

func (t tour) runSteps(ctx context.Context) error {
	for i, step := range []struct {
		title string
		run   func(context.Context) error
	}{
		{"The agent pulls " + exampleDir + ", and deploys its tiers in order", t.showInitialRollout},
		{"The agent decrypts a secret with a key generated for this demo", t.showDecryption},
		{"A commit upgrades one app", t.showUpgrade},
		{"The agent reverts a manual change (drift correction)", t.showDriftCorrection},
	} {
		t.printTitle(fmt.Sprintf("%d. %s", i+1, step.title))
		if err := step.run(ctx); err != nil {
			return fmt.Errorf("step %d: %w", i+1, err)
		}
	}
	t.printTitle("$ cairn status")
	statusCommand := t.newCommand(ctx, "cairn", "status")
	statusCommand.Stdout, statusCommand.Stderr = t.out, t.out
	return statusCommand.Run()
}

// showInitialRollout waits for each tier of the example repository. A tier is a group of releases that is deployed
// after the previous group is ready.
func (t tour) showInitialRollout(ctx context.Context) error {
	for _, tier := range []struct {
		releases    []string
		description string
	}{
		{[]string{"route-crds"}, "defines the kind Route"},
		{[]string{"gateway"}, "was applied after the CRD"},
		{[]string{"api", "blog", "shop"}, "waited for the gateway's pods; shop also waited for api's"},
	} {
		var status v1alpha1.ReleaseStatus
		for _, name := range tier.releases {
			if err := waitUntil(ctx, "release "+name+" is ready", func() bool {
				status = t.getReleaseStatus(ctx, name)
				return status.Phase == v1alpha1.Ready
			}); err != nil {
				return err
			}
		}
		if err := t.checkRolloutOrder(ctx, tier.releases); err != nil {
			return err
		}
		names := t.applyStyle(styleBold, strings.Join(tier.releases, ", "))
		t.printVerified("%-9s %s %s", status.Tier, names, tier.description)
	}
	_, err := t.waitForSyncReady(ctx)
	return err
}

// checkRolloutOrder verifies in the audit log that the Deployment of each release was written after its
// dependency was available. The release route-crds has no dependency, so only the write of its CRD is verified.
func (t tour) checkRolloutOrder(ctx context.Context, releases []string) error {
	for _, name := range releases {
		var dependencyTime time.Time
		var err error
		switch name {
		case "route-crds":
			_, err = t.waitForFirstWrite(ctx, agentUser, t.agentStartTime, "customresourcedefinitions", routesCRD)
			return err
		case "gateway":
			dependencyTime, err = t.waitForFirstWrite(ctx, agentUser, t.agentStartTime, "customresourcedefinitions",
				routesCRD)
		case "shop":
			dependencyTime, err = t.getLastPodReadyTime("api")
		default:
			dependencyTime, err = t.getLastPodReadyTime("gateway")
		}
		applyTime, applyErr := t.waitForFirstWrite(ctx, agentUser, t.agentStartTime, kube.Deployments.Plural, name)
		if err := errors.Join(err, applyErr); err != nil {
			return err
		}
		if applyTime.Before(dependencyTime) {
			return fmt.Errorf("release %s was applied before its dependency was ready", name)
		}
	}
	return nil
}

func (t tour) showDecryption(ctx context.Context) error {
	committedContent, err := t.origin.RunGit("show", "main:"+secretsFile)
	if err != nil {
		return err
	}
	if !strings.HasPrefix(committedContent, "password: ENC[") || strings.Contains(committedContent, t.password) {
		return errors.New(secretsFile + " is not encrypted")
	}
	t.printVerified("%s is encrypted with SOPS in git: %.36s…", secretsFile, committedContent)

	secret, err := t.client.Get(ctx, kube.Secrets, "shop", "shop")
	if err != nil {
		return err
	}
	base64Password := base64.StdEncoding.EncodeToString([]byte(t.password))
	if kube.NestedString(secret.Object, "data", "PASSWORD") != base64Password {
		return errors.New("the Secret shop/shop does not contain the password")
	}
	if log := t.readAgentLog(); strings.Contains(log, t.password) || strings.Contains(log, base64Password) {
		return errors.New("the agent's log contains the password")
	}
	t.printVerified("the Secret shop/shop contains the password, and the agent's log does not")
	return nil
}

func (t tour) showUpgrade(ctx context.Context) error {
	const valuesFile = "repo/apps/shop/values.yaml"
	values, err := os.ReadFile(t.getPath(valuesFile))
	if err != nil {
		return err
	}
	if err := t.writeFile(valuesFile, strings.Replace(string(values), "shop:1.0", "shop:1.1", 1)); err != nil {
		return err
	}
	commitCommand := []string{"git", "commit", "-am", "Upgrade shop to 1.1"}
	if err := t.printAndRun(ctx, commitCommand, []string{"git", "push"}); err != nil {
		return err
	}
	syncStatus, err := t.waitForSyncReady(ctx)
	if err != nil {
		return err
	}
	imageCommand := t.newCommand(ctx, "kubectl", "-n", "shop", "get", "deployment", "shop", "-o", "jsonpath={..image}")
	image, err := imageCommand.Output()
	if err != nil || !strings.HasSuffix(string(image), "shop:1.1") {
		return errors.Join(fmt.Errorf("deployment shop/shop has the image %q, expected shop:1.1", image), err)
	}
	for name, expected := range map[string]int64{"route-crds": 1, "gateway": 1, "api": 1, "blog": 1, "shop": 2} {
		if actual := t.getReleaseStatus(ctx, name).Revision; actual != expected {
			return fmt.Errorf("release %s is at revision %d, expected %d", name, actual, expected)
		}
	}
	t.printVerified(
		"commit %.7s is deployed: shop is at 1.1 (Helm revision 2), and the other releases stay at revision 1",
		syncStatus.Commit,
	)
	return nil
}

func (t tour) showDriftCorrection(ctx context.Context) error {
	since := time.Now()
	scaleCommand := []string{"kubectl", "-n", "gateway", "scale", "deployment", "gateway", "--replicas=1"}
	if err := t.printAndRun(ctx, scaleCommand); err != nil {
		return err
	}
	var driftReports []v1alpha1.Drift
	if err := waitUntil(ctx, "deployment gateway/gateway is restored to 2 replicas", func() bool {
		live, err := t.client.Get(ctx, kube.Deployments, "gateway", "gateway")
		driftReports = t.getReleaseStatus(ctx, "gateway").Drift
		return err == nil && hasReadyReplicas(live, 2) &&
			len(driftReports) > 0 && driftReports[0].Action == v1alpha1.DriftActionCorrected
	}); err != nil {
		return err
	}
	scaleTime, err := t.waitForFirstWrite(ctx, "admin", since, kube.Deployments.Plural, "gateway")
	correctionTime, correctionErr := t.waitForFirstWrite(ctx, agentUser, since, kube.Deployments.Plural, "gateway")
	if err := errors.Join(err, correctionErr); err != nil {
		return err
	}
	t.printVerified("the agent restored 2 replicas after %d ms, according to the API server's audit log",
		correctionTime.Sub(scaleTime).Milliseconds())
	t.printVerified("the agent reported drift in %s: %s, by field manager %s",
		driftReports[0].Object, driftReports[0].Detail, driftReports[0].FieldManager)
	return nil
}

// hasReadyReplicas reports whether deployment specifies the expected number of replicas, and all are ready at
// its current generation.
func hasReadyReplicas(deployment *unstructured.Unstructured, expected int64) bool {
	return kube.NestedField(deployment.Object, "spec", "replicas") == expected &&
		kube.NestedField(deployment.Object, "status", "readyReplicas") == expected &&
		kube.NestedField(deployment.Object, "status", "observedGeneration") == deployment.GetGeneration()
}

// printAndRun prints commands as one shell command line, and runs them.
func (t tour) printAndRun(ctx context.Context, commands ...[]string) error {
	var words []string
	for _, argv := range commands {
		for _, word := range argv {
			words = append(words, quoteShellWord(word))
		}
		words = append(words, "&&")
	}
	t.printCommand(strings.Join(words[:len(words)-1], " "))
	return t.runCommands(ctx, commands...)
}

// waitForSyncReady waits until the Sync is Ready at the head of main, and returns its status.
func (t tour) waitForSyncReady(ctx context.Context) (syncStatus v1alpha1.SyncStatus, _ error) {
	head, err := t.origin.RunGit("rev-parse", "main")
	if err != nil {
		return syncStatus, err
	}
	err = waitUntil(ctx, "the Sync is Ready at the latest commit", func() bool {
		if live, err := t.client.Get(ctx, apiclient.Syncs, agentNamespace, v1alpha1.SyncName); err == nil {
			syncStatus = v1alpha1.DecodeStatus[v1alpha1.SyncStatus](live)
		}
		return syncStatus.Commit == head && syncStatus.Phase == v1alpha1.Ready
	})
	return syncStatus, err
}

// getReleaseStatus returns the status of the Release called name, or the zero value if it cannot be read yet.
func (t tour) getReleaseStatus(ctx context.Context, name string) v1alpha1.ReleaseStatus {
	live, err := t.client.Get(ctx, apiclient.Releases, agentNamespace, name)
	if err != nil {
		return v1alpha1.ReleaseStatus{}
	}
	return v1alpha1.DecodeStatus[v1alpha1.ReleaseStatus](live)
}

func (t tour) getLastPodReadyTime(namespace string) (time.Time, error) {
	readyTime, ok := t.podReadyTimes.Load(namespace)
	if !ok {
		return time.Time{}, fmt.Errorf("no pod has become ready in namespace %s", namespace)
	}
	return readyTime.(time.Time), nil
}

// waitForFirstWrite returns the time of the first write by user to the object name of resource at or after since.
// It polls, because a request appears in the audit log only after its response.
func (t tour) waitForFirstWrite(
	ctx context.Context, user string, since time.Time, resource, name string,
) (time.Time, error) {
	var writeTime time.Time
	var auditErr error
	description := fmt.Sprintf("the audit log has a write by %s to %s/%s", user, resource, name)
	err := waitUntil(ctx, description, func() bool {
		var requests []cluster.Request
		requests, auditErr = t.cluster.ListAuditRequests(user, since)
		for _, request := range requests {
			if request.IsWrite() && request.Resource == resource && request.Name == name {
				writeTime = request.ReceivedTime
				return true
			}
		}
		return auditErr != nil
	})
	return writeTime, errors.Join(err, auditErr)
}

// waitUntil polls condition until it returns true, or until waitTimeout elapses.
func waitUntil(ctx context.Context, description string, condition func() bool) error {
	ctx, cancel := context.WithTimeout(ctx, waitTimeout)
	defer cancel()
	for !condition() {
		if retry.Sleep(ctx, 50*time.Millisecond) != nil {
			return fmt.Errorf("timed out after %s waiting until %s", waitTimeout, description)
		}
	}
	return nil
}
