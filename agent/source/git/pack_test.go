package git

import (
	"bytes"
	"compress/zlib"
	"crypto/sha1"
	"encoding/binary"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/format/packfile"
)

// encodePackObject encodes a pack entry whose header declares size. For a delta, base is the content of its base
// object.
func encodePackObject(objectType plumbing.ObjectType, size uint64, base, content []byte) []byte {
	// The first byte has a continuation bit, three bits of type, and the low four bits of size.
	encoded := bytes.NewBuffer(binary.AppendUvarint([]byte{0x80 | byte(objectType)<<4 | byte(size&15)}, size>>4))
	if objectType.IsDelta() {
		hash := plumbing.ComputeHash(plumbing.BlobObject, base)
		encoded.Write(hash[:])
	}
	compressor := zlib.NewWriter(encoded)
	must(compressor.Write(content))
	panicOnError(compressor.Close())
	return encoded.Bytes()
}

func encodePack(objectCount uint32, objects ...[]byte) io.Reader {
	data := append(binary.BigEndian.AppendUint32([]byte("PACK\x00\x00\x00\x02"), objectCount), bytes.Join(objects, nil)...)
	checksum := sha1.Sum(data)
	return bytes.NewReader(append(data, checksum[:]...))
}

func TestDeltaMayPrecedeItsBase(t *testing.T) {
	base := []byte("replicas: 1")
	target := []byte("replicas: 2")
	instructions := packfile.DiffDelta(base, target)
	delta := encodePackObject(plumbing.REFDeltaObject, uint64(len(instructions)), base, instructions)
	objects := must(newObjectStore(t.TempDir()))
	defer objects.release()
	if err := unpackObjects(objects, encodePack(1, delta), false); !errors.Is(err, packfile.ErrReferenceDeltaNotFound) {
		t.Errorf("without the base, the error is %v, expected ErrReferenceDeltaNotFound", err)
	}
	panicOnError(unpackObjects(objects,
		encodePack(2, delta, encodePackObject(plumbing.BlobObject, uint64(len(base)), nil, base)), false))
	if _, actual, err := objects.readObject(plumbing.ComputeHash(plumbing.BlobObject, target)); !bytes.Equal(actual, target) {
		t.Errorf("actual %q, error %v; expected %q", actual, err, target)
	}
}

func TestDownloadsOverLimitAreRejectedBeforeReading(t *testing.T) {
	objects := must(newObjectStore(t.TempDir()))
	defer objects.release()
	base := []byte("x")
	oversizedDelta := binary.AppendUvarint([]byte{1}, maxDeltaSize+1)
	for expected, input := range map[string]io.Reader{
		"files and directories": encodePack(maxObjectCount + 1),
		"sends as a delta": encodePack(2, encodePackObject(plumbing.REFDeltaObject, 1, []byte("absent"), []byte{0}),
			encodePackObject(plumbing.REFDeltaObject, maxDeltaSize, base, nil)),
		"2 GiB of files": encodePack(1, encodePackObject(plumbing.BlobObject, maxUnpackedSize+1, nil, nil)),
		"128 MiB": encodePack(2, encodePackObject(plumbing.BlobObject, 1, nil, base),
			encodePackObject(plumbing.REFDeltaObject, uint64(len(oversizedDelta)), base, oversizedDelta)),
	} {
		assertError(t, unpackObjects(objects, input, false), false, expected)
	}
	input := &limitedReader{source: strings.NewReader("0123456789"), remainingSize: 9, limitErr: newSizeLimitError("9 bytes")}
	_, err := io.ReadAll(input)
	assertError(t, input.wrapDecodeError("fetching", err), false, "the limit is 9 bytes")
}

func FuzzUnpackStoresOnlyValidObjects(f *testing.F) {
	base := []byte("replicas: 1")
	instructions := packfile.DiffDelta(base, []byte("replicas: 2"))
	f.Add(byte(plumbing.REFDeltaObject), uint16(len(instructions)), instructions)
	f.Add(byte(plumbing.OFSDeltaObject), uint16(0), []byte{})
	f.Add(byte(plumbing.BlobObject), uint16(9), []byte("short"))
	f.Add(byte(plumbing.TreeObject), uint16(1), []byte("long"))
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, objectType byte, size uint16, content []byte) {
		objects := must(newObjectStore(dir))
		defer objects.release()
		fuzzedObject := encodePackObject(plumbing.ObjectType(objectType&7), uint64(size), base, content)
		baseObject := encodePackObject(plumbing.BlobObject, uint64(len(base)), nil, base)
		if unpackObjects(objects, encodePack(2, fuzzedObject, baseObject), false) != nil {
			return
		}
		for hash := range objects.index {
			if objectType, data, err := objects.readObject(hash); err != nil || plumbing.ComputeHash(objectType, data) != hash {
				t.Errorf("object %s contains %q, error %v; expected content with that hash", hash, data, err)
			}
		}
	})
}
