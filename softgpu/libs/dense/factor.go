package dense

import (
	"math"
	"math/cmplx"
	"unsafe"

	"rcuda/softgpu/libs/kit"
)

// Copy is a matrix that has been taken off the device, in double precision. The results follow LAPACK's conventions.
// gonum's LAPACK has no complex routines, so these are written once for both kinds of number.
type Copy interface {
	// Store writes a triangle, or everything, back.
	Store(to kit.Matrix, fill kit.Fill)
	// LU factors in place. It notes the exchanged rows, counting from 1, and makes no exchange if pivots is empty. The
	// result is the place of the first zero on U's diagonal, counting from 1, or 0.
	LU(pivots kit.Array) int
	// Cholesky factors the lower triangle in place. The result is the order of the first leading minor that is not
	// positive, or 0.
	Cholesky() int
	// QR factors in place, into R and Householder reflectors whose factors go to tau.
	QR(tau kit.Array)
	// Reflect multiplies from the left by the Q that QR left in q and tau, or by its adjoint.
	Reflect(q Copy, tau kit.Array, adjoint bool)
	// Solve multiplies from the left by the inverse of a triangle of a.
	Solve(a Copy, fill kit.Fill, unit bool)
	// Exchange swaps rows as LU noted, or undoes that.
	Exchange(pivots kit.Array, undo bool)
}

type number interface{ float64 | complex128 }

type matrix[T number] struct {
	rows, cols int
	data       []T
}

// Load copies a triangle, or everything, and leaves the rest zero.
func Load(a kit.Matrix, fill kit.Fill) Copy {
	if a.Data.Type.IsComplex() {
		return load[complex128](a, fill)
	}
	return load[float64](a, fill)
}

// Change lets f work on a copy of a triangle, or of everything, and stores that back.
func Change(a kit.Matrix, fill kit.Fill, f func(Copy)) {
	m := Load(a, fill)
	f(m)
	m.Store(a, fill)
}

// FirstZero is the place of the first zero on the diagonal, counting from 1, or 0.
func FirstZero(a kit.Matrix) int {
	for i := range min(a.Rows, a.Cols) {
		if a.At(i, i) == 0 {
			return i + 1
		}
	}
	return 0
}

// Identity is the first columns of an identity matrix.
func Identity(typ kit.Type, rows, cols int) Copy {
	a := kit.NewMatrix(typ, rows, cols)
	for i := range min(rows, cols) {
		a.Set(i, i, 1)
	}
	return Load(a, kit.Full)
}

func load[T number](a kit.Matrix, fill kit.Fill) *matrix[T] {
	m := &matrix[T]{a.Rows, a.Cols, make([]T, a.Rows*a.Cols)}
	for j := range a.Cols {
		for i, to := fill.Rows(0, a.Rows, j); i < to; i++ {
			m.column(j)[i] = narrow[T](a.At(i, j))
		}
	}
	return m
}

func (m *matrix[T]) Store(a kit.Matrix, fill kit.Fill) {
	for j := range a.Cols {
		for i, to := fill.Rows(0, a.Rows, j); i < to; i++ {
			a.Set(i, j, widen(m.column(j)[i]))
		}
	}
}

// A complex number starts with its real part.

func narrow[T number](v complex128) T { return *(*T)(unsafe.Pointer(&v)) }

func widen[T number](v T) (wide complex128) {
	*(*T)(unsafe.Pointer(&wide)) = v
	return wide
}

func conj[T number](v T) T { return narrow[T](cmplx.Conj(widen(v))) }

func (m *matrix[T]) column(j int) []T { return m.data[j*m.rows:][:m.rows] }

// subtract takes a multiple of x from y.
func subtract[T number](y []T, factor T, x []T) {
	if factor == 0 {
		return
	}
	for i, v := range x[:len(y)] {
		y[i] -= factor * v
	}
}

func divide[T number](x []T, by T) {
	for i := range x {
		x[i] /= by
	}
}

func (m *matrix[T]) swapRows(a, b int) {
	for j := 0; j < len(m.data); j += m.rows {
		m.data[j+a], m.data[j+b] = m.data[j+b], m.data[j+a]
	}
}

func (m *matrix[T]) LU(pivots kit.Array) (info int) {
	for k := range min(m.rows, m.cols) {
		column := m.column(k)
		if pivots.Len() > 0 {
			best := k
			for i := k + 1; i < m.rows; i++ {
				if kit.Abs1(widen(column[i])) > kit.Abs1(widen(column[best])) {
					best = i
				}
			}
			pivots.SetInt(k, best+1)
			m.swapRows(k, best)
		}
		if column[k] != 0 {
			divide(column[k+1:], column[k])
		} else if info == 0 {
			info = k + 1
		}
		for j := k + 1; j < m.cols; j++ {
			subtract(m.column(j)[k+1:], m.column(j)[k], column[k+1:])
		}
	}
	return info
}

func (m *matrix[T]) Cholesky() int {
	for j := range m.cols {
		column := m.column(j)[j:]
		for k := range j {
			subtract(column, conj(m.column(k)[j]), m.column(k)[j:])
		}
		square := real(widen(column[0]))
		if square <= 0 || math.IsNaN(square) {
			return j + 1
		}
		column[0] = narrow[T](complex(math.Sqrt(square), 0))
		divide(column[1:], column[0])
	}
	return 0
}

func (m *matrix[T]) Solve(triangle Copy, fill kit.Fill, unit bool) {
	a := triangle.(*matrix[T])
	for j := range m.cols {
		x := m.column(j)
		for step := range a.cols {
			k, from, to := step, step+1, a.cols
			if fill == kit.Upper {
				k, from, to = a.cols-1-step, 0, a.cols-1-step
			}
			if !unit {
				x[k] /= a.column(k)[k]
			}
			subtract(x[from:to], x[k], a.column(k)[from:to])
		}
	}
}

func (m *matrix[T]) Exchange(pivots kit.Array, undo bool) {
	for step := range pivots.Len() {
		k := step
		if undo {
			k = pivots.Len() - 1 - step
		}
		kit.CheckIndex(pivots.Int(k)-1, m.rows)
		m.swapRows(k, pivots.Int(k)-1)
	}
}

// reflect applies I - tau·v·v* to x. The first element of v counts as 1.
func reflect[T number](x, v []T, tau T) {
	dot := x[0]
	for i := 1; i < len(x); i++ {
		dot += conj(v[i]) * x[i]
	}
	x[0] -= tau * dot
	subtract(x[1:], tau*dot, v[1:])
}

func (m *matrix[T]) QR(tau kit.Array) {
	for k := range min(m.rows, m.cols) {
		v, below := m.column(k)[k:], 0.0
		for _, x := range v[1:] {
			below = math.Hypot(below, cmplx.Abs(widen(x)))
		}
		top := widen(v[0])
		if below == 0 && imag(top) == 0 {
			tau.Set(k, 0)
			continue
		}
		beta := complex(-math.Copysign(math.Hypot(cmplx.Abs(top), below), real(top)), 0)
		factor := kit.Div(beta-top, beta)
		divide(v[1:], narrow[T](top-beta))
		v[0] = narrow[T](beta)
		tau.Set(k, factor)
		for j := k + 1; j < m.cols; j++ {
			reflect(m.column(j)[k:], v, conj(narrow[T](factor)))
		}
	}
}

func (m *matrix[T]) Reflect(q Copy, tau kit.Array, adjoint bool) {
	for step := range tau.Len() {
		k := step
		if !adjoint {
			k = tau.Len() - 1 - step
		}
		for j := range m.cols {
			reflect(m.column(j)[k:], q.(*matrix[T]).column(k)[k:], narrow[T](kit.Conj(tau.At(k), adjoint)))
		}
	}
}

// SolveLU multiplies b from the left by the inverse of op(A), given the factors of A. pivots may be empty.
func SolveLU(b Copy, factors kit.Matrix, pivots kit.Array, op kit.Op) {
	a := Load(factors.Apply(op), kit.Full)
	if op == kit.Plain {
		b.Exchange(pivots, false)
	}
	b.Solve(a, kit.Lower, op == kit.Plain)
	b.Solve(a, kit.Upper, op != kit.Plain)
	if op != kit.Plain {
		b.Exchange(pivots, true)
	}
}
