// Dist builds Cairn's container image and release archives. It needs only the Go toolchain. The Makefile runs it:
//
//	dist image NAME   writes cairn-image.tar, for Linux on this machine's architecture
//	dist push NAME    pushes an image for amd64 and arm64 to a registry
//	dist dist         writes the CLI's archives and their checksums
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
)

type platform struct{ os, arch string }

// packager builds images and archives from the binaries that getBinary returns.
type packager struct {
	outputDir string
	version   string
	getBinary func(platform) ([]byte, error)
}

func main() {
	outputDir := flag.String("dir", "dist", "output directory")
	version := flag.String("version", "development", "version that \"cairn --version\" prints")
	binaryPath := flag.String("binary", "", "prebuilt static Linux binary for the image command to use instead of building one")
	flag.Parse()
	command, imageName := flag.Arg(0), flag.Arg(1)

	getBinary := func(target platform) ([]byte, error) { return compileBinary(target, *version) }
	if *binaryPath != "" && command == "image" {
		getBinary = func(platform) ([]byte, error) { return os.ReadFile(*binaryPath) }
	}
	packager := packager{outputDir: *outputDir, version: *version, getBinary: getBinary}
	if err := packager.runCommand(command, imageName); err != nil {
		fmt.Fprintln(os.Stderr, "dist:", err)
		os.Exit(1)
	}
}

func (p packager) runCommand(command, imageName string) error {
	if err := os.MkdirAll(p.outputDir, 0o755); err != nil {
		return err
	}
	switch {
	case command == "dist":
		return p.writeArchives()
	case command == "image" && imageName != "":
		return p.saveImage(imageName, platform{"linux", runtime.GOARCH})
	case command == "push" && imageName != "":
		return p.pushImage(imageName)
	default:
		return errors.New("use `make image IMAGE=name:tag`, `make push IMAGE=registry/name:tag` or `make dist`")
	}
}

// compileBinary returns a static cairn binary for target that reports version.
func compileBinary(target platform, version string) ([]byte, error) {
	tempDir, err := os.MkdirTemp("", "cairn-dist-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(tempDir)
	fmt.Printf("building for %s/%s\n", target.os, target.arch)
	binaryPath := filepath.Join(tempDir, "cairn")
	cmd := exec.Command("go", "build", "-trimpath", "-ldflags=-s -w -X main.version="+version,
		"-o", binaryPath, "cairn.dev/cairn/cmd/cairn")
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS="+target.os, "GOARCH="+target.arch)
	cmd.Stderr = os.Stderr
	if err := cmd.Run(); err != nil {
		return nil, err
	}
	return os.ReadFile(binaryPath)
}
