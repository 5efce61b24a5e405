package fetch

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
)

func readJSONIndex(reader io.Reader) (*repositoryIndex, error) {
	index := &repositoryIndex{}
	stream := newJSONStream(reader)
	readList := func(name string) error {
		var list []byte
		err := stream.forEachValue('[', func(string) error {
			var entry indexEntry
			if err := stream.Decode(&entry); err != nil {
				return err
			}
			text, err := json.Marshal(entry)
			list = fmt.Appendf(list, "- %s\n", text)
			if index.memoryBytes+len(list) > maxFilteredIndexBytes {
				return errIndexTooLarge
			}
			return err
		})
		index.addChart(name, list)
		if index.memoryBytes > maxFilteredIndexBytes {
			return errIndexTooLarge
		}
		return err
	}
	err := stream.forEachValue('{', func(key string) error {
		if key != "entries" {
			return stream.Decode(new(json.RawMessage))
		}
		index.entriesByChart = map[string][]byte{}
		return stream.forEachValue('{', readList)
	})
	if err != nil || index.entriesByChart == nil {
		return nil, cmp.Or(err, errInvalidIndex)
	}
	return index, nil
}

// jsonStream is a decoder that buffers no value larger than maxIndexLineBytes.
type jsonStream struct {
	*json.Decoder
	source    io.Reader
	readBytes int64
}

func newJSONStream(source io.Reader) *jsonStream {
	stream := &jsonStream{source: source}
	stream.Decoder = json.NewDecoder(stream)
	return stream
}

// Read supplies the decoder, which reads only when its buffer contains a single incomplete value.
func (s *jsonStream) Read(buffer []byte) (int, error) {
	if s.readBytes-s.InputOffset() > maxIndexLineBytes {
		return 0, errIndexLineTooLong
	}
	byteCount, err := s.source.Read(buffer)
	s.readBytes += int64(byteCount)
	return byteCount, err
}

// forEachValue reads null, or the object or list that starts with openDelimiter. It calls visit before each
// value, and visit must consume that value. In a list, key is empty.
func (s *jsonStream) forEachValue(openDelimiter json.Delim, visit func(key string) error) error {
	firstToken, err := s.Token()
	if err != nil || firstToken == nil {
		return err
	}
	if firstToken != openDelimiter {
		return errInvalidIndex
	}
	for s.More() {
		var key json.Token = ""
		if openDelimiter == '{' {
			if key, err = s.Token(); err != nil {
				return err
			}
		}
		if err := visit(fmt.Sprint(key)); err != nil {
			return err
		}
	}
	_, err = s.Token()
	return err
}
