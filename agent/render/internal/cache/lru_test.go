package cache

import "testing"

func TestLRUEvictsTheLeastRecentlyUsedValuesOverItsLimit(t *testing.T) {
	lru := NewLRU[int](10)
	lru.Put("a", 1, 4)
	lru.Put("b", 2, 4)
	lru.Get("a")
	lru.Put("c", 3, 4)
	if _, ok := lru.Get("b"); ok || lru.Len() != 2 {
		t.Errorf("the cache has %v, expected a and c", lru.elementsByKey)
	}
	lru.Put("oversized", 4, 99)
	if _, ok := lru.Get("oversized"); !ok || lru.Len() != 1 {
		t.Errorf("the cache has %v, expected only the oversized value", lru.elementsByKey)
	}
}
