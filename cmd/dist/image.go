package main

import (
	"bytes"
	"encoding/pem"
	"fmt"
	"io"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

// nonRootUser is the UID and GID of the nonroot user in distroless images.
const nonRootUser = "65532:65532"

var imagePlatforms = []platform{{"linux", "amd64"}, {"linux", "arm64"}}

// buildImage returns an image with two files: the binary and the root CA bundle. The binary embeds the time zone data.
func (p packager) buildImage(target platform) (v1.Image, error) {
	binary, err := p.getBinary(target)
	if err != nil {
		return nil, err
	}
	var layerTar bytes.Buffer
	err = writeTar(&layerTar,
		tarEntry{"cairn", 0o755, binary},
		tarEntry{"etc/ssl/certs/ca-certificates.crt", 0o644, encodeRootCertificates()})
	if err != nil {
		return nil, err
	}
	openLayer := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(layerTar.Bytes())), nil }
	layer, err := tarball.LayerFromOpener(openLayer, tarball.WithCompressedCaching)
	if err != nil {
		return nil, err
	}
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS:           target.os,
		Architecture: target.arch,
		RootFS:       v1.RootFS{Type: "layers"},
		Config: v1.Config{
			Entrypoint: []string{"/cairn"},
			User:       nonRootUser,
			Labels:     map[string]string{"org.opencontainers.image.version": p.version},
		},
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(image, layer)
}

// encodeRootCertificates returns Mozilla's root certificates as PEM. It omits each certificate with a trust constraint,
// which PEM cannot express.
func encodeRootCertificates() []byte {
	var certificates bytes.Buffer
	for root := range bundle.Roots() {
		if root.Constraint == nil {
			certificates.Write(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate}))
		}
	}
	return certificates.Bytes()
}

// saveImage writes the image for target to cairn-image.tar, in the format of `docker save`.
func (p packager) saveImage(imageName string, target platform) error {
	tag, err := name.NewTag(imageName)
	if err != nil {
		return err
	}
	image, err := p.buildImage(target)
	if err != nil {
		return err
	}
	outputPath := filepath.Join(p.outputDir, "cairn-image.tar")
	if err := tarball.WriteToFile(outputPath, tag, image); err != nil {
		return err
	}
	fmt.Printf("wrote %s to %s\n", imageName, outputPath)
	return nil
}

// pushImage pushes a manifest list for imagePlatforms, with the credentials in Docker's config.json.
func (p packager) pushImage(imageName string) error {
	tag, err := name.NewTag(imageName, name.StrictValidation)
	if err != nil {
		return fmt.Errorf("invalid image name: %w; include the registry and the tag, as in registry.example.com/cairn:1.0.0", err)
	}
	index := mutate.IndexMediaType(empty.Index, types.DockerManifestList)
	for _, target := range imagePlatforms {
		image, err := p.buildImage(target)
		if err != nil {
			return err
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{
			Add:      image,
			Platform: &v1.Platform{OS: target.os, Architecture: target.arch},
		})
	}
	if err := remote.WriteIndex(tag, index, remote.WithAuthFromKeychain(authn.DefaultKeychain)); err != nil {
		return err
	}
	digest, err := index.Digest()
	fmt.Printf("pushed %s@%s\n", imageName, digest)
	return err
}
