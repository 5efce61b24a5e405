// Package git tracks one branch or tag of a git repository, over HTTP(S), over SSH or on disk, and exposes each commit
// as a tree. It runs no external program and changes no global setting of go-git.
package git

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/object"

	"cairn.dev/cairn/agent/source/tree"
)

// Config identifies the repository and the ref to track, and the credentials for it.
type Config struct {
	// URL is an HTTP(S) or SSH address, or a local path.
	URL string
	// Ref is a branch or a tag, or empty for the repository's HEAD. A name that is both must be
	// written as refs/heads/name or refs/tags/name.
	Ref string
	// The credential files at the following paths are read again on each use.
	TokenFile, SSHKeyFile, KnownHostsFile, CAFile, AllowedSignersFile string
	// Token, if set, is called for a token without a user name, instead of reading TokenFile.
	Token func(context.Context) (string, error)
	// Dir is a private directory for fetched objects. Empty means the system's temporary directory.
	Dir string
}

// Head is the target of the tracked ref.
type Head struct {
	// Hash is the commit's hash, even if the ref is an annotated tag.
	Hash string
	// Ref is the full ref name, such as refs/heads/main, or HEAD if HEAD is detached.
	Ref string
}

// Commit is a fetched commit.
type Commit struct {
	Hash, Ref, Subject string
	// Time is the committer date.
	Time time.Time
	// Tree stays readable until the next Fetch that succeeds, or Close.
	Tree *tree.Tree

	parents []plumbing.Hash
	reader  *errorRecordingReader
}

// GetReadError returns a transient error if a read of Tree has failed in a way that the next Fetch may resolve. Results
// derived from Tree are then invalid, and must not be attributed to the commit.
func (c *Commit) GetReadError() error {
	if err := c.reader.firstTransientError.Load(); err != nil {
		return fmt.Errorf("commit %.7s: %w", c.Hash, *err)
	}
	return nil
}

// Repo is a tracked repository. GetHead and ListAncestors are safe for concurrent use. Calls of Fetch and Close must
// not overlap.
type Repo struct {
	origin             origin
	url                string
	allowedSignersFile string
	currentObjects     objectReader // the storage of the last fetched Tree
}

// origin is a repository on a server or on disk.
type origin interface {
	resolveHead(ctx context.Context) (Head, error)
	// fetch returns the newest commit's objects, which the caller must release.
	fetch(ctx context.Context, knownHead Head) (objectReader, Head, error)
	// fetchHistory returns up to depth generations of the ancestors of commit. The caller must release the result.
	fetchHistory(ctx context.Context, commit plumbing.Hash, depth int) (objectReader, error)
	close()
}

// New validates config and returns a Repo. It reads no file and opens no connection.
func New(config Config) (*Repo, error) {
	address, err := ParseAddress(config.URL)
	if err != nil {
		return nil, err
	}
	if config.Ref != "" && plumbing.NewBranchReferenceName(config.Ref).Validate() != nil {
		return nil, fmt.Errorf("--ref %q is not a valid name for a branch or tag", config.Ref)
	}
	repo := &Repo{url: RedactURL(config.URL), allowedSignersFile: config.AllowedSignersFile}
	switch address.Scheme {
	case "file":
		repo.origin = localOrigin{directory: address.path, ref: config.Ref}
	case "ssh":
		if config.SSHKeyFile == "" {
			return nil, errors.New("an SSH repository requires a private key; set --ssh-key-file, or use an https:// URL")
		}
		repo.origin = newRemoteOrigin(config, address, &sshTransport{address: address, config: config, dialer: defaultDialer})
	default:
		repo.origin = newRemoteOrigin(config, address, newHTTPTransport(config, address))
	}
	return repo, nil
}

// GetHead lists the repository's refs once, and returns the target of the tracked ref.
func (r *Repo) GetHead(ctx context.Context) (Head, error) {
	head, err := r.origin.resolveHead(ctx)
	return head, r.wrapError(ctx, err)
}

// Fetch fetches the commit of knownHead, or the ref's current commit if the ref has moved since. If AllowedSignersFile
// is set, the error for a commit that no allowed key signed is an *UnsignedError.
func (r *Repo) Fetch(ctx context.Context, knownHead Head) (*Commit, error) {
	objects, head, err := r.origin.fetch(ctx, knownHead)
	if err != nil {
		return nil, r.wrapError(ctx, err)
	}
	commit, err := decodeObject(objects, plumbing.NewHash(head.Hash), &object.Commit{})
	if err == nil && r.allowedSignersFile != "" {
		err = verifyCommitSignature(commit, r.allowedSignersFile)
	}
	if err != nil {
		objects.release()
		return nil, err
	}
	r.replaceObjects(objects)
	subject, _, _ := strings.Cut(strings.TrimSpace(commit.Message), "\n")
	reader := &errorRecordingReader{objectReader: objects}
	return &Commit{
		Hash:    head.Hash,
		Ref:     head.Ref,
		Subject: strings.TrimSpace(subject),
		Time:    commit.Committer.When,
		Tree:    newTree(reader, commit),
		parents: commit.ParentHashes,
		reader:  reader,
	}, nil
}

// Close frees the fetched objects and open connections.
func (r *Repo) Close() error {
	r.replaceObjects(nil)
	r.origin.close()
	return nil
}

func (r *Repo) replaceObjects(objects objectReader) {
	if r.currentObjects != nil {
		r.currentObjects.release()
	}
	r.currentObjects = objects
}

// wrapError adds the repository's URL to err. If ctx was cancelled, it reports that instead of the resulting read
// error.
func (r *Repo) wrapError(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		err = newTransientError("%w", ctx.Err())
	}
	return fmt.Errorf("git repository %s: %w", r.url, err)
}
