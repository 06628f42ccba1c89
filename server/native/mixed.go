package native

/*
#include <stdint.h>

#define EIGHT(a, n) a[n], a[n + 1], a[n + 2], a[n + 3], a[n + 4], a[n + 5], a[n + 6], a[n + 7]
#define EIGHT_OF(t) t, t, t, t, t, t, t, t

// Floating-point arguments have registers of their own, and a function ignores those that it does not take.
static uint64_t call_mixed(uintptr_t function, const double *f, const uint64_t *i) {
	typedef uint64_t widest(EIGHT_OF(double), EIGHT_OF(uint64_t), EIGHT_OF(uint64_t), EIGHT_OF(uint64_t), EIGHT_OF(uint64_t), EIGHT_OF(uint64_t));
	return ((widest *)function)(EIGHT(f, 0), EIGHT(i, 0), EIGHT(i, 8), EIGHT(i, 16), EIGHT(i, 24), EIGHT(i, 32));
}
*/
import "C"

import (
	"unsafe"

	"rcuda/proto/libcall"
)

// Registers is room for the arguments of a math library's function. purego's fast path cannot mix floats with integers,
// and takes too few of those for cuDNN.
type Registers struct {
	floats   [8]int64
	integers [40]int64
}

// Call calls the function at address, and returns its integer result.
func (r *Registers) Call(address uintptr, f *libcall.Function, args []int64) uint64 {
	floats, integers := r.floats[:0], r.integers[:0]
	for i := range f.Params {
		switch p := &f.Params[i]; {
		case p.Class == libcall.DoubleComplex:
			floats = append(floats, args[p.Word], args[p.Word+1])
		case p.Class.InFloatRegister():
			floats = append(floats, args[p.Word])
		default:
			integers = append(integers, args[p.Word])
		}
	}
	return uint64(C.call_mixed(C.uintptr_t(address), (*C.double)(unsafe.Pointer(&r.floats[0])), (*C.uint64_t)(unsafe.Pointer(&r.integers[0]))))
}
