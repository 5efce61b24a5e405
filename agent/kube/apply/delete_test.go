package apply

import (
	"fmt"
	"slices"
	"testing"

	"cairn.dev/cairn/agent/kube"
)

func TestDeleteRemovesAnObjectOnlyForItsOwner(t *testing.T) {
	env := newTestEnv(t)
	key := env.install(kube.ConfigMaps, "", "data: {a: one}").Key
	originalUID := env.getLiveObject(kube.ConfigMaps).GetUID()
	_, err := env.writer.Delete(t.Context(), key, kube.Release{Namespace: key.Namespace, Name: "other"}, false)
	env.requireNoError(err)
	env.assertNotDeleted(kube.ConfigMaps, originalUID)

	// The second deletion finds no object.
	for range 2 {
		deletion, err := env.writer.Delete(t.Context(), key, env.release, false)
		env.requireNoError(err)
		if expected := (Deletion{Resource: kube.ConfigMaps}); deletion != expected {
			t.Errorf("deletion is %+v, expected %+v", deletion, expected)
		}
		if env.getLiveObject(kube.ConfigMaps) != nil {
			t.Error("the ConfigMap exists, expected it to be deleted")
		}
	}
}

func TestDeleteReturnsTheUIDOfATerminatingObject(t *testing.T) {
	env := newTestEnv(t)
	key := env.install(kube.ConfigMaps, "finalizers: [example.test/block]", "data: {a: one}").Key
	deletion, err := env.writer.Delete(t.Context(), key, env.release, false)
	env.requireNoError(err)
	if expected := env.getLiveObject(kube.ConfigMaps).GetUID(); deletion.TerminatingUID != expected {
		t.Errorf("deletion is %+v, expected the UID %s", deletion, expected)
	}
}

func TestDeleteRetainsClaimsAndObjectsWithTheKeepPolicy(t *testing.T) {
	for name, testCase := range map[string]struct {
		resource         kube.Resource
		metadata, fields string
	}{
		"PersistentVolumeClaim": {kube.PersistentVolumeClaims, "", fmt.Sprintf(claimFieldsFormat, "slow")},
		"keep policy":           {kube.ConfigMaps, keepPolicyMetadata, "data: {a: one}"},
	} {
		t.Run(name, func(t *testing.T) {
			env := newTestEnv(t)
			key := env.install(testCase.resource, testCase.metadata, testCase.fields).Key
			originalUID := env.getLiveObject(testCase.resource).GetUID()
			deletion, err := env.writer.Delete(t.Context(), key, env.release, false)
			env.requireNoError(err)
			if !deletion.IsRetained {
				t.Errorf("deletion is %+v, expected the object to be retained", deletion)
			}
			env.assertNotDeleted(testCase.resource, originalUID)
		})
	}
}

func TestProtectClaimsPreventsTheGarbageCollectionOfADependentClaim(t *testing.T) {
	env := newTestEnv(t)
	ownerKeys := []kube.Key{env.install(kube.ConfigMaps, "", "data: {a: one}").Key}
	const format = "ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: app, uid: %q}]"
	metadata := fmt.Sprintf(format, env.getLiveObject(kube.ConfigMaps).GetUID())
	claim := env.install(kube.PersistentVolumeClaims, metadata, fmt.Sprintf(claimFieldsFormat, "slow"))
	claimKeys, err := env.writer.ListDependentClaims(t.Context(), ownerKeys)
	env.requireNoError(err)
	if !slices.Equal(claimKeys, []kube.Key{claim.Key}) {
		t.Errorf("dependent claims are %v, expected %s", claimKeys, claim.Key)
	}
	env.requireNoError(env.writer.ProtectClaims(t.Context(), ownerKeys))
	if references := env.getLiveObject(kube.PersistentVolumeClaims).GetOwnerReferences(); len(references) > 0 {
		t.Errorf("owner references are %v, expected none", references)
	}
}
