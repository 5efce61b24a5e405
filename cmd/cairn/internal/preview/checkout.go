package preview

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"cairn.dev/cairn/agent/source/tree"
)

// These values occur in the output of git ls-files -t --stage.
const (
	untrackedTag    = '?'
	skipWorktreeTag = 'S'
	submoduleMode   = "160000"
)

// checkout is a git work tree as `git add --all` would commit it, which is the content that the agent will read. It
// runs the git program, because go-git reads only some of the sources of ignore rules and configuration.
//
// It implements tree.Store. Its IDs are paths relative to workTreeRoot.
type checkout struct {
	workTreeRoot string
	// directories maps the path of each directory to its entries.
	directories map[string]map[string]tree.Kind
	// sparseExcludedFiles lists the tracked files that a sparse checkout omits.
	sparseExcludedFiles []string
	// lfsOrGitCryptFiles is the sorted list of the files that Git LFS or git-crypt stores.
	lfsOrGitCryptFiles []string
	// getCRLFConvertedFiles is findCRLFConvertedFiles with a cached result.
	getCRLFConvertedFiles func() (map[string]bool, error)
}

func openCheckout(workTreeRoot string) (*checkout, error) {
	opened := &checkout{workTreeRoot: workTreeRoot, directories: map[string]map[string]tree.Kind{}}
	opened.getCRLFConvertedFiles = sync.OnceValues(opened.findCRLFConvertedFiles)
	records, err := opened.runGit("ls-files", "-z", "-t", "--stage", "--others", "--exclude-standard")
	for _, record := range records {
		opened.addRecord(record)
	}
	if slices.ContainsFunc(records, func(record string) bool { return strings.HasSuffix(record, ".gitattributes") }) {
		opened.lfsOrGitCryptFiles, err = opened.runGit("ls-files", "-z", "--cached", "--others", "--exclude-standard",
			"--", ":(attr:filter=lfs)", ":(attr:filter=git-crypt)")
		slices.Sort(opened.lfsOrGitCryptFiles)
	}
	return opened, err
}

// addRecord adds one record of git ls-files. Its format is "? name", or "tag mode hash stage\tname" for a tracked file.
func (c *checkout) addRecord(record string) {
	tag, name := record[0], record[2:]
	indexEntry := ""
	if tag != untrackedTag {
		indexEntry, name, _ = strings.Cut(name, "\t")
	}
	info, statErr := os.Lstat(c.getDiskPath(name))
	isNestedClone := strings.HasSuffix(name, "/")
	switch {
	case statErr != nil && tag == skipWorktreeTag:
		c.sparseExcludedFiles = append(c.sparseExcludedFiles, name)
	case errors.Is(statErr, fs.ErrNotExist):
		return // The file is deleted.
	case strings.HasPrefix(indexEntry, submoduleMode) || isNestedClone:
		c.addEntry(path.Clean(name), tree.Submodule)
	case statErr == nil && info.Mode()&fs.ModeSymlink != 0:
		c.addEntry(name, tree.Symlink)
	case statErr != nil || info.Mode().IsRegular(): // Read reports the cause of statErr.
		c.addEntry(name, tree.File)
	}
}

// addEntry also adds the parent directories of name.
func (c *checkout) addEntry(name string, kind tree.Kind) {
	directory := path.Dir(name)
	if c.directories[directory] == nil {
		c.directories[directory] = map[string]tree.Kind{}
		if directory != "." {
			c.addEntry(directory, tree.Dir)
		}
	}
	c.directories[directory][path.Base(name)] = kind
}

func (c *checkout) getDiskPath(name string) string {
	return filepath.Join(c.workTreeRoot, filepath.FromSlash(name))
}

// runGit returns the NUL-separated records of a command with -z. It disables core.fsmonitor, with which the clone's
// configuration could run an arbitrary program.
func (c *checkout) runGit(args ...string) ([]string, error) {
	output, err := exec.Command("git", append([]string{"-C", c.workTreeRoot, "-c", "core.fsmonitor="}, args...)...).Output()
	if exitErr, ok := errors.AsType[*exec.ExitError](err); ok {
		firstLine, _, _ := strings.Cut(string(exitErr.Stderr), "\n")
		return nil, fmt.Errorf("git %s: %s", args[0], cmp.Or(firstLine, exitErr.Error()))
	}
	return strings.FieldsFunc(string(output), func(character rune) bool { return character == 0 }), err
}

// List implements tree.Store.
func (c *checkout) List(directory string) ([]tree.Entry, error) {
	var entries []tree.Entry
	for name, kind := range c.directories[directory] {
		entries = append(entries, tree.Entry{Name: name, Kind: kind, ID: path.Join(directory, name)})
	}
	return entries, nil
}

// Read implements tree.Store.
func (c *checkout) Read(name string) ([]byte, error) {
	if _, isFiltered := slices.BinarySearch(c.lfsOrGitCryptFiles, name); isFiltered {
		return nil, errors.New("the file is stored with Git LFS or git-crypt, which the agent cannot read; " +
			"remove it from .gitattributes, and use SOPS for secrets")
	}
	data, err := tree.DiskStore{}.Read(c.getDiskPath(name))
	isBinary := bytes.IndexByte(data, 0) >= 0
	if err != nil || isBinary || !bytes.Contains(data, []byte("\r\n")) {
		return data, err
	}
	isConverted, err := c.getCRLFConvertedFiles()
	if isConverted[name] {
		data = bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n"))
	}
	return data, err
}

// findCRLFConvertedFiles returns the files in which git converts CRLF to LF on commit, by the rules for text and
// core.autocrlf in gitattributes(5). It is slow, because git reads every file.
func (c *checkout) findCRLFConvertedFiles() (map[string]bool, error) {
	setting, _ := c.runGit("config", "-z", "core.autocrlf") // The command fails if the key is not set.
	isAutoCRLF := len(setting) > 0 && slices.Contains([]string{"input", "true", "yes", "on", "1"}, strings.ToLower(setting[0]))
	records, err := c.runGit("ls-files", "-z", "--eol", "--cached", "--others", "--exclude-standard")
	isConverted := map[string]bool{}
	for _, record := range records {
		eolInfo, name, _ := strings.Cut(record, "\t")
		fields := strings.Fields(eolInfo)
		hasField := func(field string) bool { return slices.Contains(fields, field) }
		isAutoDetected := hasField("attr/text=auto") || isAutoCRLF && hasField("attr/")
		// The prefix "i/" describes the file in the index, and "w/" describes the file in the work tree.
		// Automatic detection skips a file that has CRLF in the index already, and a binary file ("-text").
		isExempt := hasField("i/crlf") || hasField("i/mixed") || hasField("w/-text")
		isConverted[name] = hasField("attr/text") || isAutoDetected && !isExempt
	}
	return isConverted, err
}

// listIgnoredPaths returns the sorted files and directories below root that git ignores. A directory ends in a slash.
func (c *checkout) listIgnoredPaths(root string) ([]string, error) {
	records, err := c.runGit("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory",
		"--", ":(literal)"+root)
	return slices.Sorted(slices.Values(records)), err
}
