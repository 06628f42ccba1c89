package blas

import (
	"rcuda/proto/abi/cublas"
	"rcuda/softgpu/libs/dense"
	"rcuda/softgpu/libs/kit"
)

// Side is a cublasSideMode_t.
type Side = cublas.CublasSideMode_t

// leftward is what turns a product from this side into one from the left, when it is done to every operand.
func leftward(side Side) kit.Op {
	kit.Valid(side <= cublas.CUBLAS_SIDE_RIGHT)
	if side == cublas.CUBLAS_SIDE_RIGHT {
		return kit.Transpose
	}
	return kit.Plain
}

// square is the symmetric or triangular operand of a product from the left.
type square struct {
	kit.Operand
	fill kit.Fill
	// mirror gives the other triangle, which is zero if it is Plain.
	mirror symmetry
	unit   bool
}

// newSquare is op(A), turned by leftward, for multiplying a matrix that has been turned.
func newSquare(side Side, fill kit.Fill, op kit.Op, addr uintptr, lda int, other kit.Operand) square {
	a := kit.Applied(op, other.Type, addr, other.Rows, other.Rows, lda)
	return square{Operand: a.Apply(leftward(side)), fill: fill.Checked().Apply(op).Apply(leftward(side))}
}

func (s square) expand(m kit.Memory) kit.Matrix {
	a, whole := m.Read(s.Operand), kit.NewMatrix(s.Type, s.Rows, s.Rows)
	whole.Fill(func(i, j int) complex128 {
		switch {
		case i == j && s.unit:
			return 1
		case i == j:
			return diagonal(a.At(i, i), s.mirror)
		case s.fill.Has(i, j):
			return a.At(i, j)
		case s.mirror == kit.Plain:
			return 0
		}
		return kit.Conj(a.At(j, i), s.mirror == kit.Adjoint)
	})
	return whole
}

// multiply is out = alpha·s·b + beta·out. b may be out.
func (s square) multiply(c kit.Call, q kit.Queue, alpha kit.Scalar, b kit.Operand, beta kit.Scalar, out kit.Operand) {
	q.Launch(c, product{s.Operand, b, out}.cost(), func(m kit.Memory) {
		d := m.Write(out)
		p := dense.Product{Alpha: alpha.In(m), Beta: beta.In(m), C: d, D: d, Fill: kit.Full}
		if p.Alpha != 0 {
			p.A, p.B = s.expand(m), m.Read(b).Clone()
		}
		p.Run()
	})
}

//softgpu:serves cublas?symm_v2
func Symm(
	c kit.Call, typ kit.Type, h Handle, side Side, fill kit.Fill, m, n int, alpha, a uintptr, lda int, b uintptr, ldb int, beta, out uintptr, ldc int,
) {
	symm(c, h, kit.Transpose, side, fill, alpha, a, lda, kit.Columns(typ, b, m, n, ldb), beta, kit.Columns(typ, out, m, n, ldc))
}

//softgpu:serves cublas?hemm_v2
func Hemm(
	c kit.Call, typ kit.Type, h Handle, side Side, fill kit.Fill, m, n int, alpha, a uintptr, lda int, b uintptr, ldb int, beta, out uintptr, ldc int,
) {
	symm(c, h, kit.Adjoint, side, fill, alpha, a, lda, kit.Columns(typ, b, m, n, ldb), beta, kit.Columns(typ, out, m, n, ldc))
}

func symm(c kit.Call, h Handle, kind symmetry, side Side, fill kit.Fill, alpha, a uintptr, lda int, b kit.Operand, beta uintptr, out kit.Operand) {
	q, turn := find(h), leftward(side)
	s := newSquare(side, fill, kit.Plain, a, lda, b.Apply(turn))
	s.mirror = kind
	s.multiply(c, q.Queue, q.Scalar(b.Type, alpha), b.Apply(turn), q.Scalar(b.Type, beta), out.Apply(turn))
}

//softgpu:serves cublas?trmm_v2
func Trmm(
	c kit.Call, typ kit.Type, h Handle, side Side, fill kit.Fill, op kit.Op, diag Diag, m, n int,
	alpha, a uintptr, lda int, bAddr uintptr, ldb int, out uintptr, ldc int,
) {
	q, b := find(h), kit.Columns(typ, bAddr, m, n, ldb).Apply(leftward(side))
	s := newSquare(side, fill, op, a, lda, b)
	s.unit = isUnit(diag)
	s.multiply(c, q.Queue, q.Scalar(typ, alpha), b, kit.Constant(0), kit.Columns(typ, out, m, n, ldc).Apply(leftward(side)))
}

//softgpu:serves cublas?trsm_v2
func Trsm(
	c kit.Call, typ kit.Type, h Handle, side Side, fill kit.Fill, op kit.Op, diag Diag, m, n int, alpha, a uintptr, lda int, b uintptr, ldb int,
) {
	trsm(c, h, side, fill, op, diag, alpha, a, lda, kit.Columns(typ, b, m, n, ldb), 1)
}

//softgpu:serves cublas?trsmBatched
func TrsmBatched(
	c kit.Call, typ kit.Type, h Handle, side Side, fill kit.Fill, op kit.Op, diag Diag, m, n int,
	alpha, a uintptr, lda int, b uintptr, ldb, count int,
) {
	trsm(c, h, side, fill, op, diag, alpha, a, lda, kit.Columns(typ, b, m, n, ldb).Listed(), count)
}

func trsm(c kit.Call, h Handle, side Side, fill kit.Fill, op kit.Op, diag Diag, alphaAddr, addr uintptr, lda int, b kit.Operand, count int) {
	q, unit := find(h), isUnit(diag)
	b = b.Apply(leftward(side))
	a, alpha := newSquare(side, fill, op, addr, lda, b), q.Scalar(b.Type, alphaAddr)
	a.Indirect = b.Indirect
	kit.Valid(count >= 0)
	q.Launch(c, kit.Cost(b.Rows, b.Rows, b.Cols, count), func(m kit.Memory) {
		alpha := alpha.In(m)
		for batch := range count {
			b := m.Member(b, batch, kit.Write)
			for j := range b.Cols {
				for i := range b.Rows {
					b.Update(i, j, 0, alpha)
				}
			}
			if alpha != 0 {
				triangle := dense.Load(m.Member(a.Operand, batch, kit.Read), a.fill)
				dense.Change(b, kit.Full, func(x dense.Copy) { x.Solve(triangle, a.fill, unit) })
			}
		}
	})
}

// rankUpdate is alpha·a·b' + beta·c in a triangle of c, where ' is c's symmetry.
type rankUpdate struct {
	kind     symmetry
	fill     kit.Fill
	op       kit.Op
	n, k     int
	mirrored bool // the product's mirror image is added too
}

func (r rankUpdate) launch(
	c kit.Call, h Handle, alphaType kit.Type, alphaAddr uintptr, typ kit.Type, a uintptr, lda int, b uintptr, ldb int,
	betaAddr uintptr, cType kit.Type, out uintptr, ldc int,
) {
	q, betaType := find(h), cType
	c.Supported(typ == cType && typ.Standard() || typ == kit.C8I && cType == kit.C32F, "these types")
	kit.Valid(r.op == kit.Plain || r.op == r.kind || !typ.IsComplex())
	if r.kind == kit.Adjoint {
		betaType = cType.Real()
	}
	p := product{kit.Applied(r.op, typ, a, r.n, r.k, lda), kit.Applied(r.op, typ, b, r.n, r.k, ldb).Apply(r.kind), kit.Columns(cType, out, r.n, r.n, ldc)}
	alpha, beta, fill := q.Scalar(alphaType, alphaAddr), q.Scalar(betaType, betaAddr), r.fill.Checked()
	q.Launch(c, p.cost(), func(m kit.Memory) {
		work := p.in(m, 0, alpha.In(m), beta.In(m))
		work.Fill = fill
		work.Run()
		if r.mirrored {
			work.A, work.B = work.B.Apply(r.kind), work.A.Apply(r.kind)
			work.Alpha, work.Beta = kit.Conj(work.Alpha, r.kind == kit.Adjoint), 1
			work.Run()
		}
		for i := range r.n {
			work.D.Set(i, i, diagonal(work.D.At(i, i), r.kind))
		}
	})
}

//softgpu:serves cublas?syrk_v2
func Syrk(c kit.Call, typ kit.Type, h Handle, fill kit.Fill, op kit.Op, n, k int, alpha, a uintptr, lda int, beta, out uintptr, ldc int) {
	SyrkEx(c, typ, h, fill, op, n, k, alpha, a, typ, lda, beta, out, typ, ldc)
}

//softgpu:serves cublas?herk_v2
func Herk(c kit.Call, typ kit.Type, h Handle, fill kit.Fill, op kit.Op, n, k int, alpha, a uintptr, lda int, beta, out uintptr, ldc int) {
	HerkEx(c, typ, h, fill, op, n, k, alpha, a, typ, lda, beta, out, typ, ldc)
}

//softgpu:serves cublas?syrkEx cublas?syrk3mEx
func SyrkEx(
	c kit.Call, typ kit.Type, h Handle, fill kit.Fill, op kit.Op, n, k int,
	alpha, a uintptr, aType kit.Type, lda int, beta, out uintptr, cType kit.Type, ldc int,
) {
	c.Supported(cType == typ, "these types")
	rankUpdate{kit.Transpose, fill, op, n, k, false}.launch(c, h, typ, alpha, aType, a, lda, a, lda, beta, typ, out, ldc)
}

//softgpu:serves cublas?herkEx cublas?herk3mEx
func HerkEx(
	c kit.Call, typ kit.Type, h Handle, fill kit.Fill, op kit.Op, n, k int,
	alpha, a uintptr, aType kit.Type, lda int, beta, out uintptr, cType kit.Type, ldc int,
) {
	c.Supported(cType == typ, "these types")
	rankUpdate{kit.Adjoint, fill, op, n, k, false}.launch(c, h, typ.Real(), alpha, aType, a, lda, a, lda, beta, typ, out, ldc)
}

//softgpu:serves cublas?syr2k_v2
func Syr2k(
	c kit.Call, typ kit.Type, h Handle, fill kit.Fill, op kit.Op, n, k int, alpha, a uintptr, lda int, b uintptr, ldb int, beta, out uintptr, ldc int,
) {
	rankUpdate{kit.Transpose, fill, op, n, k, true}.launch(c, h, typ, alpha, typ, a, lda, b, ldb, beta, typ, out, ldc)
}

//softgpu:serves cublas?her2k_v2
func Her2k(
	c kit.Call, typ kit.Type, h Handle, fill kit.Fill, op kit.Op, n, k int, alpha, a uintptr, lda int, b uintptr, ldb int, beta, out uintptr, ldc int,
) {
	rankUpdate{kit.Adjoint, fill, op, n, k, true}.launch(c, h, typ, alpha, typ, a, lda, b, ldb, beta, typ, out, ldc)
}

//softgpu:serves cublas?syrkx
func Syrkx(
	c kit.Call, typ kit.Type, h Handle, fill kit.Fill, op kit.Op, n, k int, alpha, a uintptr, lda int, b uintptr, ldb int, beta, out uintptr, ldc int,
) {
	rankUpdate{kit.Transpose, fill, op, n, k, false}.launch(c, h, typ, alpha, typ, a, lda, b, ldb, beta, typ, out, ldc)
}

//softgpu:serves cublas?herkx
func Herkx(
	c kit.Call, typ kit.Type, h Handle, fill kit.Fill, op kit.Op, n, k int, alpha, a uintptr, lda int, b uintptr, ldb int, beta, out uintptr, ldc int,
) {
	rankUpdate{kit.Adjoint, fill, op, n, k, false}.launch(c, h, typ, alpha, typ, a, lda, b, ldb, beta, typ, out, ldc)
}
