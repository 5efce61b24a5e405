package e2e

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strconv"
	"time"

	"helm.sh/helm/v3/pkg/release"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A record is the Secret in which Helm stores one revision of a release.

// undeclaredObject is the object that a modified record adds. Only a cluster admin can create it.
const (
	undeclaredObject = "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, " +
		"metadata: {name: $ID-undeclared}}"
	undeclaredObjectRef = "clusterrole/$ID-undeclared"
)

func formatRecordName(name string, revision int) string {
	return fmt.Sprintf("sh.helm.release.v1.%s.v%d", name, revision)
}

func (env *testEnv) getRecord(name string, revision int) *corev1.Secret {
	env.Helper()
	secret, err := env.client.Secrets(env.id).Get(context.Background(), formatRecordName(name, revision),
		metav1.GetOptions{})
	env.requireNoError(err)
	return secret
}

// putRecord creates or replaces a Helm record, as any user with write access to the namespace's Secrets can.
func (env *testEnv) putRecord(secret *corev1.Secret) {
	env.Helper()
	env.requireNoError(env.writeRecord(secret))
}

func (env *testEnv) writeRecord(secret *corev1.Secret) error {
	secret = secret.DeepCopy()
	secret.UID, secret.ResourceVersion, secret.ManagedFields = "", "", nil
	_, err := env.client.Secrets(env.id).Create(context.Background(), secret, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		_, err = env.client.Secrets(env.id).Update(context.Background(), secret, metav1.UpdateOptions{})
	}
	return err
}

// renumberRecord returns a copy of a record as a revision of the named release.
func renumberRecord(secret *corev1.Secret, name string, revision int) *corev1.Secret {
	secret = secret.DeepCopy()
	secret.Name = formatRecordName(name, revision)
	secret.Labels["name"] = name
	secret.Labels["version"] = strconv.Itoa(revision)
	secret.Labels["cairn.dev/sound"] = strconv.Itoa(revision)
	return secret
}

func (env *testEnv) decodeRecord(secret *corev1.Secret) (content release.Release) {
	env.Helper()
	reader, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, bytes.NewReader(secret.Data["release"])))
	env.requireNoError(err)
	env.requireNoError(json.NewDecoder(reader).Decode(&content))
	return content
}

// editRecord returns a copy of a record with other content, and with the same labels and annotations.
func (env *testEnv) editRecord(secret *corev1.Secret, edit func(*release.Release)) *corev1.Secret {
	env.Helper()
	content := env.decodeRecord(secret)
	edit(&content)
	var compressed bytes.Buffer
	writer := gzip.NewWriter(&compressed)
	env.requireNoError(json.NewEncoder(writer).Encode(content))
	env.requireNoError(writer.Close())
	secret = secret.DeepCopy()
	secret.Data["release"] = base64.StdEncoding.AppendEncode(nil, compressed.Bytes())
	return secret
}

// addUndeclaredObject puts undeclaredObject into the manifest, and into a hook of every event.
func (env *testEnv) addUndeclaredObject(content *release.Release) {
	content.Manifest += "\n---\n" + env.expandID(undeclaredObject) + "\n"
	content.Hooks = append(content.Hooks, &release.Hook{
		Name: env.expandID("$ID-undeclared"), Kind: "ClusterRole", Manifest: env.expandID(undeclaredObject),
		Events: []release.HookEvent{
			release.HookPreInstall, release.HookPreUpgrade, release.HookPreRollback, release.HookPreDelete,
			release.HookPostInstall, release.HookPostUpgrade, release.HookPostRollback, release.HookPostDelete,
		},
	})
}

// assertUndeclaredObjectWasNeverWritten reads the audit log, so it also finds an object that was deleted again.
func (env *testEnv) assertUndeclaredObjectWasNeverWritten() {
	env.Helper()
	env.assertNotFound(undeclaredObjectRef)
	for _, request := range env.listWrites(time.Time{}) {
		if request.Name == env.expandID("$ID-undeclared") {
			env.Errorf("unexpected request from the agent: %s %s", request.Verb, request.URI)
		}
	}
}
