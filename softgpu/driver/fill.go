package driver

import (
	"encoding/binary"
	"unsafe"

	"golang.org/x/sys/unix"

	"rcuda/proto/abi/cu"
)

// fill is a checked memset.
type fill struct {
	cu.CUDA_MEMSET_NODE_PARAMS
	ctx *context
	to  side
}

func (c *context) newFill(p cu.CUDA_MEMSET_NODE_PARAMS) *fill {
	element := uint64(p.ElementSize)
	valid(element == 1 || element == 2 || element == 4)
	valid(p.Width > 0 && p.Width < maxSize && p.Height > 0 && uint64(p.Dst)%element == 0 && (p.Height == 1 || p.Pitch%element == 0))
	to := devicePlace(p.Dst)
	to.pitch = p.Pitch
	return &fill{p, c, c.side(to, cu.CUextent3D{Width: p.Width * element, Height: p.Height, Depth: 1}, writing)}
}

func (*fill) nodeType() cu.CUgraphNodeType { return cu.CU_GRAPH_NODE_TYPE_MEMSET }

func (f *fill) submitTo(s *stream) { s.submit(operation{effort: effortFor(f.to.size), run: f.run}) }

func (f *fill) run() error {
	var dst view
	f.ctx.d.locked(func() { dst = f.to.view(f.ctx, writing) })
	if dst == nil {
		return errUnmapped
	}
	var element [4]byte
	binary.LittleEndian.PutUint32(element[:], f.Value)
	width := f.Width * uint64(f.ElementSize)
	for y := range f.Height {
		for done := uint64(0); done < width; {
			part := dst.from(y*f.to.pitch+done, width-done)
			if f.Value != 0 || f.to.onHost || !dropPages(part) {
				repeat(part, element[:f.ElementSize])
			}
			done += uint64(len(part))
		}
	}
	return nil
}

// dropPages zeroes whole pages that seem never to have been touched, and leaves them uncommitted. It reports whether it did.
func dropPages(b []byte) bool {
	page := uint64(unix.Getpagesize())
	if len(b) <= smallBytes || (addressOf(b)|uint64(len(b)))%page != 0 {
		return false
	}
	var resident byte
	_, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(addressOf(b)), 1, uintptr(unsafe.Pointer(&resident)))
	return errno == 0 && resident&1 == 0 && unix.Madvise(b, unix.MADV_DONTNEED) == nil
}

// repeat fills b with a pattern, copying from a prefix that stays in the cache.
func repeat(b, pattern []byte) {
	for n := copy(b, pattern); n < len(b); {
		n += copy(b[n:], b[:min(n, 16<<10)])
	}
}

// memset returns at once in its synchronous form too, unless the host can see the memory.
func (t *Thread) memset(dst cu.CUdeviceptr, pitch uint64, value, element uint32, width, height uint64, h cu.CUstream, async bool) cu.CUresult {
	return t.call(func() {
		s := t.target(h)
		if !async {
			s.uncaptured()
		}
		if width == 0 || height == 0 {
			return
		}
		f := s.ctx.newFill(cu.CUDA_MEMSET_NODE_PARAMS{Dst: dst, Pitch: pitch, Value: value, ElementSize: element, Width: width, Height: height})
		if s.issue(f); !async && f.to.onHost {
			t.synchronize(s.ctx, s.tail())
		}
	})
}

func (t *Thread) CuMemsetD8_v2(dst cu.CUdeviceptr, value uint8, n uint64) cu.CUresult {
	return t.memset(dst, 0, uint32(value), 1, n, 1, 0, false)
}

func (t *Thread) CuMemsetD8Async(dst cu.CUdeviceptr, value uint8, n uint64, h cu.CUstream) cu.CUresult {
	return t.memset(dst, 0, uint32(value), 1, n, 1, h, true)
}

func (t *Thread) CuMemsetD16_v2(dst cu.CUdeviceptr, value uint16, n uint64) cu.CUresult {
	return t.memset(dst, 0, uint32(value), 2, n, 1, 0, false)
}

func (t *Thread) CuMemsetD16Async(dst cu.CUdeviceptr, value uint16, n uint64, h cu.CUstream) cu.CUresult {
	return t.memset(dst, 0, uint32(value), 2, n, 1, h, true)
}

func (t *Thread) CuMemsetD32_v2(dst cu.CUdeviceptr, value uint32, n uint64) cu.CUresult {
	return t.memset(dst, 0, value, 4, n, 1, 0, false)
}

func (t *Thread) CuMemsetD32Async(dst cu.CUdeviceptr, value uint32, n uint64, h cu.CUstream) cu.CUresult {
	return t.memset(dst, 0, value, 4, n, 1, h, true)
}

func (t *Thread) CuMemsetD2D8_v2(dst cu.CUdeviceptr, pitch uint64, value uint8, width, height uint64) cu.CUresult {
	return t.memset(dst, pitch, uint32(value), 1, width, height, 0, false)
}

func (t *Thread) CuMemsetD2D8Async(dst cu.CUdeviceptr, pitch uint64, value uint8, width, height uint64, h cu.CUstream) cu.CUresult {
	return t.memset(dst, pitch, uint32(value), 1, width, height, h, true)
}

func (t *Thread) CuMemsetD2D16_v2(dst cu.CUdeviceptr, pitch uint64, value uint16, width, height uint64) cu.CUresult {
	return t.memset(dst, pitch, uint32(value), 2, width, height, 0, false)
}

func (t *Thread) CuMemsetD2D16Async(dst cu.CUdeviceptr, pitch uint64, value uint16, width, height uint64, h cu.CUstream) cu.CUresult {
	return t.memset(dst, pitch, uint32(value), 2, width, height, h, true)
}

func (t *Thread) CuMemsetD2D32_v2(dst cu.CUdeviceptr, pitch uint64, value uint32, width, height uint64) cu.CUresult {
	return t.memset(dst, pitch, value, 4, width, height, 0, false)
}

func (t *Thread) CuMemsetD2D32Async(dst cu.CUdeviceptr, pitch uint64, value uint32, width, height uint64, h cu.CUstream) cu.CUresult {
	return t.memset(dst, pitch, value, 4, width, height, h, true)
}
