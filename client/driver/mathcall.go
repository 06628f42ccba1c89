package driver

import (
	"fmt"
	"unsafe"

	"rcuda/proto/abi"
	"rcuda/proto/abi/cu"
	"rcuda/proto/calls"
	"rcuda/proto/codec"
	"rcuda/proto/handle"
	"rcuda/proto/libcall"
	"rcuda/proto/wire"
)

// What package library needs of the driver: it encodes its own calls, and they join the queue here.

// Place is where a math library's call runs: one life of a context, or just a server.
type Place struct {
	server  *server
	context *context
	life    handle.ID
}

// Nowhere reports whether p is the zero Place.
func (p Place) Nowhere() bool { return p.server == nil }

// Server is the place without its context.
func (p Place) Server() Place { return Place{server: p.server} }

// Alive reports false once the context has been destroyed or reset, or the server lost.
func (p Place) Alive() bool { return p.context.onWire() == p.life && !p.server.link.Lost() }

// Card tells places apart as far as a library's answers may differ between them.
func (p Place) Card() uint64 {
	switch {
	case p.context == nil:
		return uint64(uintptr(unsafe.Pointer(p.server)))
	case p.context.green() != nil:
		return uint64(p.life) // it has a part of the device
	}
	return uint64(p.context.device.ordinal) + 1
}

// Fail gives up a server that has sent a malformed reply.
func (p Place) Fail(call string) cu.CUresult {
	return linkResult(p.server.link.Fail(fmt.Errorf("%s: %w", call, codec.ErrMalformed)))
}

// Here is the current context.
func (t *Thread) Here() (Place, cu.CUresult) {
	c, l, result := t.alive()
	if result != 0 {
		return Place{}, result
	}
	return Place{c.device.server, c, l.id}, 0
}

// Anywhere is the current context, or a server if there is none.
func (t *Thread) Anywhere() (Place, cu.CUresult) {
	if result := t.CuInit(0); result != 0 {
		return Place{}, result
	}
	if p, result := t.Here(); result == 0 {
		return p, 0
	}
	return Place{server: t.defaultServer()}, 0
}

// OnDevice reports whether only a device can reach an address.
func OnDevice(address uint64) bool {
	return address>>32 != 0 && address>>47 == 0 && !regionAt(address).onHost()
}

// Notice hears of an address that later work may use, and shares the page-locked memory that it is in.
func Notice(address []byte) { notice(address) }

// visit makes a place's context current until leave.
func (t *Thread) visit(p Place) { t.contexts = append(t.contexts, p.context) }
func (t *Thread) leave()        { t.contexts = t.contexts[:len(t.contexts)-1] }

// StreamAt returns the server's handle for a stream of the program's. The default streams are those of the place.
func (t *Thread) StreamAt(p Place, h cu.CUstream) (cu.CUstream, cu.CUresult) {
	if h <= cu.CU_STREAM_LEGACY {
		return 0, 0
	}
	t.visit(p)
	defer t.leave()
	s, result := t.stream(h)
	switch {
	case result != 0:
		return 0, result
	case s.context.device.server != p.server:
		return 0, cu.CUDA_ERROR_INVALID_HANDLE
	}
	return s.handle, 0
}

// PassVariables gives a server those of the libraries' environment variables that the program has set.
func (t *Thread) PassVariables(p Place) cu.CUresult {
	for _, name := range libcall.Variables {
		value, set := lookupEnv(name)
		if len(value) > libcall.MaxVariable {
			return Refuse("this value of "+name, fmt.Sprintf("it is longer than %d bytes", libcall.MaxVariable))
		}
		if !set {
			continue
		}
		if result := t.on(p.server).rcSetVariable(abi.CString(name), abi.CString(value)); result != 0 {
			return result
		}
	}
	return 0
}

// libraryScratch lets a thread pass on a request without allocating.
type libraryScratch struct {
	call   codec.Call
	stream [1]codec.Site
}

// CallLibrary sends a request. The reply is valid until the thread's next call.
func (t *Thread) CallLibrary(p Place, f *libcall.Function, body []byte, wait bool) (reply []byte, result cu.CUresult) {
	r, shape := t.on(p.server).as(asListed), codec.Shape{Size: uint32(len(body))}
	if p.context != nil {
		if p.context.onWire() != p.life {
			return nil, cu.CUDA_ERROR_CONTEXT_IS_DESTROYED
		}
		r = r.within(p.context)
		t.visit(p)
		defer t.leave()
	}
	notice(body)
	if f.Work {
		s, result := t.workStream(cu.CUstream(wire.Order.Uint64(body[8*f.WorkStream:])))
		if result == 0 {
			result = t.beforeWork(s)
		}
		if result != 0 {
			return nil, result
		}
		if wait {
			s.working() // so that what it writes to shared memory comes back with the reply
		}
		defer s.working()
		t.library.stream[0] = codec.Site{Offset: uint32(8 * f.WorkStream), Op: codec.Handle, Kind: handle.Stream}
		shape.Sites = t.library.stream[:]
	}
	t.library.call = codec.Call{Number: f.Number, Name: f.Name, Queued: !wait, Waits: f.Waits || wait && f.Work, Library: true, Args: shape}
	result = r.forward(&t.library.call, unsafe.Pointer(&body[0]))
	if _, own := libcall.StatusIn(result); own && wait {
		reply = t.exchanges[t.depth].inbox.Body
	}
	return reply, result
}

// lateResult gives the driver's nearest error to the failure of a queued call, and that failure's own name.
func lateResult(number uint16, result cu.CUresult) (cu.CUresult, string) {
	f := calls.InLibrary(number)
	status, own := libcall.StatusIn(result)
	if f == nil || !own {
		return result, result.String()
	}
	if name := f.Library.StatusName(status); name != "" {
		return f.Library.Result(status), name
	}
	return f.Library.Result(status), fmt.Sprint("status ", status)
}
