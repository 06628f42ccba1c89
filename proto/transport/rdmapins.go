package transport

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"

	"rcuda/proto/verbs"
)

// directBytes is the least that is worth an offer, which costs a round trip.
const directBytes = 64 << 10

// pins is the page-locked memory that the stream may use in place, in the order of its addresses.
type pins struct {
	mu                  sync.Mutex
	ranges              []pin
	registered, refused atomic.Uint64
}

type pin struct {
	memory []byte
	tried  bool
	region verbs.Region // has no handle if it could not be registered
}

// Pin declares memory that stays mapped, and overlaps no other such memory, until Unpin. It is registered at its first
// use, so memory that is never copied costs nothing. A nil c does nothing.
func (c *RDMA) Pin(memory []byte) {
	if c == nil || len(memory) < directBytes {
		return
	}
	p := &c.pins
	p.mu.Lock()
	defer p.mu.Unlock()
	i, _ := p.search(memory)
	p.ranges = slices.Insert(p.ranges, i, pin{memory: memory})
}

// Unpin undoes Pin, once no Read or Send uses the memory. A nil c does nothing.
func (c *RDMA) Unpin(memory []byte) {
	if c == nil || len(memory) < directBytes {
		return
	}
	p := &c.pins
	p.mu.Lock()
	defer p.mu.Unlock()
	if i, found := p.search(memory); found {
		p.ranges[i].release(c.qp)
		p.ranges = slices.Delete(p.ranges, i, i+1)
	}
}

func (p *pins) search(memory []byte) (int, bool) {
	return slices.BinarySearchFunc(p.ranges, addressOf(memory), func(r pin, address uintptr) int {
		return cmp.Compare(addressOf(r.memory), address)
	})
}

func (r *pin) release(qp queuePair) {
	if r.region.Handle != 0 {
		qp.Deregister(r.region)
	}
}

func (p *pins) clear(qp queuePair) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, r := range p.ranges {
		r.release(qp)
	}
	p.ranges = nil
}

// regionOf returns the registration that holds all of b, if there is or can be one.
func (c *RDMA) regionOf(b []byte) (verbs.Region, bool) {
	p := &c.pins
	p.mu.Lock()
	defer p.mu.Unlock()
	i, found := p.search(b)
	if !found {
		i--
	}
	if i < 0 || addressOf(b)+uintptr(len(b)) > addressOf(p.ranges[i].memory)+uintptr(len(p.ranges[i].memory)) {
		return verbs.Region{}, false
	}
	r := &p.ranges[i]
	if !r.tried {
		access := verbs.LocalWrite
		if r.tried = true; c.isWorker {
			access |= verbs.RemoteRead | verbs.RemoteWrite
		}
		if c.qp.SurvivesFork(r.memory) {
			r.region, _ = c.qp.Register(r.memory, access) // past the memlock limit, or read-only: it goes through the ring
		}
		if r.region.Handle != 0 {
			p.registered.Add(1)
		} else {
			p.refused.Add(1)
		}
	}
	return r.region, r.region.Handle != 0
}
