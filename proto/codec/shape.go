// Package codec turns a call's arguments into bytes and back, for every call, by walking its generated Shape.
//
// A call's arguments are one C struct. A request is that struct's bytes, followed, depth first, by what each of its input
// pointers points to. A reply is what each output pointer points to, in the same order. No length is sent beside an
// array: each side works it out from the arguments.
package codec

import (
	"encoding/binary"

	"rcuda/proto/abi/cu"
	"rcuda/proto/handle"
)

// Limits on one call. Bulk data is not counted: it travels beside the arguments.
const (
	MaxBytes  = 64 << 20 // arguments with all that they point to, inputs and outputs together
	MaxString = 1 << 20
)

// Call describes one call on the wire.
type Call struct {
	Number  uint16
	Name    string
	Queued  bool // the client does not wait for a reply
	Waits   bool // the driver may wait for the device
	Always  bool // outputs are valid even if the call fails
	Service bool // the worker implements it; any other call goes to the driver's function of that name
	Library bool // it is a math library's, which package libcall describes
	Args    Shape
	Params  []Param
}

// Param locates one argument, which fits a register.
type Param struct{ Offset, Size uint32 }

// Shape is a C type reduced to its size and the places in it that cannot be copied as they are.
type Shape struct {
	Size  uint32
	Sites []Site
}

// Op says what a Site holds.
type Op uint8

// The things that a Site can hold.
const (
	Handle    Op = iota + 1 // a handle
	Gone                    // a handle that the call destroys
	Device                  // a device ordinal, which differs between client and server
	Null                    // a pointer that cannot cross, and must be null
	String                  // a pointer to a C string that the call reads
	In                      // a pointer to values that the call reads
	Out                     // a pointer to values that the call writes
	InOut                   // a pointer to values that the call reads and writes
	NewHandle               // a pointer to a handle that the call creates, under a number that the client picks
)

// Site is one place in a Shape.
type Site struct {
	Offset   uint32
	Op       Op
	Required bool        // null is an error; queued calls cannot wait for the driver to say so
	Kind     handle.Kind // for Handle, Gone and NewHandle
	Elem     *Shape      // for In, Out and InOut
	Count    Count
	Guards   []Guard // the site is in use only if all of them hold
}

// Count says how many values a pointer points to: Fixed, or else the integer of Size bytes at Offset.
type Count struct {
	Fixed        uint32
	Offset, Size uint32
	Indirect     bool // Offset holds a pointer to the integer
}

// Guard holds if the 32-bit tag at Offset has one of the Values.
type Guard struct {
	Offset uint32
	Values []uint32
}

// Mapper translates handles and devices as they pass one side of the wire in one direction. Handle never sees 0,
// except as the default stream.
type Mapper interface {
	Handle(kind handle.Kind, value uint64) (uint64, cu.CUresult)
	Device(ordinal int32) (int32, cu.CUresult)
}

var order = binary.LittleEndian

func (s *Site) active(value []byte) bool {
guards:
	for _, g := range s.Guards {
		tag := order.Uint32(value[g.Offset:])
		for _, v := range g.Values {
			if v == tag {
				continue guards
			}
		}
		return false
	}
	return true
}

// translate maps the handle or device of a site in place. It reports false for a site that holds a pointer.
func (s *Site) translate(value []byte, m Mapper) (done bool, result cu.CUresult) {
	at := value[s.Offset:]
	switch s.Op {
	case Handle, Gone:
		h := order.Uint64(at)
		if h == 0 && s.Required {
			return true, s.Kind.Invalid()
		}
		if h != 0 || s.Kind == handle.Stream {
			h, result = m.Handle(s.Kind, h)
			order.PutUint64(at, h)
		}
	case Device:
		var ordinal int32
		ordinal, result = m.Device(int32(order.Uint32(at)))
		order.PutUint32(at, uint32(ordinal))
	case Null:
		if order.Uint64(at) != 0 {
			result = cu.CUDA_ERROR_INVALID_VALUE
		}
	default:
		return false, 0
	}
	return true, result
}

// translateAll maps every handle and device in an array of a shape that holds no pointers.
func (s *Shape) translateAll(values []byte, m Mapper) cu.CUresult {
	for ; len(s.Sites) > 0 && len(values) > 0; values = values[s.Size:] {
		for i := range s.Sites {
			if site := &s.Sites[i]; site.active(values) {
				if _, result := site.translate(values, m); result != 0 {
					return result
				}
			}
		}
	}
	return 0
}

func readInteger(b []byte, size uint32) uint64 {
	switch size {
	case 1:
		return uint64(b[0])
	case 2:
		return uint64(order.Uint16(b))
	case 4:
		return uint64(order.Uint32(b))
	}
	return order.Uint64(b)
}

// Created is a handle that a call creates if it succeeds.
type Created struct {
	ID   handle.ID
	Slot *uint64 // the program's variable on the client, and the driver's output on the server
}

// output is memory that a reply fills or is filled from.
type output struct {
	shape *Shape
	data  []byte
}

// Effects is what a call does to the handle table if it succeeds.
type Effects struct {
	Created []Created
	Gone    []handle.ID
}

// walk is the state that encoding and decoding share.
type walk struct {
	Effects
	outputs []output
	budget  uint64
}

func (w *walk) reset() {
	clear(w.Created)
	clear(w.outputs)
	w.Created, w.Gone, w.outputs, w.budget = w.Created[:0], w.Gone[:0], w.outputs[:0], MaxBytes
}

// spend charges n values against the call's limit and returns their size.
func (w *walk) spend(n uint64, size uint32) (uint64, bool) {
	if n > MaxBytes || n*uint64(size) > w.budget {
		return 0, false
	}
	w.budget -= n * uint64(size)
	return n * uint64(size), true
}

// noteGone takes a value as it is on the wire. The program may know the same object by a handle that lives on, as it does
// a primary context that is reset.
func (w *walk) noteGone(s *Site, value []byte) {
	if s.Op == Gone {
		w.Gone = append(w.Gone, handle.ID(order.Uint64(value[s.Offset:])))
	}
}
