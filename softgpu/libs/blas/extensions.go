package blas

import (
	"rcuda/softgpu/libs/dense"
	"rcuda/softgpu/libs/kit"
)

//softgpu:serves cublas?geam
func Geam(
	c kit.Call, typ kit.Type, h Handle, opA, opB kit.Op, m, n int,
	alpha, aAddr uintptr, lda int, beta, bAddr uintptr, ldb int, outAddr uintptr, ldc int,
) {
	q := find(h)
	a, b, out := kit.Applied(opA, typ, aAddr, m, n, lda), kit.Applied(opB, typ, bAddr, m, n, ldb), kit.Columns(typ, outAddr, m, n, ldc)
	kit.Valid((aAddr != outAddr || opA == kit.Plain && lda == ldc) && (bAddr != outAddr || opB == kit.Plain && ldb == ldc))
	Sum(c, q.Queue, q.Scalar(typ, alpha), a, q.Scalar(typ, beta), b, out, 1)
}

// Sum is out = alpha·a + beta·b for a batch. An operand whose factor is 0 is not read.
func Sum(c kit.Call, q kit.Queue, alpha kit.Scalar, a kit.Operand, beta kit.Scalar, b, out kit.Operand, count int) {
	q.Launch(c, kit.Cost(out.Rows, out.Cols, count), func(m kit.Memory) {
		for batch := range count {
			term := func(factor complex128, o kit.Operand) func(i, j int) complex128 {
				if factor == 0 {
					return func(int, int) complex128 { return 0 }
				}
				x := m.Member(o, batch, kit.Read)
				return func(i, j int) complex128 { return kit.Mul(factor, x.At(i, j)) }
			}
			first, second, out := term(alpha.In(m), a), term(beta.In(m), b), m.Member(out, batch, kit.Write)
			out.Fill(func(i, j int) complex128 { return first(i, j) + second(i, j) })
		}
	})
}

//softgpu:serves cublas?dgmm
func Dgmm(c kit.Call, typ kit.Type, h Handle, side Side, m, n int, aAddr uintptr, lda int, x uintptr, inc int, outAddr uintptr, ldc int) {
	a, out := kit.Columns(typ, aAddr, m, n, lda).Apply(leftward(side)), kit.Columns(typ, outAddr, m, n, ldc).Apply(leftward(side))
	find(h).Launch(c, kit.Cost(m, n), func(m kit.Memory) {
		a, x, out := m.Read(a), m.Read(kit.Vector(typ, x, a.Rows, inc)), m.Write(out)
		out.Fill(func(i, j int) complex128 { return kit.Mul(x.At(i, 0), a.At(i, j)) })
	})
}

// pivotsOf is one member's part of an array of pivots, which is empty if there is no array.
func pivotsOf(m kit.Memory, addr uintptr, batch, n int, access kit.Access) kit.Array {
	if addr == 0 {
		n = 0
	}
	return m.Array(kit.R32I, addr+uintptr(4*batch*n), n, access)
}

//softgpu:serves cublas?getrfBatched
func GetrfBatched(c kit.Call, typ kit.Type, h Handle, n int, addr uintptr, lda int, pivots, info uintptr, count int) {
	q, a := find(h), kit.Columns(typ, addr, n, n, lda).Listed()
	kit.Valid(count >= 0)
	q.Launch(c, kit.Cost(n, n, n, count), func(m kit.Memory) {
		for batch := range count {
			var zero int
			dense.Change(m.Member(a, batch, kit.Write), kit.Full, func(factors dense.Copy) {
				zero = factors.LU(pivotsOf(m, pivots, batch, n, kit.Write))
			})
			if info != 0 || pivots != 0 {
				m.Array(kit.R32I, info+uintptr(4*batch), 1, kit.Write).SetInt(0, zero)
			}
		}
	})
}

// checkArguments sets a host's info to minus the place of the first bad argument, not counting the handle, or to 0.
func checkArguments(info *int32, good map[int32]bool) {
	kit.Put(info, 0)
	for place, ok := range good {
		if !ok && (*info == 0 || place < -*info) {
			*info = -place
		}
	}
	kit.Valid(*info == 0)
}

//softgpu:serves cublas?getrsBatched
func GetrsBatched(
	c kit.Call, typ kit.Type, h Handle, op kit.Op, n, columns int, aAddr uintptr, lda int, pivots, bAddr uintptr, ldb int, info *int32, count int,
) {
	q := find(h)
	checkArguments(info, map[int32]bool{1: op <= kit.Adjoint, 2: n >= 0, 3: columns >= 0, 5: lda >= max(n, 1), 8: ldb >= max(n, 1), 10: count >= 0})
	a, b := kit.Columns(typ, aAddr, n, n, lda).Listed(), kit.Columns(typ, bAddr, n, columns, ldb).Listed()
	q.Launch(c, kit.Cost(n, n, columns, count), func(m kit.Memory) {
		for batch := range count {
			dense.Change(m.Member(b, batch, kit.Write), kit.Full, func(x dense.Copy) {
				dense.SolveLU(x, m.Member(a, batch, kit.Read), pivotsOf(m, pivots, batch, n, kit.Read), op)
			})
		}
	})
}

//softgpu:serves cublas?getriBatched
func GetriBatched(c kit.Call, typ kit.Type, h Handle, n int, addr uintptr, lda int, pivots, out uintptr, ldc int, info uintptr, count int) {
	a := kit.Columns(typ, addr, n, n, lda).Listed()
	invert(c, h, kit.Columns(typ, out, n, n, ldc).Listed(), info, count, func(m kit.Memory, batch int) (kit.Matrix, kit.Array) {
		return m.Member(a, batch, kit.Read), pivotsOf(m, pivots, batch, n, kit.Read)
	})
}

//softgpu:serves cublas?matinvBatched
func MatinvBatched(c kit.Call, typ kit.Type, h Handle, n int, addr uintptr, lda int, out uintptr, ldc int, info uintptr, count int) {
	const largest = 32
	a := kit.Columns(typ, addr, n, n, lda).Listed()
	kit.Valid(n <= largest)
	invert(c, h, kit.Columns(typ, out, n, n, ldc).Listed(), info, count, func(m kit.Memory, batch int) (kit.Matrix, kit.Array) {
		factors, pivots := m.Member(a, batch, kit.Read).Clone(), kit.NewArray(kit.R32I, n)
		dense.Change(factors, kit.Full, func(lu dense.Copy) { lu.LU(pivots) })
		return factors, pivots
	})
}

func invert(c kit.Call, h Handle, out kit.Operand, info uintptr, count int, factored func(kit.Memory, int) (kit.Matrix, kit.Array)) {
	q, n := find(h), out.Rows
	kit.Valid(count >= 0)
	q.Launch(c, kit.Cost(n, n, n, count), func(m kit.Memory) {
		info := m.Array(kit.R32I, info, count, kit.Write)
		for batch := range count {
			factors, pivots := factored(m, batch)
			info.SetInt(batch, dense.FirstZero(factors))
			x := dense.Identity(out.Type, n, n)
			dense.SolveLU(x, factors, pivots, kit.Plain)
			x.Store(m.Member(out, batch, kit.Write), kit.Full)
		}
	})
}

//softgpu:serves cublas?geqrfBatched
func GeqrfBatched(c kit.Call, typ kit.Type, h Handle, m, n int, addr uintptr, lda int, tauAddr uintptr, info *int32, count int) {
	q := find(h)
	checkArguments(info, map[int32]bool{1: m >= 0, 2: n >= 0, 4: lda >= max(m, 1), 7: count >= 0})
	a, tau := kit.Columns(typ, addr, m, n, lda).Listed(), kit.Vector(typ, tauAddr, min(m, n), 1).Listed()
	q.Launch(c, kit.Cost(m, n, n, count), func(m kit.Memory) {
		for batch := range count {
			dense.Change(m.Member(a, batch, kit.Write), kit.Full, func(factors dense.Copy) { factors.QR(m.Member(tau, batch, kit.Write).Data) })
		}
	})
}
