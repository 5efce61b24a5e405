package main

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"
)

var archivePlatforms = []platform{
	{"linux", "amd64"}, {"linux", "arm64"}, {"darwin", "amd64"}, {"darwin", "arm64"}, {"windows", "amd64"},
}

// fixedModTime is the modification time of every archived file, so that builds are reproducible.
var fixedModTime = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

type tarEntry struct {
	name string
	mode int64
	data []byte
}

func writeTar(out io.Writer, entries ...tarEntry) error {
	writer := tar.NewWriter(out)
	for _, entry := range entries {
		header := &tar.Header{Name: entry.name, Mode: entry.mode, Size: int64(len(entry.data)), ModTime: fixedModTime}
		if err := writer.WriteHeader(header); err != nil {
			return err
		}
		if _, err := writer.Write(entry.data); err != nil {
			return err
		}
	}
	return writer.Close()
}

// writeArchive writes binary to out as a zip file for Windows, and as a gzipped tar file for other systems.
func writeArchive(out io.Writer, target platform, binary []byte) (extension string, err error) {
	if target.os != "windows" {
		gzipWriter := gzip.NewWriter(out)
		return ".tar.gz", errors.Join(writeTar(gzipWriter, tarEntry{"cairn", 0o755, binary}), gzipWriter.Close())
	}
	zipWriter := zip.NewWriter(out)
	entry, err := zipWriter.CreateHeader(&zip.FileHeader{Name: "cairn.exe", Method: zip.Deflate, Modified: fixedModTime})
	if err == nil {
		_, err = entry.Write(binary)
	}
	return ".zip", errors.Join(err, zipWriter.Close())
}

// writeArchives writes one archive for each of archivePlatforms, and checksums.txt.
func (p packager) writeArchives() error {
	var checksums bytes.Buffer
	for _, target := range archivePlatforms {
		binary, err := p.getBinary(target)
		if err != nil {
			return err
		}
		var archive bytes.Buffer
		extension, err := writeArchive(&archive, target, binary)
		if err != nil {
			return err
		}
		fileName := fmt.Sprintf("cairn_%s_%s_%s%s", p.version, target.os, target.arch, extension)
		if err := os.WriteFile(filepath.Join(p.outputDir, fileName), archive.Bytes(), 0o644); err != nil {
			return err
		}
		fmt.Fprintf(&checksums, "%x  %s\n", sha256.Sum256(archive.Bytes()), fileName)
	}
	return os.WriteFile(filepath.Join(p.outputDir, "checksums.txt"), checksums.Bytes(), 0o644)
}
