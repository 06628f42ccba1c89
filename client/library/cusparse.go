package library

import (
	"math"
	"math/bits"

	"rcuda/proto/abi"
	"rcuda/proto/abi/cusparse"
	"rcuda/proto/abi/cutypes"
	"rcuda/proto/libcall"
)

// The rules for descriptors are those that NVIDIA's library applies, which it does without a GPU.

func holdsValues(address, valueType int64) bool {
	switch cutypes.CudaDataType_t(valueType) {
	case cutypes.CUDA_R_8I, cutypes.CUDA_R_32I, cutypes.CUDA_R_16F, cutypes.CUDA_C_16F, cutypes.CUDA_R_16BF, cutypes.CUDA_C_16BF,
		cutypes.CUDA_R_32F, cutypes.CUDA_C_32F, cutypes.CUDA_R_64F, cutypes.CUDA_C_64F:
		return address%libcall.SizeOf(valueType) == 0
	}
	return false
}

// holdsIndices relies on the types of 16, 32 and 64 bits being numbered 1, 2 and 3.
func holdsIndices(address, indexType int64) bool {
	return indexType >= int64(cusparse.CUSPARSE_INDEX_16U) && indexType <= int64(cusparse.CUSPARSE_INDEX_64I) && address%(1<<indexType) == 0
}

func holdsMatrix(m *Object, offsets, indices, values int64) bool {
	return holdsIndices(offsets|indices, m.Int("indexType")) && holdsValues(values, m.Int("valueType"))
}

func sparseShape(rows, cols, nnz, indexType, base int64) bool {
	limit := int64(math.MaxInt64)
	if indexType == int64(cusparse.CUSPARSE_INDEX_32I) {
		limit = math.MaxInt32
	}
	high, low := bits.Mul64(uint64(rows), uint64(cols))
	return base <= int64(cusparse.CUSPARSE_INDEX_BASE_ONE) && min(rows, cols, nnz) >= 0 && max(rows, cols) <= limit-base && nnz <= limit &&
		(high != 0 || uint64(nnz) <= low)
}

func blockedEllShape(rows, cols, block, ellCols int64) bool {
	if block <= 0 {
		return block == 0 && ellCols == 0
	}
	return block <= rows && ellCols >= 0 && ellCols <= cols && rows%block == 0 && cols%block == 0 && ellCols%block == 0
}

// strided reports whether a batch's members, each of that extent, are one and the same or do not overlap.
func strided(count, stride, extent int64) bool {
	return count > 0 && stride >= 0 && (stride == 0 || stride >= extent)
}

func denseExtent(m *Object) int64 {
	return m.Int("ld") * libcall.Pick(m.Int("order") == int64(cusparse.CUSPARSE_ORDER_COL), m.Int("cols"), m.Int("rows"))
}

func sparseSize(m *Object, operation int64) (rows, cols int64) {
	rows, cols = m.Int("rows"), 1
	if m.Bytes("cols") != nil {
		cols = m.Int("cols")
	}
	if operation != int64(cusparse.CUSPARSE_OPERATION_NON_TRANSPOSE) {
		return cols, rows
	}
	return rows, cols
}

// multiplies reports whether c has the size of the product of a and b.
func multiplies(opA int64, a *Object, opB int64, b, c *Object) bool {
	m, k := sparseSize(a, opA)
	inner, n := sparseSize(b, opB)
	rows, cols := sparseSize(c, 0)
	return k == inner && m == rows && n == cols
}

// sparseKind is a digest of all that bears on whether the library accepts descriptors, but for their sizes.
func sparseKind(descriptors ...*Object) int64 {
	var digest uint64
	for _, d := range descriptors {
		for _, name := range [...]string{"format", "indexType", "valueType", "idxBase", "order", "batchCount", "blockRows", "ellBlockSize"} {
			digest = mix(digest, uint64(d.Int(name)))
		}
		offsets, indices, values := d.Int("offsets"), d.Int("indices"), d.Int("values")
		digest = mix(digest, uint64(signs(d.Int("rows"), d.Int("cols"), d.Int("nnz"), d.Int("batchStride"), offsets, indices, values)))
		digest = mix(digest, uint64(alignments(offsets, indices, values)))
	}
	return int64(digest)
}

// sparseScalar is the size of a factor for a vector. Those of 16 bits are computed in 32.
func sparseScalar(vector *Object) int64 {
	t := vector.Int("valueType")
	return max(libcall.SizeOf(t), libcall.Pick(libcall.IsComplex(t), 8, 4))
}

// signs is a digest of whether each number is negative, zero or positive.
func signs(numbers ...int64) (digest int64) {
	for _, n := range numbers {
		digest = 3*digest + 1 + max(-1, min(n, 1))
	}
	return digest
}

// alignments is a digest of how far each address is aligned, up to the 16 bytes that a library's kernels may ask for.
func alignments(addresses ...int64) (digest int64) {
	for _, a := range addresses {
		digest = 5*digest + int64(bits.TrailingZeros64(uint64(a|16)))
	}
	return digest
}

func (t *Thread) createSparse(c *Call, format cusparse.CusparseFormat_t) Status {
	status := t.forward(c)
	if status == 0 {
		c.subject.Put("format", int64(format))
	}
	return status
}

func (t *Thread) createCsr(c *Call) Status { return t.createSparse(c, cusparse.CUSPARSE_FORMAT_CSR) }
func (t *Thread) createCsc(c *Call) Status { return t.createSparse(c, cusparse.CUSPARSE_FORMAT_CSC) }
func (t *Thread) createCoo(c *Call) Status { return t.createSparse(c, cusparse.CUSPARSE_FORMAT_COO) }

func (t *Thread) createBlockedEll(c *Call) Status {
	return t.createSparse(c, cusparse.CUSPARSE_FORMAT_BLOCKED_ELL)
}

func (t *Thread) createSlicedEll(c *Call) Status {
	return t.createSparse(c, cusparse.CUSPARSE_FORMAT_SLICED_ELLPACK)
}

// createBsr is given sizes in blocks, but the getters count elements.
func (t *Thread) createBsr(c *Call) Status {
	status := t.createSparse(c, cusparse.CUSPARSE_FORMAT_BSR)
	if m := c.subject; status == 0 {
		m.Put("rows", m.Int("brows")*m.Int("blockRows"))
		m.Put("cols", m.Int("bcols")*m.Int("blockCols"))
		m.Put("nnz", m.Int("bnnz")*m.Int("blockRows")*m.Int("blockCols"))
	}
	return status
}

// learnSparseSize keeps the count that the library has worked out, so that it is asked for only once.
func (t *Thread) learnSparseSize(c *Call) Status {
	status := t.forward(c)
	if nnz := c.Arg("nnz"); status == 0 && nnz != 0 {
		c.subject.Put("nnz", element[int64](nnz, 0))
	}
	return status
}

// CusparseSpMatGetAttribute gives 0, the lower triangle or a diagonal that is not all ones, until another is set.
func (t *Thread) CusparseSpMatGetAttribute(
	matrix cusparse.CusparseSpMatDescr_t, attribute cusparse.CusparseSpMatAttribute_t, data uintptr, size uint64,
) cusparse.CusparseStatus_t {
	m := objectOf(matrix)
	if m.Bytes("format") == nil || attribute > cusparse.CUSPARSE_SPMAT_DIAG_TYPE || data == 0 || size != 4 {
		return cusparse.CUSPARSE_STATUS_INVALID_VALUE
	}
	clear(abi.Bytes(data, size))
	copy(abi.Bytes(data, size), m.Attribute("data", int64(attribute)))
	return 0
}

func (t *Thread) createSparsePlan(c *Call) Status {
	status := t.forward(c)
	if status == 0 {
		c.subject.Extra = c.home
	}
	return status
}

// runSparsePlan puts the work in the stream of the handle from which the plan was made.
func (t *Thread) runSparsePlan(c *Call) Status {
	if plan := objectOf(c.Arg("plan")); plan != nil {
		if handle, ok := plan.Extra.(*Object); ok {
			stream, result := t.currentStream(handle)
			if result != 0 {
				return t.status(result)
			}
			plan.mu.Lock()
			plan.stream = stream
			plan.mu.Unlock()
		}
	}
	return t.forward(c)
}

var sparseErrors = [...]string{
	cusparse.CUSPARSE_STATUS_SUCCESS:                   "success",
	cusparse.CUSPARSE_STATUS_NOT_INITIALIZED:           "initialization error",
	cusparse.CUSPARSE_STATUS_ALLOC_FAILED:              "out of memory",
	cusparse.CUSPARSE_STATUS_INVALID_VALUE:             "invalid value",
	cusparse.CUSPARSE_STATUS_ARCH_MISMATCH:             "architecture mismatch",
	cusparse.CUSPARSE_STATUS_MAPPING_ERROR:             "texture memory mapping error",
	cusparse.CUSPARSE_STATUS_EXECUTION_FAILED:          "kernel launch failure",
	cusparse.CUSPARSE_STATUS_INTERNAL_ERROR:            "internal error",
	cusparse.CUSPARSE_STATUS_MATRIX_TYPE_NOT_SUPPORTED: "matrix type not supported",
	cusparse.CUSPARSE_STATUS_ZERO_PIVOT:                "zero pivot",
	cusparse.CUSPARSE_STATUS_NOT_SUPPORTED:             "operation not supported",
	cusparse.CUSPARSE_STATUS_INSUFFICIENT_RESOURCES:    "insufficient resources",
}

func (t *Thread) CusparseGetErrorString(status cusparse.CusparseStatus_t) *byte {
	if int(status) >= len(sparseErrors) {
		return cString("unrecognized error code")
	}
	return cString(sparseErrors[status])
}
