package driver

import (
	"cmp"
	"math/bits"

	"rcuda/proto/abi"
	"rcuda/proto/abi/cu"
)

func (t *Thread) CuMemAlloc_v2(ptr *cu.CUdeviceptr, size uint64) cu.CUresult {
	c, l, result := t.alive()
	if result = cmp.Or(result, invalidIf(ptr == nil || size == 0)); result == 0 {
		result = t.checkUnsafeCall()
	}
	if result != 0 {
		return result
	}
	start, k, result := t.allocateOrReclaim(l.heap, size)
	if result == 0 {
		addRegion(&region{start: start, size: size, kind: allocated, device: c.device, context: c.home(), chunk: k})
		*ptr = cu.CUdeviceptr(start)
	}
	return result
}

func (t *Thread) CuMemFree_v2(ptr cu.CUdeviceptr) cu.CUresult {
	if result := initialised(); result != 0 || ptr == 0 {
		return result
	}
	r := regionAt(uint64(ptr))
	if r == nil || r.start != uint64(ptr) {
		return cu.CUDA_ERROR_INVALID_VALUE
	}
	if result := t.checkUnsafeCall(); result != 0 {
		return result
	}
	switch {
	case r.kind == inGraph:
		return t.on(r.device.server).CuMemFree_v2(ptr)
	case r.pool != nil:
		return t.freePooled(r, nil)
	case r.kind != allocated && (r.kind != managed || r.context == nil):
		return cu.CUDA_ERROR_INVALID_VALUE
	}
	if result := r.context.failure(); result != 0 || !removeRegion(r) {
		return cmp.Or(result, cu.CUDA_ERROR_INVALID_VALUE)
	}
	if putOffWhileCapturing(r) {
		return 0
	}
	return t.free(r)
}

// free waits for the work that may be using a removed region, and frees it.
func (t *Thread) free(r *region) cu.CUresult {
	var result cu.CUresult
	late := t.insist(func() cu.CUresult { result = t.within(r.context).rcSettle(); return result })
	size := r.size
	if r.kind == managed {
		result, size = cmp.Or(result, t.synchronizeAll(), t.dispose(r)), roundUp(size, pageBytes)
	}
	if result == 0 && r.chunk != nil {
		t.settlePeers(r.chunk.heap)
		result = t.release(r.chunk, r.start, size)
	}
	return cmp.Or(late, result)
}

// freeAll frees the memory of a context that is about to go, and whose work is over or has faulted.
func (t *Thread) freeAll(c *context, l *life) {
	s := c.device.server
	s.dropHooks(func(_ uint32, h *hook) bool { return h.context == c })
	t.finishCaptures(func(other *capture) bool { return other.origin.context == c })
	t.completed(c, nil, ^uint64(0))
	for _, r := range regionsOf(c) {
		if removeRegion(r) {
			_ = t.dispose(r) // the server frees its part with the context
		}
	}
	s.forgetTwinsOf(c)
	how := queued
	if c.failure() != 0 || t.Fault() != 0 {
		how = blocking // the memory belongs to no context, so freeing it can still work
	}
	t.empty(l.heap, how)
	t.empty(l.managed, how)
}

// CuMemGetInfo_v2 does not count as used what the program has freed, since it may be looking for leaks.
func (t *Thread) CuMemGetInfo_v2(free, total *uint64) cu.CUresult {
	if _, l, result := t.alive(); result == 0 {
		t.dropSpare(l.heap)
	}
	return t.remote.CuMemGetInfo_v2(free, total)
}

func (t *Thread) CuMemAllocPitch_v2(ptr *cu.CUdeviceptr, pitch *uint64, width, height uint64, elementSize uint32) cu.CUresult {
	_, result := t.context()
	if result = cmp.Or(result, invalidIf(pitch == nil || elementSize != 4 && elementSize != 8 && elementSize != 16)); result != 0 {
		return result
	}
	row := roundUp(width, allocationAlign)
	over, size := bits.Mul64(row, height)
	if over != 0 || row < width {
		return cu.CUDA_ERROR_OUT_OF_MEMORY
	}
	return give(pitch, row, t.CuMemAlloc_v2(ptr, size))
}

func (t *Thread) CuMemGetAddressRange_v2(base *cu.CUdeviceptr, size *uint64, ptr cu.CUdeviceptr) cu.CUresult {
	if _, result := t.context(); result != 0 {
		return result
	}
	r := regionAt(uint64(ptr))
	if r == nil {
		return cu.CUDA_ERROR_NOT_FOUND
	}
	abi.Put(base, cu.CUdeviceptr(r.start))
	abi.Put(size, r.size)
	return 0
}
