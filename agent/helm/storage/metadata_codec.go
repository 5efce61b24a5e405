package storage

import (
	"encoding/json"
	"encoding/json/jsontext"
	jsonv2 "encoding/json/v2"

	"cairn.dev/cairn/agent/plan"
	"cairn.dev/cairn/agent/spec"
)

// metadataFormat is the version of the JSON encoding of RevisionMetadata that this program writes. It also reads
// format 1.
//
// Keys can be added to format 2 without a new version. A reader preserves the top-level keys that it does not know
// when it rewrites the metadata. A key that is unsafe to ignore is also named in RevisionMetadata.Requires.
const metadataFormat = 2

// storedDrift is the stored form of spec.Drift. It keeps the stored JSON independent of the schema of release.yaml.
type storedDrift struct {
	Mode   string             `json:"mode,omitempty"`
	Ignore []storedIgnoreRule `json:"ignore,omitempty"`
}

// storedIgnoreRule is the stored form of spec.IgnoreRule.
type storedIgnoreRule struct {
	Kind  string   `json:"kind,omitempty"`
	Name  string   `json:"name,omitempty"`
	Paths []string `json:"paths,omitempty"`
}

func encodeDrift(encoder *jsontext.Encoder, drift spec.Drift) error {
	stored := storedDrift{Mode: string(drift.Mode)}
	for _, rule := range drift.Ignore {
		stored.Ignore = append(stored.Ignore, storedIgnoreRule{Kind: rule.Kind, Name: rule.Name, Paths: rule.Paths})
	}
	return jsonv2.MarshalEncode(encoder, stored)
}

func decodeDrift(decoder *jsontext.Decoder, drift *spec.Drift) error {
	var stored storedDrift
	if err := jsonv2.UnmarshalDecode(decoder, &stored); err != nil {
		return err
	}
	*drift = spec.Drift{Mode: spec.DriftMode(stored.Mode)}
	for _, rule := range stored.Ignore {
		drift.Ignore = append(drift.Ignore, spec.IgnoreRule{Kind: rule.Kind, Name: rule.Name, Paths: rule.Paths})
	}
	return nil
}

var (
	marshalOptions = jsonv2.JoinOptions(json.DefaultOptionsV1(), jsonv2.WithMarshalers(jsonv2.MarshalToFunc(encodeDrift)))

	signedUnmarshalers   = jsonv2.UnmarshalFromFunc(decodeDrift)
	unsignedUnmarshalers = jsonv2.JoinUnmarshalers(signedUnmarshalers, jsonv2.UnmarshalFunc(decodeUncompressedKeyList))
)

// marshalStored returns the stored JSON of value.
func marshalStored[T RevisionMetadata | Policy](value T) []byte {
	data, _ := jsonv2.Marshal(value, marshalOptions) // Every field of these types can be encoded.
	return data
}

// encodeMetadata returns the value of metadataAnnotation, in the current format.
func encodeMetadata(metadata RevisionMetadata) string {
	metadata.Format = metadataFormat
	return string(marshalStored(metadata))
}

// decodeMetadata returns nil if annotation is not valid metadata. For a later format, the result may hold only Format.
func decodeMetadata(annotation string) *RevisionMetadata {
	return unmarshalMetadata(annotation, signedUnmarshalers)
}

// decodeUnsignedMetadata is decodeMetadata for an annotation that anyone may have written. It omits compressed key
// lists, with which a small annotation could exhaust the memory, and returns nil for unsupported metadata.
func decodeUnsignedMetadata(annotation string) *RevisionMetadata {
	metadata := unmarshalMetadata(annotation, unsignedUnmarshalers)
	if metadata == nil || metadata.isUnsupported() {
		return nil
	}
	return metadata
}

func unmarshalMetadata(annotation string, unmarshalers *jsonv2.Unmarshalers) *RevisionMetadata {
	var metadata RevisionMetadata
	err := jsonv2.Unmarshal([]byte(annotation), &metadata, json.DefaultOptionsV1(), jsonv2.WithUnmarshalers(unmarshalers))
	// A later format may not decode into this type. It is still returned, so that isUnsupported can report it.
	if err != nil && metadata.Format <= metadataFormat {
		return nil
	}
	if metadata.Format == 1 {
		metadata.Policy.HoldReason = migrateHoldMessage(metadata.Policy.HoldMessage)
	}
	return &metadata
}

// migrateHoldMessage derives the reason code of a removal hold from its message, which is all that format 1 stores. A
// removal hold is the reason why a removal needs approval.
func migrateHoldMessage(message string) plan.RemovalHold {
	switch message {
	case "":
		return ""
	case "more than five releases would go at once":
		return plan.HoldForCount
	case "all releases would go at once":
		return plan.HoldForAll
	}
	// Format 1 has only one other hold. Its message names a PersistentVolumeClaim, so it has no fixed text to match.
	return plan.HoldForPVCs
}

// isUnsupported reports whether only a later version of Cairn can act on the metadata. Requires lists the features that
// a reader must implement. This version implements none, so any entry makes the metadata unsupported.
func (m *RevisionMetadata) isUnsupported() bool {
	return m.Format > metadataFormat || len(m.Requires) > 0
}
