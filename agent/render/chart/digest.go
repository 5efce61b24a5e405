package chart

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	helmchart "helm.sh/helm/v3/pkg/chart"

	"cairn.dev/cairn/agent/render/internal/cache"
	"cairn.dev/cairn/agent/render/internal/helmtree"
)

// computeDigestAndSize sets Digest and memoryBytes. Digests are stored in clusters, so a change to the hashed bytes
// upgrades every release.
func (c *Chart) computeDigestAndSize() error {
	hasher := sha256.New()
	hashFile := func(name string, data []byte) {
		fmt.Fprintf(hasher, "%q %d\n", name, len(data))
		hasher.Write(data)
	}
	for _, member := range helmtree.ListCharts(c.content) {
		// CloneValues makes nil values and empty values equal.
		values := helmtree.CloneValues(member.Values)
		metadataAndValues, err := json.Marshal([]any{member.Metadata, values, len(member.Dependencies())})
		if err != nil {
			return fmt.Errorf("the values of chart %s: %w", member.Name(), err)
		}
		hashFile("Chart.yaml", metadataAndValues)
		hashFile("values.schema.json", member.Schema)
		c.memoryBytes += cache.DecodedJSONFactor * (len(metadataAndValues) + len(member.Schema))
		for _, file := range slices.Concat(member.Templates, c.listDigestFiles(member)) {
			hashFile(file.Name, file.Data)
		}
		for _, file := range slices.Concat(member.Templates, member.Files) {
			c.memoryBytes += len(file.Data)
		}
	}
	for _, dependency := range c.remoteDependencies {
		hashFile(dependency.parent.ChartFullPath(), []byte(dependency.source.Key))
	}
	c.Digest = fmt.Sprintf("sha256:%x", hasher.Sum(nil))
	return nil
}

// listDigestFiles returns the files in member.Files that the digest covers. They are the CRDs and the files that
// templates can read (see fileReferences). member is the chart or one of its subcharts. Store.Render keeps only these
// files for the Helm release record (the Secret of one revision), so that charts with equal digests have equal records.
func (c *Chart) listDigestFiles(member *helmchart.Chart) []*helmchart.File {
	return slices.DeleteFunc(slices.Clone(member.Files), func(file *helmchart.File) bool {
		return !isCRD(file) && !c.referencedFiles.containsFile(file.Name)
	})
}

func isCRD(file *helmchart.File) bool { return strings.HasPrefix(file.Name, "crds/") }
