package e2e

import (
	"context"
	"errors"
	"path"
	"regexp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"cairn.dev/cairn/agent/api/v1alpha1"
)

// This file has the helpers for tests in which a timeout must expire. No such test requires that anything happens
// before the timeout, because a slow machine could miss it.

// expiringTimeout is shorter than the delay after which a readiness wait starts to watch pods. The agent then reads
// the pods after the timeout, with a separate deadline, so the failure has the cause that the pods show.
const expiringTimeout = "500ms"

var timeoutLinePattern = regexp.MustCompile(`(?m)^timeout: .*$`)

// commitReleaseTimeout commits timeout to the release in directory, and returns the hash. The agent resumes a pending
// revision with the new timeout.
func (env *testEnv) commitReleaseTimeout(directory, timeout string) string {
	env.Helper()
	file := directory + "/release.yaml"
	spec, err := env.repo.RunGit("show", env.head+":"+file)
	env.requireNoError(err)
	return env.commitFiles(files{file: timeoutLinePattern.ReplaceAllString(spec, "") + "\ntimeout: " + timeout})
}

// expireRollout waits until the rollout of the release in directory is blocked with a message that matches
// substrings, and then makes it time out. It returns the hash of the commit that lowers the timeout.
func (env *testEnv) expireRollout(directory string, substrings ...string) string {
	env.Helper()
	env.waitForReleasePhase(path.Base(directory), v1alpha1.Progressing, substrings...)
	return env.commitReleaseTimeout(directory, expiringTimeout)
}

// newBlockedJob returns a Job that runs until failJob is called. It fails an upgrade without a short timeout, which
// would also apply to the rollback.
func (env *testEnv) newBlockedJob(name string) (manifest string, failJob func()) {
	blocked, failJob := context.WithCancel(context.Background())
	env.Cleanup(failJob)
	env.registerPodHandler(name, func(*corev1.Pod) error {
		<-blocked.Done()
		return errors.New("the test failed this Job")
	})
	return newJob(name, "job", "", ""), failJob
}

// assertCLITimesOut runs a cairn command that cannot succeed, and checks that its output matches substrings. The output
// depends on the progress made before --timeout, so the command is repeated with a doubled timeout until it matches.
func (env *testEnv) assertCLITimesOut(args []string, substrings ...string) {
	env.Helper()
	for timeout := 3 * time.Second; ; timeout *= 2 {
		output := env.runCLIExpectError(append(slices.Clone(args), "--timeout="+timeout.String())...)
		err := env.checkExpandedContains(output, substrings...)
		if err == nil {
			return
		}
		if timeout > waitTimeout {
			env.Fatal(err)
		}
	}
}

// getShortTimeoutIfImageIsMissing returns a short release timeout for the image that never becomes ready, and "" for any other
// image, which keeps the default timeout.
func getShortTimeoutIfImageIsMissing(image string) string {
	if image == "missing" {
		return "timeout: 3s\n"
	}
	return ""
}
