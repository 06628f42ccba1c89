package libs

import (
	"cmp"
	"math"
	"math/cmplx"
	"slices"
	"strings"
	"testing"

	"rcuda/proto/abi/cublas"
)

// blas is a handle in a random pointer mode, for a random type and width of integers.
type blas struct {
	*rig
	e        element
	h        uintptr
	onDevice bool
	suffix   string
}

func blasProperty(t *testing.T, f func(r *blas, e element)) {
	property(t, func(r *rig) {
		b := &blas{r, pick(r, standard...), r.create("cublasCreate_v2"), pick(r, false, true), pick(r, "", "_64")}
		if b.onDevice {
			r.ok("cublasSetPointerMode_v2", b.h, cublas.CUBLAS_POINTER_MODE_DEVICE)
		}
		f(b, b.e)
	})
}

func (r *blas) do(routine string, args ...any) {
	r.Helper()
	r.named(r.e.name("cublas", routine), args...)
}

func (r *blas) named(name string, args ...any) {
	r.Helper()
	r.ok(name+r.suffix, append([]any{r.h}, args...)...)
}

// scalars puts values where the pointer mode says, and gives a way to read them back.
func (r *blas) scalars(e element, values ...complex128) (any, func() []complex128) {
	if r.onDevice {
		b := r.upload(e, values...)
		return b, b.read
	}
	bytes := e.encode(values...)
	return bytes, func() []complex128 { return e.decode(bytes) }
}

func (r *blas) scalar(e element) (complex128, any) {
	v := r.number(e)
	if r.IntN(4) == 0 {
		v = 0
	}
	pointer, _ := r.scalars(e, v)
	return v, pointer
}

func (r *blas) gives(e element, want complex128, name string, args ...any) {
	r.Helper()
	result, read := r.scalars(e, e.poison())
	r.named(name, append(args, result)...)
	r.near(e, read(), []complex128{want})
}

func TestLevel1(t *testing.T) {
	blasProperty(t, func(r *blas, e element) {
		n := r.IntN(9)
		x, y := r.matrix(e, n, 1), r.matrix(e, n, 1)
		dx, dy := r.vector(e, x), r.vector(e, y)
		r.gives(e, x.op(transposed).times(y).data[0], e.name("cublas", "dot_v2|dotu_v2"), n, dx, dx.inc, dy, dy.inc)
		r.gives(e, x.op(adjoint).times(y).data[0], e.name("cublas", "dot_v2|dotc_v2"), n, dx, dx.inc, dy, dy.inc)

		alpha, pAlpha := r.scalar(e)
		r.do("axpy_v2", n, pAlpha, dx, dx.inc, dy, dy.inc)
		y = combine(alpha, x, 1, y)
		r.do("swap_v2", n, dx, dx.inc, dy, dy.inc)
		x, y = y, x
		cos, pCos := r.scalar(e.realPart())
		r.do("rot_v2", n, dx, dx.inc, dy, dy.inc, pCos, pAlpha)
		x, y = combine(cos, x, alpha, y), combine(-cmplx.Conj(alpha), x, cos, y)
		dx.equals(x)
		dy.equals(y)

		dz := r.blank(e, n)
		r.do("copy_v2", n, dx, dx.inc, dz, 1)
		r.do("scal_v2", n, pAlpha, dz, 1)
		r.do(map[string]string{"C": "sscal_v2", "Z": "dscal_v2", "S": "scal_v2", "D": "scal_v2"}[e.letter], n, pCos, dz, 1)
		z := combine(alpha*cos, x, 0, x)
		dz.holds(z.data...)

		sum, sizes, most, least := 0.0, []float64{}, 0, 0
		for _, v := range z.data {
			sizes = append(sizes, math.Abs(real(v))+math.Abs(imag(v)))
			sum += sizes[len(sizes)-1]
		}
		if n > 0 {
			most, least = slices.Index(sizes, slices.Max(sizes))+1, slices.Index(sizes, slices.Min(sizes))+1
		}
		letters, index := cmp.Or(map[string]string{"C": "Sc", "Z": "Dz"}[e.letter], e.letter), int32s
		if r.suffix != "" {
			index = int64s
		}
		r.gives(e.realPart(), complex(sum, 0), "cublas"+letters+"asum_v2", n, dz, 1)
		r.gives(e.realPart(), cmplx.Sqrt(z.op(adjoint).times(z).data[0]), "cublas"+letters+"nrm2_v2", n, dz, 1)
		r.gives(index, whole(most)[0], "cublasI"+strings.ToLower(e.letter)+"amax_v2", n, dz, 1)
		r.gives(index, whole(least)[0], "cublasIaminEx", n, dz, e.code, 1)
	})
}

func TestRotationsClearTheSecondElement(t *testing.T) {
	blasProperty(t, func(r *blas, e element) {
		r.suffix = ""
		a, b := r.number(e), r.number(e)
		pA, readA := r.scalars(e, a)
		pB, _ := r.scalars(e, b)
		_, pCos := r.scalar(e.realPart())
		_, pSin := r.scalar(e)
		r.do("rotg_v2", pA, pB, pCos, pSin)
		x, y := r.upload(e, a), r.upload(e, b)
		r.do("rot_v2", 1, x, 1, y, 1, pCos, pSin)
		x.holds(readA()...)
		y.holds(0)
		r.near(e, []complex128{readA()[0] * cmplx.Conj(readA()[0])}, []complex128{a*cmplx.Conj(a) + b*cmplx.Conj(b)})
		if e.isComplex() {
			return
		}
		d1, _ := r.scalars(e, 2)
		d2, _ := r.scalars(e, 3)
		pA, readA = r.scalars(e, a)
		pB, _ = r.scalars(e, b)
		params, _ := r.scalars(e, 9, 9, 9, 9, 9)
		r.do("rotmg_v2", d1, d2, pA, pB, params)
		x, y = r.upload(e, a), r.upload(e, b)
		r.do("rotm_v2", 1, x, 1, y, 1, params)
		x.holds(readA()...)
		y.holds(0)
	})
}

// banded and packed are the other ways in which level 2 stores a matrix.

func banded(e element, a matrix, below, above int) matrix {
	return build(below+above+1, a.cols, func(row, j int) complex128 {
		if i := row - above + j; i >= 0 && i < a.rows {
			return a.at(i, j)
		}
		return e.poison()
	})
}

func packed(a matrix, fill int) []complex128 {
	return slices.DeleteFunc(a.triangle(fill, cmplx.NaN()).data, cmplx.IsNaN)
}

// storeTriangle picks a form ('b', 'p' or full), and gives the sizes and the matrix as arguments.
func (r *blas) storeTriangle(form rune, a matrix, fill, k int) (sizes, operand []any) {
	switch form {
	case 'b':
		s := r.store(r.e, banded(r.e, a, (1-fill)*k, fill*k))
		return []any{a.rows, k}, []any{s, s.ld}
	case 'p':
		return []any{a.rows}, []any{r.upload(r.e, packed(a, fill)...)}
	}
	s := r.store(r.e, a.triangle(fill, r.e.poison()))
	return []any{a.rows}, []any{s, s.ld}
}

func (r *rig) symmetric(e element, n, kind int) matrix {
	a := r.matrix(e, n, n)
	return combine(1, a, 1, a.op(kind))
}

// triangular gives a well-conditioned matrix, and what stands for it in memory.
func (r *rig) triangular(e element, n, fill, k, unit int) (a, inMemory matrix) {
	a = combine(0.25, r.matrix(e, n, n).keep((1-fill)*k, fill*k, 0), 4, identity(n))
	inMemory = combine(1, a, 0, a)
	for i := 0; i < n && unit == 1; i++ {
		a.data[i+i*n], inMemory.data[i+i*n] = 1, 77
	}
	return a, inMemory
}

func TestLevel2General(t *testing.T) {
	blasProperty(t, func(r *blas, e element) {
		m, n, op, below, above := 1+r.IntN(7), 1+r.IntN(7), r.IntN(3), r.IntN(8), r.IntN(8)
		a := r.matrix(e, m, n).keep(below, above, 0)
		x, y := r.matrix(e, a.op(op).cols, 1), r.matrix(e, a.op(op).rows, 1)
		alpha, pAlpha := r.scalar(e)
		beta, pBeta := r.scalar(e)
		da, band, dx, dy, dz := r.store(e, a), r.store(e, banded(e, a, below, above)), r.vector(e, x), r.vector(e, y), r.vector(e, y)
		r.do("gemv_v2", op, m, n, pAlpha, da, da.ld, dx, dx.inc, pBeta, dy, dy.inc)
		r.do("gbmv_v2", op, m, n, below, above, pAlpha, band, band.ld, dx, dx.inc, pBeta, dz, dz.inc)
		y = combine(alpha, a.op(op).times(x), beta, y)
		dy.equals(y)
		dz.equals(y)

		da = r.store(e, a.op(op))
		r.do("ger_v2|geru_v2", y.rows, x.rows, pAlpha, dy, dy.inc, dx, dx.inc, da, da.ld)
		r.do("ger_v2|gerc_v2", y.rows, x.rows, pBeta, dy, dy.inc, dx, dx.inc, da, da.ld)
		da.equals(combine(1, a.op(op), 1, combine(alpha, y.times(x.op(transposed)), beta, y.times(x.op(adjoint)))))
	})
}

func TestLevel2Symmetric(t *testing.T) {
	blasProperty(t, func(r *blas, e element) {
		n, fill, form, kind := 1+r.IntN(7), r.IntN(2), pick(r.rig, 'b', 'p', 'f'), adjoint
		k, stem := n, map[rune]string{'b': "sb%|hb%", 'p': "sp%|hp%", 'f': "sy%|he%"}[form]
		if form == 'b' {
			k = r.IntN(n + 1)
		} else if form == 'f' && r.IntN(2) == 0 {
			kind, stem = transposed, "sy%"
		}
		routine := func(ending string) string { return strings.ReplaceAll(stem, "%", ending+"_v2") }
		a, x, y := r.symmetric(e, n, kind).keep(k, k, 0), r.matrix(e, n, 1), r.matrix(e, n, 1)
		alpha, pAlpha := r.scalar(e)
		beta, pBeta := r.scalar(e)
		dx, dy := r.vector(e, x), r.vector(e, y)
		sizes, operand := r.storeTriangle(form, a, fill, k)
		r.do(routine("mv"), slices.Concat([]any{fill}, sizes, []any{pAlpha}, operand, []any{dx, dx.inc, pBeta, dy, dy.inc})...)
		y = combine(alpha, a.times(x), beta, y)
		dy.equals(y)
		if form == 'b' {
			return
		}
		gamma, pGamma := r.scalar(e.realPart())
		if kind == transposed {
			gamma, pGamma = r.scalar(e)
		}
		r.do(routine("r"), append([]any{fill, n, pGamma, dx, dx.inc}, operand...)...)
		r.do(routine("r2"), append([]any{fill, n, pAlpha, dx, dx.inc, dy, dy.inc}, operand...)...)
		outer := combine(alpha, x.times(y.op(kind)), 0, a)
		a = combine(1, combine(1, a, gamma, x.times(x.op(kind))), 1, combine(1, outer, 1, outer.op(kind)))

		r.suffix = ""
		if form == 'p' {
			full := r.output(e, 0, a)
			r.do("tpttr", fill, n, operand[0], full, full.ld)
			full.equals(a.triangle(fill, e.poison()))
		} else {
			flat := r.blank(e, n*(n+1)/2)
			r.do("trttp", fill, n, operand[0], operand[1], flat)
			flat.holds(packed(a, fill)...)
		}
	})
}

func TestLevel2Triangular(t *testing.T) {
	blasProperty(t, func(r *blas, e element) {
		for _, form := range "bpr" {
			n, fill, op, unit := 1+r.IntN(7), r.IntN(2), r.IntN(3), r.IntN(2)
			k := n
			if form == 'b' {
				k = r.IntN(n + 1)
			}
			a, inMemory := r.triangular(e, n, fill, k, unit)
			x := r.matrix(e, n, 1)
			dx := r.vector(e, x)
			sizes, operand := r.storeTriangle(form, inMemory, fill, k)
			args := slices.Concat([]any{fill, op, unit}, sizes, operand, []any{dx, dx.inc})
			r.do("t"+string(form)+"mv_v2", args...)
			dx.equals(a.op(op).times(x))
			r.do("t"+string(form)+"sv_v2", args...)
			dx.equals(x)
		}
	})
}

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
