package preview

import (
	"bytes"
	"cmp"
	"path"
	"slices"
	"strings"

	"cairn.dev/cairn/agent/secret/sops"
)

// diffReleaseSecrets describes the changed keys in the encrypted files of a release that was added or changed. Files in
// the release's directory are matched by their relative path, so that moving the directory is not a change.
func (c *clusterComparison) diffReleaseSecrets(pair releasePair) []string {
	var changes, unmatchedFiles []string
	if pair.before != nil {
		unmatchedFiles = pair.before.ListEncryptedFiles()
	}
	for _, afterFile := range pair.after.ListEncryptedFiles() {
		index := slices.IndexFunc(unmatchedFiles, func(file string) bool {
			return file == afterFile ||
				strings.TrimPrefix(file, pair.before.Dir+"/") == strings.TrimPrefix(afterFile, pair.after.Dir+"/")
		})
		beforeFile := ""
		if index >= 0 {
			beforeFile = unmatchedFiles[index]
			unmatchedFiles = slices.Delete(unmatchedFiles, index, index+1)
		}
		changes = append(changes, c.diffEncryptedFile(beforeFile, afterFile)...)
	}
	for _, beforeFile := range unmatchedFiles {
		changes = append(changes, c.diffEncryptedFile(beforeFile, "")...)
	}
	return changes
}

// diffClusterSecrets describes the changed keys in the cluster's file (clusters/NAME.yaml), if that file is encrypted.
func (c *clusterComparison) diffClusterSecrets() []string {
	return c.diffEncryptedFile(c.before.findEncryptedClusterFile(), c.after.findEncryptedClusterFile())
}

// findEncryptedClusterFile returns "" if the cluster's file is missing or not encrypted.
func (c *compiledCluster) findEncryptedClusterFile() string {
	for _, extension := range []string{".yaml", ".yml"} {
		file := path.Join(c.workspace.root, "clusters", c.name+extension)
		if data, err := c.revision.tree.ReadFile(file); err == nil && sops.IsEncrypted(data) {
			return file
		}
	}
	return ""
}

// diffEncryptedFile compares two SOPS files without decrypting them. An empty path means that the file does not exist.
func (c *clusterComparison) diffEncryptedFile(beforeFile, afterFile string) []string {
	before, _ := c.before.revision.tree.ReadFile(beforeFile) // Compilation has reported any read error.
	after, _ := c.after.revision.tree.ReadFile(afterFile)
	if bytes.Equal(before, after) {
		return nil
	}
	file := cmp.Or(afterFile, beforeFile)
	differentKeys, err := sops.ListChangedPaths(before, after)
	if err != nil {
		return []string{file + " cannot be compared: " + err.Error()}
	}
	// A comparison with an empty file lists all keys.
	oldKeys, _ := sops.ListChangedPaths(before, nil)
	newKeys, _ := sops.ListChangedPaths(nil, after)
	addedKeys, removedKeys := subtractStrings(newKeys, oldKeys), subtractStrings(oldKeys, newKeys)
	changedKeys := subtractStrings(differentKeys, slices.Concat(addedKeys, removedKeys))
	var changes []string
	addChange := func(description string, keys []string) {
		if len(keys) > 0 {
			changes = append(changes, file+" "+description+" "+strings.Join(keys, ", "))
		}
	}
	addChange("adds", addedKeys)
	addChange("removes", removedKeys)
	if sops.IsReencrypted(before, after) {
		addChange("was re-encrypted, so any of these values may have changed:", changedKeys)
	} else {
		addChange("changes", changedKeys)
	}
	return changes
}
