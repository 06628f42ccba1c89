package libcall

import (
	"slices"

	"rcuda/proto/abi/cutypes"
)

// The call table's expressions may use any function of this package. The server calls them on a client's numbers, so none
// may panic.

// Truth is 1 or 0.
func Truth(b bool) int64 { return Pick(b, 1, 0) }

// Pick is C's conditional operator.
func Pick(condition bool, then, otherwise int64) int64 {
	if condition {
		return then
	}
	return otherwise
}

// OneOf reports whether x is among the values.
func OneOf(x int64, values ...int64) bool { return slices.Contains(values, x) }

// Quotient is a/b, or 0 if b is.
func Quotient(a, b int64) int64 {
	if b == 0 {
		return 0
	}
	return a / b
}

// Remainder is a%b, or a if b is 0.
func Remainder(a, b int64) int64 { return a - Quotient(a, b)*b }

// Holds reports whether a leading dimension suits a matrix with that many rows.
func Holds(ld, rows int64) bool { return ld >= max(1, rows) }

// SizeOf is the size in bytes of a value of a cudaDataType, rounded up, or 0 for an unknown type.
func SizeOf(dataType int64) int64 {
	switch cutypes.CudaDataType_t(dataType) {
	case cutypes.CUDA_R_4I, cutypes.CUDA_C_4I, cutypes.CUDA_R_4U, cutypes.CUDA_C_4U, cutypes.CUDA_R_8I, cutypes.CUDA_R_8U,
		cutypes.CUDA_R_8F_E4M3, cutypes.CUDA_R_8F_E5M2, cutypes.CUDA_R_8F_UE8M0, cutypes.CUDA_R_6F_E2M3, cutypes.CUDA_R_6F_E3M2,
		cutypes.CUDA_R_4F_E2M1:
		return 1
	case cutypes.CUDA_R_16F, cutypes.CUDA_R_16BF, cutypes.CUDA_R_16I, cutypes.CUDA_R_16U, cutypes.CUDA_C_8I, cutypes.CUDA_C_8U:
		return 2
	case cutypes.CUDA_R_32F, cutypes.CUDA_R_32I, cutypes.CUDA_R_32U, cutypes.CUDA_C_16F, cutypes.CUDA_C_16BF, cutypes.CUDA_C_16I,
		cutypes.CUDA_C_16U:
		return 4
	case cutypes.CUDA_R_64F, cutypes.CUDA_R_64I, cutypes.CUDA_R_64U, cutypes.CUDA_C_32F, cutypes.CUDA_C_32I, cutypes.CUDA_C_32U:
		return 8
	case cutypes.CUDA_C_64F, cutypes.CUDA_C_64I, cutypes.CUDA_C_64U:
		return 16
	}
	return 0
}

// IsComplex reports whether a cudaDataType has two parts.
func IsComplex(dataType int64) bool {
	switch cutypes.CudaDataType_t(dataType) {
	case cutypes.CUDA_C_4I, cutypes.CUDA_C_4U, cutypes.CUDA_C_8I, cutypes.CUDA_C_8U, cutypes.CUDA_C_16F, cutypes.CUDA_C_16BF,
		cutypes.CUDA_C_16I, cutypes.CUDA_C_16U, cutypes.CUDA_C_32F, cutypes.CUDA_C_32I, cutypes.CUDA_C_32U, cutypes.CUDA_C_64F,
		cutypes.CUDA_C_64I, cutypes.CUDA_C_64U:
		return true
	}
	return false
}
