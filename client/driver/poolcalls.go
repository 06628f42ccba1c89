package driver

import (
	"cmp"
	"runtime"
	"slices"
	"unsafe"

	"rcuda/proto/abi"
	"rcuda/proto/abi/cu"
	"rcuda/proto/handle"
)

// withPool calls do with the pool behind h, locked.
func withPool(h cu.CUmemoryPool, do func(*pool) cu.CUresult) cu.CUresult {
	p, result := stateOf[pool](handle.Pool, h)
	if result != 0 {
		return result
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return do(p)
}

// poolPlace is where a pool's memory is, and of what kind.
type poolPlace struct {
	where cu.CUmemLocation
	kind  cu.CUmemAllocationType
}

// findPlace checks a place. The device is nil unless the memory is a device's own.
func findPlace(where *cu.CUmemLocation, kind cu.CUmemAllocationType) (poolPlace, *device, cu.CUresult) {
	isManaged := kind == cu.CU_MEM_ALLOCATION_TYPE_MANAGED
	if where == nil || where.Type == cu.CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT || !isManaged && kind != cu.CU_MEM_ALLOCATION_TYPE_PINNED {
		return poolPlace{}, nil, cmp.Or(initialised(), cu.CUDA_ERROR_INVALID_VALUE)
	}
	if isManaged && where.Type == cu.CU_MEM_LOCATION_TYPE_NONE {
		return poolPlace{kind: kind}, nil, initialised()
	}
	place := poolPlace{*where, kind}
	result := cmp.Or(initialised(), checkLocation(&place.where))
	if result != 0 || isManaged || where.Type != cu.CU_MEM_LOCATION_TYPE_DEVICE {
		return place, nil, result
	}
	return place, world.devices[where.Id], 0
}

func (t *Thread) CuMemAllocAsync(ptr *cu.CUdeviceptr, size uint64, h cu.CUstream) cu.CUresult {
	s, result := t.workStream(h)
	if result != 0 {
		return result
	}
	_, p := s.context.device.standardAndCurrent()
	return t.CuMemAllocFromPoolAsync(ptr, size, p.handle, h)
}

func (t *Thread) CuMemAllocFromPoolAsync(ptr *cu.CUdeviceptr, size uint64, from cu.CUmemoryPool, h cu.CUstream) cu.CUresult {
	s, result := t.workStream(h)
	p, found := stateOf[pool](handle.Pool, from)
	if result = cmp.Or(result, found, invalidIf(ptr == nil)); result != 0 || size == 0 {
		return give(ptr, 0, result)
	}
	if !s.capturing() {
		return t.allocateFrom(p, s, ptr, size)
	}
	if p.host != nil || p.heap.device.server != s.context.device.server {
		return Refuse("capturing an allocation from a pool of host memory, or on another server", "a graph allocates on its own server's GPUs")
	}
	if peers := p.heap.peerAccess(); len(peers) > 0 || p.heap.device != s.context.device {
		return t.captureAllocation(s, ptr, size, p.heap.device, peers)
	}
	result = t.orReclaim(s.context.device, func() cu.CUresult { return t.within(s.context).CuMemAllocAsync(ptr, size, s.handle) })
	if result != 0 {
		return result
	}
	return addGraphMemory(s.context.device, *ptr, size)
}

// peerAccess lists what other devices may do with a heap's memory.
func (h *heap) peerAccess() (list []cu.CUmemAccessDesc) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, d := range world.devices {
		if flags, granted := h.access[d]; granted && d != h.device {
			list = append(list, cu.CUmemAccessDesc{Location: d.location(), Flags: flags})
		}
	}
	return list
}

// captureAllocation adds the node itself, for a pool that is not like the default one from which the server would allocate.
func (t *Thread) captureAllocation(s *stream, ptr *cu.CUdeviceptr, size uint64, d *device, peers []cu.CUmemAccessDesc) cu.CUresult {
	params := general(cu.CU_GRAPH_NODE_TYPE_MEM_ALLOC, &cu.CUDA_MEM_ALLOC_NODE_PARAMS{
		PoolProps: cu.CUmemPoolProps{AllocType: cu.CU_MEM_ALLOCATION_TYPE_PINNED, Location: d.location()},
		Bytesize:  size, AccessDescCount: uint64(len(peers)),
	})
	params.Alloc().AccessDescs = unsafe.SliceData(peers)
	defer runtime.KeepAlive(peers) // a union hides it from the collector
	var node cu.CUgraphNode
	end, result := t.captureEnd(s)
	if result == 0 {
		result = t.CuGraphAddNode_v2(&node, end.graph, unsafe.SliceData(end.nodes), end.edges, uint64(len(end.nodes)), params)
	}
	if result == 0 {
		result = t.within(s.context).CuStreamUpdateCaptureDependencies_v2(s.handle, &node, nil, 1, uint32(cu.CU_STREAM_SET_CAPTURE_DEPENDENCIES))
	}
	return give(ptr, params.Alloc().Dptr, result)
}

func (t *Thread) CuMemFreeAsync(ptr cu.CUdeviceptr, h cu.CUstream) cu.CUresult {
	s, result := t.workStream(h)
	r := regionAt(uint64(ptr))
	switch {
	case result != 0 || ptr == 0:
		return result
	case r != nil && r.kind == inGraph:
		return t.within(s.context).CuMemFreeAsync(ptr, s.handle)
	case r == nil || r.start != uint64(ptr) || s.capturing():
		return cu.CUDA_ERROR_INVALID_VALUE
	case r.pool != nil:
		return t.freePooled(r, s)
	}
	return cmp.Or(t.within(s.context).rcSettle(), t.CuMemFree_v2(ptr))
}

func (t *Thread) CuMemPoolCreate(h *cu.CUmemoryPool, props *cu.CUmemPoolProps) cu.CUresult {
	if h == nil || props == nil {
		return cmp.Or(initialised(), cu.CUDA_ERROR_INVALID_VALUE)
	}
	place, d, result := findPlace(&props.Location, props.AllocType)
	exported, decompressible := props.HandleTypes != cu.CU_MEM_HANDLE_TYPE_NONE, props.Usage == cu.CU_MEM_POOL_CREATE_USAGE_HW_DECOMPRESS
	switch {
	case result != 0:
		return result
	case props.Usage != 0 && !decompressible || exported && place.where.Type == cu.CU_MEM_LOCATION_TYPE_HOST:
		return cu.CUDA_ERROR_INVALID_VALUE
	case exported:
		return Refuse("a pool that can be exported", "its handles would be the server's")
	case decompressible && (d == nil || !d.canDecompress()):
		return Refuse("a pool for hardware decompression", "it needs the memory of a card that has the engine")
	case d == nil:
		*h = place.newPool(props.MaxSize).handle
		return 0
	}
	d.pools.mu.Lock()
	defer d.pools.mu.Unlock()
	p := d.addPool(props.MaxSize)
	p.heap.decompressible, *h = decompressible, p.handle
	return 0
}

// CuMemPoolDestroy leaves what is still allocated or being freed to be released when it is free.
func (t *Thread) CuMemPoolDestroy(h cu.CUmemoryPool) cu.CUresult {
	return withPool(h, func(p *pool) cu.CUresult {
		if p.host != nil {
			return p.destroyOnHost()
		}
		pools := &p.heap.device.pools
		pools.mu.Lock()
		defer pools.mu.Unlock()
		if p == pools.standard {
			return cu.CUDA_ERROR_INVALID_VALUE
		}
		if p == pools.current {
			pools.current = nil
		}
		drop(handle.ID(h))
		p.destroyed = true
		result := t.trim(p, 0)
		if p.values[reserved] == 0 {
			pools.all = slices.DeleteFunc(pools.all, func(other *pool) bool { return other == p })
		}
		return result
	})
}

func (t *Thread) CuMemPoolTrimTo(h cu.CUmemoryPool, keep uint64) cu.CUresult {
	return withPool(h, func(p *pool) cu.CUresult { return t.trim(p, keep) })
}

// attributeBytes is the program's variable for a pool's attribute, or nil if there is no such attribute.
func attributeBytes(attribute cu.CUmemPool_attribute, value uintptr) []byte {
	switch {
	case attribute == 0 || attribute > usedHigh:
		return nil
	case attribute < cu.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD:
		return abi.Bytes(value, 4)
	}
	return abi.Bytes(value, 8)
}

func (t *Thread) CuMemPoolGetAttribute(h cu.CUmemoryPool, attribute cu.CUmemPool_attribute, value uintptr) cu.CUresult {
	return withPool(h, func(p *pool) cu.CUresult {
		return invalidIf(copy(attributeBytes(attribute, value), abi.BytesOf(new(p.values[attribute]))) == 0)
	})
}

func (t *Thread) CuMemPoolSetAttribute(h cu.CUmemoryPool, attribute cu.CUmemPool_attribute, value uintptr) cu.CUresult {
	return withPool(h, func(p *pool) cu.CUresult {
		var v uint64
		mark := attribute == usedHigh || attribute == reservedHigh
		if copy(abi.BytesOf(&v), attributeBytes(attribute, value)) == 0 || attribute == used || attribute == reserved || mark && v != 0 {
			return cu.CUDA_ERROR_INVALID_VALUE
		}
		if mark {
			v = p.values[attribute-1] // a mark that is reset starts from the current amount
		}
		p.values[attribute] = v
		return 0
	})
}

func (t *Thread) CuMemPoolSetAccess(h cu.CUmemoryPool, list *cu.CUmemAccessDesc, count uint64) cu.CUresult {
	return withPool(h, func(p *pool) cu.CUresult {
		p.heap.mu.Lock()
		defer p.heap.mu.Unlock()
		result := invalidIf(list == nil && count > 0)
		for _, desc := range abi.Slice(list, count) {
			if result == 0 {
				result = t.setPoolAccess(p, &desc)
			}
		}
		return result
	})
}

func (t *Thread) setPoolAccess(p *pool, desc *cu.CUmemAccessDesc) cu.CUresult {
	if p.host != nil && isHost(&desc.Location) {
		return invalidIf(desc.Flags != fullAccess)
	}
	h := p.heap
	d, result := findDevice(cu.CUdevice(desc.Location.Id))
	none := desc.Flags == cu.CU_MEM_ACCESS_FLAGS_PROT_NONE
	known := none || desc.Flags == cu.CU_MEM_ACCESS_FLAGS_PROT_READ || desc.Flags == fullAccess
	if result = cmp.Or(invalidIf(!known || desc.Location.Type != cu.CU_MEM_LOCATION_TYPE_DEVICE), result); result != 0 {
		return result
	}
	if p.host != nil {
		return t.grant(h, d, desc.Flags, blocking)
	}
	if d == h.device {
		return invalidIf(desc.Flags != fullAccess)
	}
	var can int32
	if result := t.CuDeviceCanAccessPeer(&can, d.ordinal, h.device.ordinal); result != 0 || can == 0 && !none {
		return cmp.Or(result, cu.CUDA_ERROR_INVALID_DEVICE)
	}
	return t.grant(h, d, desc.Flags, blocking)
}

func (t *Thread) CuMemPoolGetAccess(flags *cu.CUmemAccess_flags, h cu.CUmemoryPool, where *cu.CUmemLocation) cu.CUresult {
	return withPool(h, func(p *pool) cu.CUresult {
		if where != nil && p.host != nil && isHost(where) {
			return give(flags, fullAccess, 0)
		}
		if where == nil || where.Type != cu.CU_MEM_LOCATION_TYPE_DEVICE {
			return give(flags, cu.CU_MEM_ACCESS_FLAGS_PROT_NONE, invalidIf(where == nil || where.Type == cu.CU_MEM_LOCATION_TYPE_INVALID))
		}
		p.heap.mu.Lock()
		defer p.heap.mu.Unlock()
		return query(flags, cu.CUdevice(where.Id), func(d *device) cu.CUmemAccess_flags { return p.heap.access[d] })
	})
}

func (t *Thread) CuDeviceGetDefaultMemPool(h *cu.CUmemoryPool, dev cu.CUdevice) cu.CUresult {
	return query(h, dev, func(d *device) cu.CUmemoryPool { p, _ := d.standardAndCurrent(); return p.handle })
}

func (t *Thread) CuDeviceGetMemPool(h *cu.CUmemoryPool, dev cu.CUdevice) cu.CUresult {
	return query(h, dev, func(d *device) cu.CUmemoryPool { _, p := d.standardAndCurrent(); return p.handle })
}

func (t *Thread) CuDeviceSetMemPool(dev cu.CUdevice, h cu.CUmemoryPool) cu.CUresult {
	d, result := findDevice(dev)
	p, found := stateOf[pool](handle.Pool, h)
	if result = cmp.Or(result, found); result != 0 || p.host != nil || p.heap.device != d {
		return cmp.Or(result, cu.CUDA_ERROR_INVALID_VALUE)
	}
	d.pools.mu.Lock()
	defer d.pools.mu.Unlock()
	d.pools.current = p
	return 0
}

// poolsAt returns a place's default pool and its current one.
func poolsAt(where *cu.CUmemLocation, kind cu.CUmemAllocationType) (standard, current cu.CUmemoryPool, result cu.CUresult) {
	place, d, result := findPlace(where, kind)
	if result != 0 {
		return 0, 0, result
	}
	get := place.standardAndCurrent
	if d != nil {
		get = d.standardAndCurrent
	}
	a, b := get()
	return a.handle, b.handle, 0
}

func (t *Thread) CuMemGetDefaultMemPool(h *cu.CUmemoryPool, where *cu.CUmemLocation, kind cu.CUmemAllocationType) cu.CUresult {
	standard, _, result := poolsAt(where, kind)
	return give(h, standard, result)
}

func (t *Thread) CuMemGetMemPool(h *cu.CUmemoryPool, where *cu.CUmemLocation, kind cu.CUmemAllocationType) cu.CUresult {
	_, current, result := poolsAt(where, kind)
	return give(h, current, result)
}

func (t *Thread) CuMemSetMemPool(where *cu.CUmemLocation, kind cu.CUmemAllocationType, h cu.CUmemoryPool) cu.CUresult {
	place, d, result := findPlace(where, kind)
	if d != nil {
		return t.CuDeviceSetMemPool(d.ordinal, h)
	}
	p, found := stateOf[pool](handle.Pool, h)
	if result = cmp.Or(result, found); result != 0 || p.host == nil || *p.host != place {
		return cmp.Or(result, cu.CUDA_ERROR_INVALID_VALUE)
	}
	place.makeCurrent(p)
	return 0
}
