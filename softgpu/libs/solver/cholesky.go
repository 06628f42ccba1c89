package solver

import (
	"rcuda/softgpu/libs/dense"
	"rcuda/softgpu/libs/kit"
)

// lower views a Hermitian matrix, or its factor, so that the stored triangle is the lower one.
func lower(typ kit.Type, fill kit.Fill, n int, addr uintptr, lda int) kit.Operand {
	a := kit.Columns(typ, addr, n, n, lda)
	if fill.Checked() == kit.Upper {
		return a.Apply(kit.Adjoint)
	}
	return a
}

//softgpu:serves cusolverDn?potrf_bufferSize cusolverDn?potri_bufferSize
func CholeskyLength(_ kit.Call, typ kit.Type, h Handle, fill kit.Fill, n int, a uintptr, lda int, length *int32) {
	putLength(h, lower(typ, fill, n, a, lda), length)
}

//softgpu:serves cusolverDnXpotrf_bufferSize
func XpotrfSizes(
	_ kit.Call, h Handle, p Params, fill kit.Fill, n int, aType kit.Type, a uintptr, lda int, compute kit.Type, onDevice, onHost *uint64,
) {
	checkX(p, aType, compute)
	putSizes(h, lower(aType, fill, n, a, lda), onDevice, onHost)
}

//softgpu:serves cusolverDn?potrf
func Potrf(c kit.Call, typ kit.Type, h Handle, fill kit.Fill, n int, addr uintptr, lda int, work uintptr, length int, info uintptr) {
	a := lower(typ, fill, n, addr, lda)
	potrf(c, h, a, typedWorkspace(a, work, length), info, 1)
}

//softgpu:serves cusolverDn?potrfBatched
func PotrfBatched(c kit.Call, typ kit.Type, h Handle, fill kit.Fill, n int, a uintptr, lda int, info uintptr, count int) {
	potrf(c, h, lower(typ, fill, n, a, lda).Listed(), workspace{}, info, count)
}

//softgpu:serves cusolverDnXpotrf
func Xpotrf(
	c kit.Call, h Handle, p Params, fill kit.Fill, n int, aType kit.Type, addr uintptr, lda int, compute kit.Type,
	work uintptr, size int, onHost uintptr, hostSize int, info uintptr,
) {
	checkX(p, aType, compute)
	a := lower(aType, fill, n, addr, lda)
	potrf(c, h, a, xWorkspace(a, work, size, onHost, hostSize), info, 1)
}

func potrf(c kit.Call, h Handle, a kit.Operand, w workspace, info uintptr, count int) {
	launch(c, h, a, w, info, count, func(m kit.Memory, batch int) (minor int) {
		dense.Change(m.Member(a, batch, kit.Write), kit.Lower, func(factor dense.Copy) { minor = factor.Cholesky() })
		return minor
	})
}

//softgpu:serves cusolverDn?potrs
func Potrs(c kit.Call, typ kit.Type, h Handle, fill kit.Fill, n, columns int, a uintptr, lda int, b uintptr, ldb int, info uintptr) {
	potrs(c, h, lower(typ, fill, n, a, lda), kit.Columns(typ, b, n, columns, ldb), info, 1)
}

//softgpu:serves cusolverDn?potrsBatched
func PotrsBatched(
	c kit.Call, typ kit.Type, h Handle, fill kit.Fill, n, columns int, a uintptr, lda int, b uintptr, ldb int, info uintptr, count int,
) {
	kit.Valid(columns == 1 && count >= 0)
	potrs(c, h, lower(typ, fill, n, a, lda).Listed(), kit.Columns(typ, b, n, columns, ldb).Listed(), info, count)
}

//softgpu:serves cusolverDnXpotrs
func Xpotrs(
	c kit.Call, h Handle, p Params, fill kit.Fill, n, columns int, aType kit.Type, a uintptr, lda int, bType kit.Type, b uintptr, ldb int, info uintptr,
) {
	checkX(p, aType, bType)
	Potrs(c, aType, h, fill, n, columns, a, lda, b, ldb, info)
}

// potrs has one info for the whole batch.
func potrs(c kit.Call, h Handle, a, b kit.Operand, info uintptr, count int) {
	launch(c, h, b, workspace{}, info, 1, func(m kit.Memory, _ int) int {
		for batch := range count {
			dense.Change(m.Member(b, batch, kit.Write), kit.Full, func(x dense.Copy) { solveCholesky(x, m.Member(a, batch, kit.Read)) })
		}
		return 0
	})
}

func solveCholesky(x dense.Copy, factor kit.Matrix) {
	x.Solve(dense.Load(factor, kit.Lower), kit.Lower, false)
	x.Solve(dense.Load(factor.Apply(kit.Adjoint), kit.Upper), kit.Upper, false)
}

//softgpu:serves cusolverDn?potri
func Potri(c kit.Call, typ kit.Type, h Handle, fill kit.Fill, n int, addr uintptr, lda int, work uintptr, length int, info uintptr) {
	a := lower(typ, fill, n, addr, lda)
	launch(c, h, a, typedWorkspace(a, work, length), info, 1, func(m kit.Memory, _ int) int {
		factor := m.Write(a)
		zero := dense.FirstZero(factor)
		if zero == 0 {
			x := dense.Identity(typ, n, n)
			solveCholesky(x, factor)
			x.Store(factor, kit.Lower)
		}
		return zero
	})
}
