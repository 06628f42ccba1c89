package driver

import (
	"sync"

	"rcuda/proto/abi/cu"
	"rcuda/proto/handle"
)

// A pool of page-locked or managed memory keeps none in reserve: its allocations are pages of this process, which cost
// no round trip.

var hostPools = struct {
	sync.Mutex
	standard, current map[poolPlace]*pool
}{standard: map[poolPlace]*pool{}, current: map[poolPlace]*pool{}}

func isHost(l *cu.CUmemLocation) bool {
	return l.Type == cu.CU_MEM_LOCATION_TYPE_HOST || l.Type == cu.CU_MEM_LOCATION_TYPE_HOST_NUMA
}

func (place poolPlace) newPool(limit uint64) *pool {
	p := newPool(world.devices[0], limit)
	p.host = &place
	clear(p.heap.access)
	if place.kind == cu.CU_MEM_ALLOCATION_TYPE_MANAGED {
		for _, d := range world.devices {
			p.heap.access[d] = fullAccess
		}
	}
	return p
}

func (place poolPlace) standardAndCurrent() (standard, current *pool) {
	hostPools.Lock()
	defer hostPools.Unlock()
	if hostPools.standard[place] == nil {
		hostPools.standard[place] = place.newPool(0)
	}
	if hostPools.current[place] == nil {
		hostPools.current[place] = hostPools.standard[place]
	}
	return hostPools.standard[place], hostPools.current[place]
}

func (place poolPlace) makeCurrent(p *pool) {
	hostPools.Lock()
	defer hostPools.Unlock()
	hostPools.current[place] = p
}

func (p *pool) destroyOnHost() cu.CUresult {
	hostPools.Lock()
	defer hostPools.Unlock()
	if hostPools.standard[*p.host] == p {
		return cu.CUDA_ERROR_INVALID_VALUE
	}
	if hostPools.current[*p.host] == p {
		delete(hostPools.current, *p.host)
	}
	drop(handle.ID(p.handle))
	return 0
}

func (p *pool) allocateOnHost(d *device, ptr *cu.CUdeviceptr, size uint64) cu.CUresult {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.limit != 0 && !fits(p.values[used], size, p.limit) {
		return cu.CUDA_ERROR_OUT_OF_MEMORY
	}
	start, result := allocateHost(size)
	if result != 0 {
		return result
	}
	p.add(used, usedHigh, size)
	p.add(reserved, reservedHigh, size)
	r := &region{start: start, size: size, kind: pinned, device: d, pool: p}
	if p.host.kind == cu.CU_MEM_ALLOCATION_TYPE_MANAGED {
		r.kind = managed
	}
	if addRegion(r); r.kind == managed {
		r.shared()
	} else {
		r.pin()
	}
	*ptr = cu.CUdeviceptr(start)
	return 0
}

// freeOnHost waits for the stream, if there is one, since the pages go at once.
func (t *Thread) freeOnHost(r *region, s *stream) cu.CUresult {
	if s != nil {
		if result := t.synchronize(s); result != 0 {
			return result
		}
	}
	if !removeRegion(r) {
		return cu.CUDA_ERROR_INVALID_VALUE
	}
	p := r.pool
	p.mu.Lock()
	p.values[used] -= r.size
	p.values[reserved] -= r.size
	p.mu.Unlock()
	return t.dispose(r)
}
