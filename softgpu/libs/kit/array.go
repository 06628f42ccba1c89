package kit

import (
	"math"
	"sync"
	"unsafe"

	"rcuda/softgpu/driver"
	"rcuda/softgpu/engine"
	"rcuda/softgpu/engine/ieee"
)

// Type is a cudaDataType. It is a value and not a type parameter, so one routine serves S, D, C, Z and the Ex forms.
type Type uint32

// The types that we compute with.
const (
	R32F  Type = 0
	R64F  Type = 1
	R16F  Type = 2
	R8I   Type = 3
	C32F  Type = 4
	C64F  Type = 5
	C16F  Type = 6
	C8I   Type = 7
	R32I  Type = 10
	R16BF Type = 14
	C16BF Type = 15
	R64I  Type = 24
)

var types = [...]struct {
	size int
	real Type
}{
	R32F: {4, R32F}, R64F: {8, R64F}, R16F: {2, R16F}, R16BF: {2, R16BF}, R8I: {1, R8I}, R32I: {4, R32I}, R64I: {8, R64I},
	C32F: {8, R32F}, C64F: {16, R64F}, C16F: {4, R16F}, C16BF: {4, R16BF}, C8I: {2, R8I},
}

// Known reports whether we compute with the type. Other methods need that.
func (t Type) Known() bool { return int(t) < len(types) && types[t].size > 0 }

// Standard reports whether the type is one of S, D, C and Z.
func (t Type) Standard() bool { return t == R32F || t == R64F || t == C32F || t == C64F }

// Size is in bytes.
func (t Type) Size() int { return types[t].size }

// Real is the type of a complex number's parts, or else the type itself.
func (t Type) Real() Type { return types[t].real }

// IsComplex reports whether a value has two parts.
func (t Type) IsComplex() bool { return t.Real() != t }

// Widened is the single-precision type that a 16-bit float is computed in, or else the type itself.
func (t Type) Widened() Type {
	switch t {
	case R16F, R16BF:
		return R32F
	case C16F, C16BF:
		return C32F
	}
	return t
}

// Array is values side by side. An index outside it is an illegal address.
type Array struct {
	Type  Type
	Bytes []byte
}

// NewArray returns n zeros that are not on the device.
func NewArray(typ Type, n int) Array { return Array{typ, make([]byte, n*typ.Size())} }

// Len is the number of values.
func (a Array) Len() int { return len(a.Bytes) / a.Type.Size() }

// Elements views the array's memory as Ts.
func Elements[T any](a Array) []T {
	var zero T
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(a.Bytes))), len(a.Bytes)/int(unsafe.Sizeof(zero)))
}

func element[T any](a Array, i int) *T {
	all := Elements[T](a)
	CheckIndex(i, len(all))
	return &all[i]
}

// CheckIndex faults unless an index that came from device memory is below n.
func CheckIndex(i, n int) {
	if uint(i) >= uint(n) {
		badIndex(i, n)
	}
}

func badIndex(i, n int) { driver.Fault(engine.IllegalAddress, "index %d of %d elements", i, n) }

// Raw is the bytes of one value.
func (a Array) Raw(i int) []byte {
	CheckIndex(i, a.Len())
	return a.Bytes[i*a.Type.Size():][:a.Type.Size()]
}

// Parts views complex values as real and imaginary parts in turn.
func (a Array) Parts() Array { return Array{a.Type.Real(), a.Bytes} }

// Halves has the value of every 16-bit float.
var Halves = sync.OnceValue(func() *[1 << 16]float32 {
	var all [1 << 16]float32
	for bits := range all {
		all[bits] = float32(ieee.F16.Decode(uint64(bits)))
	}
	return &all
})

// At returns a value, exactly.
func (a Array) At(i int) complex128 {
	switch a.Type {
	case R32F:
		return complex(float64(*element[float32](a, i)), 0)
	case R64F:
		return complex(*element[float64](a, i), 0)
	case R16F:
		return complex(float64(Halves()[*element[uint16](a, i)]), 0)
	case R16BF:
		return complex(ieee.BF16.Decode(uint64(*element[uint16](a, i))), 0)
	case R8I:
		return complex(float64(*element[int8](a, i)), 0)
	case R32I, R64I:
		return complex(float64(a.Int(i)), 0)
	}
	CheckIndex(i, a.Len())
	return complex(real(a.Parts().At(2*i)), real(a.Parts().At(2*i+1)))
}

// Set stores a value, rounded to the nearest. Bytes saturate and wider integers wrap, as in cuBLAS.
func (a Array) Set(i int, v complex128) {
	switch a.Type {
	case R32F:
		*element[float32](a, i) = float32(real(v))
	case R64F:
		*element[float64](a, i) = real(v)
	case R16F:
		*element[uint16](a, i) = uint16(ieee.F16.Encode(real(v), ieee.Nearest))
	case R16BF:
		*element[uint16](a, i) = uint16(ieee.BF16.Encode(real(v), ieee.Nearest))
	case R8I:
		*element[int8](a, i) = int8(min(max(math.RoundToEven(real(v)), math.MinInt8), math.MaxInt8))
	case R32I, R64I:
		a.SetInt(i, int(math.RoundToEven(real(v))))
	default:
		CheckIndex(i, a.Len())
		a.Parts().Set(2*i, v)
		a.Parts().Set(2*i+1, complex(imag(v), 0))
	}
}

// Int reads an R32I or R64I.
func (a Array) Int(i int) int {
	if a.Type == R32I {
		return int(*element[int32](a, i))
	}
	return int(*element[int64](a, i))
}

// SetInt stores an R32I or R64I.
func (a Array) SetInt(i, v int) {
	if a.Type == R32I {
		*element[int32](a, i) = int32(v)
	} else {
		*element[int64](a, i) = int64(v)
	}
}

// Mul multiplies. Real numbers stay real, even infinite ones.
func Mul(a, b complex128) complex128 {
	if imag(a) == 0 && imag(b) == 0 {
		return complex(real(a)*real(b), 0)
	}
	return a * b
}

// Div divides. Real numbers stay real, even over zero.
func Div(a, b complex128) complex128 {
	if imag(a) == 0 && imag(b) == 0 {
		return complex(real(a)/real(b), 0)
	}
	return a / b
}

// Conj conjugates if asked.
func Conj(v complex128, conjugate bool) complex128 {
	if conjugate {
		return complex(real(v), -imag(v))
	}
	return v
}

// Abs1 is the size by which BLAS compares numbers.
func Abs1(v complex128) float64 { return math.Abs(real(v)) + math.Abs(imag(v)) }
