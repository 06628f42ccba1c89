package blas

import (
	"rcuda/proto/abi/cublas"
	"rcuda/softgpu/libs/kit"
)

// band is where a matrix of level 2 keeps its elements. A triangle is a band too, stored in full, as a band, or packed.
type band struct {
	typ          kit.Type
	addr         uintptr
	rows, cols   int
	below, above int // diagonals
	index        func(i, j int) int
	extent       int
}

func banded(typ kit.Type, addr uintptr, rows, cols, below, above, ld int) band {
	kit.Valid(min(rows, cols, below, above) >= 0 && ld > below && ld-below > above)
	last := min(cols, rows+above) - 1 // the last column that has elements
	return band{
		typ, addr, rows, cols, below, above, func(i, j int) int { return above + i - j + j*ld },
		kit.Times(last, ld) + above + min(rows-1-last, below) + 1,
	}
}

// sides gives k diagonals to the triangle's side.
func sides(fill kit.Fill, k int) (below, above int) {
	if fill.Checked() == kit.Lower {
		return k, 0
	}
	return 0, k
}

func bandedTriangle(typ kit.Type, addr uintptr, fill kit.Fill, n, k, ld int) band {
	below, above := sides(fill, k)
	return banded(typ, addr, n, n, below, above, ld)
}

func fullTriangle(typ kit.Type, addr uintptr, fill kit.Fill, n, ld int) band {
	shape := kit.Columns(typ, addr, n, n, ld)
	below, above := sides(fill, n)
	return band{typ, addr, n, n, below, above, shape.Index, kit.Times(n-1, ld) + n}
}

func packedTriangle(typ kit.Type, addr uintptr, fill kit.Fill, n int) band {
	kit.Valid(n >= 0)
	below, above := sides(fill, n)
	index := func(i, j int) int { return i + j*(j+1)/2 }
	if fill == kit.Lower {
		index = func(i, j int) int { return i + j*(2*n-j-1)/2 }
	}
	return band{typ, addr, n, n, below, above, index, kit.Times(n, n+1) / 2}
}

func (b band) in(m kit.Memory, access kit.Access) kit.Array {
	return m.Array(b.typ, b.addr, b.extent, access)
}

func (b band) cost() int { return kit.Cost(b.cols, min(b.rows, b.below+b.above+1)) }

// span is the rows that column j has.
func (b band) span(j int) (from, to int) {
	return max(j-b.above, 0), min(j+min(b.below, b.rows)+1, b.rows)
}

func (b band) each(f func(i, j, at int)) {
	for j := range b.cols {
		for i, to := b.span(j); i < to; i++ {
			f(i, j, b.index(i, j))
		}
	}
}

// stepped is a vector of level 2, whose increment cannot be 0.
func stepped(typ kit.Type, addr uintptr, n, inc int) kit.Operand {
	kit.Valid(inc != 0)
	return kit.Vector(typ, addr, n, inc)
}

// Diag is a cublasDiagType_t.
type Diag = cublas.CublasDiagType_t

func isUnit(diag Diag) bool {
	kit.Valid(diag <= cublas.CUBLAS_DIAG_UNIT)
	return diag == cublas.CUBLAS_DIAG_UNIT
}

// symmetry is Transpose for a symmetric matrix and Adjoint for a Hermitian one.
type symmetry = kit.Op

// diagonal drops the imaginary part that a Hermitian matrix's diagonal is taken not to have.
func diagonal(v complex128, kind symmetry) complex128 {
	if kind == kit.Adjoint {
		return complex(real(v), 0)
	}
	return v
}

// multiplyBand is y = alpha·M·x + beta·y. elements gives M's, from what the band stores.
func multiplyBand(
	c kit.Call, h Handle, b band, alphaAddr uintptr, x kit.Operand, betaAddr uintptr, y kit.Operand,
	elements func(i, j int, stored complex128, add func(i, j int, v complex128)),
) {
	q := find(h)
	alpha, beta := q.Scalar(b.typ, alphaAddr), q.Scalar(b.typ, betaAddr)
	q.Launch(c, b.cost(), func(m kit.Memory) {
		alpha, beta, y := alpha.In(m), beta.In(m), m.Write(y)
		sums := make([]complex128, y.Rows)
		if alpha != 0 {
			a, x := b.in(m, kit.Read), m.Read(x)
			add := func(i, j int, v complex128) { sums[i] += kit.Mul(v, x.At(j, 0)) }
			b.each(func(i, j, at int) { elements(i, j, a.At(at), add) })
		}
		for i, sum := range sums {
			y.Update(i, 0, kit.Mul(alpha, sum), beta)
		}
	})
}

func multiplySymmetric(c kit.Call, h Handle, kind symmetry, b band, alpha, x uintptr, incx int, beta, y uintptr, incy int) {
	multiplyBand(c, h, b, alpha, stepped(b.typ, x, b.rows, incx), beta, stepped(b.typ, y, b.rows, incy),
		func(i, j int, v complex128, add func(i, j int, v complex128)) {
			if i == j {
				add(i, i, diagonal(v, kind))
				return
			}
			add(i, j, v)
			add(j, i, kit.Conj(v, kind == kit.Adjoint))
		})
}

// applyTriangle multiplies a vector in place by op(A) or by its inverse. It goes through the columns in the order in which
// each element is used before it changes, or for the inverse after.
func applyTriangle(c kit.Call, h Handle, b band, op kit.Op, diag Diag, addr uintptr, inc int, inverse bool) {
	q, unit, vector := find(h), isUnit(diag), stepped(b.typ, addr, b.rows, inc)
	kit.Valid(op <= kit.Adjoint)
	q.Launch(c, b.cost(), func(m kit.Memory) {
		a, out := b.in(m, kit.Read), m.Write(vector)
		at := func(i, j int) complex128 { return kit.Conj(a.At(b.index(i, j)), op == kit.Adjoint) }
		x := make([]complex128, b.rows)
		for i := range x {
			x[i] = out.At(i, 0)
		}
		scale, sign := kit.Mul, complex128(1)
		if inverse {
			scale, sign = kit.Div, -1
		}
		diagonalFirst := inverse == (op == kit.Plain)
		for step := range x {
			j := step
			if (b.above == 0) != diagonalFirst {
				j = len(x) - 1 - step
			}
			if diagonalFirst && !unit {
				x[j] = scale(x[j], at(j, j))
			}
			for i, to := b.span(j); i < to; i++ {
				if i != j && op == kit.Plain {
					x[i] += kit.Mul(sign, kit.Mul(at(i, j), x[j]))
				} else if i != j {
					x[j] += kit.Mul(sign, kit.Mul(at(i, j), x[i]))
				}
			}
			if !diagonalFirst && !unit {
				x[j] = scale(x[j], at(j, j))
			}
		}
		out.Fill(func(i, _ int) complex128 { return x[i] })
	})
}

// updateSymmetric adds alpha·x·y' to a triangle, where ' is the matrix's symmetry. With two vectors it adds the mirror
// image of that too.
func updateSymmetric(c kit.Call, h Handle, kind symmetry, b band, alphaAddr uintptr, vectors ...kit.Operand) {
	q, alphaType, conjugate := find(h), b.typ, kind == kit.Adjoint
	if conjugate && len(vectors) == 1 {
		alphaType = b.typ.Real()
	}
	alpha := q.Scalar(alphaType, alphaAddr)
	q.Launch(c, b.cost(), func(m kit.Memory) {
		alpha := alpha.In(m)
		if alpha == 0 {
			return
		}
		a, x, y := b.in(m, kit.Write), m.Read(vectors[0]), m.Read(vectors[len(vectors)-1])
		term := func(i, j int) complex128 { return kit.Mul(kit.Mul(alpha, x.At(i, 0)), kit.Conj(y.At(j, 0), conjugate)) }
		b.each(func(i, j, at int) {
			v := a.At(at) + term(i, j)
			if len(vectors) == 2 {
				v += kit.Conj(term(j, i), conjugate)
			}
			if i == j {
				v = diagonal(v, kind)
			}
			a.Set(at, v)
		})
	})
}

func copyTriangle(c kit.Call, h Handle, to, from band) {
	find(h).Launch(c, to.cost(), func(m kit.Memory) {
		dst, src := to.in(m, kit.Write), from.in(m, kit.Read)
		to.each(func(i, j, at int) { copy(dst.Raw(at), src.Raw(from.index(i, j))) })
	})
}
