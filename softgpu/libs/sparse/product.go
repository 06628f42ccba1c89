package sparse

import (
	"rcuda/proto/abi/cusparse"
	"rcuda/softgpu/libs/kit"
)

// checkTypes takes the types of the sparse operand, the dense one, the result and the arithmetic.
func checkTypes(c kit.Call, a, b, out, compute kit.Type) {
	uniform := a == b && (b == out || b.Widened() == out)
	bytes := a == kit.R8I && b == a && (out == kit.R32I || out == kit.R32F)
	mixed := b == out && b.Standard() && (a == b.Real() || a == kit.R32F && b == kit.R64F)
	c.Supported(compute == out.Widened() && (bytes || mixed || uniform && compute.Standard()), "these types")
}

// oriented is op of a sparse matrix.
type oriented struct {
	*matrix
	op kit.Op
}

func (a oriented) size() (rows, cols int) {
	if a.op != kit.Plain {
		return a.cols, a.rows
	}
	return a.rows, a.cols
}

// terms visits the values of one member of the batch.
func (a oriented) terms(m kit.Memory, batch int, f func(i, j int, v complex128)) {
	values := a.values.in(m, batch, a.nnz, kit.Read)
	a.each(m, batch, func(e entry) {
		if a.op != kit.Plain {
			e.i, e.j = e.j, e.i
		}
		f(e.i, e.j, kit.Conj(values.At(e.at), a.op == kit.Adjoint))
	})
}

// product is a checked out = alpha·a·b + beta·out. An operand that is not a batch serves every member.
type product struct {
	a       oriented
	b, out  denseMatrix
	compute kit.Type
}

func newProduct(c kit.Call, opA, opB kit.Op, a SpMat, b, out denseMatrix, compute kit.Type) product {
	kit.Valid(opA <= kit.Adjoint && opB <= kit.Adjoint)
	p := product{oriented{matrixOf(a), opA}, denseMatrix{b.Apply(opB), b.count}, out, compute}
	rows, cols := p.a.size()
	kit.Valid(rows == out.Rows && cols == p.b.Rows && p.b.Cols == out.Cols)
	kit.Valid((p.a.count == 1 || p.a.count == out.count) && (b.count == 1 || b.count == out.count))
	checkTypes(c, p.a.values.typ, b.Type, out.Type, compute)
	return p
}

func (p product) launch(c kit.Call, h Handle, alphaAddr, betaAddr, buffer uintptr) {
	q := find(h)
	alpha, beta := q.Scalar(p.compute, alphaAddr), q.Scalar(p.compute, betaAddr)
	launch(c, h, buffer, kit.Cost(p.out.Rows, p.out.Cols, p.a.nnz/max(p.out.Rows, 1)+1, p.out.count), func(m kit.Memory) {
		alpha, beta := alpha.In(m), beta.In(m)
		for batch := range p.out.count {
			b, out := m.Member(p.b.Operand, batch%p.b.count, kit.Read), m.Member(p.out.Operand, batch, kit.Write)
			sums := make([]complex128, out.Rows*out.Cols)
			p.a.terms(m, batch%p.a.count, func(i, k int, v complex128) {
				for j := range out.Cols {
					sums[i*out.Cols+j] += kit.Mul(v, b.At(k, j))
				}
			})
			for at, sum := range sums {
				out.Update(at/out.Cols, at%out.Cols, kit.Mul(alpha, sum), beta)
			}
		}
	})
}

func newSpMV(c kit.Call, op kit.Op, a SpMat, x, y DnVec, compute kit.Type, algorithm int) product {
	kit.Valid(algorithm <= int(cusparse.CUSPARSE_SPMV_BSR_ALG1))
	return newProduct(c, op, kit.Plain, a, vectorOf(x), vectorOf(y), compute)
}

//softgpu:serves cusparseSpMV_bufferSize
func SpMVSize(c kit.Call, h Handle, op kit.Op, _ uintptr, a SpMat, x DnVec, _ uintptr, y DnVec, compute kit.Type, algorithm int, size *uint64) {
	newSpMV(c, op, a, x, y, compute, algorithm)
	putSize(h, size)
}

//softgpu:serves cusparseSpMV_preprocess
func PrepareSpMV(c kit.Call, h Handle, op kit.Op, _ uintptr, a SpMat, x DnVec, _ uintptr, y DnVec, compute kit.Type, algorithm int, buffer uintptr) {
	newSpMV(c, op, a, x, y, compute, algorithm)
	launch(c, h, buffer, 1, func(kit.Memory) {})
}

//softgpu:serves cusparseSpMV
func SpMV(c kit.Call, h Handle, op kit.Op, alpha uintptr, a SpMat, x DnVec, beta uintptr, y DnVec, compute kit.Type, algorithm int, buffer uintptr) {
	newSpMV(c, op, a, x, y, compute, algorithm).launch(c, h, alpha, beta, buffer)
}

func newSpMM(c kit.Call, opA, opB kit.Op, a SpMat, b, out DnMat, compute kit.Type, algorithm int) product {
	kit.Valid(algorithm <= int(cusparse.CUSPARSE_SPMM_BSR_ALG1))
	return newProduct(c, opA, opB, a, denseOf(b), denseOf(out), compute)
}

//softgpu:serves cusparseSpMM_bufferSize
func SpMMSize(
	c kit.Call, h Handle, opA, opB kit.Op, _ uintptr, a SpMat, b DnMat, _ uintptr, out DnMat, compute kit.Type, algorithm int, size *uint64,
) {
	newSpMM(c, opA, opB, a, b, out, compute, algorithm)
	putSize(h, size)
}

//softgpu:serves cusparseSpMM_preprocess
func PrepareSpMM(
	c kit.Call, h Handle, opA, opB kit.Op, _ uintptr, a SpMat, b DnMat, _ uintptr, out DnMat, compute kit.Type, algorithm int, buffer uintptr,
) {
	newSpMM(c, opA, opB, a, b, out, compute, algorithm)
	launch(c, h, buffer, 1, func(kit.Memory) {})
}

//softgpu:serves cusparseSpMM
func SpMM(
	c kit.Call, h Handle, opA, opB kit.Op, alpha uintptr, a SpMat, b DnMat, beta uintptr, out DnMat, compute kit.Type, algorithm int, buffer uintptr,
) {
	newSpMM(c, opA, opB, a, b, out, compute, algorithm).launch(c, h, alpha, beta, buffer)
}
