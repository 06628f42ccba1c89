package fft

import (
	"rcuda/proto/abi/cufft"
	"rcuda/softgpu/libs/kit"
)

//softgpu:serves cufftPlan1d
func Plan1d(c kit.Call, h *Plan, n int, kind Kind, batch int) { basic(c, kind, batch, n).create(c, h) }

//softgpu:serves cufftEstimate1d
func Estimate1d(c kit.Call, n int, kind Kind, batch int, size *uint64) {
	basic(c, kind, batch, n).estimate(size)
}

//softgpu:serves cufftMakePlan1d
func MakePlan1d(c kit.Call, h Plan, n int, kind Kind, batch int, size *uint64) {
	basic(c, kind, batch, n).install(c, h, size)
}

//softgpu:serves cufftGetSize1d
func GetSize1d(c kit.Call, h Plan, n int, kind Kind, batch int, size *uint64) {
	basic(c, kind, batch, n).measure(h, size)
}

//softgpu:serves cufftPlan2d
func Plan2d(c kit.Call, h *Plan, nx, ny int, kind Kind) { basic(c, kind, 1, nx, ny).create(c, h) }

//softgpu:serves cufftEstimate2d
func Estimate2d(c kit.Call, nx, ny int, kind Kind, size *uint64) {
	basic(c, kind, 1, nx, ny).estimate(size)
}

//softgpu:serves cufftMakePlan2d
func MakePlan2d(c kit.Call, h Plan, nx, ny int, kind Kind, size *uint64) {
	basic(c, kind, 1, nx, ny).install(c, h, size)
}

//softgpu:serves cufftGetSize2d
func GetSize2d(c kit.Call, h Plan, nx, ny int, kind Kind, size *uint64) {
	basic(c, kind, 1, nx, ny).measure(h, size)
}

//softgpu:serves cufftPlan3d
func Plan3d(c kit.Call, h *Plan, nx, ny, nz int, kind Kind) {
	basic(c, kind, 1, nx, ny, nz).create(c, h)
}

//softgpu:serves cufftEstimate3d
func Estimate3d(c kit.Call, nx, ny, nz int, kind Kind, size *uint64) {
	basic(c, kind, 1, nx, ny, nz).estimate(size)
}

//softgpu:serves cufftMakePlan3d
func MakePlan3d(c kit.Call, h Plan, nx, ny, nz int, kind Kind, size *uint64) {
	basic(c, kind, 1, nx, ny, nz).install(c, h, size)
}

//softgpu:serves cufftGetSize3d
func GetSize3d(c kit.Call, h Plan, nx, ny, nz int, kind Kind, size *uint64) {
	basic(c, kind, 1, nx, ny, nz).measure(h, size)
}

//softgpu:serves cufftPlanMany
func PlanMany(
	c kit.Call, h *Plan, rank int, n, inEmbed uintptr, inStride, inDist int, outEmbed uintptr, outStride, outDist int,
	kind Kind, batch int,
) {
	advanced(c, kit.R32I, rank, n, inEmbed, inStride, inDist, outEmbed, outStride, outDist, typesOf(kind), batch).create(c, h)
}

//softgpu:serves cufftEstimateMany
func EstimateMany(
	c kit.Call, rank int, n, inEmbed uintptr, inStride, inDist int, outEmbed uintptr, outStride, outDist int,
	kind Kind, batch int, size *uint64,
) {
	advanced(c, kit.R32I, rank, n, inEmbed, inStride, inDist, outEmbed, outStride, outDist, typesOf(kind), batch).estimate(size)
}

//softgpu:serves cufftMakePlanMany
func MakePlanMany(
	c kit.Call, h Plan, rank int, n, inEmbed uintptr, inStride, inDist int, outEmbed uintptr, outStride, outDist int,
	kind Kind, batch int, size *uint64,
) {
	advanced(c, kit.R32I, rank, n, inEmbed, inStride, inDist, outEmbed, outStride, outDist, typesOf(kind), batch).install(c, h, size)
}

//softgpu:serves cufftGetSizeMany
func GetSizeMany(
	c kit.Call, h Plan, rank int, n, inEmbed uintptr, inStride, inDist int, outEmbed uintptr, outStride, outDist int,
	kind Kind, batch int, size *uint64,
) {
	advanced(c, kit.R32I, rank, n, inEmbed, inStride, inDist, outEmbed, outStride, outDist, typesOf(kind), batch).measure(h, size)
}

//softgpu:serves cufftMakePlanMany64
func MakePlanMany64(
	c kit.Call, h Plan, rank int, n, inEmbed uintptr, inStride, inDist int, outEmbed uintptr, outStride, outDist int,
	kind Kind, batch int, size *uint64,
) {
	advanced(c, kit.R64I, rank, n, inEmbed, inStride, inDist, outEmbed, outStride, outDist, typesOf(kind), batch).install(c, h, size)
}

//softgpu:serves cufftGetSizeMany64
func GetSizeMany64(
	c kit.Call, h Plan, rank int, n, inEmbed uintptr, inStride, inDist int, outEmbed uintptr, outStride, outDist int,
	kind Kind, batch int, size *uint64,
) {
	advanced(c, kit.R64I, rank, n, inEmbed, inStride, inDist, outEmbed, outStride, outDist, typesOf(kind), batch).measure(h, size)
}

//softgpu:serves cufftXtMakePlanMany
func XtMakePlanMany(
	c kit.Call, h Plan, rank int, n, inEmbed uintptr, inStride, inDist int, in kit.Type,
	outEmbed uintptr, outStride, outDist int, out kit.Type, batch int, size *uint64, compute kit.Type,
) {
	advanced(c, kit.R64I, rank, n, inEmbed, inStride, inDist, outEmbed, outStride, outDist, checkedTypes(in, out, compute), batch).install(c, h, size)
}

//softgpu:serves cufftXtGetSizeMany
func XtGetSizeMany(
	c kit.Call, h Plan, rank int, n, inEmbed uintptr, inStride, inDist int, in kit.Type,
	outEmbed uintptr, outStride, outDist int, out kit.Type, batch int, size *uint64, compute kit.Type,
) {
	advanced(c, kit.R64I, rank, n, inEmbed, inStride, inDist, outEmbed, outStride, outDist, checkedTypes(in, out, compute), batch).measure(h, size)
}

//softgpu:serves cufftExecC2C
func ExecC2C(c kit.Call, h Plan, in, out uintptr, direction int) {
	executeKind(c, h, cufft.CUFFT_C2C, in, out, direction)
}

//softgpu:serves cufftExecZ2Z
func ExecZ2Z(c kit.Call, h Plan, in, out uintptr, direction int) {
	executeKind(c, h, cufft.CUFFT_Z2Z, in, out, direction)
}

//softgpu:serves cufftExecR2C
func ExecR2C(c kit.Call, h Plan, in, out uintptr) { executeKind(c, h, cufft.CUFFT_R2C, in, out, 0) }

//softgpu:serves cufftExecD2Z
func ExecD2Z(c kit.Call, h Plan, in, out uintptr) { executeKind(c, h, cufft.CUFFT_D2Z, in, out, 0) }

//softgpu:serves cufftExecC2R
func ExecC2R(c kit.Call, h Plan, in, out uintptr) { executeKind(c, h, cufft.CUFFT_C2R, in, out, 0) }

//softgpu:serves cufftExecZ2D
func ExecZ2D(c kit.Call, h Plan, in, out uintptr) { executeKind(c, h, cufft.CUFFT_Z2D, in, out, 0) }
