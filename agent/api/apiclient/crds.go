package apiclient

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/managedfields"
	"cairn.dev/cairn/agent/retry"
)

// A CRD is read up to maxEstablishedCheckCount times, at establishedCheckInterval, until it is established.
const (
	establishedCheckInterval = 25 * time.Millisecond
	maxEstablishedCheckCount = 400
)

// InstallCRDs creates or updates the CRDs of Sync and Release, and waits until they are established. It does not
// write a CRD that is up to date.
func InstallCRDs(ctx context.Context, client *kube.Client) error {
	for _, manifest := range []string{v1alpha1.SyncCRD, v1alpha1.ReleaseCRD} {
		desired := &unstructured.Unstructured{}
		if err := yaml.Unmarshal([]byte(manifest), desired); err != nil {
			return err
		}
		if err := installCRD(ctx, client, desired); err != nil {
			return fmt.Errorf("cannot install CRD %s: %w", desired.GetName(), err)
		}
	}
	return nil
}

func installCRD(ctx context.Context, client *kube.Client, desired *unstructured.Unstructured) error {
	live, err := client.Get(ctx, kube.CRDs, "", desired.GetName())
	if kube.IgnoreNotFound(err) != nil {
		return err
	}
	if live == nil || !managedfields.MatchesDesired(live, desired) {
		if live, err = client.Apply(ctx, kube.CRDs, desired); err != nil {
			return err
		}
	}
	for checkCount := 0; kube.GetCondition(live, "Established")["status"] != "True"; checkCount++ {
		if checkCount == maxEstablishedCheckCount {
			return retry.MarkTransient(errors.New("timed out waiting for the Established condition"))
		}
		if err := retry.Sleep(ctx, establishedCheckInterval); err != nil {
			return err
		}
		if live, err = client.Get(ctx, kube.CRDs, "", desired.GetName()); err != nil {
			return err
		}
	}
	return nil
}
