package main

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/cmd/cairn/internal/agentstatus"
	"cairn.dev/cairn/cmd/cairn/internal/annotate"
)

const exportCommand = "bootstrap --export --image cairn:1 --repo https://git.example.test/ops/fleet.git"

func TestClusterCommandUsageErrorsSuggestFix(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	t.Setenv("KUBECONFIG", os.DevNull)
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	writeFile(t, "flags.yaml", "flags: {poll: 1m}")
	writeFile(t, "duplicate.yaml", "replicas: 1\nreplicas: 2")
	for commandLine, expected := range map[string]string{
		"pause":                                    "`cairn pause RELEASE [flags]`",
		"bootstrap a-pasted-token":                 "`cairn bootstrap [flags]`",
		"import flux":                              "`cairn import helmfile FILE [flags]`",
		"pause shop --for 1d":                      "such as 90s, 30m or 48h",
		"teardown --timeout 0":                     "such as 90s, 30m or 48h",
		"status":                                   "set KUBECONFIG or --kubeconfig",
		"status --context prod":                    "check KUBECONFIG, --kubeconfig and --context",
		"status -o yaml":                           "text or json",
		"sync --commit HEAD":                       "git rev-parse HEAD",
		exportCommand + " --values flags.yaml":     "cannot set flags",
		exportCommand + " --values duplicate.yaml": `"replicas" already set`,
		exportCommand + " --repo example.test/a":   "https://host/path or git@host:path",
		exportCommand + " --ref a..b":              "--ref",
		exportCommand + " --forge gitea":           "--forge-token-file",
	} {
		_, err := runCLI(t, commandLine)
		if err == nil || !strings.Contains(err.Error(), expected) || strings.Contains(err.Error(), "a-pasted-token") {
			t.Errorf("cairn %s: expected %q, actual %v", commandLine, expected, err)
		}
	}
}

func TestExportKeepsAllFlagsWithoutReadingCredentialFiles(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	commandLine := exportCommand + " --repo git@git.example.test:ops/fleet.git" +
		" --forge gitea --forge-token-file absent --key-file absent --switch-source"
	_, err := runCLI(t, commandLine,
		"--forge=gitea", "under the key forge-token.git.example.test",
		"--ssh-key-file=", "--known-hosts=", "--switch-source=true")
	if err != nil {
		t.Error(err)
	}
}

func TestResumeAndRetryMessagesDependOnReleaseStatus(t *testing.T) {
	ready := v1alpha1.ReleaseStatus{Phase: v1alpha1.Ready}
	readyAndPausedInSpec := v1alpha1.ReleaseStatus{Phase: v1alpha1.Ready, PausedInSpec: true}
	failed := v1alpha1.ReleaseStatus{Phase: v1alpha1.Failed, Message: "rolled back"}
	failedAndPausedInSpec := v1alpha1.ReleaseStatus{Phase: v1alpha1.Failed, PausedInSpec: true}
	invalid := v1alpha1.ReleaseStatus{Phase: v1alpha1.Failed, InvalidSpec: true, Message: "release.yaml:1: unknown field"}
	waiting := v1alpha1.ReleaseStatus{Phase: v1alpha1.Waiting, Message: "waiting for db"}
	for _, testCase := range []struct {
		computeUpdate  annotate.UpdateFunc
		status         v1alpha1.ReleaseStatus
		pauseRemaining time.Duration
		expected       string
	}{
		{computeResumeUpdate, ready, time.Hour, "is resumed"},
		{computeResumeUpdate, ready, -time.Hour, "nothing changes"},
		{computeResumeUpdate, readyAndPausedInSpec, time.Hour, "commit `paused: false`"},
		{computeResumeUpdate, failedAndPausedInSpec, 0, "commit `paused: false`"},
		{computeRetryUpdate, failed, 0, "will be retried;"},
		{computeRetryUpdate, failed, time.Hour, "when its pause ends"},
		{computeRetryUpdate, invalid, 0, "shop cannot be retried"},
		{computeRetryUpdate, waiting, 0, "only a Failed release"},
	} {
		release := agentstatus.Release{
			Name:          "shop",
			ReleaseStatus: testCase.status,
			PausedUntil:   time.Now().Add(testCase.pauseRemaining),
		}
		update, err := testCase.computeUpdate(release)
		if !strings.Contains(fmt.Sprint(update.Message, err), testCase.expected) {
			t.Errorf("%+v: expected %q, actual message %q and error %v", release, testCase.expected, update.Message, err)
		}
	}
}
