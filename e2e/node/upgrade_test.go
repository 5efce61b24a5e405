//go:build node && linux

package node

import (
	"os"
	"strings"

	"cairn.dev/cairn/e2e/gitserver"
)

// generatedSecret is a template for which each render generates a new password.
const generatedSecret = `{apiVersion: v1, kind: Secret, metadata: {name: generated}, ` +
	`stringData: {password: {{ randAlphaNum 20 | quote }} } }`

// testUpgradeFromReleasedAgent bootstraps the binary in CAIRN_RELEASED on the empty cluster, and verifies that its
// self-upgrade to the binary under test changes no release.
func (l *lifecycleTest) testUpgradeFromReleasedAgent() {
	releasedBinary := os.Getenv("CAIRN_RELEASED")
	l.loadAgentImage("node.test/cairn:released", releasedBinary)
	files := newAgentImageFiles("node.test/cairn:released")
	files["apps/shop/chart/templates/generated.yaml"] = generatedSecret
	files["apps/shop/release.yaml"] = "chart: ./chart\ntimeout: 1m\n"
	for name, object := range map[string]string{
		"paused": "{apiVersion: v1, kind: ConfigMap, metadata: {name: paused}}",
		"retired": "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, " +
			"spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}",
	} {
		files["apps/"+name+"/release.yaml"] = ""
		files["apps/"+name+"/manifests/all.yaml"] = object
	}
	l.commitFiles(files)
	l.mustRunCommand(releasedBinary, "bootstrap", "--repo", l.repoURL, "--cluster=prod", "--ca-file", l.caFile,
		"--git-token-file", l.setGitToken("third-token"), "--image=node.test/cairn:released")
	l.requireContains(l.runCLIExpectError(l.commitAndGetSyncArgs(map[string]string{
		"apps/shop/values.yaml":    "args: ['false']\n",
		"apps/shop/release.yaml":   "chart: ./chart\ntimeout: 10s\n",
		"apps/paused/release.yaml": "paused: true",
		"apps/retired":             gitserver.DeletionMarker,
	})...), "shop rolled back")
	l.waitUntil("the failed pod is deleted", func() bool {
		return strings.Count(l.mustRunCommand("kubectl", "-n", "shop", "get", "pods", "-l", "app=shop", "-o", "name"),
			"pod/") == 1
	})
	before := l.describeReleases()

	l.commitFiles(newAgentImageFiles("node.test/cairn:1"))
	l.waitUntil("the new agent has finished its own upgrade and signed every release", func() bool {
		const releaseCount = 5 // base, shop, paused, retired and the agent's own release
		checkpoints := l.getJSONPath(agentNamespace, "releases", "{.items[*].status.checkpoint.keyID}")
		return len(strings.Fields(checkpoints)) == releaseCount &&
			l.getJSONPath(agentNamespace, "release/cairn", "{.status.phase}") == "Ready" &&
			l.getJSONPath(agentNamespace, "pods", "{.items[*].spec.containers[0].image}") == "node.test/cairn:1"
	})
	output := l.runCLIExpectError(
		l.commitAndGetSyncArgs(map[string]string{"README.md": "a commit for the new agent"})...)
	l.requireContains(output, "shop rolled back")
	l.requireContains(l.runCLI("status"), "paused in release.yaml",
		"will be uninstalled when all other releases of the commit are ready")
	if after := l.describeReleases(); after != before {
		l.Errorf("expected the objects from before the upgrade:\n%s\nactual:\n%s", before, after)
	}
}

// describeReleases lists the objects of the releases, including Helm's release Secrets, with their UIDs, restart
// counts and passwords.
func (l *lifecycleTest) describeReleases() string {
	const format = `{range .items[*]}{.metadata.name} {.metadata.uid} ` +
		`{.status.containerStatuses[*].restartCount} {.data.password}{"\n"}{end}`
	const resources = "pods,deployments,secrets,configmaps,persistentvolumeclaims"
	var descriptions []string
	for _, namespace := range []string{"base", "shop", "paused", "retired"} {
		descriptions = append(descriptions, l.getJSONPath(namespace, resources, format))
	}
	return strings.Join(descriptions, "\n")
}
