package library

import (
	"math/bits"

	"rcuda/proto/abi"
	"rcuda/proto/abi/cu"
	"rcuda/proto/abi/cublas"
	"rcuda/proto/abi/cudart"
	"rcuda/proto/libcall"
)

const (
	blasInvalid     = Status(cublas.CUBLAS_STATUS_INVALID_VALUE)
	blasAllocFailed = Status(cublas.CUBLAS_STATUS_ALLOC_FAILED)
)

func (t *Thread) describeBlasStatus(c *Call) Status {
	text := "cuBLAS has no such status"
	switch arg[cublas.CublasStatus_t](c, 0) {
	case cublas.CUBLAS_STATUS_SUCCESS:
		text = "success"
	case cublas.CUBLAS_STATUS_NOT_INITIALIZED:
		text = "the library could not start, or the handle is not valid"
	case cublas.CUBLAS_STATUS_ALLOC_FAILED:
		text = "the library could not allocate what it needs"
	case cublas.CUBLAS_STATUS_INVALID_VALUE:
		text = "an argument is not valid"
	case cublas.CUBLAS_STATUS_ARCH_MISMATCH:
		text = "the device lacks a feature that the function needs"
	case cublas.CUBLAS_STATUS_MAPPING_ERROR:
		text = "the device's memory could not be reached"
	case cublas.CUBLAS_STATUS_EXECUTION_FAILED:
		text = "the work could not be run on the device"
	case cublas.CUBLAS_STATUS_INTERNAL_ERROR:
		text = "the library failed internally"
	case cublas.CUBLAS_STATUS_NOT_SUPPORTED:
		text = "the operation is not supported"
	case cublas.CUBLAS_STATUS_LICENSE_ERROR:
		text = "the operation needs a licence"
	}
	give(c, cString(text))
	return 0
}

func (t *Thread) logToStreams(c *Call) Status {
	if c.Arg("logFileName") != 0 {
		return t.refuse("logging to a file with "+c.Name, "the library logs on the server, which opens no path that a client names")
	}
	return t.forward(c)
}

func (t *Thread) clearInfo(c *Call) Status {
	abi.Put(abi.At[int32](uintptr(c.Arg("info"))), 0)
	return t.forward(c)
}

// copyElements serves Set and Get of a vector or a matrix. A vector is a matrix of one row.
func (t *Thread) copyElements(c *Call) Status {
	args := c.Args[:len(c.Params)]
	async := c.Params[len(args)-1].Class == libcall.Stream
	rows, columns := int64(1), args[0]
	if c.Param("rows") != nil {
		rows, columns, args = args[0], args[1], args[1:]
	}
	size, from, fromStep, to, toStep := args[1], uintptr(args[2]), args[3], uintptr(args[4]), args[5]
	if min(rows, columns) < 0 || min(size, fromStep, toStep) <= 0 {
		return blasInvalid
	}
	if fromStep == rows && toStep == rows || columns == 1 {
		if high, all := bits.Mul64(uint64(rows), uint64(columns)); high == 0 && int64(all) >= 0 {
			rows, columns, fromStep, toStep = int64(all), 1, int64(all), int64(all)
		}
	}
	if high, _ := bits.Mul64(uint64(max(rows, fromStep, toStep)), uint64(size)); high != 0 {
		return blasInvalid
	}
	width, fromPitch, toPitch := uint64(rows)*uint64(size), uint64(fromStep)*uint64(size), uint64(toStep)*uint64(size)
	var result cu.CUresult
	switch r := t.runtime; {
	case columns == 1 && async:
		result = r.CudaMemcpyAsync(to, from, width, cudart.CudaMemcpyDefault, cu.CUstream(args[6]))
	case columns == 1:
		result = r.CudaMemcpy(to, from, width, cudart.CudaMemcpyDefault)
	case async:
		result = r.CudaMemcpy2DAsync(to, toPitch, from, fromPitch, width, uint64(columns), cudart.CudaMemcpyDefault, cu.CUstream(args[6]))
	default:
		result = r.CudaMemcpy2D(to, toPitch, from, fromPitch, width, uint64(columns), cudart.CudaMemcpyDefault)
	}
	if result != 0 {
		return Status(cublas.CUBLAS_STATUS_MAPPING_ERROR)
	}
	return 0
}
