// Package fetch downloads chart archives from HTTP repositories and OCI registries, and caches them on disk.
package fetch

import (
	"context"

	"cairn.dev/cairn/agent/render/internal/cache"
)

const (
	// maxArchiveBytes limits a compressed archive. downloadIndexEntry and pullArchive enforce it.
	maxArchiveBytes = 32 << 20
	indexCacheBytes = 32 << 20
)

// Options configure a Fetcher.
type Options struct {
	// CacheDirectory stores downloaded archives. If it is empty or not writable, archives are not cached.
	CacheDirectory string
	// RegistryConfig is the path of a Docker config.json, which is read on each download. Credential helpers are not run.
	RegistryConfig string
	// CAFile is the path of PEM certificates to trust in addition to the system's. It is read on each download.
	CAFile string
}

// Fetcher downloads chart archives. It is safe for concurrent use.
type Fetcher struct {
	clients *clientFactory
	disk    *diskCache
	// The key of indexes and indexLoads is the repository URL.
	indexes    *cache.LRU[*repositoryIndex]
	indexLoads cache.LoadGroup[repositoryIndex]
}

// NewFetcher returns a Fetcher with an empty index cache.
func NewFetcher(options Options) *Fetcher {
	return &Fetcher{
		clients: newClientFactory(options),
		disk:    &diskCache{directory: options.CacheDirectory},
		indexes: cache.NewLRU[*repositoryIndex](indexCacheBytes),
	}
}

// FetchArchive passes the archive at address to load, from the disk cache if possible. A downloaded archive is cached
// only if load succeeds. Errors that a retry may resolve are marked as transient.
func (f *Fetcher) FetchArchive(ctx context.Context, address *Address, load func(archive []byte) error) error {
	if archive, ok := f.disk.getArchive(address.Key); ok {
		return load(archive)
	}
	download := f.downloadFromRepository
	if address.repositoryURL == nil {
		download = f.downloadFromRegistry
	}
	archive, err := download(ctx, address)
	if err != nil {
		return err
	}
	if err := load(archive); err != nil {
		return err
	}
	f.disk.putArchive(address.Key, archive)
	return nil
}
