package chart

import "cairn.dev/cairn/agent/render/chart/fetch"

// Source identifies a local or remote chart. Constructing one never fails: if its address is malformed, Store.Load
// returns the error.
type Source struct {
	// Key is stable across restarts and directory moves. It is the address and version of a remote chart, or the digest
	// of a local chart.
	Key string

	// Exactly one of localChart, address and err is set.
	localChart *Chart
	address    *fetch.Address
	err        error
}

// NewRepositorySource returns the Source of a chart in repository, which is an http://, https:// or oci:// URL.
func NewRepositorySource(repository, name, version string) *Source {
	return newRemoteSource(fetch.ParseRepositoryAddress(repository, name, version))
}

// NewOCISource returns the Source of a chart in a registry. A tag or digest in reference takes precedence over version.
func NewOCISource(reference, version string) *Source {
	return newRemoteSource(fetch.ParseOCIAddress(reference, version))
}

func newRemoteSource(address *fetch.Address, err error) *Source {
	if err != nil {
		return &Source{Key: "malformed: " + err.Error(), err: err}
	}
	return &Source{Key: address.Key, address: address}
}
