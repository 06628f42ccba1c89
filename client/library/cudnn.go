package library

import (
	"math"
	"slices"

	"rcuda/proto/abi"
	"rcuda/proto/abi/cudnn"
	"rcuda/proto/libcall"
)

// cuDNN's handle and legacy API. The rules for descriptors are those that NVIDIA's library applies without a GPU.

type cudnnStatus = cudnn.CudnnStatus_t

// createCudnn makes the device a part of the handle's contents, and so of each operation graph that is built on it.
func (t *Thread) createCudnn(c *Call) Status {
	status := t.forward(c)
	if status == 0 {
		c.subject.alter([]string{}, c.subject.place.Card())
	}
	return status
}

func atLeast(values []int32, least int32) bool {
	return !slices.ContainsFunc(values, func(v int32) bool { return v < least })
}

// advances reports whether only dimensions of one element have a stride of 0.
func advances(dims, strides []int32) bool {
	for i := range min(len(dims), len(strides)) {
		if strides[i] == 0 && dims[i] != 1 {
			return false
		}
	}
	return true
}

func total(values []int32) (sum int64) {
	for _, v := range values {
		sum += int64(v)
	}
	return sum
}

// addressable reports whether a tensor's last element has an offset of 32 bits.
func addressable(dims, strides []int32) bool {
	var last float64
	for i := range min(len(dims), len(strides)) {
		last += float64(dims[i]-1) * math.Abs(float64(strides[i]))
	}
	return last < math.MaxInt32
}

func sequencesFit(lengths []int32, longest, layout int64) bool {
	if len(lengths) == 0 {
		return false
	}
	if layout == int64(cudnn.CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED) {
		descending := slices.IsSortedFunc(lengths, func(a, b int32) int { return int(b) - int(a) })
		return descending && int64(lengths[0]) == longest && atLeast(lengths, 1)
	}
	return atLeast(lengths, 0) && int64(slices.Max(lengths)) <= longest
}

// sequenceKind is a digest of RNN data descriptors, without their sequences' lengths.
func sequenceKind(descriptors ...*Object) int64 {
	var digest uint64
	for _, d := range descriptors {
		for _, name := range [...]string{"dataType", "layout", "batchSize", "vectorSize"} {
			digest = mix(digest, uint64(d.Int(name)))
		}
	}
	return int64(digest)
}

// factorSize is the size of the scaling factors of an operation on tensors.
func factorSize(tensors ...*Object) int64 {
	double := slices.ContainsFunc(tensors, func(o *Object) bool { return o.Int("dataType") == int64(cudnn.CUDNN_DATA_DOUBLE) })
	return libcall.Pick(double, 8, 4)
}

func dimension(tensor *Object, i int64) int64 {
	var dims [cudnn.CUDNN_DIM_MAX]int32
	copy(abi.BytesOf(&dims), tensor.Bytes("dimA"))
	return int64(dims[i])
}

func (t *Thread) CudnnSetTensorNdDescriptorEx(
	tensor cudnn.CudnnTensorDescriptor_t, format cudnn.CudnnTensorFormat_t, dataType cudnn.CudnnDataType_t, rank int32, dimA *int32,
) cudnnStatus {
	dims := abi.Slice(dimA, min(rank, cudnn.CUDNN_DIM_MAX))
	strides, size := make([]int32, len(dims)), 1.0
	for n := range dims {
		i := len(dims) - 1 - n // from the innermost dimension outwards
		if format == cudnn.CUDNN_TENSOR_NHWC && i > 0 {
			i = i%(len(dims)-1) + 1
		}
		strides[i], size = int32(min(size, math.MaxInt32)), size*float64(max(dims[i], 0))
	}
	if size > math.MaxInt32*float64(libcall.CudnnLanes(int64(dataType))) {
		return cudnn.CUDNN_STATUS_NOT_SUPPORTED
	}
	status := t.remote.CudnnSetTensorNdDescriptorEx(tensor, format, dataType, rank, dimA)
	if o := objectOf(tensor); status == 0 && format != cudnn.CUDNN_TENSOR_NCHW_VECT_C {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.put("strideA", 0, abi.BytesOfSlice(strides), false)
	}
	return status
}

func (t *Thread) CudnnSetTensor4dDescriptor(
	tensor cudnn.CudnnTensorDescriptor_t, format cudnn.CudnnTensorFormat_t, dataType cudnn.CudnnDataType_t, n, c, h, w int32,
) cudnnStatus {
	if lanes := int32(libcall.CudnnLanes(int64(dataType))); format == cudnn.CUDNN_TENSOR_NCHW_VECT_C && (lanes == 1 || c%lanes != 0) {
		return cudnn.CUDNN_STATUS_BAD_PARAM
	}
	return t.CudnnSetTensorNdDescriptorEx(tensor, format, dataType, 4, &[]int32{n, c, h, w}[0])
}

func (t *Thread) CudnnSetTensor4dDescriptorEx(
	tensor cudnn.CudnnTensorDescriptor_t, dataType cudnn.CudnnDataType_t, n, c, h, w, nStride, cStride, hStride, wStride int32,
) cudnnStatus {
	return t.remote.CudnnSetTensorNdDescriptor(tensor, dataType, 4, &[]int32{n, c, h, w}[0], &[]int32{nStride, cStride, hStride, wStride}[0])
}

// spread stores the first values of an array in outputs of their own.
func spread(values *[cudnn.CUDNN_DIM_MAX]int32, outputs ...*int32) {
	for i, p := range outputs {
		abi.Put(p, values[i])
	}
}

func (t *Thread) CudnnGetTensor4dDescriptor(
	tensor cudnn.CudnnTensorDescriptor_t, dataType *cudnn.CudnnDataType_t, n, c, h, w, nStride, cStride, hStride, wStride *int32,
) cudnnStatus {
	var dims, strides [cudnn.CUDNN_DIM_MAX]int32
	status := t.remote.CudnnGetTensorNdDescriptor(tensor, int32(len(dims)), dataType, new(int32), &dims[0], &strides[0])
	if status == 0 {
		spread(&dims, n, c, h, w)
		spread(&strides, nStride, cStride, hStride, wStride)
	}
	return status
}

func (t *Thread) CudnnSetFilter4dDescriptor(
	filter cudnn.CudnnFilterDescriptor_t, dataType cudnn.CudnnDataType_t, format cudnn.CudnnTensorFormat_t, k, c, h, w int32,
) cudnnStatus {
	return t.remote.CudnnSetFilterNdDescriptor(filter, dataType, format, 4, &[]int32{k, c, h, w}[0])
}

func (t *Thread) CudnnGetFilter4dDescriptor(
	filter cudnn.CudnnFilterDescriptor_t, dataType *cudnn.CudnnDataType_t, format *cudnn.CudnnTensorFormat_t, k, c, h, w *int32,
) cudnnStatus {
	var dims [cudnn.CUDNN_DIM_MAX]int32
	status := t.remote.CudnnGetFilterNdDescriptor(filter, int32(len(dims)), dataType, format, new(int32), &dims[0])
	if status == 0 {
		spread(&dims, k, c, h, w)
	}
	return status
}

func (t *Thread) CudnnSetConvolution2dDescriptor(conv cudnn.CudnnConvolutionDescriptor_t, padH, padW, u, v, dilationH, dilationW int32,
	mode cudnn.CudnnConvolutionMode_t, computeType cudnn.CudnnDataType_t,
) cudnnStatus {
	all := []int32{padH, padW, u, v, dilationH, dilationW}
	return t.remote.CudnnSetConvolutionNdDescriptor(conv, 2, &all[0], &all[2], &all[4], mode, computeType)
}

func (t *Thread) CudnnGetConvolution2dDescriptor(conv cudnn.CudnnConvolutionDescriptor_t, padH, padW, u, v, dilationH, dilationW *int32,
	mode *cudnn.CudnnConvolutionMode_t, computeType *cudnn.CudnnDataType_t,
) cudnnStatus {
	var pads, strides, dilations [cudnn.CUDNN_DIM_MAX]int32
	status := t.remote.CudnnGetConvolutionNdDescriptor(conv, cudnn.CUDNN_DIM_MAX-2, new(int32), &pads[0], &strides[0], &dilations[0], mode, computeType)
	if status == 0 {
		spread(&pads, padH, padW)
		spread(&strides, u, v)
		spread(&dilations, dilationH, dilationW)
	}
	return status
}

// CudnnGetRNNWeightParams asks about one made-up weight space, so that the answer serves for any. PyTorch asks at each
// step, also about a fresh one for the gradients, and the library only adds offsets to the address.
func (t *Thread) CudnnGetRNNWeightParams(h cudnn.CudnnHandle_t, rnn cudnn.CudnnRNNDescriptor_t, layer int32, size uint64, weights uintptr,
	id int32, matrix cudnn.CudnnTensorDescriptor_t, matrixAt *uintptr, bias cudnn.CudnnTensorDescriptor_t, biasAt *uintptr,
) cudnnStatus {
	const madeUp = 1 << 62
	var found [2]uintptr
	if status := t.remote.CudnnGetRNNWeightParams(h, rnn, layer, size, madeUp, id, matrix, &found[0], bias, &found[1]); status != 0 {
		return status
	}
	for i, tensor := range [...]*Object{objectOf(matrix), objectOf(bias)} {
		if found[i] == 0 { // the layer has none
			continue
		}
		if found[i] += weights - madeUp; tensor != nil {
			tensor.Put("dataType", objectOf(rnn).Int("dataType"))
		}
	}
	abi.Put(matrixAt, found[0])
	abi.Put(biasAt, found[1])
	return 0
}
