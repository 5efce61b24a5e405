package commitstatus

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strings"
)

// provider adapts the commit status API of one forge (a git hosting service), for one repository and one status
// context. The context is the name that distinguishes a cluster's statuses from others. A provider performs no I/O.
type provider interface {
	buildPostRequest(status Status) (url string, body any)
	getReadURL(commit string) string
	// parseStatus finds the status with this provider's context in the response from getReadURL.
	parseStatus(responseBody []byte) (remoteStatus, error)
}

// stateNames are a forge's names for Pending, Success and Failure, indexed by State.
type stateNames [3]string

// toRemoteStatus treats a state that Cairn never posts, such as that of a cancelled job, as no status.
func (names stateNames) toRemoteStatus(stateName, description string) remoteStatus {
	index := slices.Index(names[:], stateName)
	if index < 0 {
		return remoteStatus{}
	}
	return remoteStatus{exists: true, state: State(index), description: description}
}

// gitHub is also the provider for Gitea and Forgejo, which have the same routes.
type gitHub struct{ repoURL, statusContext, pageSizeQuery string }

var gitHubStates = stateNames{"pending", "success", "failure"}

func getGitHubAPIURL(location repositoryLocation) string {
	if detectForgeKind(location.host) == "github" {
		return "https://api." + strings.TrimPrefix(location.host, "api.")
	}
	return location.baseURL + "/api/v3"
}

func newGitHub(location repositoryLocation, statusContext string) provider {
	return gitHub{getGitHubAPIURL(location) + "/repos/" + escapePath(location.path...), statusContext, "per_page=100"}
}

func newGitea(location repositoryLocation, statusContext string) provider {
	return gitHub{location.baseURL + "/api/v1/repos/" + escapePath(location.path...), statusContext, "limit=100"}
}

func (g gitHub) buildPostRequest(status Status) (string, any) {
	return g.repoURL + "/statuses/" + escapePath(status.Commit),
		map[string]string{"context": g.statusContext, "state": gitHubStates[status.State], "description": status.Description}
}

func (g gitHub) getReadURL(commit string) string {
	return g.repoURL + "/commits/" + escapePath(commit) + "/status?" + g.pageSizeQuery
}

func (g gitHub) parseStatus(responseBody []byte) (remoteStatus, error) {
	var combined struct {
		// GitHub sets State, and Gitea sets Status.
		Statuses []struct{ Context, State, Status, Description string }
	}
	err := json.Unmarshal(responseBody, &combined)
	for _, status := range combined.Statuses {
		if strings.EqualFold(status.Context, g.statusContext) {
			return gitHubStates.toRemoteStatus(status.State+status.Status, status.Description), err
		}
	}
	return remoteStatus{}, err
}

// gitLab is the provider for GitLab, which represents a status as a job that is named after the context.
type gitLab struct{ projectURL, jobName string }

var gitLabStates = stateNames{"running", "success", "failed"}

func newGitLab(location repositoryLocation, statusContext string) provider {
	return gitLab{location.baseURL + "/api/v4/projects/" + escapePath(strings.Join(location.path, "/")), statusContext}
}

func (g gitLab) buildPostRequest(status Status) (string, any) {
	body := map[string]string{"name": g.jobName, "state": gitLabStates[status.State], "description": status.Description}
	if ref := strings.TrimPrefix(strings.TrimPrefix(status.Ref, "refs/heads/"), "refs/tags/"); ref != "" && ref != "HEAD" {
		body["ref"] = ref
	}
	return g.projectURL + "/statuses/" + escapePath(status.Commit), body
}

func (g gitLab) getReadURL(commit string) string {
	return g.projectURL + "/repository/commits/" + escapePath(commit) + "/statuses?per_page=100&name=" +
		url.QueryEscape(g.jobName)
}

func (g gitLab) parseStatus(responseBody []byte) (remote remoteStatus, err error) {
	var jobs []struct {
		ID                        int64
		Name, Status, Description string
	}
	err = json.Unmarshal(responseBody, &jobs)
	var newestID int64
	for _, job := range jobs {
		if job.Name == g.jobName && job.ID >= newestID {
			newestID = job.ID
			remote = gitLabStates.toRemoteStatus(job.Status, job.Description)
		}
	}
	return remote, err
}

// bitbucket is the provider for Bitbucket Cloud and Bitbucket Server. A commit's hash is appended to commitsURL and
// commitPageURL.
type bitbucket struct {
	commitsURL, postSuffix, readSuffix string
	commitPageURL                      string // a status requires a URL, so it links to its commit
	key, name                          string
}

// maxBitbucketKeyLength is Bitbucket Cloud's limit on the key of a status, in bytes.
const maxBitbucketKeyLength = 40

var bitbucketStates = stateNames{"INPROGRESS", "SUCCESSFUL", "FAILED"}

func newBitbucket(location repositoryLocation, statusContext string) provider {
	apiURL := location.baseURL
	repo := escapePath(location.path...)
	if location.host == "bitbucket.org" {
		apiURL = "https://api.bitbucket.org"
	}
	key := statusContext
	if len(key) > maxBitbucketKeyLength {
		// The hash prevents two clusters with the same prefix from overwriting each other's status. The key
		// has 27 characters of the context, a hyphen and 12 hexadecimal digits.
		key = fmt.Sprintf("%.27s-%.6x", statusContext, sha256.Sum256([]byte(statusContext)))
	}
	return bitbucket{
		commitsURL:    apiURL + "/2.0/repositories/" + repo + "/commit/",
		postSuffix:    "/statuses/build",
		readSuffix:    "/statuses?pagelen=100",
		commitPageURL: location.baseURL + "/" + repo + "/commits/",
		key:           key,
		name:          statusContext,
	}
}

func newBitbucketServer(location repositoryLocation, statusContext string) provider {
	commitsPath := "/" + escapePath("projects", location.path[0], "repos", location.path[1]) + "/commits/"
	return bitbucket{
		commitsURL:    location.baseURL + "/rest/api/latest" + commitsPath,
		postSuffix:    "/builds",
		readSuffix:    "/builds?key=" + url.QueryEscape(statusContext),
		commitPageURL: location.baseURL + commitsPath,
		key:           statusContext,
		name:          statusContext,
	}
}

func (b bitbucket) buildPostRequest(status Status) (string, any) {
	return b.commitsURL + escapePath(status.Commit) + b.postSuffix, map[string]string{
		"key":         b.key,
		"name":        b.name,
		"state":       bitbucketStates[status.State],
		"description": status.Description,
		"url":         b.commitPageURL + escapePath(status.Commit),
	}
}

func (b bitbucket) getReadURL(commit string) string {
	return b.commitsURL + escapePath(commit) + b.readSuffix
}

func (b bitbucket) parseStatus(responseBody []byte) (remoteStatus, error) {
	type build struct{ Key, State, Description string }
	// Bitbucket Server returns one build, and Bitbucket Cloud returns a list.
	var response struct {
		build
		Values []build
	}
	err := json.Unmarshal(responseBody, &response)
	for _, status := range append(response.Values, response.build) {
		if status.Key == b.key {
			return bitbucketStates.toRemoteStatus(status.State, status.Description), err
		}
	}
	return remoteStatus{}, err
}

// azure is the provider for Azure DevOps.
type azure struct {
	commitsURL string
	context    azureContext
}

// azureContext is displayed as genre/name.
type azureContext struct {
	Genre string `json:"genre"`
	Name  string `json:"name"`
}

type azureStatus struct {
	Context     azureContext `json:"context"`
	State       string       `json:"state"`
	Description string       `json:"description"`
}

var azureStates = stateNames{"pending", "succeeded", "failed"}

func newAzure(location repositoryLocation, statusContext string) provider {
	lastIndex := len(location.path) - 1
	genre, name, _ := strings.Cut(statusContext, "/")
	return azure{
		location.baseURL + "/" + escapePath(location.path[:lastIndex]...) + "/_apis/git/repositories/" +
			escapePath(location.path[lastIndex]) + "/commits/",
		azureContext{genre, name},
	}
}

func (a azure) getStatusesURL(commit string) string {
	return a.commitsURL + escapePath(commit) + "/statuses?api-version=7.1"
}

func (a azure) buildPostRequest(status Status) (string, any) {
	return a.getStatusesURL(status.Commit), azureStatus{a.context, azureStates[status.State], status.Description}
}

func (a azure) getReadURL(commit string) string { return a.getStatusesURL(commit) + "&latestOnly=true" }

func (a azure) parseStatus(responseBody []byte) (remoteStatus, error) {
	var list struct{ Value []azureStatus }
	err := json.Unmarshal(responseBody, &list)
	for _, status := range list.Value {
		if status.Context == a.context {
			return azureStates.toRemoteStatus(status.State, status.Description), err
		}
	}
	return remoteStatus{}, err
}
