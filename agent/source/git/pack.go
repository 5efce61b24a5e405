package git

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/format/packfile"
)

// The following constants limit one download; sizes are in bytes. session.go enforces maxAdvertisementSize and
// maxPackSize, and this file enforces the others.
//
// Memory holds three things: the pending deltas, whose bases have not been read yet, the base of the current delta,
// and its result. Each is limited to maxDeltaSize, so that together they fit the agent's default memory limit of 1 GiB.
const (
	maxAdvertisementSize = 64 << 20
	maxPackSize          = 1 << 30
	maxUnpackedSize      = 2 << 30
	maxObjectCount       = 1_000_000
	maxDeltaSize         = 128 << 20
)

var errSizeLimit = errors.New("the download is too large")

func newSizeLimitError(limit string) error {
	return fmt.Errorf("%w: the limit is %s; keep Cairn's files in a smaller repository", errSizeLimit, limit)
}

// unpacker streams a pack into a store in one pass. A delta may refer to an object that the store already contains.
type unpacker struct {
	store            *objectStore
	extentsByOffset  map[int64]extent
	pendingDeltas    []delta
	pendingDeltaSize int64 // in bytes
	unpackedSize     int64
}

// delta is an object encoded as instructions that transform a base object.
type delta struct {
	header       *packfile.ObjectHeader
	instructions []byte
}

// unpackObjects adds the objects of pack to destination. If commitsOnly is true, it stops after the commits, which git
// sends first.
func unpackObjects(destination *objectStore, pack io.Reader, commitsOnly bool) error {
	scanner := packfile.NewScanner(pack)
	_, objectCount, err := scanner.Header()
	if err != nil {
		return err
	}
	if objectCount > maxObjectCount {
		return newSizeLimitError(fmt.Sprintf("%d files and directories", maxObjectCount))
	}
	packUnpacker := unpacker{store: destination, extentsByOffset: map[int64]extent{}}
	for range objectCount {
		header, err := scanner.NextObjectHeader()
		if err != nil {
			return err
		}
		// A delta's header does not show its object's type. A missing base is therefore taken as the end of the
		// commits.
		if commitsOnly && (header.Type == plumbing.TreeObject || header.Type == plumbing.BlobObject ||
			len(packUnpacker.pendingDeltas) > 0) {
			return nil
		}
		if err := packUnpacker.readNextObject(scanner, header); err != nil {
			return err
		}
	}
	if _, err := scanner.Checksum(); err != nil || commitsOnly {
		return err
	}
	return packUnpacker.applyPendingDeltas()
}

func (u *unpacker) readNextObject(scanner *packfile.Scanner, header *packfile.ObjectHeader) error {
	if err := u.addUnpackedSize(header.Length); err != nil {
		return err
	}
	inflate := func(w io.Writer) error {
		writtenSize, _, err := scanner.NextObject(w)
		if err == nil && writtenSize != header.Length {
			return io.ErrUnexpectedEOF
		}
		return err
	}
	if !header.Type.IsDelta() {
		location, err := u.store.addObject(header.Type, header.Length, inflate)
		u.extentsByOffset[header.Offset] = location
		return err
	}
	if header.Length > maxDeltaSize-u.pendingDeltaSize {
		return errDeltaSizeLimit
	}
	instructions := bytes.NewBuffer(make([]byte, 0, header.Length+bytes.MinRead))
	if err := inflate(instructions); err != nil {
		return err
	}
	return u.applyDelta(delta{header, instructions.Bytes()})
}

var errDeltaSizeLimit = newSizeLimitError(fmt.Sprintf("%d MiB for a file that git sends as a delta",
	maxDeltaSize>>20))

// applyDelta stores the object that objectDelta describes, or adds it to pendingDeltas if its base has not been read
// yet.
func (u *unpacker) applyDelta(objectDelta delta) error {
	base, ok := u.extentsByOffset[objectDelta.header.OffsetReference]
	if objectDelta.header.Type == plumbing.REFDeltaObject {
		base, ok = u.store.findExtent(objectDelta.header.Reference)
	}
	if !ok {
		u.pendingDeltas = append(u.pendingDeltas, objectDelta)
		u.pendingDeltaSize += objectDelta.header.Length
		return nil
	}
	// A delta starts with the sizes of its base and of its result.
	_, baseSizeLength := binary.Uvarint(objectDelta.instructions)
	size, _ := binary.Uvarint(objectDelta.instructions[max(baseSizeLength, 0):])
	if size > maxDeltaSize || base.size > maxDeltaSize {
		return errDeltaSizeLimit
	}
	if err := u.addUnpackedSize(int64(size)); err != nil {
		return err
	}
	baseData, err := u.store.readExtent(base)
	if err != nil {
		return err
	}
	data, err := packfile.PatchDelta(baseData, objectDelta.instructions)
	if err != nil {
		return err
	}
	location, err := u.store.addObject(base.objectType, int64(len(data)), func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
	u.extentsByOffset[objectDelta.header.Offset] = location
	return err
}

// applyPendingDeltas applies the deltas that preceded their bases in the pack.
func (u *unpacker) applyPendingDeltas() error {
	for len(u.pendingDeltas) > 0 {
		deltas := u.pendingDeltas
		u.pendingDeltas = nil
		u.pendingDeltaSize = 0
		for _, objectDelta := range deltas {
			if err := u.applyDelta(objectDelta); err != nil {
				return err
			}
		}
		if len(u.pendingDeltas) == len(deltas) {
			return packfile.ErrReferenceDeltaNotFound
		}
	}
	return nil
}

func (u *unpacker) addUnpackedSize(size int64) error {
	if size < 0 || size > maxUnpackedSize-u.unpackedSize {
		return newSizeLimitError(fmt.Sprintf("%d GiB of files", maxUnpackedSize>>30))
	}
	u.unpackedSize += size
	return nil
}
