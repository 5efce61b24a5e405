package spec

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
)

// fingerprintSalt is random for each process. Without it, anyone with a Release.Fingerprint could verify a guess at the
// value of a secret variable.
var fingerprintSalt = rand.Text()

// computeFingerprint hashes the content IDs (tree.Entry.ID) of the release's input files, the paths of its manifest
// files, and the variables that it uses.
func (r *Release) computeFingerprint() string {
	hash := sha256.New()
	_, _ = fmt.Fprintf(hash, "%s %d", fingerprintSalt, len(r.valuesFiles))
	for _, file := range r.valuesFiles {
		_, _ = fmt.Fprintf(hash, "%q", file.contentID)
	}
	for _, file := range r.manifestFiles {
		_, _ = fmt.Fprintf(hash, "%q%q", file.contentID, file.path)
	}
	for _, name := range slices.Sorted(maps.Keys(r.variables)) {
		variable := r.variables[name]
		_, _ = fmt.Fprintf(hash, "%q%q%q%q", name, variable.json, variable.text, variable.live)
	}
	return hex.EncodeToString(hash.Sum(nil)[:16])
}
