// Package entry is the way in from C: it takes a call by its index in api.Entries and hands it to the driver or the
// runtime of the calling thread.
package entry

import (
	"unsafe"

	"rcuda/client/driver"
	"rcuda/client/library"
	"rcuda/client/runtime"
	"rcuda/proto/abi/cu"
	"rcuda/proto/abi/cudart"
)

// export is one row of the generated table. A function that is served in C has an empty one.
type export struct {
	name      string // without the suffix for per-thread default streams
	perThread bool
	serve     func(t *Thread, args arguments, result unsafe.Pointer)
}

var (
	meters          [len(table)]*driver.Meter
	initModuleMeter = driver.NewMeter("__cudaInitModule")
)

func init() {
	for i := range table {
		if name := table[i].name; name != "" {
			meters[i] = driver.NewMeter(name)
		}
	}
}

// Thread is the CUDA state of one of the program's threads, and is used by that thread alone.
type Thread struct {
	driver  *driver.Thread
	runtime *runtime.Thread
	math    *library.Thread // nil until it calls a math library
	export  *export         // the call in progress
}

// NewThread starts a thread with no current context and no last error.
func NewThread() *Thread {
	d := driver.NewThread()
	return &Thread{driver: d, runtime: runtime.NewThread(d)}
}

// Call serves one export. args is an array of pointers to its arguments, and its return value is stored at result.
// A math library's export passes its registers instead.
func (t *Thread) Call(index uint32, args *unsafe.Pointer, result unsafe.Pointer) {
	if index >= library.FirstCode {
		t.callLibrary(index, (*library.Frame)(unsafe.Pointer(args)))
		return
	}
	t.export = &table[index]
	t.driver.Enter(meters[index], t.export.perThread)
	t.export.serve(t, args, result)
}

func (t *Thread) callLibrary(code uint32, frame *library.Frame) {
	if t.math == nil {
		t.math = library.NewThread(t.driver, t.runtime)
	}
	t.math.Serve(code, frame)
}

// InitModule serves __cudaInitModule: it gives a registered image's managed variables their addresses.
func (t *Thread) InitModule(id uintptr) bool {
	t.driver.Enter(initModuleMeter, false)
	return t.runtime.Record(t.runtime.InitModule(id)) == cudart.CudaSuccess
}

// Fail records the failure of a runtime function that is served in C.
func (t *Thread) Fail(r cu.CUresult) { t.runtime.Record(r) }

// Exit releases what the thread holds.
func (t *Thread) Exit() {
	if t.math != nil {
		t.math.Exit()
	}
	t.driver.Exit()
}

type arguments = *unsafe.Pointer

func arg[T any](args arguments, i uintptr) T {
	return **(**T)(unsafe.Add(unsafe.Pointer(args), i*unsafe.Sizeof(args)))
}

func store[T any](result unsafe.Pointer, value T) { *(*T)(result) = value }

// report ends a call of the runtime.
func (t *Thread) report(result unsafe.Pointer, r cu.CUresult) { store(result, t.runtime.Record(r)) }

// passed ends a call of the runtime if its first step failed.
func (t *Thread) passed(result unsafe.Pointer, r cu.CUresult) bool {
	if r != cu.CUDA_SUCCESS {
		t.report(result, r)
	}
	return r == cu.CUDA_SUCCESS
}

func refuseDriver(reason string) func(*Thread, arguments, unsafe.Pointer) {
	return func(t *Thread, _ arguments, result unsafe.Pointer) {
		store(result, driver.Refuse(t.export.name, reason))
	}
}

func refuseRuntime(reason string) func(*Thread, arguments, unsafe.Pointer) {
	return func(t *Thread, _ arguments, result unsafe.Pointer) {
		t.report(result, driver.Refuse(t.export.name, reason))
	}
}
