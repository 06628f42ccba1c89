// Package cabi puts the software GPU behind the C ABI of NVIDIA's driver and libraries. Every function has a one-line C
// entry point that hands its arguments, as words, to one exported Go function, which finds the typed one in a table.
//
// The entry points are static, so a program that links this package exports none of them and reaches them through
// Lookup. The build tag "standalone" makes the driver's public, for libcuda.so.1.
package cabi

/*
#cgo CFLAGS: -Wall -Wextra -Werror -Wno-unused-parameter
#cgo standalone CFLAGS: -DSOFTGPU_STANDALONE
#include <stdlib.h>
#include "cabi.h"
*/
import "C"

import (
	"slices"
	"strings"
	"sync"
	"unsafe"

	"rcuda/proto/abi"
	"rcuda/proto/abi/cu"
	"rcuda/softgpu/driver"
	"rcuda/softgpu/libs/kit"
)

// words are a call's arguments. Only as many as the function takes may be read.
type words = [32]uintptr

// function is a row of the generated table, which is sorted by name.
type function struct {
	name      string
	stem      string // its name for cuGetProcAddress,
	since     int    // which gives it from this version on; 0 is never
	perThread bool
	call      func(*driver.Thread, *words) cu.CUresult // nil if the software GPU lacks it
}

// libraryFunction is a row of the generated table of softgpu/libs, which is also sorted by name.
type libraryFunction struct {
	name string
	call func(kit.Call, *words) int
}

// as reads an argument of any type that fits a register. C leaves the bytes above it undefined.
func as[T any](word *uintptr) T { return *(*T)(unsafe.Pointer(word)) }

// Lookup returns the address of the C function of that name, or 0 if it is neither in NVIDIA's driver nor in our
// libraries. The driver keeps state for each OS thread, so a goroutine that calls one must be locked to it.
func Lookup(name string) uintptr {
	i, found := slices.BinarySearchFunc(functions[:], name, func(f function, name string) int { return strings.Compare(f.name, name) })
	if found {
		return address(i)
	}
	i, found = slices.BinarySearchFunc(libraryFunctions[:], name, func(f libraryFunction, name string) int { return strings.Compare(f.name, name) })
	if found {
		return address(len(functions) + i)
	}
	return 0
}

func address(index int) uintptr { return uintptr(C.softgpu_address(C.int(index))) }

var (
	process = driver.New(host{})
	// threads keeps each thread's state alive, by the address of the thread-local slot that points to it. A new
	// thread that gets a dead one's slot replaces its entry, so nothing has to run when a thread ends.
	threads sync.Map
)

//export softgpu_call
func softgpu_call(slot *C.uintptr_t, index C.int, args *C.uintptr_t) C.int {
	if *slot == 0 {
		t := process.NewThread()
		threads.Store(uintptr(unsafe.Pointer(slot)), t)
		*slot = C.uintptr_t(abi.Addr(t))
	}
	t := abi.At[driver.Thread](uintptr(*slot))
	if i := int(index) - len(functions); i >= 0 {
		t.PerThread = false
		return C.int(libraryFunctions[i].call(kit.Call{Thread: t, Name: libraryFunctions[i].name}, (*words)(unsafe.Pointer(args))))
	}
	f := &functions[index]
	if f.call == nil {
		return C.int(t.Unsupported(f.name))
	}
	t.PerThread = f.perThread
	return C.int(f.call(t, (*words)(unsafe.Pointer(args))))
}

type host struct{}

func (host) Call(fn, a, b, c uintptr) uintptr {
	return uintptr(C.softgpu_call_back(C.uintptr_t(fn), C.uintptr_t(a), C.uintptr_t(b), C.uintptr_t(c)))
}

func (host) Write(stderr bool, text []byte) {
	C.softgpu_write(C.bool(stderr), unsafe.Pointer(unsafe.SliceData(text)), C.size_t(len(text)))
}

// Getenv asks C, because Go's copy of the environment misses what a C program has set since it started.
func (host) Getenv(name string) string {
	return C.GoString(C.getenv((*C.char)(unsafe.Pointer(abi.CString(name)))))
}

func (host) ProcAddress(stem string, version int, perThread bool) (uintptr, cu.CUdriverProcAddressQueryResult) {
	best, status := -1, cu.CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND
	for i, f := range functions {
		switch {
		case f.stem != stem || f.since == 0 || f.perThread && !perThread:
		case f.since > version:
			status = cu.CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT
		case best < 0 || f.since > functions[best].since || f.since == functions[best].since && f.perThread:
			best = i
		}
	}
	if best < 0 {
		return 0, status
	}
	return address(best), cu.CU_GET_PROC_ADDRESS_SUCCESS
}
