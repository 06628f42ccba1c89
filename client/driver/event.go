package driver

import (
	"cmp"
	"sync"
	"sync/atomic"

	"rcuda/proto/abi/cu"
	"rcuda/proto/handle"
)

// eventState is what the client knows of an event's latest record.
type eventState struct {
	capture atomic.Pointer[capture] // that it was recorded in, which a stream that waits for it joins
	unseen  atomic.Bool             // it can be recorded without a call that says so, as by a graph

	mu     sync.Mutex
	stream *stream // nil if only the server can tell whether it has happened
	epoch  uint64  // of the work ahead of it in the stream (idle.go)
}

func eventOf(event cu.CUevent) *eventState {
	if e, _ := stateOf[eventState](handle.Event, event); e != nil {
		return e
	}
	return keep(handle.Event, event, new(eventState))
}

// hasHappened reports whether the event is behind nothing but uploads and work that is known to be done.
func hasHappened(event cu.CUevent) bool {
	e, _ := stateOf[eventState](handle.Event, event)
	if e == nil || e.unseen.Load() || world.blocking {
		return false
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.stream != nil && e.epoch <= e.stream.doneUpTo() && e.stream.context.device.server.captures.Load() == 0
}

func (t *Thread) CuEventSynchronize(event cu.CUevent) cu.CUresult {
	if hasHappened(event) {
		return t.as(queued).CuEventSynchronize(event)
	}
	return t.remote.CuEventSynchronize(event)
}

func (t *Thread) CuEventQuery(event cu.CUevent) cu.CUresult {
	if hasHappened(event) {
		return t.as(queued).CuEventSynchronize(event)
	}
	return t.remote.CuEventQuery(event)
}

func (t *Thread) CuEventCreate(event *cu.CUevent, flags uint32) cu.CUresult {
	const known = cu.CU_EVENT_BLOCKING_SYNC | cu.CU_EVENT_DISABLE_TIMING | cu.CU_EVENT_INTERPROCESS
	f := cu.CUevent_flags(flags)
	c, result := t.context()
	timedAndShared := f&(cu.CU_EVENT_INTERPROCESS|cu.CU_EVENT_DISABLE_TIMING) == cu.CU_EVENT_INTERPROCESS
	if result = cmp.Or(result, invalidIf(f&^known != 0 || timedAndShared)); result != 0 {
		return result
	}
	return t.within(c.home()).CuEventCreate(event, flags)
}

func (t *Thread) CuEventRecord(event cu.CUevent, h cu.CUstream) cu.CUresult {
	return t.CuEventRecordWithFlags(event, h, 0)
}

func (t *Thread) CuEventRecordWithFlags(event cu.CUevent, h cu.CUstream, flags uint32) cu.CUresult {
	s, result := t.workStream(h)
	if result != 0 {
		return result
	}
	if result := recordableIn(s.context, event); result != 0 {
		return result
	}
	r := t.within(s.context)
	if flags != 0 {
		r = r.as(blocking) // whether they are allowed depends on capture
		eventOf(event).unseen.Store(true)
	}
	result = r.CuEventRecordWithFlags(event, s.handle, flags)
	if result == 0 && flags == 0 {
		s.recorded(event)
	}
	return result
}

func recordableIn(c *context, event cu.CUevent) cu.CUresult {
	e, result := find(handle.Event, event)
	if result != 0 || e.context.home() != c.home() {
		return cmp.Or(result, cu.CUDA_ERROR_INVALID_HANDLE)
	}
	return 0
}

// recorded notes what an event has been put behind.
func (s *stream) recorded(event cu.CUevent) {
	e := eventOf(event)
	e.capture.Store(s.capture.Load())
	e.mu.Lock()
	defer e.mu.Unlock()
	// The record has itself counted as work, unless the stream was idle.
	if e.stream, e.epoch = s, s.work.last.Load(); s.capturing() {
		e.stream = nil
	}
}

// waitIn calls send to make work in c wait for an event. Servers do not talk to each other, so if the event is another's,
// the program waits in the work's place.
func (t *Thread) waitIn(c *context, event cu.CUevent, send func(remote) cu.CUresult) cu.CUresult {
	e, result := find(handle.Event, event)
	switch {
	case result != 0:
		return result
	case e.server != c.device.server:
		return t.CuEventSynchronize(event)
	}
	return send(t.within(c))
}

func (t *Thread) CuCtxRecordEvent(ctx cu.CUcontext, event cu.CUevent) cu.CUresult {
	c, result := t.contextOrCurrent(ctx)
	if result == 0 {
		result = recordableIn(c, event)
	}
	if result != 0 {
		return result
	}
	return t.within(c).CuCtxRecordEvent(c.handle, event)
}

func (t *Thread) CuCtxWaitEvent(ctx cu.CUcontext, event cu.CUevent) cu.CUresult {
	c, result := t.contextOrCurrent(ctx)
	if result != 0 {
		return result
	}
	return t.waitIn(c, event, func(r remote) cu.CUresult { return r.CuCtxWaitEvent(c.handle, event) })
}

func (t *Thread) CuEventElapsedTime_v2(milliseconds *float32, start, end cu.CUevent) cu.CUresult {
	return t.CuEventElapsedTime(milliseconds, start, end)
}
