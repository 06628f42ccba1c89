// Package fft is the software GPU's cuFFT, for one GPU and without callbacks. Package kit says how its functions are
// written and bound.
package fft

import (
	"rcuda/proto/abi/cu"
	"rcuda/proto/abi/cufft"
	"rcuda/softgpu/libs/kit"
)

// Statuses are cuFFT's numbers for the failures.
var Statuses = kit.Statuses[cufft.CufftResult]{
	kit.Invalid:      cufft.CUFFT_INVALID_VALUE,
	kit.BadHandle:    cufft.CUFFT_INVALID_PLAN,
	kit.NoContext:    cufft.CUFFT_SETUP_FAILED,
	kit.Unsupported:  cufft.CUFFT_NOT_SUPPORTED,
	kit.LaunchFailed: cufft.CUFFT_EXEC_FAILED,
}

var version = kit.Version{cufft.CUFFT_VER_MAJOR, cufft.CUFFT_VER_MINOR, cufft.CUFFT_VER_PATCH}

//softgpu:serves cufftGetVersion
func GetVersion(_ kit.Call, number *int32) { kit.Put(number, version.Number(1000)) }

//softgpu:serves cufftGetProperty
func GetProperty(_ kit.Call, which int, value *int32) { version.Property(which, value) }

// Plan is a cufftHandle, and Kind a cufftType.
type (
	Plan = cufft.CufftHandle
	Kind = cufft.CufftType
)

type plan struct {
	kit.Queue
	*transform      // nil until it is made
	manual     bool // the program provides the work area
	workArea   uintptr
	ownArea    cu.CUdeviceptr // unused, but it takes the device's memory as NVIDIA's does
}

func find(h Plan) *plan { return kit.Find[plan](h, kit.BadHandle) }

func made(h Plan) *plan {
	p := find(h)
	kit.Require(p.transform != nil, kit.BadHandle)
	return p
}

//softgpu:serves cufftCreate
func Create(_ kit.Call, h *Plan) { kit.Create(h, &plan{}) }

//softgpu:serves cufftDestroy
func Destroy(c kit.Call, h Plan) {
	var current cu.CUcontext
	if p := find(h); p.ownArea != 0 && c.Thread.CuCtxGetCurrent(&current) == cu.CUDA_SUCCESS && current == p.Context {
		c.Thread.CuMemFree_v2(p.ownArea) // otherwise it ends with its context
	}
	kit.Destroy[plan](h, kit.BadHandle)
}

func (t *transform) allocateArea(c kit.Call) (area cu.CUdeviceptr) {
	kit.Require(c.Thread.CuMemAlloc_v2(&area, uint64(t.workSize())) != cu.CUDA_ERROR_OUT_OF_MEMORY, cufft.CUFFT_ALLOC_FAILED)
	return area
}

//softgpu:serves cufftSetStream
func SetStream(_ kit.Call, h Plan, stream cu.CUstream) { find(h).Stream = stream }

//softgpu:serves cufftSetAutoAllocation
func SetAutoAllocation(_ kit.Call, h Plan, automatic int) {
	if p := find(h); p.transform == nil { // later, the work area is there or not
		p.manual = automatic == 0
	}
}

//softgpu:serves cufftSetWorkArea
func SetWorkArea(_ kit.Call, h Plan, addr uintptr) {
	p := find(h)
	p.manual, p.workArea = true, addr
}

//softgpu:serves cufftGetSize
func GetSize(_ kit.Call, h Plan, size *uint64) { made(h).estimate(size) }

// kinds has the types of each kind's input and output.
var kinds = map[Kind][2]kit.Type{
	cufft.CUFFT_C2C: {kit.C32F, kit.C32F}, cufft.CUFFT_R2C: {kit.R32F, kit.C32F}, cufft.CUFFT_C2R: {kit.C32F, kit.R32F},
	cufft.CUFFT_Z2Z: {kit.C64F, kit.C64F}, cufft.CUFFT_D2Z: {kit.R64F, kit.C64F}, cufft.CUFFT_Z2D: {kit.C64F, kit.R64F},
}

func typesOf(kind Kind) [2]kit.Type {
	types, ok := kinds[kind]
	kit.Require(ok, cufft.CUFFT_INVALID_TYPE)
	return types
}

func basic(c kit.Call, kind Kind, batch int, n ...int) *transform {
	return newTransform(c, n, layout{typ: typesOf(kind)[0]}, layout{typ: typesOf(kind)[1]}, batch)
}

// advanced takes arrays on the host whose integers have the type index.
func advanced(
	c kit.Call, index kit.Type, rank int, n, inEmbed uintptr, inStride, inDist int, outEmbed uintptr, outStride, outDist int,
	types [2]kit.Type, batch int,
) *transform {
	kit.Valid(rank >= 1 && rank <= 3 && n != 0)
	read := func(addr uintptr) (sizes []int) {
		for i := 0; i < rank && addr != 0; i++ {
			sizes = append(sizes, kit.OnHost(index, addr, rank).Int(i))
		}
		return sizes
	}
	return newTransform(c, read(n), layout{types[0], read(inEmbed), inStride, inDist}, layout{types[1], read(outEmbed), outStride, outDist}, batch)
}

// checkedTypes takes the types of an Xt form, of which one may be real.
func checkedTypes(in, out, compute kit.Type) [2]kit.Type {
	kit.Require(compute.Widened().Standard() && compute.IsComplex(), cufft.CUFFT_INVALID_TYPE)
	kit.Require(in == compute && (out == compute || out == compute.Real()) || in == compute.Real() && out == compute, cufft.CUFFT_INVALID_TYPE)
	return [2]kit.Type{in, out}
}

// Each way to describe a transform comes in four forms, which these methods finish.

func (t *transform) estimate(size *uint64) { kit.Put(size, uint64(t.workSize())) }

func (t *transform) measure(h Plan, size *uint64) {
	find(h)
	t.estimate(size)
}

func (t *transform) create(c kit.Call, h *Plan) {
	kit.Create(h, &plan{Queue: kit.Queue{Context: c.Context()}, transform: t, ownArea: t.allocateArea(c)})
}

func (t *transform) install(c kit.Call, h Plan, size *uint64) {
	p, ctx := find(h), c.Context()
	kit.Require(p.transform == nil, kit.BadHandle)
	if t.estimate(size); !p.manual {
		p.ownArea = t.allocateArea(c)
	}
	p.Context, p.transform = ctx, t
}

//softgpu:serves cufftXtExec
func Execute(c kit.Call, h Plan, in, out uintptr, direction int) {
	p := *made(h)
	kit.Valid(in != 0 && out != 0 && (in|out)%uintptr(p.complexSize()) == 0)
	kit.Valid(p.isReal() || direction == cufft.CUFFT_FORWARD || direction == cufft.CUFFT_INVERSE)
	kit.Require(!p.manual || p.workArea != 0, cufft.CUFFT_NO_WORKSPACE)
	inverse := !p.out.typ.IsComplex() || !p.isReal() && direction == cufft.CUFFT_INVERSE
	p.Launch(c, kit.Cost(p.points(), p.batch, 8), func(m kit.Memory) {
		if p.manual {
			m.Workspace(p.workArea, p.workSize())
		}
		p.run(m, in, out, inverse)
	})
}

func executeKind(c kit.Call, h Plan, kind Kind, in, out uintptr, direction int) {
	p := made(h)
	kit.Valid(kinds[kind] == [2]kit.Type{p.in.typ, p.out.typ})
	Execute(c, h, in, out, direction)
}
