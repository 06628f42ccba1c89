package libs

import (
	"slices"
	"testing"

	"rcuda/proto/abi/cublas"
)

// gemmSizes sometimes crosses the edge of a tile, in one or two dimensions at a time.
func (r *rig) gemmSizes() (m, n, k int) {
	sizes := []int{r.IntN(20), r.IntN(9), r.IntN(9)}
	if r.IntN(4) == 0 {
		sizes[1] = 190 + r.IntN(110)
	}
	r.Shuffle(3, func(i, j int) { sizes[i], sizes[j] = sizes[j], sizes[i] })
	return sizes[0], sizes[1], sizes[2]
}

func TestGemm(t *testing.T) {
	type types struct {
		in, out, scale element
		compute        cublas.CublasComputeType_t
	}
	blasProperty(t, func(r *blas, e element) {
		form := r.IntN(7)
		ty := types{e, e, e, cublas.CUBLAS_COMPUTE_32F + cublas.CublasComputeType_t(e.size/8*2)}
		if form >= 4 {
			ty = pick(r.rig, ty, types{half, half, half, cublas.CUBLAS_COMPUTE_16F}, types{int8s, int32s, int32s, cublas.CUBLAS_COMPUTE_32I},
				types{half, single, single, cublas.CUBLAS_COMPUTE_32F}, types{brain, brain, single, cublas.CUBLAS_COMPUTE_32F},
				types{int8s, single, single, cublas.CUBLAS_COMPUTE_32F})
		}
		m, n, k := r.gemmSizes()
		opA, opB, count := r.IntN(3), r.IntN(3), 1+r.IntN(3)*min(form%4, 1)
		alpha, pAlpha := r.scalar(ty.scale)
		beta, pBeta := r.scalar(ty.scale)
		var as, bs, cs, want []matrix
		for range count {
			a, b, c := r.matrix(ty.in, m, k), r.matrix(ty.in, k, n), r.matrix(ty.out, m, n)
			as, bs, cs, want = append(as, a.op(opA)), append(bs, b.op(opB)), append(cs, c), append(want, combine(alpha, a.times(b), beta, c))
		}
		a, b, c := r.store(ty.in, as...), r.store(ty.in, bs...), r.output(ty.out, beta, cs...)
		in, out := ty.in.code, ty.out.code
		switch form {
		case 0:
			r.do("gemm_v2", opA, opB, m, n, k, pAlpha, a, a.ld, b, b.ld, pBeta, c, c.ld)
		case 1:
			r.do("gemmBatched", opA, opB, m, n, k, pAlpha, a.list(count), a.ld, b.list(count), b.ld, pBeta, c.list(count), c.ld, count)
		case 2, 3:
			r.do("gemmStridedBatched", opA, opB, m, n, k, pAlpha, a, a.ld, a.stride, b, b.ld, b.stride, pBeta, c, c.ld, c.stride, count)
		case 4:
			r.named("cublasGemmEx", opA, opB, m, n, k, pAlpha, a, in, a.ld, b, in, b.ld, pBeta, c, out, c.ld, ty.compute, -1)
		case 5:
			r.named("cublasGemmBatchedEx", opA, opB, m, n, k, pAlpha, a.list(count), in, a.ld, b.list(count), in, b.ld,
				pBeta, c.list(count), out, c.ld, count, ty.compute, 99)
		case 6:
			r.named("cublasGemmStridedBatchedEx", opA, opB, m, n, k, pAlpha, a, in, a.ld, a.stride, b, in, b.ld, b.stride,
				pBeta, c, out, c.ld, c.stride, count, ty.compute, -1)
		}
		c.equals(want...)
	})
}

func TestAProductOfManyTiles(t *testing.T) {
	r := newRig(t, 1)
	const n, k = 230, 280
	a, c := r.matrix(single, n, k), r.matrix(single, n, n)
	da, dc := r.store(single, a), r.store(single, c.triangle(lower, single.poison()))
	r.ok("cublasSsyrk_v2", r.create("cublasCreate_v2"), lower, plain, n, k, single.encode(2), da, da.ld, single.encode(3), dc, dc.ld)
	dc.equals(combine(2, a.times(a.op(transposed)), 3, c).triangle(lower, single.poison()))
}

func TestGroupedGemm(t *testing.T) {
	r := newRig(t, 1)
	x := r.integers(single, 1, 2, 3, 4, 5, 6, 0, 0, 0)
	at := func(places ...int) buffer {
		for i := range places {
			places[i] = int(x.addr) + 4*places[i]
		}
		return r.integers(int64s, places...)
	}
	ones, depths := []int32{1, 1}, []int32{1, 2}
	r.ok("cublasSgemmGroupedBatched", r.create("cublasCreate_v2"), []int32{0, 0}, []int32{0, 0}, ones, ones, depths, []float32{1, 10},
		at(0, 1, 2), ones, at(3, 4, 4), depths, []float32{0, 0}, at(6, 7, 8), ones, 2, []int32{2, 1})
	x.holds(1, 2, 3, 4, 5, 6, 4, 10, 390)
}

func TestLevel3(t *testing.T) {
	blasProperty(t, func(r *blas, e element) {
		m, n, side, fill, op, unit := 1+r.IntN(7), 1+r.IntN(7), r.IntN(2), r.IntN(2), r.IntN(3), r.IntN(2)
		order, kind := []int{m, n}[side], pick(r.rig, transposed, adjoint)
		alpha, pAlpha := r.scalar(e)
		beta, pBeta := r.scalar(e)
		a, b, c := r.symmetric(e, order, kind), r.matrix(e, m, n), r.matrix(e, m, n)
		da, db, dc := r.store(e, a.triangle(fill, e.poison())), r.store(e, b), r.output(e, beta, c)
		r.do([]string{transposed: "symm_v2", adjoint: "symm_v2|hemm_v2"}[kind], side, fill, m, n, pAlpha, da, da.ld, db, db.ld, pBeta, dc, dc.ld)
		c = combine(alpha, a.from(side, b), beta, c)
		dc.equals(c)

		turned := r.store(e, b.op(op))
		r.do("geam", op, plain, m, n, pAlpha, turned, turned.ld, pBeta, dc, dc.ld, dc, dc.ld)
		x := r.matrix(e, order, 1)
		dx := r.vector(e, x)
		r.do("dgmm", side, m, n, dc, dc.ld, dx, dx.inc, dc, dc.ld)
		diagonal := build(order, order, func(i, _ int) complex128 { return x.data[i] }).keep(0, 0, 0)
		dc.equals(diagonal.from(side, combine(alpha, b, beta, c)))

		a, inMemory := r.triangular(e, order, fill, order, unit)
		da = r.store(e, inMemory.triangle(fill, e.poison()))
		r.do("trmm_v2", side, fill, op, unit, m, n, pAlpha, da, da.ld, db, db.ld, db, db.ld)
		db.equals(combine(alpha, a.op(op).from(side, b), 0, b))
		if r.IntN(2) == 0 {
			r.do("trsm_v2", side, fill, op, unit, m, n, pBeta, da, da.ld, db, db.ld)
		} else {
			r.do("trsmBatched", side, fill, op, unit, m, n, pBeta, da.list(1), da.ld, db.list(1), db.ld, 1)
		}
		db.equals(combine(alpha*beta, b, 0, b))
	})
}

func TestRankUpdates(t *testing.T) {
	blasProperty(t, func(r *blas, e element) {
		for _, ending := range []string{"rk_v2", "r2k_v2", "rkx"} {
			n, k, fill, kind := 1+r.IntN(7), r.IntN(5), r.IntN(2), pick(r.rig, transposed, adjoint)
			op, routine, alphaType, betaType := kind*r.IntN(2), "sy"+ending, e, e
			if kind == adjoint {
				routine, betaType = routine+"|he"+ending, e.realPart()
			}
			a, b, c := r.matrix(e, n, k), r.matrix(e, n, k), r.symmetric(e, n, kind)
			da, db := r.store(e, a.op(op)), r.store(e, b.op(op))
			operands := []any{da, da.ld, db, db.ld}
			if ending == "rk_v2" {
				b, operands, alphaType = a, operands[:2], betaType
			}
			alpha, pAlpha := r.scalar(alphaType)
			beta, pBeta := r.scalar(betaType)
			dc := r.output(e, beta, c.triangle(fill, e.poison()))
			r.do(routine, slices.Concat([]any{fill, op, n, k, pAlpha}, operands, []any{pBeta, dc, dc.ld})...)
			added := combine(alpha, a.times(b.op(kind)), 0, c)
			if ending == "r2k_v2" {
				added = combine(1, added, 1, added.op(kind))
			}
			for i := 0; i < n && kind == adjoint; i++ {
				added.data[i+i*n] = complex(real(added.at(i, i)), 0)
			}
			dc.equals(combine(1, added, beta, c).triangle(fill, e.poison()))
		}
	})
}

func BenchmarkSgemm(b *testing.B) {
	const n = 1024
	r := newRig(b, 1)
	h, x, y := r.create("cublasCreate_v2"), r.upload(single, r.matrix(single, n, n).data...), r.alloc(4*n*n)
	for b.Loop() {
		r.ok("cublasSgemm_v2", h, transposed, plain, n, n, n, single.encode(1), x, n, x, n, single.encode(0), y, n)
		r.ok("cuCtxSynchronize")
	}
	b.ReportMetric(2*n*n*n*float64(b.N)/b.Elapsed().Seconds()/1e9, "GFLOP/s")
}

func TestProductsOfHalves(t *testing.T) {
	r := newRig(t, 1)
	h, two, zero := r.create("cublasCreate_v2"), single.encode(2), single.encode(0)
	a, x := r.matrix(half, 3, 4), r.matrix(half, 4, 1)
	want := combine(2, a.times(x), 0, a)
	for letters, e := range map[string][2]element{"HSH": {half, half}, "HSS": {half, single}, "TST": {brain, brain}, "TSS": {brain, single}} {
		da, dx := r.store(e[0], a, a), r.store(e[0], x, x)
		y := r.output(e[1], 0, want, want)
		r.ok("cublas"+letters+"gemvStridedBatched", h, plain, 3, 4, two, da, da.ld, da.stride, dx, 1, 0, zero, y, 1, y.stride, 2)
		y.equals(want, want)
		y = r.output(e[1], 0, want, want)
		r.ok("cublas"+letters+"gemvBatched", h, plain, 3, 4, two, da.list(2), da.ld, dx.list(2), 1, zero, y.list(2), 1, 2)
		y.equals(want, want)
		y = r.output(e[1], 0, want)
		r.ok("cublasSgemmEx", h, plain, plain, 3, 1, 4, two, da, e[0].code, da.ld, dx, e[0].code, dx.ld, zero, y, e[1].code, y.ld)
		y.equals(want)
	}
	da, dx, y := r.store(half, a), r.store(half, x), r.output(half, 0, want)
	r.ok("cublasHgemm", h, plain, plain, 3, 1, 4, half.encode(2), da, da.ld, dx, dx.ld, half.encode(0), y, y.ld)
	y.equals(want)
}
