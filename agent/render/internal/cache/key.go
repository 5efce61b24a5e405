package cache

import (
	"crypto/sha256"
	"encoding/hex"
)

// ComputeSHA256 returns the SHA-256 digest of data in hexadecimal, which is the key of content-addressed entries.
func ComputeSHA256(data []byte) string {
	digest := sha256.Sum256(data)
	return hex.EncodeToString(digest[:])
}
