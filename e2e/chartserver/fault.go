package chartserver

import (
	"net/http"
	"slices"
	"strings"
)

// Fault is a failure that is injected into responses until ClearFaults is called. Set Path and one failure mode.
type Fault struct {
	// Path limits the fault to requests whose path contains it.
	Path string

	// Status is the status code of an empty response. RetryAfter, if set, is its Retry-After header.
	Status     int
	RetryAfter string
	// Redirect is a base URL. The response redirects to the request's path under it.
	Redirect string
	// Hang sends no response. Stall sends half of the body and then blocks.
	Hang, Stall bool
	// Truncate closes the connection after half of the body. Corrupt flips one bit of the body.
	Truncate, Corrupt bool
}

// InjectFault adds a fault. Only the first fault that matches a request is applied to it.
func (s *Server) InjectFault(fault Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults = append(s.faults, fault)
}

// ClearFaults removes all faults.
func (s *Server) ClearFaults() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults = nil
}

// findFaultLocked returns the first fault that matches path, or the zero Fault. The caller must hold s.mu.
func (s *Server) findFaultLocked(path string) Fault {
	for _, fault := range s.faults {
		if strings.Contains(path, fault.Path) {
			return fault
		}
	}
	return Fault{}
}

// interceptRequest applies a Status, Redirect or Hang fault, and reports whether it handled the request.
func (f Fault) interceptRequest(w http.ResponseWriter, r *http.Request, serverClosed <-chan struct{}) bool {
	switch {
	case f.Status != 0:
		if f.RetryAfter != "" {
			w.Header().Set("Retry-After", f.RetryAfter)
		}
		w.WriteHeader(f.Status)
	case f.Redirect != "":
		http.Redirect(w, r, f.Redirect+r.URL.Path, http.StatusTemporaryRedirect)
	case f.Hang:
		blockUntilClosed(r, serverClosed)
	default:
		return false
	}
	return true
}

// writeBody writes content as the response body, and applies a Corrupt, Truncate or Stall fault.
func (f Fault) writeBody(w http.ResponseWriter, r *http.Request, content []byte, serverClosed <-chan struct{}) {
	midpoint := len(content) / 2
	if f.Corrupt && midpoint > 0 {
		content = slices.Clone(content)
		content[midpoint] ^= 1
	}
	if !f.Stall && !f.Truncate {
		_, _ = w.Write(content)
		return
	}
	_, _ = w.Write(content[:midpoint])
	_ = http.NewResponseController(w).Flush()
	if f.Stall {
		blockUntilClosed(r, serverClosed)
	}
}

// blockUntilClosed blocks until the client disconnects or the server is closed, and then aborts the response.
func blockUntilClosed(r *http.Request, serverClosed <-chan struct{}) {
	select {
	case <-r.Context().Done():
	case <-serverClosed:
	}
	panic(http.ErrAbortHandler)
}
