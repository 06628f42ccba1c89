package driver

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"

	"rcuda/proto/abi"
	"rcuda/proto/abi/cu"
	"rcuda/proto/handle"
)

// capture is a stream capture in progress. The server's driver does the capturing; the client follows which streams are
// in it, because their copies and host functions must be made in a way that can be repeated.
type capture struct {
	origin *stream
	thread *Thread
	mode   cu.CUstreamCaptureMode
	ended  atomic.Bool
}

var captures struct {
	sync.Mutex
	active []*capture
	count  atomic.Int32
	putOff []*region // freed during a capture, when waiting for the device would break it
}

func (s *stream) capturing() bool {
	c := s.capture.Load()
	return c != nil && !c.ended.Load()
}

func (t *Thread) begin(h cu.CUstream, mode cu.CUstreamCaptureMode, send func(r remote, h cu.CUstream) cu.CUresult) cu.CUresult {
	s, result := t.workStream(h)
	if result = cmp.Or(result, invalidIf(mode > cu.CU_STREAM_CAPTURE_MODE_RELAXED)); result == 0 {
		result = send(t.within(s.context), s.handle)
	}
	if result != 0 {
		return result
	}
	c := &capture{origin: s, thread: t, mode: mode}
	s.capture.Store(c)
	s.context.device.server.captures.Add(1)
	captures.Lock()
	defer captures.Unlock()
	captures.active = append(captures.active, c)
	captures.count.Add(1)
	return 0
}

// endCaptures forgets the captures that match, and returns the memory that can be freed now.
func endCaptures(match func(*capture) bool) (free []*region) {
	captures.Lock()
	defer captures.Unlock()
	captures.active = slices.DeleteFunc(captures.active, func(c *capture) bool {
		if match(c) {
			c.ended.Store(true)
			c.origin.context.device.server.captures.Add(-1)
			captures.count.Add(-1)
		}
		return c.ended.Load()
	})
	if len(captures.active) == 0 {
		free, captures.putOff = captures.putOff, nil
	}
	return free
}

func (t *Thread) finishCaptures(match func(*capture) bool) {
	for _, r := range endCaptures(match) {
		_ = t.free(r) // the call that freed it has returned
	}
}

func putOffWhileCapturing(r *region) bool {
	captures.Lock()
	defer captures.Unlock()
	if r.device.server.captures.Load() == 0 {
		return false
	}
	captures.putOff = append(captures.putOff, r)
	return true
}

// checkUnsafeCall fails, and spoils the captures that forbid it, for a call such as an allocation that a graph would not repeat.
func (t *Thread) checkUnsafeCall() (result cu.CUresult) {
	if captures.count.Load() == 0 || t.captureMode == cu.CU_STREAM_CAPTURE_MODE_RELAXED {
		return 0
	}
	captures.Lock()
	active := slices.Clone(captures.active)
	captures.Unlock()
	for _, c := range active {
		global := c.mode == cu.CU_STREAM_CAPTURE_MODE_GLOBAL && t.captureMode == cu.CU_STREAM_CAPTURE_MODE_GLOBAL
		if global || c.thread == t && c.mode != cu.CU_STREAM_CAPTURE_MODE_RELAXED {
			_ = t.within(c.origin.context).CuStreamQuery(c.origin.handle) // which no capture survives
			result = cu.CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED
		}
	}
	return result
}

func (t *Thread) CuThreadExchangeStreamCaptureMode(mode *cu.CUstreamCaptureMode) cu.CUresult {
	if result := cmp.Or(initialised(), invalidIf(mode == nil || *mode > cu.CU_STREAM_CAPTURE_MODE_RELAXED)); result != 0 {
		return result
	}
	t.captureMode, *mode = *mode, t.captureMode
	return 0
}

func (t *Thread) CuStreamBeginCapture(h cu.CUstream) cu.CUresult {
	return t.CuStreamBeginCapture_v2(h, cu.CU_STREAM_CAPTURE_MODE_GLOBAL)
}

func (t *Thread) CuStreamBeginCapture_v2(h cu.CUstream, mode cu.CUstreamCaptureMode) cu.CUresult {
	return t.begin(h, mode, func(r remote, h cu.CUstream) cu.CUresult {
		return r.CuStreamBeginCapture_v2(h, cu.CU_STREAM_CAPTURE_MODE_RELAXED)
	})
}

func (t *Thread) CuStreamBeginCaptureToGraph(h cu.CUstream, graph cu.CUgraph, after *cu.CUgraphNode, edges *cu.CUgraphEdgeData, count uint64, mode cu.CUstreamCaptureMode) cu.CUresult {
	return t.begin(h, mode, func(r remote, h cu.CUstream) cu.CUresult {
		return r.CuStreamBeginCaptureToGraph(h, graph, after, edges, count, cu.CU_STREAM_CAPTURE_MODE_RELAXED)
	})
}

func (t *Thread) CuStreamEndCapture(h cu.CUstream, graph *cu.CUgraph) cu.CUresult {
	s, result := t.stream(h)
	if result != 0 {
		return result
	}
	c := s.capture.Load()
	if s.capturing() && c.thread != t && c.mode != cu.CU_STREAM_CAPTURE_MODE_RELAXED {
		return cu.CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD
	}
	// A captured launch that failed late has spoilt the capture, which must still end.
	late := t.insist(func() cu.CUresult { result = t.within(s.context).CuStreamEndCapture(s.handle, graph); return result })
	if result == 0 && graph != nil {
		s.context.device.server.countGraph(handle.ID(*graph))
	}
	t.finishCaptures(func(other *capture) bool { return other == c && c.origin == s })
	return cmp.Or(result, late)
}

func (t *Thread) CuStreamIsCapturing(h cu.CUstream, status *cu.CUstreamCaptureStatus) cu.CUresult {
	s, result := t.stream(h)
	if result != 0 || s.context.device.server.captures.Load() == 0 {
		return give(status, cu.CU_STREAM_CAPTURE_STATUS_NONE, result)
	}
	return t.within(s.context).CuStreamIsCapturing(s.handle, status)
}

func (t *Thread) CuStreamGetCaptureInfo(h cu.CUstream, status *cu.CUstreamCaptureStatus, id *uint64) cu.CUresult {
	return t.CuStreamGetCaptureInfo_v3(h, status, id, nil, nil, nil, nil)
}

func (t *Thread) CuStreamGetCaptureInfo_v2(h cu.CUstream, status *cu.CUstreamCaptureStatus, id *uint64, graph *cu.CUgraph, nodes **cu.CUgraphNode, count *uint64) cu.CUresult {
	return t.CuStreamGetCaptureInfo_v3(h, status, id, graph, nodes, nil, count)
}

// frontier is a capturing stream's dependencies, which the program may read until its next call on the stream.
type frontier struct {
	nodes []cu.CUgraphNode
	edges []cu.CUgraphEdgeData
}

func (t *Thread) CuStreamGetCaptureInfo_v3(h cu.CUstream, status *cu.CUstreamCaptureStatus, id *uint64, graph *cu.CUgraph,
	nodes **cu.CUgraphNode, edges **cu.CUgraphEdgeData, count *uint64,
) cu.CUresult {
	s, result := t.stream(h)
	if result = cmp.Or(result, invalidIf(status == nil || edges != nil && nodes == nil)); result != 0 || s.context.device.server.captures.Load() == 0 {
		return give(status, cu.CU_STREAM_CAPTURE_STATUS_NONE, result)
	}
	var f frontier
	var number uint64
	var g cu.CUgraph
	n := uint64(8)
	for uint64(len(f.nodes)) < n {
		f = frontier{make([]cu.CUgraphNode, n), make([]cu.CUgraphEdgeData, n)}
		if result := t.within(s.context).rcCaptureInfo(s.handle, status, &number, &g, &f.nodes[0], &f.edges[0], &n); result != 0 {
			return result
		}
	}
	if *status != cu.CU_STREAM_CAPTURE_STATUS_ACTIVE {
		return 0
	}
	if nodes != nil && edges == nil && slices.ContainsFunc(f.edges, func(e cu.CUgraphEdgeData) bool { return e != cu.CUgraphEdgeData{} }) {
		return cu.CUDA_ERROR_LOSSY_QUERY
	}
	s.frontier.Store(&f)
	abi.Put(id, number)
	abi.Put(graph, g)
	abi.Put(count, n)
	putPointer(nodes, &f.nodes[0])
	putPointer(edges, &f.edges[0])
	return 0
}

// putPointer stores an optional output that points into our heap. It is stored as a number, since what the program's
// variable held before is no business of Go's collector.
func putPointer[T any](out **T, p *T) { abi.Put(abi.Cast[uintptr](out), abi.Addr(p)) }
