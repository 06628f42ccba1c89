// Package sparse is the software GPU's cuSPARSE, for matrices in CSR, CSC and COO form. Package kit says how its
// functions are written and bound.
package sparse

import (
	"rcuda/proto/abi/cu"
	"rcuda/proto/abi/cusparse"
	"rcuda/softgpu/libs/kit"
)

// Statuses are cuSPARSE's numbers for the failures.
var Statuses = kit.Statuses[cusparse.CusparseStatus_t]{
	kit.Invalid:      cusparse.CUSPARSE_STATUS_INVALID_VALUE,
	kit.BadHandle:    cusparse.CUSPARSE_STATUS_NOT_INITIALIZED,
	kit.NoContext:    cusparse.CUSPARSE_STATUS_NOT_INITIALIZED,
	kit.Unsupported:  cusparse.CUSPARSE_STATUS_NOT_SUPPORTED,
	kit.LaunchFailed: cusparse.CUSPARSE_STATUS_EXECUTION_FAILED,
}

var version = kit.Version{cusparse.CUSPARSE_VER_MAJOR, cusparse.CUSPARSE_VER_MINOR, cusparse.CUSPARSE_VER_PATCH}

//softgpu:serves cusparseGetVersion
func GetVersion(_ kit.Call, _ Handle, number *int32) { kit.Put(number, version.Number(1000)) }

//softgpu:serves cusparseGetProperty
func GetProperty(_ kit.Call, which int, value *int32) { version.Property(which, value) }

// Handle is a cusparseHandle_t.
type Handle = cusparse.CusparseHandle_t

type state struct{ kit.Queue }

func find(h Handle) *state { return kit.Find[state](h, kit.BadHandle) }

//softgpu:serves cusparseCreate
func Create(c kit.Call, h *Handle) { kit.Create(h, &state{kit.Queue{Context: c.Context()}}) }

//softgpu:serves cusparseDestroy
func Destroy(_ kit.Call, h Handle) { kit.Destroy[state](h, kit.BadHandle) }

//softgpu:serves cusparseSetStream
func SetStream(_ kit.Call, h Handle, stream cu.CUstream) { find(h).Stream = stream }

//softgpu:serves cusparseGetStream
func GetStream(_ kit.Call, h Handle, stream *cu.CUstream) { kit.Put(stream, find(h).Stream) }

//softgpu:serves cusparseSetPointerMode
func SetPointerMode(_ kit.Call, h Handle, mode uint32) { find(h).SetPointerMode(mode) }

//softgpu:serves cusparseGetPointerMode
func GetPointerMode(_ kit.Call, h Handle, mode *cusparse.CusparsePointerMode_t) {
	kit.Put(mode, cusparse.CusparsePointerMode_t(find(h).PointerMode()))
}

// We need no buffers, but ask for this much and check it, since programs must provide them for NVIDIA's library.
const bufferSize = 128

func putSize[N uint64 | int32](h Handle, size *N) {
	find(h)
	kit.Put(size, bufferSize)
}

// launch is for work that takes a buffer.
func launch(c kit.Call, h Handle, buffer uintptr, cost int, work func(kit.Memory)) {
	q := find(h)
	kit.Valid(buffer != 0 || cost == 0)
	q.Launch(c, cost, func(m kit.Memory) {
		m.Workspace(buffer, bufferSize)
		work(m)
	})
}

// Descr is a cusparseMatDescr_t, which the older functions take.
type Descr = cusparse.CusparseMatDescr_t

type descr struct {
	kind cusparse.CusparseMatrixType_t
	base int
}

// Describe gives a matrix's index base, and whether it is general.
func Describe(h Descr) (base int, general bool) {
	d := kit.Find[descr](h, kit.Invalid)
	return d.base, d.kind == cusparse.CUSPARSE_MATRIX_TYPE_GENERAL
}

// baseOf is the index base of a matrix that must be general.
func baseOf(h Descr) int {
	base, general := Describe(h)
	kit.Require(general, cusparse.CUSPARSE_STATUS_MATRIX_TYPE_NOT_SUPPORTED)
	return base
}

//softgpu:serves cusparseCreateMatDescr
func CreateDescr(_ kit.Call, h *Descr) { kit.Create(h, &descr{}) }

//softgpu:serves cusparseDestroyMatDescr
func DestroyDescr(_ kit.Call, h Descr) { kit.Destroy[descr](h, kit.Invalid) }

//softgpu:serves cusparseSetMatType
func SetKind(_ kit.Call, h Descr, kind cusparse.CusparseMatrixType_t) {
	kit.Valid(kind <= cusparse.CUSPARSE_MATRIX_TYPE_TRIANGULAR)
	kit.Find[descr](h, kit.Invalid).kind = kind
}

//softgpu:serves cusparseSetMatIndexBase
func SetBase(_ kit.Call, h Descr, base int) {
	kit.Valid(base <= 1)
	kit.Find[descr](h, kit.Invalid).base = base
}

// SetTriangle has nothing to keep: none of our functions that take a Descr looks at these.
//
//softgpu:serves cusparseSetMatFillMode cusparseSetMatDiagType
func SetTriangle(_ kit.Call, h Descr, value uint32) {
	kit.Find[descr](h, kit.Invalid)
	kit.Valid(value <= 1)
}
