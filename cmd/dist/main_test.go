package main

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

// runWithFakeBinaries runs command with binaries whose content is OS_ARCH, and returns the output directory.
func runWithFakeBinaries(t *testing.T, command, imageName string) string {
	packager := packager{
		outputDir: t.TempDir(),
		version:   "1.0.0",
		getBinary: func(target platform) ([]byte, error) { return []byte(target.os + "_" + target.arch), nil },
	}
	if err := packager.runCommand(command, imageName); err != nil {
		t.Fatal(err)
	}
	return packager.outputDir
}

func mustSucceed[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// readTar returns the content of each file in archive, by name.
func readTar(archive io.Reader) map[string]string {
	files := map[string]string{}
	reader := tar.NewReader(archive)
	for header, err := reader.Next(); err == nil; header, err = reader.Next() {
		files[header.Name] = string(mustSucceed(io.ReadAll(reader)))
	}
	return files
}

func TestPushedImagesContainPlatformBinaryAndRootCertificates(t *testing.T) {
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	imageName := server.Listener.Addr().String() + "/cairn:1.0.0"
	runWithFakeBinaries(t, "push", imageName)
	for _, arch := range []string{"amd64", "arm64"} {
		platformOption := remote.WithPlatform(v1.Platform{OS: "linux", Architecture: arch})
		image := mustSucceed(remote.Image(mustSucceed(name.NewTag(imageName)), platformOption))
		files := readTar(mutate.Extract(image))
		certificateCount := strings.Count(files["etc/ssl/certs/ca-certificates.crt"], "BEGIN CERTIFICATE")
		if files["cairn"] != "linux_"+arch || certificateCount < 50 || mustSucceed(image.ConfigFile()).Architecture != arch {
			t.Errorf("expected architecture %s, binary linux_%[1]s and at least 50 certificates, actual %s, %q and %d",
				arch, mustSucceed(image.ConfigFile()).Architecture, files["cairn"], certificateCount)
		}
	}
}

func TestDistListsEachArchiveWithItsChecksum(t *testing.T) {
	outputDir := runWithFakeBinaries(t, "dist", "")
	checksums := string(mustSucceed(os.ReadFile(filepath.Join(outputDir, "checksums.txt"))))
	lines := strings.Split(strings.TrimSpace(checksums), "\n")
	if len(lines) != 5 {
		t.Fatalf("expected 5 checksums, actual %q", lines)
	}
	for _, line := range lines {
		checksum, fileName, _ := strings.Cut(line, "  ")
		archive := mustSucceed(os.ReadFile(filepath.Join(outputDir, fileName)))
		var binary string
		if strings.Contains(fileName, "windows") {
			zipReader := mustSucceed(zip.NewReader(bytes.NewReader(archive), int64(len(archive))))
			binary = string(mustSucceed(fs.ReadFile(zipReader, "cairn.exe")))
		} else {
			binary = readTar(mustSucceed(gzip.NewReader(bytes.NewReader(archive))))["cairn"]
		}
		if checksum != fmt.Sprintf("%x", sha256.Sum256(archive)) || !strings.HasPrefix(fileName, "cairn_1.0.0_"+binary+".") {
			t.Errorf("expected the checksum %x and the file name cairn_1.0.0_%s.*, actual line %q",
				sha256.Sum256(archive), binary, line)
		}
	}
}
