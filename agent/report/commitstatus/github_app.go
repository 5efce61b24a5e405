package commitstatus

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"sync"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"cairn.dev/cairn/agent/retry"
	"cairn.dev/cairn/agent/secret/credentials"
)

// tokenCacheDuration is how long an installation token, which is valid for one hour, is reused. The remaining time
// covers a fetch that is in progress.
const tokenCacheDuration = 40 * time.Minute

// appFilePattern matches a GitHub App's credential file. Group 1 is the App's ID, and group 2 is its PEM private key.
var appFilePattern = regexp.MustCompile(`(?s)^\s*([\w.]+)\s+(-----BEGIN .*)$`)

// IsGitHubApp reports whether tokenFile holds GitHub App credentials: the App's ID on the first line, then its PEM
// private key.
func IsGitHubApp(tokenFile string) bool {
	text, err := credentials.ReadText(tokenFlag, tokenFile)
	return err == nil && containsPrivateKey(text)
}

func containsPrivateKey(text []byte) bool { return bytes.Contains(text, []byte("-----BEGIN ")) }

// GetGitToken returns a GitHub App's installation token, for git over HTTPS.
func (f *Forge) GetGitToken(ctx context.Context) (string, error) {
	text, err := credentials.ReadText(tokenFlag, f.tokenFile)
	if err != nil {
		return "", err
	}
	return f.getInstallationToken(ctx, string(text))
}

// installationTokenCache holds an installation token until it expires or the credential file's content changes.
type installationTokenCache struct {
	mu                    sync.Mutex
	credentialText, token string
	expiresAt             time.Time
}

func (c *installationTokenCache) getToken(credentialText string) (token string, ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.token, credentialText == c.credentialText && time.Now().Before(c.expiresAt)
}

func (c *installationTokenCache) setToken(credentialText, token string, expiresAt time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.credentialText = credentialText
	c.token = token
	c.expiresAt = expiresAt
}

func (c *installationTokenCache) invalidate() { c.setToken("", "", time.Time{}) }

func (f *Forge) getInstallationToken(ctx context.Context, credentialText string) (string, error) {
	if f.location.kind.name != "github" {
		return "", fmt.Errorf("%s contains a private key, which is supported only for a GitHub App: "+
			"replace it with an access token", f.tokenFile)
	}
	if token, ok := f.appTokens.getToken(credentialText); ok {
		return token, nil
	}
	appJWT, err := signAppJWT(credentialText)
	if err != nil {
		return "", fmt.Errorf("%s: %w", f.tokenFile, err)
	}
	apiURL := getGitHubAPIURL(f.location)
	// The first request sets ID, which identifies the installation, and the second sets Token.
	var response struct {
		ID    int64
		Token string
	}
	sendAppRequest := func(method, url string, body any) error {
		responseBody, err := f.client.sendRequest(ctx, method, url, "Bearer "+appJWT, body)
		if err == nil && json.Unmarshal(responseBody, &response) != nil {
			return errNotAPIResponse
		}
		return wrapAppError(err)
	}
	if err := sendAppRequest(http.MethodGet, apiURL+"/repos/"+escapePath(f.location.path...)+"/installation", nil); err != nil {
		return "", err
	}
	repositoryNames := f.location.path[1:] // The path is the owner, followed by the repository's name.
	tokenScope := map[string][]string{"repositories": repositoryNames}
	tokenURL := fmt.Sprintf("%s/app/installations/%d/access_tokens", apiURL, response.ID)
	if err := sendAppRequest(http.MethodPost, tokenURL, tokenScope); err != nil {
		return "", err
	}
	if response.Token == "" {
		return "", errNotAPIResponse
	}
	f.appTokens.setToken(credentialText, response.Token, time.Now().Add(tokenCacheDuration))
	return response.Token, nil
}

func signAppJWT(credentialText string) (string, error) {
	match := appFilePattern.FindStringSubmatch(credentialText)
	if match == nil {
		return "", errors.New("a GitHub App's file must have the App's ID on its first line, then its PEM private key")
	}
	key, err := jwt.ParseRSAPrivateKeyFromPEM([]byte(match[2]))
	if err != nil {
		return "", errors.New("the GitHub App's key is not an RSA private key: use the .pem file that GitHub generated")
	}
	// GitHub allows a lifetime of ten minutes. Both timestamps leave a margin for clock skew.
	now := time.Now()
	return jwt.NewWithClaims(jwt.SigningMethodRS256, jwt.RegisteredClaims{
		Issuer:    match[1],
		IssuedAt:  jwt.NewNumericDate(now.Add(-time.Minute)),
		ExpiresAt: jwt.NewNumericDate(now.Add(5 * time.Minute)),
	}).SignedString(key)
}

// wrapAppError replaces a permanent *responseError with a plain error, so that callers do not interpret its HTTP status
// as a response about a commit.
func wrapAppError(err error) error {
	switch code := getStatusCode(err); {
	case code < http.StatusBadRequest || retry.IsTransient(err):
		return err
	case code == http.StatusUnauthorized:
		return errors.New("GitHub rejected the App's ID or key: check both, and this machine's clock")
	default:
		return fmt.Errorf("HTTP %d: the GitHub App has no access to the repository: "+
			"install it there, and check that it is not suspended", code)
	}
}
