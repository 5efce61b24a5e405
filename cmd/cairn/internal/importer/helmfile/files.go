package helmfile

import (
	"errors"
	"io/fs"
	"os"

	"cairn.dev/cairn/agent/safeyaml"
	"cairn.dev/cairn/agent/source/tree"
)

// readRegularFile reads path, which must be a regular file of at most tree.MaxFileSize bytes, the limit for a file
// in a repository. Its errors do not contain path.
func readRegularFile(path string) ([]byte, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, unwrapPathError(err)
	}
	if !info.Mode().IsRegular() {
		return nil, errors.New("it is not a regular file")
	}
	if info.Size() > tree.MaxFileSize {
		return nil, tree.ErrTooLarge
	}
	data, err := os.ReadFile(path)
	return data, unwrapPathError(err)
}

func unwrapPathError(err error) error {
	if pathError, ok := errors.AsType[*fs.PathError](err); ok {
		return pathError.Err
	}
	return err
}

// readTextFile is readRegularFile followed by conversion to UTF-8.
func readTextFile(path string) ([]byte, error) {
	data, err := readRegularFile(path)
	return safeyaml.ConvertToUTF8(data), err
}

func isSameFile(firstPath, secondPath string) bool {
	firstInfo, err := os.Stat(firstPath)
	if err != nil {
		return false
	}
	secondInfo, err := os.Stat(secondPath)
	return err == nil && os.SameFile(firstInfo, secondInfo)
}
