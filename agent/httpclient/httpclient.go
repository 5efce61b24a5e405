// Package httpclient builds the HTTP transports for Git servers, chart repositories and Git provider APIs,
// and classifies their errors. The transports trust the certificates of --ca-file.
package httpclient

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"time"

	"cairn.dev/cairn/agent/secret/credentials"
)

const (
	// MaxRetryAfter caps the retry delay that a server can request. Rate limits usually reset every hour.
	MaxRetryAfter    = time.Hour
	maxRedirectCount = 10
)

// Pool reuses one transport, and its connections, while the content of the CA file is unchanged. It is
// safe for concurrent use.
type Pool struct {
	// CAFile, if set, holds PEM certificates to trust in addition to the system's.
	CAFile string
	// ConfigureTransport, if set, is called to configure each new transport.
	ConfigureTransport func(*http.Transport)

	mutex     sync.Mutex
	transport *http.Transport
	caPEM     []byte // caPEM is the content of CAFile from which transport was built.
}

// GetTransport reads the CA file, and returns a transport that trusts it and uses the proxy environment
// variables.
func (p *Pool) GetTransport() (_ *http.Transport, err error) {
	var caPEM []byte
	if p.CAFile != "" {
		if caPEM, err = credentials.ReadText("--ca-file", p.CAFile); err != nil {
			return nil, err
		}
	}
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if p.transport != nil && bytes.Equal(caPEM, p.caPEM) {
		return p.transport, nil
	}
	// The idle timeout also closes the connections of a transport that has been replaced.
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, IdleConnTimeout: time.Minute}
	if p.CAFile != "" {
		roots, err := x509.SystemCertPool()
		if err != nil {
			return nil, err
		}
		if !roots.AppendCertsFromPEM(caPEM) {
			return nil, fmt.Errorf("--ca-file: %s contains no PEM certificate; each one starts with -----BEGIN CERTIFICATE-----",
				p.CAFile)
		}
		transport.TLSClientConfig = &tls.Config{RootCAs: roots}
	}
	if p.ConfigureTransport != nil {
		p.ConfigureTransport(transport)
	}
	p.transport = transport
	p.caPEM = caPEM
	return transport, nil
}

// Close closes the idle connections.
func (p *Pool) Close() {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if p.transport != nil {
		p.transport.CloseIdleConnections()
	}
}

// CheckRedirect implements http.Client.CheckRedirect. It rejects a redirect loop, and a redirect from HTTPS
// to HTTP.
func CheckRedirect(next *http.Request, via []*http.Request) error {
	from := via[len(via)-1].URL
	switch {
	case len(via) >= maxRedirectCount:
		return fmt.Errorf("%s redirects in a loop; check the URL", from.Host)
	case from.Scheme == "https" && next.URL.Scheme != "https":
		return fmt.Errorf("%s redirects from HTTPS to plain HTTP, which is refused; check the URL", from.Host)
	}
	return nil
}

// IsRetryableStatus reports whether the HTTP status indicates that the same request may succeed later.
func IsRetryableStatus(status int) bool {
	return status >= 500 || status == http.StatusTooManyRequests || status == http.StatusRequestTimeout
}

// ParseRetryAfter returns the delay in the Retry-After header, limited to the range from 0 to MaxRetryAfter.
func ParseRetryAfter(header http.Header) time.Duration {
	seconds, _ := strconv.ParseInt(header.Get("Retry-After"), 10, 32)
	delay := time.Duration(seconds) * time.Second
	if date, err := http.ParseTime(header.Get("Retry-After")); err == nil {
		delay = time.Until(date)
	}
	return min(max(delay, 0), MaxRetryAfter)
}

// IsCertificateError reports whether err is a certificate verification error, which a retry does not resolve.
func IsCertificateError(err error) bool {
	_, ok := errors.AsType[*tls.CertificateVerificationError](err)
	return ok
}

// StripURL unwraps a *url.Error, because the URL of a redirect may contain a signature.
func StripURL(err error) error {
	if urlError, ok := errors.AsType[*url.Error](err); ok {
		return urlError.Err
	}
	return err
}
