package fetch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"cairn.dev/cairn/agent/httpclient"
	"cairn.dev/cairn/agent/render/internal/cache"
	"cairn.dev/cairn/agent/retry"
)

// downloadFromRepository downloads a chart's archive from an HTTP repository. A cached index may be stale, because a
// version can be added, moved or republished, so any failure with a cached index causes the index to be refreshed.
func (f *Fetcher) downloadFromRepository(ctx context.Context, address *Address) ([]byte, error) {
	cachedIndex, isCached := f.indexes.Get(address.repositoryURL.String())
	var firstErr error
	if isCached {
		archive, err := f.downloadIndexEntry(ctx, cachedIndex, address)
		if err == nil {
			return archive, nil
		}
		firstErr = err
	}
	currentIndex, err := f.refreshIndex(ctx, address.repositoryURL, cachedIndex)
	// After a transient error, the download is repeated only if the refreshed index no longer lists the same URL.
	if retry.IsTransient(firstErr) && (err != nil || hasSameArchiveURL(cachedIndex, currentIndex, address)) {
		return nil, firstErr
	}
	if err != nil {
		return nil, err
	}
	return f.downloadIndexEntry(ctx, currentIndex, address)
}

// refreshIndex returns an index that was fetched or revalidated after staleIndex, which may be nil.
func (f *Fetcher) refreshIndex(
	ctx context.Context, repositoryURL *url.URL, staleIndex *repositoryIndex,
) (*repositoryIndex, error) {
	key := repositoryURL.String()
	return f.indexLoads.Load(ctx, key, func(ctx context.Context) (*repositoryIndex, error) {
		if index, ok := f.indexes.Get(key); ok && index != staleIndex {
			return index, nil
		}
		index, err := f.fetchIndex(ctx, repositoryURL, staleIndex)
		if err == nil {
			f.indexes.Put(key, index, index.memoryBytes)
		}
		return index, err
	})
}

func hasSameArchiveURL(oldIndex, newIndex *repositoryIndex, address *Address) bool {
	oldEntry, oldErr := oldIndex.findEntry(address.name, address.version)
	newEntry, newErr := newIndex.findEntry(address.name, address.version)
	return oldErr == nil && newErr == nil && oldEntry.URLs[0] == newEntry.URLs[0]
}

func getIndexURL(repositoryURL *url.URL) *url.URL {
	baseURL := *repositoryURL
	baseURL.Path = cmp.Or(baseURL.Path, "/") // JoinPath would make an empty path relative.
	return baseURL.JoinPath("index.yaml")
}

// fetchIndex downloads a repository's index. If cachedIndex is not nil, its ETag makes the request conditional.
func (f *Fetcher) fetchIndex(
	ctx context.Context, repositoryURL *url.URL, cachedIndex *repositoryIndex,
) (*repositoryIndex, error) {
	header := http.Header{}
	if cachedIndex != nil && cachedIndex.etag != "" {
		header.Set("If-None-Match", cachedIndex.etag)
	}
	indexURL := getIndexURL(repositoryURL)
	response, err := f.sendGetRequest(ctx, indexURL, header)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusNotModified {
		return new(*cachedIndex), nil // refreshIndex detects the revalidation by the new pointer.
	}
	index, err := readIndex(newLimitedReader(response.Body, maxIndexBytes))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", redactURL(indexURL), rewordSizeLimitError("the index", err))
	}
	index.etag = response.Header.Get("ETag")
	return index, nil
}

// downloadIndexEntry downloads the archive that index lists for address, and checks the listed digest.
func (f *Fetcher) downloadIndexEntry(ctx context.Context, index *repositoryIndex, address *Address) ([]byte, error) {
	entry, err := index.findEntry(address.name, address.version)
	if err != nil {
		return nil, err
	}
	archiveURL, err := getIndexURL(address.repositoryURL).Parse(entry.URLs[0])
	switch {
	case err != nil:
		return nil, errors.New("the repository index lists a malformed URL for the chart")
	case archiveURL.Scheme == "oci":
		registryAddress, err := ParseOCIAddress(entry.URLs[0], entry.Version)
		if err != nil {
			return nil, err
		}
		return f.downloadFromRegistry(ctx, registryAddress)
	case archiveURL.Scheme != "http" && archiveURL.Scheme != "https":
		return nil, fmt.Errorf("the repository index lists a %s: URL, which is not supported", archiveURL.Scheme)
	case archiveURL.Host == address.repositoryURL.Host && archiveURL.RawQuery == "":
		// The repository's query may be a signature, so it is copied only to a URL on the same host.
		archiveURL.RawQuery = address.repositoryURL.RawQuery
	}
	// Some servers send a .tgz with Content-Encoding: gzip, which net/http would otherwise decompress.
	response, err := f.sendGetRequest(ctx, archiveURL, http.Header{"Accept-Encoding": {"identity"}})
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	archive, err := io.ReadAll(newLimitedReader(response.Body, maxArchiveBytes))
	if err != nil {
		return nil, rewordSizeLimitError("the archive", err)
	}
	expectedDigest := strings.TrimPrefix(entry.Digest, "sha256:")
	actualDigest := cache.ComputeSHA256(archive)
	if expectedDigest != "" && !strings.EqualFold(expectedDigest, actualDigest) {
		return nil, fmt.Errorf("the archive has the digest %s, but the repository index lists %q; "+
			"report this to the chart's publisher, or use another version", actualDigest, expectedDigest)
	}
	return archive, nil
}

// sendGetRequest returns a response with status 200, or with status 304 if header contains If-None-Match.
func (f *Fetcher) sendGetRequest(ctx context.Context, location *url.URL, header http.Header) (*http.Response, error) {
	client, config, err := f.clients.newClient()
	if err != nil {
		return nil, err
	}
	client.Transport = authTransport{client.Transport, config}
	request := &http.Request{Method: http.MethodGet, URL: location, Header: header}
	response, err := client.Do(request.WithContext(ctx))
	if err != nil {
		return nil, httpclient.StripURL(err)
	}
	statusCode := response.StatusCode
	if statusCode == http.StatusOK || statusCode == http.StatusNotModified && header.Get("If-None-Match") != "" {
		return response, nil
	}
	response.Body.Close()
	if statusCode == http.StatusUnauthorized || statusCode == http.StatusForbidden {
		return nil, config.newAuthError(response.Request.URL, statusCode)
	}
	return nil, newStatusError(response.Request.URL, statusCode)
}
