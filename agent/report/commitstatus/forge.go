// Package commitstatus posts the agent's sync results as commit statuses on GitHub, GitLab, Gitea, Forgejo, Bitbucket
// and Azure DevOps. Such a git hosting service is called a forge.
package commitstatus

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"unicode"

	"cairn.dev/cairn/agent/httpclient"
)

// max3ByteRune is the highest code point that UTF-8 encodes in three bytes.
const max3ByteRune = 0xFFFF

// Config identifies the forge and the repository to post statuses to, and the credentials for it.
type Config struct {
	// Kind and URL are the flags --forge and --forge-url. When empty, they are derived from Repo.
	Kind, URL string
	// Repo is the repository's git URL.
	Repo string
	// Cluster determines the status context, cairn/<cluster>, which distinguishes this cluster's statuses from others.
	Cluster string
	// TokenFile holds a token, user:token, or a GitHub App's ID followed by its PEM key. CAFile holds CA certificates
	// to trust in addition to the system's. Both are read on each use.
	TokenFile, CAFile string
}

// State is the state of a commit status. Its numeric value is persisted in the checkpoint.
type State int

// Success and Failure are results. Pending means that the commit has no result yet.
const (
	Pending State = iota
	Success
	Failure
)

// Status is the status of one commit.
type Status struct {
	Commit string `json:"commit"`
	// Ref is the branch or tag, by its short or full name. GitLab needs it.
	Ref         string `json:"ref,omitempty"`
	State       State  `json:"state"`
	Description string `json:"description,omitempty"`
}

// Forge is a client for the statuses of one repository. It is safe for concurrent use.
type Forge struct {
	location  repositoryLocation
	provider  provider
	client    *apiClient
	tokenFile string
	appTokens installationTokenCache
}

// New validates config and returns a Forge. It reads no file and sends no request.
func New(config Config) (*Forge, error) {
	if config.TokenFile == "" {
		return nil, errors.New("commit statuses require a token: set --forge-token-file")
	}
	location, err := locateRepository(config)
	if err != nil {
		return nil, err
	}
	return &Forge{
		location: location,
		provider: location.kind.newProvider(location, "cairn/"+config.Cluster),
		client: &apiClient{
			pool:                httpclient.Pool{CAFile: config.CAFile},
			requiredPermissions: location.kind.requiredPermissions,
		},
		tokenFile: config.TokenFile,
	}, nil
}

// remoteStatus is the status that a commit has on the forge under this cluster's context.
type remoteStatus struct {
	exists      bool
	state       State
	description string
	isNotFound  bool // the forge returned 404 for the commit or the repository
}

// readStatus returns the status of commit. If the server does not support the request, it returns no status and no
// error, because posting may still work.
func (f *Forge) readStatus(ctx context.Context, commit string) (remoteStatus, error) {
	responseBody, err := f.callAPI(ctx, http.MethodGet, f.provider.getReadURL(commit), nil)
	switch statusCode := getStatusCode(err); statusCode {
	case http.StatusBadRequest, http.StatusNotFound, http.StatusMethodNotAllowed, http.StatusUnprocessableEntity:
		return remoteStatus{isNotFound: statusCode == http.StatusNotFound}, nil
	}
	if err != nil {
		return remoteStatus{}, err
	}
	remote, err := f.provider.parseStatus(responseBody)
	if err != nil {
		return remoteStatus{}, errNotAPIResponse
	}
	return remote, nil
}

// postStatus posts status, whose description must be a result of sanitizeDescription.
func (f *Forge) postStatus(ctx context.Context, status Status) error {
	url, body := f.provider.buildPostRequest(status)
	_, err := f.callAPI(ctx, http.MethodPost, url, body)
	// GitLab returns this error if the commit is already pending.
	responseErr, ok := errors.AsType[*responseError](err)
	if ok && status.State == Pending && strings.Contains(responseErr.body, "Cannot transition status") {
		return nil
	}
	return err
}

func (f *Forge) callAPI(ctx context.Context, method, url string, body any) ([]byte, error) {
	authorization, err := f.getAuthorization(ctx)
	if err != nil {
		return nil, err
	}
	responseBody, err := f.client.sendRequest(ctx, method, url, authorization, body)
	if statusCode := getStatusCode(err); statusCode == http.StatusUnauthorized || statusCode == http.StatusForbidden {
		// The installation token was revoked, or was issued before the App was granted a permission.
		f.appTokens.invalidate()
	}
	return responseBody, err
}

// sanitizeDescription converts text to one line within the forge's length limit. It replaces 4-byte UTF-8 characters,
// which are rejected by GitHub and by any server that stores its data as MySQL's utf8mb3.
func (f *Forge) sanitizeDescription(text string) string {
	words := strings.FieldsFunc(text, func(char rune) bool { return unicode.IsSpace(char) || unicode.IsControl(char) })
	runes := []rune(strings.Join(words, " "))
	for i, char := range runes {
		if char > max3ByteRune {
			runes[i] = unicode.ReplacementChar
		}
	}
	if limit := f.location.kind.maxDescriptionLength; len(runes) > limit {
		runes = append(runes[:limit-1], '…')
	}
	return string(runes)
}
