package preview

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"cairn.dev/cairn/e2e/chartserver"
)

func diffDirectory(t *testing.T, directory string) *Diff {
	return must(must(Open(Options{Directory: directory})).Diff(t.Context(), "HEAD"))
}

// diffChange commits f, applies change to the working tree, and returns the diff as unescaped Markdown.
func (f files) diffChange(t *testing.T, change files) string {
	markdown := diffDirectory(t, change.writeTo(t, f.commitToGit(t))).FormatMarkdown()
	return strings.NewReplacer(`\`, "", "&gt;", ">", "&#8203;", "").Replace(markdown)
}

func TestDiffDescribesEachTypeOfChange(t *testing.T) {
	app := newShopRepository(formatConfigMap("a: {{ .Values.a }}")).merge(files{"apps/shop/values.yaml": "a: one"})
	newDeployment := func(label string) files {
		return newManifestRelease("apps/web",
			formatManifest("apps/v1", "Deployment", "web", "spec: {selector: {matchLabels: {a: "+label+"}}}"))
	}
	newVolumeClaim := func(size string) files {
		return newManifestRelease("apps/db",
			formatManifest("v1", "PersistentVolumeClaim", "data", "spec: {resources: {requests: {storage: "+size+"}}}"))
	}
	sevenReleases := app.merge(nil)
	deleteSixReleases := files{}
	for i := range 6 {
		sevenReleases[fmt.Sprintf("apps/r%d/release.yaml", i)] = "chart: /charts/app"
		deleteSixReleases[fmt.Sprintf("apps/r%d", i)] = deleted
	}
	repositoryWithAPICheck := newShopRepository(`{{ if .Capabilities.APIVersions.Has "example.test/v1" }}` + "\n" +
		formatConfigMap("a: {{ .Values.a }}") + "{{ end }}")
	for name, testCase := range map[string]struct {
		base, change files
		expected     []string
	}{
		"a comment": {app, files{"apps/shop/values.yaml": "# why\r\na: 'one'\r\n"}, []string{"No changes."}},
		"a directory move": {
			app,
			files{"apps/shop": deleted, "apps/a/shop/release.yaml": "chart: /charts/app", "apps/a/shop/values.yaml": "a: one"},
			[]string{"No changes."},
		},
		"a value": {
			app,
			files{"apps/shop/values.yaml": "a: two"},
			[]string{"@@ .data @@", "-   a: one\n+   a: two", absent("warning")},
		},
		"a chart": {
			app,
			files{"charts/app/templates/a.yaml": deleted},
			[]string{"**removal** in shop on default: ConfigMap shop is deleted"},
		},
		"a setting": {
			app,
			files{"apps/shop/release.yaml": "{chart: /charts/app, timeout: 1h}"},
			[]string{"timeout: 5m0s -> 1h0m0s"},
		},
		"unknownFields": {
			app,
			files{"apps/shop/release.yaml": "{chart: /charts/app, unknownFields: drop}"},
			[]string{"unknownFields: fail -> drop"},
		},
		"while paused": {
			app,
			files{"apps/shop/release.yaml": "{chart: /charts/app, paused: true}", "apps/shop/values.yaml": "a: two"},
			[]string{"**held**", "paused"},
		},
		"one cluster": {
			app.merge(files{"clusters/dev.yaml": "", "clusters/prod.yaml": ""}),
			files{"apps/shop/values.prod.yaml": "a: two"},
			[]string{"### prod", absent("### dev")},
		},
		"a new cluster": {
			app.merge(files{"clusters/dev.yaml": ""}),
			files{"clusters/prod.yaml": ""},
			[]string{"### prod", "**shop** is added", absent("### dev")},
		},
		"a deleted cluster": {
			app.merge(files{"clusters/dev.yaml": "", "clusters/prod.yaml": ""}), files{
				"clusters/dev.yaml": deleted,
			}, []string{"uninstall nothing", absent("**error**")},
		},
		"the first commit": {files{"README": ""}, app, []string{"**shop** is added", absent("**error**")}},
		"a namespace": {
			app.merge(newVolumeClaim("1Gi")),
			files{"apps/shop/release.yaml": "{chart: /charts/app, namespace: b}"},
			[]string{"1 added, 0 changed, 1 removed", "shop/shop and b/shop"},
		},
		"a validation error": {app, files{"apps/shop/release.yaml": "chrat: x"}, []string{"**error**", absent("is removed")}},
		"a corrected validation error": {
			app.merge(files{"apps/shop/release.yaml": "chrat: x"}),
			app,
			[]string{"does not render at the base", absent("**error**"), absent("is removed")},
		},
		"a removal": {
			app.merge(newVolumeClaim("1Gi")),
			files{"apps/shop": deleted},
			[]string{"**removal** in shop on default: the release is uninstalled\n"},
		},
		"a removal blocked by volume claims": {
			app.merge(newVolumeClaim("1Gi")),
			files{"apps/db": deleted},
			[]string{"**held**", "volume claims (PersistentVolumeClaim data)", "retained"},
		},
		"an approved removal": {
			app.merge(newVolumeClaim("1Gi")),
			files{"apps/db": deleted, "cairn.yaml": "remove: [db]"},
			[]string{absent("**held**"), "cairn.yaml approves it"},
		},
		"a removal blocked by the release count": {sevenReleases, deleteSixReleases, []string{"more than five releases"}},
		"a removal of most releases": {
			sevenReleases,
			files{"apps/r0": deleted, "apps/r1": deleted, "apps/r2": deleted, "apps/r3": deleted},
			[]string{"**held**", "more than half"},
		},
		"a removal of less than half of the releases": {
			sevenReleases,
			files{"apps/r0": deleted, "apps/r1": deleted, "apps/r2": deleted},
			[]string{"3 removed", absent("**held**")},
		},
		"an approval that predates the deletion": {
			app.merge(newVolumeClaim("1Gi")).merge(files{"cairn.yaml": "remove: [db]"}), files{"apps/db": deleted}, []string{
				"**held**",
				"add it again in a later commit",
			},
		},
		"a removal of all releases": {app, files{"apps/shop": deleted}, []string{"all releases would be removed"}},
		"an approval of an earlier deletion": {
			app,
			files{"cairn.yaml": "remove: [db]"},
			[]string{"**removal** in db on default: if its uninstall is waiting for approval"},
		},
		"a freeze": {
			app.merge(files{"clusters/dev.yaml": "windows: [{cron: '0 9 * * 1', for: 1h, timezone: Europe/London}]"}),
			files{
				"clusters/dev.yaml": "windows: [{cron: '0 9 * * mon', for: 60m, timezone: Europe/London}]\n" +
					"freezes: [{tiers: [apps], cron: '0 9 * * 5', for: 1h}]",
			},
			[]string{"windows or freezes change for apps\n"},
		},
		"the order of tiers": {
			app,
			files{"cairn.yaml": "tiers: [apps, crds]"},
			[]string{"tiers: crds, platform, apps -> apps, crds", absent("freezes")},
		},
		"an object transfer": {
			app.merge(newVolumeClaim("1Gi")), newManifestRelease("apps/newowner",
				newVolumeClaim("1Gi")["apps/db/manifests/a.yaml"]).merge(files{"apps/db": deleted}),
			[]string{"transferred to release newowner", "transferred from release db", absent("**held**")},
		},
		"a selector": {
			app.merge(newDeployment("x")),
			newDeployment("z"),
			[]string{"**immutable**", "Deployment web changes spec.selector", "recreate: true"},
		},
		"a smaller claim": {
			app.merge(newVolumeClaim("2Gi")),
			newVolumeClaim("1Gi"),
			[]string{"cannot shrink", "never recreates"},
		},
		"a larger claim": {app.merge(newVolumeClaim("2Gi")), newVolumeClaim("3Gi"), []string{"3Gi", absent("immutable")}},
		"a CRD's versions": {
			app.merge(files{"charts/app/crds/w.yaml": formatWidgetCRD("[{name: v1}]")}), files{
				"charts/app/crds/w.yaml": formatWidgetCRD("[{name: v2}]"),
			},
			[]string{"**CRD**", "stops serving v1", "starts serving v2"},
		},
		"an added API": {
			repositoryWithAPICheck,
			newManifestRelease("crds/w", formatWidgetCRD("[{name: v1}]")),
			[]string{"**shop** is changed", "added: ConfigMap shop"},
		},
		"an existing API": {
			repositoryWithAPICheck.merge(newManifestRelease("crds/w", formatWidgetCRD("[{name: v1}]"))),
			files{"apps/shop/values.yaml": "a: two"},
			[]string{"changed: ConfigMap shop", absent("CRD")},
		},
		"a lookup": {
			app, files{
				"charts/app/templates/a.yaml": formatConfigMap(`a: {{ (lookup "v1" "Secret" "a" "b").data.x }}`),
			}, []string{"rendering failed, possibly only because", "lookup calls returned no objects", absent("**error**"), absent("deleted")},
		},
	} {
		t.Run(name, func(t *testing.T) {
			assertContains(t, testCase.base.diffChange(t, testCase.change), testCase.expected...)
		})
	}
}

func TestDiffDoesNotFetchUnchangedReleases(t *testing.T) {
	server := chartserver.Start()
	defer server.Close()
	base := newShopRepository(formatConfigMap("a: {{ .Values.a }}")).
		merge(files{"apps/other/release.yaml": "{chart: x, version: 1.0.0, repo: '" + server.URL + "'}"})
	assertContains(t, base.diffChange(t, files{"apps/shop/values.yaml": "a: two"}), "a: two", absent("other"))
	if requests := server.ListRequests(""); len(requests) > 0 {
		t.Errorf("the unchanged release's chart caused the requests %v, expected none", requests)
	}
}

func TestRandomValuesAreNotReportedAsChanges(t *testing.T) {
	base := newShopRepository(formatConfigMap("a: {{ .Values.a }}\n  id: {{ uuidv4 }}\n  at: {{ now | unixEpoch | quote }}\n" +
		"  file: |\n    salt {{ randAlpha 12 }}\n    b {{ .Values.a }}")).merge(files{
		"charts/app/templates/s.yaml": formatManifest("v1", "Secret", "s",
			`stringData: {p: {{ .Values.p | default (randAlpha 12) }}, k: {{ genPrivateKey "ecdsa" | quote }} }`),
		"charts/app/templates/j.yaml": formatManifest("batch/v1", "Job", "'j-{{ randAlpha 8 | lower }}'", ""),
		"apps/shop/values.yaml":       "a: one",
	})
	text := base.diffChange(t, files{"apps/shop/values.yaml": "a: two"})
	assertContains(t, text, "Objects: 1", "+   a: two", "+     b two", "(random)")
	if addedLineCount := strings.Count(text, "\n+ "); addedLineCount != 2 {
		t.Errorf("%d lines are added, expected 2:\n%s", addedLineCount, text)
	}
	assertContains(t, base.diffChange(t, files{"apps/shop/values.yaml": "{a: one, p: hunter2}"}), "Objects: 1",
		"+   p: (hidden, changed)", absent("hunter"), absent("aHVudGVy"))
}

func TestAChangeNextToARandomValueIsShownOrNoted(t *testing.T) {
	diffHostChange := func(url string) string {
		return newShopRepository(formatConfigMap("url: "+url)).merge(files{"apps/shop/values.yaml": "host: one"}).
			diffChange(t, files{"apps/shop/values.yaml": "host: two"})
	}
	assertContains(t, diffHostChange("postgres://u:{{ randAlphaNum 8 }}@{{ .Values.host }}"),
		"-   url: postgres://u:(random)@one\n+   url: postgres://u:(random)@two")
	assertContains(t, diffHostChange("{{ randAlpha 8 }}{{ .Values.host }}"), "may hide a change", absent("objects are unchanged"))
}

func TestDiffShowsObjectsWithAPlaceholderInTheName(t *testing.T) {
	newVolumeClaim := func(size string) string {
		return formatManifest("v1", "PersistentVolumeClaim", "'data-{{ .Values.id }}'",
			"spec: {resources: {requests: {storage: "+size+"}}}")
	}
	base := newShopRepository(newVolumeClaim("1Gi")).merge(files{
		"apps/shop/secrets.yaml": encryptYAML(t, "id: a"), "apps/two/secrets.yaml": encryptYAML(t, "id: b"),
		"apps/two/release.yaml": "{chart: /charts/app, namespace: shop}",
	})
	const title = "PersistentVolumeClaim data-" + placeholder
	assertContains(t, base.diffChange(t, files{"charts/app/templates/a.yaml": newVolumeClaim("2Gi")}), "changed: "+title,
		"storage: 2Gi", absent("**error**"))
	assertContains(t, base.diffChange(t, files{"charts/app/templates/a.yaml": deleted}), title+" is no longer declared")
	assertContains(t, base.diffChange(t, files{"apps/shop": deleted, "charts/app/templates/a.yaml": newVolumeClaim("2Gi")}),
		"**held**", "volume claims ("+title, absent("transferred"))
}

func TestGeneratedCertificatesAreMaskedCompletely(t *testing.T) {
	formatCertificate := func(serial string) string {
		return "ca:\n-----BEGIN CERTIFICATE-----\n" + serial + "\ndates\n-----END CERTIFICATE-----\n"
	}
	const expected = "ca:\n(random)\n"
	if actual := maskRandomText(formatCertificate("a"), formatCertificate("b")); actual != expected {
		t.Errorf("the result is %q, expected %q", actual, expected)
	}
}

func TestDiffNamesChangedKeysOfEncryptedFiles(t *testing.T) {
	const file, plaintext = "apps/shop/secrets.yaml", "db: {user: hunter1, password: hunter2}\nold: hunter3"
	base := newShopRepository(formatConfigMap("a: {{ .Values.db.user }}")).
		merge(files{file: encryptYAML(t, plaintext), "clusters/default.yaml": encryptYAML(t, "vars: {token: hunter4}")})
	directory := base.commitToGit(t)
	runCommand(t, directory, "sops", "set", file, `["db"]["password"]`, `"hunter5"`)
	runCommand(t, directory, "sops", "set", file, `["new"]`, `"hunter6"`)
	runCommand(t, directory, "sops", "unset", file, `["old"]`)
	runCommand(t, directory, "sops", "set", "clusters/default.yaml", `["vars"]["token"]`, `"hunter7"`)
	assertContains(t, diffDirectory(t, directory).FormatMarkdown(), "changes db.password\n", "adds new\n", "removes old\n",
		"changes vars.token\n", "rendered with placeholder values", absent("re-encrypted"), absent("hunter"), absent("ENC"))

	assertContains(t, base.diffChange(t, files{file: encryptYAML(t, plaintext)}),
		"was re-encrypted, so any of these values may have changed: db.password, db.user, old")

	directory = base.commitToGit(t)
	if err := os.Rename(filepath.Join(directory, "apps/shop"), filepath.Join(directory, "apps/team")); err != nil {
		t.Fatal(err)
	}
	files{"apps/team/release.yaml": "{chart: /charts/app, namespace: shop, releaseName: shop}"}.writeTo(t, directory)
	assertContains(t, diffDirectory(t, directory).FormatMarkdown(), "1 changed, 0 removed", absent("adds"))
}

func TestMarkdownEscapesMarkup(t *testing.T) {
	base := newShopRepository(formatConfigMap("a: {{ .Values.a | quote }}"))
	text := diffDirectory(t, files{
		"apps/shop/values.yaml": "a: \"x\\n`````\\n</details>\"",
		"apps/b/release.yaml":   "'<img src=x> | [a](b) @team `c`': 1",
	}.writeTo(t, base.commitToGit(t))).FormatMarkdown()
	assertContains(t, text, "\n``````diff\n", "\n``````\n", "&lt;img src=x&gt; \\| \\[a\\](b) @&#8203;team \\`c\\`", absent("<img"))
	assertContains(t, escapeMarkdown("a.yaml:100:5 :white_check_mark: www.example.test"), absent(":100:"), absent(":white"), absent("www."))
	const expected = `a\x1b[2J\u202eb`
	if actual := escapeControlCharacters("a\x1b[2J\u202eb"); actual != expected {
		t.Errorf("the result is %q, expected %q", actual, expected)
	}
}

func TestMarkdownFitsACommentAndKeepsItsWarnings(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 30 {
		cluster := ClusterDiff{Name: "prod"}
		for i := range 1 << random.IntN(12) {
			lines := strings.Split(strings.Repeat("+ "+strings.Repeat("é", random.IntN(400))+"\n", random.IntN(40)), "\n")
			cluster.Releases = append(cluster.Releases,
				ReleaseDiff{Name: fmt.Sprint("r", i), Action: ActionChanged, Objects: []ObjectDiff{{"a", ActionChanged, lines}}})
		}
		cluster.Releases = append(cluster.Releases,
			ReleaseDiff{
				Name:     "last",
				Action:   ActionRemoved,
				Warnings: []Warning{{WarningBlocked, "the uninstall requires approval"}},
			})
		text := (&Diff{Base: "main", Clusters: []ClusterDiff{cluster}}).FormatMarkdown()
		hasUnclosedCodeBlock := strings.Count(text, "```")%2 != 0
		if len(text) > maxMarkdownBytes || hasUnclosedCodeBlock ||
			!strings.Contains(text, "the uninstall requires approval") ||
			strings.Count(text, "<details>") < len(cluster.Releases)-1 && !strings.Contains(text, "is truncated") {
			t.Fatalf("for %d releases, the comment has %d bytes; expected at most %d, with closed code blocks, "+
				"the warning, and a notice of any truncation:\n%.500s", len(cluster.Releases), len(text), maxMarkdownBytes, text)
		}
	}
}

func TestAChangedReleaseIsRenderedAsAnUpgrade(t *testing.T) {
	newUpgradeOnlyRepository := func(text string) files {
		return newShopRepository("{{ if .Release.IsUpgrade }}\n" + text + "{{ end }}").
			merge(files{"apps/shop/values.yaml": "a: one"})
	}
	repository := newUpgradeOnlyRepository(formatConfigMap(`a: {{ required "set a" .Values.a }}`))
	unsetValue := files{"apps/shop/values.yaml": ""}
	assertContains(t, repository.diffChange(t, files{"apps/shop/values.yaml": "a: two"}), "-   a: one\n+   a: two")
	assertFindings(t, diffDirectory(t, unsetValue.writeTo(t, repository.commitToGit(t))).Errors, "set a")
	report := repository.merge(unsetValue).runCheck(t)
	assertFindings(t, report.Errors)
	assertFindings(t, report.Notes, "an upgrade would fail: .*set a")

	requiresLookup := newUpgradeOnlyRepository(`{{ if not (lookup "v1" "Secret" "shop" "db") }}` +
		`{{ fail "set the password" }}{{ end }}`)
	assertFindings(t, diffDirectory(t, unsetValue.writeTo(t, requiresLookup.commitToGit(t))).Errors)
	assertContains(t, repository.diffChange(t, requiresLookup), absent("removal"))

	// An upgrade of the release that provides the CRD would fail, but that release is unchanged.
	repositoryWithAPICheck := newUpgradeOnlyRepository(`{{ if not (.Capabilities.APIVersions.Has "example.test/v1") }}` +
		`{{ fail "no API" }}{{ end }}` + "\n" + formatConfigMap("a: {{ .Values.a }}")).merge(files{
		"crds/op/release.yaml": "chart: ./chart", "crds/op/chart/Chart.yaml": "{apiVersion: v2, name: op, version: 1.0.0}",
		"crds/op/chart/templates/a.yaml": `{{ if .Release.IsUpgrade }}{{ fail "never" }}{{ end }}` + "\n" +
			formatWidgetCRD("[{name: v1, served: true}]"),
	})
	assertContains(t, repositoryWithAPICheck.diffChange(t, files{"apps/shop/values.yaml": "a: two"}),
		"+   a: two", absent("never"), absent("no API"))
}
