package modules

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"net"
	"slices"
	"testing"

	"rcuda/proto/wire"
)

func connect(t *testing.T, c *Cache, tenant string) *Client {
	ours, theirs := net.Pipe()
	go c.Serve(theirs, tenant)
	t.Cleanup(func() { ours.Close() })
	return NewClient(ours)
}

func holds(c *Client, image []byte) bool {
	return bytes.Equal(c.Get(sha256.Sum256(image), uint64(len(image)), func(n uint64) []byte { return make([]byte, n) }), image)
}

func TestTenantsShareNothing(t *testing.T) {
	cache, image := NewCache(100), []byte("an image")
	if !connect(t, cache, "a").Put(image) {
		t.Fatal("not taken")
	}
	same, other := connect(t, cache, "a"), connect(t, cache, "b")
	if want := wire.Digest(sha256.Sum256(image)).Held(len(image)); !holds(same, image) || !slices.Equal(same.List(), []wire.HeldImage{want}) {
		t.Errorf("the tenant's next session sees %v", same.List())
	}
	if holds(other, image) || len(other.List()) != 0 {
		t.Error("another tenant sees the image")
	}
}

func TestTheLeastRecentlyUsedGoFirst(t *testing.T) {
	c := connect(t, NewCache(10), "")
	a, b, d := []byte("aaaa"), []byte("bbbb"), []byte("dddd")
	if !c.Put(a) || !c.Put(b) || !holds(c, a) || !c.Put(d) || c.Put(make([]byte, 11)) {
		t.Fatal("exactly what fits must be taken")
	}
	if !holds(c, a) || holds(c, b) || !holds(c, d) {
		t.Errorf("left with %v", c.List())
	}
}

func TestEntriesAreLimited(t *testing.T) {
	cache := NewCache(1 << 20)
	c := connect(t, cache, "")
	for i := range uint32(MaxEntries + 5) {
		c.Put(wire.Order.AppendUint32(nil, i))
	}
	if n := len(c.List()); n != MaxEntries || cache.used != 4*MaxEntries {
		t.Errorf("%d entries in %d bytes", n, cache.used)
	}
}

func TestAnUnfinishedImageHoldsRoomOnlyUntilItsWorkerGoes(t *testing.T) {
	cache := NewCache(10)
	ours, theirs := net.Pipe()
	ended := make(chan struct{})
	go func() { cache.Serve(theirs, ""); close(ended) }()
	var count uint64
	if binary.Write(ours, wire.Order, request{Op: opPut, Size: 8}) != nil || binary.Read(ours, wire.Order, &count) != nil || count != 8 {
		t.Fatal("the offer was refused")
	}
	c := connect(t, cache, "")
	if !c.Put([]byte("b")) || c.Put([]byte("aaaa")) || !holds(c, []byte("b")) {
		t.Error("the cache went past its limit, or dropped an image for one that it did not take")
	}
	ours.Close()
	<-ended
	if !c.Put([]byte("aaaa")) {
		t.Error("the room did not come back")
	}
}
