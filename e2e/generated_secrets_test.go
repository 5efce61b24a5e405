package e2e

import (
	"encoding/base64"
	"fmt"
	"testing"

	"cairn.dev/cairn/agent/api/v1alpha1"
)

func newDatabaseRelease(spec string) files {
	return newChartRelease("apps/db", spec, passwordObjects, newStatefulSet("data", "1Gi", ""),
		"{apiVersion: v1, kind: Secret, metadata: {name: fixed}, stringData: {token: from-git} }")
}

// getPassword returns the password of passwordObjects, and checks that each of its copies has that value.
func (env *testEnv) getPassword(name, host string) string {
	env.Helper()
	password, err := base64.StdEncoding.DecodeString(env.getField("secret/"+name, ".data.password"))
	env.requireNoError(err)
	env.assertField("secret/"+name, ".data.url", encodeBase64("sql://app:"+string(password)+"@"+host))
	env.assertField("deployment/"+name, ".spec.template.spec.containers[0].env[0].value", string(password))
	return string(password)
}

func TestGeneratedPasswordSurvivesAsLongAsTheVolumeClaims(t *testing.T) {
	for name, disrupt := range map[string]func(env *testEnv){
		"helm uninstall": func(env *testEnv) {
			uid := env.getUID("deployment/db")
			env.runHelm("uninstall", "db")
			env.waitUntilNoError(func() error {
				return checkContains(env.getField("deployment/db", ".metadata.uid"), absent(uid), absent(notFoundValue))
			})
			env.waitForHistory("db", "1:deployed")
		},
		"helm uninstall --keep-history while stopped": func(env *testEnv) {
			env.killAgent()
			env.runHelm("uninstall", "db", "--keep-history")
			env.restartAgentOnNewCommit()
		},
		"records deleted while stopped": func(env *testEnv) {
			env.killAgent()
			env.runKubectl("delete", "secrets", "-l", "owner=helm,name=db")
			env.restartAgentOnNewCommit()
		},
		"removal and revert": func(env *testEnv) {
			env.deployFiles(files{"apps/db": deletedPath, "cairn.yaml": "remove: [db]"})
			env.assertNotFound("secret/fixed")
			env.assertContains(env.runCLI("status"), "secret $ID/db, of db")
			env.restartAgentOnNewCommit()
			env.commitFiles(newDatabaseRelease(""), files{"cairn.yaml": ""})
		},
		"disabled and enabled": func(env *testEnv) {
			env.deployFiles(newChartRelease("apps/db", "", newConfigMap("db", "x")))
			env.assertNotFound("secret/fixed")
			env.restartAgentOnNewCommit()
			env.commitFiles(newDatabaseRelease(""))
		},
	} {
		t.Run(name, func(t *testing.T) {
			env := newTestEnv(t)
			env.deployFiles(driftProbeRelease, newDatabaseRelease(""))
			expected := env.getPassword("db", "db")
			disrupt(env)
			env.waitForSyncReady()
			env.assertContains(env.getPassword("db", "db"), expected)
			env.deployFiles(files{"apps/db/values.yaml": "host: replica"})
			env.assertContains(env.getPassword("db", "replica"), expected)
			env.assertContains(env.runHelm("get", "manifest", "db"), expected)
		})
	}
}

func TestReinstallWithALostPasswordWaitsForApproval(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(newDatabaseRelease(""))
	env.assertContains(env.runCLIExpectError("approve", "db"), "is not waiting for approval")
	lostPassword := env.getPassword("db", "db")
	env.killAgent()
	env.runHelm("uninstall", "db")
	env.restartAgentOnNewCommit()
	env.waitForSyncPhase(v1alpha1.Waiting, "persistentvolumeclaim $ID/data-data-0 already exists",
		"data.password of secret $ID/db is lost", "cairn approve db")
	env.assertNotFound("statefulset/data")
	env.runCLI("approve", "db")
	env.waitForSyncReady()
	env.assertContains(env.getPassword("db", "db"), absent(lostPassword))
}

func TestHookSecretKeepsItsPasswordByItsPolicy(t *testing.T) {
	for name, annotations := range map[string]string{
		"keep": "helm.sh/resource-policy: keep", "never": "helm.sh/hook-delete-policy: never", "default": "",
	} {
		t.Run(name, func(t *testing.T) {
			env := newTestEnv(t)
			release := newChartRelease("apps/db", "", newPVC("data"), `{apiVersion: v1, kind: Secret, metadata: {name: db,
  annotations: {helm.sh/hook: pre-install, `+annotations+`} }, stringData: {password: {{ randAlphaNum 20 | quote }} } }`)
			env.deployFiles(driftProbeRelease, release)
			password := env.getField("secret/db", ".data.password")
			uid := env.getUID("secret/db")
			env.deployFiles(files{"apps/db": deletedPath, "cairn.yaml": "remove: [db]"})
			env.assertContains(env.runCLI("status"), "secret $ID/db, of db")
			env.deployFiles(release, files{"cairn.yaml": ""})
			env.assertField("secret/db", ".data.password", password)
			isReplacementExpected := name == "default"
			if isReplaced := env.getUID("secret/db") != uid; isReplaced != isReplacementExpected {
				t.Errorf("the Secret was replaced: %t, expected %t", isReplaced, isReplacementExpected)
			}
		})
	}
}

func TestFirstClaimKeepsThePasswordAndARenamedKeyWaitsForApproval(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(newChartRelease("apps/db", "", passwordObjects))
	expected := env.getPassword("db", "db")
	env.deployFiles(newChartRelease("apps/db", "", passwordObjects, newPVC("data")))
	env.assertContains(env.getPassword("db", "db"), expected)
	// A removed certificate and an added password do not count as a renamed key.
	const secretFormat = "{apiVersion: v1, kind: Secret, metadata: {name: replica}, " +
		"stringData: {password: {{ randAlphaNum 20 | quote }}, %s} }"
	for _, entry := range []string{`ca: {{ (genCA "db" 1).Cert | quote }}`, "token: {{ randAlphaNum 20 | quote }}"} {
		env.deployFiles(newChartRelease("apps/db", "", passwordObjects, newPVC("data"), fmt.Sprintf(secretFormat, entry)))
	}
	env.commitFiles(newChartRelease("apps/db", "", newPVC("data"),
		"{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {renamed: {{ randAlphaNum 20 | quote }} } }"))
	env.waitForSyncPhase(v1alpha1.Waiting, "data.renamed", "cairn approve db")
	env.assertContains(env.getPassword("db", "db"), expected)
}
