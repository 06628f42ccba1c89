package driver

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"rcuda/proto/abi/cu"
)

// Kernels reach the host's memory through a twin of it on their server (twin.go). This file decides which memory has
// twins. Comparing it with them costs time at every launch and wait, so page-locked memory is shared only once the program
// asks for it to be mapped, or its address is seen on the way to a device (notice.go).

// share is a range of host memory that has twins, or will at the next launch.
type share struct {
	start, size uint64
	region      *region  // nil for pageable memory that a graph copies
	parts       []*share // of a view: the lent shares whose memory it gives one run of addresses

	mu     sync.Mutex
	twins  []*twin
	closed bool // the memory has been freed
}

func (s *share) isClosed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.closed
}

var shared struct {
	sync.Mutex
	all   map[*share]struct{}
	epoch atomic.Uint64 // advances when a context may lack a twin, or a twin lack a download

	// Downloads that began before their target was shared go past its twins.
	bypassed    []*region
	anyBypassed atomic.Bool
}

func (r *region) isShared() bool { return r != nil && r.share.Load() != nil }

// shared makes host memory reachable by all later kernels.
func (r *region) shared() *share {
	if s := r.share.Load(); s != nil {
		return s
	}
	shared.Lock()
	defer shared.Unlock()
	if s := (&share{start: r.start, size: r.size, region: r}); r.share.CompareAndSwap(nil, s) {
		if shared.all == nil {
			shared.all = map[*share]struct{}{}
		}
		if shared.all[s] = struct{}{}; r.arriving.Load() > 0 {
			noteBypassed(r)
		}
		shared.epoch.Add(1)
	}
	return r.share.Load()
}

// noteBypassed is called with the lock held.
func noteBypassed(r *region) {
	shared.bypassed = append(shared.bypassed, r)
	shared.anyBypassed.Store(true)
}

// countArrival notes the start or the end of a download to r.
func (r *region) countArrival(n int64) {
	if n < 0 && r.isShared() {
		shared.epoch.Add(1)
	}
	if r.arriving.Add(n); n > 0 && r.isShared() {
		shared.Lock()
		defer shared.Unlock()
		noteBypassed(r)
	}
}

// isBypassed reports whether a download is on its way to shared memory.
func isBypassed() bool {
	if !shared.anyBypassed.Load() {
		return false
	}
	shared.Lock()
	defer shared.Unlock()
	shared.bypassed = slices.DeleteFunc(shared.bypassed, func(r *region) bool { return r.arriving.Load() == 0 })
	shared.anyBypassed.Store(len(shared.bypassed) > 0)
	return len(shared.bypassed) > 0
}

// neverShared stands in for the share of freed memory, whose address another thread may just have noticed.
var neverShared = &share{closed: true}

func (t *Thread) unshare(r *region) cu.CUresult {
	if r.share.CompareAndSwap(nil, neverShared) {
		return 0
	}
	s := r.share.Load()
	shared.Lock()
	delete(shared.all, s)
	shared.Unlock()
	return t.closeTwins(s)
}

// beforeWork brings the twins up to date for work that is about to be put in a stream.
func (t *Thread) beforeWork(s *stream) cu.CUresult {
	if shared.epoch.Load() == 0 {
		return 0
	}
	return t.publish(s, false)
}

// publish gives a stream's server a twin of all shared memory, and sends what has changed ahead of the stream's next work.
func (t *Thread) publish(s *stream, withPageable bool) cu.CUresult {
	if s.capturing() {
		return 0
	}
	c := s.context
	l := c.life.Load()
	if l == nil {
		return cu.CUDA_ERROR_CONTEXT_IS_DESTROYED
	}
	// The changes may hold the addresses of more memory to share.
	for {
		epoch := shared.epoch.Load()
		if l.sharing.Load() != epoch {
			if result := t.openTwins(c); result != 0 {
				return result
			}
			l.sharing.Store(epoch)
		}
		if result := t.push(c.device.server, withPageable); result != 0 {
			return result
		}
		switch bypassed := isBypassed(); {
		case shared.epoch.Load() != epoch:
		case bypassed:
			// Finished downloads land ahead of any host function, and the host's changes are pushed after it.
			return t.inStream(s, false, func(cu.CUresult) {})
		default:
			return 0
		}
	}
}

func (t *Thread) openTwins(c *context) cu.CUresult {
	shared.Lock()
	all := slices.Collect(maps.Keys(shared.all))
	shared.Unlock()
	for _, s := range all {
		if _, result := t.twinOf(s, c); result != 0 {
			if s.isClosed() {
				continue
			}
			return result
		}
		if k := s.region.chunk; k != nil && k.heap.device.server == c.device.server {
			k.heap.mu.Lock()
			result := t.grant(k.heap, c.device, fullAccess, queued)
			k.heap.mu.Unlock()
			if result != 0 {
				return result
			}
		}
	}
	return 0
}

// reach returns the address by which work in c finds a range that begins in r.
func (t *Thread) reach(c *context, r *region, addr, size uint64) (cu.CUdeviceptr, cu.CUresult) {
	var s *share
	switch {
	case !r.onHost() && r.device.server != c.device.server:
		return 0, Refuse("a graph that reaches another server's memory", "a graph runs on one server")
	case !r.onHost():
		return cu.CUdeviceptr(addr), 0
	case r == nil:
		s = c.device.server.lend(addr, size)
		for _, part := range s.parts {
			if _, result := t.twinOf(part, c); result != 0 {
				return 0, result
			}
		}
	case addr+size <= r.end():
		s = r.shared()
	default:
		return 0, cu.CUDA_ERROR_INVALID_VALUE // a device reaches only the part that is registered
	}
	w, result := t.twinOf(s, c)
	if result != 0 {
		return 0, result
	}
	return w.deviceAddress(addr), 0
}

// hostAddress turns an address in r into the host's, if r is an alias.
func (r *region) hostAddress(addr uint64) uint64 {
	if r != nil && r.kind == alias {
		return addr - uint64(r.twin.address) + r.twin.share.start
	}
	return addr
}

// deviceAddress turns an address in r into a device's, as far as that is known.
func (r *region) deviceAddress(addr uint64) uint64 {
	if s := r.share.Load(); s != nil && r.kind == registered {
		s.mu.Lock()
		defer s.mu.Unlock()
		if len(s.twins) > 0 {
			return uint64(s.twins[0].deviceAddress(addr))
		}
	}
	return addr
}
