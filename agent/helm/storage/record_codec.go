package storage

import (
	"bytes"
	"cmp"
	"compress/flate"
	"compress/gzip"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
	"strings"
	"sync"

	helmchart "helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/release"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/lru"
)

const (
	// maxDecompressedSize limits the JSON of a record, in bytes. No legitimate record that fits a Secret is as large.
	maxDecompressedSize = 128 << 20
	// maxFastCompressionSize is the size of JSON, in bytes, above which a small record matters more than speed.
	maxFastCompressionSize = 128 << 10
	// compressedChartCacheSize is the number of charts that compressedCharts holds.
	compressedChartCacheSize = 32
	// baseReservedSize and reservedSizePerHook are the bytes that ValidateSize reserves for data that is added later:
	// the record's description, and the timestamps of each hook.
	baseReservedSize    = 1 << 10
	reservedSizePerHook = 64
	// maxListedFileCount is the number of files that the error of ValidateSize names.
	maxListedFileCount = 3
)

// gzipHeader starts a gzip stream that has the deflate method, no modification time and an unknown operating system.
var gzipHeader = []byte{0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 255}

// CompressedChart is the prefix of a record's JSON, `{"chart":...,`, as an unterminated deflate stream. The chart is
// the largest part of a record and is identical in many records, so it is compressed and held in memory only once.
type CompressedChart struct {
	Name, Version string
	// Digest is the SHA-256 hash of the chart's JSON.
	Digest string

	deflated []byte
	// checksum and size are the CRC-32 and the length of the uncompressed prefix.
	checksum, size uint32
}

var (
	compressedCharts      = lru.New(compressedChartCacheSize)
	compressedChartsMutex sync.Mutex

	// A flate.Writer allocates a megabyte, so one is shared. Each use takes about a millisecond.
	sharedDeflater, _   = flate.NewWriter(nil, flate.BestSpeed)
	sharedDeflaterMutex sync.Mutex
)

// CompressChart returns the compressed form of a chart's JSON, from a cache if possible.
func CompressChart(chartJSON []byte) *CompressedChart {
	digest := sha256.Sum256(chartJSON)
	compressedChartsMutex.Lock()
	defer compressedChartsMutex.Unlock()
	if cached, ok := compressedCharts.Get(digest); ok {
		return cached.(*CompressedChart)
	}
	var header struct {
		Metadata struct{ Name, Version string }
	}
	_ = json.Unmarshal(chartJSON, &header) // An invalid chart gets an empty name and version.
	prefix := slices.Concat([]byte(`{"chart":`), chartJSON, []byte(","))
	var deflated bytes.Buffer
	writer, _ := flate.NewWriter(&deflated, flate.DefaultCompression)
	_, _ = writer.Write(prefix)
	_ = writer.Flush() // Flush ends on a byte boundary, and does not terminate the stream.
	chart := &CompressedChart{
		Name:     header.Metadata.Name,
		Version:  header.Metadata.Version,
		Digest:   hex.EncodeToString(digest[:]),
		deflated: deflated.Bytes(),
		checksum: crc32.ChecksumIEEE(prefix),
		size:     uint32(len(prefix)),
	}
	compressedCharts.Add(digest, chart)
	return chart
}

// decompressPrefix returns the text `{"chart":...,`.
func (c *CompressedChart) decompressPrefix() ([]byte, error) {
	prefix := make([]byte, c.size)
	_, err := io.ReadFull(flate.NewReader(bytes.NewReader(c.deflated)), prefix)
	return prefix, err
}

// Decode returns the chart. Helm's record format omits subcharts.
func (c *CompressedChart) Decode() (*helmchart.Chart, error) {
	data, err := c.decompressPrefix()
	if err != nil {
		return nil, err
	}
	data[len(data)-1] = '}' // The prefix ends with a comma.
	var stored struct {
		Chart helmchart.Chart `json:"chart"`
	}
	if err := json.Unmarshal(data, &stored); err != nil {
		return nil, err
	}
	return &stored.Chart, nil
}

// encode returns the value that Helm stores under recordDataKey: the record's JSON, gzipped, in base64. It builds the
// gzip stream from the chart's deflate blocks, followed by the compressed remaining fields.
func (r *Record) encode() ([]byte, error) {
	fieldsJSON, err := json.Marshal(r)
	if err != nil {
		return nil, err
	}
	suffix := fieldsJSON[1:] // The chart's prefix has the opening brace.
	gzipped := appendDeflated(slices.Concat(gzipHeader, r.Chart.deflated), suffix)
	gzipped = binary.LittleEndian.AppendUint32(gzipped, crc32.Update(r.Chart.checksum, crc32.IEEETable, suffix))
	gzipped = binary.LittleEndian.AppendUint32(gzipped, r.Chart.size+uint32(len(suffix)))
	if base64.StdEncoding.EncodedLen(len(gzipped)) > corev1.MaxSecretSize*3/4 {
		// Near the size limit, a record must be no larger than Helm's, which is one stream at the best level.
		prefix, err := r.Chart.decompressPrefix()
		if err != nil {
			return nil, err
		}
		gzipped = compress(slices.Concat(prefix, suffix))
	}
	return base64.StdEncoding.AppendEncode(nil, gzipped), nil
}

// appendDeflated appends data to stream as the final blocks of a deflate stream.
func appendDeflated(stream, data []byte) []byte {
	buffer := bytes.NewBuffer(stream)
	writer := sharedDeflater
	if len(data) > maxFastCompressionSize {
		writer, _ = flate.NewWriter(buffer, flate.DefaultCompression)
	} else {
		sharedDeflaterMutex.Lock()
		defer sharedDeflaterMutex.Unlock()
		writer.Reset(buffer)
	}
	_, _ = writer.Write(data) // A write to a bytes.Buffer cannot fail.
	_ = writer.Close()
	return buffer.Bytes()
}

// compress returns data in the gzip format, at the level that Helm uses.
func compress(data []byte) []byte {
	var buffer bytes.Buffer
	writer, _ := gzip.NewWriterLevel(&buffer, gzip.BestCompression) // The level is valid.
	_, _ = writer.Write(data)                                       // A write to a bytes.Buffer cannot fail.
	_ = writer.Close()
	return buffer.Bytes()
}

// decodeRecord is the inverse of Record.encode. It also decodes the records that Helm writes.
func decodeRecord(encoded []byte) (*Record, error) {
	reader, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, bytes.NewReader(encoded)))
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.LimitReader(reader, maxDecompressedSize))
	if err != nil {
		return nil, err
	}
	record := &Record{}
	recordWithChart := struct {
		*Record
		ChartJSON json.RawMessage `json:"chart"`
	}{record, []byte("null")}
	if err := json.Unmarshal(data, &recordWithChart); err != nil {
		return nil, err
	}
	record.Hooks = slices.DeleteFunc(record.Hooks, func(hook *release.Hook) bool { return hook == nil })
	record.Chart = CompressChart(recordWithChart.ChartJSON)
	return record, nil
}

// ValidateSize returns an error if the record, with its final status, would exceed the size limit of a Secret.
// The error names the largest files of chart, which must be the record's chart.
func (r *Record) ValidateSize(chart *helmchart.Chart) error {
	// A record this far below the limit fits without being encoded first.
	if r.EstimateSize() < corev1.MaxSecretSize/4 {
		return nil
	}
	reservedSize := baseReservedSize + reservedSizePerHook*len(r.Hooks)
	encoded, err := r.encode()
	if err != nil || len(encoded) <= corev1.MaxSecretSize-reservedSize {
		return err
	}
	files := slices.Concat(chart.Files, chart.Templates, []*helmchart.File{
		{Name: "the rendered manifest", Data: []byte(r.Manifest)},
		{Name: "the values", Data: r.Config},
	})
	slices.SortFunc(files, func(a, b *helmchart.File) int { return cmp.Compare(len(b.Data), len(a.Data)) })
	var largestFiles []string
	for _, file := range files[:min(maxListedFileCount, len(files))] {
		largestFiles = append(largestFiles, fmt.Sprintf("%s (%d KiB)", file.Name, len(file.Data)>>10))
	}
	return fmt.Errorf("the Helm release record would be %d KiB, but a Secret holds 1 MiB; "+
		"the largest parts are %s; add files to .helmignore, or split the release",
		len(encoded)>>10, strings.Join(largestFiles, ", "))
}
