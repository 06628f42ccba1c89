package driver

import (
	"cmp"
	"sync/atomic"

	"rcuda/proto/abi/cu"
	"rcuda/proto/handle"
)

// object is what the client knows of a handle.
type object struct {
	server  *server  // nil for an object that exists only here, such as a library
	context *context // in which it was made, if there was one
	state   atomic.Value

	launched atomic.Bool // of an executable graph
}

var objects handle.Table[*object]

// cleaner is a state that has something to release when its handle goes.
type cleaner interface{ clean() }

// find returns the object behind a handle from the program.
func find[H ~uintptr | ~uint64](kind handle.Kind, h H) (*object, cu.CUresult) {
	if o, ok := objects.Get(kind, handle.ID(h)); ok {
		return o, 0
	}
	return nil, cmp.Or(initialised(), kind.Invalid())
}

// stateOf returns what hand-written code keeps with a handle, which is nil if it has kept nothing yet.
func stateOf[T any, H ~uintptr | ~uint64](kind handle.Kind, h H) (*T, cu.CUresult) {
	o, result := find(kind, h)
	if result != 0 {
		return nil, result
	}
	state, _ := o.state.Load().(*T)
	return state, 0
}

// keep stores state with a handle, unless another thread has been first, and returns what is stored.
func keep[T any, H ~uintptr | ~uint64](kind handle.Kind, h H, state *T) *T {
	if o, ok := objects.Get(kind, handle.ID(h)); ok && !o.state.CompareAndSwap(nil, state) {
		return o.state.Load().(*T)
	}
	return state
}

// addLocal makes a handle for an object that no server knows by it.
func addLocal(kind handle.Kind, owner handle.ID, state any) handle.ID {
	o, id := new(object), objects.Mint(kind, 0)
	o.state.Store(state)
	objects.Add(id, owner, o)
	return id
}

func drop(id handle.ID) {
	for _, o := range objects.Remove(id) {
		if c, ok := o.state.Load().(cleaner); ok {
			c.clean()
		}
	}
}
