package commitstatus

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"cairn.dev/cairn/agent/source/git"
)

// repositoryLocation identifies a repository on a forge (a git hosting service).
type repositoryLocation struct {
	kind    forgeKind
	baseURL string   // the server's URL, with any sub-path and no trailing slash
	host    string   // the host of baseURL, without the port
	path    []string // unescaped path segments after baseURL; the last is the repository name
}

// repositoryPathLength is the number of segments in the path owner/name. GitLab and Azure DevOps allow longer paths.
const repositoryPathLength = 2

// apiSuffixPattern matches the API path and the slashes that may end the value of --forge-url.
var apiSuffixPattern = regexp.MustCompile(`(/api/v[134]|/2\.0|/rest/api/(latest|1\.0))?/*$`)

// locateRepository derives the location from the repository's URL and the forge flags. Its errors do not quote
// --forge-url, which may contain a pasted token.
func locateRepository(config Config) (repositoryLocation, error) {
	repo, err := git.ParseAddress(config.Repo)
	if err != nil {
		return repositoryLocation{}, err
	}
	server := deriveServerURL(repo)
	path := splitPath(repo.Name)
	repoHost := server.Hostname()
	isHTTP := strings.HasPrefix(repo.Scheme, "http")
	if config.URL != "" {
		if server, err = parseServerURL(config.URL); err != nil {
			return repositoryLocation{}, err
		}
	}
	if server.Host == "" {
		return repositoryLocation{}, errors.New("the forge cannot be derived from a local repository: " +
			"set --forge and --forge-url, or omit --forge-token-file")
	}
	kind, err := lookupForgeKind(cmp.Or(config.Kind, detectForgeKind(server.Hostname()), detectForgeKind(repoHost)))
	if err != nil {
		return repositoryLocation{}, err
	}

	// subPath is the URL prefix of a server that is not served at the root of its host.
	subPath := splitPath(server.Path)
	// GitLab's SSH addresses omit the sub-path, so there a leading segment with the same name is a group.
	if len(path) > len(subPath) && slices.Equal(path[:len(subPath)], subPath) && (isHTTP || kind.name == "azure") {
		path = path[len(subPath):]
	}
	switch {
	case kind.name == "azure":
		path = normalizeAzurePath(server, path)
	case kind.name != "gitlab" && len(path) > repositoryPathLength:
		parentPath := path[:len(path)-repositoryPathLength]
		if kind.name == "bitbucket-server" && parentPath[len(parentPath)-1] == "scm" {
			parentPath = parentPath[:len(parentPath)-1]
		}
		if config.URL == "" && isHTTP {
			subPath = parentPath
		}
		path = path[len(path)-repositoryPathLength:]
	}
	if len(path) < repositoryPathLength {
		return repositoryLocation{}, fmt.Errorf("--repo does not name a repository on %s: "+
			"use the clone URL that the forge shows", kind.name)
	}
	baseURL := strings.TrimSuffix(server.Scheme+"://"+server.Host+"/"+escapePath(subPath...), "/")
	return repositoryLocation{kind: kind, baseURL: baseURL, host: server.Hostname(), path: path}, nil
}

func lookupForgeKind(name string) (forgeKind, error) {
	const choices = "github, gitlab, gitea, forgejo, bitbucket, bitbucket-server or azure"
	switch name = strings.ToLower(name); name {
	case "":
		return forgeKind{}, errors.New("the forge cannot be detected from the repository's host: set --forge to " + choices)
	case "forgejo":
		name = "gitea"
	}
	kind, ok := forgeKinds[name]
	if !ok {
		return forgeKind{}, fmt.Errorf("--forge %q is unknown: use %s", name, choices)
	}
	return kind, nil
}

// deriveServerURL returns the URL of the web server that a git address implies.
func deriveServerURL(repo git.Address) *url.URL {
	server := &url.URL{Scheme: "https", Host: cmp.Or(hostAliases[repo.Host], repo.Host)}
	if isIPv6 := strings.Contains(repo.Host, ":"); isIPv6 {
		server.Host = "[" + repo.Host + "]"
	}
	if strings.HasPrefix(repo.Scheme, "http") {
		server.Scheme = repo.Scheme
		server.Host = strings.TrimSuffix(server.Host+":"+repo.Port, ":")
	}
	return server
}

func parseServerURL(rawURL string) (*url.URL, error) {
	parsed, err := url.Parse(strings.TrimSpace(rawURL))
	if err != nil || (parsed.Scheme != "http" && parsed.Scheme != "https") || parsed.Host == "" || parsed.User != nil ||
		parsed.RawQuery != "" {
		return nil, errors.New("--forge-url must be the server's address, such as https://git.example.com, " +
			"with no credential or query")
	}
	host := strings.ToLower(parsed.Host)
	return &url.URL{
		Scheme: parsed.Scheme,
		Host:   cmp.Or(hostAliases[host], host),
		Path:   apiSuffixPattern.ReplaceAllString(parsed.Path, ""),
	}, nil
}

// normalizeAzurePath returns the organization or collection, the project and the repository.
func normalizeAzurePath(server *url.URL, path []string) []string {
	// The path of an SSH address is v3/organization/project/repository.
	if len(path) == 4 && path[0] == "v3" {
		path = path[1:]
		if subPath := splitPath(server.Path); len(subPath) == 1 && subPath[0] == path[0] {
			return path[1:]
		}
		return path
	}
	gitIndex := slices.Index(path, "_git")
	if gitIndex < 0 || gitIndex == len(path)-1 {
		return nil
	}
	parentPath := slices.Clone(path[:gitIndex])
	name := path[len(path)-1]
	// The URL of a repository that has its project's name may omit the project.
	if gitIndex == 0 || (gitIndex == 1 &&
		(parentPath[0] == "DefaultCollection" || server.String() == "https://dev.azure.com")) {
		parentPath = append(parentPath, name)
	}
	return append(parentPath, name)
}

func splitPath(path string) []string {
	return strings.FieldsFunc(path, func(char rune) bool { return char == '/' })
}

// escapePath escapes segments and joins them with slashes.
func escapePath(segments ...string) string {
	escaped := make([]string, len(segments))
	for i, segment := range segments {
		escaped[i] = url.PathEscape(segment)
	}
	return strings.Join(escaped, "/")
}
