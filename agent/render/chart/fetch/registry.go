package fetch

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"oras.land/oras-go/v2/errdef"
	"oras.land/oras-go/v2/registry/remote"
	"oras.land/oras-go/v2/registry/remote/auth"
	"oras.land/oras-go/v2/registry/remote/errcode"

	"cairn.dev/cairn/agent/httpclient"
)

const (
	chartMediaType       = "application/vnd.cncf.helm.chart.content.v1.tar+gzip"
	legacyChartMediaType = "application/tar+gzip"
	maxManifestBytes     = 4 << 20
)

// downloadFromRegistry downloads a chart's archive from an OCI registry.
func (f *Fetcher) downloadFromRegistry(ctx context.Context, address *Address) ([]byte, error) {
	client, config, err := f.clients.newClient()
	if err != nil {
		return nil, err
	}
	location := &url.URL{Scheme: "https", Host: address.reference.Host(), Path: "/" + address.reference.Repository}
	repository := &remote.Repository{Reference: address.reference, Client: &auth.Client{
		Client: client,
		// The cache is for this download only, so that no token outlives its credential.
		Cache: auth.NewCache(),
		Credential: func(_ context.Context, host string) (auth.Credential, error) {
			return config.findCredential(&url.URL{Scheme: location.Scheme, Host: host, Path: location.Path})
		},
	}}
	archive, err := pullArchive(ctx, repository)
	isPlainHTTP := errors.Is(err, http.ErrSchemeMismatch) || errors.As(err, &tls.RecordHeaderError{})
	// Only a loopback registry may fall back to plain HTTP, because its traffic does not leave the machine.
	if isPlainHTTP && isLoopback(location.Host) {
		location.Scheme = "http"
		repository.PlainHTTP = true
		archive, err = pullArchive(ctx, repository)
	}

	var errorResponse *errcode.ErrorResponse
	switch {
	case errors.Is(err, errdef.ErrNotFound):
		return nil, errors.New("not found in the registry; check the chart name and version")
	case errors.Is(err, auth.ErrBasicCredentialNotFound):
		return nil, config.newAuthError(location, http.StatusUnauthorized)
	case !errors.As(err, &errorResponse):
		return archive, httpclient.StripURL(err)
	case errorResponse.StatusCode == http.StatusUnauthorized || errorResponse.StatusCode == http.StatusForbidden:
		return nil, config.newAuthError(location, errorResponse.StatusCode)
	}
	return nil, newStatusError(errorResponse.URL, errorResponse.StatusCode)
}

func pullArchive(ctx context.Context, repository *remote.Repository) ([]byte, error) {
	descriptor, body, err := repository.FetchReference(ctx, repository.Reference.Reference)
	if err != nil {
		return nil, err
	}
	data, err := readVerifiedBlob("the manifest", body, descriptor, maxManifestBytes)
	if err != nil {
		return nil, err
	}
	var manifest ocispec.Manifest
	if err := json.Unmarshal(data, &manifest); err != nil {
		return nil, fmt.Errorf("reading the manifest: %w", err)
	}
	for _, layer := range manifest.Layers {
		if layer.MediaType != chartMediaType && layer.MediaType != legacyChartMediaType {
			continue
		}
		if err := layer.Digest.Validate(); err != nil {
			return nil, fmt.Errorf("reading the manifest: %w", err)
		}
		body, err := repository.Blobs().Fetch(ctx, layer)
		if err != nil {
			return nil, err
		}
		return readVerifiedBlob("the archive", body, layer, maxArchiveBytes)
	}
	return nil, errors.New("the OCI artifact is not a Helm chart; check the reference")
}

// readVerifiedBlob reads and closes body, and checks its digest. description names the content in errors.
func readVerifiedBlob(description string, body io.ReadCloser, expected ocispec.Descriptor, maxBytes int64) ([]byte, error) {
	defer body.Close()
	data, err := io.ReadAll(newLimitedReader(body, maxBytes))
	if err != nil {
		return nil, rewordSizeLimitError(description, err)
	}
	if actual := expected.Digest.Algorithm().FromBytes(data); actual != expected.Digest {
		return nil, fmt.Errorf("%s has the digest %s, but the registry lists %s", description, actual, expected.Digest)
	}
	return data, nil
}
