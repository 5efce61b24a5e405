package e2e

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"cairn.dev/cairn/e2e/chartserver"
)

// randomChart generates a new password in each render, so each upgrade restarts its pod.
var randomChart = files{
	"Chart.yaml": newChartYAML("random", "2.0.0"),
	"templates/all.yaml": `
{{- $password := randAlphaNum 20 }}
apiVersion: v1
kind: Secret
metadata: {name: {{ .Release.Name }}}
stringData: {password: {{ $password | quote }}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ .Release.Name }}}
spec:
  selector: {matchLabels: {app: {{ .Release.Name }}}}
  template:
    metadata:
      labels: {app: {{ .Release.Name }}}
      annotations: {checksum/secret: {{ sha256sum $password | quote }}}
    spec:
      containers: [{name: app, image: {{ .Values.image | default "db:1" }}}]
`,
}

func TestMigrationFromHelmfileRestartsNoPod(t *testing.T) {
	env := newTestEnv(t)
	chartServer := chartserver.Start()
	t.Cleanup(chartServer.Close)
	_, err := chartServer.Add(chartserver.PackageChart(randomChart))
	env.requireNoError(err)
	env.writeFiles(prefixPaths("old/charts/app", appChartFiles))
	env.writeFile("old/common.yaml", "replicas: 3\nenv: {LITERAL: '${vars.x}', WHO: common, SWITCH: on}\n")
	env.writeFile("old/db.yaml", "image: db:2\nlimits: {size: 10000000}\n")
	file := env.writeFile("old/helmfile.yaml", `
helmDefaults: {wait: true, timeout: 60}
repositories: [{name: test, url: "`+chartServer.URL+`"}]
releases:
  - {name: db, namespace: $ID, chart: test/random, version: 2.0.0, values: [db.yaml],
    set: [{name: "ports[0]", value: 5432}]}
  - {name: cache, namespace: $ID, chart: test/random, version: 2.0.0}
  - name: shop
    namespace: $ID
    chart: ./charts/app
    needs: [db]
    values: [common.yaml, {env: {WHO: inline}}]
    set: [{name: replicas, value: 2}]
    setString: [{name: env.PORT, value: 80}]
`)
	syncCommand := env.newCommand("helmfile", "--file", file, "sync")
	syncCommand.Env = append(syncCommand.Env, "HELMFILE_UPGRADE_NOTICE_DISABLED=1")
	if output, err := syncCommand.CombinedOutput(); err != nil {
		t.Fatalf("helmfile sync: %v\n%s", err, output)
	}
	podsBefore := env.listPods()
	password := env.getField("secret/db", ".data.password")
	env.assertContains(podsBefore, "db-", "cache-", "shop-")

	directory := filepath.Join(env.tempDir, "new")
	env.assertContains(env.runProgram("", cairnBinary, "import", "helmfile", file, "--cluster", "prod",
		"--dir", directory), "imported into "+directory+": 3.")
	imported := files{}
	env.requireNoError(fs.WalkDir(os.DirFS(directory), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(filepath.Join(directory, name))
		imported[name] = string(data)
		return err
	}))
	env.commitFiles(imported)
	env.startAgent("--cluster", "prod")
	env.waitForSyncReady()

	assertUnchanged := func() {
		t.Helper()
		for _, name := range []string{"db", "cache", "shop"} {
			env.waitForHistory(name, "1:deployed")
			env.assertField("deployment/"+name, `.metadata.annotations.deployment\.kubernetes\.io/revision`, "1")
		}
		env.assertField("secret/db", ".data.password", password)
		if podsAfter := env.listPods(); podsAfter != podsBefore {
			t.Fatalf("the pods are\n%sexpected\n%s", podsAfter, podsBefore)
		}
	}
	assertUnchanged()

	// The agent has adopted the releases. After a restart, it corrects drift and still restarts no pod.
	env.stopAgent()
	env.deployFiles(files{"README.md": "Moved."})
	env.patchObject("kubectl-edit", "configmap/shop", `{"data":{"value":"edited"}}`)
	env.waitForField("configmap/shop", ".data.value", "default")
	assertUnchanged()

	env.deployFiles(files{"apps/cache/values.prod.yaml": "image: db:3\n"})
	env.waitForHistory("cache", "1:superseded 2:deployed")
	env.assertField("deployment/cache", imagePath, "db:3")
}
