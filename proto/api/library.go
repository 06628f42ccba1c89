// Package api is the one description of the CUDA API that everything else is generated from. It joins two sources:
// a snapshot of the facts in NVIDIA's headers (snapshot/), and our hand-written call table (calls/), which says what
// headers cannot. Only the generator and tests import it.
package api

import (
	"strconv"
	"strings"
)

// Library is the snapshot of one of NVIDIA's libraries.
type Library struct {
	Soname    string
	Version   int        // CUDA_VERSION of the newest headers read
	Functions []Function // every exported name, sorted
	Types     []TypeDef  // sorted by name
	Macros    []Constant
}

// Function is an exported function.
type Function struct {
	Name   string
	Result Type    `json:",omitempty"` // empty if no header that we read declares the function
	Params []Field `json:",omitempty"`
	// Since is the first version for which cuGetProcAddress gives this symbol when asked for its Stem.
	Since int `json:",omitempty"`
	// Only is the major version of CUDA whose release of a math library alone has the function.
	Only int `json:",omitempty"`
	// Part is the one of MathLibrary.Parts that exports it too.
	Part string `json:",omitempty"`
}

// Field is a parameter, or a member of a struct or union.
type Field struct {
	Name   string
	Type   Type
	Offset int `json:",omitempty"`
}

// Constant is an enumerator or a numeric macro.
type Constant struct {
	Name  string
	Value int64
}

// Kind says what a named type is.
type Kind string

// The kinds of named type.
const (
	Integer  Kind = "integer"  // a typedef of a number, such as CUdeviceptr
	Enum     Kind = "enum"     //
	Opaque   Kind = "opaque"   // a pointer to a struct that headers do not show, such as CUstream
	Callback Kind = "callback" // a function pointer
	Struct   Kind = "struct"   //
	Union    Kind = "union"    //
)

// TypeDef is a named type, laid out for 64-bit Linux.
type TypeDef struct {
	Name   string
	Kind   Kind
	Size   int
	Align  int
	Of     Type       `json:",omitempty"` // the number under an Integer or Enum
	Tag    string     `json:",omitempty"` // an Opaque's struct tag; equal tags make the same type in both APIs
	C      string     `json:",omitempty"` // how C spells the type; empty if it has no name there
	Home   string     `json:",omitempty"` // in a math library's snapshot, the ABI package that has the type
	Fields []Field    `json:",omitempty"` // a member without a name in C is called "anonymous"
	Values []Constant `json:",omitempty"`
}

// Type spells a type from left to right: "*const CUuuid", "[3]int32", "**void". Numbers have Go's names.
type Type string

var numberSizes = map[Type]int{
	"char": 1, "int8": 1, "uint8": 1, "int16": 2, "uint16": 2, "int32": 4, "uint32": 4, "float32": 4,
	"int64": 8, "uint64": 8, "float64": 8, "complex64": 8, "complex128": 16,
}

// IsNumber reports whether t is one of C's own arithmetic types.
func (t Type) IsNumber() bool { return numberSizes[t] != 0 }

// Pointee returns what t points to.
func (t Type) Pointee() (Type, bool) {
	rest, ok := strings.CutPrefix(string(t), "*")
	return Type(strings.TrimPrefix(rest, "const ")), ok
}

// PointsToConst reports whether t is a pointer through which the callee promises not to write.
func (t Type) PointsToConst() bool { return strings.HasPrefix(string(t), "*const ") }

// Array returns the length and element of an array type.
func (t Type) Array() (n int, elem Type, ok bool) {
	rest, ok := strings.CutPrefix(string(t), "[")
	if !ok {
		return 0, "", false
	}
	count, rest, _ := strings.Cut(rest, "]")
	n, err := strconv.Atoi(count)
	return n, Type(rest), err == nil
}

// Base strips every pointer and array from t.
func (t Type) Base() Type {
	if elem, ok := t.Pointee(); ok {
		return elem.Base()
	}
	if _, elem, ok := t.Array(); ok {
		return elem.Base()
	}
	return t
}

// Function returns the exported function of that name, or nil.
func (l *Library) Function(name string) *Function {
	return find(l.Functions, name, func(f *Function) string { return f.Name })
}

// Def returns the definition of a named type, or nil for numbers, void, pointers and arrays.
func (l *Library) Def(t Type) *TypeDef {
	return find(l.Types, string(t), func(d *TypeDef) string { return d.Name })
}

// Sizeof is C's sizeof, with 1 for void.
func (l *Library) Sizeof(t Type) int {
	if _, ok := t.Pointee(); ok {
		return 8
	}
	if n, elem, ok := t.Array(); ok {
		return n * l.Sizeof(elem)
	}
	if def := l.Def(t); def != nil {
		return def.Size
	}
	return max(numberSizes[t], 1)
}

// WithoutPerThread strips the suffix of an entry point for per-thread default streams.
func WithoutPerThread(symbol string) (name string, perThread bool) {
	for _, suffix := range []string{"_ptsz", "_ptds"} {
		if name, ok := strings.CutSuffix(symbol, suffix); ok {
			return name, true
		}
	}
	return symbol, false
}

// Stem is the name by which cuGetProcAddress knows a symbol: cuMemcpyHtoD for cuMemcpyHtoD_v2_ptds.
func Stem(symbol string) string {
	name, _ := WithoutPerThread(symbol)
	if i := strings.LastIndex(name, "_v"); i > 0 {
		if _, err := strconv.Atoi(name[i+2:]); err == nil {
			return name[:i]
		}
	}
	return name
}

// GoName is a C name as Go exports it: CuInit, CudaError_t, CUDA_SUCCESS, X__cudaGetKernel.
func GoName(name string) string {
	if name[0] == '_' {
		return "X" + name
	}
	return strings.ToUpper(name[:1]) + name[1:]
}
