package sessiontest

import (
	"bytes"
	"cmp"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"testing"

	"github.com/ebitengine/purego"

	"rcuda/proto/abi"
	"rcuda/proto/abi/cu"
	"rcuda/server/native"
	"rcuda/softgpu/cabi"
)

// soiledBytes is the size of the allocations that are soiled, which no other test makes.
const soiledBytes = 6 << 20

var (
	software  = native.FromLookup(cabi.Lookup)
	untouched atomic.Bool // the latest physical memory has not been mapped
	leftovers = bytes.Repeat([]byte{0xab}, 8<<20)
)

// secondHand is the software GPU, except that new memory holds what an earlier tenant left.
func secondHand(name string) uintptr {
	soil := func(array cu.CUarray) {
		var d cu.CUDA_ARRAY3D_DESCRIPTOR
		c := software.NewCaller()
		c.CuArray3DGetDescriptor_v2(&d, array)
		must(0, failure(cmp.Or(c.CuMemcpy3D_v2(wholeArray(&d, array, leftovers, true)), c.CuCtxSynchronize())))
	}
	switch name {
	case "cuMemCreate":
		return purego.NewCallback(func(h *cu.CUmemGenericAllocationHandle, size uint64, prop *cu.CUmemAllocationProp, flags uint64) cu.CUresult {
			untouched.Store(true)
			return software.NewCaller().CuMemCreate(h, size, prop, flags)
		})
	case "cuMemSetAccess":
		return purego.NewCallback(func(at cu.CUdeviceptr, size uint64, access *cu.CUmemAccessDesc, count uint64) cu.CUresult {
			c := software.NewCaller()
			result := c.CuMemSetAccess(at, size, access, count)
			if result == 0 && size == soiledBytes && untouched.Swap(false) {
				must(0, failure(cmp.Or(c.CuMemsetD8_v2(at, leftovers[0], size), c.CuCtxSynchronize())))
			}
			return result
		})
	case "cuArray3DCreate_v2":
		return purego.NewCallback(func(array *cu.CUarray, d *cu.CUDA_ARRAY3D_DESCRIPTOR) cu.CUresult {
			result := software.NewCaller().CuArray3DCreate_v2(array, d)
			soil(*array)
			return result
		})
	case "cuMipmappedArrayCreate":
		return purego.NewCallback(func(array *cu.CUmipmappedArray, d *cu.CUDA_ARRAY3D_DESCRIPTOR, levels uint32) cu.CUresult {
			c := software.NewCaller()
			result := c.CuMipmappedArrayCreate(array, d, levels)
			for i := range levels {
				var level cu.CUarray
				c.CuMipmappedArrayGetLevel(&level, *array, i)
				soil(level)
			}
			return result
		})
	}
	return cabi.Lookup(name)
}

func failure(result cu.CUresult) error {
	if result == 0 {
		return nil
	}
	return fmt.Errorf("soiling memory: %v", result)
}

// wholeArray describes a copy between all of an array of 4-byte elements and host memory.
func wholeArray(d *cu.CUDA_ARRAY3D_DESCRIPTOR, array cu.CUarray, host []byte, toArray bool) *cu.CUDA_MEMCPY3D {
	b := &cu.CUDA_MEMCPY3D{WidthInBytes: 4 * d.Width, Height: max(d.Height, 1), Depth: max(d.Depth, 1)}
	b.SrcPitch, b.SrcHeight, b.DstPitch, b.DstHeight = b.WidthInBytes, b.Height, b.WidthInBytes, b.Height
	b.SrcArray, b.DstArray, b.SrcHost, b.DstHost = array, array, abi.Addr(&host[0]), abi.Addr(&host[0])
	if b.SrcMemoryType, b.DstMemoryType = cu.CU_MEMORYTYPE_ARRAY, cu.CU_MEMORYTYPE_HOST; toArray {
		b.SrcMemoryType, b.DstMemoryType = b.DstMemoryType, b.SrcMemoryType
	}
	return b
}

func TestNewMemoryHoldsNothing(t *testing.T) {
	run(t, 1, func(p *program, _ *rand.Rand) {
		const size = soiledBytes
		got := make([]byte, size)
		wantZeros := func(what string, n uint64) {
			if bytes.Count(got[:n], []byte{0}) != int(n) {
				t.Errorf("%s holds an earlier tenant's data", what)
			}
			copy(got, leftovers)
		}
		for what, allocate := range map[string]func(*cu.CUdeviceptr) cu.CUresult{
			"plain memory":    func(at *cu.CUdeviceptr) cu.CUresult { return p.CuMemAlloc_v2(at, size) },
			"pitched memory":  func(at *cu.CUdeviceptr) cu.CUresult { return p.CuMemAllocPitch_v2(at, new(uint64), 1<<10, size>>10, 4) },
			"managed memory":  func(at *cu.CUdeviceptr) cu.CUresult { return p.CuMemAllocManaged(at, size, 1) },
			"a pool's memory": func(at *cu.CUdeviceptr) cu.CUresult { return p.CuMemAllocAsync(at, size, 0) },
		} {
			var at cu.CUdeviceptr
			p.ok(allocate(&at))
			defer p.CuMemFree_v2(at) // not yet, or the next would reuse it
			p.ok(p.CuMemcpyDtoH_v2(abi.Addr(&got[0]), at, size))
			wantZeros(what, size)
		}
		readArray := func(what string, array cu.CUarray) {
			var d cu.CUDA_ARRAY3D_DESCRIPTOR
			p.ok(p.CuArray3DGetDescriptor_v2(&d, array))
			b := wholeArray(&d, array, got, false)
			p.ok(p.CuMemcpy3D_v2(b))
			wantZeros(what, b.WidthInBytes*b.Height*b.Depth)
		}
		for _, d := range []cu.CUDA_ARRAY3D_DESCRIPTOR{
			{Width: 7}, {Width: 1000, Height: 700}, {Width: 100, Height: 90, Depth: 80}, {Width: 50, Depth: 3, Flags: cu.CUDA_ARRAY3D_LAYERED},
		} {
			d.Format, d.NumChannels = cu.CU_AD_FORMAT_HALF, 2
			var array cu.CUarray
			p.ok(p.CuArray3DCreate_v2(&array, &d))
			readArray("an array", array)
			p.ok(p.CuArrayDestroy(array))
			var mipmap cu.CUmipmappedArray
			p.ok(p.CuMipmappedArrayCreate(&mipmap, &d, 3))
			for level := range uint32(3) {
				p.ok(p.CuMipmappedArrayGetLevel(&array, mipmap, level))
				readArray("a mipmap's level", array)
			}
			p.ok(p.CuMipmappedArrayDestroy(mipmap))
		}
	})
}
