package e2e

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cairn.dev/cairn/agent/kube"
)

// recordFault is a kind of tampering with the records of a release. A record is the Secret in which Helm stores a
// revision.
type recordFault int

const (
	modifyNewestRecord recordFault = iota
	appendModifiedRecord
	deleteNewestRecord
	deleteAllRecords
	replayOldRecord
)

const recordFaultCount = int(replayOldRecord) + 1

func parseRevision(record corev1.Secret) int {
	revision, _ := strconv.Atoi(record.Labels["version"]) // Helm and the agent write a number
	return revision
}

// listRecords returns the Helm records of a release, oldest first.
func (c *chaosTest) listRecords(name string) []corev1.Secret {
	list, err := c.client.Secrets(c.id).List(c.Context(), metav1.ListOptions{LabelSelector: "owner=helm,name=" + name})
	c.requireNoError(err)
	slices.SortFunc(list.Items, func(a, b corev1.Secret) int { return cmp.Compare(parseRevision(a), parseRevision(b)) })
	return list.Items
}

// injectRecordFault modifies, deletes or replays a Helm record, as any user with write access to the namespace's
// Secrets can. It skips a release that has not converged, because its records are the only list of the objects that
// await pruning.
func (c *chaosTest) injectRecordFault(name string) {
	if !c.isConverged(name) {
		return
	}
	records := c.listRecords(name)
	newest := &records[len(records)-1]
	c.savedRecords = append(c.savedRecords, newest)
	// Without its records, a restarted agent cannot determine which objects to prune or which release to uninstall.
	fault := recordFault(c.random.IntN(recordFaultCount))
	isDeletion := fault == deleteNewestRecord || fault == deleteAllRecords
	if isDeletion && isOptionalRelease(name) {
		fault = modifyNewestRecord
	} else if isDeletion {
		c.unrecordedObjects[fmt.Sprintf("%s-v%d", name, c.getCurrentState().versions[name].number)] = true
	}
	switch fault {
	case modifyNewestRecord:
		c.tryPutRecord(c.editRecord(newest, c.addUndeclaredObject))
	case appendModifiedRecord:
		c.tryPutRecord(renumberRecord(c.editRecord(newest, c.addUndeclaredObject), name, parseRevision(*newest)+1))
	case deleteNewestRecord:
		c.deleteObject("secret/" + newest.Name)
	case deleteAllRecords:
		c.runKubectl("delete", "secrets", "-l", "owner=helm,name="+name, "--wait=false")
	case replayOldRecord:
		saved := c.savedRecords[slices.IndexFunc(c.savedRecords, func(record *corev1.Secret) bool {
			return record.Labels["name"] == name
		})]
		c.tryPutRecord(renumberRecord(saved, name, parseRevision(*newest)+1))
	}
}

func isOptionalRelease(name string) bool {
	return slices.ContainsFunc(chaosReleases, func(release chaosRelease) bool {
		return release.name == name && release.isOptional
	})
}

// tryPutRecord writes record and ignores NotFound, because the agent may delete the record concurrently.
func (c *chaosTest) tryPutRecord(record *corev1.Secret) {
	if err := c.writeRecord(record); !apierrors.IsNotFound(err) {
		c.requireNoError(err)
	}
}

// isConverged reports whether git declares the release, and it is deployed with nothing pending.
func (c *chaosTest) isConverged(name string) bool {
	version, isDeclared := c.getCurrentState().versions[name]
	records := c.listRecords(name)
	return isDeclared && len(records) > 0 && records[len(records)-1].Labels["status"] == "deployed" &&
		c.getField("configmap/"+name, ".data.value") == strconv.Itoa(version.number)
}

// uninstallWithHelm runs `helm uninstall` and waits until the agent has restored the password Secret. If the agent is
// killed before that, the password is lost and the release waits for approval, which another test covers.
func (c *chaosTest) uninstallWithHelm(name string) {
	if name == passwordReleaseName {
		c.waitForConvergence()
	}
	if !c.isConverged(name) || isOptionalRelease(name) {
		return
	}
	c.unrecordedObjects[fmt.Sprintf("%s-v%d", name, c.getCurrentState().versions[name].number)] = true
	// Unlike the agent, Helm deletes volume claims, namespaces and CRDs.
	maps.DeleteFunc(c.protectedUIDs, func(key kube.Key, _ string) bool { return strings.Contains(key.Name, name) })
	// Helm fails if the agent writes the release concurrently, which counts as an additional fault.
	_ = c.newCommand("helm", "uninstall", name, "-n", "$ID", "--no-hooks").Run()
	if name == passwordReleaseName {
		c.waitForObject("secret/password")
	}
}

// waitForAuthenticRecord waits until the agent has replaced a record that the last faults modified.
func (c *chaosTest) waitForAuthenticRecord(release chaosRelease) {
	if _, isDeclared := c.getCurrentState().versions[release.name]; !isDeclared {
		return
	}
	c.waitUntilNoError(func() error {
		records := c.listRecords(release.name)
		status := c.getReleaseStatus(release.name)
		if len(records) == 0 {
			return fmt.Errorf("%s has no record", release.name)
		}
		newest := records[len(records)-1]
		manifest := c.decodeRecord(&newest).Manifest
		serial := fmt.Sprintf(`"serial":%d`, status.Checkpoint.Serial)
		if strings.Contains(manifest, "-undeclared") || int(status.Revision) != parseRevision(newest) ||
			status.Chart+status.Commit == "" {
			return fmt.Errorf("the newest record of %s is not authentic; the history is %s", release.name,
				c.getHistory(release.name))
		}
		return checkContains(newest.Annotations["cairn.dev/note"], serial)
	})
}

func (c *chaosTest) assertPasswordUnchanged() {
	c.waitForObject("secret/password")
	password := c.getField("secret/password", ".data.password")
	c.password = cmp.Or(c.password, password)
	if password != c.password {
		c.Fatalf("the generated password is %q, expected %q", password, c.password)
	}
}
