package worker

import (
	"cmp"
	"unsafe"

	"rcuda/proto/abi"
	"rcuda/proto/abi/cu"
	"rcuda/proto/calls"
	"rcuda/proto/handle"
	"rcuda/proto/wire"
)

func (x *executor) getFunction(a *calls.RcGetFunctionArgs) cu.CUresult {
	if result := x.CuModuleGetFunction(a.Function, a.Module, a.Name); result != 0 {
		return result
	}
	return x.answerFunction(*a.Function)
}

func (x *executor) getGlobal(a *calls.RcGetGlobalArgs) cu.CUresult {
	if result := x.CuModuleGetGlobal_v2(a.Address, a.Size, a.Module, a.Name); result != 0 {
		return result
	}
	// This one does not fail for an address that the driver has no record of.
	attribute, data := cu.CU_POINTER_ATTRIBUTE_IS_MANAGED, abi.Addr(a.Managed)
	return x.CuPointerGetAttributes(1, &attribute, &data, *a.Address)
}

func (x *executor) describeFunction(a *calls.RcDescribeFunctionArgs) cu.CUresult {
	return x.answerFunction(a.Function)
}

// functionAttributeLimit leaves room for the attributes of drivers newer than our headers.
const functionAttributeLimit = 32

func (x *executor) answerFunction(function cu.CUfunction) cu.CUresult {
	f, result := x.inspect(function)
	if result != 0 {
		return result
	}
	return x.answer(f, 0)
}

func (x *executor) inspect(function cu.CUfunction) (wire.Function, cu.CUresult) {
	f := wire.Function{Attributes: map[int32]int32{}}
	var name *byte
	// Under lazy loading, this is where a kernel that cannot run on the card fails.
	result := cmp.Or(x.CuFuncLoad(function), x.CuFuncGetName(&name, function))
	if result == 0 {
		f.Params, result = x.readParams(function)
	}
	if result != 0 {
		return f, result
	}
	f.Name = abi.String(name)
	var value int32
	for attribute := range int32(functionAttributeLimit) {
		if x.CuFuncGetAttribute(&value, cu.CUfunction_attribute(attribute), function) == 0 {
			f.Attributes[attribute] = value
		}
	}
	return f, 0
}

func (x *executor) readParams(function cu.CUfunction) (params []wire.Param, result cu.CUresult) {
	var offset, size uint64
	for len(params) < wire.MaxParamBytes {
		if result = x.CuFuncGetParamInfo(function, uint64(len(params)), &offset, &size); result != 0 {
			break
		}
		params = append(params, wire.Param{Offset: uint32(offset), Size: uint32(size)})
	}
	// The driver has no count: an index past the end is an invalid value.
	if result == cu.CUDA_ERROR_INVALID_VALUE {
		result = 0
	}
	return params, result
}

// kernelParams turns packed parameters into the driver's list of pointers, by the worker's own reading of their layout.
func (x *executor) kernelParams(function *object, packed *uint8, size uint32) (*uintptr, cu.CUresult) {
	f := function.layout.Load()
	if f == nil {
		params, result := x.readParams(cu.CUfunction(function.real))
		if result != 0 {
			return nil, result
		}
		f = &wire.Function{Params: params}
		function.layout.Store(f)
	}
	if size != f.ParamBytes() {
		return nil, cu.CUDA_ERROR_INVALID_VALUE
	}
	list := (*uintptr)(unsafe.Pointer(unsafe.SliceData(x.arena.Alloc(8 * uint64(len(f.Params))))))
	for i, p := range f.Params {
		abi.Slice(list, len(f.Params))[i] = abi.Addr(packed) + uintptr(p.Offset)
	}
	return list, 0
}

func (x *executor) launch(a *calls.RcLaunchArgs) cu.CUresult {
	params, result := x.kernelParams(x.argument(handle.Function), a.Params, a.Size)
	if result != 0 {
		return result
	}
	return x.CuLaunchKernelEx(a.Config, a.Function, params, nil)
}
