package libs

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/cmplx"
	"math/rand/v2"
	"reflect"
	"runtime"
	"strings"
	"testing"

	"github.com/ebitengine/purego"
	"pgregory.net/rapid"

	"rcuda/proto/abi/cu"
	"rcuda/softgpu/cabi"
	"rcuda/softgpu/engine/ieee"
)

type tb interface {
	Helper()
	Fatalf(string, ...any)
	Cleanup(func())
}

// rig is a thread with a context of its own.
type rig struct {
	tb
	*rand.Rand
	ctx uintptr
}

func newRig(t tb, seed uint64) *rig {
	runtime.LockOSThread()
	r := &rig{tb: t, Rand: rand.New(rand.NewPCG(seed, 0))}
	r.ok("cuInit", 0)
	r.ctx = r.create("cuCtxCreate_v2", 0, 0)
	t.Cleanup(func() {
		r.call("cuCtxDestroy_v2", r.ctx)
		runtime.UnlockOSThread()
	})
	return r
}

// property runs f with many seeds.
func property(t *testing.T, f func(*rig)) {
	rapid.Check(t, func(t *rapid.T) { f(newRig(t, rapid.Uint64().Draw(t, "seed"))) })
}

func pick[T any](r *rig, choices ...T) T { return choices[r.IntN(len(choices))] }

// call takes integers, buffers, and pointers and slices of the host.
func (r *rig) call(name string, args ...any) uint32 {
	r.Helper()
	fn := cabi.Lookup(name)
	if fn == 0 {
		r.Fatalf("there is no %s", name)
	}
	return callAt(fn, args...)
}

func callAt(fn uintptr, args ...any) uint32 {
	var words []uintptr
	var pinner runtime.Pinner
	defer pinner.Unpin()
	for _, arg := range args {
		if b, ok := arg.(interface{ address() uintptr }); ok {
			arg = b.address()
		}
		switch v := reflect.ValueOf(arg); {
		case v.CanInt():
			words = append(words, uintptr(v.Int()))
		case v.CanUint():
			words = append(words, uintptr(v.Uint()))
		default:
			pinner.Pin(v.UnsafePointer())
			words = append(words, v.Pointer())
		}
	}
	result, _, _ := purego.SyscallN(fn, words...)
	return uint32(result)
}

func (r *rig) is(want any, name string, args ...any) {
	r.Helper()
	if got := r.call(name, args...); uint64(got) != reflect.ValueOf(want).Uint() {
		r.Fatalf("%s%v gave %d, want %v", name, args, got, want)
	}
}

func (r *rig) ok(name string, args ...any) {
	r.Helper()
	r.is(cu.CUDA_SUCCESS, name, args...)
}

// create calls a function whose first argument receives a handle.
func (r *rig) create(name string, args ...any) uintptr {
	r.Helper()
	h := new(uintptr)
	r.ok(name, append([]any{h}, args...)...)
	return *h
}

// asked calls a function whose last argument receives a size.
func (r *rig) asked(name string, args ...any) int {
	r.Helper()
	size := new(int)
	r.ok(name, append(args, size)...)
	return *size
}

func (r *rig) alloc(size int) uintptr { return r.create("cuMemAlloc_v2", max(size, 1)) }

// element is a type of number, coded here apart from the code under test.
type element struct {
	letter string
	code   int // its cudaDataType
	parts  int
	size   int         // of a part
	format ieee.Format // zero for integers
	slack  float64
}

var (
	single        = element{"S", 0, 1, 4, ieee.F32, 1e-4}
	double        = element{"D", 1, 1, 8, ieee.F64, 1e-11}
	singleComplex = element{"C", 4, 2, 4, ieee.F32, 1e-4}
	doubleComplex = element{"Z", 5, 2, 8, ieee.F64, 1e-11}
	half          = element{"H", 2, 1, 2, ieee.F16, 2e-3}
	brain         = element{"", 14, 1, 2, ieee.BF16, 1e-2}
	int8s         = element{code: 3, parts: 1, size: 1}
	int32s        = element{code: 10, parts: 1, size: 4}
	int64s        = element{code: 24, parts: 1, size: 8}
	standard      = []element{single, double, singleComplex, doubleComplex}
)

func (e element) isComplex() bool { return e.parts == 2 }

func (e element) realPart() element {
	if e.isComplex() {
		return standard[e.code-singleComplex.code]
	}
	return e
}

// name puts the type's letter after a prefix. Of "a|b" it takes a for real types and b for complex ones.
func (e element) name(prefix, routine string) string {
	choices := strings.Split(routine, "|")
	return prefix + e.letter + choices[min(e.parts, len(choices))-1]
}

func (e element) encode(values ...complex128) []byte {
	bytes := make([]byte, 0, 8)
	for _, v := range values {
		for _, x := range []float64{real(v), imag(v)}[:e.parts] {
			bits := uint64(int64(x))
			if e.format != (ieee.Format{}) {
				bits = e.format.Encode(x, ieee.Nearest)
			}
			bytes = binary.LittleEndian.AppendUint64(bytes, bits)[:len(bytes)+e.size]
		}
	}
	return bytes
}

func (e element) decode(bytes []byte) (values []complex128) {
	for len(bytes) > 0 {
		var parts [2]float64
		for i := range e.parts {
			var word [8]byte
			bytes = bytes[copy(word[:e.size], bytes):]
			bits, spare := binary.LittleEndian.Uint64(word[:]), 64-8*e.size
			if parts[i] = float64(int64(bits<<spare) >> spare); e.format != (ieee.Format{}) {
				parts[i] = e.format.Decode(bits)
			}
		}
		values = append(values, complex(parts[0], parts[1]))
	}
	return values
}

// number is small and whole, so every type holds it exactly.
func (r *rig) number(e element) complex128 {
	return complex(float64(r.IntN(7)-3), float64((r.IntN(7)-3)*(e.parts-1)))
}

// poison fills what a routine must neither read nor write.
func (e element) poison() complex128 {
	if e.format == (ieee.Format{}) {
		return 99
	}
	return complex(math.NaN(), 0)
}

// buffer is values on the device.
type buffer struct {
	r *rig
	element
	addr uintptr
	n    int
}

func (b buffer) address() uintptr { return b.addr }
func (b buffer) String() string   { return fmt.Sprint(b.n, b.letter) }

func (r *rig) upload(e element, values ...complex128) buffer {
	bytes := e.encode(values...)
	b := buffer{r, e, r.alloc(len(bytes)), len(values)}
	r.ok("cuMemcpyHtoD_v2", b, bytes, len(bytes))
	return b
}

func (r *rig) blank(e element, n int) buffer {
	values := make([]complex128, n)
	for i := range values {
		values[i] = e.poison()
	}
	return r.upload(e, values...)
}

func (r *rig) integers(e element, values ...int) buffer { return r.upload(e, whole(values...)...) }

func whole(values ...int) (numbers []complex128) {
	for _, v := range values {
		numbers = append(numbers, complex(float64(v), 0))
	}
	return numbers
}

func (b buffer) read() []complex128 {
	b.r.Helper()
	bytes := make([]byte, b.n*b.parts*b.size, b.n*b.parts*b.size+1)
	b.r.ok("cuMemcpyDtoH_v2", bytes, b, len(bytes))
	return b.decode(bytes)
}

func (b buffer) holds(want ...complex128) {
	b.r.Helper()
	b.r.near(b.element, b.read(), want)
}

func (r *rig) near(e element, got, want []complex128) {
	r.Helper()
	scale := 1.0
	for _, v := range want {
		if !cmplx.IsNaN(v) {
			scale = max(scale, cmplx.Abs(v))
		}
	}
	if len(got) != len(want) {
		r.Fatalf("got %d values, want %d", len(got), len(want))
	}
	for i, v := range want {
		if cmplx.IsNaN(v) != cmplx.IsNaN(got[i]) || cmplx.Abs(got[i]-v) > e.slack*scale {
			r.Fatalf("value %d of %d, of type %d, is %v, want %v", i, len(want), e.code, got[i], v)
		}
	}
}

// matrix is the naive reference.
type matrix struct {
	rows, cols int
	data       []complex128
}

func build(rows, cols int, f func(i, j int) complex128) matrix {
	m := matrix{rows: rows, cols: cols}
	for j := range cols {
		for i := range rows {
			m.data = append(m.data, f(i, j))
		}
	}
	return m
}

func (m matrix) at(i, j int) complex128 { return m.data[i+j*m.rows] }

func (r *rig) matrix(e element, rows, cols int) matrix {
	return build(rows, cols, func(int, int) complex128 { return r.number(e) })
}

func identity(n int) matrix {
	return build(n, n, func(i, j int) complex128 { return complex(float64(1-min(max(i-j, j-i), 1)), 0) })
}

const (
	plain, transposed, adjoint = 0, 1, 2
	lower, upper               = 0, 1
	left, right                = 0, 1
)

// op undoes itself.
func (m matrix) op(op int) matrix {
	switch op {
	case transposed:
		return build(m.cols, m.rows, func(i, j int) complex128 { return m.at(j, i) })
	case adjoint:
		return build(m.cols, m.rows, func(i, j int) complex128 { return cmplx.Conj(m.at(j, i)) })
	}
	return m
}

func (m matrix) times(b matrix) matrix {
	return build(m.rows, b.cols, func(i, j int) (sum complex128) {
		for k := range m.cols {
			sum += m.at(i, k) * b.at(k, j)
		}
		return sum
	})
}

// from multiplies b by m from a side.
func (m matrix) from(side int, b matrix) matrix {
	if side == right {
		return b.times(m)
	}
	return m.times(b)
}

func combine(alpha complex128, a matrix, beta complex128, b matrix) matrix {
	return build(a.rows, a.cols, func(i, j int) complex128 { return alpha*a.at(i, j) + beta*b.at(i, j) })
}

// keep replaces the elements that are not within so many diagonals below and above the main one.
func (m matrix) keep(below, above int, otherwise complex128) matrix {
	return build(m.rows, m.cols, func(i, j int) complex128 {
		if i-j > below || j-i > above {
			return otherwise
		}
		return m.at(i, j)
	})
}

func (m matrix) triangle(fill int, otherwise complex128) matrix {
	return m.keep((1-fill)*m.rows, fill*m.cols, otherwise)
}

// laidOut puts matrices one after another by columns, with poison in the gaps.
func laidOut(e element, ld int, batch ...matrix) (values []complex128) {
	for _, m := range batch {
		values = append(values, build(ld, m.cols, func(i, j int) complex128 {
			if i < m.rows {
				return m.at(i, j)
			}
			return e.poison()
		}).data...)
	}
	return values
}

// stored is a batch of matrices on the device.
type stored struct {
	buffer
	ld, stride int
}

func (r *rig) store(e element, batch ...matrix) stored {
	ld := max(batch[0].rows+r.IntN(3), 1)
	if e == int8s {
		ld = (ld + 3) &^ 3
	}
	return stored{r.upload(e, laidOut(e, ld, batch...)...), ld, ld * batch[0].cols}
}

// output is store, with poison for a matrix that beta says not to read.
func (r *rig) output(e element, beta complex128, batch ...matrix) stored {
	if beta != 0 {
		return r.store(e, batch...)
	}
	var unread []matrix
	for _, m := range batch {
		unread = append(unread, m.keep(-1, -1, e.poison()))
	}
	return r.store(e, unread...)
}

func (s stored) equals(batch ...matrix) {
	s.r.Helper()
	s.holds(laidOut(s.element, s.ld, batch...)...)
}

func (s stored) load(rows, cols int) matrix {
	values := s.read()
	return build(rows, cols, func(i, j int) complex128 { return values[i+j*s.ld] })
}

// list is an array of the members' addresses.
func (s stored) list(count int) buffer {
	var addresses []int
	for i := range count {
		addresses = append(addresses, int(s.addr)+i*s.stride*s.parts*s.size)
	}
	return s.r.integers(int64s, addresses...)
}

// vector is a column on the device, with an increment of either sign.
type vector struct {
	buffer
	inc int
}

func spread(e element, x matrix, inc int) []complex128 {
	return laidOut(e, max(inc, -inc), build(1, x.rows, func(_, i int) complex128 {
		if inc < 0 {
			i = x.rows - 1 - i
		}
		return x.data[i]
	}))
}

func (r *rig) vector(e element, x matrix) vector {
	inc := pick(r, 1, 2, -1, -3)
	return vector{r.upload(e, spread(e, x, inc)...), inc}
}

func (v vector) equals(x matrix) {
	v.r.Helper()
	v.holds(spread(v.element, x, v.inc)...)
}
