// Package library is NVIDIA's math libraries on the client. A function that needs nothing but its row in the call table
// is served from its description in package libcall (forward.go); the others are methods of Thread under NVIDIA's names.
// docs/adding-a-library-call.md says how to write either.
package library

import (
	"fmt"
	"sync"
	"unsafe"

	"rcuda/client/driver"
	"rcuda/client/runtime"
	"rcuda/proto/abi"
	"rcuda/proto/abi/cu"
	"rcuda/proto/calls"
	"rcuda/proto/libcall"
)

// Status is the result of the library whose function the program called.
type Status = libcall.Status

// Thread is the math libraries as one of the program's threads sees them. Only that thread may use it.
type Thread struct {
	remote  remote
	driver  *driver.Thread
	runtime *runtime.Thread

	// Those of the program's call.
	library *libcall.Library
	release int64

	calls  []*Call // one for each level of calls within calls
	depth  int
	kept   []unsafe.Pointer
	meters map[*libcall.Function]*driver.Meter
	atExit []func()
	lt     ltThread
}

// remote has a generated method for each function that hand-written code mentions, which does what the row says.
type remote struct{ thread *Thread }

// NewThread starts the libraries of the thread whose CUDA is d and r.
func NewThread(d *driver.Thread, r *runtime.Thread) *Thread {
	t := &Thread{driver: d, runtime: r, meters: map[*libcall.Function]*driver.Meter{}}
	t.remote.thread = t
	return t
}

// Exit releases what a thread that is ending holds.
func (t *Thread) Exit() {
	for _, release := range t.atExit {
		release()
	}
}

// Frame is what interpose/libraries.S saves of a call: the registers that may hold arguments, and above them the stack.
type Frame struct {
	Integers [6]int64
	Floats   [8]int64
	Result   [2]uint64
	_        [2]uint64 // padding, and the return address
}

// FirstCode is the least of the numbers by which interpose/libraries.S names a library, a release and a function.
const FirstCode = 1 << 31

// Decode returns what such a number names.
func Decode(code uint32) (f *libcall.Function, release int64) {
	return calls.Libraries[uint8(code>>20)].Function(int(uint16(code))), int64(code >> 16 & 1)
}

// Serve serves one export.
func (t *Thread) Serve(code uint32, frame *Frame) {
	f, release := Decode(code)
	t.library, t.release = f.Library, release
	meter := t.meters[f]
	if meter == nil {
		meter = driver.NewMeter(f.Name)
		t.meters[f] = meter
	}
	t.driver.Enter(meter, false)
	c := t.begin(f)
	if frame.Gather(f, c.Args); f.Method != 0 {
		t.method(c)
	} else {
		c.end(t.forward(c))
	}
	frame.Result = c.Result
	t.finish()
}

// Gather reads the arguments of a call of f.
func (frame *Frame) Gather(f *libcall.Function, args []int64) {
	integers, floats, stack := frame.Integers[:], frame.Floats[:], uintptr(unsafe.Pointer(frame))+unsafe.Sizeof(*frame)
	for i := range f.Params {
		switch p := &f.Params[i]; {
		case p.Class == libcall.DoubleComplex:
			floats = floats[copy(args[p.Word:], floats[:2]):]
		case p.Class.InFloatRegister():
			args[p.Word], floats = floats[0], floats[1:]
		case len(integers) > 0:
			args[p.Word], integers = integers[0], integers[1:]
		default:
			args[p.Word], stack = *abi.At[int64](stack), stack+8
		}
	}
	f.Normalise(args)
}

// begin starts a call whose arguments are all 0. It lasts until finish.
func (t *Thread) begin(f *libcall.Function) *Call {
	if t.depth == len(t.calls) {
		t.calls = append(t.calls, &Call{thread: t})
	}
	c := t.calls[t.depth]
	t.depth++
	c.Function, c.Args, c.Result = f, append(c.Args[:0], make([]int64, f.Words)...), [2]uint64{}
	c.Args[f.Release] = t.release
	return c
}

func (t *Thread) finish() {
	if t.depth--; t.depth == 0 {
		clear(t.kept)
		t.kept = t.kept[:0]
	}
}

// keep gives an address as an argument, and holds its memory in the heap until the program's call returns.
func (t *Thread) keep(p unsafe.Pointer) int64 {
	t.kept = append(t.kept, p)
	return int64(uintptr(p))
}

func invoke[T any](r remote, library, function int, args ...int64) T {
	c := r.thread.begin(calls.Libraries[library].Function(function))
	defer r.thread.finish()
	copy(c.Args, args)
	c.Normalise(c.Args)
	c.end(r.thread.forward(c))
	return *(*T)(unsafe.Pointer(&c.Result))
}

// status is the library's status for a result of the driver or the runtime.
func (t *Thread) status(result cu.CUresult) Status { return t.library.Status(result) }

// refuse names, once, a function or a use of one that we do not support.
func (t *Thread) refuse(what, reason string) Status { return t.status(driver.Refuse(what, reason)) }

var cStrings sync.Map

// cString is a copy of one of a bounded set of texts, which the program may keep.
func cString(text string) *byte {
	p, ok := cStrings.Load(text)
	if !ok {
		p, _ = cStrings.LoadOrStore(text, abi.CString(text))
	}
	return p.(*byte)
}

func (t *Thread) statusName(s Status) *byte {
	if name := t.library.StatusName(s); name != "" {
		return cString(name)
	}
	return cString(fmt.Sprintf("unknown %s status", t.library.Title))
}

// nameOfStatus serves a function that turns a status into text.
func (t *Thread) nameOfStatus(c *Call) Status {
	give(c, t.statusName(Status(c.Args[0])))
	return 0
}
