package fetch

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"oras.land/oras-go/v2/registry"

	"cairn.dev/cairn/agent/render/internal/cache"
)

// queryHashLength is the number of hexadecimal digits that represent a URL's query in Address.Key.
const queryHashLength = 12

// Address identifies one version of a chart in an HTTP repository or an OCI registry.
type Address struct {
	// Key is the location and the version. It is stable across restarts and contains no credential.
	Key string

	// repositoryURL, name and version are set for an HTTP repository, and reference for an OCI registry.
	repositoryURL *url.URL
	name, version string
	reference     registry.Reference
}

// ParseRepositoryAddress returns the address of a chart in repository, which is an http://, https:// or oci:// URL.
func ParseRepositoryAddress(repository, name, version string) (*Address, error) {
	if strings.HasPrefix(repository, "oci://") {
		return ParseOCIAddress(strings.TrimRight(repository, "/")+"/"+name, version)
	}
	repositoryURL, err := url.Parse(strings.TrimRight(repository, "/"))
	switch {
	case err != nil || repositoryURL.Host == "" || repositoryURL.Scheme != "http" && repositoryURL.Scheme != "https":
		return nil, fmt.Errorf("the repository of chart %s is not an http://, https:// or oci:// URL", name)
	case repositoryURL.User != nil:
		return nil, fmt.Errorf("the URL of %s contains a credential; move it to --registry-config", repositoryURL.Host)
	case version == "":
		return nil, fmt.Errorf("chart %s has no version; set version", name)
	}
	key := redactURL(repositoryURL) + "/" + name + ":" + version
	if repositoryURL.RawQuery != "" { // The query may be a signature, and keys appear in messages.
		key += "?" + cache.ComputeSHA256([]byte(repositoryURL.RawQuery))[:queryHashLength]
	}
	return &Address{Key: key, repositoryURL: repositoryURL, name: name, version: version}, nil
}

// ParseOCIAddress returns the address of a chart in a registry. A reference from a repository's index may end in a tag
// or a digest, which takes precedence over version.
func ParseOCIAddress(reference, version string) (*Address, error) {
	location := strings.TrimRight(strings.TrimPrefix(reference, "oci://"), "/")
	if host, _, _ := strings.Cut(location, "/"); strings.Contains(host, "@") {
		return nil, errors.New("the oci:// reference contains a credential; move it to --registry-config")
	}
	// An OCI tag cannot contain "+", so Helm replaces it with "_".
	parsed, err := registry.ParseReference(strings.ReplaceAll(location, "+", "_"))
	if err != nil {
		return nil, errors.New("the OCI reference is invalid; use the form oci://host/path/name, in lower case")
	}
	parsed.Reference = cmp.Or(parsed.Reference, strings.ReplaceAll(version, "+", "_"))
	if parsed.Reference == "" || parsed.ValidateReference() != nil {
		return nil, fmt.Errorf("chart oci://%s/%s requires an exact version", parsed.Registry, parsed.Repository)
	}
	return &Address{Key: "oci://" + parsed.String(), reference: parsed}, nil
}

// redactURL formats location without its user information, query and fragment, which may contain a credential.
func redactURL(location *url.URL) string {
	return location.Scheme + "://" + location.Host + location.EscapedPath()
}
