// Package modules keeps the module images that clients have sent, so that the next session need not send them again.
//
// The cache lives in the supervisor. A worker is in its client's hands, so it reaches only its own tenant's images,
// through a socket (serve.go), and the supervisor works out each digest itself.
package modules

import (
	"container/list"
	"sync"

	"rcuda/proto/wire"
)

// MaxEntries bounds the images in a cache, and so the list that a client is sent.
const MaxEntries = 4096

// Cache drops the images that have gone unused for longest.
type Cache struct {
	limit uint64

	mu       sync.Mutex
	used     uint64    // by entries, and by images that are on their way
	arriving uint64    // by the latter
	recent   list.List // of *entry, newest first
	entries  map[key]*list.Element
	counts   Counts
}

// Counts is what a cache has done since it was made.
type Counts struct{ Hits, Stores, Evictions uint64 }

// Stats describes a cache to its operator.
type Stats struct {
	Counts
	Bytes, Limit uint64
	Entries      int
}

// Stats returns the present figures.
func (c *Cache) Stats() Stats {
	c.mu.Lock()
	defer c.mu.Unlock()
	return Stats{c.counts, c.used, c.limit, len(c.entries)}
}

type key struct {
	tenant string
	digest wire.Digest
}

type entry struct {
	key
	image []byte
}

// NewCache holds at most limit bytes.
func NewCache(limit uint64) *Cache { return &Cache{limit: limit, entries: map[key]*list.Element{}} }

func (c *Cache) get(k key) []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	element := c.entries[k]
	if element == nil {
		return nil
	}
	c.counts.Hits++
	c.recent.MoveToFront(element)
	return element.Value.(*entry).image
}

func (c *Cache) list(tenant string) (held []wire.HeldImage) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for k, element := range c.entries {
		if k.tenant == tenant {
			held = append(held, k.digest.Held(len(element.Value.(*entry).image)))
		}
	}
	return held
}

// reserve makes room for an image that is about to arrive. It is followed by put or release.
func (c *Cache) reserve(size uint64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if size == 0 || size > c.limit-c.arriving {
		return false
	}
	for c.used+size > c.limit {
		c.evict()
	}
	c.used, c.arriving = c.used+size, c.arriving+size
	return true
}

func (c *Cache) release(size uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.used, c.arriving = c.used-size, c.arriving-size
}

func (c *Cache) put(k key, image []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.arriving -= uint64(len(image))
	if old := c.entries[k]; old != nil {
		c.drop(old)
	}
	c.counts.Stores++
	c.entries[k] = c.recent.PushFront(&entry{k, image})
	if c.recent.Len() > MaxEntries {
		c.evict()
	}
}

func (c *Cache) evict() {
	c.counts.Evictions++
	c.drop(c.recent.Back())
}

func (c *Cache) drop(element *list.Element) {
	e := c.recent.Remove(element).(*entry)
	delete(c.entries, e.key)
	c.used -= uint64(len(e.image))
}
