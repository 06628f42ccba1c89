package library

import (
	"slices"
	"sync"
	"sync/atomic"

	"rcuda/client/driver"
	"rcuda/proto/abi"
	"rcuda/proto/abi/cu"
	"rcuda/proto/handle"
	"rcuda/proto/libcall"
	"rcuda/proto/wire"
)

// Object is a library's handle, plan or descriptor. Its recipe is the requests that would make it again: that is how a
// descriptor reaches a server, and how any object could be rebuilt on another.
type Object struct {
	*libcall.ObjectType
	Extra any // for hand-written code

	id      handle.ID
	release int64
	place   driver.Place // of a context object

	turn sync.Mutex // see takeTurn

	mu      sync.Mutex
	recipe  []step
	fields  []field
	places  []driver.Place // the servers that have a descriptor; never changed in place
	partial []driver.Place // those of them that have refused a step
	altered uint64         // a digest of what the library has done to it, which no recipe repeats
	rooted  bool           // it refers to other objects or has been altered, so it stays on its server
	unknown bool           // a field that is not in fields may not have its default
	stream  cu.CUstream    // as the program set it,
	bound   cu.CUstream    // and as the server has it
}

// step is a request that created or set an object.
type step struct {
	function *libcall.Function
	key      int64
	body     []byte
	digest   uint64
}

var objects = struct {
	sync.RWMutex
	byHandle map[uint64]*Object // by the program's value
	numbers  handle.Table[struct{}]
	small    atomic.Uint32
}{byHandle: map[uint64]*Object{}}

// The serial number of an integer handle is all that the program sees of it.
const serialShift, smallMask = 4, 1<<31 - 1

func newObject(t *libcall.ObjectType, release int64) *Object {
	o := &Object{ObjectType: t, release: release, id: objects.numbers.Mint(t.Kind, 0)}
	for taken := t.Small; taken; taken = o.value() == 0 || objectOf(o.value()) != nil {
		o.id = handle.ID(t.Kind)<<56 | handle.ID(objects.small.Add(1)&smallMask)<<serialShift
	}
	return o
}

// value is the program's handle for the object.
func (o *Object) value() uint64 {
	if o.Small {
		return uint64(o.id) >> serialShift & smallMask
	}
	return uint64(o.id)
}

// objectOf returns the object behind a handle of the program's, or nil.
func objectOf[H ~uintptr | ~uint64 | ~int64 | ~int32](h H) *Object {
	objects.RLock()
	defer objects.RUnlock()
	return objects.byHandle[uint64(h)]
}

func (o *Object) forget() {
	objects.Lock()
	defer objects.Unlock()
	delete(objects.byHandle, o.value())
}

func (o *Object) whereabouts() []driver.Place {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.places
}

// takeEffect records what a call that has succeeded did to its objects.
func (c *Call) takeEffect(body []byte) {
	if c.ends {
		c.subject.forget()
		return
	}
	if !c.creates && !c.Set && !c.changes {
		return
	}
	digest := c.digest()
	for i := 0; c.changes && i < len(c.Params); i++ {
		if p := &c.Params[i]; p.Changed {
			c.alterAll(p, digest)
		}
	}
	o := c.subject
	if c.creates || c.Set {
		o.record(c, body, digest)
	}
	if c.creates {
		o.place = c.place
		objects.Lock()
		objects.byHandle[o.value()] = o
		objects.Unlock()
		if slot := c.encoder.Created[0].Slot; o.Small {
			*abi.At[uint32](abi.Addr(slot)) = uint32(o.value())
		} else {
			*slot = o.value()
		}
	}
}

var alterations atomic.Uint64

func (c *Call) alterAll(p *libcall.Param, digest uint64) {
	if !c.Cached {
		digest = alterations.Add(1) // the outcome may depend on the device's memory
	}
	handles := abi.BytesOf(&c.Args[p.Word])
	if p.Kind == 0 {
		use, memory := c.memory(p)
		if handles = memory; use == nil || use.Kind == 0 {
			return
		}
	}
	for ; len(handles) > 0; handles = handles[8:] {
		if o := objectOf(wire.Order.Uint64(handles)); o != nil {
			digest = mix(digest, uint64(p.Word))
			o.alter(p.Forgets, digest)
		}
	}
}

func (o *Object) alter(names []string, digest uint64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.altered, o.rooted, o.unknown = mix(o.altered, digest), true, o.unknown || names == nil
	for i := range o.fields {
		f := &o.fields[i]
		f.stale = f.stale || names == nil || slices.Contains(names, f.name)
	}
	for _, name := range names {
		if o.field(name, 0) == nil {
			o.fields = append(o.fields, field{name: name, stale: true})
		}
	}
}

func (o *Object) record(c *Call, body []byte, digest uint64) {
	s := step{function: c.Function, digest: digest}
	if c.Key != 0 {
		s.key = c.Evaluate(c.Key)
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if c.Resets {
		o.recipe, o.fields, o.altered = o.recipe[:1], o.fields[:0], 0
	}
	if i := slices.IndexFunc(o.recipe, func(old step) bool { return old.function == s.function && old.key == s.key }); i >= 0 {
		s.body = o.recipe[i].body[:0]
		o.recipe = slices.Delete(o.recipe, i, i+1)
	}
	s.body = append(s.body, body...)
	o.recipe = append(o.recipe, s)
	o.rooted = o.rooted || slices.ContainsFunc(c.objects, func(other *Object) bool { return other != o })
	for i := range c.Params {
		p := &c.Params[i]
		if use, memory := c.memory(p); use != nil {
			o.put(p.Field, s.key, memory, false)
		} else if p.Uses == nil || p.Uses[0].When != 0 {
			o.put(p.Field, s.key, abi.BytesOf(&c.Args[p.Word]), true)
		} else if old := o.field(p.Field, s.key); old != nil {
			old.stale = true
		}
		if p.Class == libcall.Stream {
			o.stream, o.bound = cu.CUstream(c.Args[p.Word]), cu.CUstream(wire.Order.Uint64(body[8*p.Word:]))
		}
	}
}

// bring makes sure that the server of a place has an object.
func (t *Thread) bring(o *Object, to driver.Place) cu.CUresult {
	server := to.Server()
	if o.Context {
		if o.place.Server() != server {
			return cu.CUDA_ERROR_INVALID_HANDLE
		}
		return 0
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	made := slices.Contains(o.places, server)
	switch {
	case made && !slices.Contains(o.partial, server):
		return 0
	case !made && o.rooted && o.places != nil:
		return driver.Refuse("using a library's descriptor on two servers", "this one holds state that only the first has")
	case !made:
		if _, result := t.send(to, o.recipe[0].function, o.recipe[0].body, false); result != 0 {
			return result
		}
		o.places = append(slices.Clip(o.places), server)
	}
	o.partial = slices.DeleteFunc(o.partial, func(p driver.Place) bool { return p == server })
	for _, s := range o.recipe[1:] {
		if _, result := t.send(to, s.function, s.body, false); result != 0 {
			o.partial = append(o.partial, server)
			return result
		}
	}
	return 0
}

// takeTurn reports whether it has locked turn, which keeps another thread from putting its own default stream in the
// object between this thread's doing so and its work.
func (o *Object) takeTurn() bool {
	o.mu.Lock()
	perThread := o.stream == cu.CU_STREAM_PER_THREAD
	o.mu.Unlock()
	if perThread {
		o.turn.Lock()
	}
	return perThread
}

// currentStream returns a context object's stream. The per-thread default stream is another one for each thread, so the
// server may have to hear of it again. Setting a stream can undo other settings, so those that came later are repeated too.
func (t *Thread) currentStream(o *Object) (cu.CUstream, cu.CUresult) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.stream != cu.CU_STREAM_PER_THREAD {
		return o.stream, 0
	}
	own, result := t.driver.StreamAt(o.place, o.stream)
	repeating := false
	for i := 1; result == 0 && own != o.bound && i < len(o.recipe); i++ {
		s := &o.recipe[i]
		if at := slices.IndexFunc(s.function.Params, func(p libcall.Param) bool { return p.Class == libcall.Stream }); at >= 0 {
			wire.Order.PutUint64(s.body[8*s.function.Params[at].Word:], uint64(own))
			repeating = true
		}
		if repeating && s.function.Queued {
			_, result = t.send(o.place, s.function, s.body, false)
		}
	}
	if result == 0 {
		o.bound = own
	}
	return own, result
}
