package git

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"cairn.dev/cairn/agent/retry"
)

// defaultDialer opens connections with an idle timeout of 30 seconds. While git prepares a pack, it sends a keepalive
// every five seconds.
const defaultDialer = idleTimeoutDialer(30 * time.Second)

// idleTimeoutDialer opens connections that fail after being idle for its duration.
type idleTimeoutDialer time.Duration

func (d idleTimeoutDialer) dial(ctx context.Context, network, hostPort string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: time.Duration(d)}).DialContext(ctx, network, hostPort)
	if err != nil {
		return nil, err
	}
	return idleTimeoutConn{conn, time.Duration(d)}, nil
}

// idleTimeoutConn fails once no data has been read or written for timeout.
type idleTimeoutConn struct {
	net.Conn
	timeout time.Duration
}

func (c idleTimeoutConn) Read(buffer []byte) (int, error) {
	if err := c.SetDeadline(time.Now().Add(c.timeout)); err != nil {
		return 0, err
	}
	return c.Conn.Read(buffer)
}

func (c idleTimeoutConn) Write(buffer []byte) (int, error) {
	if err := c.SetDeadline(time.Now().Add(c.timeout)); err != nil {
		return 0, err
	}
	return c.Conn.Write(buffer)
}

func newTransientError(format string, args ...any) error {
	return retry.MarkTransient(fmt.Errorf(format, args...))
}

// newConnectionError wraps a network error as a transient error with advice.
func newConnectionError(err error) error {
	var netErr net.Error
	if errors.As(err, &netErr) && netErr.Timeout() {
		return newTransientError("the connection timed out; check the address, and any firewall or proxy: %w", err)
	}
	return newTransientError("the connection failed; check the address, and that the server is up: %w", err)
}
