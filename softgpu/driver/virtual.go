package driver

import (
	"slices"

	"golang.org/x/sys/unix"

	"rcuda/proto/abi"
	"rcuda/proto/abi/cu"
)

const granularity = 2 << 20

type reservation struct {
	span
	internal bool // an arena of ours
}

// physical is the memory from cuMemCreate. It lasts while it has a handle or a mapping.
type physical struct {
	handle            cu.CUmemGenericAllocationHandle
	dev               *device
	prop              cu.CUmemAllocationProp
	bytes             []byte
	retains, mappings int
}

func (p *physical) unref(d *Driver) {
	p.mappings--
	p.collect(d)
}

func (p *physical) collect(d *Driver) {
	if p.retains == 0 && p.mappings == 0 {
		unregister(d, p.handle)
		d.freePages(p.bytes)
		p.dev.used -= uint64(len(p.bytes))
	}
}

func (d *Driver) physical(h cu.CUmemGenericAllocationHandle) *physical {
	p := lookup[physical](d, h, cu.CUDA_ERROR_INVALID_VALUE)
	valid(p.retains > 0)
	return p
}

// located is the device that a location names.
func (d *Driver) located(l cu.CUmemLocation) *device {
	valid(l.Type >= cu.CU_MEM_LOCATION_TYPE_DEVICE && l.Type <= cu.CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT)
	d.supported(l.Type == cu.CU_MEM_LOCATION_TYPE_DEVICE, "a host location for pooled or mapped memory")
	return d.device(cu.CUdevice(l.Id))
}

func (t *Thread) CuMemGetAllocationGranularity(
	out *uint64, prop *cu.CUmemAllocationProp, option cu.CUmemAllocationGranularity_flags,
) cu.CUresult {
	return t.call(func() {
		valid(in(prop).Type == cu.CU_MEM_ALLOCATION_TYPE_PINNED && option <= cu.CU_MEM_ALLOC_GRANULARITY_RECOMMENDED)
		t.d.located(prop.Location)
		put(out, granularity)
	})
}

func (t *Thread) CuMemAddressReserve(out *cu.CUdeviceptr, size, alignment uint64, hint cu.CUdeviceptr, flags uint64) cu.CUresult {
	return t.call(func() {
		valid(out != nil && size > 0 && size%granularity == 0 && alignment&(alignment-1) == 0 && flags == 0)
		valid(uint64(hint)%uint64(unix.Getpagesize()) == 0)
		r := &reservation{span: reservePages(uint64(hint), size, max(alignment, granularity))}
		t.d.space.reservations.add(r)
		*out = cu.CUdeviceptr(r.base)
	})
}

func (t *Thread) CuMemAddressFree(ptr cu.CUdeviceptr, size uint64) cu.CUresult {
	return t.call(func() {
		r := t.d.space.reservations.find(uint64(ptr))
		valid(r != nil && !r.internal && r.span == span{uint64(ptr), size} && !t.d.space.allocations.overlaps(r.span))
		t.d.space.reservations.remove(r)
		unmapPages(r.span)
	})
}

func (t *Thread) CuMemCreate(out *cu.CUmemGenericAllocationHandle, size uint64, prop *cu.CUmemAllocationProp, flags uint64) cu.CUresult {
	return t.call(func() {
		valid(out != nil && size > 0 && size%granularity == 0 && flags == 0 && in(prop).Type == cu.CU_MEM_ALLOCATION_TYPE_PINNED)
		p := &physical{dev: t.d.located(prop.Location), prop: *prop, retains: 1}
		// As on a Linux card without a fabric. Allocators try for one, and then ask for a descriptor in case they export it.
		require(prop.RequestedHandleTypes&^cu.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR == 0, cu.CUDA_ERROR_NOT_SUPPORTED)
		p.prop.AllocFlags.CompressionType = 0 // a request that the driver may turn down
		p.dev.chargeFor(size, func() { p.bytes = newPages(size) })
		p.handle = register[cu.CUmemGenericAllocationHandle](t.d, p)
		*out = p.handle
	})
}

func (t *Thread) CuMemRelease(h cu.CUmemGenericAllocationHandle) cu.CUresult {
	return t.call(func() {
		p := t.d.physical(h)
		p.retains--
		p.collect(t.d)
	})
}

func (t *Thread) CuMemMap(ptr cu.CUdeviceptr, size, offset uint64, h cu.CUmemGenericAllocationHandle, flags uint64) cu.CUresult {
	return t.call(func() {
		p, r := t.d.physical(h), span{uint64(ptr), size}
		valid(size > 0 && (r.base|size)%granularity == 0 && flags == 0 && size <= uint64(len(p.bytes)))
		t.d.supported(offset == 0 && size == uint64(len(p.bytes)), "mapping part of an allocation")
		window := t.d.space.reservations.find(r.base)
		valid(window != nil && !window.internal && window.holds(r.base, size) && !t.d.space.allocations.overlaps(r))
		p.mappings++
		t.d.enter(&allocation{
			span: r, bytes: p.bytes, kind: mappedMemory, dev: p.dev, physical: p,
			access: make([]cu.CUmemAccess_flags, len(t.d.devices)),
		})
	})
}

// mappings returns the whole mappings that make up a range.
func (d *Driver) mappings(ptr cu.CUdeviceptr, size uint64) (all []*allocation) {
	valid(size > 0)
	for offset := uint64(0); offset < size; {
		a := d.allocationAt(uint64(ptr) + offset)
		valid(a != nil && a.kind == mappedMemory && a.size <= size-offset)
		all = append(all, a)
		offset += a.size
	}
	return all
}

// CuMemUnmap waits for nothing: work that still needs the memory faults.
func (t *Thread) CuMemUnmap(ptr cu.CUdeviceptr, size uint64) cu.CUresult {
	return t.call(func() {
		for _, a := range slices.Backward(t.d.mappings(ptr, size)) {
			t.d.drop(a)
		}
	})
}

// accessList checks a list of grants.
func (d *Driver) accessList(list *cu.CUmemAccessDesc, count uint64) []cu.CUmemAccessDesc {
	valid(list != nil || count == 0)
	for _, grant := range abi.Slice(list, count) {
		d.located(grant.Location)
		valid(grant.Flags <= cu.CU_MEM_ACCESS_FLAGS_PROT_READ || grant.Flags == cu.CU_MEM_ACCESS_FLAGS_PROT_READWRITE)
	}
	return abi.Slice(list, count)
}

func applyAccess(access []cu.CUmemAccess_flags, grants []cu.CUmemAccessDesc) {
	for _, grant := range grants {
		access[grant.Location.Id] = grant.Flags
	}
}

func (t *Thread) CuMemSetAccess(ptr cu.CUdeviceptr, size uint64, list *cu.CUmemAccessDesc, count uint64) cu.CUresult {
	return t.call(func() {
		valid(count > 0)
		grants := t.d.accessList(list, count)
		for _, a := range t.d.mappings(ptr, size) {
			applyAccess(a.access, grants)
		}
	})
}

func (d *Driver) mappingAt(addr uint64) *allocation {
	a := d.allocationOf(addr)
	valid(a.kind == mappedMemory)
	return a
}

func (t *Thread) CuMemGetAccess(flags *uint64, location *cu.CUmemLocation, ptr cu.CUdeviceptr) cu.CUresult {
	return t.call(func() { put(flags, uint64(t.d.mappingAt(uint64(ptr)).access[t.d.located(in(location)).ordinal])) })
}

func (t *Thread) CuMemRetainAllocationHandle(out *cu.CUmemGenericAllocationHandle, addr uintptr) cu.CUresult {
	return t.call(func() {
		p := t.d.mappingAt(uint64(addr)).physical
		put(out, p.handle)
		p.retains++
	})
}

func (t *Thread) CuMemGetAllocationPropertiesFromHandle(prop *cu.CUmemAllocationProp, h cu.CUmemGenericAllocationHandle) cu.CUresult {
	return t.call(func() { put(prop, t.d.physical(h).prop) })
}
