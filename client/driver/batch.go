package driver

import (
	"cmp"
	"math"
	"math/bits"

	"rcuda/proto/abi"
	"rcuda/proto/abi/cu"
	"rcuda/proto/wire"
)

// A batch of copies is checked whole and then made one copy at a time. The calls are queued, so it leaves as one.

// batchCopy is one copy of a batch.
type batchCopy struct {
	dst, src end
	size     extent3
	order    cu.CUmemcpySrcAccessOrder
	flags    uint32
}

// runBatch makes count copies, which describe returns. failed, if not nil, gets the index of one that is at fault.
func (t *Thread) runBatch(h cu.CUstream, count uint64, valid bool, failed *uint64, describe func(i uint64) (batchCopy, cu.CUresult)) cu.CUresult {
	abi.Put(failed, math.MaxUint64)
	s, result := t.workStream(h)
	if result != 0 || !valid || count == 0 || s.handle == cu.CU_STREAM_LEGACY {
		return cmp.Or(result, cu.CUDA_ERROR_INVALID_VALUE)
	}
	var copies []batchCopy
	for i := range count {
		c, result := describe(i)
		if result == 0 {
			result = t.checkCopy(&c)
		}
		if result != 0 {
			abi.Put(failed, i)
			return result
		}
		copies = append(copies, c)
	}
	// Pageable memory is read during the call, so a host function that may write it has to run first.
	waitBefore, waitAfter := false, false
	for i := range copies {
		c := &copies[i]
		pageable := c.src.onHost() && c.src.region == nil
		waitBefore = waitBefore || c.order == cu.CU_MEMCPY_SRC_ACCESS_ORDER_STREAM && pageable && hooksWaiting.Load() > 0
		if c.order == cu.CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL && !pageable {
			waitAfter = waitAfter || !c.src.onHost() || c.dst.onHost() || c.src.region.contended()
		}
	}
	if waitBefore {
		result = t.synchronize(s)
	}
	for i := 0; i < len(copies) && result == 0; i++ {
		if result = t.makeCopy(&copies[i], s.handle); result != 0 {
			abi.Put(failed, uint64(i))
		}
	}
	if result == 0 && waitAfter {
		return t.synchronize(s)
	}
	return result
}

func (t *Thread) checkCopy(c *batchCopy) cu.CUresult {
	if c.order < cu.CU_MEMCPY_SRC_ACCESS_ORDER_STREAM || c.order > cu.CU_MEMCPY_SRC_ACCESS_ORDER_ANY ||
		c.flags&^uint32(cu.CU_MEMCPY_FLAG_PREFER_OVERLAP_WITH_COMPUTE) != 0 {
		return cu.CUDA_ERROR_INVALID_VALUE
	}
	if c.size.x == 0 {
		return 0
	}
	return cmp.Or(t.resolve(&c.dst, c.size), t.resolve(&c.src, c.size))
}

func (t *Thread) makeCopy(c *batchCopy, h cu.CUstream) cu.CUresult {
	if c.size.y == 1 && c.size.z == 1 && c.dst.array == 0 && c.src.array == 0 {
		return t.CuMemcpyAsync(cu.CUdeviceptr(c.dst.address), cu.CUdeviceptr(c.src.address), c.size.x, h)
	}
	return t.copyBox(c.dst, c.src, c.size, h, false)
}

// validRuns reports whether firsts, the index at which each run begins, divides count operations into runs.
func validRuns(firsts *uint64, runs, count uint64) bool {
	if firsts == nil || runs == 0 || runs > count || count > math.MaxUint32 || *firsts != 0 {
		return false
	}
	starts := abi.Slice(firsts, runs)
	for i := 1; i < len(starts); i++ {
		if starts[i] <= starts[i-1] || starts[i] >= count {
			return false
		}
	}
	return true
}

func anywhere(p cu.CUdeviceptr) end { return end{kind: cu.CU_MEMORYTYPE_UNIFIED, address: uint64(p)} }

func (t *Thread) CuMemcpyBatchAsync(dsts, srcs *cu.CUdeviceptr, sizes *uint64, count uint64,
	attributes *cu.CUmemcpyAttributes, firsts *uint64, runs uint64, failed *uint64, h cu.CUstream,
) cu.CUresult {
	valid := dsts != nil && srcs != nil && sizes != nil && attributes != nil && validRuns(firsts, runs, count)
	run := uint64(0)
	return t.runBatch(h, count, valid, failed, func(i uint64) (batchCopy, cu.CUresult) {
		if run+1 < runs && abi.Slice(firsts, runs)[run+1] == i {
			run++
		}
		a := &abi.Slice(attributes, runs)[run]
		return batchCopy{
			dst: anywhere(abi.Slice(dsts, count)[i]), src: anywhere(abi.Slice(srcs, count)[i]),
			size: extent3{abi.Slice(sizes, count)[i], 1, 1}, order: a.SrcAccessOrder, flags: a.Flags,
		}, 0
	})
}

func (t *Thread) CuMemcpyBatchAsync_v2(dsts, srcs *cu.CUdeviceptr, sizes *uint64, count uint64,
	attributes *cu.CUmemcpyAttributes, firsts *uint64, runs uint64, h cu.CUstream,
) cu.CUresult {
	return t.CuMemcpyBatchAsync(dsts, srcs, sizes, count, attributes, firsts, runs, nil, h)
}

// elementBytes is the unit in which a copy's operand is measured, or 0 if the operand is a pointer and so has none.
func (t *Thread) elementBytes(operand *cu.CUmemcpy3DOperand) (uint64, cu.CUresult) {
	if operand.Type != cu.CU_MEMCPY_OPERAND_TYPE_ARRAY {
		return 0, invalidIf(operand.Type != cu.CU_MEMCPY_OPERAND_TYPE_POINTER)
	}
	shape, result := t.arrayShape(operand.Op.Array().Array)
	if result != 0 {
		return 0, result
	}
	switch format := shape.Format; {
	case wire.ChannelBytes(format) != 0:
		return wire.ChannelBytes(format) * uint64(shape.NumChannels), 0
	case format >= cu.CU_AD_FORMAT_UNORM_INT8X1 && format <= cu.CU_AD_FORMAT_SNORM_INT16X4:
		return [6]uint64{1, 2, 4, 2, 4, 8}[(format-cu.CU_AD_FORMAT_UNORM_INT8X1)%6], 0
	case format == cu.CU_AD_FORMAT_UNORM_INT_101010_2:
		return 4, 0
	}
	return 0, Refuse("a batched copy of a compressed or video array", "NVIDIA does not document the size of its elements")
}

// times saturates, which gives a size that no later check lets pass.
func times(a, b uint64) uint64 {
	if over, product := bits.Mul64(a, b); over == 0 {
		return product
	}
	return math.MaxUint64
}

func operandEnd(operand *cu.CUmemcpy3DOperand, size cu.CUextent3D, element uint64) (end, cu.CUresult) {
	if a := operand.Op.Array(); operand.Type == cu.CU_MEMCPY_OPERAND_TYPE_ARRAY {
		return end{kind: cu.CU_MEMORYTYPE_ARRAY, array: a.Array, at: extent3{times(a.Offset.X, element), a.Offset.Y, a.Offset.Z}}, 0
	}
	p := operand.Op.Ptr()
	e := anywhere(p.Ptr)
	e.pitch, e.height = times(max(p.RowLength, size.Width), element), max(p.LayerHeight, size.Height)
	return e, invalidIf(p.RowLength != 0 && p.RowLength < size.Width || p.LayerHeight != 0 && p.LayerHeight < size.Height)
}

func (t *Thread) CuMemcpy3DBatchAsync(count uint64, list *cu.CUDA_MEMCPY3D_BATCH_OP, failed *uint64, flags uint64, h cu.CUstream) cu.CUresult {
	return t.runBatch(h, count, list != nil && flags == 0 && count <= math.MaxUint32, failed, func(i uint64) (batchCopy, cu.CUresult) {
		op := &abi.Slice(list, count)[i]
		to, toResult := t.elementBytes(&op.Dst)
		from, fromResult := t.elementBytes(&op.Src)
		element, size := max(to, from, 1), op.Extent
		dst, dstResult := operandEnd(&op.Dst, size, element)
		src, srcResult := operandEnd(&op.Src, size, element)
		return batchCopy{dst, src, extent3{times(size.Width, element), size.Height, size.Depth}, op.SrcAccessOrder, op.Flags},
			cmp.Or(toResult, fromResult, dstResult, srcResult,
				invalidIf(to != 0 && from != 0 && to != from || min(size.Width, size.Height, size.Depth) == 0))
	})
}

func (t *Thread) CuMemcpy3DBatchAsync_v2(count uint64, list *cu.CUDA_MEMCPY3D_BATCH_OP, flags uint64, h cu.CUstream) cu.CUresult {
	return t.CuMemcpy3DBatchAsync(count, list, nil, flags, h)
}
