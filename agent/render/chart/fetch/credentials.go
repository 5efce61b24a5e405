package fetch

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"

	"oras.land/oras-go/v2/registry/remote/auth"

	"cairn.dev/cairn/agent/secret/credentials"
)

// dockerConfig is the content of Docker's config.json.
type dockerConfig struct {
	Auths       map[string]dockerAuth
	CredsStore  string
	CredHelpers map[string]string
}

type dockerAuth struct {
	Auth, Username, Password, IdentityToken, RegistryToken string
}

// readDockerConfig returns an empty configuration if file is "".
func readDockerConfig(file string) (*dockerConfig, error) {
	config := &dockerConfig{}
	if file == "" {
		return config, nil
	}
	data, err := credentials.ReadText("--registry-config", file)
	if err != nil {
		return nil, err
	}
	if json.Unmarshal(data, config) != nil { // The error is omitted because it may quote the file.
		return nil, fmt.Errorf(`--registry-config: %s is not a Docker config.json, which is JSON with no comments, `+
			`of the form {"auths": {"host": {"auth": "..."}}}`, file)
	}
	return config, nil
}

// normalizeHost reduces key, which is a key of "auths" or the host of a URL, to a host with any non-default port.
func normalizeHost(key string) string {
	key = strings.TrimPrefix(strings.TrimPrefix(strings.ToLower(key), "https://"), "http://")
	host, _, _ := strings.Cut(key, "/")
	host = strings.TrimSuffix(host, ":443")
	if host == "index.docker.io" || host == "registry-1.docker.io" {
		return "docker.io"
	}
	return host
}

// getPathPrefix returns the path to which a key of "auths" applies. The result ends in a slash.
func getPathPrefix(key string) string {
	if _, withoutScheme, ok := strings.Cut(key, "://"); ok {
		key = withoutScheme
	}
	_, prefix, _ := strings.Cut(key, "/")
	prefix = strings.Trim(prefix, "/")
	// Docker appends the version of the registry API to some hosts.
	if prefix == "" || prefix == "v1" || prefix == "v2" {
		return "/"
	}
	return "/" + prefix + "/"
}

// findCredential returns the credential for location. Among the keys of "auths" for its host, the key with the longest
// matching path prefix takes precedence. For plain HTTP to a host that is not loopback, the key must start with
// http://.
func (c *dockerConfig) findCredential(location *url.URL) (auth.Credential, error) {
	compareByLongestPrefix := func(a, b string) int {
		return cmp.Or(len(getPathPrefix(b))-len(getPathPrefix(a)), cmp.Compare(a, b))
	}
	for _, key := range slices.SortedFunc(maps.Keys(c.Auths), compareByLongestPrefix) {
		matchesHost := normalizeHost(key) == normalizeHost(location.Host)
		matchesPath := strings.HasPrefix(path.Clean("/"+location.Path)+"/", getPathPrefix(key))
		matchesScheme := !isRemotePlainHTTP(location) || strings.HasPrefix(key, "http://")
		if !matchesHost || !matchesPath || !matchesScheme {
			continue
		}
		credential, err := c.Auths[key].decodeCredential(location.Host)
		if err != nil || credential != auth.EmptyCredential {
			return credential, err
		}
	}
	return auth.EmptyCredential, nil
}

// decodeCredential converts an entry of "auths" to a credential. host appears only in the error message.
func (a dockerAuth) decodeCredential(host string) (auth.Credential, error) {
	credential := auth.Credential{
		Username: a.Username, Password: a.Password, RefreshToken: a.IdentityToken, AccessToken: a.RegistryToken,
	}
	if a.Auth == "" {
		return credential, nil
	}
	decoded, err := base64.StdEncoding.DecodeString(a.Auth)
	var ok bool
	credential.Username, credential.Password, ok = strings.Cut(strings.TrimRight(string(decoded), "\r\n"), ":")
	if err != nil || !ok {
		return auth.EmptyCredential, fmt.Errorf(`the registry config's "auth" for %s is not user:password in base64`, host)
	}
	return credential, nil
}

func isRemotePlainHTTP(location *url.URL) bool {
	return location.Scheme == "http" && !isLoopback(location.Host)
}

// newAuthError describes a 401 or 403 response from location, with the fix that the configuration suggests.
func (c *dockerConfig) newAuthError(location *url.URL, statusCode int) error {
	host := location.Host
	helper := cmp.Or(c.CredHelpers[host], c.CredsStore)
	credential, _ := c.findCredential(location)
	fix := "if the chart is private, add a credential for " + host + " to --registry-config"
	switch {
	case credential != auth.EmptyCredential:
		fix = "check the credential for " + host + " in --registry-config, and the chart's address"
	case helper != "":
		fix = fmt.Sprintf(`--registry-config uses a credential helper for %s (docker-credential-%s), `+
			`which Cairn does not run; add the credential under "auths"`, host, helper)
	case isRemotePlainHTTP(location):
		fix = "a credential is sent over plain HTTP only if its key in --registry-config is http://" + host
	}
	return fmt.Errorf("%w; %s", newStatusError(location, statusCode), fix)
}

// authTransport adds to each request, including a redirected one, the credential for that request's host and path.
type authTransport struct {
	next   http.RoundTripper
	config *dockerConfig
}

func (t authTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	credential, err := t.config.findCredential(request.URL)
	if err != nil {
		return nil, err
	}
	request = request.Clone(request.Context())
	if credential.AccessToken != "" {
		request.Header.Set("Authorization", "Bearer "+credential.AccessToken)
	} else if credential.Username != "" || credential.Password != "" {
		request.SetBasicAuth(credential.Username, credential.Password)
	}
	return t.next.RoundTrip(request)
}
