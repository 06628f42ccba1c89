package solver

import (
	"rcuda/proto/abi/cublas"
	"rcuda/softgpu/libs/dense"
	"rcuda/softgpu/libs/kit"
)

//softgpu:serves cusolverDnXgeqrf_bufferSize
func XgeqrfSizes(
	_ kit.Call, h Handle, p Params, m, n int, aType kit.Type, a uintptr, lda int, tauType kit.Type, _ uintptr, compute kit.Type,
	onDevice, onHost *uint64,
) {
	checkX(p, aType, tauType, compute)
	putSizes(h, kit.Columns(aType, a, m, n, lda), onDevice, onHost)
}

//softgpu:serves cusolverDn?geqrf
func Geqrf(c kit.Call, typ kit.Type, h Handle, m, n int, addr uintptr, lda int, tau, work uintptr, length int, info uintptr) {
	a := kit.Columns(typ, addr, m, n, lda)
	geqrf(c, h, a, tau, typedWorkspace(a, work, length), info)
}

//softgpu:serves cusolverDnXgeqrf
func Xgeqrf(
	c kit.Call, h Handle, p Params, m, n int, aType kit.Type, addr uintptr, lda int, tauType kit.Type, tau uintptr, compute kit.Type,
	work uintptr, size int, onHost uintptr, hostSize int, info uintptr,
) {
	checkX(p, aType, tauType, compute)
	a := kit.Columns(aType, addr, m, n, lda)
	geqrf(c, h, a, tau, xWorkspace(a, work, size, onHost, hostSize), info)
}

func geqrf(c kit.Call, h Handle, a kit.Operand, tau uintptr, w workspace, info uintptr) {
	launch(c, h, a, w, info, 1, func(m kit.Memory, _ int) int {
		dense.Change(m.Write(a), kit.Full, func(factors dense.Copy) { factors.QR(m.Array(a.Type, tau, min(a.Rows, a.Cols), kit.Write)) })
		return 0
	})
}

//softgpu:serves cusolverDn?orgqr_bufferSize cusolverDn?ungqr_bufferSize
func OrgqrLength(_ kit.Call, typ kit.Type, h Handle, m, n, k int, a uintptr, lda int, _ uintptr, length *int32) {
	kit.Valid(0 <= k && k <= n && n <= m)
	putLength(h, kit.Columns(typ, a, m, n, lda), length)
}

//softgpu:serves cusolverDn?orgqr cusolverDn?ungqr
func Orgqr(c kit.Call, typ kit.Type, h Handle, rows, n, k int, addr uintptr, lda int, tau, work uintptr, length int, info uintptr) {
	kit.Valid(0 <= k && k <= n && n <= rows)
	a := kit.Columns(typ, addr, rows, n, lda)
	launch(c, h, a, typedWorkspace(a, work, length), info, 1, func(m kit.Memory, _ int) int {
		a := m.Write(a)
		q := dense.Identity(typ, rows, n)
		q.Reflect(dense.Load(a, kit.Lower), m.Array(typ, tau, k, kit.Read), false)
		q.Store(a, kit.Full)
		return 0
	})
}

// fromLeft gives the reflectors and the matrix of an ormqr. C·Q is the adjoint of Q*·C*, so both sides are done from the left.
func fromLeft(
	typ kit.Type, side cublas.CublasSideMode_t, op kit.Op, m, n, k int, a uintptr, lda int, addr uintptr, ldc int,
) (reflectors, target kit.Operand, adjoint bool) {
	kit.Valid(side <= cublas.CUBLAS_SIDE_RIGHT && op <= kit.Adjoint && (op != kit.Transpose || !typ.IsComplex()))
	target, adjoint = kit.Columns(typ, addr, m, n, ldc), op != kit.Plain
	if side == cublas.CUBLAS_SIDE_RIGHT {
		target, adjoint = target.Apply(kit.Adjoint), !adjoint
	}
	kit.Valid(k <= target.Rows)
	return kit.Columns(typ, a, target.Rows, k, lda), target, adjoint
}

//softgpu:serves cusolverDn?ormqr_bufferSize cusolverDn?unmqr_bufferSize
func OrmqrLength(
	_ kit.Call, typ kit.Type, h Handle, side cublas.CublasSideMode_t, op kit.Op, m, n, k int, a uintptr, lda int, _, addr uintptr, ldc int,
	length *int32,
) {
	_, target, _ := fromLeft(typ, side, op, m, n, k, a, lda, addr, ldc)
	putLength(h, target, length)
}

//softgpu:serves cusolverDn?ormqr cusolverDn?unmqr
func Ormqr(
	c kit.Call, typ kit.Type, h Handle, side cublas.CublasSideMode_t, op kit.Op, m, n, k int, a uintptr, lda int, tau, addr uintptr, ldc int,
	work uintptr, length int, info uintptr,
) {
	reflectors, target, adjoint := fromLeft(typ, side, op, m, n, k, a, lda, addr, ldc)
	launch(c, h, target, typedWorkspace(target, work, length), info, 1, func(m kit.Memory, _ int) int {
		dense.Change(m.Write(target), kit.Full, func(x dense.Copy) {
			x.Reflect(dense.Load(m.Read(reflectors), kit.Lower), m.Array(typ, tau, k, kit.Read), adjoint)
		})
		return 0
	})
}
