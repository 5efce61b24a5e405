package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"helm.sh/helm/v3/pkg/release"

	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/agent/helm/storage"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/e2e/chartserver"
)

// A record is the Secret in which Helm stores one revision of a release. The agent signs its records with the key in the
// Secret cairn-record-key. A foreign release or object is one that the agent does not manage.

// passwordObjects are a Secret for which each render generates a new password, and a Deployment that restarts when the
// password changes.
const passwordObjects = `{{ $password := randAlphaNum 20 }}
apiVersion: v1
kind: Secret
metadata: {name: {{ .Release.Name }}}
stringData: {password: {{ quote $password }}, url: "sql://app:{{ $password }}@{{ .Values.host | default "db" }}"}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ .Release.Name }}}
spec:
  selector: {matchLabels: {app: {{ .Release.Name }} } }
  template:
    metadata: {labels: {app: {{ .Release.Name }} } }
    spec: {containers: [{name: app, image: {{ .Values.image | default "db" }}, resources: {limits: {cpu: 0.5} },
      env: [{name: PASSWORD, value: {{ quote $password }} }]}]}`

func TestModifiedRecordIsReplacedAndNothingInItIsApplied(t *testing.T) {
	for name, test := range map[string]struct {
		revision        int
		whileStopped    bool
		expectedHistory string
	}{
		"next revision":                {2, false, "1:superseded 2:superseded 3:deployed"},
		"next revision, while stopped": {2, true, "1:superseded 2:superseded 3:deployed"},
		"in place":                     {1, false, "1:superseded 2:deployed"},
		"in place, while stopped":      {1, true, "1:superseded 2:deployed"},
	} {
		t.Run(name, func(t *testing.T) {
			env := newTestEnv(t)
			env.deployFiles(newChartRelease("apps/shop", "", newConfigMap("shop", "git"), passwordObjects,
				newPVC("data")))
			pods := env.listPods()
			if test.whileStopped {
				env.killAgent()
			}
			env.putRecord(renumberRecord(env.editRecord(env.getRecord("shop", 1), env.addUndeclaredObject), "shop",
				test.revision))
			if test.whileStopped {
				env.startAgent()
			}
			env.waitForHistory("shop", test.expectedHistory)
			env.waitForDriftCorrection("shop", "git")
			env.assertUndeclaredObjectWasNeverWritten()
			env.assertContains(env.listPods(), pods)
		})
	}
}

func TestModifiedRecordIsNeitherRolledBackToNorUninstalledFrom(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(appChart, driftProbeRelease, newAppRelease("apps/shop", "", ""), newAppRelease("apps/old", "", ""))
	env.applyManifest(newConfigMap("foreign", "x"))
	env.killAgent()
	for _, name := range []string{"shop", "old"} {
		env.putRecord(env.editRecord(env.getRecord(name, 1), func(content *release.Release) {
			env.addUndeclaredObject(content)
			content.Manifest += "---\n" + newConfigMap("foreign", "x")
		}))
	}
	env.commitFiles(newAppRelease("apps/shop", "timeout: 1s", "image: missing"), files{"apps/old": deletedPath})
	env.startAgent()
	env.waitForSyncPhase(v1alpha1.Failed, "shop")
	env.deployFiles(newAppRelease("apps/shop", "", "image: app:2"))
	env.assertNotFound("configmap/old")
	env.assertField("configmap/foreign", ".data.value", "x")
	env.assertUndeclaredObjectWasNeverWritten()
}

func TestForgedRecordDoesNotAdoptAForeignRelease(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(driftProbeRelease)
	env.writeFiles(appChart)
	env.runHelm("install", "theirs", env.tempDir+"/charts/app")
	forged := env.editRecord(env.getRecord("theirs", 1), env.addUndeclaredObject)
	template := renumberRecord(env.getRecord("canary", 1), "theirs", 1)
	forged.Labels, forged.Annotations = template.Labels, template.Annotations
	since := time.Now()
	env.putRecord(forged)
	env.restartAgentOnNewCommit()
	env.waitForSyncReady()
	env.assertNoWrites(since)
	env.waitForHistory("theirs", "1:deployed")
}

func TestAdoptionAppliesNothingThatOnlyTheRecordDeclares(t *testing.T) {
	env := newTestEnv(t)
	env.writeFiles(appChart)
	env.runHelm("install", "with-hook", env.tempDir+"/charts/app", "--create-namespace")
	env.runHelm("install", "failing", env.tempDir+"/charts/app")
	env.putRecord(env.editRecord(env.getRecord("failing", 1), env.addUndeclaredObject))
	env.putRecord(env.editRecord(env.getRecord("with-hook", 1), func(content *release.Release) {
		manifest := content.Manifest
		env.addUndeclaredObject(content)
		content.Manifest = manifest
	}))
	env.commitFiles(appChart, newAppRelease("apps/with-hook", "", ""),
		newAppRelease("apps/failing", "timeout: 1s", "image: missing"))
	env.startAgent()
	env.waitForSyncPhase(v1alpha1.Failed, "failing rolled back")
	env.assertField("deployment/failing", imagePath, "app:1")
	env.assertContains(env.runCLI("status", "failing"), "could not be verified", "clusterrole $ID-undeclared")
	env.waitForHistory("with-hook", "1:deployed")
	env.deployFiles(newAppRelease("apps/failing", "", ""), files{"apps/with-hook": deletedPath})
	env.assertUndeclaredObjectWasNeverWritten()
}

func TestReplayedRecordDoesNotRecreateObjectsRemovedFromGit(t *testing.T) {
	for _, whileStopped := range []bool{false, true} {
		t.Run("while stopped: "+strconv.FormatBool(whileStopped), func(t *testing.T) {
			env := newTestEnv(t)
			env.deployFiles(driftProbeRelease, newManifestRelease("apps/shop", "", newConfigMap("shop", "one"),
				newConfigMap("dropped", "x")), newManifestRelease("apps/old", "", newConfigMap("old", "x")))
			oldRevision, removedRelease := env.getRecord("shop", 1), env.getRecord("old", 1)
			env.deployFiles(newManifestRelease("apps/shop", "", newConfigMap("shop", "two")),
				files{"apps/old": deletedPath})
			// The start time in the Sync has a precision of one second. Commit until it is later than the creation of
			// the record.
			env.waitUntil("a commit starts after the creation of the record", func() bool {
				env.deployFiles(files{"README.md": env.head})
				return env.getSyncStatus().StartTime.After(removedRelease.CreationTimestamp.Add(time.Second))
			})
			if whileStopped {
				env.killAgent()
			}
			since := time.Now()
			env.repo.SetDown(true)
			env.putRecord(oldRevision)
			env.putRecord(removedRelease)
			env.deleteObject("secret/" + formatRecordName("shop", 2))
			if whileStopped {
				env.startAgent()
			}
			env.waitForDriftCorrection("canary", "ok")
			env.repo.SetDown(false)
			env.waitUntilNoError(func() error {
				return checkContains(env.getHistory("shop")+".", "1:superseded", ":deployed.")
			})
			env.waitForDriftCorrection("shop", "two")
			for _, request := range env.listWrites(since) {
				if request.Name == "dropped" && request.Verb != "delete" || request.Name == "old" {
					t.Errorf("unexpected request from the agent: %s %s", request.Verb, request.URI)
				}
			}
		})
	}
}

func TestLostRecordKeyRestartsNoPodAndSignsNoUnverifiedRecord(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(appChart, newChartRelease("apps/db", "", passwordObjects, newConfigMap("db", "git")),
		newAppRelease("apps/shop", "", ""), newAppRelease("apps/blog", "", ""))
	const keyRef = "secret/$ID-cairn/cairn-record-key"
	key := env.getField(keyRef, ".data.key")
	pods := env.listPods()
	env.deleteObject(keyRef)
	env.waitForField(keyRef, ".data.key", key)

	env.killAgent()
	env.deleteObject(keyRef)
	env.putRecord(env.editRecord(env.getRecord("shop", 1), env.addUndeclaredObject))
	env.putRecord(env.editRecord(env.getRecord("blog", 1), func(content *release.Release) {
		content.Manifest = strings.Replace(content.Manifest, `"default"`, `"edited"`, 1)
	}))
	env.patchObject("cairn", "configmap/blog", `{"data":{"value":"edited"}}`)
	env.restartAgentOnNewCommit()
	env.waitForSyncReady()
	env.waitForHistory("db", "1:deployed")
	env.waitForHistory("shop", "1:superseded 2:deployed")
	env.assertField("configmap/blog", ".data.value", "default")
	env.waitForDriftCorrection("db", "git")
	env.assertContains(env.listPods(), pods)
	env.assertUndeclaredObjectWasNeverWritten()
}

func TestPruneListOfAnUnsignedRecordDeletesNeitherADeclaredObjectNorAPassword(t *testing.T) {
	const token = "{apiVersion: v1, kind: ConfigMap, metadata: {name: token}, " +
		"data: {value: token-{{ randAlphaNum 20 }} } }"
	env := newTestEnv(t)
	env.deployFiles(newChartRelease("apps/db", "", newPVC("data"), token, passwordObjects))
	env.deployFiles(newChartRelease("apps/db", "", newPVC("data"), token))
	tokenUID, secretUID := env.getUID("configmap/token"), env.getUID("secret/db")
	env.killAgent()
	env.deleteObject("secret/$ID-cairn/cairn-record-key")
	record := env.editRecord(env.getRecord("db", 2), func(content *release.Release) {
		content.Manifest = strings.Replace(content.Manifest, env.getField("configmap/token", ".data.value"), "edited", 1)
	})
	var metadata storage.RevisionMetadata
	env.requireNoError(json.Unmarshal([]byte(record.Annotations["cairn.dev/note"]), &metadata))
	metadata.PendingPrune = storage.KeyList{
		kube.ConfigMaps.NewKey(record.Namespace, "token"), kube.Secrets.NewKey(record.Namespace, "db"),
	}
	annotation, err := json.Marshal(metadata)
	env.requireNoError(err)
	record.Annotations["cairn.dev/note"] = string(annotation)
	env.putRecord(record)
	env.restartAgentOnNewCommit()
	env.deployFiles(newChartRelease("apps/other", "", newConfigMap("other", "git")))
	env.waitUntil("the prune list is removed from the revision metadata", func() bool {
		// "strays" is the JSON key of PendingPrune.
		return !strings.Contains(env.getRecord("db", 2).Annotations["cairn.dev/note"], `"strays"`)
	})
	env.assertField("configmap/token", ".metadata.uid", tokenUID)
	env.assertField("secret/db", ".metadata.uid", secretUID)
}

func TestPendingRecordWithAFutureTimestampBlocksItsReleaseOnlyUntilTheTimeout(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(newManifestRelease("apps/shop", "timeout: 2s", newConfigMap("shop", "one")))
	pending := renumberRecord(env.getRecord("shop", 1), "shop", 2)
	pending.Annotations = nil
	pending.Labels["status"] = "pending-upgrade"
	pending.Labels["modifiedAt"] = strconv.FormatInt(time.Now().AddDate(1, 0, 0).Unix(), 10)
	env.putRecord(pending)
	env.deployFiles(newManifestRelease("apps/shop", "timeout: 2s", newConfigMap("shop", "two")))
	env.assertField("configmap/shop", ".data.value", "two")
}

func TestObjectsOfAReleaseWithRecordsInAnotherNamespaceAreNotAdopted(t *testing.T) {
	env := newTestEnv(t)
	env.writeFiles(appChart)
	env.runHelm("install", "theirs", env.tempDir+"/charts/app", "--create-namespace", "--set", "message=theirs")
	env.runKubectl("create", "namespace", "$ID-flux")
	record := env.getRecord("theirs", 1)
	env.deleteObject("secret/" + record.Name)
	record.Namespace = env.expandID("$ID-flux")
	record.ResourceVersion = ""
	_, err := env.client.WriteSecret(t.Context(), record.Namespace, record, true)
	env.requireNoError(err)

	env.commitFiles(driftProbeRelease, newManifestRelease("apps/other", "", newConfigMap("theirs", "ours")))
	env.startAgent()
	env.waitForSyncPhase(v1alpha1.Failed, "configmap $ID/theirs", "belongs to the Helm release $ID/theirs")
	env.commitFiles(appChart, files{"apps/other": deletedPath}, newAppRelease("apps/theirs", "", ""))
	env.waitForSyncPhase(v1alpha1.Failed, "keeps its records in the namespace $ID-flux")
	env.assertField("configmap/theirs", ".data.value", "theirs")
}

func TestFailedUpgradeAppliesNothingFromAForgedRollbackTarget(t *testing.T) {
	const roleFormat = "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: $ID}, " +
		"rules: [{apiGroups: [''], resources: [secrets], verbs: [get]%s}]}"
	for name, isKeyLost := range map[string]bool{"label removed": false, "key lost": true} {
		t.Run(name, func(t *testing.T) {
			env := newTestEnv(t)
			env.deployFiles(newChartRelease("apps/shop", "", fmt.Sprintf(roleFormat, ", resourceNames: [one]"),
				newConfigMap("omitted", "x"), newConfigMap("immutable", "git")))
			uid := env.getUID("configmap/omitted")
			env.killAgent()
			// The upgrade from git then fails, since it cannot restore this object.
			env.patchObject("kubectl-edit", "configmap/immutable", `{"immutable":true,"data":{"value":"edited"}}`)
			forged := env.editRecord(env.getRecord("shop", 1), func(content *release.Release) {
				content.Manifest = env.expandID(fmt.Sprintf(roleFormat, ""))
			})
			if isKeyLost {
				env.deleteObject("secret/$ID-cairn/cairn-record-key")
				forged.Annotations["cairn.dev/note"] = strings.Replace(forged.Annotations["cairn.dev/note"], "{",
					env.expandID(`{"strays":[{"kind":"ConfigMap","namespace":"$ID","name":"omitted"}],`), 1)
			} else {
				delete(forged.Labels, "cairn.dev/agent")
			}
			env.putRecord(forged)
			env.restartAgentOnNewCommit()
			env.waitForSyncPhase(v1alpha1.Failed, "configmap $ID/immutable")
			env.assertField("clusterrole/$ID", ".rules[0].resourceNames", `["one"]`)
			env.assertField("configmap/omitted", ".metadata.uid", uid)
		})
	}
}

func TestVerificationCreatesNoRevisionForContentThatARenderCannotReproduce(t *testing.T) {
	env := newTestEnv(t)
	server := chartserver.Start()
	defer server.Close()
	_, err := server.Add(chartserver.PackageChart(appChartFiles))
	env.requireNoError(err)
	newImageDeployment := func(name string) string {
		return newDeployment(name, `image: {{ .Values.image | default "app" }}`)
	}
	hookSecret := `{apiVersion: v1, kind: Secret,
  metadata: {name: with-hook, annotations: {helm.sh/hook: "pre-install,pre-rollback"} },
  stringData: {password: {{ randAlphaNum 20 | quote }} } }`
	failAndRevertUpgrade := func(name string) {
		env.commitFiles(files{
			"apps/" + name + "/values.yaml":  "image: missing",
			"apps/" + name + "/release.yaml": "namespace: $ID\nchart: ./chart\ntimeout: 1s",
		})
		env.waitForSyncPhase(v1alpha1.Failed, name+" rolled back")
		env.deployFiles(files{
			"apps/" + name + "/values.yaml":  "",
			"apps/" + name + "/release.yaml": "namespace: $ID\nchart: ./chart",
		})
	}
	env.deployFiles(files{"apps/remote/release.yaml": "namespace: $ID\nversion: 1.0.0\nchart: " + server.OCIPrefix + "/app"},
		newChartRelease("apps/rotated", "drift: {mode: warn}", passwordObjects),
		newChartRelease("apps/with-hook", "", newPVC("data"), newImageDeployment("with-hook"), hookSecret),
		newChartRelease("apps/seeded", "", newImageDeployment("seeded"),
			"{{ if .Release.IsInstall }}\n"+newConfigMap("seed", "x")+"\n{{ end }}"))
	failAndRevertUpgrade("seeded")
	env.patchObject("rotator", "secret/rotated", `{"data":{"password":"`+encodeBase64("rotated")+`"}}`)
	hookPassword := env.getField("secret/with-hook", ".data.password")

	env.killAgent()
	env.deleteObject("secret/$ID-cairn/cairn-record-key")
	server.InjectFault(chartserver.Fault{Status: http.StatusServiceUnavailable})
	env.agentEnvVars = []string{"XDG_CACHE_HOME=" + t.TempDir()}
	env.restartAgentOnNewCommit()
	env.waitForSyncReady()
	env.waitForHistory("rotated", "1:deployed")
	env.waitForHistory("seeded", "1:superseded 2:failed 3:deployed")
	env.waitForDriftCorrection("remote", "default")
	failAndRevertUpgrade("with-hook")
	env.assertField("secret/with-hook", ".data.password", hookPassword)
}
