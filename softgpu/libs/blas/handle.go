// Package blas is the software GPU's cuBLAS. Package kit says how its functions are written and bound.
package blas

import (
	"rcuda/proto/abi/cu"
	"rcuda/proto/abi/cublas"
	"rcuda/softgpu/libs/kit"
)

// Statuses are cuBLAS's numbers for the failures.
var Statuses = kit.Statuses[cublas.CublasStatus_t]{
	kit.Invalid:      cublas.CUBLAS_STATUS_INVALID_VALUE,
	kit.BadHandle:    cublas.CUBLAS_STATUS_NOT_INITIALIZED,
	kit.NoContext:    cublas.CUBLAS_STATUS_NOT_INITIALIZED,
	kit.Unsupported:  cublas.CUBLAS_STATUS_NOT_SUPPORTED,
	kit.LaunchFailed: cublas.CUBLAS_STATUS_EXECUTION_FAILED,
}

// Version is also cuBLASLt's.
var Version = kit.Version{cublas.CUBLAS_VER_MAJOR, cublas.CUBLAS_VER_MINOR, cublas.CUBLAS_VER_PATCH}

// Handle is a cublasHandle_t.
type Handle = cublas.CublasHandle_t

// state is what a handle has been set to. Only the queue affects results: we always compute at full precision.
type state struct {
	kit.Queue
	math     cublas.CublasMath_t
	atomics  cublas.CublasAtomicsMode_t
	smTarget int32
}

func find(h Handle) *state { return kit.Find[state](h, kit.BadHandle) }

// ContextOf is the context that a handle was made in.
func ContextOf(h Handle) cu.CUcontext { return find(h).Context }

//softgpu:serves cublasCreate_v2
func Create(c kit.Call, h *Handle) { kit.Create(h, &state{Queue: kit.Queue{Context: c.Context()}}) }

//softgpu:serves cublasDestroy_v2
func Destroy(_ kit.Call, h Handle) { kit.Destroy[state](h, kit.BadHandle) }

//softgpu:serves cublasGetVersion_v2
func GetVersion(_ kit.Call, _ Handle, version *int32) { kit.Put(version, Version.Number(10000)) }

//softgpu:serves cublasGetProperty cublasLtGetProperty
func GetProperty(_ kit.Call, which int, value *int32) { Version.Property(which, value) }

//softgpu:serves cublasGetCudartVersion cublasLtGetCudartVersion
func GetCudartVersion(kit.Call) int { return cu.CUDA_VERSION }

//softgpu:serves cublasSetStream_v2
func SetStream(_ kit.Call, h Handle, stream cu.CUstream) { find(h).Stream = stream }

//softgpu:serves cublasGetStream_v2
func GetStream(_ kit.Call, h Handle, stream *cu.CUstream) { kit.Put(stream, find(h).Stream) }

// WorkspaceAlignment is what cuBLAS and cuBLASLt ask of a workspace.
const WorkspaceAlignment = 256

//softgpu:serves cublasSetWorkspace_v2
func SetWorkspace(_ kit.Call, h Handle, workspace uintptr, _ uint64) {
	find(h)
	kit.Valid(workspace%WorkspaceAlignment == 0)
}

//softgpu:serves cublasSetPointerMode_v2
func SetPointerMode(_ kit.Call, h Handle, mode uint32) { find(h).SetPointerMode(mode) }

//softgpu:serves cublasGetPointerMode_v2
func GetPointerMode(_ kit.Call, h Handle, mode *cublas.CublasPointerMode_t) {
	kit.Put(mode, cublas.CublasPointerMode_t(find(h).PointerMode()))
}

//softgpu:serves cublasSetMathMode
func SetMathMode(_ kit.Call, h Handle, mode cublas.CublasMath_t) {
	const flags = cublas.CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION | cublas.CUBLAS_FP64_EMULATED_FIXEDPOINT_MATH
	s := find(h)
	kit.Valid(mode&^flags <= cublas.CUBLAS_FP32_EMULATED_BF16X9_MATH)
	s.math = mode
}

//softgpu:serves cublasGetMathMode
func GetMathMode(_ kit.Call, h Handle, mode *cublas.CublasMath_t) { kit.Put(mode, find(h).math) }

//softgpu:serves cublasSetAtomicsMode
func SetAtomicsMode(_ kit.Call, h Handle, mode cublas.CublasAtomicsMode_t) {
	s := find(h)
	kit.Valid(mode <= cublas.CUBLAS_ATOMICS_ALLOWED)
	s.atomics = mode
}

//softgpu:serves cublasGetAtomicsMode
func GetAtomicsMode(_ kit.Call, h Handle, mode *cublas.CublasAtomicsMode_t) {
	kit.Put(mode, find(h).atomics)
}

//softgpu:serves cublasSetSmCountTarget
func SetSmCountTarget(_ kit.Call, h Handle, target int32) {
	s := find(h)
	kit.Valid(target >= 0)
	s.smTarget = target
}

//softgpu:serves cublasGetSmCountTarget
func GetSmCountTarget(_ kit.Call, h Handle, target *int32) { kit.Put(target, find(h).smTarget) }
