package commitstatus

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"cairn.dev/cairn/agent/httpclient"
	"cairn.dev/cairn/agent/retry"
)

const (
	requestTimeout  = 30 * time.Second
	maxResponseSize = 4 << 20 // bytes
	// defaultRateLimitDelay applies if a rate limit response does not specify a delay.
	defaultRateLimitDelay = time.Minute
)

var errNotAPIResponse = errors.New("the response is not from the forge's API, and may be a sign-in page: " +
	"check that the token in --forge-token-file is valid, and check --forge and --forge-url")

// responseError is an HTTP response with a status of 300 or above. Its message omits the body, which may echo the
// request.
type responseError struct {
	statusCode int
	// advice states the probable cause and the fix.
	advice string
	body   string
}

func (e *responseError) Error() string { return fmt.Sprintf("HTTP %d: %s", e.statusCode, e.advice) }

// getStatusCode returns the HTTP status of the *responseError in err's chain, or 0.
func getStatusCode(err error) int {
	if responseErr, ok := errors.AsType[*responseError](err); ok {
		return responseErr.statusCode
	}
	return 0
}

// apiClient sends JSON requests to a forge's API.
type apiClient struct {
	pool                httpclient.Pool
	requiredPermissions string
}

func (c *apiClient) sendRequest(ctx context.Context, method, targetURL, authorization string, body any) ([]byte, error) {
	transport, err := c.pool.GetTransport()
	if err != nil {
		return nil, err
	}
	var payload []byte
	if body != nil {
		if payload, err = json.Marshal(body); err != nil {
			return nil, err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, targetURL, bytes.NewReader(payload))
	if err != nil {
		return nil, err
	}
	request.Header = http.Header{
		"Authorization": {authorization},
		"User-Agent":    {"cairn"},
		"Accept":        {"application/json"},
		"Content-Type":  {"application/json"},
	}
	httpClient := &http.Client{Transport: transport, CheckRedirect: checkSameOriginRedirect, Timeout: requestTimeout}
	response, err := httpClient.Do(request)
	if err != nil {
		return nil, newConnectionError(err, authorization)
	}
	defer response.Body.Close()
	responseBody, err := io.ReadAll(io.LimitReader(response.Body, maxResponseSize))
	switch {
	case err != nil:
		return nil, newConnectionError(err, authorization)
	case response.StatusCode >= http.StatusMultipleChoices:
		return nil, c.newResponseError(response, string(responseBody))
	case response.StatusCode == http.StatusNonAuthoritativeInfo || (len(responseBody) > 0 && !json.Valid(responseBody)):
		// Azure DevOps responds to an invalid token with status 203 and a sign-in page.
		return nil, errNotAPIResponse
	}
	return responseBody, nil
}

// checkSameOriginRedirect allows only a redirect that keeps the method, scheme, host and port, as for a renamed
// repository. By default net/http would forward the token to a subdomain or another port, and would turn a POST into a
// GET that appears to succeed.
func checkSameOriginRedirect(next *http.Request, previous []*http.Request) error {
	first := previous[0]
	if httpclient.CheckRedirect(next, previous) != nil || next.Method != first.Method ||
		next.URL.Scheme != first.URL.Scheme || next.URL.Host != first.URL.Host {
		return http.ErrUseLastResponse
	}
	return nil
}

func newConnectionError(err error, authorization string) error {
	if httpclient.IsCertificateError(err) {
		return errors.New("the forge's certificate is not trusted: check --forge-url, or set --ca-file to its CA certificate")
	}
	// A *url.Error and a *net.OpError contain URLs and local ports, which would give each failure in one outage a
	// different message.
	err = httpclient.StripURL(err)
	if opErr, ok := errors.AsType[*net.OpError](err); ok {
		err = opErr.Err
	}
	// The error for a malformed response quotes that response, which may contain the token.
	_, secret, _ := strings.Cut(authorization, " ")
	return retry.MarkTransient(errors.New("the forge cannot be reached: " + strings.ReplaceAll(err.Error(), secret, "***")))
}

func (c *apiClient) newResponseError(response *http.Response, body string) error {
	responseErr := &responseError{statusCode: response.StatusCode, body: body}
	retryAfter := parseRetryDelay(response.Header)
	switch statusCode := responseErr.statusCode; {
	case statusCode == http.StatusTooManyRequests,
		statusCode == http.StatusForbidden && (retryAfter > 0 || strings.Contains(strings.ToLower(body), "rate limit")):
		responseErr.advice = "the token's rate limit is exceeded; posting resumes when it resets"
		if retryAfter == 0 {
			retryAfter = defaultRateLimitDelay
		}
		return retry.MarkTransientAfter(responseErr, retryAfter)
	case httpclient.IsRetryableStatus(statusCode), statusCode == http.StatusConflict:
		responseErr.advice = "the forge is unavailable or overloaded; posting is retried automatically"
		return retry.MarkTransientAfter(responseErr, retryAfter)
	case statusCode < http.StatusBadRequest:
		responseErr.advice = "the forge returned a redirect that cannot be followed with the token: " +
			"set --forge-url to its final address, and check that the token is valid"
	case statusCode == http.StatusUnauthorized:
		responseErr.advice = "the token is invalid or has expired: put a new one in --forge-token-file"
	case statusCode == http.StatusForbidden:
		responseErr.advice = "the token in --forge-token-file needs " + c.requiredPermissions
	case statusCode == http.StatusNotFound:
		responseErr.advice = "the repository or commit was not found: check --forge and --forge-url, " +
			"and that the token in --forge-token-file has " + c.requiredPermissions
	default:
		responseErr.advice = "the forge rejected the request: check --forge and --forge-url, " +
			"and that the commit is still in the repository"
	}
	return responseErr
}

// parseRetryDelay returns the delay that Retry-After or the rate limit headers require, or 0.
func parseRetryDelay(header http.Header) time.Duration {
	if retryAfter := httpclient.ParseRetryAfter(header); retryAfter > 0 {
		return retryAfter
	}
	for _, prefix := range []string{"RateLimit-", "X-RateLimit-"} {
		resetTime, err := strconv.ParseInt(header.Get(prefix+"Reset"), 10, 64)
		if err == nil && header.Get(prefix+"Remaining") == "0" {
			return min(max(time.Until(time.Unix(resetTime, 0)), time.Second), httpclient.MaxRetryAfter)
		}
	}
	return 0
}
