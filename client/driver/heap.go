package driver

import (
	"cmp"
	"sync"

	"rcuda/client/extent"
	"rcuda/proto/abi/cu"
)

// allocationAlign is what NVIDIA's allocator gives in practice, and enough for a texture.
const allocationAlign = 512

// heap is memory on a device. A large allocation has a chunk to itself; small ones share chunks, and so mostly cost no
// round trip.
type heap struct {
	device         *device
	decompressible bool // the device's decompression engine can use it
	keepsSpare     bool // it has no pool above it to keep freed memory

	mu     sync.Mutex
	free   extent.Free // in shared chunks, grouped by their start
	chunks map[uint64]*chunk
	spare  *chunk // shared and empty: a loop that allocates and frees would otherwise wait for a new one each time
	access map[*device]cu.CUmemAccess_flags
	peers  []*context // that have enabled peer access to the heap's context
}

// chunk is a mapping on the server.
type chunk struct {
	start, size, window uint64
	heap                *heap
	shared              bool
}

const fullAccess = cu.CU_MEM_ACCESS_FLAGS_PROT_READWRITE

func newHeap(d *device) *heap {
	return &heap{device: d, free: extent.NewFree(), chunks: map[uint64]*chunk{}, access: map[*device]cu.CUmemAccess_flags{d: fullAccess}}
}

func (t *Thread) setAccess(k *chunk, to *device, flags cu.CUmemAccess_flags, how class) cu.CUresult {
	return t.on(to.server).as(how).CuMemSetAccess(cu.CUdeviceptr(k.start), k.size, &cu.CUmemAccessDesc{Location: to.location(), Flags: flags}, 1)
}

// grant sets what a device may do with a heap's memory, present and future. The heap is locked.
func (t *Thread) grant(h *heap, to *device, flags cu.CUmemAccess_flags, how class) cu.CUresult {
	if h.access[to] == flags {
		return 0
	}
	for _, k := range h.chunks {
		if result := t.setAccess(k, to, flags, how); result != 0 {
			return result
		}
	}
	if h.access[to] = flags; flags == cu.CU_MEM_ACCESS_FLAGS_PROT_NONE {
		delete(h.access, to)
	}
	return 0
}

func (t *Thread) newChunk(h *heap, size uint64) (*chunk, cu.CUresult) {
	d, k := h.device, &chunk{size: size, heap: h}
	r := t.on(d.server)
	var memory cu.CUmemGenericAllocationHandle
	prop := cu.CUmemAllocationProp{Type: cu.CU_MEM_ALLOCATION_TYPE_PINNED, Location: d.location()}
	if h.decompressible {
		prop.AllocFlags.Usage = cu.CU_MEM_CREATE_USAGE_HW_DECOMPRESS
	}
	// Finding addresses may take a new window, which then shares the round trip.
	var placed cu.CUresult
	result := r.meanwhile(func() { k.start, k.window, placed = t.takeAddresses(d.server, size) }).CuMemCreate(&memory, size, &prop, 0)
	if result != 0 {
		if k.start != 0 {
			d.server.returnAddresses(k.start, size, k.window)
		}
		return nil, result
	}
	// The mapping alone then holds the memory, so unmapping frees it.
	defer r.CuMemRelease(memory)
	if placed != 0 {
		return nil, placed
	}
	result = r.as(queued).CuMemMap(cu.CUdeviceptr(k.start), size, 0, memory, 0)
	for user, flags := range h.access {
		result = cmp.Or(result, t.setAccess(k, user, flags, queued))
	}
	h.chunks[k.start] = k
	return k, result
}

// allocate returns size bytes, aligned to any power of two up to a page that all of the heap's sizes are multiples of.
func (t *Thread) allocate(h *heap, size uint64) (uint64, *chunk, cu.CUresult) {
	unit := h.device.Granularity
	if unit == 0 {
		return 0, nil, Refuse("allocating device memory", "the card or its driver lacks CUDA's virtual memory API")
	}
	if size > h.device.Memory {
		return 0, nil, cu.CUDA_ERROR_OUT_OF_MEMORY
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if size = roundUp(size, allocationAlign); size > unit/2 {
		k, result := t.newChunk(h, roundUp(size, unit))
		if result != 0 {
			return 0, nil, result
		}
		return k.start, k, 0
	}
	for {
		if start, group, ok := h.free.Take(size); ok {
			k := h.chunks[group]
			if k == h.spare {
				h.spare = nil
			}
			return start, k, 0
		}
		k, result := t.newChunk(h, unit)
		if result != 0 {
			return 0, nil, result
		}
		k.shared = true
		h.free.Add(k.start, k.size, k.start)
	}
}

// release frees an allocation that no work is using, or will be once the queue gets here.
func (t *Thread) release(k *chunk, start, size uint64) cu.CUresult {
	h := k.heap
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.chunks[k.start] != k || k.shared && h.free.Add(start, roundUp(size, allocationAlign), k.start) < k.size {
		return 0
	}
	if k.shared && h.keepsSpare && h.spare == nil {
		h.spare = k
		return 0
	}
	return t.unmap(k, queued)
}

// dropSpare frees the heap's empty chunk, and reports whether it had one.
func (t *Thread) dropSpare(h *heap) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.spare != nil && t.unmap(h.spare, queued) == 0
}

func (t *Thread) unmap(k *chunk, how class) cu.CUresult {
	h := k.heap
	if k == h.spare {
		h.spare = nil
	}
	delete(h.chunks, k.start)
	h.free.Drop(k.start)
	result := t.on(h.device.server).as(how).CuMemUnmap(cu.CUdeviceptr(k.start), k.size)
	if result == 0 {
		h.device.server.returnAddresses(k.start, k.size, k.window)
	}
	return result
}

// empty frees all of a heap.
func (t *Thread) empty(h *heap, how class) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, k := range h.chunks {
		_ = t.unmap(k, how) // if it fails, the addresses are just not used again
	}
}
