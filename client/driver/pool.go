package driver

import (
	"cmp"
	"math/bits"
	"slices"
	"sync"
	"sync/atomic"

	"rcuda/proto/abi/cu"
	"rcuda/proto/handle"
)

// pool is a stream-ordered allocator. Memory that a stream frees is that stream's to use again at once, and anyone's once
// the program has waited for the stream. Reuse costs no round trip.
type pool struct {
	handle cu.CUmemoryPool
	heap   *heap
	limit  uint64     // 0 for none
	host   *poolPlace // nil for device memory; otherwise the heap stays empty, and only records access

	mu        sync.Mutex
	spare     map[*stream]map[uint64][]block // by the stream that must finish first, if any, and by size
	values    map[cu.CUmemPool_attribute]uint64
	destroyed bool
}

type block struct {
	start, size uint64
	chunk       *chunk
	freed       uint64 // the server's progress clock then
}

// devicePools are a device's pools.
type devicePools struct {
	mu                sync.Mutex
	standard, current *pool
	all               []*pool
}

// poolsInUse spares programs without pools any work at a wait.
var poolsInUse atomic.Bool

const (
	used, usedHigh         = cu.CU_MEMPOOL_ATTR_USED_MEM_CURRENT, cu.CU_MEMPOOL_ATTR_USED_MEM_HIGH
	reserved, reservedHigh = cu.CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, cu.CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH
)

func newPool(d *device, limit uint64) *pool {
	p := &pool{heap: newHeap(d), limit: limit, spare: map[*stream]map[uint64][]block{}, values: map[cu.CUmemPool_attribute]uint64{
		cu.CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES: 1, cu.CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC: 1,
		cu.CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES: 1,
	}}
	p.handle = cu.CUmemoryPool(addLocal(handle.Pool, 0, p))
	return p
}

// addPool adds a pool to a device whose pools are locked.
func (d *device) addPool(limit uint64) *pool {
	p := newPool(d, limit)
	d.pools.all = append(d.pools.all, p)
	poolsInUse.Store(true)
	return p
}

// standardAndCurrent returns a device's default pool, and the one that it allocates from.
func (d *device) standardAndCurrent() (standard, current *pool) {
	d.pools.mu.Lock()
	defer d.pools.mu.Unlock()
	if d.pools.standard == nil {
		d.pools.standard = d.addPool(0)
	}
	if d.pools.current == nil {
		d.pools.current = d.pools.standard
	}
	return d.pools.standard, d.pools.current
}

func (d *device) allPools() []*pool {
	d.pools.mu.Lock()
	defer d.pools.mu.Unlock()
	return slices.Clone(d.pools.all)
}

func (p *pool) add(current, high cu.CUmemPool_attribute, size uint64) {
	p.values[current] += size
	p.values[high] = max(p.values[high], p.values[current])
}

func (p *pool) putSpare(s *stream, b block) {
	if p.spare[s] == nil {
		p.spare[s] = map[uint64][]block{}
	}
	p.spare[s][b.size] = append(p.spare[s][b.size], b)
}

// blockSize rounds up to one of eight sizes in each doubling, so that requests of about one size reuse each other's memory.
func blockSize(size uint64) uint64 {
	return roundUp(size, max(uint64(1)<<bits.Len64(size)/16, allocationAlign))
}

func (p *pool) reuse(s *stream, size uint64) (block, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, owner := range []*stream{s, nil} {
		if list := p.spare[owner][size]; len(list) > 0 {
			p.spare[owner][size] = list[:len(list)-1]
			return list[len(list)-1], true
		}
	}
	return block{}, false
}

func (p *pool) hasRoomFor(size uint64) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.limit == 0 || fits(p.values[reserved], size, p.limit)
}

func (t *Thread) allocateFrom(p *pool, s *stream, ptr *cu.CUdeviceptr, size uint64) (result cu.CUresult) {
	if p.host != nil {
		return p.allocateOnHost(s.context.device, ptr, size)
	}
	if size > p.heap.device.Memory {
		return cu.CUDA_ERROR_OUT_OF_MEMORY
	}
	b, reused := p.reuse(s, blockSize(size))
	if !reused {
		if b.size = blockSize(size); !p.hasRoomFor(b.size) {
			t.reclaim(p.heap.device)
			b.size = roundUp(size, allocationAlign)
		}
		if result = cu.CUDA_ERROR_OUT_OF_MEMORY; p.hasRoomFor(b.size) {
			b.start, b.chunk, result = t.allocateOrReclaim(p.heap, b.size)
		}
		if result == cu.CUDA_ERROR_OUT_OF_MEMORY && b.size > roundUp(size, allocationAlign) {
			b.size = roundUp(size, allocationAlign)
			b.start, b.chunk, result = t.allocate(p.heap, b.size)
		}
		if result != 0 {
			return result
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.add(used, usedHigh, size); !reused {
		p.add(reserved, reservedHigh, b.size)
	}
	addRegion(&region{start: b.start, size: size, kind: pooled, device: p.heap.device, chunk: b.chunk, pool: p, blockSize: b.size})
	*ptr = cu.CUdeviceptr(b.start)
	return 0
}

// freePooled frees in a stream's order, or at once if there is no stream.
func (t *Thread) freePooled(r *region, s *stream) cu.CUresult {
	if r.pool.host != nil {
		return t.freeOnHost(r, s)
	}
	if !removeRegion(r) {
		return cu.CUDA_ERROR_INVALID_VALUE
	}
	b, p := block{start: r.start, size: r.blockSize, chunk: r.chunk}, r.pool
	if s != nil {
		b.freed = s.context.device.server.progress.clock.Add(1)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.values[used] -= r.size
	p.putSpare(s, b)
	if s == nil {
		return t.trim(p, p.threshold())
	}
	return 0
}

func (p *pool) threshold() uint64 {
	if p.destroyed {
		return 0
	}
	return p.values[cu.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD]
}

// trim frees a locked pool's memory that no stream is using, as long as it keeps at least keep bytes.
func (t *Thread) trim(p *pool, keep uint64) (result cu.CUresult) {
	for size, list := range p.spare[nil] {
		for ; len(list) > 0 && p.values[reserved]-size >= keep; list = list[:len(list)-1] {
			b := list[len(list)-1]
			p.values[reserved] -= size
			result = cmp.Or(result, t.release(b.chunk, b.start, size))
		}
		if p.spare[nil][size] = list; len(list) == 0 {
			delete(p.spare[nil], size)
		}
	}
	return result
}

// poolsCompleted hands what s, or all of c, freed up to the given clock over to every stream.
func (t *Thread) poolsCompleted(c *context, s *stream, clock uint64) {
	if !poolsInUse.Load() {
		return
	}
	for _, d := range world.devices {
		for _, p := range d.allPools() {
			p.mu.Lock()
			for owner := range p.spare {
				if owner != nil && covers(c, s, owner) {
					p.handOver(owner, clock)
				}
			}
			_ = t.trim(p, p.threshold()) // a failure comes back as a late error
			p.mu.Unlock()
		}
	}
}

func (p *pool) handOver(owner *stream, clock uint64) {
	bySize, later := p.spare[owner], false
	for size, list := range bySize {
		for ; len(list) > 0 && list[0].freed <= clock; list = list[1:] {
			p.putSpare(nil, list[0])
		}
		bySize[size], later = list, later || len(list) > 0
	}
	if !later {
		delete(p.spare, owner)
	}
}

// reclaim frees all that a device's contexts and pools hold and do not use, and reports whether there was any.
func (t *Thread) reclaim(d *device) (found bool) {
	for key := range openContexts.Range {
		if c := key.(*context); c.device == d {
			if l := c.life.Load(); l != nil && t.dropSpare(l.heap) {
				found = true
			}
		}
	}
	for _, p := range d.allPools() {
		p.mu.Lock()
		before, waiting := p.values[reserved], map[*context]bool{}
		for s := range p.spare {
			if s != nil && s.context.device.server.captures.Load() == 0 {
				waiting[s.context] = true
			}
		}
		p.mu.Unlock()
		for c := range waiting {
			_ = t.within(c).CuCtxSynchronize() // a fault is sticky, so the allocation will report it
		}
		p.mu.Lock()
		_ = t.trim(p, 0)
		found = found || p.values[reserved] < before
		p.mu.Unlock()
	}
	return found
}

func (t *Thread) allocateOrReclaim(h *heap, size uint64) (uint64, *chunk, cu.CUresult) {
	start, k, result := t.allocate(h, size)
	if result == cu.CUDA_ERROR_OUT_OF_MEMORY && t.reclaim(h.device) {
		return t.allocate(h, size)
	}
	return start, k, result
}
