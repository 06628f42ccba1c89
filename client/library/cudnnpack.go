package library

import (
	"os"
	"unsafe"

	"rcuda/proto/abi"
	"rcuda/proto/abi/cu"
	"rcuda/proto/abi/cudnn"
	"rcuda/proto/codec"
	"rcuda/proto/libcall"
)

// A variant pack says where a plan's tensors are. One that is passed by value, such as attention's scale, is in the
// program's memory and is read when the plan is executed. So a pack stays here, and travels within each execution.

func (t *Thread) setInPack(pack *backend, name attributeName, typ attributeType, count int64, array uintptr) cudnnStatus {
	want := cudnn.CUDNN_TYPE_VOID_PTR
	switch name {
	case cudnn.CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS:
		want = cudnn.CUDNN_TYPE_INT64
	case cudnn.CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, cudnn.CUDNN_ATTR_VARIANT_PACK_WORKSPACE:
	case cudnn.CUDNN_ATTR_VARIANT_PACK_INTERMEDIATES, cudnn.CUDNN_ATTR_VARIANT_PACK_OVERRIDE_UNIQUE_IDS,
		cudnn.CUDNN_ATTR_VARIANT_PACK_OVERRIDE_SHAPES, cudnn.CUDNN_ATTR_VARIANT_PACK_OVERRIDE_STRIDES:
		return cudnnStatus(t.refuse("a cuDNN variant pack with intermediates or overridden shapes", "they are passed as pointers to the program's own objects"))
	default:
		return cudnn.CUDNN_STATUS_BAD_PARAM
	}
	data := elements[byte](int64(array), libcall.AttributeBytes(int64(typ), count))
	switch {
	case typ != want:
		return cudnn.CUDNN_STATUS_NOT_SUPPORTED
	case data == nil || name == cudnn.CUDNN_ATTR_VARIANT_PACK_WORKSPACE && count != 1:
		return cudnn.CUDNN_STATUS_BAD_PARAM
	}
	pack.mu.Lock()
	defer pack.mu.Unlock()
	pack.put("arrayOfElements", int64(name), data, false)
	return 0
}

func (b *backend) packed() (uids []int64, pointers []uint64) {
	return values[int64](b, cudnn.CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS), values[uint64](b, cudnn.CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS)
}

func (b *backend) finalizePack() cudnnStatus {
	if uids, pointers := b.packed(); b.finalized || len(uids) != len(pointers) {
		return cudnn.CUDNN_STATUS_BAD_PARAM
	}
	b.finalized = true
	return 0
}

// packKind is a digest of what the library checks in a pack, whose order does not matter.
func packKind(uids []int64, pointers []uint64) (digest int64) {
	for i, uid := range uids {
		digest += int64(mix(uint64(uid), uint64(alignments(int64(pointers[i]))<<1|libcall.Truth(pointers[i] == 0))))
	}
	return digest
}

// widestValue is the size of the widest scalar, and the alignment that each gets on the server.
const widestValue = 16

// valueSize is how much of the program's memory a plan reads at a tensor's address, or 0 if that is a device's. A plan
// from JSON does not say, so an address that CUDA does not know is taken for a scalar's.
func (t *Thread) valueSize(plan *backend, uid int64, address uint64) int64 {
	if address == 0 || onDevice(int64(address)) {
		return 0
	}
	if !plan.opaque {
		return plan.byValue[uid]
	}
	memoryType := new(uint64)
	if t.driver.CuPointerGetAttribute(uintptr(t.keep(abi.Pointer(abi.Addr(memoryType)))), cu.CU_POINTER_ATTRIBUTE_MEMORY_TYPE, cu.CUdeviceptr(address)) == 0 {
		return 0
	}
	page := uint64(os.Getpagesize())
	return int64(min(widestValue, page-address%page))
}

func (t *Thread) CudnnBackendExecute(h cudnn.CudnnHandle_t, planHandle, packHandle backendHandle) cudnnStatus {
	plan, pack := backendOf(planHandle), backendOf(packHandle)
	switch {
	case plan == nil || pack == nil:
		return cudnn.CUDNN_STATUS_BAD_PARAM
	case plan.kind != cudnn.CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR || pack.kind != cudnn.CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR:
		return cudnn.CUDNN_STATUS_BAD_PARAM_DESCRIPTOR_TYPE
	case !pack.finalized:
		return cudnn.CUDNN_STATUS_BAD_PARAM_NOT_FINALIZED
	}
	uids, pointers := pack.packed()
	byValue, data := make([]byte, len(uids)), []byte(nil)
	for i, address := range pointers {
		size := t.valueSize(plan, uids[i], address)
		if size == 0 {
			continue
		}
		if int64(len(data))+size > codec.MaxBytes {
			return cudnn.CUDNN_STATUS_BAD_PARAM_OUT_OF_BOUND
		}
		byValue[i], pointers[i] = 1, uint64(len(data))
		data = append(data, abi.Bytes(uintptr(address), uint64(size))...)
		data = append(data, make([]byte, -len(data)&(widestValue-1))...)
	}
	workspace := firstValue[uintptr](pack, cudnn.CUDNN_ATTR_VARIANT_PACK_WORKSPACE)
	return t.remote.RcCudnnExecute(h, planHandle, workspace, int64(len(uids)), unsafe.SliceData(uids), unsafe.SliceData(pointers),
		unsafe.SliceData(byValue), int64(len(data)), unsafe.SliceData(data))
}
