// Package kit owns what the software GPU's libraries share: statuses, handles, streams, and typed views of device
// memory.
//
// A library's function takes a Call and then C's arguments. A comment "//softgpu:serves NAME..." binds it to C names
// (see proto/gen/softlibs.go). It makes its checks, any of which may unwind to Statuses.Of, and then launches a closure.
// That closure may run much later and many times, so it holds values, never a handle's state or the caller's memory.
package kit

import (
	"fmt"
	"sync"
	"sync/atomic"

	"rcuda/proto/abi"
	"rcuda/proto/abi/cu"
	"rcuda/softgpu/driver"
)

// Call is a call of a library's C function.
type Call struct {
	Thread *driver.Thread
	Name   string
}

// Failure is a kind of error that every library has its own number for.
type Failure uint8

// The failures.
const (
	Invalid Failure = iota
	BadHandle
	NoContext
	Unsupported
	LaunchFailed
	failures
)

// Statuses are one library's numbers for the failures.
type Statuses[S ~uint32 | ~int32] [failures]S

// Of runs the body of a function and gives its status. The body may also panic with a status.
func (s *Statuses[S]) Of(body func()) (status S) {
	defer func() {
		switch p := recover().(type) {
		case nil:
		case Failure:
			status = s[p]
		case S:
			status = p
		default:
			panic(p)
		}
	}()
	body()
	return 0
}

// Require fails the call, with a Failure or a status of the library's own, unless ok.
func Require[F ~uint8 | ~uint32 | ~int32](ok bool, otherwise F) {
	if !ok {
		panic(otherwise)
	}
}

// Valid checks an argument.
func Valid(ok bool) { Require(ok, Invalid) }

// Put stores a required output.
func Put[T any](p *T, value T) {
	Valid(p != nil)
	*p = value
}

// Supported refuses a use that the software GPU lacks, and names it once.
func (c Call) Supported(ok bool, format string, args ...any) {
	if !ok {
		c.Thread.Unsupported(c.Name + " with " + fmt.Sprintf(format, args...))
		panic(Unsupported)
	}
}

// Context is the current context.
func (c Call) Context() (ctx cu.CUcontext) {
	Require(c.Thread.CuCtxGetCurrent(&ctx) == cu.CUDA_SUCCESS && ctx != 0, NoContext)
	return ctx
}

type handle interface{ ~uintptr | ~int32 }

// handleBase makes handles look like pointers, and unlike the driver's. cuFFT's, which are ints, lose it.
const handleBase = 0x5d << 40

var (
	objects sync.Map
	serial  atomic.Uintptr
)

// Create gives an object a handle that has never been used.
func Create[H handle](out *H, object any) {
	Put(out, H(handleBase+16*serial.Add(1)))
	objects.Store(uintptr(*out), object)
}

// Find returns a live object of the right type.
func Find[T any, H handle](h H, otherwise Failure) *T {
	stored, _ := objects.Load(uintptr(h))
	object, ok := stored.(*T)
	Require(ok, otherwise)
	return object
}

// Destroy ends a handle.
func Destroy[T any, H handle](h H, otherwise Failure) {
	Find[T](h, otherwise)
	objects.Delete(uintptr(h))
}

// Version is the release of NVIDIA's library that one of ours stands for: major, minor and patch level.
type Version [3]int32

// Property answers a library's GetProperty.
func (v Version) Property(which int, value *int32) {
	Valid(which >= 0 && which < len(v))
	Put(value, v[which])
}

// Number is the version with the minor number counted in hundreds and the major in the given unit.
func (v Version) Number(unit int32) int32 { return v[0]*unit + v[1]*100 + v[2] }

// Queue is where a handle's work goes.
type Queue struct {
	Context cu.CUcontext
	Stream  cu.CUstream
	// DevicePointers is the pointer mode: it says where scalars and small results are.
	DevicePointers bool
}

// SetPointerMode takes 0 for the host and 1 for the device.
func (q *Queue) SetPointerMode(mode uint32) {
	Valid(mode <= 1)
	q.DevicePointers = mode == 1
}

// PointerMode is what SetPointerMode was given.
func (q Queue) PointerMode() uint32 {
	if q.DevicePointers {
		return 1
	}
	return 0
}

// heavyCost is about a tenth of a millisecond's work.
const heavyCost = 1 << 14

// Cost estimates work, in elements handled, from the sizes that multiply to it.
func Cost(sizes ...int) int {
	cost := 1
	for _, size := range sizes {
		cost = Times(cost, size)
	}
	return cost
}

func (q Queue) routine(c Call, cost int, work func(Memory)) driver.Routine {
	return driver.Routine{
		Name: c.Name, Context: q.Context, Stream: q.Stream, Heavy: cost >= heavyCost,
		Run: func(m *driver.Memory) { work(Memory{m}) },
	}
}

// Launch queues or captures work. Work of no cost, which has an empty operand, is left out.
func (q Queue) Launch(c Call, cost int, work func(Memory)) {
	if cost > 0 {
		Require(c.Thread.Launch(q.routine(c, cost, work)) == cu.CUDA_SUCCESS, LaunchFailed)
	}
}

// Perform waits for work, which may therefore use the caller's memory.
func (q Queue) Perform(c Call, work func(Memory)) {
	Require(c.Thread.Perform(q.routine(c, 0, work)) == cu.CUDA_SUCCESS, LaunchFailed)
}

// Answer is for work with Results, which blocks if they are on the host.
func (q Queue) Answer(c Call, cost int, work func(Memory)) {
	if q.DevicePointers {
		q.Launch(c, max(cost, 1), work)
	} else {
		q.Perform(c, work)
	}
}

// Result is n values where the pointer mode says, for work that is given to Answer.
func (q Queue) Result(typ Type, addr uintptr, n int) func(Memory) Array {
	Valid(addr != 0)
	if q.DevicePointers {
		return func(m Memory) Array { return m.Array(typ, addr, n, Write) }
	}
	return func(Memory) Array { return OnHost(typ, addr, n) }
}

// Scalar is a value that was read from the host at the call, or else will be from the device when work runs.
type Scalar struct {
	typ   Type
	addr  uintptr
	value complex128
}

// Constant is a scalar that no pointer gave.
func Constant(value complex128) Scalar { return Scalar{value: value} }

// Scalar takes a value from where the pointer mode says.
func (q Queue) Scalar(typ Type, addr uintptr) Scalar {
	Valid(addr != 0)
	if q.DevicePointers {
		return Scalar{typ: typ, addr: addr}
	}
	return Constant(OnHost(typ, addr, 1).At(0))
}

// In gives the value.
func (s Scalar) In(m Memory) complex128 {
	if s.addr == 0 {
		return s.value
	}
	return m.Array(s.typ, s.addr, 1, Read).At(0)
}

// IsZero reports whether the value is already known to be 0.
func (s Scalar) IsZero() bool { return s.addr == 0 && s.value == 0 }

// OnHost is n values in the caller's memory.
func OnHost(typ Type, addr uintptr, n int) Array {
	return Array{typ, abi.Bytes(addr, uint64(n*typ.Size()))}
}
