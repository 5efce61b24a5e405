// Package cache provides the in-memory caching that the render packages share.
package cache

import (
	"container/list"
	"sync"
)

// DecodedJSONFactor is the approximate memory, in bytes, that one byte of JSON occupies after decoding.
const DecodedJSONFactor = 8

// LRU keeps the most recently used values up to a total size. It keeps the most recent value even if that alone
// exceeds the limit. It is safe for concurrent use.
type LRU[V any] struct {
	mutex    sync.Mutex
	freeSize int
	// entries holds values of type lruEntry[V], the most recently used first.
	entries       list.List
	elementsByKey map[string]*list.Element
}

type lruEntry[V any] struct {
	key   string
	value V
	size  int
}

// NewLRU returns an empty cache. maxSize has the unit of the sizes that are passed to Put.
func NewLRU[V any](maxSize int) *LRU[V] {
	return &LRU[V]{freeSize: maxSize, elementsByKey: map[string]*list.Element{}}
}

// Get returns the value for key, and marks it as the most recently used.
func (c *LRU[V]) Get(key string) (value V, ok bool) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	element, ok := c.elementsByKey[key]
	if !ok {
		return value, false
	}
	c.entries.MoveToFront(element)
	return element.Value.(lruEntry[V]).value, true
}

// Put adds or replaces the value for key, and evicts the least recently used values that no longer fit.
func (c *LRU[V]) Put(key string, value V, size int) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if previous, ok := c.elementsByKey[key]; ok {
		c.removeElement(previous)
	}
	c.elementsByKey[key] = c.entries.PushFront(lruEntry[V]{key, value, size})
	c.freeSize -= size
	for c.freeSize < 0 && c.entries.Len() > 1 {
		c.removeElement(c.entries.Back())
	}
}

// Len returns the number of values.
func (c *LRU[V]) Len() int {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return len(c.elementsByKey)
}

func (c *LRU[V]) removeElement(element *list.Element) {
	entry := c.entries.Remove(element).(lruEntry[V])
	delete(c.elementsByKey, entry.key)
	c.freeSize += entry.size
}
