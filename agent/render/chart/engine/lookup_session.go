package engine

import (
	"context"
	"encoding/base64"
	"fmt"
	"time"

	"cairn.dev/cairn/agent/secret/sops"
)

// lookupErrorPrefix starts the message of a failed lookup. The rest of the message, such as the kind, may derive from a
// secret.
const lookupErrorPrefix = "the chart's lookup"

// lookupSession serves the lookups of one render in the parent process, and records their results.
type lookupSession struct {
	cluster Lookup
	// maskSecrets replaces the content of each Secret with the fixed string sops.Placeholder. Only
	// renderWithPlaceholders sets it.
	maskSecrets bool

	count        int
	totalLatency time.Duration
	foundSecret  bool
	// err is kept here because the worker protocol does not transmit wrapped errors.
	err error
}

func (s *lookupSession) resetSession() {
	*s = lookupSession{cluster: s.cluster, maskSecrets: s.maskSecrets}
}

func (s *lookupSession) newLookupFunc(ctx context.Context) lookupFunc {
	lookup := newClusterLookup(ctx, s.cluster)
	return func(query lookupQuery) (map[string]any, error) {
		startTime := time.Now()
		result, err := lookup(query)
		s.count++
		s.totalLatency += time.Since(startTime)
		if err != nil {
			s.err = fmt.Errorf("%s of a %s failed: %w", lookupErrorPrefix, query.Kind, err)
			return nil, err
		}
		if query.Kind == "Secret" && len(result) > 0 {
			s.foundSecret = true
			if s.maskSecrets {
				maskSecretContent(result)
			}
		}
		return result, nil
	}
}

// maskSecretContent replaces the data of a Secret, or of a list of Secrets, with placeholders. It also replaces the
// annotations, because kubectl apply copies the data into an annotation.
func maskSecretContent(object map[string]any) {
	items, _ := object["items"].([]any)
	for _, item := range items {
		secret, _ := item.(map[string]any)
		maskSecretContent(secret)
	}
	data, _ := object["data"].(map[string]any)
	for key := range data {
		data[key] = base64.StdEncoding.EncodeToString([]byte(sops.Placeholder))
	}
	metadata, _ := object["metadata"].(map[string]any)
	annotations, _ := metadata["annotations"].(map[string]any)
	for key := range annotations {
		annotations[key] = sops.Placeholder
	}
}
