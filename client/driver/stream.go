package driver

import (
	"cmp"
	"sync/atomic"

	"rcuda/proto/abi/cu"
	"rcuda/proto/handle"
)

type stream struct {
	handle   cu.CUstream // CU_STREAM_LEGACY for a context's default stream
	context  *context
	flags    uint32
	priority int32
	altered  atomic.Bool // its attributes have been set, and the priority is one of them
	capture  atomic.Pointer[capture]
	frontier atomic.Pointer[frontier]
	work     backlog
	legacy   backlog // of the legacy stream's work that its uploads have been put behind, if it meets that stream
}

// stream resolves a handle from the program, which may be one of the default streams.
func (t *Thread) stream(h cu.CUstream) (*stream, cu.CUresult) {
	if h > cu.CU_STREAM_PER_THREAD {
		s, result := stateOf[stream](handle.Stream, h)
		if s != nil {
			return s, 0
		}
		if _, left := greenStreams.Load(h); left {
			return nil, cu.CUDA_ERROR_CONTEXT_IS_DESTROYED
		}
		return nil, cmp.Or(result, cu.CUDA_ERROR_INVALID_HANDLE)
	}
	c, result := t.context()
	switch {
	case result != 0:
		return nil, result
	case h == cu.CU_STREAM_LEGACY || h == 0 && !t.perThread:
		return &c.legacy, 0
	}
	// A per-thread default stream behaves as any blocking stream does, so that is what the server gets.
	if s := t.streams[c]; s != nil {
		if _, result := find(handle.Stream, s.handle); result == 0 {
			return s, 0
		}
	}
	var created cu.CUstream
	if result := t.CuStreamCreate(&created, 0); result != 0 {
		return nil, result
	}
	if t.streams == nil {
		t.streams = map[*context]*stream{}
	}
	t.streams[c], result = t.stream(created)
	return t.streams[c], result
}

// workStream is stream for a call that puts work in it.
func (t *Thread) workStream(h cu.CUstream) (*stream, cu.CUresult) {
	s, result := t.stream(h)
	if result != 0 {
		return nil, result
	}
	return s, s.context.failure()
}

func (t *Thread) synchronize(s *stream) cu.CUresult {
	if !s.isIdle() {
		return t.within(s.context).CuStreamSynchronize(s.handle)
	}
	before := s.context.device.server.progress.clock.Load()
	result := t.within(s.context).as(queued).CuStreamSynchronize(s.handle)
	if result == 0 {
		t.completed(s.context, s, before)
	}
	return result
}

func (t *Thread) CuStreamSynchronize(h cu.CUstream) cu.CUresult {
	s, result := t.workStream(h)
	if result != 0 {
		return result
	}
	return t.synchronize(s)
}

func (t *Thread) CuStreamQuery(h cu.CUstream) cu.CUresult {
	if s, result := t.workStream(h); result == 0 && s.isIdle() {
		return t.synchronize(s)
	}
	return t.remote.CuStreamQuery(h)
}

func (t *Thread) CuStreamCreate(h *cu.CUstream, flags uint32) cu.CUresult {
	return t.CuStreamCreateWithPriority(h, flags, 0)
}

func (t *Thread) CuStreamCreateWithPriority(h *cu.CUstream, flags uint32, priority int32) cu.CUresult {
	c, l, result := t.alive()
	if result = cmp.Or(result, invalidIf(flags&^uint32(cu.CU_STREAM_NON_BLOCKING) != 0)); result != 0 {
		return result
	}
	priority = min(max(priority, l.priorities[1]), l.priorities[0])
	if result = t.remote.CuStreamCreateWithPriority(h, flags, priority); result == 0 {
		c.keepStream(*h, flags, priority)
	}
	return result
}

func (c *context) keepStream(h cu.CUstream, flags uint32, priority int32) {
	keep(handle.Stream, h, &stream{handle: h, context: c, flags: flags, priority: priority})
	if c.green() != nil {
		greenStreams.Store(h, nil)
	}
}

func (t *Thread) CuStreamDestroy_v2(h cu.CUstream) cu.CUresult {
	if h <= cu.CU_STREAM_PER_THREAD {
		return cmp.Or(initialised(), cu.CUDA_ERROR_INVALID_HANDLE)
	}
	result := t.remote.CuStreamDestroy_v2(h)
	if result == 0 {
		greenStreams.Delete(h)
		if captures.count.Load() > 0 {
			t.finishCaptures(func(c *capture) bool { return c.origin.handle == h })
		}
	}
	return result
}

func (t *Thread) CuStreamSetAttribute(h cu.CUstream, attribute cu.CUlaunchAttributeID, value *cu.CUlaunchAttributeValue) cu.CUresult {
	s, result := t.stream(h)
	if result != 0 {
		return result
	}
	if attribute == cu.CU_LAUNCH_ATTRIBUTE_PRIORITY {
		s.altered.Store(true)
	}
	return t.within(s.context).CuStreamSetAttribute(s.handle, attribute, value)
}

func (t *Thread) CuStreamCopyAttributes(dst, src cu.CUstream) cu.CUresult {
	to, toResult := t.stream(dst)
	from, fromResult := t.stream(src)
	if result := cmp.Or(toResult, fromResult); result != 0 || to.context.home() != from.context.home() {
		return cmp.Or(result, cu.CUDA_ERROR_INVALID_VALUE)
	}
	to.altered.Store(true)
	return t.within(to.context).CuStreamCopyAttributes(to.handle, from.handle)
}

func (t *Thread) CuStreamWaitEvent(h cu.CUstream, event cu.CUevent, flags uint32) cu.CUresult {
	s, result := t.workStream(h)
	if result != 0 {
		return result
	}
	e, result := find(handle.Event, event)
	if result = cmp.Or(result, invalidIf(flags&^uint32(cu.CU_EVENT_WAIT_EXTERNAL) != 0)); result != 0 {
		return result
	}
	if e.server != s.context.device.server && s.capturing() {
		return Refuse("capturing a wait for another server's event", "a graph runs on one server")
	}
	result = t.waitIn(s.context, event, func(r remote) cu.CUresult {
		if flags != 0 {
			r = r.as(blocking) // whether they are allowed depends on capture
		}
		return r.CuStreamWaitEvent(s.handle, event, flags)
	})
	if recorded, ok := e.state.Load().(*eventState); ok && result == 0 && !s.capturing() {
		s.capture.Store(recorded.capture.Load())
	}
	return result
}

// askStream answers a question about a stream.
func askStream[T any](t *Thread, p *T, h cu.CUstream, answer func(*stream) T) cu.CUresult {
	s, result := t.stream(h)
	if result != 0 {
		return result
	}
	return give(p, answer(s), 0)
}

func (t *Thread) CuStreamGetFlags(h cu.CUstream, flags *uint32) cu.CUresult {
	return askStream(t, flags, h, func(s *stream) uint32 { return s.flags })
}

func (t *Thread) CuStreamGetPriority(h cu.CUstream, priority *int32) cu.CUresult {
	if s, _ := t.stream(h); s != nil && s.altered.Load() {
		return t.within(s.context).CuStreamGetPriority(s.handle, priority)
	}
	return askStream(t, priority, h, func(s *stream) int32 { return s.priority })
}

func (t *Thread) CuStreamGetId(h cu.CUstream, id *uint64) cu.CUresult {
	return askStream(t, id, h, func(s *stream) uint64 {
		if s.handle == cu.CU_STREAM_LEGACY {
			return uint64(s.context.onWire())
		}
		return uint64(s.handle)
	})
}

func (t *Thread) CuStreamGetDevice(h cu.CUstream, dev *cu.CUdevice) cu.CUresult {
	return askStream(t, dev, h, func(s *stream) cu.CUdevice { return s.context.device.ordinal })
}

func (t *Thread) CuStreamGetCtx(h cu.CUstream, ctx *cu.CUcontext) cu.CUresult {
	return askStream(t, ctx, h, func(s *stream) cu.CUcontext { return s.context.handle })
}

func (t *Thread) CuStreamGetCtx_v2(h cu.CUstream, ctx *cu.CUcontext, green *cu.CUgreenCtx) cu.CUresult {
	if h == cu.CU_STREAM_PER_THREAD && t.current().green() != nil {
		return cu.CUDA_ERROR_INVALID_HANDLE
	}
	result := askStream(t, ctx, h, func(s *stream) cu.CUcontext { return s.context.home().handle })
	if result == 0 && green != nil {
		return t.CuStreamGetGreenCtx(h, green)
	}
	return result
}
