package libcall

import (
	"math"
	"unsafe"

	"rcuda/proto/abi/cudnn"
)

// CudnnSizeOf is the size in bytes of an element of a cudnnDataType_t, rounded up, or 0 for an unknown type.
func CudnnSizeOf(dataType int64) int64 {
	switch cudnn.CudnnDataType_t(dataType) {
	case cudnn.CUDNN_DATA_INT8, cudnn.CUDNN_DATA_UINT8, cudnn.CUDNN_DATA_BOOLEAN, cudnn.CUDNN_DATA_FP8_E4M3, cudnn.CUDNN_DATA_FP8_E5M2,
		cudnn.CUDNN_DATA_FP8_E8M0, cudnn.CUDNN_DATA_FP4_E2M1, cudnn.CUDNN_DATA_INT4, cudnn.CUDNN_DATA_UINT4:
		return 1
	case cudnn.CUDNN_DATA_HALF, cudnn.CUDNN_DATA_BFLOAT16:
		return 2
	case cudnn.CUDNN_DATA_FLOAT, cudnn.CUDNN_DATA_FAST_FLOAT_FOR_FP8, cudnn.CUDNN_DATA_INT32, cudnn.CUDNN_DATA_UINT32,
		cudnn.CUDNN_DATA_INT8x4, cudnn.CUDNN_DATA_UINT8x4:
		return 4
	case cudnn.CUDNN_DATA_DOUBLE, cudnn.CUDNN_DATA_INT64, cudnn.CUDNN_DATA_COMPLEX_FP32:
		return 8
	case cudnn.CUDNN_DATA_COMPLEX_FP64:
		return 16
	case cudnn.CUDNN_DATA_INT8x32:
		return 32
	}
	return 0
}

// CudnnLanes is the number of values in an element of a cudnnDataType_t.
func CudnnLanes(dataType int64) int64 {
	vector := OneOf(dataType, int64(cudnn.CUDNN_DATA_INT8x4), int64(cudnn.CUDNN_DATA_UINT8x4), int64(cudnn.CUDNN_DATA_INT8x32))
	return Pick(vector, CudnnSizeOf(dataType), 1)
}

// times is count values of a size, or a length that no call can carry.
func times(count int64, size uintptr) int64 {
	return Pick(uint64(count) > math.MaxInt32, math.MaxInt64, count*int64(size))
}

// AttributeBytes is the size of count elements of a cudnnBackendAttributeType_t.
func AttributeBytes(attributeType, count int64) int64 {
	switch cudnn.CudnnBackendAttributeType_t(attributeType) {
	case cudnn.CUDNN_TYPE_BOOLEAN, cudnn.CUDNN_TYPE_CHAR:
		return times(count, 1)
	case cudnn.CUDNN_TYPE_HANDLE, cudnn.CUDNN_TYPE_INT64, cudnn.CUDNN_TYPE_DOUBLE, cudnn.CUDNN_TYPE_VOID_PTR, cudnn.CUDNN_TYPE_BACKEND_DESCRIPTOR:
		return times(count, 8)
	case cudnn.CUDNN_TYPE_FRACTION:
		return times(count, unsafe.Sizeof(cudnn.CudnnFraction_t{}))
	}
	return times(count, 4) // floats, 32-bit integers and enumerations
}

// EngineSurvey is what the server reads of an engine configuration ahead of the program's questions. It is not Complete
// if the library refused one, or had more to say than fits.
type EngineSurvey struct {
	Index                                    int64
	Complete                                 int32
	NumericalCount, BehaviorCount, KnobCount int32
	Numerical                                [16]int32
	Behavior                                 [8]int32
	KnobTypes                                [16]int32
	KnobValues                               [16]int64
}

// SurveyBytes is the size of count surveys.
func SurveyBytes(count int64) int64 { return times(count, unsafe.Sizeof(EngineSurvey{})) }
