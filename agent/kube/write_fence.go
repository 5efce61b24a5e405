package kube

import (
	"context"
	"net/http"
)

type writeFenceKey struct{}

// WithWriteFence returns a context under which a Client calls checkFence immediately before each write request. If
// checkFence returns an error, the request is not sent and fails with that error. Package lease uses this to stop the
// writes of an agent that may no longer be the leader.
func WithWriteFence(ctx context.Context, checkFence func() error) context.Context {
	return context.WithValue(ctx, writeFenceKey{}, checkFence)
}

// fencedTransport enforces the write fence in each request's context.
type fencedTransport struct{ http.RoundTripper }

func (t fencedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if checkFence, ok := request.Context().Value(writeFenceKey{}).(func() error); ok && request.Method != http.MethodGet {
		if err := checkFence(); err != nil {
			return nil, err
		}
	}
	return t.RoundTripper.RoundTrip(request)
}
