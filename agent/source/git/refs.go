package git

import (
	"errors"
	"fmt"
	"strings"

	"github.com/go-git/go-git/v5/plumbing"
)

var errSHA256 = errors.New("it uses SHA-256 object names, and Cairn reads only SHA-1 repositories")

// refListing holds the refs of a repository.
type refListing struct {
	hashes     map[string]plumbing.Hash // by full ref name, including HEAD
	headBranch string                   // the target of HEAD, if known
}

// resolveRef returns the full name and the target of ref, which is a short name, a full name, or empty for HEAD.
func (r refListing) resolveRef(ref string) (string, plumbing.Hash, error) {
	if len(r.hashes) == 0 {
		return "", plumbing.ZeroHash, errors.New("it has no commits yet; push one")
	}
	candidates := []string{"refs/heads/" + ref, "refs/tags/" + ref}
	switch {
	case ref == "" || ref == "HEAD":
		if hash, ok := r.hashes[r.headBranch]; ok {
			return r.headBranch, hash, nil
		}
		if hash, ok := r.hashes["HEAD"]; ok {
			return "HEAD", hash, nil
		}
		return "", plumbing.ZeroHash, errors.New("its default branch does not exist; name a branch or tag with --ref")
	case strings.HasPrefix(ref, "refs/"):
		candidates = []string{ref}
	}
	match := ""
	for _, name := range candidates {
		if _, ok := r.hashes[name]; !ok {
			continue
		}
		if match != "" {
			return "", plumbing.ZeroHash, fmt.Errorf("%q is both a branch and a tag; set --ref to %s or %s", ref, match, name)
		}
		match = name
	}
	if match == "" {
		return "", plumbing.ZeroHash, fmt.Errorf("it has no branch or tag named %q; push one, or correct --ref", ref)
	}
	return match, r.hashes[match], nil
}
