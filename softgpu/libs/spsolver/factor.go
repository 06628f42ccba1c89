package spsolver

import (
	"math"
	"math/cmplx"
	"slices"

	"rcuda/proto/abi/cusolver"
	"rcuda/softgpu/libs/kit"
)

// method is how a column is cleared below its pivot.
type method int

const (
	lu       method = iota // by subtracting multiples of the pivot's row
	cholesky               // the same, for a Hermitian matrix whose pivots must be its diagonal
	qr                     // by plane rotations
)

// step changes two rows: pivot becomes c*pivot + s*row if it is a rotation, and row becomes c*row - conj(s)*pivot.
type step struct {
	pivot, row int32
	c          float64
	s          complex128
}

// factors is a matrix brought to upper triangular form. A row is held from its first entry to its last, zeros and all, so
// the work grows with the square of the bandwidth.
type factors struct {
	method method
	rows   int
	steps  []step
	pivots []int          // the row that each column's pivot is in, or -1
	upper  [][]complex128 // by column of the pivot, starting there
}

// maxHeld bounds the numbers in one factorisation, at 2 GiB.
const maxHeld = 1 << 27

func reserve(numbers int) { kit.Require(numbers <= maxHeld, cusolver.CUSOLVER_STATUS_ALLOC_FAILED) }

// factorise takes a diagonal entry as the pivot if it is at least threshold times its column's largest.
func factorise(a matrix, m method, threshold float64) *factors {
	f := &factors{method: m, rows: len(a.rows), pivots: slices.Repeat([]int{-1}, a.cols), upper: make([][]complex128, a.cols)}
	rows, starting, held := make([][]complex128, f.rows), make([][]int, a.cols), 0
	widen := func(i, length int) {
		if more := length - len(rows[i]); more > 0 {
			held += more
			reserve(held + 2*len(f.steps))
			rows[i] = append(rows[i], make([]complex128, more)...)
		}
	}
	for i, row := range a.rows {
		first := a.cols
		for _, e := range row {
			first = min(first, e.column)
		}
		for _, e := range row {
			widen(i, e.column-first+1)
			rows[i][e.column-first] += e.value
		}
		if first < a.cols {
			starting[first] = append(starting[first], i)
		}
	}
	var active []int // the rows that start in column k
	for k := range a.cols {
		active = append(active, starting[k]...)
		pivot := choosePivot(rows, active, k, threshold)
		if pivot < 0 {
			break
		}
		for _, i := range active {
			if i == pivot || rows[i][0] == 0 {
				continue
			}
			if widen(i, len(rows[pivot])); m == qr {
				widen(pivot, len(rows[i]))
			}
			s := f.clearing(pivot, i, rows[pivot][0], rows[i][0])
			f.apply(s, rows[pivot], rows[i])
			f.steps = append(f.steps, s)
		}
		f.pivots[k], f.upper[k] = pivot, rows[pivot]
		active = slices.DeleteFunc(active, func(i int) bool {
			rows[i] = rows[i][1:]
			return i == pivot || len(rows[i]) == 0
		})
	}
	return f
}

// choosePivot returns -1 if there is none but zero.
func choosePivot(rows [][]complex128, active []int, k int, threshold float64) int {
	best, largest, diagonal := -1, 0.0, 0.0
	for _, i := range active {
		size := kit.Abs1(rows[i][0])
		if size > largest {
			best, largest = i, size
		}
		if i == k {
			diagonal = size
		}
	}
	switch {
	case diagonal > 0 && diagonal >= threshold*largest:
		return k
	case threshold == 0:
		return -1
	}
	return best
}

// clearing is the step that makes y zero.
func (f *factors) clearing(pivot, row int, x, y complex128) step {
	if f.method != qr {
		return step{int32(pivot), int32(row), 1, cmplx.Conj(kit.Div(y, x))}
	}
	c := cmplx.Abs(x) / math.Hypot(cmplx.Abs(x), cmplx.Abs(y))
	return step{int32(pivot), int32(row), c, complex(c, 0) * cmplx.Conj(kit.Div(y, x))}
}

func (f *factors) apply(s step, pivot, row []complex128) {
	c, back := complex(s.c, 0), cmplx.Conj(s.s)
	if row = row[:len(pivot)]; f.method != qr {
		for j, x := range pivot {
			row[j] -= back * x
		}
		return
	}
	for j, x := range pivot {
		pivot[j], row[j] = c*x+s.s*row[j], c*row[j]-back*x
	}
}

// singularity is the first column whose pivot is no more than the tolerance, or -1.
func (f *factors) singularity(tolerance float64) int32 {
	return int32(slices.IndexFunc(f.upper, func(row []complex128) bool {
		if row != nil && f.method == cholesky {
			return !(math.Sqrt(real(row[0])) > max(tolerance, 0)) // as is the NaN of a negative one
		}
		return row == nil || cmplx.Abs(row[0]) <= tolerance
	}))
}

// solve gives the solution, which for a tall matrix has the least residual. It is NaN if there is a zero pivot.
func (f *factors) solve(b []complex128) []complex128 {
	x := slices.Repeat([]complex128{cmplx.NaN()}, len(f.upper))
	if slices.Contains(f.pivots, -1) {
		return x
	}
	b = slices.Clone(b)
	for _, s := range f.steps {
		f.apply(s, b[s.pivot:][:1], b[s.row:][:1])
	}
	for k, row := range slices.Backward(f.upper) {
		sum := b[f.pivots[k]]
		for j, u := range row[1:] {
			sum -= u * x[k+1+j]
		}
		x[k] = kit.Div(sum, row[0])
	}
	return x
}

// triangles gives L without its unit diagonal, and U. Their product is the matrix with its rows in the order of the pivots.
func (f *factors) triangles() (l, u matrix) {
	kit.Require(!slices.Contains(f.pivots, -1), cusolver.CUSOLVER_STATUS_ZERO_PIVOT)
	l, u = matrix{make([][]entry, f.rows), f.rows}, matrix{make([][]entry, f.rows), f.rows}
	place := inverse(f.pivots)
	for _, s := range f.steps {
		l.rows[place[s.row]] = append(l.rows[place[s.row]], entry{place[s.pivot], cmplx.Conj(s.s)})
	}
	for k, row := range f.upper {
		for j, value := range row {
			if value != 0 {
				u.rows[k] = append(u.rows[k], entry{k + j, value})
			}
		}
	}
	return l, u
}
