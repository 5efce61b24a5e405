package gitea

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"

	"golang.org/x/crypto/ssh"
)

// Branch is every repository's default branch.
const Branch = "main"

// jsonObject is the body of an API request.
type jsonObject map[string]any

// callAPI sends an API request authenticated as User, and decodes the response into result unless result is nil.
func (s *Server) callAPI(ctx context.Context, method, path string, body jsonObject, result any) error {
	payload, err := json.Marshal(body)
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, method, s.URL+"/api/v1"+path, bytes.NewReader(payload))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/json")
	if path != "/version" { // The readiness check runs before User is created.
		req.SetBasicAuth(User, s.Password)
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	responseBody, err := io.ReadAll(resp.Body)
	switch {
	case err != nil:
		return err
	case resp.StatusCode >= http.StatusMultipleChoices:
		return fmt.Errorf("gitea: %s %s: %s: %s", method, path, resp.Status, responseBody)
	case result == nil:
		return nil
	}
	return json.Unmarshal(responseBody, result)
}

// NewToken creates an access token for User with the given scopes.
func (s *Server) NewToken(ctx context.Context, scopes ...string) (string, error) {
	var token struct{ SHA1 string }
	err := s.callAPI(ctx, http.MethodPost, "/users/"+User+"/tokens",
		jsonObject{"name": rand.Text(), "scopes": scopes}, &token)
	return token.SHA1, err
}

// Repo is a repository owned by User.
type Repo struct {
	// HTTPURL and SSHURL are the clone URLs. PageURL is the URL of the repository's web page.
	HTTPURL, SSHURL, PageURL string

	server  *Server
	apiPath string
}

// CreateRepo creates a private repository whose initial commit contains a README.md.
func (s *Server) CreateRepo(ctx context.Context, name string) (*Repo, error) {
	body := jsonObject{"name": name, "private": true, "auto_init": true, "default_branch": Branch}
	if err := s.callAPI(ctx, http.MethodPost, "/user/repos", body, nil); err != nil {
		return nil, err
	}
	path := "/" + User + "/" + name
	return &Repo{
		HTTPURL: s.URL + path + ".git",
		SSHURL:  "ssh://git@" + s.sshAddress + path + ".git",
		PageURL: s.URL + path,
		server:  s,
		apiPath: "/repos" + path,
	}, nil
}

// AddDeployKey generates a read-only deploy key for the repository, and returns the private key as PEM.
func (r *Repo) AddDeployKey(ctx context.Context) ([]byte, error) {
	privateKey, publicKey, err := generateSSHKey()
	if err != nil {
		return nil, err
	}
	body := jsonObject{"title": rand.Text(), "key": string(ssh.MarshalAuthorizedKey(publicKey)), "read_only": true}
	return privateKey, r.server.callAPI(ctx, http.MethodPost, r.apiPath+"/keys", body, nil)
}

// AddWebhook adds a webhook for push events. url must have a loopback address.
func (r *Repo) AddWebhook(ctx context.Context, url, secret string) error {
	return r.server.callAPI(ctx, http.MethodPost, r.apiPath+"/hooks", jsonObject{
		"type": "gitea", "active": true, "events": []string{"push"},
		"config": jsonObject{"url": url, "content_type": "json", "secret": secret},
	}, nil)
}

// Commit creates one commit on Branch and returns its hash. files maps paths to their new content.
func (r *Repo) Commit(ctx context.Context, message string, files map[string]string) (string, error) {
	var tree struct{ Tree []struct{ Path, SHA string } }
	treePath := r.apiPath + "/git/trees/" + Branch + "?recursive=true"
	if err := r.server.callAPI(ctx, http.MethodGet, treePath, nil, &tree); err != nil {
		return "", err
	}
	var changes []jsonObject
	for path, content := range files {
		change := jsonObject{"operation": "create", "path": path, "content": []byte(content)}
		for _, entry := range tree.Tree {
			if entry.Path == path {
				change["operation"] = "update"
				change["sha"] = entry.SHA
			}
		}
		changes = append(changes, change)
	}
	var response struct{ Commit struct{ SHA string } }
	body := jsonObject{"message": message, "files": changes}
	err := r.server.callAPI(ctx, http.MethodPost, r.apiPath+"/contents", body, &response)
	return response.Commit.SHA, err
}

// Status is a commit status.
type Status struct {
	ID                   int
	Context, Description string
	// State is pending, success or failure.
	State string `json:"status"`
}

// ListStatuses returns all statuses of commit, oldest first.
func (r *Repo) ListStatuses(ctx context.Context, commit string) ([]Status, error) {
	const pageSize = 50
	var statuses []Status
	// A page with fewer than pageSize statuses is the last one.
	for page := 1; len(statuses) == (page-1)*pageSize; page++ {
		var pageStatuses []Status
		path := fmt.Sprintf("%s/commits/%s/statuses?sort=highestindex&limit=%d&page=%d", r.apiPath, commit, pageSize,
			page)
		if err := r.server.callAPI(ctx, http.MethodGet, path, nil, &pageStatuses); err != nil {
			return nil, err
		}
		statuses = append(statuses, pageStatuses...)
	}
	slices.SortFunc(statuses, func(a, b Status) int { return cmp.Compare(a.ID, b.ID) })
	return statuses, nil
}
