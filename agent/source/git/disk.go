package git

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/go-git/go-billy/v5/osfs"
	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/cache"
	"github.com/go-git/go-git/v5/storage/filesystem"
	"github.com/go-git/go-git/v5/storage/filesystem/dotgit"

	"cairn.dev/cairn/agent/source/tree"
)

// objectCacheSize limits go-git's cache of decoded objects for one repository.
const objectCacheSize = 8 * cache.MiByte

// diskRepository reads the objects of a local repository. It has a mutex because go-git's storage is not safe for
// concurrent use.
type diskRepository struct {
	mu      sync.Mutex
	storage *filesystem.Storage
}

// openDiskRepository opens the repository in directory. It avoids git.PlainOpen, which rejects any clone that has
// ever had a sparse checkout.
func openDiskRepository(directory string) (*diskRepository, error) {
	gitDirectory := findGitDirectory(directory)
	if gitDirectory == "" {
		return nil, errors.New("there is no git repository at this path; " +
			"a remote URL starts with https://, ssh:// or git@")
	}
	commonDirectory := resolveGitFile(filepath.Join(gitDirectory, "commondir"), gitDirectory)
	storage := filesystem.NewStorageWithOptions(
		dotgit.NewRepositoryFilesystem(osfs.New(gitDirectory), osfs.New(commonDirectory)), cache.NewObjectLRU(objectCacheSize),
		filesystem.Options{MaxOpenDescriptors: 64, LargeObjectThreshold: tree.MaxFileSize, AlternatesFS: osfs.New("/")})
	if config, err := storage.Config(); err == nil {
		extensions := config.Raw.Section("extensions")
		if extensions.Option("objectformat") == "sha256" {
			return nil, errSHA256
		}
		if extensions.Option("refstorage") == "reftable" {
			return nil, errors.New("it uses the unsupported reftable ref format; run git refs migrate --ref-format=files")
		}
	}
	return &diskRepository{storage: storage}, nil
}

// findGitDirectory returns the git directory of the working tree or bare repository in directory, or "" if directory
// is neither.
func findGitDirectory(directory string) string {
	dotGit := filepath.Join(directory, ".git")
	if resolved := resolveGitFile(dotGit, dotGit); pathExists(filepath.Join(resolved, "HEAD")) {
		return resolved
	}
	if pathExists(filepath.Join(directory, "HEAD")) && pathExists(filepath.Join(directory, "objects")) {
		return directory
	}
	return ""
}

func pathExists(name string) bool {
	_, err := os.Stat(name)
	return err == nil
}

// resolveGitFile returns the path stored in a worktree's .git or commondir file, or fallback if file cannot be read.
func resolveGitFile(file, fallback string) string {
	data, err := os.ReadFile(file)
	if err != nil {
		return fallback
	}
	path := strings.TrimPrefix(strings.TrimSpace(string(data)), "gitdir: ")
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(filepath.Dir(file), path)
}

func (d *diskRepository) resolveHead(ref string) (Head, error) {
	references, err := d.storage.IterReferences()
	if err != nil {
		return Head{}, err
	}
	listing := refListing{hashes: map[string]plumbing.Hash{}}
	err = references.ForEach(func(reference *plumbing.Reference) error {
		if reference.Type() == plumbing.HashReference {
			listing.hashes[reference.Name().String()] = reference.Hash()
		} else if reference.Name() == plumbing.HEAD {
			listing.headBranch = reference.Target().String()
		}
		return nil
	})
	if err != nil {
		return Head{}, err
	}
	name, tip, err := listing.resolveRef(ref)
	if err != nil {
		return Head{}, err
	}
	// A branch points to a commit, but any other ref may point to an annotated tag.
	if !plumbing.ReferenceName(name).IsBranch() {
		tip, err = peelTags(d, tip)
	}
	return Head{Hash: tip.String(), Ref: name}, err
}

func (d *diskRepository) readObject(hash plumbing.Hash) (plumbing.ObjectType, []byte, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	objectType, data, err := d.loadObject(hash)
	if err != nil && !errors.Is(err, tree.ErrTooLarge) {
		// git gc may have moved the object to a new pack.
		d.storage.Reindex()
		if objectType, data, err = d.loadObject(hash); err != nil {
			return 0, nil, fmt.Errorf("cannot read git object %s (%s); the clone is partial or damaged", hash, err.Error())
		}
	}
	return objectType, data, err
}

func (d *diskRepository) loadObject(hash plumbing.Hash) (plumbing.ObjectType, []byte, error) {
	encoded, err := d.storage.EncodedObject(plumbing.AnyObject, hash)
	if err != nil {
		return 0, nil, err
	}
	if encoded.Size() > tree.MaxFileSize {
		return 0, nil, tree.ErrTooLarge
	}
	reader, err := encoded.Reader()
	if err != nil {
		return 0, nil, err
	}
	data := make([]byte, encoded.Size())
	_, err = io.ReadFull(reader, data)
	return encoded.Type(), data, errors.Join(err, reader.Close())
}

func (d *diskRepository) release() {
	d.mu.Lock()
	defer d.mu.Unlock()
	_ = d.storage.Close()
}
