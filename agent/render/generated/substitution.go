// Package generated keeps the random values of a chart, such as database passwords, from one render to the next.
//
// Two renders of the same inputs show which parts of a Secret are random. The Secret's previous data shows what
// those parts were before. A random part of the first render is called a token. The package makes no API request.
package generated

import (
	"encoding/base64"
	"maps"
	"slices"
	"strings"

	"golang.org/x/crypto/bcrypt"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cairn.dev/cairn/agent/kube"
)

// RandomFunctions are the template functions, or prefixes of their names, whose result can be a password or a key.
var RandomFunctions = []string{
	"randAlpha", "randAscii", "randNumeric", "randBytes", "randInt", "uuidv4", "shuffle", "genPrivateKey",
}

// SecretData is the data of a Secret, decoded from base64.
type SecretData map[string]string

// DecodeSecretData decodes the data field of secret. The result is never nil.
func DecodeSecretData(secret *unstructured.Unstructured) SecretData {
	encoded, _ := secret.Object["data"].(map[string]any)
	data := make(SecretData, len(encoded))
	for key := range encoded {
		value, _ := base64.StdEncoding.DecodeString(kube.NestedString(encoded, key)) // The caller or the server validated it.
		data[key] = string(value)
	}
	return data
}

// ListKeysWithoutCertificates returns the sorted keys of d. If d has a certificate, it omits every key with a PEM
// value, which includes the private key. A certificate is generated together with a CA bundle in some other object, and
// the two must match.
func (d SecretData) ListKeysWithoutCertificates() []string {
	hasCertificate := slices.ContainsFunc(slices.Collect(maps.Values(d)), func(value string) bool {
		return strings.Contains(value, "-----BEGIN CERTIFICATE")
	})
	return slices.DeleteFunc(slices.Sorted(maps.Keys(d)), func(key string) bool {
		return hasCertificate && strings.Contains(d[key], "-----BEGIN ")
	})
}

// Secret holds the data of one Secret in two renders of the same inputs (First and Second), and its data before those
// renders (Previous). Previous is nil if that data is no longer available.
type Secret struct {
	Key                     kube.Key
	First, Second, Previous SecretData
}

// IsUnchanged reports whether the first render gave every key its previous value.
func (s Secret) IsUnchanged() bool {
	for key, value := range s.First {
		if previous, exists := s.Previous[key]; !exists || previous != value {
			return false
		}
	}
	return true
}

// HasRandomValue reports whether the two renders differ in anything but certificates.
func (s Secret) HasRandomValue() bool { return len(listRandomValues([]Secret{s})) > 0 }

// Entry identifies one value of one Secret.
type Entry struct {
	Secret  kube.Key
	DataKey string
}

// Substitution replaces the random values of the first render by their previous values.
type Substitution struct {
	// Lost lists the random values whose previous value could not be recovered.
	Lost []Entry

	values   map[Entry]string
	replacer *strings.Replacer
}

// NewSubstitution finds the previous value of each random value in secrets.
func NewSubstitution(secrets []Secret) Substitution {
	substitution := Substitution{values: map[Entry]string{}}
	previousByToken := map[string]string{}
	var unmatched []randomValue
	for _, value := range listRandomValues(secrets) {
		// A value with a bcrypt hash is never reused as a whole, because the hashed password may have changed.
		if masked := value.maskHashes(); masked.matchPrevious(previousByToken) && masked.first == value.first {
			substitution.values[value.Entry] = value.previous
		} else {
			unmatched = append(unmatched, value)
		}
	}
	for _, value := range unmatched {
		value.maskHashes().recoverTokensByContext(previousByToken)
	}
	// The longest token comes first, so that it takes precedence over a token that it contains.
	tokens := slices.SortedFunc(maps.Keys(previousByToken), func(a, b string) int { return len(b) - len(a) })
	var replacements []string
	for _, token := range tokens {
		previous := previousByToken[token]
		replacements = append(replacements, token, previous, encodeBase64(token), encodeBase64(previous))
	}
	substitution.replacer = strings.NewReplacer(replacements...)
	for _, value := range unmatched {
		rewritten, isRecovered := value.rewriteDerivedValue(substitution.replacer, previousByToken)
		substitution.values[value.Entry] = rewritten
		if !isRecovered {
			substitution.Lost = append(substitution.Lost, value.Entry)
		}
	}
	return substitution
}

func encodeBase64(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

// randomValue is one value that differs between two renders. first, second and previous come from the fields of Secret
// with the same names.
type randomValue struct {
	Entry
	first, second, previous string
	hasPrevious             bool
}

// listRandomValues returns the values that differ between the two renders. It skips certificates and their keys.
func listRandomValues(secrets []Secret) (randomValues []randomValue) {
	for _, secret := range secrets {
		for _, key := range secret.First.ListKeysWithoutCertificates() {
			first := secret.First[key]
			second, isRendered := secret.Second[key]
			if !isRendered || first == second {
				continue
			}
			previous, hasPrevious := secret.Previous[key]
			hasPrevious = hasPrevious && previous != ""
			randomValues = append(randomValues, randomValue{Entry{secret.Key, key}, first, second, previous, hasPrevious})
		}
	}
	return randomValues
}

// rewriteDerivedValue updates a value that embeds or hashes other random values. It reports whether every random part,
// other than a bcrypt hash, was replaced with its previous text.
func (v randomValue) rewriteDerivedValue(replacer *strings.Replacer, previousByToken map[string]string) (string, bool) {
	rewritten := bcryptPattern.ReplaceAllStringFunc(v.first, func(hash string) string {
		for token, previous := range previousByToken {
			if bcrypt.CompareHashAndPassword([]byte(hash), []byte(token)) == nil {
				// GenerateFromPassword fails only for a password of more than 72 bytes.
				rehashed, _ := bcrypt.GenerateFromPassword([]byte(previous), bcrypt.DefaultCost)
				return string(rehashed)
			}
		}
		return hash
	})
	withoutHashes := v.maskHashes()
	isRecovered := true
	if withoutHashes.first != withoutHashes.second {
		isRecovered = !slices.ContainsFunc(withoutHashes.splitSegments(), func(part segment) bool {
			return part.isRandom && replacer.Replace(part.text) == part.text
		})
	}
	return replacer.Replace(rewritten), isRecovered
}
