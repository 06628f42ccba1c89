package library

import (
	"fmt"
	"sync"
	"unsafe"

	"rcuda/proto/abi"
	"rcuda/proto/abi/cublas"
	lt "rcuda/proto/abi/cublaslt"
	"rcuda/proto/handle"
	"rcuda/proto/wire"
)

// A descriptor of cuBLASLt is plain data at the address that the program holds: a header, and then every attribute in the
// order of their numbers. Older programs give it less room, which the attributes that they know fit.

// ltAttribute is an attribute, by number. One that does not exist has no size.
type ltAttribute struct {
	size     uint8
	initial  int64
	argument string // of the function that creates the descriptor, if that sets it
}

// ltType is a kind of descriptor.
type ltType struct {
	name       string // in its functions' names
	attributes []ltAttribute
	mode       int // the attribute that is its pointer mode, if it has one
}

const (
	ltMatmul = iota
	ltLayout
	ltPreference
	ltTransform
	ltEmulation

	firstLtKind = 40 // of their object lines
	ltHeader    = 4  // ltMark, the kind, and the length in 16 bits
	ltMark      = 0xd5
)

var ltTypes = [...]ltType{
	ltMatmul: {name: "MatmulDesc", mode: int(lt.CUBLASLT_MATMUL_DESC_POINTER_MODE), attributes: []ltAttribute{
		lt.CUBLASLT_MATMUL_DESC_COMPUTE_TYPE:                     {size: 4, argument: "computeType"},
		lt.CUBLASLT_MATMUL_DESC_SCALE_TYPE:                       {size: 4, argument: "scaleType"},
		lt.CUBLASLT_MATMUL_DESC_POINTER_MODE:                     {size: 4},
		lt.CUBLASLT_MATMUL_DESC_TRANSA:                           {size: 4},
		lt.CUBLASLT_MATMUL_DESC_TRANSB:                           {size: 4},
		lt.CUBLASLT_MATMUL_DESC_TRANSC:                           {size: 4},
		lt.CUBLASLT_MATMUL_DESC_FILL_MODE:                        {size: 4, initial: int64(cublas.CUBLAS_FILL_MODE_FULL)},
		lt.CUBLASLT_MATMUL_DESC_EPILOGUE:                         {size: 4, initial: int64(lt.CUBLASLT_EPILOGUE_DEFAULT)},
		lt.CUBLASLT_MATMUL_DESC_BIAS_POINTER:                     {size: 8},
		lt.CUBLASLT_MATMUL_DESC_BIAS_BATCH_STRIDE:                {size: 8},
		lt.CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER:             {size: 8},
		lt.CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD:                  {size: 8},
		lt.CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_BATCH_STRIDE:        {size: 8},
		lt.CUBLASLT_MATMUL_DESC_ALPHA_VECTOR_BATCH_STRIDE:        {size: 8},
		lt.CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET:                  {size: 4},
		lt.CUBLASLT_MATMUL_DESC_A_SCALE_POINTER:                  {size: 8},
		lt.CUBLASLT_MATMUL_DESC_B_SCALE_POINTER:                  {size: 8},
		lt.CUBLASLT_MATMUL_DESC_C_SCALE_POINTER:                  {size: 8},
		lt.CUBLASLT_MATMUL_DESC_D_SCALE_POINTER:                  {size: 8},
		lt.CUBLASLT_MATMUL_DESC_AMAX_D_POINTER:                   {size: 8},
		lt.CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_DATA_TYPE:           {size: 4, initial: -1},
		lt.CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_SCALE_POINTER:       {size: 8},
		lt.CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_AMAX_POINTER:        {size: 8},
		lt.CUBLASLT_MATMUL_DESC_FAST_ACCUM:                       {size: 1},
		lt.CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE:                   {size: 4, initial: -1},
		lt.CUBLASLT_MATMUL_DESC_ATOMIC_SYNC_NUM_CHUNKS_D_ROWS:    {size: 4},
		lt.CUBLASLT_MATMUL_DESC_ATOMIC_SYNC_NUM_CHUNKS_D_COLS:    {size: 4},
		lt.CUBLASLT_MATMUL_DESC_ATOMIC_SYNC_IN_COUNTERS_POINTER:  {size: 8},
		lt.CUBLASLT_MATMUL_DESC_ATOMIC_SYNC_OUT_COUNTERS_POINTER: {size: 8},
		lt.CUBLASLT_MATMUL_DESC_A_SCALE_MODE:                     {size: 4},
		lt.CUBLASLT_MATMUL_DESC_B_SCALE_MODE:                     {size: 4},
		lt.CUBLASLT_MATMUL_DESC_C_SCALE_MODE:                     {size: 4},
		lt.CUBLASLT_MATMUL_DESC_D_SCALE_MODE:                     {size: 4},
		lt.CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_SCALE_MODE:          {size: 4},
		lt.CUBLASLT_MATMUL_DESC_D_OUT_SCALE_POINTER:              {size: 8},
		lt.CUBLASLT_MATMUL_DESC_D_OUT_SCALE_MODE:                 {size: 4},
		lt.CUBLASLT_MATMUL_DESC_EMULATION_DESCRIPTOR:             {size: 8},
	}},
	ltLayout: {name: "MatrixLayout", attributes: []ltAttribute{
		lt.CUBLASLT_MATRIX_LAYOUT_TYPE:                 {size: 4, argument: "type"},
		lt.CUBLASLT_MATRIX_LAYOUT_ORDER:                {size: 4},
		lt.CUBLASLT_MATRIX_LAYOUT_ROWS:                 {size: 8, argument: "rows"},
		lt.CUBLASLT_MATRIX_LAYOUT_COLS:                 {size: 8, argument: "cols"},
		lt.CUBLASLT_MATRIX_LAYOUT_LD:                   {size: 8, argument: "ld"},
		lt.CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT:          {size: 4, initial: 1},
		lt.CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET: {size: 8},
		lt.CUBLASLT_MATRIX_LAYOUT_PLANE_OFFSET:         {size: 8},
		lt.CUBLASLT_MATRIX_LAYOUT_BATCH_MODE:           {size: 4},
	}},
	ltPreference: {name: "MatmulPreference", attributes: []ltAttribute{
		lt.CUBLASLT_MATMUL_PREF_SEARCH_MODE:           {size: 4},
		lt.CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES:   {size: 8},
		lt.CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK: {size: 4, initial: int64(lt.CUBLASLT_REDUCTION_SCHEME_MASK)},
		lt.CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES: {size: 4, initial: 256},
		lt.CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES: {size: 4, initial: 256},
		lt.CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES: {size: 4, initial: 256},
		lt.CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES: {size: 4, initial: 256},
		lt.CUBLASLT_MATMUL_PREF_MAX_WAVES_COUNT:       {size: 4},
		lt.CUBLASLT_MATMUL_PREF_IMPL_MASK:             {size: 8, initial: -1},
	}},
	ltTransform: {name: "MatrixTransformDesc", mode: int(lt.CUBLASLT_MATRIX_TRANSFORM_DESC_POINTER_MODE), attributes: []ltAttribute{
		lt.CUBLASLT_MATRIX_TRANSFORM_DESC_SCALE_TYPE:   {size: 4, argument: "scaleType"},
		lt.CUBLASLT_MATRIX_TRANSFORM_DESC_POINTER_MODE: {size: 4},
		lt.CUBLASLT_MATRIX_TRANSFORM_DESC_TRANSA:       {size: 4},
		lt.CUBLASLT_MATRIX_TRANSFORM_DESC_TRANSB:       {size: 4},
	}},
	ltEmulation: {name: "EmulationDesc", attributes: []ltAttribute{
		lt.CUBLASLT_EMULATION_DESC_STRATEGY:                              {size: 4},
		lt.CUBLASLT_EMULATION_DESC_SPECIAL_VALUES_SUPPORT:                {size: 4, initial: 0xffff},
		lt.CUBLASLT_EMULATION_DESC_FIXEDPOINT_MANTISSA_CONTROL:           {size: 4},
		lt.CUBLASLT_EMULATION_DESC_FIXEDPOINT_MAX_MANTISSA_BIT_COUNT:     {size: 4},
		lt.CUBLASLT_EMULATION_DESC_FIXEDPOINT_MANTISSA_BIT_OFFSET:        {size: 4},
		lt.CUBLASLT_EMULATION_DESC_FIXEDPOINT_MANTISSA_BIT_COUNT_POINTER: {size: 8},
	}},
}

// ltDescriptor is a descriptor's memory.
type ltDescriptor []byte

// ltAt returns the descriptor at an address, or nil if there is none of that kind.
func ltAt(kind handle.Kind, address int64) ltDescriptor {
	// A handle of another library is no address at all.
	if header := elements[byte](address, ltHeader); address>>47 == 0 && header != nil && header[0] == ltMark && header[1] == byte(kind) {
		return elements[byte](address, int64(wire.Order.Uint16(header[2:])))
	}
	return nil
}

func ltTypeOf(kind handle.Kind) *ltType { return &ltTypes[kind-firstLtKind] }

func (d ltDescriptor) typ() *ltType { return ltTypeOf(handle.Kind(d[1])) }

// all yields each attribute that there is room for.
func (d ltDescriptor) all(yield func(number int, value []byte) bool) {
	rest := d[ltHeader:]
	for number, a := range d.typ().attributes {
		if int(a.size) > len(rest) || a.size > 0 && !yield(number, rest[:a.size]) {
			return
		}
		rest = rest[a.size:]
	}
}

func (d ltDescriptor) attribute(wanted int64) []byte {
	for number, value := range d.all {
		if int64(number) == wanted {
			return value
		}
	}
	return nil
}

func (t *ltType) size() int {
	size := ltHeader
	for _, a := range t.attributes {
		size += int(a.size)
	}
	return size
}

func (d ltDescriptor) start(kind handle.Kind, c *Call) {
	clear(d)
	d[0], d[1] = ltMark, byte(kind)
	wire.Order.PutUint16(d[2:], uint16(len(d)))
	attributes := d.typ().attributes
	for number, value := range d.all {
		initial := attributes[number].initial
		if name := attributes[number].argument; name != "" {
			initial = c.Arg(name)
		}
		copy(value, abi.BytesOf(&initial))
	}
}

// created keeps the memory of the descriptors that the program has not supplied itself.
var created = struct {
	sync.Mutex
	byAddress map[int64]ltDescriptor
}{byAddress: map[int64]ltDescriptor{}}

// The least that a program's own memory for a descriptor has ever been.
const leastLtRoom = 64

func (t *Thread) ltInit(c *Call) Status {
	kind, room := c.Params[0].Kind, uint64(c.Arg("size"))
	switch {
	case c.Args[0] == 0:
		return blasInvalid
	case room < leastLtRoom:
		return blasAllocFailed
	}
	ltDescriptor(elements[byte](c.Args[0], int64(min(room, uint64(ltTypeOf(kind).size()))))).start(kind, c)
	return 0
}

func (t *Thread) ltCreate(c *Call) Status {
	if c.Args[0] == 0 {
		return blasInvalid
	}
	kind := c.Params[0].Uses[0].Kind
	// The program may copy as much as the largest of the header's structs holds.
	d := make(ltDescriptor, ltTypeOf(kind).size(), unsafe.Sizeof(lt.CublasLtMatmulDescOpaque_t{}))
	d.start(kind, c)
	address := int64(abi.Addr(&d[0]))
	created.Lock()
	defer created.Unlock()
	created.byAddress[address], *abi.At[int64](uintptr(c.Args[0])) = d, address
	return 0
}

func (t *Thread) ltDestroy(c *Call) Status {
	created.Lock()
	defer created.Unlock()
	d := created.byAddress[c.Args[0]]
	if d == nil && c.Args[0] != 0 {
		return blasInvalid
	}
	clear(d)
	delete(created.byAddress, c.Args[0])
	return 0
}

// ltValue finds the attribute that a getter or a setter names.
func (t *Thread) ltValue(c *Call) ([]byte, Status) {
	d := ltAt(c.Params[0].Kind, c.Args[0])
	if d == nil {
		return nil, blasInvalid
	}
	value := d.attribute(c.Arg("attr"))
	if value == nil {
		t.refuse(fmt.Sprintf("attribute %d of %s", min(c.Arg("attr"), 1000), c.Name), "the headers of CUDA 12.9 and 13.0 have none")
		return nil, blasInvalid
	}
	return value, 0
}

func (t *Thread) ltSet(c *Call) Status {
	value, status := t.ltValue(c)
	if from := elements[byte](c.Arg("buf"), c.Arg("sizeInBytes")); status == 0 && len(from) == len(value) {
		copy(value, from)
		return 0
	}
	return blasInvalid
}

func (t *Thread) ltGet(c *Call) Status {
	value, status := t.ltValue(c)
	to, written := elements[byte](c.Arg("buf"), c.Arg("sizeInBytes")), abi.At[uint64](uintptr(c.Arg("sizeWritten")))
	if sizeOnly := c.Arg("sizeInBytes") == 0 && written != nil; status != 0 || !sizeOnly && len(to) != len(value) {
		return blasInvalid
	}
	copy(to, value)
	abi.Put(written, uint64(len(value)))
	return 0
}
