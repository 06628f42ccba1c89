package libcall

import (
	"slices"

	"rcuda/proto/abi/cublas"
)

// The arguments that cuBLAS documents as valid.

// IsOperation reports whether trans is a cublasOperation_t.
func IsOperation(trans int64) bool { return uint64(trans) <= uint64(cublas.CUBLAS_OP_C) }

// IsFill reports whether uplo is a cublasFillMode_t.
func IsFill(uplo int64) bool { return uint64(uplo) <= uint64(cublas.CUBLAS_FILL_MODE_UPPER) }

// IsTriangle checks the three options of a triangular operand.
func IsTriangle(uplo, trans, diag int64) bool {
	return IsFill(uplo) && IsOperation(trans) && uint64(diag) <= uint64(cublas.CUBLAS_DIAG_UNIT)
}

// IsStep reports whether no increment is 0.
func IsStep(increments ...int64) bool { return !slices.Contains(increments, 0) }

// IsMatrix checks a matrix's shape.
func IsMatrix(rows, columns, ld int64) bool { return min(rows, columns) >= 0 && Holds(ld, rows) }

// IsOperand checks a matrix that has the given shape after its operation.
func IsOperand(trans, rows, columns, ld int64) bool {
	if OneOf(trans, int64(cublas.CUBLAS_OP_T), int64(cublas.CUBLAS_OP_C)) {
		rows, columns = columns, rows
	}
	return IsOperation(trans) && IsMatrix(rows, columns, ld)
}

// IsSided checks the square matrix on one side of an m by n one.
func IsSided(side, m, n, ld int64) bool {
	return uint64(side) <= uint64(cublas.CUBLAS_SIDE_RIGHT) && min(m, n) >= 0 && Holds(ld, Pick(side == int64(cublas.CUBLAS_SIDE_LEFT), m, n))
}

// IsProduct checks the shapes of a gemm.
func IsProduct(transa, transb, m, n, k, lda, ldb, ldc int64) bool {
	return IsOperand(transa, m, k, lda) && IsOperand(transb, k, n, ldb) && Holds(ldc, m)
}

// AreProducts checks the groups of a grouped gemm.
func AreProducts[N int32 | int64](transa, transb []cublas.CublasOperation_t, m, n, k, lda, ldb, ldc, sizes []N) bool {
	if min(len(transa), len(transb), len(m), len(n), len(k), len(lda), len(ldb), len(ldc)) < len(sizes) {
		return false
	}
	for i, size := range sizes {
		if size < 0 || !IsProduct(int64(transa[i]), int64(transb[i]), int64(m[i]), int64(n[i]), int64(k[i]), int64(lda[i]), int64(ldb[i]), int64(ldc[i])) {
			return false
		}
	}
	return true
}

// SizeOfPart is the size of a real number of a cudaDataType's precision.
func SizeOfPart(dataType int64) int64 { return SizeOf(dataType) >> Truth(IsComplex(dataType)) }

// ScaleSize is the size of a gemm's alpha and beta, which have the precision of the computation and are complex if C is.
func ScaleSize(computeType, cType int64) int64 {
	size := int64(4)
	switch t := cublas.CublasComputeType_t(computeType); {
	case t < cublas.CUBLAS_COMPUTE_16F: // a cudaDataType, as before CUDA 11
		return SizeOf(computeType)
	case t == cublas.CUBLAS_COMPUTE_16F || t == cublas.CUBLAS_COMPUTE_16F_PEDANTIC:
		size = 2
	case t == cublas.CUBLAS_COMPUTE_64F || t == cublas.CUBLAS_COMPUTE_64F_PEDANTIC || t == cublas.CUBLAS_COMPUTE_64F_EMULATED_FIXEDPOINT:
		size = 8
	}
	return size << Truth(IsComplex(cType))
}

// IntegerLayout is what, besides the types, decides whether cuBLAS has a product of 8-bit numbers. It is 0 for others.
func IntegerLayout(dataType, transa, transb, alignment int64) int64 {
	return Pick(SizeOfPart(dataType) == 1, transa<<8|transb<<4|alignment&3, 0)
}
