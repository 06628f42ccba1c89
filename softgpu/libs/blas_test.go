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

func TestLevel1OfHalves(t *testing.T) {
	r := newRig(t, 1)
	h := r.create("cublasCreate_v2")
	for _, e := range []element{half, brain} {
		x, y, result := r.upload(e, 1, 2), r.upload(e, 1, -1), e.encode(0)
		r.ok("cublasScalEx", h, 2, single.encode(2), single.code, x, e.code, 1, single.code)
		r.ok("cublasAxpyEx", h, 2, single.encode(-1), single.code, y, e.code, -1, x, e.code, 1, single.code)
		x.holds(3, 3)
		r.ok("cublasRotEx", h, 2, x, e.code, 1, y, e.code, 1, e.encode(1), e.encode(2), e.code, single.code)
		x.holds(5, 1)
		r.ok("cublasRotmEx", h, 2, x, e.code, 1, y, e.code, 1, e.encode(-1, 1, 0, 0, -1), e.code, single.code)
		y.holds(5, 7)
		r.ok("cublasDotcEx", h, 2, x, e.code, 1, y, e.code, 1, result, e.code, single.code)
		r.near(e, e.decode(result), whole(32))
	}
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
