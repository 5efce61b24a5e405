package generated

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"golang.org/x/crypto/bcrypt"

	"cairn.dev/cairn/agent/kube"
)

var secretKey = kube.Secrets.NewKey("shop", "db")

// newSecretFromTemplates replaces "P" in each template with the password of the first, second or previous render.
func newSecretFromTemplates(templates, previousTemplates SecretData, first, second, previous string) Secret {
	fillTemplates := func(templates SecretData, password string) SecretData {
		data := SecretData{}
		for key, template := range templates {
			data[key] = strings.ReplaceAll(template, "P", password)
		}
		return data
	}
	return Secret{
		Key:      secretKey,
		First:    fillTemplates(templates, first),
		Second:   fillTemplates(templates, second),
		Previous: fillTemplates(previousTemplates, previous),
	}
}

func TestRandomPartsAreRestoredAndChangesFromGitAreKept(t *testing.T) {
	const first, second, previous = "firstfirst1", "secondsecond2", "previous3"
	for name, testCase := range map[string]struct {
		templates, previousTemplates, expected SecretData
		expectedLostCount                      int
	}{
		"password": {SecretData{"a": "P"}, SecretData{"a": "P"}, SecretData{"a": "P"}, 0},
		"embedded password": {
			SecretData{"a": "sql://app:P@db/shop"},
			SecretData{"a": "sql://app:P@db/shop"},
			SecretData{"a": "sql://app:P@db/shop"},
			0,
		},
		"changed host": {
			SecretData{"a": "P", "b": "sql://app:P@new"},
			SecretData{"a": "P", "b": "sql://app:P@old"},
			SecretData{"a": "P", "b": "sql://app:P@new"},
			0,
		},
		"changed middle line": {
			SecretData{"a": "P", "b": "one=P\nsize=2\ntwo=P"},
			SecretData{"a": "P", "b": "one=P\nsize=1\ntwo=P"},
			SecretData{"a": "P", "b": "one=P\nsize=2\ntwo=P"},
			0,
		},
		"only copy, new host": {
			SecretData{"a": "sql://app:P@new"},
			SecretData{"a": "sql://app:P@old"},
			SecretData{"a": "sql://app:P@new"},
			0,
		},
		"new derived key": {
			SecretData{"a": "P", "b": "user:P"},
			SecretData{"a": "P"},
			SecretData{"a": "P", "b": "user:P"},
			0,
		},
		"lost password": {SecretData{"a": "P"}, nil, SecretData{"a": first}, 1},
	} {
		substitution := NewSubstitution([]Secret{
			newSecretFromTemplates(testCase.templates, testCase.previousTemplates, first, second, previous),
		})
		for key, template := range testCase.expected {
			expected := strings.ReplaceAll(template, "P", previous)
			if actual := substitution.values[Entry{secretKey, key}]; actual != expected {
				t.Errorf("%s: data.%s is %q, expected %q", name, key, actual, expected)
			}
		}
		if len(substitution.Lost) != testCase.expectedLostCount {
			t.Errorf("%s: lost entries are %v, expected %d", name, substitution.Lost, testCase.expectedLostCount)
		}
	}
}

func TestPasswordsOfEveryAlphabetAreRestored(t *testing.T) {
	const alphanumeric = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOQRSTUVWXYZ0123456789"
	random := rand.New(rand.NewPCG(1, 1))
	for _, alphabet := range []string{
		alphanumeric,
		"0123456789",
		alphanumeric + "+/",
		alphanumeric + " !\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~",
	} {
		generatePassword := func() string {
			password := make([]byte, 16)
			for i := range password {
				password[i] = alphabet[random.IntN(len(alphabet))]
			}
			return string(password)
		}
		for range 300 {
			templates := SecretData{"password": "P", "config": "user: app\npassword: P\nhost: db"}
			secret := newSecretFromTemplates(templates, templates, generatePassword(), generatePassword(), generatePassword())
			substitution := NewSubstitution([]Secret{secret})
			for key, expected := range secret.Previous {
				if actual := substitution.values[Entry{secretKey, key}]; actual != expected {
					t.Fatalf("data.%s is %q, expected %q; the renders were %q and %q", key, actual, expected,
						secret.First[key], secret.Second[key])
				}
			}
		}
	}
}

func TestHashesMatchRestoredPasswordsAndCertificatesAreRegenerated(t *testing.T) {
	hash := func(password string) string {
		hashed, err := bcrypt.GenerateFromPassword([]byte(password), bcrypt.MinCost)
		if err != nil {
			t.Fatal(err)
		}
		return string(hashed)
	}
	render := func(generated, fromGit string) SecretData {
		return SecretData{
			"password":  generated,
			"generated": hash(generated),
			"fromGit":   hash(fromGit),
			"config":    "users: " + hash(fromGit) + "\ntoken: token" + generated + "9",
			"tls.crt":   "-----BEGIN CERTIFICATE-----\n" + generated,
		}
	}
	substitution := NewSubstitution([]Secret{
		{secretKey, render("firstfirst", "changed"), render("secondsecond", "changed"), render("previous", "original")},
	})
	for key, password := range map[string]string{"generated": "previous", "fromGit": "changed"} {
		if err := bcrypt.CompareHashAndPassword([]byte(substitution.values[Entry{secretKey, key}]),
			[]byte(password)); err != nil {
			t.Errorf("data.%s is not a hash of %q: %v", key, password, err)
		}
	}
	if config := substitution.values[Entry{secretKey, "config"}]; !strings.HasSuffix(config, "\ntoken: tokenprevious9") {
		t.Errorf("data.config is %q, expected the previous token beside the hash", config)
	}
	if _, isPreserved := substitution.values[Entry{secretKey, "tls.crt"}]; isPreserved || len(substitution.Lost) > 0 {
		t.Errorf("certificate preserved: %t, lost entries: %v; expected neither", isPreserved, substitution.Lost)
	}
}

func TestManifestIsRewrittenOnlyWhereItHoldsARandomValue(t *testing.T) {
	const manifest = `---
# Source: db/secret.yaml
{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {password: firstfirst}}
---
# Source: db/other.yaml
{apiVersion: v1, kind: ConfigMap, metadata: {name: other}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: url}, data: {url: "sql://firstfirst@db"}}
`
	for previous, expectedURL := range map[string]string{
		"previous":         "sql://previous@db",
		"x; echo injected": "sql://firstfirst@db",
	} {
		templates := SecretData{"password": "P"}
		actual, err := NewSubstitution([]Secret{
			newSecretFromTemplates(templates, templates, "firstfirst", "secondsecond", previous),
		}).RewriteManifest(manifest, "shop")
		if err != nil {
			t.Fatal(err)
		}
		for _, expected := range []string{
			"---\n# Source: db/secret.yaml\n", "password: " + previous, "url: " + expectedURL,
			"---\n# Source: db/other.yaml\n{apiVersion: v1, kind: ConfigMap, metadata: {name: other}}\n",
		} {
			if !strings.Contains(strings.ReplaceAll(actual, `"`, ""), expected) {
				t.Errorf("expected %q in:\n%s", expected, actual)
			}
		}
	}
}

func TestSeveralRandomPartsAreRestoredAroundAChangeFromGit(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 2))
	for _, alphabet := range []string{"abcdefghijklmnopqrstuvwxyz0123456789", "abcdefghijklmnopqrstuvwxyz0123456789+/"} {
		generatePassword := func() string {
			value := make([]byte, 40)
			for i := range value {
				value[i] = alphabet[random.IntN(len(alphabet))]
			}
			return string(value)
		}
		for _, format := range []string{
			"db:\n  password: %s\nlevel: %s\ncache:\n  password: %s\n",
			`{"first":"%s","level":"%s","second":"%s"}`,
			"%s,level=%s,second=%s",
		} {
			for range 100 {
				render := func(level string) SecretData {
					return SecretData{"config": fmt.Sprintf(format, generatePassword(), level, generatePassword())}
				}
				secret := Secret{Key: secretKey, First: render("DEBUG"), Second: render("DEBUG"), Previous: render("INFO")}
				substitution := NewSubstitution([]Secret{secret})
				expected := strings.Replace(secret.Previous["config"], "INFO", "DEBUG", 1)
				if actual := substitution.values[Entry{secretKey, "config"}]; actual != expected || len(substitution.Lost) > 0 {
					t.Fatalf("the value is %q, expected %q; the renders were %q and %q", actual, expected,
						secret.First, secret.Second)
				}
			}
		}
	}
}
