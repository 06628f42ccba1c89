// Package driver is the CUDA driver API on the client. Thread has a method for each function, under NVIDIA's name.
//
// A function that needs nothing but its line in the call table is a generated method of remote, which Thread embeds
// (forward.go). A hand-written method of the same name comes first: it answers from what the client knows, or checks the
// arguments of a call that will not wait for the server's verdict, or builds the call out of others.
package driver

import (
	"cmp"
	"sync/atomic"

	"rcuda/proto/abi/cu"
	"rcuda/proto/monitor"
)

// Thread is the driver API as one of the program's threads sees it. Only that thread may use it.
type Thread struct {
	remote
	contexts    []*context // the stack; the last is current
	streams     map[*context]*stream
	perThread   bool
	meter       *Meter
	captureMode cu.CUstreamCaptureMode

	exchanges []*exchange // one for each level of calls within calls
	depth     int
	wasLate   bool // see insist
	sharing   bool // see meanwhile
	launch    launchScratch
	library   libraryScratch
	download  flatReceiver
}

var liveThreads atomic.Int32

// NewThread starts a thread with no current context.
func NewThread() *Thread {
	monitor.Allow(int(liveThreads.Add(1)))
	return newThread()
}

// newThread is for work that the program did not ask for.
func newThread() *Thread {
	t := &Thread{meter: background}
	t.thread = t
	return t
}

// Enter begins a call from the program. With perThread, stream 0 is the thread's own default stream.
func (t *Thread) Enter(m *Meter, perThread bool) {
	t.meter, t.perThread = m, perThread
	m.Calls.Add(1)
}

// Exit releases what a thread that is ending holds.
func (t *Thread) Exit() {
	for _, s := range t.streams {
		_ = t.CuStreamDestroy_v2(s.handle) // its context may have gone first
	}
	liveThreads.Add(-1)
}

// Fault returns the sticky error of the current context, as far as the client has heard of one.
func (t *Thread) Fault() cu.CUresult {
	if c := t.current(); c != nil {
		return c.failure()
	}
	return 0
}

func (t *Thread) current() *context {
	if len(t.contexts) == 0 {
		return nil
	}
	return t.contexts[len(t.contexts)-1]
}

// defaultServer is for what is made on a server, but in no context and on no device.
func (t *Thread) defaultServer() *server {
	if c := t.current(); c != nil {
		return c.device.server
	}
	return world.devices[0].server
}

// context returns the current context, if work can be done in it.
func (t *Thread) context() (*context, cu.CUresult) {
	c := t.current()
	if c == nil {
		return nil, cmp.Or(initialised(), cu.CUDA_ERROR_INVALID_CONTEXT)
	}
	return c, c.usable()
}

// give stores the answer of a local query, unless the query failed.
func give[T any](p *T, value T, result cu.CUresult) cu.CUresult {
	if result == 0 && p == nil {
		return cu.CUDA_ERROR_INVALID_VALUE
	}
	if result == 0 {
		*p = value
	}
	return result
}

// invalidIf is CUDA_ERROR_INVALID_VALUE if bad.
func invalidIf(bad bool) cu.CUresult {
	if bad {
		return cu.CUDA_ERROR_INVALID_VALUE
	}
	return 0
}
