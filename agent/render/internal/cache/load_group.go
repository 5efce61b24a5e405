package cache

import (
	"context"
	"time"

	"golang.org/x/sync/singleflight"
)

const loadTimeout = 10 * time.Minute

// LoadGroup deduplicates concurrent loads of one key. The zero value is ready to use.
type LoadGroup[V any] struct{ group singleflight.Group }

// Load calls load once for all concurrent callers with the same key. A caller whose ctx ends returns immediately, and
// load continues for the others, for at most loadTimeout.
func (g *LoadGroup[V]) Load(ctx context.Context, key string, load func(context.Context) (*V, error)) (*V, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	results := g.group.DoChan(key, func() (any, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), loadTimeout)
		defer cancel()
		return load(ctx)
	})
	select {
	case result := <-results:
		return result.Val.(*V), result.Err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
