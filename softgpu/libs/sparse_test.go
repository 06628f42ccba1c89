package libs

import (
	"slices"
	"testing"

	"rcuda/proto/abi/cusparse"
)

// thin is a matrix of which about half is zeros.
func (r *rig) thin(e element, rows, cols int) matrix {
	return build(rows, cols, func(int, int) complex128 { return r.number(e) * whole(r.IntN(2))[0] })
}

// arrays gives a matrix in the format "Csr", "Csc" or "Coo".
func arrays(a matrix, format string, base int) (major, minor []int, values []complex128) {
	if format != "Csc" {
		a = a.op(transposed)
	}
	var lines []int
	for line := range a.cols {
		major = append(major, len(values)+base)
		for place := range a.rows {
			if v := a.at(place, line); v != 0 {
				lines, minor, values = append(lines, line+base), append(minor, place+base), append(values, v)
			}
		}
	}
	if format == "Coo" {
		return lines, minor, values
	}
	return append(major, len(values)+base), minor, values
}

type sparse struct {
	h                    uintptr
	format               string
	base                 int
	major, minor, values buffer
}

func (r *rig) sparse(e element, a matrix) sparse {
	s, index := sparse{format: pick(r, "Csr", "Csc", "Coo"), base: r.IntN(2)}, pick(r, int32s, int64s)
	major, minor, values := arrays(a, s.format, s.base)
	s.major, s.minor, s.values = r.integers(index, major...), r.integers(index, minor...), r.upload(e, values...)
	args := []any{a.rows, a.cols, len(values), s.major, s.minor, s.values, 1 + index.size/4}
	if s.format != "Coo" {
		args = append(args, 1+index.size/4)
	}
	s.h = r.create("cusparseCreate"+s.format, append(args, s.base, e.code)...)
	return s
}

// dense stores a matrix by columns (0) or by rows (1).
func (r *rig) dense(e element, order int, beta complex128, a matrix) (stored, uintptr) {
	s := r.output(e, beta, a.op(order))
	return s, r.create("cusparseCreateDnMat", a.rows, a.cols, s.ld, s, e.code, 1+order)
}

func (r *rig) denseVector(e element, values ...complex128) (buffer, uintptr) {
	b := r.upload(e, values...)
	return b, r.create("cusparseCreateDnVec", b.n, b, e.code)
}

// buffered calls a function with the buffer that another, which takes the same arguments, asks for.
func (r *rig) buffered(stem, ending string, args ...any) {
	r.Helper()
	r.ok(stem+ending, append(args, r.alloc(r.asked(stem+"_bufferSize", args...)))...)
}

func TestSparseProducts(t *testing.T) {
	property(t, func(r *rig) {
		h, e, compute := r.create("cusparseCreate"), half, single
		if r.IntN(5) > 0 {
			e = pick(r, standard...)
			compute = e
		}
		m, n, k, opA, opB, order := 1+r.IntN(7), 1+r.IntN(4), 1+r.IntN(7), r.IntN(3), r.IntN(3), r.IntN(2)
		a, b, c, alpha, beta := r.thin(e, m, k), r.matrix(e, k, n), r.matrix(e, m, n), r.number(e), r.number(e)
		var pAlpha, pBeta any = compute.encode(alpha), compute.encode(beta)
		if r.IntN(2) == 0 {
			r.ok("cusparseSetPointerMode", h, cusparse.CUSPARSE_POINTER_MODE_DEVICE)
			pAlpha, pBeta = r.upload(compute, alpha), r.upload(compute, beta)
		}
		sa := r.sparse(e, a.op(opA))
		_, hb := r.dense(e, r.IntN(2), 1, b.op(opB))
		dc, hc := r.dense(e, order, beta, c)
		_, hx := r.denseVector(e, b.data[:k]...)
		dy, hy := r.denseVector(e, c.data[:m]...)
		r.buffered("cusparseSpMM", "", h, opA, opB, pAlpha, sa.h, hb, pBeta, hc, compute.code, 0)
		r.buffered("cusparseSpMV", "", h, opA, pAlpha, sa.h, hx, pBeta, hy, compute.code, 0)
		r.ok("cusparseSpMatSetValues", sa.h, 0) // which the queued work must not see
		want := combine(alpha, a.times(b), beta, c)
		dc.equals(want.op(order))
		dy.holds(want.data[:m]...)
	})
}

func TestSparseAndDense(t *testing.T) {
	property(t, func(r *rig) {
		h, e, order := r.create("cusparseCreate"), pick(r, standard...), r.IntN(2)
		a := r.thin(e, 1+r.IntN(6), 1+r.IntN(6))
		s := r.sparse(e, a)
		da, ha := r.dense(e, order, 0, a)
		r.buffered("cusparseSparseToDense", "", h, s.h, ha, 0)
		da.equals(a.op(order))

		out := r.sparse(e, combine(0, a, 0, a))
		major, minor, values := arrays(a, out.format, out.base)
		r.buffered("cusparseDenseToSparse", "_analysis", h, ha, out.h, 0)
		nnz := r.asked("cusparseSpMatGetSize", out.h, new(int), new(int))
		out.major, out.minor, out.values = r.blank(out.major.element, len(major)), r.blank(out.minor.element, nnz), r.blank(e, nnz)
		r.ok("cusparse"+out.format+"SetPointers", out.h, out.major, out.minor, out.values)
		r.buffered("cusparseDenseToSparse", "_convert", h, ha, out.h, 0)
		out.major.holds(whole(major...)...)
		out.minor.holds(whole(minor...)...)
		out.values.holds(values...)

		byColumns, counts, total := r.store(e, a), r.blank(int32s, a.rows), new(int32)
		r.ok(e.name("cusparse", "nnz"), h, 0, a.rows, a.cols, r.create("cusparseCreateMatDescr"), byColumns, byColumns.ld, counts, total)
		starts, _, _ := arrays(a, "Csr", 0)
		counts.holds(build(a.rows, 1, func(i, _ int) complex128 { return whole(starts[i+1] - starts[i])[0] }).data...)
		r.near(int32s, whole(int(*total)), whole(nnz))
	})
}

// This goes the way of a framework: from COO in any order to CSR, and on to CSC.
func TestSparseConversions(t *testing.T) {
	property(t, func(r *rig) {
		h, e, m, n, base := r.create("cusparseCreate"), pick(r, standard...), 1+r.IntN(6), 1+r.IntN(6), r.IntN(2)
		a := r.thin(e, m, n)
		rows, cols, values := arrays(a, "Coo", base)
		nnz := len(values)
		r.Shuffle(nnz, func(i, j int) {
			rows[i], cols[i], values[i], rows[j], cols[j], values[j] = rows[j], cols[j], values[j], rows[i], cols[i], values[i]
		})
		dRows, dCols, p, sorted, starts := r.integers(int32s, rows...), r.integers(int32s, cols...), r.blank(int32s, nnz), r.blank(e, nnz), r.blank(int32s, m+1)
		buffer := r.alloc(r.asked("cusparseXcoosort_bufferSizeExt", h, m, n, nnz, dRows, dCols))
		r.ok("cusparseCreateIdentityPermutation", h, nnz, p)
		r.ok("cusparseXcoosortByColumn", h, m, n, nnz, dRows, dCols, p, buffer)
		r.ok("cusparseXcoosortByRow", h, m, n, nnz, dRows, dCols, p, buffer)
		_, unsorted := r.denseVector(e, values...)
		r.ok("cusparseGather", h, unsorted, r.create("cusparseCreateSpVec", nnz, nnz, p, sorted, cusparse.CUSPARSE_INDEX_32I, 0, e.code))
		r.ok("cusparseXcoo2csr", h, dRows, nnz, m, starts, base)
		expanded := r.blank(int32s, nnz)
		r.ok("cusparseXcsr2coo", h, starts, nnz, m, expanded, base)
		expanded.holds(whole(slices.Sorted(slices.Values(rows))...)...)

		colStarts, places, moved := r.blank(int32s, n+1), r.blank(int32s, nnz), r.blank(e, nnz)
		r.buffered("cusparseCsr2cscEx2", "", h, m, n, nnz, sorted, starts, dCols, moved, colStarts, places, e.code, cusparse.CUSPARSE_ACTION_NUMERIC, base, 1)
		major, minor, values := arrays(a, "Csc", base)
		colStarts.holds(whole(major...)...)
		places.holds(whole(minor...)...)
		moved.holds(values...)

		shuffled, descr := slices.Clone(minor), r.create("cusparseCreateMatDescr")
		for j := range n {
			slices.Reverse(shuffled[major[j]-base : major[j+1]-base])
		}
		places, p = r.integers(int32s, shuffled...), r.integers(int32s, shuffled...)
		r.ok("cusparseSetMatIndexBase", descr, base)
		if r.IntN(2) == 0 {
			r.ok("cusparseXcscsort", h, m, n, nnz, descr, colStarts, places, p, buffer)
		} else {
			r.ok("cusparseXcsrsort", h, n, m, nnz, descr, colStarts, places, p, buffer)
		}
		places.holds(whole(minor...)...)
		p.holds(whole(minor...)...)
	})
}

func TestSparseSolves(t *testing.T) {
	property(t, func(r *rig) {
		h, e, n, fill, unit, op := r.create("cusparseCreate"), pick(r, standard...), 1+r.IntN(6), r.IntN(2), r.IntN(2), r.IntN(3)
		a, inMemory := r.triangular(e, n, fill, r.IntN(n), unit)
		s, x, two := r.sparse(e, inMemory.triangle(fill, 5)), r.matrix(e, n, 2), e.encode(2)
		r.ok("cusparseSpMatSetAttribute", s.h, cusparse.CUSPARSE_SPMAT_FILL_MODE, []int32{int32(fill)}, 4)
		r.ok("cusparseSpMatSetAttribute", s.h, cusparse.CUSPARSE_SPMAT_DIAG_TYPE, []int32{int32(unit)}, 4)
		b := combine(0.5, a.op(op).times(x), 0, x)

		_, hb := r.dense(e, r.IntN(2), 1, b)
		dx, hx := r.dense(e, 0, 0, x)
		args := []any{h, op, plain, two, s.h, hb, hx, e.code, 0, r.create("cusparseSpSM_createDescr")}
		r.is(cusparse.CUSPARSE_STATUS_INVALID_VALUE, "cusparseSpSM_solve", args...)
		r.buffered("cusparseSpSM", "_analysis", args...)
		r.ok("cusparseSpSM_solve", args...)
		dx.equals(x)

		dy, hy := r.denseVector(e, b.data[:n]...)
		args = []any{h, op, two, s.h, hy, hy, e.code, 0, r.create("cusparseSpSV_createDescr")}
		r.buffered("cusparseSpSV", "_analysis", args...)
		r.ok("cusparseSpSV_solve", args...)
		dy.holds(x.data[:n]...)
	})
}

// The product of the incomplete factors agrees with the matrix wherever that has an entry.
func TestIncompleteLU(t *testing.T) {
	property(t, func(r *rig) {
		h, e, n := r.create("cusparseCreate"), pick(r, standard...), 1+r.IntN(7)
		a, info := combine(1, r.thin(e, n, n), 32, identity(n)), r.create("cusparseCreateCsrilu02Info")
		starts, cols, values := arrays(a, "Csr", 0)
		rows, _, _ := arrays(a, "Coo", 0)
		da := r.upload(e, values...)
		args := []any{h, n, len(values), r.create("cusparseCreateMatDescr"), da, r.integers(int32s, starts...), r.integers(int32s, cols...), info}
		args = append(args, 0, r.alloc(r.asked(e.name("cusparse", "csrilu02_bufferSize"), args...)))
		r.ok(e.name("cusparse", "csrilu02_analysis"), args...)
		r.ok(e.name("cusparse", "csrilu02"), args...)
		r.ok("cusparseXcsrilu02_zeroPivot", h, info, new(int32))
		factors := combine(0, a, 0, a)
		for at, v := range da.read() {
			factors.data[rows[at]+n*cols[at]] = v
		}
		product := combine(1, factors.keep(n, -1, 0), 1, identity(n)).times(factors.triangle(upper, 0))
		r.near(e, build(len(values), 1, func(at, _ int) complex128 { return product.at(rows[at], cols[at]) }).data, values)

		args[4] = r.upload(e, make([]complex128, len(values))...)
		r.ok(e.name("cusparse", "csrilu02"), args...)
		r.is(cusparse.CUSPARSE_STATUS_ZERO_PIVOT, "cusparseXcsrilu02_zeroPivot", h, info, new(int32))
	})
}

func TestSparseVectors(t *testing.T) {
	r := newRig(t, 1)
	h, e := r.create("cusparseCreate"), doubleComplex
	y, hy := r.denseVector(e, 1, 2, 3)
	x, result := r.create("cusparseCreateSpVec", 3, 2, r.integers(int32s, 1, 3), r.upload(e, 1i, 10), cusparse.CUSPARSE_INDEX_32I, 1, e.code), e.encode(0)
	r.buffered("cusparseSpVV", "", h, adjoint, x, hy, result, e.code)
	r.near(e, e.decode(result), []complex128{30 - 1i})
	r.ok("cusparseScatter", h, x, hy)
	y.holds(1i, 2, 10)
}

func TestSparseBatches(t *testing.T) {
	r := newRig(t, 1)
	// Two diagonal matrices with one pattern multiply one dense matrix.
	a := r.create("cusparseCreateCsr", 2, 2, 2, r.integers(int32s, 0, 1, 2), r.integers(int32s, 0, 1, 0, 1), r.integers(single, 1, 2, 3, 4),
		cusparse.CUSPARSE_INDEX_32I, cusparse.CUSPARSE_INDEX_32I, 0, single.code)
	r.ok("cusparseCsrSetStridedBatch", a, 2, 0, 2)
	out := r.blank(single, 4)
	b := r.create("cusparseCreateDnMat", 2, 1, 2, r.integers(single, 10, 100), single.code, cusparse.CUSPARSE_ORDER_COL)
	c := r.create("cusparseCreateDnMat", 2, 1, 2, out, single.code, cusparse.CUSPARSE_ORDER_COL)
	args := []any{r.create("cusparseCreate"), plain, plain, single.encode(1), a, b, single.encode(0), c, single.code, 0}
	r.is(cusparse.CUSPARSE_STATUS_INVALID_VALUE, "cusparseSpMM_bufferSize", append(args, new(int))...)
	r.ok("cusparseDnMatSetStridedBatch", c, 2, 2)
	r.is(cusparse.CUSPARSE_STATUS_INVALID_VALUE, "cusparseSpMM", append(args, 0)...)
	r.buffered("cusparseSpMM", "", args...)
	out.holds(10, 200, 30, 400)
}
