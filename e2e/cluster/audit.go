package cluster

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"slices"
	"sync"
	"time"
)

// auditPolicy logs one line per request. Delete requests are logged with their body, which contains only
// DeleteOptions, because their dryRun option is in the body.
const auditPolicy = `apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - {level: None, users: ["system:apiserver", ` + systemUser + `]}
  - {level: Metadata, verbs: [watch], omitStages: [ResponseComplete]}
  - {level: Request, verbs: [delete, deletecollection]}
  - {level: Metadata, omitStages: [ResponseStarted]}
`

// Request is an API request from the audit log.
type Request struct {
	User, Verb string
	// These fields are empty for a non-resource request, such as discovery.
	Group, Resource, Subresource, Namespace, Name string

	URI    string
	DryRun bool
	// Code is the HTTP status code of the response.
	Code int
	// ReceivedTime is when the request arrived. CompletionTime is when the response completed or, for a watch, when it started.
	ReceivedTime, CompletionTime time.Time
}

// IsWrite reports whether the request has a mutating verb and is not a dry run, regardless of its status code.
func (r Request) IsWrite() bool {
	return !r.DryRun && slices.Contains([]string{"create", "update", "patch", "delete", "deletecollection"}, r.Verb)
}

// AllUsers is the user for ListAuditRequests that selects every user except the control plane and the simulator.
const AllUsers = ""

// ListAuditRequests returns the requests of user that were received at or after since, sorted by that time. The API
// server logs a request when it completes the response, so a client can receive the response shortly before the request
// is listed.
func (c *Cluster) ListAuditRequests(user string, since time.Time) ([]Request, error) {
	c.auditLog.mu.Lock()
	defer c.auditLog.mu.Unlock()
	if err := c.auditLog.readNewLines(); err != nil {
		return nil, fmt.Errorf("read the audit log: %w", err)
	}
	since = since.Truncate(time.Microsecond) // the log's precision
	var matches []Request
	for _, request := range c.auditLog.requests {
		if (user == AllUsers || request.User == user) && !request.ReceivedTime.Before(since) {
			matches = append(matches, request)
		}
	}
	slices.SortStableFunc(matches, func(a, b Request) int { return a.ReceivedTime.Compare(b.ReceivedTime) })
	return matches, nil
}

// auditLog caches the requests in the first offset bytes of the file at path.
type auditLog struct {
	path string

	mu       sync.Mutex
	offset   int64
	requests []Request
}

// readNewLines parses the complete lines that were appended since the last call. The caller must hold l.mu.
func (l *auditLog) readNewLines() error {
	file, err := os.OpenFile(l.path, os.O_RDONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := file.Seek(l.offset, io.SeekStart); err != nil {
		return err
	}
	reader := bufio.NewReader(file)
	for {
		line, err := reader.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		request, err := parseAuditEvent(line)
		if err != nil {
			return err
		}
		l.requests = append(l.requests, request)
		l.offset += int64(len(line))
	}
}

// truncatePartialLine removes an incomplete last line left by a killed API server, so that the next server starts on
// a new line.
func (l *auditLog) truncatePartialLine() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.readNewLines(); err != nil {
		return err
	}
	return os.Truncate(l.path, l.offset)
}

func parseAuditEvent(line []byte) (Request, error) {
	var event struct {
		Verb, RequestURI string
		User             struct{ Username string }
		ObjectRef        struct{ APIGroup, Resource, Subresource, Namespace, Name string }
		RequestObject    struct{ DryRun []string }
		ResponseStatus   struct{ Code int }

		RequestReceivedTimestamp, StageTimestamp time.Time
	}
	if err := json.Unmarshal(line, &event); err != nil {
		return Request{}, err
	}
	uri, err := url.ParseRequestURI(event.RequestURI)
	if err != nil {
		return Request{}, err
	}
	ref := event.ObjectRef
	return Request{
		User: event.User.Username, Verb: event.Verb, URI: event.RequestURI, Code: event.ResponseStatus.Code,
		Group: ref.APIGroup, Resource: ref.Resource, Subresource: ref.Subresource,
		Namespace: ref.Namespace, Name: ref.Name,
		DryRun:       uri.Query().Has("dryRun") || len(event.RequestObject.DryRun) > 0,
		ReceivedTime: event.RequestReceivedTimestamp, CompletionTime: event.StageTimestamp,
	}, nil
}
