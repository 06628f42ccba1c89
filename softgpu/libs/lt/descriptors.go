// Package lt is the software GPU's cuBLASLt. Package kit says how its functions are written and bound.
package lt

import (
	"math"

	"rcuda/proto/abi"
	"rcuda/proto/abi/cublas"
	"rcuda/proto/abi/cublaslt"
	"rcuda/softgpu/libs/blas"
	"rcuda/softgpu/libs/kit"
)

// Statuses are cuBLAS's.
var Statuses = blas.Statuses

// The handles. Any cuBLAS handle is also a Handle.
type (
	Handle     = cublaslt.CublasLtHandle_t
	Layout     = cublaslt.CublasLtMatrixLayout_t
	Desc       = cublaslt.CublasLtMatmulDesc_t
	Preference = cublaslt.CublasLtMatmulPreference_t
	Transform  = cublaslt.CublasLtMatrixTransformDesc_t
)

//softgpu:serves cublasLtCreate
func Create(c kit.Call, h *Handle) { blas.Create(c, (*blas.Handle)(h)) }

//softgpu:serves cublasLtDestroy
func Destroy(c kit.Call, h Handle) { blas.Destroy(c, blas.Handle(h)) }

//softgpu:serves cublasLtGetVersion
func GetVersion(kit.Call) int { return int(blas.Version.Number(10000)) }

// set copies an attribute into its field, which is nil if there is no such attribute.
func set(field []byte, from uintptr, size uint64) {
	kit.Valid(field != nil && from != 0 && size == uint64(len(field)))
	copy(field, abi.Bytes(from, size))
}

// get copies an attribute out of its field, or with no room gives its size.
func get(field []byte, to uintptr, size uint64, written *uint64) {
	kit.Valid(field != nil && (size == 0 && written != nil || size == uint64(len(field)) && to != 0))
	copy(abi.Bytes(to, size), field)
	abi.Put(written, uint64(len(field)))
}

func fieldOf(fields [][]byte, attribute uint32) []byte {
	if int(attribute) < len(fields) {
		return fields[attribute]
	}
	return nil
}

type layout struct {
	typ                           kit.Type
	order                         cublaslt.CublasLtOrder_t
	rows, cols, ld, stride, plane int
	count                         int32
	mode                          cublaslt.CublasLtBatchMode_t
}

func (l *layout) field(attribute uint32) []byte {
	return fieldOf([][]byte{
		cublaslt.CUBLASLT_MATRIX_LAYOUT_TYPE:                 abi.BytesOf(&l.typ),
		cublaslt.CUBLASLT_MATRIX_LAYOUT_ORDER:                abi.BytesOf(&l.order),
		cublaslt.CUBLASLT_MATRIX_LAYOUT_ROWS:                 abi.BytesOf(&l.rows),
		cublaslt.CUBLASLT_MATRIX_LAYOUT_COLS:                 abi.BytesOf(&l.cols),
		cublaslt.CUBLASLT_MATRIX_LAYOUT_LD:                   abi.BytesOf(&l.ld),
		cublaslt.CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT:          abi.BytesOf(&l.count),
		cublaslt.CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET: abi.BytesOf(&l.stride),
		cublaslt.CUBLASLT_MATRIX_LAYOUT_PLANE_OFFSET:         abi.BytesOf(&l.plane),
		cublaslt.CUBLASLT_MATRIX_LAYOUT_BATCH_MODE:           abi.BytesOf(&l.mode),
	}, attribute)
}

//softgpu:serves cublasLtMatrixLayoutCreate
func CreateLayout(_ kit.Call, h *Layout, dataType kit.Type, rows, cols, ld int) {
	kit.Create(h, &layout{typ: dataType, rows: rows, cols: cols, ld: ld, count: 1})
}

type desc struct {
	compute           blas.Compute
	scale             kit.Type
	pointers          cublaslt.CublasLtPointerMode_t
	opA, opB, opC     kit.Op
	fill              kit.Fill
	epilogue          cublaslt.CublasLtEpilogue_t
	bias, aux         uintptr
	biasType, auxType kit.Type
	biasStride        int
	auxLD, auxStride  int
	alphaStride       int
	// Hints, which change no result.
	smTarget  int32
	fastAccum int8
	emulation uintptr
	// For floats of 8 bits and fewer, which we lack.
	scales     [8]uintptr
	scaleModes [6]int32
}

// defaultType stands for the type that the other operands imply.
const defaultType kit.Type = math.MaxUint32

func (d *desc) field(attribute uint32) []byte {
	return fieldOf([][]byte{
		cublaslt.CUBLASLT_MATMUL_DESC_COMPUTE_TYPE:               abi.BytesOf(&d.compute),
		cublaslt.CUBLASLT_MATMUL_DESC_SCALE_TYPE:                 abi.BytesOf(&d.scale),
		cublaslt.CUBLASLT_MATMUL_DESC_POINTER_MODE:               abi.BytesOf(&d.pointers),
		cublaslt.CUBLASLT_MATMUL_DESC_TRANSA:                     abi.BytesOf(&d.opA),
		cublaslt.CUBLASLT_MATMUL_DESC_TRANSB:                     abi.BytesOf(&d.opB),
		cublaslt.CUBLASLT_MATMUL_DESC_TRANSC:                     abi.BytesOf(&d.opC),
		cublaslt.CUBLASLT_MATMUL_DESC_FILL_MODE:                  abi.BytesOf(&d.fill),
		cublaslt.CUBLASLT_MATMUL_DESC_EPILOGUE:                   abi.BytesOf(&d.epilogue),
		cublaslt.CUBLASLT_MATMUL_DESC_BIAS_POINTER:               abi.BytesOf(&d.bias),
		cublaslt.CUBLASLT_MATMUL_DESC_BIAS_BATCH_STRIDE:          abi.BytesOf(&d.biasStride),
		cublaslt.CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE:             abi.BytesOf(&d.biasType),
		cublaslt.CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER:       abi.BytesOf(&d.aux),
		cublaslt.CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD:            abi.BytesOf(&d.auxLD),
		cublaslt.CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_BATCH_STRIDE:  abi.BytesOf(&d.auxStride),
		cublaslt.CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_DATA_TYPE:     abi.BytesOf(&d.auxType),
		cublaslt.CUBLASLT_MATMUL_DESC_ALPHA_VECTOR_BATCH_STRIDE:  abi.BytesOf(&d.alphaStride),
		cublaslt.CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET:            abi.BytesOf(&d.smTarget),
		cublaslt.CUBLASLT_MATMUL_DESC_FAST_ACCUM:                 abi.BytesOf(&d.fastAccum),
		cublaslt.CUBLASLT_MATMUL_DESC_EMULATION_DESCRIPTOR:       abi.BytesOf(&d.emulation),
		cublaslt.CUBLASLT_MATMUL_DESC_A_SCALE_POINTER:            abi.BytesOf(&d.scales[0]),
		cublaslt.CUBLASLT_MATMUL_DESC_B_SCALE_POINTER:            abi.BytesOf(&d.scales[1]),
		cublaslt.CUBLASLT_MATMUL_DESC_C_SCALE_POINTER:            abi.BytesOf(&d.scales[2]),
		cublaslt.CUBLASLT_MATMUL_DESC_D_SCALE_POINTER:            abi.BytesOf(&d.scales[3]),
		cublaslt.CUBLASLT_MATMUL_DESC_D_OUT_SCALE_POINTER:        abi.BytesOf(&d.scales[4]),
		cublaslt.CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_SCALE_POINTER: abi.BytesOf(&d.scales[5]),
		cublaslt.CUBLASLT_MATMUL_DESC_AMAX_D_POINTER:             abi.BytesOf(&d.scales[6]),
		cublaslt.CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_AMAX_POINTER:  abi.BytesOf(&d.scales[7]),
		cublaslt.CUBLASLT_MATMUL_DESC_A_SCALE_MODE:               abi.BytesOf(&d.scaleModes[0]),
		cublaslt.CUBLASLT_MATMUL_DESC_B_SCALE_MODE:               abi.BytesOf(&d.scaleModes[1]),
		cublaslt.CUBLASLT_MATMUL_DESC_C_SCALE_MODE:               abi.BytesOf(&d.scaleModes[2]),
		cublaslt.CUBLASLT_MATMUL_DESC_D_SCALE_MODE:               abi.BytesOf(&d.scaleModes[3]),
		cublaslt.CUBLASLT_MATMUL_DESC_D_OUT_SCALE_MODE:           abi.BytesOf(&d.scaleModes[4]),
		cublaslt.CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_SCALE_MODE:    abi.BytesOf(&d.scaleModes[5]),
	}, attribute)
}

//softgpu:serves cublasLtMatmulDescCreate
func CreateDesc(_ kit.Call, h *Desc, compute cublas.CublasComputeType_t, scale kit.Type) {
	kit.Create(h, &desc{
		compute: compute, scale: scale, fill: kit.Full, epilogue: cublaslt.CUBLASLT_EPILOGUE_DEFAULT, biasType: defaultType, auxType: defaultType,
	})
}

// preference excludes nothing, since our one algorithm needs no workspace and no alignment.
type preference struct {
	search, reductions uint32
	workspace, impls   uint64
	alignments         [4]uint32
	waves              float32
}

func (p *preference) field(attribute uint32) []byte {
	return fieldOf([][]byte{
		cublaslt.CUBLASLT_MATMUL_PREF_SEARCH_MODE:           abi.BytesOf(&p.search),
		cublaslt.CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES:   abi.BytesOf(&p.workspace),
		cublaslt.CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK: abi.BytesOf(&p.reductions),
		cublaslt.CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES: abi.BytesOf(&p.alignments[0]),
		cublaslt.CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES: abi.BytesOf(&p.alignments[1]),
		cublaslt.CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES: abi.BytesOf(&p.alignments[2]),
		cublaslt.CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES: abi.BytesOf(&p.alignments[3]),
		cublaslt.CUBLASLT_MATMUL_PREF_MAX_WAVES_COUNT:       abi.BytesOf(&p.waves),
		cublaslt.CUBLASLT_MATMUL_PREF_IMPL_MASK:             abi.BytesOf(&p.impls),
	}, attribute)
}

//softgpu:serves cublasLtMatmulPreferenceCreate
func CreatePreference(_ kit.Call, h *Preference) {
	kit.Create(h, &preference{
		reductions: uint32(cublaslt.CUBLASLT_REDUCTION_SCHEME_MASK), impls: math.MaxUint64, alignments: [4]uint32{256, 256, 256, 256},
	})
}

type transform struct {
	scale    kit.Type
	pointers uint32
	opA, opB kit.Op
}

func (t *transform) field(attribute uint32) []byte {
	return fieldOf([][]byte{
		cublaslt.CUBLASLT_MATRIX_TRANSFORM_DESC_SCALE_TYPE:   abi.BytesOf(&t.scale),
		cublaslt.CUBLASLT_MATRIX_TRANSFORM_DESC_POINTER_MODE: abi.BytesOf(&t.pointers),
		cublaslt.CUBLASLT_MATRIX_TRANSFORM_DESC_TRANSA:       abi.BytesOf(&t.opA),
		cublaslt.CUBLASLT_MATRIX_TRANSFORM_DESC_TRANSB:       abi.BytesOf(&t.opB),
	}, attribute)
}

//softgpu:serves cublasLtMatrixTransformDescCreate
func CreateTransform(_ kit.Call, h *Transform, scale kit.Type) {
	kit.Create(h, &transform{scale: scale})
}

//softgpu:serves cublasLtMatrixLayoutSetAttribute
func SetLayout(_ kit.Call, h Layout, attribute uint32, from uintptr, size uint64) {
	set(kit.Find[layout](h, kit.Invalid).field(attribute), from, size)
}

//softgpu:serves cublasLtMatrixLayoutGetAttribute
func GetLayout(_ kit.Call, h Layout, attribute uint32, to uintptr, size uint64, written *uint64) {
	get(kit.Find[layout](h, kit.Invalid).field(attribute), to, size, written)
}

//softgpu:serves cublasLtMatrixLayoutDestroy
func DestroyLayout(_ kit.Call, h Layout) { kit.Destroy[layout](h, kit.Invalid) }

//softgpu:serves cublasLtMatmulDescSetAttribute
func SetDesc(_ kit.Call, h Desc, attribute uint32, from uintptr, size uint64) {
	set(kit.Find[desc](h, kit.Invalid).field(attribute), from, size)
}

//softgpu:serves cublasLtMatmulDescGetAttribute
func GetDesc(_ kit.Call, h Desc, attribute uint32, to uintptr, size uint64, written *uint64) {
	get(kit.Find[desc](h, kit.Invalid).field(attribute), to, size, written)
}

//softgpu:serves cublasLtMatmulDescDestroy
func DestroyDesc(_ kit.Call, h Desc) { kit.Destroy[desc](h, kit.Invalid) }

//softgpu:serves cublasLtMatmulPreferenceSetAttribute
func SetPreference(_ kit.Call, h Preference, attribute uint32, from uintptr, size uint64) {
	set(kit.Find[preference](h, kit.Invalid).field(attribute), from, size)
}

//softgpu:serves cublasLtMatmulPreferenceGetAttribute
func GetPreference(_ kit.Call, h Preference, attribute uint32, to uintptr, size uint64, written *uint64) {
	get(kit.Find[preference](h, kit.Invalid).field(attribute), to, size, written)
}

//softgpu:serves cublasLtMatmulPreferenceDestroy
func DestroyPreference(_ kit.Call, h Preference) { kit.Destroy[preference](h, kit.Invalid) }

//softgpu:serves cublasLtMatrixTransformDescSetAttribute
func SetTransform(_ kit.Call, h Transform, attribute uint32, from uintptr, size uint64) {
	set(kit.Find[transform](h, kit.Invalid).field(attribute), from, size)
}

//softgpu:serves cublasLtMatrixTransformDescGetAttribute
func GetTransform(_ kit.Call, h Transform, attribute uint32, to uintptr, size uint64, written *uint64) {
	get(kit.Find[transform](h, kit.Invalid).field(attribute), to, size, written)
}

//softgpu:serves cublasLtMatrixTransformDescDestroy
func DestroyTransform(_ kit.Call, h Transform) { kit.Destroy[transform](h, kit.Invalid) }
