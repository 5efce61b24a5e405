package chartserver

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
)

// authConfig is the authentication that a server requires. The zero value allows anonymous access.
type authConfig struct {
	user, password string
	// requireBearerToken applies only to the OCI registry.
	requireBearerToken bool
}

// RequireBasic requires basic authentication with user and password for every request.
func (s *Server) RequireBasic(user, password string) {
	s.setAuth(authConfig{user: user, password: password})
}

// RequireBearer requires a bearer token for the registry. The /token endpoint issues it for user and password. The
// HTTP repository requires basic authentication with the same credentials. Changing password revokes all tokens.
func (s *Server) RequireBearer(user, password string) {
	s.setAuth(authConfig{user: user, password: password, requireBearerToken: true})
}

func (s *Server) setAuth(auth authConfig) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.auth = auth
}

// DockerConfig returns a Docker config.json with user and password as the credentials for this server.
func (s *Server) DockerConfig(user, password string) []byte {
	encoded := base64.StdEncoding.EncodeToString([]byte(user + ":" + password))
	return fmt.Appendf(nil, `{"auths": {%q: {"auth": %q}}}`, s.Host, encoded)
}

// authenticate reports whether the caller should serve the request. If it returns false, it has written the response:
// either a challenge or a token.
func (a authConfig) authenticate(w http.ResponseWriter, r *http.Request, baseURL string) bool {
	if a == (authConfig{}) {
		return true
	}
	token := strings.TrimPrefix(computeDigest([]byte(a.user+":"+a.password)), "sha256:")
	user, password, _ := r.BasicAuth()
	authenticated := user == a.user && password == a.password
	challenge := `Basic realm="charts"`
	if a.requireBearerToken && strings.HasPrefix(r.URL.Path, "/v2/") {
		authenticated = r.Header.Get("Authorization") == "Bearer "+token
		challenge = fmt.Sprintf(`Bearer realm="%s/token",service="charts"`, baseURL)
	}
	switch {
	case !authenticated:
		w.Header().Set("WWW-Authenticate", challenge)
		w.WriteHeader(http.StatusUnauthorized)
	case r.URL.Path == "/token":
		fmt.Fprintf(w, `{"token": %q}`, token)
	default:
		return true
	}
	return false
}
