package driver

import (
	"cmp"

	"rcuda/proto/abi/cu"
	"rcuda/proto/handle"
	"rcuda/proto/wire"
)

// arrayShape asks the server only about an array that the program did not create itself, and only once.
func (t *Thread) arrayShape(h cu.CUarray) (*cu.CUDA_ARRAY3D_DESCRIPTOR, cu.CUresult) {
	shape, result := stateOf[cu.CUDA_ARRAY3D_DESCRIPTOR](handle.Array, h)
	if shape != nil || result != 0 {
		return shape, result
	}
	shape = new(cu.CUDA_ARRAY3D_DESCRIPTOR)
	if result := t.remote.CuArray3DGetDescriptor_v2(shape, h); result != 0 {
		return nil, result
	}
	return keep(handle.Array, h, shape), 0
}

func (t *Thread) resolveArray(e *end, size extent3) cu.CUresult {
	shape, result := t.arrayShape(e.array)
	o, found := find(handle.Array, e.array)
	if result = cmp.Or(result, found); result != 0 {
		return result
	}
	e.region, e.address = &region{device: o.context.device, context: o.context}, 0
	element := wire.ChannelBytes(shape.Format) * uint64(shape.NumChannels)
	// For the other formats, the server's driver does the checking.
	return invalidIf(element != 0 && (e.at.x%element != 0 || size.x%element != 0 || !fits(e.at.x, size.x, shape.Width*element) ||
		!fits(e.at.y, size.y, max(shape.Height, 1)) || !fits(e.at.z, size.z, max(shape.Depth, 1))))
}

func (t *Thread) CuArray3DCreate_v2(h *cu.CUarray, shape *cu.CUDA_ARRAY3D_DESCRIPTOR) cu.CUresult {
	result := t.orReclaimHere(func() cu.CUresult { return t.remote.CuArray3DCreate_v2(h, shape) })
	if result == 0 {
		keep(handle.Array, *h, new(*shape))
	}
	return result
}

func (t *Thread) CuArrayCreate_v2(h *cu.CUarray, shape *cu.CUDA_ARRAY_DESCRIPTOR) cu.CUresult {
	if shape == nil {
		return cmp.Or(initialised(), cu.CUDA_ERROR_INVALID_VALUE)
	}
	return t.CuArray3DCreate_v2(h, &cu.CUDA_ARRAY3D_DESCRIPTOR{
		Width: shape.Width, Height: shape.Height, Format: shape.Format, NumChannels: shape.NumChannels,
	})
}

func (t *Thread) CuArray3DGetDescriptor_v2(out *cu.CUDA_ARRAY3D_DESCRIPTOR, h cu.CUarray) cu.CUresult {
	shape, result := t.arrayShape(h)
	if result != 0 {
		return result
	}
	return give(out, *shape, 0)
}

func (t *Thread) CuArrayGetDescriptor_v2(out *cu.CUDA_ARRAY_DESCRIPTOR, h cu.CUarray) cu.CUresult {
	shape, result := t.arrayShape(h)
	if result != 0 {
		return result
	}
	flat := cu.CUDA_ARRAY_DESCRIPTOR{Width: shape.Width, Height: shape.Height, Format: shape.Format, NumChannels: shape.NumChannels}
	return give(out, flat, invalidIf(shape.Depth != 0))
}

// CuArrayDestroy lets the driver judge an array that is a level or a plane of another.
func (t *Thread) CuArrayDestroy(h cu.CUarray) cu.CUresult {
	if handle.ID(h).Maker() != 0 {
		return t.as(blocking).CuArrayDestroy(h)
	}
	return t.remote.CuArrayDestroy(h)
}
