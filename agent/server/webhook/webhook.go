// Package webhook authenticates push webhooks from GitHub, GitLab, Gitea, Forgejo, Bitbucket and Azure DevOps.
package webhook

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"cairn.dev/cairn/agent/secret/credentials"
)

// maxPayloadSize is the size in bytes of the largest payload that GitHub sends.
const maxPayloadSize = 25 << 20

// readTimeout bounds the time that a sender has to deliver a request body.
const readTimeout = 30 * time.Second

// NewHandler returns a handler that calls triggerPoll for each POST request that is authenticated with the secret in
// secretFile, by the scheme of any supported service. The file is read for every request. The payload is hashed but never
// parsed, so a replayed request causes only one more poll. triggerPoll must not block.
func NewHandler(secretFile string, triggerPoll func()) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodPost {
			w.Header().Set("Allow", http.MethodPost)
			http.Error(w, "a webhook request must use POST", http.StatusMethodNotAllowed)
			return
		}
		text, err := credentials.ReadText("--webhook-secret-file", secretFile)
		secret, ok := credentials.ParseLine(text)
		if err != nil || !ok {
			http.Error(w, "the agent's --webhook-secret-file must be readable, "+
				"and contain one line and no comments",
				http.StatusServiceUnavailable)
			return
		}
		// SetReadDeadline fails only for a ResponseWriter that has no underlying connection.
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(readTimeout))
		isAuthenticated, err := authenticateRequest(r, http.MaxBytesReader(w, r.Body, maxPayloadSize), secret)
		_, isTooLarge := errors.AsType[*http.MaxBytesError](err)
		switch {
		case isTooLarge:
			http.Error(w, "the payload is over 25 MiB", http.StatusRequestEntityTooLarge)
		case err != nil:
			http.Error(w, "the request body is incomplete", http.StatusBadRequest)
		case !isAuthenticated:
			http.Error(w, "the signature or token is missing or invalid; configure the webhook with the secret "+
				"in the agent's --webhook-secret-file, and with the content type application/json", http.StatusUnauthorized)
		default:
			triggerPoll()
			w.WriteHeader(http.StatusAccepted)
		}
	})
}

// authenticateRequest reports whether request carries secret, or a signature of body made with secret. It does not read
// body if request has neither a valid token nor a signature.
func authenticateRequest(request *http.Request, body io.Reader, secret string) (bool, error) {
	header := request.Header
	user, password, _ := request.BasicAuth()
	if isEqualConstantTime(header.Get("X-Gitlab-Token"), secret) || isEqualConstantTime(password, secret) ||
		(password != "" && isEqualConstantTime(user+":"+password, secret)) {
		_, err := io.Copy(io.Discard, body)
		return true, err
	}

	// GitLab's signing tokens follow https://www.standardwebhooks.com.
	if encoded, ok := strings.CutPrefix(secret, "whsec_"); ok && header.Get("Webhook-Signature") != "" {
		if key, err := base64.StdEncoding.DecodeString(encoded); err == nil && len(key) > 0 {
			prefix := strings.NewReader(header.Get("Webhook-Id") + "." + header.Get("Webhook-Timestamp") + ".")
			digest, err := computeHMAC(key, io.MultiReader(prefix, body))
			expectedSignature := "v1," + base64.StdEncoding.EncodeToString(digest)
			isValid := func(signature string) bool { return isEqualConstantTime(signature, expectedSignature) }
			return slices.ContainsFunc(strings.Fields(header.Get("Webhook-Signature")), isValid), err
		}
	}

	// X-Hub-Signature has the lowest precedence, because only SHA-256 is verified. Bitbucket sends SHA-256 in that
	// header. The other services send SHA-1 in it, and SHA-256 in one of the other headers.
	signature := cmp.Or(header.Get("X-Hub-Signature-256"), header.Get("X-Gitea-Signature"),
		header.Get("X-Forgejo-Signature"), header.Get("X-Hub-Signature"))
	if signature == "" {
		return false, nil
	}
	digest, err := computeHMAC([]byte(secret), body)
	return isEqualConstantTime(strings.TrimPrefix(signature, "sha256="), hex.EncodeToString(digest)), err
}

func computeHMAC(key []byte, message io.Reader) ([]byte, error) {
	mac := hmac.New(sha256.New, key)
	_, err := io.Copy(mac, message)
	return mac.Sum(nil), err
}

// isEqualConstantTime compares the digests of a and b, so that its duration reveals neither the content nor the length
// of a secret.
func isEqualConstantTime(a, b string) bool {
	digestA := sha256.Sum256([]byte(a))
	digestB := sha256.Sum256([]byte(b))
	return hmac.Equal(digestA[:], digestB[:])
}
