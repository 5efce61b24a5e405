package fetch

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	// maxIndexBytes limits the download of an index. fetchIndex enforces it.
	maxIndexBytes = 256 << 20
	// maxIndexLineBytes limits one line of a YAML index, or one entry of a JSON index (see jsonStream).
	maxIndexLineBytes = 4 << 20
	// maxFilteredIndexBytes and maxVersionListBytes limit the memory of a filtered index (a repositoryIndex) and of one
	// chart's versions. A version occupies about 200 bytes, and thirty times as much while its list is decoded.
	maxFilteredIndexBytes = 64 << 20
	maxVersionListBytes   = 8 << 20
	// readBufferBytes is the size of the buffer for streaming an index.
	readBufferBytes = 64 << 10
	// formatDetectionBytes is the length of the prefix that distinguishes a JSON index from a YAML index.
	formatDetectionBytes = 512
	// maxSuggestedVersions limits the versions that the error for a missing version lists.
	maxSuggestedVersions = 3
	// mapEntryBytes is the approximate memory of one map entry, without its key and value.
	mapEntryBytes = 64
)

var byteOrderMark = []byte("\uFEFF")

var (
	errInvalidIndex     = errors.New("the file is not a Helm repository index; check the repository URL")
	errIndexLineTooLong = fmt.Errorf("an index line or entry exceeds the limit of %d MiB; check the repository URL",
		maxIndexLineBytes>>20)
	errIndexTooLarge = fmt.Errorf("the names, versions, digests and URLs in the index exceed the limit of %d MiB; "+
		"use a smaller repository, or an oci:// reference", maxFilteredIndexBytes>>20)
)

// repositoryIndex is a repository's index.yaml, reduced to the fields of indexEntry.
type repositoryIndex struct {
	// entriesByChart holds each chart's list of entries as YAML, which is decoded on demand.
	entriesByChart map[string][]byte
	// memoryBytes is the approximate memory of entriesByChart.
	memoryBytes int
	etag        string
}

type indexEntry struct {
	Version string   `json:"version"`
	Digest  string   `json:"digest"`
	URLs    []string `json:"urls"`
}

func (index *repositoryIndex) addChart(name string, list []byte) {
	index.entriesByChart[name] = bytes.Clone(list)
	index.memoryBytes += mapEntryBytes + len(name) + len(list)
}

// findEntry prefers an exact match of version, and otherwise ignores a leading "v".
func (index *repositoryIndex) findEntry(name, version string) (indexEntry, error) {
	text, ok := index.entriesByChart[name]
	if !ok {
		return indexEntry{}, fmt.Errorf("the repository has no chart named %s; check `chart` and `repo`", name)
	}
	if len(text) > maxVersionListBytes {
		return indexEntry{}, fmt.Errorf("the version list of %s in the index exceeds the limit of %d MiB; "+
			"delete old versions, or use an oci:// reference", name, maxVersionListBytes>>20)
	}
	var entries []indexEntry
	if err := yaml.Unmarshal(text, &entries); err != nil {
		return indexEntry{}, fmt.Errorf("the repository index has malformed entries for %s", name)
	}
	entries = slices.DeleteFunc(entries, func(entry indexEntry) bool { return len(entry.URLs) == 0 })
	i := slices.IndexFunc(entries, func(entry indexEntry) bool { return entry.Version == version })
	if i < 0 {
		i = slices.IndexFunc(entries, func(entry indexEntry) bool { return isSameVersion(entry.Version, version) })
	}
	if i >= 0 {
		return entries[i], nil
	}
	var firstVersions []string
	for _, entry := range entries[:min(len(entries), maxSuggestedVersions)] {
		firstVersions = append(firstVersions, entry.Version)
	}
	return indexEntry{}, fmt.Errorf("the repository has no version %s; the first listed versions are %q", version, firstVersions)
}

func isSameVersion(a, b string) bool { return strings.TrimPrefix(a, "v") == strings.TrimPrefix(b, "v") }

// readIndex streams an index, because decoding a complete index takes ten times its size in memory.
func readIndex(reader io.Reader) (*repositoryIndex, error) {
	buffered := bufio.NewReaderSize(reader, readBufferBytes)
	prefix, err := buffered.Peek(formatDetectionBytes)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if withoutMark, ok := bytes.CutPrefix(prefix, byteOrderMark); ok {
		prefix = withoutMark
		_, _ = buffered.Discard(len(byteOrderMark)) // Discarding buffered bytes cannot fail.
	}
	if bytes.HasPrefix(bytes.TrimSpace(prefix), []byte("{")) {
		return readJSONIndex(buffered)
	}
	return readYAMLIndex(buffered)
}

func readYAMLIndex(reader io.Reader) (*repositoryIndex, error) {
	filter := &indexFilter{}
	lines := bufio.NewScanner(reader)
	lines.Buffer(nil, maxIndexLineBytes)
	for lines.Scan() {
		// Helm's YAML encoder also treats U+2028 and U+2029 as line breaks.
		for part := range bytes.SplitSeq(lines.Bytes(), []byte("\u2028")) {
			for line := range bytes.SplitSeq(part, []byte("\u2029")) {
				filter.addLine(line)
			}
		}
		if filter.memoryBytes+len(filter.chartText) > maxFilteredIndexBytes {
			return nil, errIndexTooLarge
		}
	}
	filter.flushChart()
	switch err := lines.Err(); {
	case errors.Is(err, bufio.ErrTooLong):
		return nil, errIndexLineTooLong
	case err != nil || filter.entriesByChart == nil:
		return nil, cmp.Or(err, errInvalidIndex)
	}
	return &repositoryIndex{entriesByChart: filter.entriesByChart, memoryBytes: filter.memoryBytes}, nil
}
