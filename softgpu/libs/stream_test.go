package libs

import (
	"math"
	"testing"

	"rcuda/proto/abi/cu"
	"rcuda/proto/abi/cublas"
	"rcuda/proto/abi/cufft"
	"rcuda/proto/abi/curand"
	"rcuda/proto/abi/cusparse"
)

func (r *rig) graph(f func(stream uintptr)) uintptr {
	stream, graph := r.create("cuStreamCreate", 0), new(uintptr)
	r.ok("cuStreamBeginCapture_v2", stream, cu.CU_STREAM_CAPTURE_MODE_GLOBAL)
	f(stream)
	r.ok("cuStreamEndCapture", stream, graph)
	return *graph
}

func (r *rig) capture(f func(stream uintptr)) (launch func()) {
	exec := r.create("cuGraphInstantiateWithFlags", r.graph(f), 0)
	return func() { r.ok("cuGraphLaunch", exec, 0) }
}

func TestWorkWaitsForItsStream(t *testing.T) {
	r := newRig(t, 1)
	h, stream, gate := r.create("cublasCreate_v2"), r.create("cuStreamCreate", cu.CU_STREAM_NON_BLOCKING), r.integers(int32s, 0)
	x, onHost, onDevice := r.upload(single, 1), single.encode(2), r.upload(single, 3)
	r.ok("cuCtxSynchronize")
	r.ok("cuStreamWaitValue32_v2", stream, gate, 1, 0)
	r.ok("cublasSetStream_v2", h, stream)
	r.ok("cublasSscal_v2", h, 1, onHost, x, 1)
	r.ok("cublasSetPointerMode_v2", h, cublas.CUBLAS_POINTER_MODE_DEVICE)
	r.ok("cublasSscal_v2", h, 1, onDevice, x, 1)
	r.ok("cublasDestroy_v2", h)
	x.holds(1)

	// A scalar on the host was read at the call, and one on the device will be when the stream gets there.
	clear(onHost)
	r.ok("cuMemsetD32_v2", onDevice, math.Float32bits(5), 1)
	r.ok("cuStreamWriteValue32_v2", 0, gate, 1, 0)
	r.ok("cuStreamSynchronize", stream)
	x.holds(10)
}

func TestCapture(t *testing.T) {
	r := newRig(t, 1)
	h, x := r.create("cublasCreate_v2"), r.upload(single, 1)
	scale := func(by complex128) func(uintptr) {
		return func(stream uintptr) {
			alpha := single.encode(by)
			r.ok("cublasSetStream_v2", h, stream)
			r.ok("cublasSscal_v2", h, 1, alpha, x, 1)
			clear(alpha)
		}
	}
	exec := r.create("cuGraphInstantiateWithFlags", r.graph(scale(2)), 0)
	x.holds(1)
	r.ok("cuGraphLaunch", exec, 0)
	r.ok("cuGraphLaunch", exec, 0)
	r.ok("cuGraphExecUpdate_v2", exec, r.graph(scale(3)), new(cu.CUgraphExecUpdateResultInfo))
	r.ok("cuGraphLaunch", exec, 0)
	x.holds(12)

	stream := r.create("cuStreamCreate", 0)
	r.ok("cublasSetStream_v2", h, stream)
	r.ok("cuStreamBeginCapture_v2", stream, cu.CU_STREAM_CAPTURE_MODE_GLOBAL)
	r.is(cublas.CUBLAS_STATUS_EXECUTION_FAILED, "cublasSnrm2_v2", h, 1, x, 1, new(float32))
	r.is(cu.CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "cuStreamEndCapture", stream, new(uintptr))
}

func TestBadPointersAreFaults(t *testing.T) {
	const huge = math.MaxInt64
	one := single.encode(1)
	cases := map[string]func(r *rig, h uintptr, x buffer){
		"past the end": func(r *rig, h uintptr, x buffer) { r.ok("cublasSscal_v2", h, 1000, one, x, 1) },
		"on the host":  func(r *rig, h uintptr, x buffer) { r.ok("cublasScopy_v2", h, 1, one, 1, x, 1) },
		"null": func(r *rig, h uintptr, x buffer) {
			r.ok("cublasSgemm_v2", h, 0, 0, 1, 1, 1, one, 0, 1, x, 1, one, x, 1)
		},
		"overflow": func(r *rig, h uintptr, x buffer) { r.ok("cublasScopy_v2_64", h, 5, x, 1<<62, x, math.MinInt64) },
		"huge matrix": func(r *rig, h uintptr, x buffer) {
			r.ok("cublasStrsm_v2_64", h, 0, 0, 0, 0, huge, huge, one, x, huge, x, huge)
		},
		"huge triangle": func(r *rig, h uintptr, x buffer) { r.ok("cublasStrsv_v2_64", h, 0, 0, 0, huge, x, huge, x, 1) },
		"huge packed":   func(r *rig, h uintptr, x buffer) { r.ok("cublasSspr_v2_64", h, 0, huge, one, x, 1, x) },
		"huge band": func(r *rig, h uintptr, x buffer) {
			r.ok("cublasSgbmv_v2_64", h, 0, 2, 2, 0, huge-1, one, x, huge, x, 1, one, x, 1)
		},
		"in a list": func(r *rig, h uintptr, x buffer) {
			list := r.integers(int64s, int(x.addr), 8)
			r.ok("cublasSgemmBatched", h, 0, 0, 1, 1, 1, one, list, 1, list, 1, one, list, 1, 2)
		},
		"pivot": func(r *rig, _ uintptr, x buffer) {
			r.ok("cusolverDnSgetrs", r.create("cusolverDnCreate"), 0, 1, 1, x, 1, r.integers(int32s, 2), x, 1, r.alloc(4))
		},
		"workspace": func(r *rig, _ uintptr, x buffer) {
			r.ok("cusolverDnSgetrf", r.create("cusolverDnCreate"), 1, 1, x, 1, 0, 0, r.alloc(4))
		},
		"transform": func(r *rig, _ uintptr, _ buffer) {
			plan := r.create("cufftPlan1d", 1000, cufft.CUFFT_C2C, 1)
			x := r.alloc(1<<16) + 1<<16 - 16 // after the plan, whose work area would otherwise lie right behind it
			r.ok("cufftExecC2C", plan, x, x, 1)
		},
		"random": func(r *rig, _ uintptr, x buffer) {
			r.ok("curandGenerate", r.create("curandCreateGenerator", curand.CURAND_RNG_PSEUDO_DEFAULT), x, 1000)
		},
		"column": func(r *rig, _ uintptr, x buffer) {
			_, v := r.denseVector(single, 1)
			a := r.create("cusparseCreateCsr", 1, 1, 1, r.integers(int32s, 0, 1), r.integers(int32s, 7), x,
				cusparse.CUSPARSE_INDEX_32I, cusparse.CUSPARSE_INDEX_32I, 0, single.code)
			r.buffered("cusparseSpMV", "", r.create("cusparseCreate"), 0, one, a, v, one, v, single.code, 0)
		},
	}
	for name, misuse := range cases {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 1)
			h, x := r.create("cublasCreate_v2"), r.alloc(1<<16)
			misuse(r, h, buffer{addr: x + 1<<16 - 16})
			r.is(cu.CUDA_ERROR_ILLEGAL_ADDRESS, "cuCtxSynchronize")
			r.is(cublas.CUBLAS_STATUS_EXECUTION_FAILED, "cublasSscal_v2", h, 1, one, x, 1)
		})
	}
	r := newRig(t, 1)
	r.ok("cublasSscal_v2", r.create("cublasCreate_v2"), 1, one, r.alloc(8)+2, 1)
	r.is(cu.CUDA_ERROR_MISALIGNED_ADDRESS, "cuCtxSynchronize")
}

func TestOperandsMayCrossMappings(t *testing.T) {
	const size = 2 << 20
	r := newRig(t, 1)
	device := cu.CUmemLocation{Type: cu.CU_MEM_LOCATION_TYPE_DEVICE}
	base := r.create("cuMemAddressReserve", 2*size, 0, 0, 0)
	for i := range uintptr(2) {
		physical := r.create("cuMemCreate", size, &cu.CUmemAllocationProp{Type: cu.CU_MEM_ALLOCATION_TYPE_PINNED, Location: device}, 0)
		r.ok("cuMemMap", base+i*size, size, 0, physical, 0)
	}
	r.ok("cuMemSetAccess", base, 2*size, &cu.CUmemAccessDesc{Location: device, Flags: cu.CU_MEM_ACCESS_FLAGS_PROT_READWRITE}, 1)
	h, x := r.create("cublasCreate_v2"), buffer{r, single, base + size - 12, 6}
	r.ok("cuMemcpyHtoD_v2", x, single.encode(1, 2, 3, 4, 5, 6), 24)
	r.ok("cublasSswap_v2", h, 3, x, 2, x.addr+4, 2)
	x.holds(2, 1, 4, 3, 6, 5)

	r.ok("cuMemSetAccess", base+size, size, &cu.CUmemAccessDesc{Location: device, Flags: cu.CU_MEM_ACCESS_FLAGS_PROT_READ}, 1)
	r.ok("cublasSasum_v2", h, 6, x, 1, new(float32))
	r.ok("cublasSscal_v2", h, 6, single.encode(2), x, 1)
	r.is(cu.CUDA_ERROR_ILLEGAL_ADDRESS, "cuCtxSynchronize")
}

func TestArgumentsAreChecked(t *testing.T) {
	const invalid, unsupported = cublas.CUBLAS_STATUS_INVALID_VALUE, cublas.CUBLAS_STATUS_NOT_SUPPORTED
	r := newRig(t, 1)
	h, x, one := r.create("cublasCreate_v2"), r.alloc(1024), single.encode(1)
	r.is(invalid, "cublasSgemm_v2", h, 0, 0, -1, 2, 2, one, x, 2, x, 2, one, x, 2)
	r.is(invalid, "cublasSgemm_v2", h, 3, 0, 2, 2, 2, one, x, 2, x, 2, one, x, 2)
	r.is(invalid, "cublasSgemm_v2", h, transposed, 0, 2, 2, 3, one, x, 2, x, 3, one, x, 2)
	r.is(invalid, "cublasSgemm_v2", h, 0, 0, 2, 2, 2, 0, x, 2, x, 2, one, x, 2)
	r.is(invalid, "cublasSgemv_v2", h, 0, 2, 2, one, x, 2, x, 0, one, x, 1)
	r.is(invalid, "cublasSgeam", h, transposed, 0, 2, 2, one, x, 2, one, x, 2, x, 2)
	r.is(invalid, "cublasSetWorkspace_v2", h, x+16, 256)
	r.is(unsupported, "cublasGemmEx", h, 0, 0, 2, 2, 2, one, x, single.code, 2, x, double.code, 2, one, x, single.code, 2, cublas.CUBLAS_COMPUTE_32F, -1)
	r.is(unsupported, "cublasGemmEx", h, 0, 0, 2, 2, 2, one, x, int8s.code, 2, x, int8s.code, 2, one, x, int32s.code, 2, cublas.CUBLAS_COMPUTE_32I, -1)
	r.is(unsupported, "cublasDotEx", h, 2, x, 999, 1, x, 999, 1, one, 999, 999)
	r.ok("cublasSgemm_v2", h, 0, 0, 2, 2, 2, single.encode(0), 0, 2, 0, 2, one, x, 2) // with no A and no B
	r.ok("cuCtxSynchronize")

	newRig(t, 2)
	r.is(cublas.CUBLAS_STATUS_EXECUTION_FAILED, "cublasSscal_v2", h, 1, one, x, 1) // in another context
	r.ok("cublasDestroy_v2", h)
	r.is(cublas.CUBLAS_STATUS_NOT_INITIALIZED, "cublasSscal_v2", h, 1, one, x, 1)
}
