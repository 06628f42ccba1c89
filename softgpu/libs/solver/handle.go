// Package solver is the software GPU's dense cuSOLVER: LU, Cholesky and QR, and their solves. Package kit says how its
// functions are written and bound.
package solver

import (
	"rcuda/proto/abi/cu"
	"rcuda/proto/abi/cusolver"
	"rcuda/softgpu/libs/kit"
)

// Statuses are cuSOLVER's numbers for the failures.
var Statuses = kit.Statuses[cusolver.CusolverStatus_t]{
	kit.Invalid:      cusolver.CUSOLVER_STATUS_INVALID_VALUE,
	kit.BadHandle:    cusolver.CUSOLVER_STATUS_NOT_INITIALIZED,
	kit.NoContext:    cusolver.CUSOLVER_STATUS_NOT_INITIALIZED,
	kit.Unsupported:  cusolver.CUSOLVER_STATUS_NOT_SUPPORTED,
	kit.LaunchFailed: cusolver.CUSOLVER_STATUS_EXECUTION_FAILED,
}

var version = kit.Version{cusolver.CUSOLVER_VER_MAJOR, cusolver.CUSOLVER_VER_MINOR, cusolver.CUSOLVER_VER_PATCH}

//softgpu:serves cusolverGetVersion
func GetVersion(_ kit.Call, number *int32) { kit.Put(number, version.Number(1000)) }

//softgpu:serves cusolverGetProperty
func GetProperty(_ kit.Call, which int, value *int32) { version.Property(which, value) }

// The handles.
type (
	Handle = cusolver.CusolverDnHandle_t
	Params = cusolver.CusolverDnParams_t
)

type (
	state  struct{ kit.Queue }
	params struct{} // which could only choose among algorithms
)

func find(h Handle) *state { return kit.Find[state](h, kit.BadHandle) }

//softgpu:serves cusolverDnCreate
func Create(c kit.Call, h *Handle) { kit.Create(h, &state{kit.Queue{Context: c.Context()}}) }

//softgpu:serves cusolverDnDestroy
func Destroy(_ kit.Call, h Handle) { kit.Destroy[state](h, kit.BadHandle) }

//softgpu:serves cusolverDnSetStream
func SetStream(_ kit.Call, h Handle, stream cu.CUstream) { find(h).Stream = stream }

//softgpu:serves cusolverDnGetStream
func GetStream(_ kit.Call, h Handle, stream *cu.CUstream) { kit.Put(stream, find(h).Stream) }

// SetDeterministicMode has nothing to change: our results are always the same.
//
//softgpu:serves cusolverDnSetDeterministicMode
func SetDeterministicMode(_ kit.Call, h Handle, mode cusolver.CusolverDeterministicMode_t) {
	find(h)
	kit.Valid(mode == cusolver.CUSOLVER_DETERMINISTIC_RESULTS || mode == cusolver.CUSOLVER_ALLOW_NON_DETERMINISTIC_RESULTS)
}

//softgpu:serves cusolverDnCreateParams
func CreateParams(_ kit.Call, p *Params) { kit.Create(p, &params{}) }

//softgpu:serves cusolverDnDestroyParams
func DestroyParams(_ kit.Call, p Params) { kit.Destroy[params](p, kit.Invalid) }

//softgpu:serves cusolverDnSetAdvOptions
func SetAdvancedOptions(_ kit.Call, p Params, _ uint32, algorithm cusolver.CusolverAlgMode_t) {
	kit.Find[params](p, kit.Invalid)
	kit.Valid(algorithm <= cusolver.CUSOLVER_ALG_2)
}

// checkX checks what an X form adds. Its types must all be the same.
func checkX(p Params, typ kit.Type, others ...kit.Type) {
	if p != 0 {
		kit.Find[params](p, kit.Invalid)
	}
	for _, other := range others {
		kit.Valid(other == typ && typ.Standard())
	}
}

// We need no workspace, but ask for some and check it, since programs must provide it for NVIDIA's library.
const hostWorkspace = 64

// workLength is in elements.
func workLength(a kit.Operand) int { return max(a.Rows, a.Cols, 1) }

func putLength(h Handle, a kit.Operand, length *int32) {
	find(h)
	kit.Put(length, int32(workLength(a)))
}

func putSizes(h Handle, a kit.Operand, onDevice, onHost *uint64) {
	find(h)
	kit.Put(onDevice, uint64(kit.Times(workLength(a), a.Type.Size())))
	kit.Put(onHost, hostWorkspace)
}

// workspace is the part of the caller's that was asked for.
type workspace struct {
	addr uintptr
	size int
}

func typedWorkspace(a kit.Operand, addr uintptr, length int) workspace {
	kit.Valid(length >= workLength(a))
	return workspace{addr, kit.Times(workLength(a), a.Type.Size())}
}

func xWorkspace(a kit.Operand, addr uintptr, size int, onHost uintptr, hostSize int) workspace {
	kit.Valid(onHost != 0 && hostSize >= hostWorkspace)
	return typedWorkspace(a, addr, size/a.Type.Size())
}

// launch runs work for each member of a batch that is as large as a, and stores its result in an array on the device.
func launch(c kit.Call, h Handle, a kit.Operand, w workspace, info uintptr, count int, work func(m kit.Memory, batch int) int) {
	q := find(h)
	kit.Valid(count >= 0)
	q.Launch(c, kit.Cost(a.Rows+1, a.Cols+1, workLength(a), count), func(m kit.Memory) {
		results := m.Array(kit.R32I, info, count, kit.Write)
		if a.Rows > 0 && a.Cols > 0 {
			m.Workspace(w.addr, w.size)
		}
		for batch := range count {
			results.SetInt(batch, work(m, batch))
		}
	})
}
