package sparse

import (
	"rcuda/proto/abi/cusparse"
	"rcuda/softgpu/libs/kit"
)

// DnMat and DnVec are descriptors of dense operands.
type (
	DnMat = cusparse.CusparseDnMatDescr_t
	DnVec = cusparse.CusparseDnVecDescr_t
)

type (
	denseMatrix struct {
		kit.Operand
		count int
	}
	denseVector struct{ kit.Operand }
	// sparseVector has only minor indices.
	sparseVector struct{ matrix }
)

func denseOf(h DnMat) denseMatrix { return *kit.Find[denseMatrix](h, kit.Invalid) }
func vectorOf(h DnVec) denseMatrix {
	return denseMatrix{kit.Find[denseVector](h, kit.Invalid).Operand, 1}
}

//softgpu:serves cusparseCreateDnMat cusparseCreateConstDnMat
func CreateDnMat(c kit.Call, h *DnMat, rows, cols, ld int, values uintptr, typ kit.Type, order cusparse.CusparseOrder_t) {
	kit.Valid(order == cusparse.CUSPARSE_ORDER_COL || order == cusparse.CUSPARSE_ORDER_ROW)
	stored := kit.Plain
	if order == cusparse.CUSPARSE_ORDER_ROW {
		stored = kit.Transpose
	}
	if ld == 0 && (rows == 0 || cols == 0) {
		ld = max(rows, cols, 1)
	}
	kit.Create(h, &denseMatrix{kit.Applied(stored, valuesAt(c, values, typ).typ, values, rows, cols, ld), 1})
}

//softgpu:serves cusparseDestroyDnMat
func DestroyDnMat(_ kit.Call, h DnMat) { kit.Destroy[denseMatrix](h, kit.Invalid) }

//softgpu:serves cusparseDnMatSetValues
func SetDnMatValues(_ kit.Call, h DnMat, values uintptr) {
	kit.Find[denseMatrix](h, kit.Invalid).Addr = values
}

//softgpu:serves cusparseDnMatSetStridedBatch
func SetDnMatBatch(_ kit.Call, h DnMat, count, stride int) {
	a := kit.Find[denseMatrix](h, kit.Invalid)
	kit.Valid(count > 0 && stride >= 0)
	a.count, a.Stride = count, stride
}

//softgpu:serves cusparseCreateDnVec cusparseCreateConstDnVec
func CreateDnVec(c kit.Call, h *DnVec, size int, values uintptr, typ kit.Type) {
	kit.Valid(size >= 0)
	kit.Create(h, &denseVector{kit.Vector(valuesAt(c, values, typ).typ, values, size, 1)})
}

//softgpu:serves cusparseDestroyDnVec
func DestroyDnVec(_ kit.Call, h DnVec) { kit.Destroy[denseVector](h, kit.Invalid) }

//softgpu:serves cusparseDnVecSetValues
func SetDnVecValues(_ kit.Call, h DnVec, values uintptr) {
	kit.Find[denseVector](h, kit.Invalid).Addr = values
}

//softgpu:serves cusparseCreateSpVec cusparseCreateConstSpVec
func CreateSpVec(c kit.Call, h *SpVec, size, nnz int, places, values uintptr, index Index, base int, typ kit.Type) {
	kit.Valid(nnz <= size)
	kit.Create(h, &sparseVector{*newMatrix(coo, size, 1, nnz, array{}, indices(c, places, index), valuesAt(c, values, typ), base)})
}

//softgpu:serves cusparseDestroySpVec
func DestroySpVec(_ kit.Call, h SpVec) { kit.Destroy[sparseVector](h, kit.Invalid) }

//softgpu:serves cusparseSpVecSetValues
func SetSpVecValues(_ kit.Call, h SpVec, values uintptr) {
	kit.Find[sparseVector](h, kit.Invalid).values.addr = values
}

// pair is a sparse and a dense vector of one type.
type pair struct {
	x matrix
	y kit.Operand
}

func newPair(x SpVec, y DnVec) pair {
	p := pair{kit.Find[sparseVector](x, kit.Invalid).matrix, vectorOf(y).Operand}
	kit.Valid(p.x.rows <= p.y.Rows)
	kit.Require(p.x.values.typ == p.y.Type, kit.Unsupported)
	return p
}

// each visits x's values and the elements of y that they stand beside.
func (p pair) each(m kit.Memory, xAccess, yAccess kit.Access, f func(x kit.Array, at int, y kit.Array, i int)) {
	places, x, y := p.x.minor.in(m, 0, p.x.nnz, kit.Read), p.x.values.in(m, 0, p.x.nnz, xAccess), m.Member(p.y, 0, yAccess).Data
	for at := range p.x.nnz {
		f(x, at, y, places.Int(at)-p.x.base)
	}
}

//softgpu:serves cusparseGather
func Gather(c kit.Call, h Handle, y DnVec, x SpVec) {
	p := newPair(x, y)
	find(h).Launch(c, p.x.nnz, func(m kit.Memory) {
		p.each(m, kit.Write, kit.Read, func(x kit.Array, at int, y kit.Array, i int) { copy(x.Raw(at), y.Raw(i)) })
	})
}

//softgpu:serves cusparseScatter
func Scatter(c kit.Call, h Handle, x SpVec, y DnVec) {
	p := newPair(x, y)
	find(h).Launch(c, p.x.nnz, func(m kit.Memory) {
		p.each(m, kit.Read, kit.Write, func(x kit.Array, at int, y kit.Array, i int) { copy(y.Raw(i), x.Raw(at)) })
	})
}

//softgpu:serves cusparseSpVV_bufferSize
func DotSize(_ kit.Call, h Handle, _ kit.Op, x SpVec, y DnVec, _ uintptr, _ kit.Type, size *uint64) {
	newPair(x, y)
	putSize(h, size)
}

//softgpu:serves cusparseSpVV
func Dot(c kit.Call, h Handle, op kit.Op, x SpVec, y DnVec, addr uintptr, compute kit.Type, buffer uintptr) {
	q, p := find(h), newPair(x, y)
	kit.Valid(op <= kit.Adjoint && buffer != 0)
	checkTypes(c, p.y.Type, p.y.Type, compute, compute)
	result := q.Result(compute, addr, 1)
	q.Answer(c, p.x.nnz, func(m kit.Memory) {
		m.Workspace(buffer, bufferSize)
		var sum complex128
		p.each(m, kit.Read, kit.Read, func(x kit.Array, at int, y kit.Array, i int) {
			sum += kit.Mul(kit.Conj(x.At(at), op == kit.Adjoint), y.At(i))
		})
		result(m).Set(0, sum)
	})
}
