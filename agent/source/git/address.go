package git

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"path/filepath"
	"regexp"
	"strings"
)

// Address is a parsed repository URL.
type Address struct {
	Scheme     string // http, https, ssh or file
	Host, Port string
	// Name is the repository path as a Git provider displays it: unescaped, without the .git suffix and without
	// leading or trailing slashes.
	Name string

	user string // for SSH only
	path string // as git sends it
}

var (
	// userInfoPattern matches up to the last "@", because a pasted password can contain an unescaped "/" or "@".
	// atSignInPathPattern matches the URLs whose "@" does not end a credential: the host is well-formed, and each "@"
	// starts a path segment.
	userInfoPattern     = regexp.MustCompile(`(?s)^([a-zA-Z][\w+.-]*://)?(.*)@(.*)$`)
	atSignInPathPattern = regexp.MustCompile(`^\w+://[\w.-]+(:\d+)?(/@?[^/@]*)*$`)
	scpAddressPattern   = regexp.MustCompile(`^(?:([^@/]+)@)?(\[[^]/]+\]|[^:/]+):(.*)$`)

	// canonicalRewrites normalize the addresses that differ between SSH and HTTPS on the same Git provider.
	canonicalRewrites = []struct {
		pattern     *regexp.Regexp
		replacement string
	}{
		{regexp.MustCompile(`^(?:ssh|altssh)\.(github\.com|gitlab\.com|bitbucket\.org)/`), "$1/"},
		{regexp.MustCompile(`^(?:ssh\.dev\.azure|vs-ssh\.visualstudio)\.com/v3/`), "dev.azure.com/"},
		{regexp.MustCompile(`^([^./]+)\.visualstudio\.com/(?:DefaultCollection/)?`), "dev.azure.com/$1/"},
		{regexp.MustCompile(`/_git/`), "/"},
		{regexp.MustCompile(`^([^/]+)/scm/([^/]+/[^/]+)$`), "$1/$2"}, // Bitbucket Server
	}
)

// RedactURL returns url without credentials, even if url is malformed.
func RedactURL(url string) string {
	stripped, _ := stripCredentials(url)
	return stripped
}

// stripCredentials removes the credentials and the query from rawURL, and reports whether the removed text may have
// been secret.
func stripCredentials(rawURL string) (stripped string, hadSecret bool) {
	stripped = strings.TrimSpace(rawURL)
	if isLocalPath(stripped) || strings.HasPrefix(stripped, "file://") {
		return stripped, false
	}
	if match := userInfoPattern.FindStringSubmatch(stripped); match != nil && !atSignInPathPattern.MatchString(stripped) {
		scheme := match[1]
		user := match[2]
		hostAndPath := match[3]
		// An SSH user name without a password, such as git, is part of the address and is kept.
		if isSSH := scheme == "" || strings.EqualFold(scheme, "ssh://"); !isSSH || strings.Contains(user, ":") {
			// Azure DevOps and Bitbucket offer clone URLs whose user name repeats the path's first part. Such a user
			// name is not secret.
			_, path, _ := strings.Cut(hostAndPath, "/")
			stripped = scheme + hostAndPath
			hadSecret = !strings.HasPrefix(path, user+"/")
		}
	}
	if i := strings.IndexAny(stripped, "?#"); i >= 0 {
		return stripped[:i], true
	}
	return stripped, hadSecret
}

// isLocalPath applies git's rule: an address is local unless a colon precedes its first slash.
func isLocalPath(rawURL string) bool {
	firstSegment, _, _ := strings.Cut(rawURL, "/")
	return !strings.Contains(firstSegment, ":") || filepath.VolumeName(rawURL) != ""
}

// CanonicalizeURL returns the identity of the repository at url, without credentials. It omits the scheme and the
// port, so that a repository's HTTPS and SSH addresses have the same identity.
func CanonicalizeURL(url string) string {
	address, err := ParseAddress(RedactURL(url))
	if err != nil {
		return RedactURL(url)
	}
	id := address.Host + "/" + address.Name
	for _, rewrite := range canonicalRewrites {
		id = rewrite.pattern.ReplaceAllString(id, rewrite.replacement)
	}
	return id
}

// ParseAddress parses a repository URL or a local path. It rejects a URL that contains a credential, and omits the
// credential from the error.
func ParseAddress(rawURL string) (Address, error) {
	rawURL, hadSecret := stripCredentials(rawURL)
	switch {
	case hadSecret:
		return Address{}, fmt.Errorf("the repository URL contains a user name, password, token or query: use --repo %s, "+
			"and put the token, or user:token, in the file named by --git-token-file", rawURL)
	case rawURL == "":
		return Address{}, errors.New("no repository is configured; set --repo to its URL")
	case isLocalPath(rawURL):
		path, err := filepath.Abs(rawURL)
		return Address{Scheme: "file", Name: parseRepositoryName(filepath.ToSlash(path)), path: path}, err
	}
	var address Address
	if match := scpAddressPattern.FindStringSubmatch(rawURL); match != nil && !strings.Contains(rawURL, "://") {
		address = Address{Scheme: "ssh", user: match[1], Host: strings.Trim(match[2], "[]"), path: match[3]}
		unescaped, _ := url.PathUnescape(match[3]) // Azure DevOps escapes a project's spaces in this form too
		address.Name = parseRepositoryName(cmp.Or(unescaped, match[3]))
	} else if parsed, err := url.Parse(rawURL); err == nil {
		address = Address{
			Scheme: parsed.Scheme,
			user:   parsed.User.Username(),
			Host:   parsed.Hostname(),
			Port:   parsed.Port(),
			Name:   parseRepositoryName(parsed.Path),
			path:   parsed.Path,
		}
	}
	address.Host = strings.ToLower(address.Host)
	isRemote := (address.Scheme == "http" || address.Scheme == "https" || address.Scheme == "ssh") && address.Host != ""
	isLocal := address.Scheme == "file" && address.Host == ""
	if (!isRemote && !isLocal) || address.path == "" {
		return Address{}, fmt.Errorf("%q is not a valid repository address; use https://host/path, ssh://git@host/path, "+
			"git@host:path, file:///path or a local path", rawURL)
	}
	return address, nil
}

func parseRepositoryName(path string) string {
	return strings.TrimRight(strings.TrimSuffix(strings.Trim(path, "/"), ".git"), "/")
}

// getHostPort returns the address to dial, with the scheme's default port if Port is empty.
func (a Address) getHostPort() string {
	defaultPorts := map[string]string{"http": "80", "https": "443", "ssh": "22"}
	return net.JoinHostPort(a.Host, cmp.Or(a.Port, defaultPorts[a.Scheme]))
}

// isAzure reports whether the server is Azure DevOps, hosted or on premises.
func (a Address) isAzure() bool {
	return strings.Contains(a.path, "/_git/") || a.Host == "ssh.dev.azure.com" || strings.HasSuffix(a.Host, ".visualstudio.com")
}
