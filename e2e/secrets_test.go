package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"cairn.dev/cairn/agent/api/v1alpha1"
)

func TestTamperedSecretIsNeverAppliedAndAKeyAddedLaterIsUsed(t *testing.T) {
	env := newTestEnv(t)
	_, encrypt := env.generateAgeKey("keys/age.key")
	env.agentFlags = []string{"--key-file", filepath.Join(env.tempDir, "keys")}
	env.deployFiles(appChart, newAppRelease("apps/shop", "", ""),
		files{"apps/shop/secrets.yaml": encrypt("message: first-secret")})

	encrypted := encrypt("message: second-secret\nimage: app:2")
	_, withoutFirstLine, _ := strings.Cut(encrypted, "\n")
	withoutBlock, _, _ := strings.Cut(encrypted, "sops:")
	otherKey, encryptForOtherKey := env.generateAgeKey("other.key")
	for cause, content := range map[string]string{
		"MAC":               withoutFirstLine,
		"sops":              withoutBlock,
		"must be encrypted": "message: plain",
	} {
		env.commitFiles(files{"apps/shop/secrets.yaml": content})
		env.waitForSyncPhase(v1alpha1.Failed, "apps/shop/secrets.yaml", cause)
		env.assertField("configmap/shop", ".data.value", "first-secret")
	}
	env.commitFiles(files{"apps/shop/secrets.yaml": encryptForOtherKey("message: third-secret")})
	env.waitForSyncPhase(v1alpha1.Failed, "age1")
	env.requireNoError(os.Rename(otherKey, filepath.Join(env.tempDir, "keys/other.key")))
	env.waitForSyncReady()
	env.assertField("configmap/shop", ".data.value", "third-secret")
}

func TestEachKeyFileIsUsed(t *testing.T) {
	env := newTestEnv(t)
	firstKey, encryptForFirstKey := env.generateAgeKey("first.key")
	secondKey, encryptForSecondKey := env.generateAgeKey("second.key")
	env.agentFlags = []string{"--key-file", firstKey, "--key-file", secondKey}
	env.deployFiles(appChart, newAppRelease("apps/shop", "", ""), files{"clusters/default.yaml": ""},
		files{
			"apps/shop/secrets.yaml":         encryptForFirstKey("message: first-secret"),
			"apps/shop/secrets.default.yaml": encryptForSecondKey("image: second-secret"),
		})
	env.assertField("configmap/shop", ".data.value", "first-secret")
	env.assertField("deployment/shop", imagePath, "second-secret")
}

func TestNoOutputContainsASecret(t *testing.T) {
	env := newTestEnv(t)
	key, encrypt := env.generateAgeKey("age.key")
	const secret = `s3cr3t "quoted" value!`
	const generated = "made-by-the-chart"
	env.agentFlags = []string{"--key-file", key}
	validTemplate := fmt.Sprintf(`{apiVersion: v1, kind: Secret, metadata: {name: s}, `+
		`stringData: {a: {{ quote .Values.token }}, b: %s} }`, generated)
	env.deployFiles(newChartRelease("apps/shop", "", validTemplate),
		files{"apps/shop/secrets.yaml": encrypt("token: '" + secret + "'")})
	var outputs []string
	for _, invalidTemplate := range []string{
		`{{ fail (printf "%s %q %s" .Values.token .Values.token (b64enc .Values.token)) }}`,
		strings.Replace(validTemplate, "stringData: {", "data: {c: 'not base64!'}, stringData: {", 1),
		strings.Replace(validTemplate, "stringData: {", "stringData: {c: 5, ", 1),
		strings.Replace(validTemplate, "stringData: {", "type: 7, stringData: {", 1),
		strings.Replace(validTemplate, "{name: s}", "{name: s, labels: {x: {{ quote .Values.token }} } }", 1),
		validTemplate + "\n---\n" + strings.Replace(newDeployment("d", "image: "+generated), "replicas: 1",
			"replicas: {{ quote .Values.token }}", 1),
		validTemplate + "\n---\nbroken: {{ .Values.token }}: : x",
	} {
		env.commitFiles(newChartRelease("apps/shop", "", invalidTemplate))
		env.waitForSyncPhase(v1alpha1.Failed, "shop")
		outputs = append(outputs, env.runKubectl("get", "cairn,events", "-n", env.agentNamespace(), "-o", "yaml"),
			env.runHelm("history", "shop"))
	}
	env.deployFiles(newChartRelease("apps/shop", "", validTemplate))
	env.patchObject("kubectl-edit", "secret/s", `{"stringData":{"a":"manual-edit"}}`)
	env.waitUntilNoError(func() error {
		return checkContains(env.runCLI("status", "shop"), "secret "+env.id+"/s: data.a, by kubectl-edit")
	})
	outputs = append(outputs, env.readAgentLog(), env.getMetrics(), env.runCLI("status", "-o", "json"))
	for _, value := range []string{"s3cr3t", generated, "manual-edit"} {
		env.assertContains(strings.Join(outputs, "\n"), absent(value), absent(encodeBase64(value)[:8]))
	}
}

func TestSecretInAnErrorReachesNoCommitStatusEventOrLog(t *testing.T) {
	const password = "correct-horse-battery"
	env := newForgeTestEnv(t)
	key, encrypt := env.generateAgeKey("age.key")
	env.commitFiles(files{"apps/shop/secrets.yaml": encrypt("password: " + password)},
		newChartRelease("apps/shop", "", `{{ fail (print "weak " .Values.password " " (b64enc .Values.password)) }}`))
	env.startAgent("--key-file", key)
	env.waitForCommitStatus(env.head, "failure shop failed")
	env.waitUntilNoError(func() error {
		return checkContains(env.runKubectl("get", "events", "-n", env.agentNamespace()), "weak")
	})
	env.assertContains(strings.Join(env.listCommitStatuses(env.head), "\n")+env.runKubectl("get",
		"cairn,events,configmaps", "-n", env.agentNamespace(), "-o", "yaml")+env.readAgentLog()+env.getMetrics(),
		absent(password), absent(encodeBase64(password)))
}

func TestEncryptedManifestsAndClusterVariablesAreAppliedRestoredAndRedacted(t *testing.T) {
	env := newTestEnv(t)
	key, encrypt := env.generateAgeKey("age.key")
	const manifestSecret, clusterSecret = "Manifest Secret!", "Cluster Secret!"
	env.agentFlags = []string{"--key-file", key}
	env.deployFiles(files{
		"clusters/default.yaml": encrypt("vars: {token: "+clusterSecret+"}", "--encrypted-regex", "^token$"),
	},
		newManifestRelease("apps/encrypted", "",
			encrypt(newConfigMap("encrypted", manifestSecret), "--encrypted-regex", "^data$")),
		newManifestRelease("apps/substituted", "", newConfigMap("substituted", "${vars.token}")))
	for name, value := range map[string]string{"encrypted": manifestSecret, "substituted": clusterSecret} {
		env.assertField("configmap/"+name, ".data.value", value)
		env.patchObject("kubectl-edit", "configmap/"+name, `{"data":{"value":"manual-edit"}}`)
		env.waitForField("configmap/"+name, ".data.value", value)
	}

	// The API server includes an invalid label value in its error.
	newLabelledConfigMap := func(name, value string) string {
		return fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: %s, labels: {token: %q}}}", name, value)
	}
	env.commitFiles(newManifestRelease("apps/encrypted", "",
		encrypt(newLabelledConfigMap("encrypted", manifestSecret), "--encrypted-regex", "^token$")),
		newManifestRelease("apps/substituted", "", newLabelledConfigMap("substituted", "${vars.token}")))
	for range 2 {
		env.waitForSyncPhase(v1alpha1.Failed, "2 releases failed", "[redacted]")
		env.assertContains(env.runKubectl("get", "cairn,events,configmaps", "-n", env.agentNamespace(),
			"-o", "yaml")+env.runHelm("history", "encrypted")+env.runHelm("history",
			"substituted")+env.readAgentLog()+env.getMetrics(),
			absent("Secret!"), absent(encodeBase64(manifestSecret)), absent(encodeBase64(clusterSecret)))
		env.restartAgentOnNewCommit()
	}
}

func TestRejectedDriftCorrectionIsRedactedBeforeAnySecretIsDecrypted(t *testing.T) {
	env := newTestEnv(t)
	key, encrypt := env.generateAgeKey("age.key")
	const password = "Stored Secret!"
	env.agentFlags = []string{"--key-file", key}
	env.deployFiles(newManifestRelease("apps/shop", "",
		encrypt(newConfigMap("shop", password), "--encrypted-regex", "^data$")))
	env.killAgent()
	env.repo.SetDown(true)
	env.applyManifest(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy,
  metadata: {name: $ID}, spec: {
  matchConstraints: {namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: $ID}},
    resourceRules: [{apiGroups: [""], apiVersions: [v1], resources: [configmaps], operations: [CREATE]}]},
  validations: [{expression: "false", messageExpression: "'too weak: ' + object.data.value"}]}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: $ID},
  spec: {policyName: $ID, validationActions: [Deny]}}`)
	env.waitForRejection("too weak", "--kubeconfig", env.agentKubeconfig, "create", "configmap", "probe",
		"--from-literal=value=x")
	env.deleteObject("configmap/shop")
	env.startAgent()
	env.waitUntilNoError(func() error {
		return checkContains(env.readAgentLog(), "action=Stuck", "too weak: [redacted]")
	})
	env.assertContains(env.readAgentLog(), absent("Secret!"))
}

func TestTransformedSecretInARenderErrorReachesNoOutput(t *testing.T) {
	env := newForgeTestEnv(t)
	key, encrypt := env.generateAgeKey("age.key")
	const template = `{{ fail (printf "password %s is weak" (.Values.password | nospace | upper)) }}`
	env.applyManifest("{apiVersion: v1, kind: Namespace, metadata: {name: $ID}}\n---\n" +
		"{apiVersion: v1, kind: Secret, metadata: {name: source, namespace: $ID}, stringData: {password: live horse}}")
	repository := env.mergeFiles([]files{
		{
			"cairn.yaml":                  "",
			"apps/encrypted/secrets.yaml": encrypt("password: stored horse"),
			"apps/live/values.yaml":       "password: ${vars.password}",
		},
		newChartRelease("apps/encrypted", "", template),
		newChartRelease("apps/live", `vars: {password: {from: secret/$ID/source, path: "{.data.password}"}}`, template),
	})
	env.commitFiles(repository)
	env.startAgent("--key-file", key)
	env.waitForReleasePhase("encrypted", v1alpha1.Failed, "is weak")
	env.waitForReleasePhase("live", v1alpha1.Failed, "is weak")
	env.waitForCommitStatus(env.head, "failure")
	env.waitUntilNoError(func() error {
		return checkContains(env.runKubectl("get", "events", "-n", env.agentNamespace()), "is weak")
	})
	env.assertContains(strings.Join(env.listCommitStatuses(env.head), "\n")+env.runKubectl("get",
		"syncs.cairn.dev,releases.cairn.dev,events,configmaps", "-n", env.agentNamespace(),
		"-o", "yaml")+env.readAgentLog(),
		"password [redacted] is weak", absent("HORSE"))

	env.writeFiles(repository)
	env.assertContains(env.runFailingOfflineCommand("render", "encrypted", "--key-file", key),
		"password [redacted] is weak", absent("HORSE"))
}

func TestTransformedSecretInARejectedObjectReachesNoOutput(t *testing.T) {
	env := newTestEnv(t)
	key, encrypt := env.generateAgeKey("age.key")
	const secret = "{{ upper .Values.password | quote }}"
	objectByRelease := map[string]string{
		"value": "{apiVersion: v1, kind: ConfigMap, metadata: {name: value, labels: {token: " + secret + "} } }",
		"key":   "{apiVersion: v1, kind: ConfigMap, metadata: {name: key, labels: { " + secret + ": x} } }",
		"name":  "{apiVersion: v1, kind: ConfigMap, metadata: {name: " + secret + " } }",
		"unnamed": `{apiVersion: v1, kind: ConfigMap, ` +
			`metadata: {name: {{ upper .Values.password | replace " " "/" }} } }`,
		"quantity": newDeployment("quantity", "image: app, resources: {limits: {memory: "+secret+" } }"),
	}
	for name, object := range objectByRelease {
		env.commitFiles(newChartRelease("apps/"+name, "", object),
			files{"apps/" + name + "/secrets.yaml": encrypt("password: stored horse")})
	}
	for name, image := range map[string]string{
		"public":  "{{ .Values.image }}",
		"derived": "missing:{{ upper .Values.password | nospace }}",
	} {
		env.commitFiles(newChartRelease("apps/"+name, "", newDeployment(name, `image: "`+image+`"`)),
			files{
				"apps/" + name + "/secrets.yaml": encrypt("password: stored horse"),
				"apps/" + name + "/values.yaml":  "image: example.test/missing:1.2",
			})
	}
	env.startAgent("--key-file", key)
	env.expireRollout("apps/public", "ImagePullBackOff")
	env.expireRollout("apps/derived", "ImagePullBackOff")
	env.waitForReleasePhase("public", v1alpha1.Failed, "ImagePullBackOff", "image example.test/missing:1.2")
	env.waitForReleasePhase("derived", v1alpha1.Failed, "ImagePullBackOff")
	env.waitForReleasePhase("value", v1alpha1.Failed, "metadata.labels", "a valid label")
	env.waitForReleasePhase("key", v1alpha1.Failed, "metadata.labels", "name part must")
	env.waitForReleasePhase("name", v1alpha1.Failed, "metadata.name", "RFC 1123")
	env.waitForReleasePhase("unnamed", v1alpha1.Failed, "may not contain '/'")
	env.waitForReleasePhase("quantity", v1alpha1.Failed, "memory")
	env.assertContains(env.runKubectl("get", "cairn,events", "-n", env.agentNamespace(),
		"-o", "yaml")+env.readAgentLog(), absent("HORSE"))
}
