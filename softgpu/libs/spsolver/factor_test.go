package spsolver

import (
	"math/cmplx"
	"math/rand/v2"
	"slices"
	"testing"
)

func (a matrix) times(x []complex128) []complex128 {
	b := make([]complex128, len(a.rows))
	for i, row := range a.rows {
		for _, e := range row {
			b[i] += e.value * x[e.column]
		}
	}
	return b
}

func randomNumbers(r *rand.Rand, n int) []complex128 {
	all := make([]complex128, n)
	for i := range all {
		all[i] = complex(r.Float64()-0.5, r.Float64()-0.5)
	}
	return all
}

// dominant has a few small entries in each row, and a large diagonal.
func dominant(r *rand.Rand, rows, cols int) matrix {
	a := matrix{make([][]entry, rows), cols}
	for i := range rows {
		for _, v := range randomNumbers(r, r.IntN(4)) {
			if j := r.IntN(cols); j != i {
				a.rows[i] = append(a.rows[i], entry{j, v})
			}
		}
		if i < cols {
			a.rows[i] = append(a.rows[i], entry{i, 20})
		}
	}
	return a
}

func near(t *testing.T, what string, got, want []complex128) {
	t.Helper()
	if !slices.EqualFunc(got, want, func(x, y complex128) bool { return cmplx.Abs(x-y) < 1e-10 }) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func TestEachMethodSolves(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for n := 1; n < 60; n++ {
		x, a := randomNumbers(r, n), dominant(r, n, n)
		h, shuffled := a.hermitian(), a.permuted(r.Perm(n), r.Perm(n))
		near(t, "Cholesky", factorise(h, cholesky, 0).solve(h.times(x)), x)
		near(t, "QR", factorise(shuffled, qr, 1).solve(shuffled.times(x)), x)
		f := factorise(shuffled, lu, 1)
		near(t, "LU", f.solve(shuffled.times(x)), x)

		l, u := f.triangles()
		product := u.times(x)
		for i, v := range l.times(product) {
			product[i] += v
		}
		near(t, "L times U", product, gather(shuffled.times(x), f.pivots))

		// The least residual is orthogonal to every column.
		tall, b, normal := dominant(r, 2*n, n), randomNumbers(r, 2*n), make([]complex128, n)
		for i, fitted := range tall.times(factorise(tall, qr, 1).solve(b)) {
			for _, e := range tall.rows[i] {
				normal[e.column] += cmplx.Conj(e.value) * (fitted - b[i])
			}
		}
		near(t, "least squares", normal, make([]complex128, n))
	}
}

func TestSingularityIsTheFirstBadPivot(t *testing.T) {
	dependent := matrix{[][]entry{{{0, 1}, {1, 2}}, {{0, 2}, {1, 4}}, {{2, 1}}}, 3}
	indefinite := matrix{[][]entry{{{0, 1}, {1, 2}}, {{0, 2}, {1, 1}}, {{2, 1}}}, 3}
	got := []int32{
		factorise(dependent, lu, 1).singularity(1e-12), factorise(dependent, qr, 1).singularity(1e-12),
		factorise(indefinite, cholesky, 0).singularity(1e-12), factorise(indefinite, lu, 1).singularity(1e-12),
	}
	if want := []int32{1, 1, 1, -1}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestReorderingFindsAShuffledBand(t *testing.T) {
	const n = 50
	a := matrix{make([][]entry, n), n}
	for i := range n - 1 {
		if i != n/2 { // which makes two components
			a.rows[i] = []entry{{i + 1, 1}}
		}
	}
	p := rand.New(rand.NewPCG(3, 4)).Perm(n)
	a = a.permuted(p, p)
	order := a.narrowOrder()
	if !slices.Equal(slices.Sorted(slices.Values(order)), identity(n)) {
		t.Fatalf("%v is no permutation", order)
	}
	for i, row := range a.permuted(order, order).rows {
		if len(row) > 0 && max(i-row[0].column, row[0].column-i) != 1 {
			t.Errorf("row %d has column %d", i, row[0].column)
		}
	}
}
