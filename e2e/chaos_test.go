package e2e

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"cairn.dev/cairn/agent/kube"
)

var (
	chaosFaultCount = flag.Int("faults", 40, "number of faults that the chaos test injects")
	chaosSeed       = flag.Uint64("seed", 1, "random seed of the chaos test")
)

// faultsPerConvergenceCheck is the number of faults between two calls of waitForConvergence.
const faultsPerConvergenceCheck = 25

// chaosRelease is a release in the repository of the chaos test.
type chaosRelease struct {
	name, tier, needs string
	// isOptional is true if a random commit may remove the release.
	isOptional bool
}

var chaosReleases = []chaosRelease{
	{name: "definitions", tier: "crds"},
	{name: "operator", tier: "platform"}, {name: "database", tier: "platform", needs: "operator"},
	{name: "shop", tier: "apps"}, {name: "blog", tier: "apps", needs: "shop"},
	{name: "trial", tier: "apps", isOptional: true}, {name: "addon", tier: "platform", isOptional: true},
}

// passwordReleaseName is the release that has a PVC, and a Secret for which each render generates a new password.
const passwordReleaseName = "database"

func (release chaosRelease) isOrderedAfter(other chaosRelease) bool {
	tiers := []string{"crds", "platform", "apps"}
	return release.needs == other.name || slices.Index(tiers, other.tier) < slices.Index(tiers, release.tier)
}

// releaseVersion is one version of a release. number is the index of the repositoryState that introduced it. The number
// is in the names of two ConfigMaps, so the audit log shows when the version was applied and when it became ready.
type releaseVersion struct {
	number int
	defect string // "", "image", "hook" or "spec"
}

func (release chaosRelease) generateFiles(version releaseVersion) files {
	spec := "needs: [" + release.needs + "]\n"
	image := fmt.Sprintf("app:%d", version.number)
	hookImage := "job"
	switch version.defect {
	case "image":
		spec += "timeout: 1s"
		image = "missing"
	case "hook":
		hookImage = "crash"
	case "spec":
		spec += "timeuot: 1s"
	}
	objects := []string{
		newConfigMap(fmt.Sprintf("%s-v%d", release.name, version.number), "x"),
		newConfigMap(release.name, fmt.Sprint(version.number)),
		newDeployment(release.name, fmt.Sprintf("image: %q, env: [{name: V%d, value: x}]", image, version.number)),
		fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: %s-ready-v%d, `+
			`annotations: {helm.sh/hook: "post-install,post-upgrade"}}}`, release.name, version.number),
	}
	const hookVersionInterval = 3 // every third version has a hook Job
	if version.number%hookVersionInterval == 0 || version.defect == "hook" {
		objects = append(objects, newJob(release.name+"-migrate", hookImage,
			`helm.sh/hook: "pre-install,pre-upgrade", helm.sh/hook-delete-policy: hook-succeeded`, ""))
	}
	if release.name == passwordReleaseName {
		objects = append(objects,
			strings.Replace(newPVC("password-data"), "}", ", annotations: {helm.sh/resource-policy: keep} }", 1),
			"{apiVersion: v1, kind: Secret, metadata: {name: password}, "+
				"stringData: {password: {{ randAlphaNum 20 | quote }} } }")
	}
	// The agent must never delete a protected object: a PVC, Namespace or CRD. Only even versions declare them.
	if version.number%2 == 0 {
		objects = append(objects, newPVC(release.name),
			"{apiVersion: v1, kind: Namespace, metadata: {name: $ID-"+release.name+"}}",
			newCRD("Of"+release.name, sizeProperty), newCustomResource("Of"+release.name, "example", "size: 1"))
	}
	if release.name == passwordReleaseName {
		return newChartRelease(release.tier+"/"+release.name, spec, objects...)
	}
	return newManifestRelease(release.tier+"/"+release.name, spec, objects...)
}

// repositoryState is the content of the repository after one push.
type repositoryState struct {
	hash      string
	pushTime  time.Time
	versions  map[string]releaseVersion
	isInvalid bool
}

// chaosTest injects random faults, and checks that the cluster converges to git.
type chaosTest struct {
	*testEnv
	random        *rand.Rand
	states        []repositoryState
	protectedUIDs map[kube.Key]string
	faultCounts   map[string]int
	// password is the first value of the Secret of passwordReleaseName.
	password string
	// savedRecords are copies of Helm records, to be replayed later.
	savedRecords []*corev1.Secret
	// unrecordedObjects names the ConfigMaps whose records were deleted. The agent may be unable to prune them.
	unrecordedObjects map[string]bool
}

func TestChaosConvergesToGitAfterRandomFaults(t *testing.T) {
	c := &chaosTest{
		testEnv:       newIsolatedTestEnv(t),
		random:        rand.New(rand.NewPCG(*chaosSeed, 0)),
		protectedUIDs: map[kube.Key]string{},
		faultCounts:   map[string]int{},
	}
	c.unrecordedObjects = map[string]bool{}
	c.pushState(func(state *repositoryState, nextNumber int) {
		for _, release := range chaosReleases {
			state.versions[release.name] = releaseVersion{number: nextNumber}
		}
	})
	c.startAgent()
	c.waitForConvergence()
	for fault := 1; fault <= *chaosFaultCount; fault++ {
		c.injectFault()
		// The random delay is a test input: it varies how far the agent gets before the next fault.
		time.Sleep(time.Duration(c.random.IntN(400)) * time.Millisecond)
		c.restartAgentIfExited()
		if fault%faultsPerConvergenceCheck == 0 || fault == *chaosFaultCount {
			c.waitForConvergence()
		}
	}
	orderingCount := c.assertRolloutOrder()
	c.assertUndeclaredObjectWasNeverWritten()
	c.assertContains(c.readAgentLog(), absent("panic"), absent("level=ERROR"), absent("bug in Cairn"))
	t.Logf("seed %d: %v; %d orderings checked; %d protected objects retained", *chaosSeed, c.faultCounts, orderingCount,
		len(c.protectedUIDs))
}

func (c *chaosTest) getCurrentState() repositoryState { return c.states[len(c.states)-1] }

// pushState commits a copy of the current state, changed by modify.
func (c *chaosTest) pushState(modify func(state *repositoryState, nextNumber int)) {
	state := repositoryState{versions: map[string]releaseVersion{}}
	if len(c.states) > 0 {
		state.versions = maps.Clone(c.getCurrentState().versions)
	}
	modify(&state, len(c.states))
	var approvedRemovals []string
	for _, release := range chaosReleases {
		if _, isDeclared := state.versions[release.name]; !isDeclared {
			approvedRemovals = append(approvedRemovals, release.name)
		}
	}
	changes := files{"cairn.yaml": "remove: [" + strings.Join(approvedRemovals, ", ") + "]"}
	if state.isInvalid {
		changes["cairn.yaml"] = "tiers: 3"
	}
	for _, release := range chaosReleases {
		if version, isDeclared := state.versions[release.name]; isDeclared {
			maps.Copy(changes, release.generateFiles(version))
		} else {
			changes[release.tier+"/"+release.name] = deletedPath
		}
	}
	state.pushTime = time.Now()
	state.hash = c.commitFiles(changes)
	c.states = append(c.states, state)
}

// updateRandomReleases changes each release with probability 1/2. A third of the changes to an optional release remove it.
func (c *chaosTest) updateRandomReleases(state *repositoryState, nextNumber int) {
	for _, release := range chaosReleases {
		switch sample := c.random.IntN(6); {
		case sample == 0 && release.isOptional:
			delete(state.versions, release.name)
		case sample < 3:
			state.versions[release.name] = releaseVersion{number: nextNumber}
		}
	}
}

// injectFault injects one random fault. The bounds of the cases are cumulative percentages.
func (c *chaosTest) injectFault() {
	target := chaosReleases[c.random.IntN(len(chaosReleases))].name
	// earlierState is 1 to 3 pushes before the current state.
	earlierState := c.states[max(0, len(c.states)-2-c.random.IntN(3))]
	var kind string
	switch sample := c.random.IntN(100); {
	case sample < 22:
		kind = "valid commits"
		c.pushState(c.updateRandomReleases)
	case sample < 34:
		kind = "broken commits"
		defect := []string{"image", "image", "hook", "spec", ""}[c.random.IntN(5)]
		c.pushState(func(state *repositoryState, nextNumber int) {
			c.updateRandomReleases(state, nextNumber)
			state.versions[target] = releaseVersion{nextNumber, defect}
			state.isInvalid = defect == ""
		})
	case sample < 42:
		kind = "reverts"
		c.pushState(func(state *repositoryState, _ int) { state.versions = maps.Clone(earlierState.versions) })
	case sample < 48:
		kind = "force pushes"
		earlierState.pushTime = time.Now()
		c.head = earlierState.hash
		c.requireNoError(c.repo.Reset(earlierState.hash))
		c.states = append(c.states, earlierState)
	case sample < 62:
		kind = "manual edits"
		c.editObject(target)
	case sample < 72:
		kind = "record edits"
		c.injectRecordFault(target)
	case sample < 76:
		kind = "helm uninstalls"
		c.uninstallWithHelm(target)
	case sample < 90:
		kind = "kills"
		c.killAgent()
		c.startAgent()
	case sample < 97:
		kind = "git outages"
		c.repo.SetDown(true)
		time.AfterFunc(time.Duration(c.random.IntN(1500))*time.Millisecond, func() { c.repo.SetDown(false) })
	default:
		kind = "API server restarts"
		c.requireNoError(c.cluster.RestartAPIServer(context.Background()))
	}
	c.faultCounts[kind]++
}

func (c *chaosTest) editObject(name string) {
	switch c.random.IntN(4) {
	case 0:
		c.deleteObject([]string{"deployment/", "configmap/"}[c.random.IntN(2)] + name)
	case 1:
		c.requireNoError(kube.IgnoreNotFound(c.tryPatchObject("dashboard", "deployment/"+name,
			`{"spec":{"replicas":0}}`, "scale")))
	case 2:
		c.requireNoError(kube.IgnoreNotFound(c.tryPatchObject("kubectl-edit", "deployment/"+name,
			`{"spec":{"template":{"spec":{"containers":[{"name":"app","image":"manual-edit",`+
				`"env":[{"name":"MANUAL_EDIT"}]}]}}}}`)))
	default:
		c.requireNoError(kube.IgnoreNotFound(c.tryPatchObject("k9s", "configmap/"+name,
			`{"data":{"value":"manual-edit","added":"x"}}`)))
	}
}
