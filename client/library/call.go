package library

import (
	"unsafe"

	"rcuda/client/driver"
	"rcuda/proto/abi"
	"rcuda/proto/abi/cu"
	"rcuda/proto/codec"
	"rcuda/proto/handle"
	"rcuda/proto/libcall"
)

// Call is a call in progress.
type Call struct {
	*libcall.Function
	Args   []int64
	Result [2]uint64 // what the function returns

	thread   *Thread
	place    driver.Place
	home     *Object   // the first context object among the arguments
	subject  *Object   // see docs/adding-a-library-call.md
	creates  bool      // the subject is new
	ends     bool      // the subject goes
	changes  bool      // the library alters an object
	streams  bool      // it takes a stream
	objects  []*Object // all that the arguments mention, but for a new one
	answered bool      // the reply has named an object
	encoder  codec.Encoder
	keyer    codec.Encoder
	key      []byte
}

// Arg returns the argument of that name, which the function must have.
func (c *Call) Arg(name string) int64 { return c.Args[c.Param(name).Word] }

// SetArg changes an argument.
func (c *Call) SetArg(name string, value int64) { c.Args[c.Param(name).Word] = value }

// Evaluate implements libcall.Evaluator.
func (c *Call) Evaluate(e libcall.Expression) int64 {
	if e > 0 {
		return c.Library.Evaluate(e, c.Args, c.home)
	}
	return c.ownExpression(e)
}

// end makes a status the call's result, if it returns one.
func (c *Call) end(status Status) {
	if c.Function.Result == "" {
		c.Result[0] = uint64(status)
	}
}

func arg[T any](c *Call, word int) T { return *(*T)(unsafe.Pointer(&c.Args[word])) }

func give[T any](c *Call, result T) { copy(abi.BytesOf(&c.Result), abi.BytesOf(&result)) }

func asWord[T any](value T) (w int64) {
	*(*T)(unsafe.Pointer(&w)) = value
	return w
}

// elements is the first n values at a host address. It is empty for null, or for more than a call can carry.
func elements[T any](address, n int64) []T {
	var value T
	if n > codec.MaxBytes/int64(unsafe.Sizeof(value)) {
		return nil
	}
	return abi.Slice(abi.At[T](uintptr(address)), int(n))
}

func element[T any](address, i int64) (value T) {
	if all := elements[T](address, i+1); all != nil {
		return all[i]
	}
	return value
}

// onDevice reports whether only a device can reach an address.
func onDevice(address int64) bool { return driver.OnDevice(uint64(address)) }

// memory is the host memory behind a pointer, and what the call does with it. The use is nil if there is none.
func (c *Call) memory(p *libcall.Param) (*libcall.Use, []byte) {
	use, n := p.Chosen(c.Args)
	if use == nil || use.Scratch || use.Op == codec.NewHandle || c.Args[p.Word] == 0 || uint64(n) > codec.MaxBytes {
		return nil, nil
	}
	if use.Op == codec.String {
		n = int64(len(abi.String(abi.At[byte](uintptr(c.Args[p.Word]))))) + 1
	}
	return use, elements[byte](c.Args[p.Word], n*int64(use.Size))
}

// hasOutputs reports whether the program needs an answer.
func (c *Call) hasOutputs() bool {
	for i := range c.Params {
		if p := &c.Params[i]; p.Uses != nil {
			if use, _ := c.memory(p); use.Writes() {
				return true
			}
		}
	}
	return false
}

// outgoing puts the wire's handles in a request, and notes which objects it mentions.
type outgoing Call

func (c *outgoing) Mint(handle.Kind) handle.ID { return c.subject.id }

func (c *outgoing) Handle(kind handle.Kind, value uint64) (uint64, cu.CUresult) {
	if kind == handle.Stream {
		stream, result := c.thread.driver.StreamAt(c.place, cu.CUstream(value))
		return uint64(stream), result
	}
	o := objectOf(value)
	if o == nil || o.Kind != kind {
		return 0, c.Library.Type(kind).Invalid.OnWire()
	}
	c.objects = append(c.objects, o)
	return uint64(o.id), 0
}

func (*outgoing) Device(ordinal int32) (int32, cu.CUresult) { return ordinal, 0 }

// incoming checks the objects in a reply. One that the program did not make comes as null.
type incoming Call

func (c *incoming) Handle(kind handle.Kind, value uint64) (uint64, cu.CUresult) {
	if c.answered = true; kind != handle.Stream && objectOf(value) == nil {
		return 0, 0
	}
	return value, 0
}

func (*incoming) Device(ordinal int32) (int32, cu.CUresult) { return ordinal, 0 }
