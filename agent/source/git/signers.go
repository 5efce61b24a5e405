package git

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"path"
	"regexp"
	"strings"
	"time"

	"github.com/ProtonMail/go-crypto/openpgp"
	pgperrors "github.com/ProtonMail/go-crypto/openpgp/errors"
	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/object"
	"github.com/hiddeco/sshsig"
	"golang.org/x/crypto/ssh"

	"cairn.dev/cairn/agent/secret/credentials"
)

// UnsignedError is the error for a commit that none of the allowed keys signed.
type UnsignedError struct {
	Hash, Reason string
	// Commit is usable only as an argument of Repo.ListAncestors. It has no Tree, and none of the commit's text.
	Commit *Commit
}

func (e *UnsignedError) Error() string {
	return fmt.Sprintf("commit %.7s is refused: %s", e.Hash, e.DescribeCause())
}

// DescribeCause returns the reason and the fix, without the commit.
func (e *UnsignedError) DescribeCause() string {
	return e.Reason + "; push a commit signed by a key in --allowed-signers"
}

// allowedSigners holds the keys that may currently sign commits.
type allowedSigners struct {
	pgpKeys openpgp.EntityList
	sshKeys map[string]bool // by fingerprint; false if the key's options exclude it
}

// verifyCommitSignature returns an *UnsignedError unless a key in file signed commit.
func verifyCommitSignature(commit *object.Commit, file string) error {
	text, err := credentials.ReadText("--allowed-signers", file)
	if err != nil {
		return err
	}
	allowed, err := parseSigners(string(text), time.Now())
	if err != nil {
		return fmt.Errorf("--allowed-signers: %s: %w", file, err)
	}
	unsignedCommit := &plumbing.MemoryObject{}
	if err := commit.EncodeWithoutSignature(unsignedCommit); err != nil {
		return err
	}
	payload, err := unsignedCommit.Reader()
	if err != nil {
		return err
	}
	switch signature := commit.PGPSignature; {
	case signature == "":
		err = errors.New("it is not signed")
	case strings.HasPrefix(signature, "-----BEGIN SSH SIGNATURE-----"):
		err = allowed.verifySSHSignature(payload, signature)
	case strings.HasPrefix(signature, "-----BEGIN PGP SIGNATURE-----"):
		err = allowed.verifyPGPSignature(payload, signature)
	default:
		err = errors.New("its signature is neither OpenPGP nor SSH")
	}
	if err != nil {
		hash := commit.Hash.String()
		return &UnsignedError{Hash: hash, Reason: err.Error(), Commit: &Commit{Hash: hash, parents: commit.ParentHashes}}
	}
	return nil
}

func (s allowedSigners) verifyPGPSignature(payload io.Reader, armored string) error {
	_, err := openpgp.CheckArmoredDetachedSignature(s.pgpKeys, payload, strings.NewReader(armored), nil)
	switch {
	case errors.Is(err, pgperrors.ErrUnknownIssuer):
		return errors.New("it is signed by an OpenPGP key that is not listed")
	case err != nil:
		return fmt.Errorf("its signature is not valid (%w)", err)
	}
	return nil
}

func (s allowedSigners) verifySSHSignature(payload io.Reader, armored string) error {
	signature, err := sshsig.Unarmor([]byte(armored))
	if err != nil {
		return errors.New("its SSH signature is malformed")
	}
	fingerprint := ssh.FingerprintSHA256(signature.PublicKey)
	switch isUsable, isListed := s.sshKeys[fingerprint]; {
	case !isListed:
		return fmt.Errorf("it is signed by the SSH key %s, which is not listed", fingerprint)
	case !isUsable:
		return fmt.Errorf("it is signed by the SSH key %s, which is outside its validity period or allowed namespaces",
			fingerprint)
	case sshsig.Verify(payload, signature, signature.PublicKey, signature.HashAlgorithm, "git") != nil:
		return errors.New("its signature is not valid")
	}
	return nil
}

// signerEntryPattern matches an armored OpenPGP public key, or else one line. The openpgp package reads only the first
// key block of its input, so each block is parsed separately.
var signerEntryPattern = regexp.MustCompile(
	`(?s:-----BEGIN PGP PUBLIC KEY BLOCK-----.*?-----END PGP PUBLIC KEY BLOCK-----)|\S.*`)

func parseSigners(text string, now time.Time) (allowedSigners, error) {
	signers := allowedSigners{sshKeys: map[string]bool{}}
	for _, bounds := range signerEntryPattern.FindAllStringIndex(text, -1) {
		var err error
		switch entry := text[bounds[0]:bounds[1]]; {
		case strings.HasPrefix(entry, "#"):
			continue
		case strings.HasPrefix(entry, "-----BEGIN PGP PUBLIC"):
			var keys openpgp.EntityList
			keys, err = openpgp.ReadArmoredKeyRing(strings.NewReader(entry))
			signers.pgpKeys = append(signers.pgpKeys, keys...)
		default:
			err = signers.addSSHKey([]byte(entry), now)
		}
		if err != nil {
			return allowedSigners{}, fmt.Errorf("line %d: %w", 1+strings.Count(text[:bounds[0]], "\n"), err)
		}
	}
	if len(signers.pgpKeys)+len(signers.sshKeys) == 0 {
		return allowedSigners{}, errors.New("it contains no keys; add armored OpenPGP public keys or SSH public keys")
	}
	return signers, nil
}

// addSSHKey parses a line in the authorized_keys format, or in the allowed_signers format, which starts with the
// principals.
func (s allowedSigners) addSSHKey(line []byte, now time.Time) error {
	key, _, options, _, err := ssh.ParseAuthorizedKey(line)
	if i := bytes.IndexAny(line, " \t"); err != nil && i > 0 {
		key, _, options, _, err = ssh.ParseAuthorizedKey(line[i:])
	}
	if err != nil {
		return errors.New("this is neither an SSH public key nor an armored OpenPGP public key")
	}
	isUsable := true
	for _, option := range options {
		ok, err := evaluateKeyOption(option, now)
		if err != nil {
			return err
		}
		isUsable = isUsable && ok
	}
	fingerprint := ssh.FingerprintSHA256(key)
	s.sshKeys[fingerprint] = s.sshKeys[fingerprint] || isUsable
	return nil
}

// evaluateKeyOption reports whether option allows its key to sign commits. Validity periods are compared with now and
// not with the commit's date, which the holder of an expired key could forge.
func evaluateKeyOption(option string, now time.Time) (bool, error) {
	name, value, _ := strings.Cut(option, "=")
	name = strings.ToLower(name)
	value = strings.Trim(value, `"`)
	switch name {
	case "cert-authority":
		return false, errors.New("cert-authority is not supported; list the signers' own keys")
	case "namespaces":
		isMatched := false
		for pattern := range strings.SplitSeq(value, ",") {
			pattern, isNegated := strings.CutPrefix(pattern, "!")
			matches, _ := path.Match(pattern, "git")
			if matches && isNegated {
				return false, nil
			}
			isMatched = isMatched || matches
		}
		return isMatched, nil
	case "valid-after", "valid-before", "expiry-time": // expiry-time is the authorized_keys name of valid-before
		const layout = "20060102150405"
		const minLength = len("YYYYMMDD")
		value = strings.TrimSuffix(value, "Z")
		boundary, err := time.Parse(layout[:min(max(len(value), minLength), len(layout))], value)
		if err != nil {
			return false, fmt.Errorf("%s must be written YYYYMMDD or YYYYMMDDHHMM[SS]", name)
		}
		return now.Before(boundary) == (name != "valid-after"), nil
	}
	// Other options, such as no-pty, do not concern signatures. The principals of a line can also parse as options.
	return true, nil
}
