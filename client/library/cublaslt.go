package library

import (
	"bytes"
	"slices"
	"unsafe"

	"rcuda/client/driver"
	"rcuda/proto/abi"
	lt "rcuda/proto/abi/cublaslt"
	"rcuda/proto/handle"
	"rcuda/proto/libcall"
	"rcuda/proto/wire"
)

// ltThread has an object for each content of a descriptor that the thread has used. A framework that makes the same
// descriptors at every step therefore sends only the first step's.
type ltThread struct {
	objects map[string]*Object
	library *libcall.Library
}

// maxLtObjects bounds them. A large model has a few for each layer.
const maxLtObjects = 4096

func isLtDescriptor(kind handle.Kind) bool {
	return kind >= firstLtKind && int(kind) < firstLtKind+len(ltTypes)
}

// ltUse serves a function that takes descriptors.
func (t *Thread) ltUse(c *Call) Status {
	if t.lt.objects == nil {
		t.lt = ltThread{map[string]*Object{}, c.Library}
		t.atExit = append(t.atExit, t.dropLtObjects)
	} else if len(t.lt.objects) > maxLtObjects {
		t.dropLtObjects()
	}
	for i := range c.Params {
		if p := &c.Params[i]; isLtDescriptor(p.Kind) {
			var status Status
			if c.Args[p.Word], status = t.ltObject(p.Kind, c.Args[p.Word]); status != 0 {
				return status
			}
		}
	}
	return t.forward(c)
}

// ltObject returns the handle of the object for the descriptor at an address.
func (t *Thread) ltObject(kind handle.Kind, address int64) (int64, Status) {
	d := ltAt(kind, address)
	if address == 0 {
		return 0, 0
	}
	if d == nil {
		return 0, blasInvalid
	}
	var room [unsafe.Sizeof(lt.CublasLtMatmulDescOpaque_t{})]byte
	d = room[:copy(room[:len(room)-1], d)]
	for number, value := range d.all {
		driver.Notice(value) // the object may be older than the allocation that is at this address now
		if number == int(lt.CUBLASLT_MATMUL_DESC_EMULATION_DESCRIPTOR) {
			h, status := t.ltObject(firstLtKind+ltEmulation, int64(wire.Order.Uint64(value)))
			if wire.Order.PutUint64(value, uint64(h)); status != 0 {
				return 0, status
			}
		}
	}
	room[len(d)] = byte(t.release)
	key := room[:len(d)+1]
	o := t.lt.objects[string(key)]
	if o == nil {
		var status Status
		if o, status = t.makeLtObject(slices.Clone(d)); status != 0 {
			return 0, status
		}
		t.lt.objects[string(key)] = o
	}
	return int64(o.value()), 0
}

// ltCall does what the row of one of a descriptor's functions says.
func (t *Thread) ltCall(typ *ltType, action string, fill func(c *Call)) Status {
	c := t.begin(t.lt.library.Named("cublasLt" + typ.name + action))
	defer t.finish()
	fill(c)
	return t.forward(c)
}

func (t *Thread) makeLtObject(d ltDescriptor) (*Object, Status) {
	typ, h := d.typ(), new(int64)
	status := t.ltCall(typ, "Create", func(c *Call) {
		c.Args[0] = t.keep(unsafe.Pointer(h))
		for number, value := range d.all {
			if name := typ.attributes[number].argument; name != "" {
				copy(abi.BytesOf(&c.Args[c.Param(name).Word]), value)
			}
		}
	})
	o := objectOf(*h)
	for number, value := range d.all {
		a := &typ.attributes[number]
		if status != 0 || a.argument != "" || bytes.HasPrefix(abi.BytesOf(&a.initial), value) {
			continue
		}
		aligned := new(int64)
		copy(abi.BytesOf(aligned), value)
		status = t.ltCall(typ, "SetAttribute", func(c *Call) {
			copy(c.Args, []int64{*h, int64(number), t.keep(unsafe.Pointer(aligned)), int64(len(value))})
		})
		if number == typ.mode {
			o.Put("pointerMode", *aligned)
		}
	}
	if status != 0 && o != nil {
		t.destroyLtObject(o)
	}
	return o, status
}

func (t *Thread) destroyLtObject(o *Object) {
	_ = t.ltCall(ltTypeOf(o.Kind), "Destroy", func(c *Call) { c.Args[0] = int64(o.value()) }) // it cannot fail on the client
}

func (t *Thread) dropLtObjects() {
	for _, o := range t.lt.objects {
		t.destroyLtObject(o)
	}
	clear(t.lt.objects)
}

// isHostBeta allows for a beta that the library ignores, which may then point anywhere.
func isHostBeta(mode, beta int64) bool {
	switch lt.CublasLtPointerMode_t(mode) {
	case lt.CUBLASLT_POINTER_MODE_HOST, lt.CUBLASLT_POINTER_MODE_ALPHA_DEVICE_VECTOR_BETA_HOST:
		return true
	case lt.CUBLASLT_POINTER_MODE_ALPHA_DEVICE_VECTOR_BETA_ZERO:
		return beta != 0 && !onDevice(beta)
	}
	return false
}
