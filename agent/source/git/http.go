package git

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"cairn.dev/cairn/agent/httpclient"
	"cairn.dev/cairn/agent/retry"
	"cairn.dev/cairn/agent/secret/credentials"
)

// httpTransport implements git's smart HTTP protocol.
type httpTransport struct {
	address Address
	config  Config
	dialer  idleTimeoutDialer
	pool    httpclient.Pool
}

func newHTTPTransport(config Config, address Address) *httpTransport {
	t := &httpTransport{address: address, config: config, dialer: defaultDialer}
	t.pool.CAFile = config.CAFile
	t.pool.ConfigureTransport = func(pooled *http.Transport) { pooled.DialContext = t.dialer.dial }
	return t
}

func (t *httpTransport) open(ctx context.Context) (exchange, error) {
	roundTripper, err := t.pool.GetTransport()
	if err != nil {
		return exchange{}, err
	}
	token, err := t.getToken(ctx)
	if err != nil {
		return exchange{}, err
	}
	client := &httpClient{transport: roundTripper, repoAddress: t.address, token: token}
	baseURL := strings.TrimRight(RedactURL(t.config.URL), "/")
	refsURL := baseURL + "/info/refs?service=git-upload-pack"
	response, err := client.sendRequest(ctx, http.MethodGet, refsURL, nil) //nolint:bodyclose // finish closes it
	if err != nil {
		return exchange{}, err
	}
	if !strings.HasPrefix(response.Header.Get("Content-Type"), "application/x-git-upload-pack-advertisement") {
		_ = response.Body.Close()
		return exchange{}, newTransientError("the response is a web page, not git's smart HTTP protocol; " +
			"check the URL, --git-token-file and any proxy")
	}
	// As in git, a redirect of the ref advertisement also applies to the request that follows it.
	uploadPackURL := response.Request.URL.ResolveReference(&url.URL{Path: "../git-upload-pack"})
	return exchange{
		advertisementReader: response.Body,
		sendRequest: func(body []byte) (io.Reader, error) {
			_ = response.Body.Close()
			//nolint:bodyclose // finish closes the body.
			packResponse, err := client.sendRequest(ctx, http.MethodPost, uploadPackURL.String(), body)
			if err != nil {
				return nil, err
			}
			response = packResponse
			return response.Body, nil
		},
		finish: func() { _ = response.Body.Close() },
	}, nil
}

func (t *httpTransport) close() { t.pool.Close() }

// getToken returns the credentials for basic authentication. Secret is empty for anonymous access.
func (t *httpTransport) getToken(ctx context.Context) (token credentials.Token, err error) {
	const flag = "--git-token-file"
	switch {
	case t.config.Token != nil:
		if token.Secret, err = t.config.Token(ctx); err != nil {
			return token, fmt.Errorf("getting a token: %w", err)
		}
	case t.config.TokenFile != "":
		text, err := credentials.ReadText(flag, t.config.TokenFile)
		if err == nil {
			token, err = credentials.ParseToken(flag, t.config.TokenFile, text)
		}
		if err != nil {
			return token, err
		}
	}
	// GitHub Apps require this user name. GitHub, GitLab, Gitea and Azure DevOps accept any user name with an access
	// token.
	user := "x-access-token"
	if t.address.Host == "bitbucket.org" {
		user = "x-token-auth"
	}
	token.User = cmp.Or(token.User, user)
	return token, nil
}

// httpClient makes the requests of one exchange, which is one run of git-upload-pack.
type httpClient struct {
	transport   *http.Transport
	repoAddress Address
	token       credentials.Token
}

// RoundTrip adds the credentials only to requests for the repository's host and port. net/http would also forward them
// through a redirect to a subdomain or another port.
func (c *httpClient) RoundTrip(request *http.Request) (*http.Response, error) {
	if c.token.Secret != "" && c.isRepositoryHost(request.URL) {
		request = request.Clone(request.Context())
		request.SetBasicAuth(c.token.User, c.token.Secret)
	}
	response, err := c.transport.RoundTrip(request)
	switch {
	case httpclient.IsCertificateError(err):
		return nil, fmt.Errorf("the server's certificate is not trusted; set --ca-file to its CA certificate: %w", err)
	case err != nil:
		return nil, newConnectionError(err)
	}
	return response, nil
}

func (c *httpClient) isRepositoryHost(target *url.URL) bool {
	targetAddress := Address{Scheme: target.Scheme, Host: strings.ToLower(target.Hostname()), Port: target.Port()}
	return targetAddress.getHostPort() == c.repoAddress.getHostPort()
}

func (c *httpClient) sendRequest(ctx context.Context, method, targetURL string, body []byte) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, targetURL, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("User-Agent", "git/cairn") // some servers distinguish git from browsers by this prefix
	if method == http.MethodPost {
		request.Header.Set("Content-Type", "application/x-git-upload-pack-request")
		request.Header.Set("Accept", "application/x-git-upload-pack-result")
	}
	response, err := (&http.Client{Transport: c, CheckRedirect: httpclient.CheckRedirect}).Do(request)
	if err != nil {
		return nil, httpclient.StripURL(err)
	}
	if response.StatusCode != http.StatusOK {
		_ = response.Body.Close()
		return nil, c.newStatusError(response)
	}
	return response, nil
}

func (c *httpClient) newStatusError(response *http.Response) error {
	code := response.StatusCode
	status := strings.TrimSpace(fmt.Sprintf("HTTP %d %s", code, http.StatusText(code)))
	retryAfter := httpclient.ParseRetryAfter(response.Header)
	switch {
	case httpclient.IsRetryableStatus(code) || retryAfter > 0:
		// A Retry-After header makes any status transient, because a server may report a rate limit as 403.
		return retry.MarkTransientAfter(fmt.Errorf("%s: the server is unavailable or overloaded", status), retryAfter)
	case !c.isRepositoryHost(response.Request.URL):
		return fmt.Errorf("%s after a redirect to %s://%s, to which credentials are not sent; "+
			"set --repo to the repository's final URL",
			status, response.Request.URL.Scheme, response.Request.URL.Host)
	case c.token.Secret == "":
		return fmt.Errorf("%s: check the URL, and set --git-token-file if the repository is private", status)
	}
	return fmt.Errorf("%s: check the URL, and that the token in --git-token-file is valid "+
		"and has read access to the repository",
		status)
}
