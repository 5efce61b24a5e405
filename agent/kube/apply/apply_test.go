package apply

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cairn.dev/cairn/agent/kube"
)

const (
	keepPolicyMetadata = "annotations: {helm.sh/resource-policy: keep}"
	// claimFieldsFormat takes the name of a StorageClass.
	claimFieldsFormat = "spec: {storageClassName: %s, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}"
)

func TestApplyCreatesAnObjectWithHelmOwnershipInOneRequest(t *testing.T) {
	env := newTestEnv(t)
	desired := env.buildDesired(kube.ConfigMaps, "", "data: {a: one}")
	env.requireNoError(env.writer.Apply(t.Context(), kube.ConfigMaps, desired, false))
	assertRequests(t, env.log, "PATCH")
	env.assertData(`{"a":"one"}`)
	live := env.getLiveObject(kube.ConfigMaps)
	if kube.GetOwnerRelease(live) != env.release || live.GetLabels()[kube.ManagedByLabel] != kube.ManagedByHelm {
		t.Errorf("metadata is %v, expected Helm ownership by %s", live.Object["metadata"], env.release)
	}
}

func TestApplyUpdatesAndRemovesFieldsInOneRequest(t *testing.T) {
	env := newTestEnv(t)
	deployed := env.install(kube.ConfigMaps, "", "data: {a: one, b: one}")
	upgrade := env.buildUpgrade(deployed, kube.ConfigMaps, "data: {a: two}")
	env.requireNoError(env.writer.Apply(t.Context(), kube.ConfigMaps, upgrade, false))
	assertRequests(t, env.log, "PATCH")
	env.assertData(`{"a":"two"}`)
}

func TestApplySendsNoRequestForAnObjectThatIsInSync(t *testing.T) {
	env := newTestEnv(t)
	deployed := env.install(kube.ConfigMaps, "", "data: {a: one}")
	env.requireNoError(env.writer.Apply(t.Context(), kube.ConfigMaps, deployed, false))
	assertRequests(t, env.log)
}

func TestApplyAdoptsAnObjectOnlyAfterItsOwnerStopsDeclaringIt(t *testing.T) {
	env := newTestEnv(t)
	env.install(kube.ConfigMaps, "", "data: {a: one}")
	desired := env.buildDesired(kube.ConfigMaps, "", "data: {a: two}")
	desired.Owner.Name = "other"
	if _, err := env.writer.CheckOwnership(kube.ConfigMaps, desired); !errors.Is(err, ErrNotOwned) {
		t.Errorf("the ownership check returned %v, expected an ownership error", err)
	}
	if err := env.writer.Apply(t.Context(), kube.ConfigMaps, desired, true); !errors.Is(err, ErrNotOwned) {
		t.Errorf("Apply returned %v, expected an ownership error", err)
	}
	env.assertData(`{"a":"one"}`)

	env.writer.IsRelinquished = func(_ kube.Key, owner kube.Release) bool { return owner == env.release }
	if isAdoption, err := env.writer.CheckOwnership(kube.ConfigMaps, desired); !isAdoption || err != nil {
		t.Errorf("the ownership check returned %t, %v; expected an adoption", isAdoption, err)
	}
	env.requireNoError(env.writer.Apply(t.Context(), kube.ConfigMaps, desired, false))
	env.assertData(`{"a":"two"}`)
	if actual := kube.GetOwnerRelease(env.getLiveObject(kube.ConfigMaps)); actual != desired.Owner {
		t.Errorf("owner is %s, expected %s", actual, desired.Owner)
	}
}

func TestApplyDoesNotOverwriteAnObjectWithoutAnOwner(t *testing.T) {
	env := newTestEnv(t)
	existing := env.buildDesired(kube.ConfigMaps, "", "data: {a: manual}").Decode()
	_, err := env.getAdminClient(kube.ConfigMaps).Create(t.Context(), existing, metav1.CreateOptions{})
	env.requireNoError(err)
	desired := env.buildDesired(kube.ConfigMaps, "", "data: {a: one}")
	if err := env.writer.Apply(t.Context(), kube.ConfigMaps, desired, true); !errors.Is(err, ErrNotOwned) {
		t.Errorf("Apply returned %v, expected an ownership error", err)
	}
	env.assertData(`{"a":"manual"}`)
}

func TestAChangeOfAnImmutableFieldReplacesTheObjectOnlyIfAllowed(t *testing.T) {
	env := newTestEnv(t)
	deployed := env.install(kube.ConfigMaps, "", "immutable: true, data: {a: one}")
	originalUID := env.getLiveObject(kube.ConfigMaps).GetUID()
	upgrade := env.buildUpgrade(deployed, kube.ConfigMaps, "immutable: true, data: {a: two}")
	err := env.writer.Apply(t.Context(), kube.ConfigMaps, upgrade, false)
	if !apierrors.IsInvalid(err) || !strings.Contains(err.Error(), "recreate: true") {
		t.Errorf("Apply returned %v, expected a validation error that suggests recreate: true", err)
	}
	env.assertNotDeleted(kube.ConfigMaps, originalUID)

	env.requireNoError(env.writer.Apply(t.Context(), kube.ConfigMaps, upgrade, true))
	env.assertData(`{"a":"two"}`)
	if env.getLiveObject(kube.ConfigMaps).GetUID() == originalUID {
		t.Error("the UID is unchanged, expected a new object")
	}
}

func TestReplacementNeverDeletesAProtectedObjectOrOneWithAnInvalidSuccessor(t *testing.T) {
	for name, testCase := range map[string]struct {
		resource                                kube.Resource
		metadata, deployedFields, upgradeFields string
		expectedError                           string
	}{
		"PersistentVolumeClaim": {
			resource:       kube.PersistentVolumeClaims,
			deployedFields: fmt.Sprintf(claimFieldsFormat, "slow"),
			upgradeFields:  fmt.Sprintf(claimFieldsFormat, "fast"),
			expectedError:  "spec is immutable",
		},
		"keep policy": {
			resource:       kube.ConfigMaps,
			metadata:       keepPolicyMetadata,
			deployedFields: "immutable: true, data: {a: one}",
			upgradeFields:  "immutable: true, data: {a: two}",
			expectedError:  "helm.sh/resource-policy: keep",
		},
		"invalid successor": {
			resource:       kube.ConfigMaps,
			deployedFields: "immutable: true, data: {a: one}",
			upgradeFields:  "immutable: true, data: {'invalid key': two}",
			expectedError:  "a valid config key",
		},
	} {
		t.Run(name, func(t *testing.T) {
			env := newTestEnv(t)
			deployed := env.install(testCase.resource, testCase.metadata, testCase.deployedFields)
			originalUID := env.getLiveObject(testCase.resource).GetUID()
			upgrade := env.buildUpgrade(deployed, testCase.resource, testCase.upgradeFields)
			err := env.writer.Apply(t.Context(), testCase.resource, upgrade, true)
			if !strings.Contains(fmt.Sprint(err), testCase.expectedError) {
				t.Errorf("Apply returned %v, expected an error with %q", err, testCase.expectedError)
			}
			env.assertNotDeleted(testCase.resource, originalUID)
		})
	}
}
