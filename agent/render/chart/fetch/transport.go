package fetch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"

	"cairn.dev/cairn/agent/httpclient"
	"cairn.dev/cairn/agent/retry"
)

const defaultIdleTimeout = 30 * time.Second

// clientFactory builds HTTP clients from the current content of the credential file and the CA file.
type clientFactory struct {
	registryConfig string
	idleTimeout    time.Duration
	transports     httpclient.Pool
}

func newClientFactory(options Options) *clientFactory {
	return &clientFactory{
		registryConfig: options.RegistryConfig,
		idleTimeout:    defaultIdleTimeout,
		transports:     httpclient.Pool{CAFile: options.CAFile, ConfigureTransport: configureTransport},
	}
}

func configureTransport(transport *http.Transport) {
	transport.ForceAttemptHTTP2 = true
	transport.TLSHandshakeTimeout = defaultIdleTimeout
	transport.MaxConnsPerHost = 16
	transport.MaxIdleConnsPerHost = 16
	// Without pings, a broken HTTP/2 connection is reused indefinitely.
	transport.HTTP2 = &http.HTTP2Config{SendPingTimeout: defaultIdleTimeout}
}

// newClient returns an HTTP client and the configured credentials. The client does not add them to its requests.
func (f *clientFactory) newClient() (*http.Client, *dockerConfig, error) {
	config, err := readDockerConfig(f.registryConfig)
	if err != nil {
		return nil, nil, err
	}
	transport, err := f.transports.GetTransport()
	if err != nil {
		return nil, nil, err
	}
	return &http.Client{Transport: idleTimeoutTransport{transport, f.idleTimeout}, CheckRedirect: checkRedirect}, config, nil
}

// checkRedirect is stricter than net/http, which forwards credentials to subdomains and other ports.
func checkRedirect(request *http.Request, via []*http.Request) error {
	if request.URL.Host != via[0].URL.Host {
		if request.Method == http.MethodPost {
			return fmt.Errorf("%s redirects the login to another host (%s), which is not allowed",
				via[0].URL.Host, request.URL.Host)
		}
		request.Header.Del("Authorization")
	}
	request.Header.Del("Referer")
	return httpclient.CheckRedirect(request, via)
}

// idleTimeoutTransport cancels a request that receives no data for idleTimeout, and marks retryable errors as transient.
type idleTimeoutTransport struct {
	next        http.RoundTripper
	idleTimeout time.Duration
}

func (t idleTimeoutTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(request.Context())
	body := &idleTimeoutBody{idleTimeout: t.idleTimeout, cancel: cancel, host: request.URL.Host}
	body.timer = time.AfterFunc(t.idleTimeout, func() { cancel(fmt.Errorf("no response for %s", t.idleTimeout)) })
	request = request.Clone(ctx)
	request.Header.Set("User-Agent", "cairn")
	response, err := t.next.RoundTrip(request)
	if err != nil {
		body.releaseResources()
		if httpclient.IsCertificateError(err) {
			return nil, fmt.Errorf("%s: %w; if it uses a private CA, set --ca-file", request.URL.Host, err)
		}
		return nil, retry.MarkTransient(fmt.Errorf("%s: %w", request.URL.Host, err))
	}
	body.ReadCloser = response.Body
	response.Body = body
	if httpclient.IsRetryableStatus(response.StatusCode) {
		response.Body.Close()
		statusErr := newStatusError(request.URL, response.StatusCode)
		return nil, retry.MarkTransientAfter(statusErr, httpclient.ParseRetryAfter(response.Header))
	}
	return response, nil
}

// idleTimeoutBody is a response body that restarts the idle timer on each read.
type idleTimeoutBody struct {
	io.ReadCloser
	host        string
	idleTimeout time.Duration
	timer       *time.Timer
	cancel      context.CancelCauseFunc
}

func (b *idleTimeoutBody) Read(buffer []byte) (int, error) {
	b.timer.Reset(b.idleTimeout)
	byteCount, err := b.ReadCloser.Read(buffer)
	if err != nil && !errors.Is(err, io.EOF) {
		err = retry.MarkTransient(fmt.Errorf("reading from %s: %w", b.host, err))
	}
	return byteCount, err
}

func (b *idleTimeoutBody) Close() error {
	defer b.releaseResources()
	return b.ReadCloser.Close()
}

func (b *idleTimeoutBody) releaseResources() {
	b.timer.Stop()
	b.cancel(nil)
}

// newStatusError describes a failed request. It omits the response body, which may echo a credential.
func newStatusError(location *url.URL, statusCode int) error {
	return fmt.Errorf("%s returned %d %s", redactURL(location), statusCode, http.StatusText(statusCode))
}

// newLimitedReader returns a reader that fails if body exceeds maxBytes. io.LimitReader would truncate it silently.
func newLimitedReader(body io.ReadCloser, maxBytes int64) io.Reader {
	return http.MaxBytesReader(nil, body, maxBytes)
}

// rewordSizeLimitError rewords an error of newLimitedReader. description names the content that was read.
func rewordSizeLimitError(description string, err error) error {
	if limitErr, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return fmt.Errorf("%s exceeds the limit of %d MiB; check the address, or ask the publisher to reduce its size",
			description, limitErr.Limit>>20)
	}
	return err
}

func isLoopback(host string) bool {
	name := (&url.URL{Host: host}).Hostname()
	return name == "localhost" || net.ParseIP(name).IsLoopback()
}
