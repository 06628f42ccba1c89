// Package dnn is all that the software GPU has of cuDNN: its version, which frameworks ask for even with cuDNN off.
package dnn

import (
	"rcuda/proto/abi/cu"
	"rcuda/proto/abi/cudnn"
	"rcuda/softgpu/libs/kit"
)

// Statuses are cuDNN's numbers for the failures that can happen here.
var Statuses = kit.Statuses[cudnn.CudnnStatus_t]{kit.Invalid: cudnn.CUDNN_STATUS_BAD_PARAM}

//softgpu:serves cudnnGetVersion
func GetVersion(kit.Call) int { return cudnn.CUDNN_VERSION }

//softgpu:serves cudnnGetCudartVersion
func GetCudartVersion(kit.Call) int { return cu.CUDA_VERSION }

//softgpu:serves cudnnGetProperty
func GetProperty(_ kit.Call, which int, value *int32) {
	kit.Version{cudnn.CUDNN_VERSION / 10000, cudnn.CUDNN_VERSION / 100 % 100, cudnn.CUDNN_VERSION % 100}.Property(which, value)
}
