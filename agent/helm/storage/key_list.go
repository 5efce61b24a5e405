package storage

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"io"

	"cairn.dev/cairn/agent/kube"
)

// KeyList is a list of object keys in RevisionMetadata. A list of more than maxUncompressedKeyCount keys is stored as
// a base64 string of its gzipped JSON, because Kubernetes limits the annotations of an object to 256 KiB.
type KeyList []kube.Key

const (
	maxUncompressedKeyCount = 100
	// maxKeyListSize limits the size of a list's JSON after decompression, in bytes.
	maxKeyListSize = 16 << 20
)

// storedKey is the stored form of kube.Key. It keeps the stored JSON independent of that type's tags, and the
// conversions between the two stop compiling if their fields differ.
type storedKey struct {
	Group     string `json:"group,omitempty"`
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

// MarshalJSON implements json.Marshaler.
func (l KeyList) MarshalJSON() ([]byte, error) {
	var stored []storedKey
	for _, key := range l {
		stored = append(stored, storedKey(key))
	}
	data, err := json.Marshal(stored)
	if err != nil || len(l) <= maxUncompressedKeyCount {
		return data, err
	}
	return json.Marshal(compress(data))
}

// UnmarshalJSON implements json.Unmarshaler.
func (l *KeyList) UnmarshalJSON(data []byte) error {
	var reader io.Reader = bytes.NewReader(data)
	if isCompressedKeyList(data) {
		var compressed []byte
		if err := json.Unmarshal(data, &compressed); err != nil {
			return err
		}
		gzipReader, err := gzip.NewReader(bytes.NewReader(compressed))
		if err != nil {
			return err
		}
		reader = io.LimitReader(gzipReader, maxKeyListSize)
	}
	var stored []storedKey
	if err := json.NewDecoder(reader).Decode(&stored); err != nil {
		return err
	}
	*l = nil
	for _, key := range stored {
		*l = append(*l, kube.Key(key))
	}
	return nil
}

// decodeUncompressedKeyList decodes data into list, unless data is a compressed list. It is for unsigned metadata, in
// which a small compressed list could exhaust the memory. See decodeUnsignedMetadata.
func decodeUncompressedKeyList(data []byte, list *KeyList) error {
	if isCompressedKeyList(data) {
		return nil
	}
	return list.UnmarshalJSON(data)
}

func isCompressedKeyList(data []byte) bool { return bytes.HasPrefix(data, []byte(`"`)) }

// ToSet returns a map in which each key of the list is true.
func (l KeyList) ToSet() map[kube.Key]bool {
	set := make(map[kube.Key]bool, len(l))
	for _, key := range l {
		set[key] = true
	}
	return set
}
