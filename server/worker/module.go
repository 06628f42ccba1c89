package worker

import (
	"cmp"

	"rcuda/proto/abi"
	"rcuda/proto/abi/cu"
	"rcuda/proto/calls"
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
