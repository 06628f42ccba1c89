package libs

import (
	"testing"

	"rcuda/proto/abi/cublas"
	"rcuda/proto/abi/cusolver"
)

// regular is a well-conditioned matrix whose rows need exchanging.
func (r *rig) regular(e element, n int) matrix {
	a, order := combine(1, r.matrix(e, n, n), 64, identity(n)), r.Perm(n)
	return build(n, n, func(i, j int) complex128 { return a.at(order[i], j) })
}

// xWork asks an X form for its workspaces, and gives them as arguments.
func (r *rig) xWork(name string, args ...any) []any {
	onDevice := new(int)
	onHost := r.asked(name+"_bufferSize", append(args, onDevice)...)
	return []any{r.alloc(*onDevice), *onDevice, make([]byte, onHost), onHost}
}

func (r *rig) work(e element, name string, args ...any) (uintptr, int) {
	length := r.asked(name+"_bufferSize", args...)
	return r.alloc(length * e.parts * e.size), length
}

func TestLU(t *testing.T) {
	property(t, func(r *rig) {
		e, n, columns, op := pick(r, standard...), 1+r.IntN(8), 1+r.IntN(3), r.IntN(3)
		a, x := r.regular(e, n), r.matrix(e, n, columns)
		da, db, pivots, info := r.store(e, a), r.store(e, a.op(op).times(x)), r.blank(int32s, n), r.blank(int32s, 1)
		switch h := r.create("cusolverDnCreate"); r.IntN(3) {
		case 0:
			work, _ := r.work(e, e.name("cusolverDn", "getrf"), h, n, n, da, da.ld)
			r.ok(e.name("cusolverDn", "getrf"), h, n, n, da, da.ld, work, pivots, info)
			r.ok(e.name("cusolverDn", "getrs"), h, op, n, columns, da, da.ld, pivots, db, db.ld, info)
		case 1:
			params := r.create("cusolverDnCreateParams")
			pivots = r.blank(int64s, n)
			work := r.xWork("cusolverDnXgetrf", h, params, n, n, e.code, da, da.ld, e.code)
			r.ok("cusolverDnXgetrf", append(append([]any{h, params, n, n, e.code, da, da.ld, pivots, e.code}, work...), info)...)
			r.ok("cusolverDnXgetrs", h, params, op, n, columns, e.code, da, da.ld, pivots, e.code, db, db.ld, info)
		case 2:
			h, direct, inverse := r.create("cublasCreate_v2"), r.output(e, 0, a), r.output(e, 0, a)
			r.ok(e.name("cublas", "matinvBatched"), h, n, da.list(1), da.ld, direct.list(1), direct.ld, info, 1)
			r.ok(e.name("cublas", "getrfBatched"), h, n, da.list(1), da.ld, pivots, info, 1)
			r.ok(e.name("cublas", "getrsBatched"), h, op, n, columns, da.list(1), da.ld, pivots, db.list(1), db.ld, new(int32), 1)
			r.ok(e.name("cublas", "getriBatched"), h, n, da.list(1), da.ld, pivots, inverse.list(1), inverse.ld, info, 1)
			r.near(e, inverse.load(n, n).times(a).data, identity(n).data)
			direct.equals(inverse.load(n, n))
		}
		info.holds(0)
		db.equals(x)

		// The factors are LAPACK's: L·U is A once its rows have been exchanged in turn.
		for k, pivot := range pivots.read() {
			for j, other := 0, int(real(pivot))-1; j < n; j++ {
				a.data[k+j*n], a.data[other+j*n] = a.at(other, j), a.at(k, j)
			}
		}
		factors := da.load(n, n)
		r.near(e, combine(1, factors.keep(n, -1, 0), 1, identity(n)).times(factors.triangle(upper, 0)).data, a.data)
	})
}

func TestCholesky(t *testing.T) {
	property(t, func(r *rig) {
		h, e, n, fill := r.create("cusolverDnCreate"), pick(r, standard...), 1+r.IntN(8), r.IntN(2)
		root, x := r.matrix(e, n, n), r.matrix(e, n, 1)
		a := combine(1, root.times(root.op(adjoint)), 16, identity(n))
		da, db, info := r.store(e, a.triangle(fill, e.poison())), r.store(e, a.times(x)), r.blank(int32s, 1)
		work, length := r.work(e, e.name("cusolverDn", "potrf"), h, fill, n, da, da.ld)
		switch r.IntN(3) {
		case 0:
			r.ok(e.name("cusolverDn", "potrf"), h, fill, n, da, da.ld, work, length, info)
			r.ok(e.name("cusolverDn", "potrs"), h, fill, n, 1, da, da.ld, db, db.ld, info)
		case 1:
			args := []any{h, 0, fill, n, e.code, da, da.ld, e.code}
			r.ok("cusolverDnXpotrf", append(append(args, r.xWork("cusolverDnXpotrf", args...)...), info)...)
			r.ok("cusolverDnXpotrs", h, 0, fill, n, 1, e.code, da, da.ld, e.code, db, db.ld, info)
		case 2:
			r.ok(e.name("cusolverDn", "potrfBatched"), h, fill, n, da.list(1), da.ld, info, 1)
			r.ok(e.name("cusolverDn", "potrsBatched"), h, fill, n, 1, da.list(1), da.ld, db.list(1), db.ld, info, 1)
		}
		info.holds(0)
		db.equals(x)
		factor := da.load(n, n).triangle(fill, 0)
		r.near(e, factor.from(fill, factor.op(adjoint)).data, a.data)
		da.equals(factor.triangle(fill, e.poison()))

		r.ok(e.name("cusolverDn", "potri"), h, fill, n, da, da.ld, work, length, info)
		half := da.load(n, n).triangle(fill, 0)
		r.near(e, combine(1, combine(1, half, 1, half.op(adjoint)), -1, half.keep(0, 0, 0)).times(a).data, identity(n).data)
	})
}

func TestQR(t *testing.T) {
	property(t, func(r *rig) {
		h, e, m, n, side, op := r.create("cusolverDnCreate"), pick(r, standard...), 1+r.IntN(7), 1+r.IntN(7), r.IntN(2), adjoint*r.IntN(2)
		k, a, c := min(m, n), r.matrix(e, m, n), r.matrix(e, m, m)
		da, dc, tau, info := r.store(e, a), r.store(e, c), r.blank(e, k), r.blank(int32s, 1)
		work, length := r.work(e, e.name("cusolverDn", "geqrf"), h, m, n, da, da.ld)
		if r.IntN(2) == 0 {
			r.ok(e.name("cusolverDn", "geqrf"), h, m, n, da, da.ld, tau, work, length, info)
		} else {
			r.ok(e.name("cublas", "geqrfBatched"), r.create("cublasCreate_v2"), m, n, da.list(1), da.ld, stored{buffer: tau}.list(1), new(int32), 1)
		}
		r.ok(e.name("cusolverDn", "ormqr|unmqr"), h, side, op, m, m, k, da, da.ld, tau, dc, dc.ld, work, length, info)
		factors := da.load(m, n)
		dq := r.store(e, build(m, m, func(i, j int) complex128 { return factors.at(i, min(j, k-1)) }))
		r.ok(e.name("cusolverDn", "orgqr|ungqr"), h, m, m, k, dq, dq.ld, tau, work, length, info)
		q := dq.load(m, m)
		r.near(e, q.times(q.op(adjoint)).data, identity(m).data)
		r.near(e, q.times(factors.triangle(upper, 0)).data, a.data)
		dc.equals(q.op(op).from(side, c))
	})
}

func TestSolversSayWhatIsWrong(t *testing.T) {
	r := newRig(t, 1)
	h, info, work := r.create("cusolverDnCreate"), r.blank(int32s, 2), r.alloc(64)
	singular := func() stored { return stored{r.integers(double, 4, 0, 0, 4, 1, 2, 2, 4), 2, 4} }
	r.ok("cusolverDnDpotrfBatched", h, lower, 2, singular().list(2), 2, info, 2)
	info.holds(0, 2)
	r.ok("cusolverDnDgetrf", h, 2, 2, singular().addr+32, 2, work, r.alloc(8), info)
	info.holds(2, 2)
	blas := r.create("cublasCreate_v2")
	r.ok("cublasDgetrfBatched", blas, 2, singular().list(2), 2, 0, info, 2)
	info.holds(0, 2)

	r.is(cusolver.CUSOLVER_STATUS_INVALID_VALUE, "cusolverDnDpotrf", h, lower, 2, singular(), 2, work, 1, info)
	r.is(cusolver.CUSOLVER_STATUS_INVALID_VALUE, "cusolverDnDgetrf", h, 2, 2, singular(), 1, work, 0, info)
	r.is(cusolver.CUSOLVER_STATUS_NOT_INITIALIZED, "cusolverDnDgetrf", blas, 2, 2, singular(), 2, work, 0, info)
	place := new(int32)
	r.is(cublas.CUBLAS_STATUS_INVALID_VALUE, "cublasDgetrsBatched", blas, plain, 2, 1, 0, 1, 0, 0, 1, place, 1)
	if *place != -5 {
		t.Errorf("info is %d, though lda is the fifth argument", *place)
	}
}
