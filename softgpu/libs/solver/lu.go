package solver

import (
	"rcuda/softgpu/libs/dense"
	"rcuda/softgpu/libs/kit"
)

//softgpu:serves cusolverDn?getrf_bufferSize cusolverDn?geqrf_bufferSize
func FactorLength(_ kit.Call, typ kit.Type, h Handle, m, n int, a uintptr, lda int, length *int32) {
	putLength(h, kit.Columns(typ, a, m, n, lda), length)
}

//softgpu:serves cusolverDnXgetrf_bufferSize
func XgetrfSizes(_ kit.Call, h Handle, p Params, m, n int, aType kit.Type, a uintptr, lda int, compute kit.Type, onDevice, onHost *uint64) {
	checkX(p, aType, compute)
	putSizes(h, kit.Columns(aType, a, m, n, lda), onDevice, onHost)
}

//softgpu:serves cusolverDn?getrf
func Getrf(c kit.Call, typ kit.Type, h Handle, m, n int, addr uintptr, lda int, work, pivots, info uintptr) {
	a := kit.Columns(typ, addr, m, n, lda)
	getrf(c, h, a, typedWorkspace(a, work, workLength(a)), pivotsAt(kit.R32I, pivots, min(m, n)), info)
}

//softgpu:serves cusolverDnXgetrf
func Xgetrf(
	c kit.Call, h Handle, p Params, m, n int, aType kit.Type, addr uintptr, lda int, pivots uintptr, compute kit.Type,
	work uintptr, size int, onHost uintptr, hostSize int, info uintptr,
) {
	checkX(p, aType, compute)
	a := kit.Columns(aType, addr, m, n, lda)
	getrf(c, h, a, xWorkspace(a, work, size, onHost, hostSize), pivotsAt(kit.R64I, pivots, min(m, n)), info)
}

// pivotsAt is empty for a null pointer, which turns pivoting off.
func pivotsAt(index kit.Type, addr uintptr, n int) kit.Operand {
	if addr == 0 {
		n = 0
	}
	return kit.Vector(index, addr, n, 1)
}

func getrf(c kit.Call, h Handle, a kit.Operand, w workspace, pivots kit.Operand, info uintptr) {
	launch(c, h, a, w, info, 1, func(m kit.Memory, _ int) (zero int) {
		dense.Change(m.Write(a), kit.Full, func(factors dense.Copy) { zero = factors.LU(m.Write(pivots).Data) })
		return zero
	})
}

//softgpu:serves cusolverDn?getrs
func Getrs(c kit.Call, typ kit.Type, h Handle, op kit.Op, n, columns int, a uintptr, lda int, pivots, b uintptr, ldb int, info uintptr) {
	getrs(c, h, op, kit.Columns(typ, a, n, n, lda), pivotsAt(kit.R32I, pivots, n), kit.Columns(typ, b, n, columns, ldb), info)
}

//softgpu:serves cusolverDnXgetrs
func Xgetrs(
	c kit.Call, h Handle, p Params, op kit.Op, n, columns int, aType kit.Type, a uintptr, lda int, pivots uintptr,
	bType kit.Type, b uintptr, ldb int, info uintptr,
) {
	checkX(p, aType, bType)
	getrs(c, h, op, kit.Columns(aType, a, n, n, lda), pivotsAt(kit.R64I, pivots, n), kit.Columns(bType, b, n, columns, ldb), info)
}

func getrs(c kit.Call, h Handle, op kit.Op, a, pivots, b kit.Operand, info uintptr) {
	kit.Valid(op <= kit.Adjoint)
	launch(c, h, b, workspace{}, info, 1, func(m kit.Memory, _ int) int {
		dense.Change(m.Write(b), kit.Full, func(x dense.Copy) { dense.SolveLU(x, m.Read(a), m.Read(pivots).Data, op) })
		return 0
	})
}
