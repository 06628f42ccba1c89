package library

import (
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"

	"rcuda/client/driver"
	"rcuda/proto/abi"
	"rcuda/proto/abi/cu"
	"rcuda/proto/calls"
	"rcuda/proto/codec"
	"rcuda/proto/libcall"
)

// forward does what a function's row says: it checks the call, answers it from what the client knows if it can, sends it
// if a server needs it, and records what it does to its objects.
func (t *Thread) forward(c *Call) Status {
	if c.Refusal != "" {
		return t.refuse(c.Name, c.Refusal)
	}
	if status := c.findObjects(); status != 0 {
		return status
	}
	for _, check := range c.Checks {
		if c.Evaluate(check.Holds) == 0 {
			return check.Otherwise
		}
	}
	c.Derive(c.Args, c)
	switch {
	case c.subject == nil && (c.ends || c.Set || c.Get):
		return 0 // the row allows null
	case c.Get && c.subject.answer(c):
		return 0
	case c.Number == 0:
		return c.Library.Invalid
	}
	return c.Library.Status(t.carryOut(c))
}

func (c *Call) findObjects() Status {
	c.home, c.subject, c.creates, c.ends, c.changes, c.streams = nil, nil, false, false, false, false
	for i := range c.Params {
		p := &c.Params[i]
		c.ends, c.changes, c.streams = c.ends || p.Gone, c.changes || p.Changed, c.streams || p.Class == libcall.Stream
		if p.Uses != nil && p.Uses[0].Op == codec.NewHandle {
			c.subject, c.creates = newObject(c.Library.Type(p.Uses[0].Kind), c.Args[c.Release]), true
		}
		if p.Kind == 0 || p.Optional && c.Args[p.Word] == 0 {
			continue
		}
		o := objectOf(c.Args[p.Word])
		if o == nil || o.Kind != p.Kind {
			return c.Library.Type(p.Kind).Invalid
		}
		if c.home == nil && o.Context {
			c.home = o
		}
		if c.subject == nil || !c.creates && c.subject.Context && !o.Context {
			c.subject = o
		}
	}
	if c.subject != nil && c.home == nil {
		c.Args[c.Release] = c.subject.release
	}
	return 0
}

// findPlace settles where a call runs, if it needs a context.
func (t *Thread) findPlace(c *Call) (result cu.CUresult) {
	switch c.place = (driver.Place{}); {
	case c.home != nil:
		c.place = c.home.place
	case c.Work || c.streams || c.creates && c.subject.Context:
		if result = t.runtime.Bind(); result == 0 {
			c.place, result = t.driver.Here()
		}
	}
	return result
}

// findServer settles where a call runs that needs no context: on a server that has its descriptors, if one does.
func (t *Thread) findServer(c *Call) (result cu.CUresult) {
	for i := 0; c.place.Nowhere() && i < len(c.objects); i++ {
		if places := c.objects[i].whereabouts(); places != nil {
			c.place = places[0]
		}
	}
	if c.place.Nowhere() {
		c.place, result = t.driver.Anywhere()
	}
	return result
}

func (t *Thread) carryOut(c *Call) cu.CUresult {
	if result := t.findPlace(c); result != 0 {
		return result
	}
	if c.ends && c.subject == c.home && !c.place.Alive() {
		c.subject.forget()
		return 0
	}
	if c.creates && c.subject.Context { // cuBLAS reads some of them again for each handle
		if result := t.driver.PassVariables(c.place); result != 0 {
			return result
		}
	}
	if c.Work {
		if c.home != nil && c.home.takeTurn() {
			defer c.home.turn.Unlock()
		}
		if result := t.chooseStream(c); result != 0 {
			return result
		}
	}
	if c.Answer != 0 {
		c.Args[c.Answer] = int64(abi.Addr(&c.Result))
	}
	c.objects = c.objects[:0]
	body, result := c.encoder.Request(&c.Call, unsafe.Pointer(&c.Args[0]), (*outgoing)(c))
	switch {
	case result != 0:
	case c.Usual != 0 && c.Evaluate(c.Usual) == 0:
		_, result = t.ask(c, body)
	case c.Queued && !c.hasOutputs() && (c.Vet == nil || t.isVetted(c)):
		result = t.queue(c, body)
	case c.Cached || c.Get:
		result = t.askOnce(c, body)
	default:
		if _, result = t.ask(c, body); result == 0 && c.Vet != nil {
			answers.put(c.vetKey(), answer{})
		}
	}
	if result == 0 {
		c.takeEffect(body)
	}
	return result
}

// alone reports whether a call only makes, sets or ends one descriptor, which no server then needs to have.
func (c *Call) alone() bool {
	return c.place.Nowhere() && !c.changes && (c.creates && len(c.objects) == 0 || (c.Set || c.ends) && len(c.objects) == 1)
}

func (t *Thread) queue(c *Call, body []byte) cu.CUresult {
	if !c.alone() {
		_, result := t.deliver(c, body, false)
		return result
	}
	for _, place := range c.subject.whereabouts() {
		if _, result := t.send(place, c.Function, body, false); result != 0 && !c.ends {
			return result
		}
	}
	return 0
}

// ask makes a blocking call and stores its outputs. The reply is valid until the thread's next call.
func (t *Thread) ask(c *Call, body []byte) ([]byte, cu.CUresult) {
	reply, result := t.deliver(c, body, true)
	if c.answered = false; result == 0 || len(reply) > 0 {
		if c.encoder.Reply(reply, (*incoming)(c)) != nil {
			return nil, c.place.Fail(c.Name)
		}
	}
	return reply, result
}

// deliver sends a call behind the descriptors that its server lacks.
func (t *Thread) deliver(c *Call, body []byte, blocking bool) ([]byte, cu.CUresult) {
	if result := t.findServer(c); result != 0 {
		return nil, result
	}
	for _, o := range c.objects {
		if result := t.bring(o, c.place); result != 0 {
			return nil, result
		}
	}
	reply, result := t.send(c.place, c.Function, body, blocking)
	if result != 0 || c.subject == nil || c.subject.Context {
		return reply, result
	}
	if c.creates {
		c.subject.places = []driver.Place{c.place.Server()}
	} else if c.Set || c.ends {
		for _, place := range c.subject.whereabouts() {
			if place != c.place.Server() && len(c.objects) == 1 {
				reply = slices.Clone(reply)
				_, _ = t.send(place, c.Function, body, false) // a failure comes late
			}
		}
	}
	return reply, 0
}

// loaded holds, for each server, whether it has been seen to have each release of each library.
var loaded sync.Map

type releases = [len(calls.Libraries)][2]atomic.Bool

// send puts one request on the wire. The first to each library blocks, so that a server that lacks it says so at once.
func (t *Thread) send(place driver.Place, f *libcall.Function, body []byte, blocking bool) ([]byte, cu.CUresult) {
	known, ok := loaded.Load(place.Server())
	if !ok {
		known, _ = loaded.LoadOrStore(place.Server(), new(releases))
	}
	has := &known.(*releases)[f.Library.Index][body[8*f.Release]]
	if !has.Load() {
		if result := t.driver.PassVariables(place); result != 0 {
			return nil, result
		}
	}
	reply, result := t.driver.CallLibrary(place, f, body, blocking || !has.Load())
	if result == 0 && !has.Load() {
		has.Store(true)
	}
	return reply, result
}

// chooseStream finds the stream of a call that is work.
func (t *Thread) chooseStream(c *Call) cu.CUresult {
	for i := 0; c.streams && i < len(c.Params); i++ {
		if p := &c.Params[i]; p.Class == libcall.Stream {
			c.Args[c.WorkStream] = c.Args[p.Word]
		}
	}
	if c.streams || c.home == nil {
		return 0
	}
	stream, result := t.currentStream(c.home)
	c.Args[c.WorkStream] = int64(stream)
	return result
}
