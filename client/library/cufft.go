package library

import (
	"rcuda/proto/abi/cufft"
	"rcuda/proto/abi/cutypes"
	"rcuda/proto/libcall"
)

// destroyPlan accepts the null plan, which came with CUDA 13.
func (t *Thread) destroyPlan(c *Call) Status {
	if c.Arg("plan") == cufft.CUFFT_PLAN_NULL && t.release > 0 {
		return 0
	}
	return t.forward(c)
}

// smallPlan is the most points, over a whole batch, of a plan whose work area is taken to fit without asking.
const smallPlan = 1 << 20

func isSmall(sizes ...int64) bool { return points(sizes) <= smallPlan }

// points multiplies sizes, but stops counting beyond smallPlan.
func points[T int32 | int64](sizes []T) int64 {
	product := int64(1)
	for _, size := range sizes {
		product = min(product*min(max(int64(size), 1), smallPlan+1), smallPlan+1)
	}
	return product
}

// fftTypes has the input and the output of each transform.
var fftTypes = map[cufft.CufftType][2]cutypes.CudaDataType_t{
	cufft.CUFFT_C2C: {cutypes.CUDA_C_32F, cutypes.CUDA_C_32F},
	cufft.CUFFT_R2C: {cutypes.CUDA_R_32F, cutypes.CUDA_C_32F},
	cufft.CUFFT_C2R: {cutypes.CUDA_C_32F, cutypes.CUDA_R_32F},
	cufft.CUFFT_Z2Z: {cutypes.CUDA_C_64F, cutypes.CUDA_C_64F},
	cufft.CUFFT_D2Z: {cutypes.CUDA_R_64F, cutypes.CUDA_C_64F},
	cufft.CUFFT_Z2D: {cutypes.CUDA_C_64F, cutypes.CUDA_R_64F},
}

// planTypes gives a plan's input and output, whichever way it was made. The input is negative until it has been.
func planTypes(plan *Object) (in, out int64) {
	if types, ok := fftTypes[cufft.CufftType(plan.Int("transform"))]; ok {
		return int64(types[0]), int64(types[1])
	}
	return plan.Int("inputtype"), plan.Int("outputtype")
}

func isPlanned(plan *Object) bool {
	in, _ := planTypes(plan)
	return in >= 0
}

func hasDirection(plan *Object) bool {
	in, out := planTypes(plan)
	return in == out
}

func isDirection(direction int64) bool {
	return direction == cufft.CUFFT_FORWARD || direction == cufft.CUFFT_INVERSE
}

// isReady reports whether a plan has been made and has its work area, and its data are aligned as complex numbers.
func isReady(plan *Object, input, output int64) bool {
	in, out := planTypes(plan)
	alignment := max(libcall.SizeOf(in), libcall.SizeOf(out), 1)
	return in >= 0 && input != 0 && output != 0 && (input|output)%alignment == 0 &&
		(plan.Int("autoAllocate") != 0 || plan.Int("workArea") != 0 || plan.Int("workSize") == 0)
}

// transforms reports whether a plan is ready for that kind of transform.
func transforms(plan *Object, kind, input, output int64) bool {
	in, out := planTypes(plan)
	want := fftTypes[cufft.CufftType(kind)]
	return in == int64(want[0]) && out == int64(want[1]) && isReady(plan, input, output)
}
