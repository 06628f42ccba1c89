package driver

import (
	"cmp"
	"sync"

	"golang.org/x/sys/unix"

	"rcuda/client/extent"
	"rcuda/proto/abi"
	"rcuda/proto/abi/cu"
)

// Page-locked memory is ordinary memory here. Asynchronous copies do not wait for it, and it is shared with a server
// (share.go) once there is a sign that kernels will use it.

// Its addresses come from a range that servers can have too.
const (
	firstHostAddress = 0x4800_0000_0000
	hostAddressBytes = 1 << 42
	pageBytes        = 4096
)

var hostAddresses = struct {
	sync.Mutex
	extent.Free
}{Free: extent.NewFree()}

func init() { hostAddresses.Add(firstHostAddress, hostAddressBytes, 0) }

// takeHostAddresses reserves whole pages in this process.
func takeHostAddresses(size uint64) (uint64, cu.CUresult) {
	hostAddresses.Lock()
	defer hostAddresses.Unlock()
	for range windowTrials {
		start, _, ok := hostAddresses.Take(roundUp(min(size, 2*hostAddressBytes), pageBytes))
		if !ok {
			break
		}
		if claim(start, size) {
			return start, 0
		}
	}
	return 0, cu.CUDA_ERROR_OUT_OF_MEMORY
}

func returnHostAddresses(start, size uint64) {
	unclaim(start, size)
	hostAddresses.Lock()
	defer hostAddresses.Unlock()
	hostAddresses.Add(start, roundUp(size, pageBytes), 0)
}

// remap replaces reserved pages with fresh ones that are usable, or inaccessible again.
func remap(start, size uint64, protection int) cu.CUresult {
	flags := unix.MAP_PRIVATE | unix.MAP_ANONYMOUS | unix.MAP_FIXED
	if _, err := unix.MmapPtr(-1, 0, abi.Pointer(uintptr(start)), uintptr(size), protection, flags); err != nil {
		return cu.CUDA_ERROR_OUT_OF_MEMORY
	}
	return 0
}

const readWrite = unix.PROT_READ | unix.PROT_WRITE

func allocateHost(size uint64) (uint64, cu.CUresult) {
	start, result := takeHostAddresses(size)
	if result == 0 {
		if result = remap(start, size, readWrite); result != 0 {
			returnHostAddresses(start, size)
		}
	}
	return start, result
}

func (t *Thread) CuMemAllocHost_v2(p *uintptr, size uint64) cu.CUresult {
	return t.CuMemHostAlloc(p, size, 0)
}

func (t *Thread) CuMemHostAlloc(p *uintptr, size uint64, flags uint32) cu.CUresult {
	const known = cu.CU_MEMHOSTALLOC_PORTABLE | cu.CU_MEMHOSTALLOC_DEVICEMAP | cu.CU_MEMHOSTALLOC_WRITECOMBINED
	c, result := t.context()
	if result = cmp.Or(result, invalidIf(p == nil || flags&^known != 0)); result != 0 || size == 0 {
		return give(p, 0, result)
	}
	start, result := allocateHost(size)
	if result != 0 {
		return result
	}
	r := &region{start: start, size: size, kind: pinned, device: c.device, context: c.home(), flags: flags}
	r.pin()
	if addRegion(r); flags&cu.CU_MEMHOSTALLOC_DEVICEMAP != 0 || sessions.config.SharePinned {
		r.shared()
	}
	*p = uintptr(start)
	return 0
}

func (t *Thread) CuMemHostRegister_v2(p uintptr, size uint64, flags uint32) cu.CUresult {
	const known = cu.CU_MEMHOSTREGISTER_PORTABLE | cu.CU_MEMHOSTREGISTER_DEVICEMAP | cu.CU_MEMHOSTREGISTER_IOMEMORY |
		cu.CU_MEMHOSTREGISTER_READ_ONLY
	c, result := t.context()
	start := uint64(p)
	if result = cmp.Or(result, invalidIf(p == 0 || size == 0 || start+size < start || flags&^known != 0 || isReserved(start))); result != 0 {
		return result
	}
	if flags&cu.CU_MEMHOSTREGISTER_IOMEMORY != 0 {
		return Refuse("cuMemHostRegister of I/O memory", "a remote GPU cannot reach this machine's PCIe devices")
	}
	r := &region{start: start, size: size, kind: registered, device: c.device, context: c.home(), flags: flags}
	if !addRegion(r) {
		return cu.CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED
	}
	r.pin()
	if noteRegistered(r); sessions.config.SharePinned {
		r.shared()
	}
	return 0
}

// releaseHost forgets host memory, once nothing is on its way to it or from it.
func (t *Thread) releaseHost(p uintptr, kind regionKind, unknown cu.CUresult) cu.CUresult {
	r := regionAt(uint64(p))
	if r == nil || r.kind != kind || r.start != uint64(p) {
		return cmp.Or(initialised(), unknown)
	}
	if r.contended() || r.share.Load() != nil {
		if result := t.synchronizeAll(); result != 0 {
			return result
		}
	}
	if !removeRegion(r) {
		return unknown
	}
	return t.dispose(r)
}

// dispose frees what a region that has been removed holds on the host.
func (t *Thread) dispose(r *region) cu.CUresult {
	result := t.unshare(r)
	if r.kind >= pinned {
		r.unpin()
	}
	switch {
	case r.kind == pinned || r.kind == managed && r.chunk == nil:
		returnHostAddresses(r.start, r.size)
	case r.kind == managed:
		result = cmp.Or(result, remap(r.start, r.size, unix.PROT_NONE))
	}
	return result
}

// synchronizeAll waits for the contexts that owe this process a download, a callback or changes to shared memory.
func (t *Thread) synchronizeAll() (result cu.CUresult) {
	openContexts.Range(func(key, _ any) bool {
		if c := key.(*context); c.device.server.undelivered.Load() > 0 {
			result = cmp.Or(result, t.within(c).CuCtxSynchronize())
		}
		return true
	})
	return result
}

func (t *Thread) CuMemFreeHost(p uintptr) cu.CUresult {
	if p == 0 {
		return initialised()
	}
	return t.releaseHost(p, pinned, cu.CUDA_ERROR_INVALID_VALUE)
}

func (t *Thread) CuMemHostUnregister(p uintptr) cu.CUresult {
	return t.releaseHost(p, registered, cmp.Or(invalidIf(p == 0), cu.CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED))
}

func (t *Thread) CuMemHostGetFlags(flags *uint32, p uintptr) cu.CUresult {
	r := regionAt(uint64(p))
	if _, result := t.context(); result != 0 || r == nil || r.kind < pinned {
		return cmp.Or(result, cu.CUDA_ERROR_INVALID_VALUE)
	}
	// With unified addressing, all page-locked memory is mapped.
	return give(flags, r.flags|cu.CU_MEMHOSTALLOC_DEVICEMAP, 0)
}

func (t *Thread) CuMemHostGetDevicePointer_v2(ptr *cu.CUdeviceptr, p uintptr, flags uint32) cu.CUresult {
	r := regionAt(uint64(p))
	c, result := t.context()
	if result = cmp.Or(result, invalidIf(ptr == nil || flags != 0 || r == nil || !r.onHost())); result != 0 {
		return result
	}
	w, result := t.twinOf(r.shared(), c)
	if result == 0 {
		*ptr = w.deviceAddress(uint64(p))
	}
	return result
}
