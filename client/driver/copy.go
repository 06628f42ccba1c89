package driver

import (
	"cmp"
	"runtime"

	"rcuda/proto/abi"
	"rcuda/proto/abi/cu"
	"rcuda/proto/wire"
)

// side says what a function's name promises about one end of a copy.
type side uint8

const (
	either side = iota
	onDevice
)

// locate also turns an alias back into the host's address.
func (want side) locate(addr *uint64, size uint64) (*region, cu.CUresult) {
	r, result := locate(*addr, size)
	if r != nil && r.kind == alias {
		*addr = r.hostAddress(*addr)
		r = regionAt(*addr)
	}
	if r != nil && want == either {
		r.copied.Store(true)
	}
	// Page-locked memory is mapped, so it passes for device memory too.
	return r, cmp.Or(result, invalidIf(want == onDevice && r == nil))
}

// copyFlat is every copy of a plain range. A synchronous one is in the default stream, and is over when it returns as
// far as the host can tell.
func (t *Thread) copyFlat(dst uint64, dstSide side, src uint64, srcSide side, size uint64, h cu.CUstream, sync bool) cu.CUresult {
	s, result := t.workStream(h)
	if result != 0 || size == 0 {
		return result
	}
	to, toResult := dstSide.locate(&dst, size)
	from, fromResult := srcSide.locate(&src, size)
	if result = cmp.Or(toResult, fromResult); result != 0 {
		return result
	}
	switch {
	case s.viaTwins(to, from):
		return t.copyViaTwins(s, sync, func() cu.CUresult {
			dst, dstResult := t.reach(s.context, to, dst, size)
			src, srcResult := t.reach(s.context, from, src, size)
			if result := cmp.Or(dstResult, srcResult, t.beforeWork(s)); result != 0 {
				return result
			}
			return t.within(s.context).CuMemcpyAsync(dst, src, size, s.handle)
		})
	case from.onHost() && !from.isShared() && s.inUse(to):
		return t.writeTwin(s, to, dst, size, sync, func(dst cu.CUdeviceptr) cu.CUresult {
			return t.upload(s, dst, uintptr(src), from, size, sync)
		})
	case to.onHost() && from.onHost():
		return t.copyOnHost(s, sync || waitsOnHost(to, from), moveOnHost(dst, src, size))
	case from.onHost():
		if s, sync, result = t.streamFor(s, to.device, to.context, sync); result != 0 {
			return result
		}
		return t.upload(s, cu.CUdeviceptr(dst), uintptr(src), from, size, sync)
	case to.onHost():
		if s, sync, result = t.streamFor(s, from.device, from.context, sync); result != 0 {
			return result
		}
		return t.downloadFlat(s, uintptr(dst), to, cu.CUdeviceptr(src), size, sync)
	case to.device.server != from.device.server:
		return t.relay(size, func(buffer uintptr, done, n uint64) cu.CUresult {
			if result := t.copyFlat(uint64(buffer), either, src+done, either, n, h, true); result != 0 {
				return result
			}
			return t.copyFlat(dst+done, either, uint64(buffer), either, n, h, true)
		})
	}
	return t.copyOnServer(s, cu.CUdeviceptr(dst), to, cu.CUdeviceptr(src), from, size)
}

// viaTwins reports whether a copy with an end on the host has to be made by the server, to or from a twin: because a
// graph will repeat it, or because kernels use that memory too, and must find it in stream order.
func (s *stream) viaTwins(to, from *region) bool {
	if s.capturing() {
		return to.onHost() || from.onHost()
	}
	here := func(r *region) bool { return !r.onHost() && r.device == s.context.device }
	return (here(to) || s.inUse(to)) && from.isShared() || here(from) && to.isShared()
}

// inUse reports whether r is managed memory that other streams may write parts of meanwhile. A copy to it is made on the
// server, since pushing the host's changes also overwrites the bytes between them.
func (s *stream) inUse(r *region) bool {
	sv := s.context.device.server
	return r != nil && r.kind == managed && r.device.server == sv && sv.undelivered.Load() > 0
}

// writeTwin calls send with the address by which the stream finds a range that it is to write.
func (t *Thread) writeTwin(s *stream, to *region, dst, size uint64, sync bool, send func(cu.CUdeviceptr) cu.CUresult) cu.CUresult {
	return t.copyViaTwins(s, sync, func() cu.CUresult {
		dst, result := t.reach(s.context, to, dst, size)
		if result = cmp.Or(result, t.beforeWork(s)); result != 0 {
			return result
		}
		return send(dst)
	})
}

func (t *Thread) copyViaTwins(s *stream, sync bool, send func() cu.CUresult) cu.CUresult {
	result := send()
	if s.working(); result == 0 && sync {
		return t.synchronize(s)
	}
	return result
}

// waitsOnHost reports whether even an asynchronous copy between host addresses is over when it returns. CUDA says so of
// any host memory; managed memory is the device's, as far as that goes.
func waitsOnHost(to, from *region) bool {
	return to == nil || from == nil || to.kind != managed && from.kind != managed
}

func moveOnHost(dst, src, size uint64) func() {
	return func() { copy(abi.Bytes(uintptr(dst), size), abi.Bytes(uintptr(src), size)) }
}

// copyOnHost does a copy between host addresses in the stream's order.
func (t *Thread) copyOnHost(s *stream, sync bool, move func()) cu.CUresult {
	switch {
	case s.context.device.server.undelivered.Load() == 0:
	case !sync:
		return t.inStream(s, false, func(cu.CUresult) { move() })
	default:
		if result := t.synchronize(s); result != 0 {
			return result
		}
	}
	move()
	return 0
}

// contextOn returns a context from which memory on d can be reached.
func (t *Thread) contextOn(d *device, owner *context) (*context, cu.CUresult) {
	if owner != nil {
		return owner, 0
	}
	if d.primary.onWire() != 0 {
		return d.primary, 0
	}
	return d.primary, t.CuDevicePrimaryCtxRetain(new(cu.CUcontext), d.ordinal)
}

// streamFor returns the stream for a copy that touches memory on d. If s is on another device, the program waits for s,
// and the copy is a synchronous one on d.
func (t *Thread) streamFor(s *stream, d *device, owner *context, sync bool) (*stream, bool, cu.CUresult) {
	if s.context.device == d {
		return s, sync, 0
	}
	if s.capturing() {
		return nil, false, cu.CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED
	}
	c, result := t.contextOn(d, owner)
	if result != 0 {
		return nil, false, result
	}
	return &c.legacy, true, t.synchronize(s)
}

// relayBytes is the size of the buffer through which a copy goes from one server to another.
const relayBytes = 16 * wire.Piece

func (t *Thread) relay(size uint64, part func(buffer uintptr, done, n uint64) cu.CUresult) (result cu.CUresult) {
	buffer := make([]byte, min(size, relayBytes))
	for done := uint64(0); done < size && result == 0; done += relayBytes {
		result = part(abi.Addr(&buffer[0]), done, min(size-done, relayBytes))
	}
	runtime.KeepAlive(buffer)
	return result
}

func (t *Thread) copyOnServer(s *stream, dst cu.CUdeviceptr, to *region, src cu.CUdeviceptr, from *region, size uint64) cu.CUresult {
	return t.betweenDevices(s, to.device, to.context, from.device, from.context, func(r remote, h cu.CUstream, dstCtx, srcCtx cu.CUcontext) cu.CUresult {
		if dstCtx == 0 {
			return r.CuMemcpyDtoDAsync_v2(dst, src, size, h)
		}
		return r.CuMemcpyPeerAsync(dst, dstCtx, src, srcCtx, size, h)
	})
}

// betweenDevices calls send for a copy within one server: with no contexts if it is all on the stream's device, and
// otherwise with those of its ends, since only a peer copy reaches mapped memory that the device has no access to.
func (t *Thread) betweenDevices(s *stream, to *device, toOwner *context, from *device, fromOwner *context,
	send func(r remote, h cu.CUstream, dstCtx, srcCtx cu.CUcontext) cu.CUresult,
) cu.CUresult {
	if to == s.context.device && from == to {
		return send(t.within(s.context), s.handle, 0, 0)
	}
	dst, dstResult := t.contextOn(to, toOwner)
	src, srcResult := t.contextOn(from, fromOwner)
	if result := cmp.Or(dstResult, srcResult); result != 0 {
		return result
	}
	if to.server == s.context.device.server {
		return send(t.within(s.context), s.handle, dst.handle, src.handle)
	}
	if result := t.synchronize(s); result != 0 {
		return result
	}
	return cmp.Or(send(t.within(dst), cu.CU_STREAM_LEGACY, dst.handle, src.handle), t.synchronize(&dst.legacy))
}

func (t *Thread) CuMemcpy(dst, src cu.CUdeviceptr, size uint64) cu.CUresult {
	return t.copyFlat(uint64(dst), either, uint64(src), either, size, 0, true)
}

func (t *Thread) CuMemcpyAsync(dst, src cu.CUdeviceptr, size uint64, h cu.CUstream) cu.CUresult {
	return t.copyFlat(uint64(dst), either, uint64(src), either, size, h, false)
}

func (t *Thread) CuMemcpyHtoD_v2(dst cu.CUdeviceptr, src uintptr, size uint64) cu.CUresult {
	return t.copyFlat(uint64(dst), onDevice, uint64(src), either, size, 0, true)
}

func (t *Thread) CuMemcpyHtoDAsync_v2(dst cu.CUdeviceptr, src uintptr, size uint64, h cu.CUstream) cu.CUresult {
	return t.copyFlat(uint64(dst), onDevice, uint64(src), either, size, h, false)
}

func (t *Thread) CuMemcpyDtoH_v2(dst uintptr, src cu.CUdeviceptr, size uint64) cu.CUresult {
	return t.copyFlat(uint64(dst), either, uint64(src), onDevice, size, 0, true)
}

func (t *Thread) CuMemcpyDtoHAsync_v2(dst uintptr, src cu.CUdeviceptr, size uint64, h cu.CUstream) cu.CUresult {
	return t.copyFlat(uint64(dst), either, uint64(src), onDevice, size, h, false)
}

func (t *Thread) CuMemcpyDtoD_v2(dst, src cu.CUdeviceptr, size uint64) cu.CUresult {
	return t.copyFlat(uint64(dst), onDevice, uint64(src), onDevice, size, 0, true)
}

func (t *Thread) CuMemcpyDtoDAsync_v2(dst, src cu.CUdeviceptr, size uint64, h cu.CUstream) cu.CUresult {
	return t.copyFlat(uint64(dst), onDevice, uint64(src), onDevice, size, h, false)
}

func (t *Thread) CuMemcpyPeerAsync(dst cu.CUdeviceptr, dstCtx cu.CUcontext, src cu.CUdeviceptr, srcCtx cu.CUcontext, size uint64, h cu.CUstream) cu.CUresult {
	if _, result := findContexts(dstCtx, srcCtx); result != 0 {
		return result
	}
	return t.CuMemcpyDtoDAsync_v2(dst, src, size, h)
}

func (t *Thread) CuMemcpyPeer(dst cu.CUdeviceptr, dstCtx cu.CUcontext, src cu.CUdeviceptr, srcCtx cu.CUcontext, size uint64) cu.CUresult {
	return t.serialized(dstCtx, srcCtx, func() cu.CUresult { return t.CuMemcpyDtoD_v2(dst, src, size) })
}

func findContexts(a, b cu.CUcontext) ([2]*context, cu.CUresult) {
	x, xResult := findContext(a)
	y, yResult := findContext(b)
	return [2]*context{x, y}, cmp.Or(xResult, yResult)
}

// serialized does a peer copy that names no stream, which is ordered with the work of both contexts and the current one.
func (t *Thread) serialized(dstCtx, srcCtx cu.CUcontext, move func() cu.CUresult) cu.CUresult {
	ends, result := findContexts(dstCtx, srcCtx)
	for _, c := range ends {
		if result == 0 && c != t.current() {
			result = t.within(c).rcSettle()
		}
	}
	if result == 0 {
		result = move()
	}
	if result != 0 {
		return result
	}
	return t.rcSettle()
}
