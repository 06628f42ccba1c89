package driver

import (
	"cmp"
	"os"
	"sync"
	"sync/atomic"

	"rcuda/client/extent"
	"rcuda/proto/abi"
	"rcuda/proto/abi/cu"
	"rcuda/proto/handle"
)

// graphs is what a server's graphs hold of this process. Clones, child graphs and updates spread a node's parameters in
// ways that the client does not follow, so lent memory and host functions are kept until the last graph has gone.
type graphs struct {
	mu     sync.Mutex
	live   map[handle.ID]struct{}
	lent   []*share             // pageable memory that nodes copy
	parts  extent.Map[*share]   // those of lent that are no views
	views  map[[2]uint64]*share // by start and size
	tags   map[hostCall]uint32
	calls  map[uint32]hostCall
	hooked atomic.Bool
	lends  atomic.Bool

	allocate atomic.Bool // some graph has had a node that does
}

func (s *server) countGraph(id handle.ID) {
	s.graphs.mu.Lock()
	defer s.graphs.mu.Unlock()
	if s.graphs.live == nil {
		s.graphs.live = map[handle.ID]struct{}{}
	}
	s.graphs.live[id] = struct{}{}
}

// graphGone notes that the program has destroyed a graph, executable or not.
func (t *Thread) graphGone(s *server, id handle.ID) {
	g := &s.graphs
	g.mu.Lock()
	var lent []*share
	if delete(g.live, id); len(g.live) == 0 && s.captures.Load() == 0 && !s.progress.busy.Load() {
		if len(g.calls) > 0 {
			s.dropHooks(func(_ uint32, h *hook) bool { return h.kind == repeated })
		}
		lent, g.lent, g.tags, g.calls = g.lent, nil, nil, nil
		g.hooked.Store(false)
		g.lends.Store(false)
	}
	g.mu.Unlock()
	for _, sh := range lent {
		_ = t.closeTwins(sh) // the graph is gone either way
	}
}

// lend returns a share of pageable memory that holds the range. Each byte is in one share only, so that nodes see what
// others have written: a range that spans several gets a view of them.
func (s *server) lend(start, size uint64) *share {
	g := &s.graphs
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.lends.Swap(true) {
		g.parts, g.views = extent.NewMap[*share](), map[[2]uint64]*share{}
	}
	var parts []*share
	for end := start + size; end > start; end = parts[len(parts)-1].start {
		part, found := g.parts.Overlap(start, end-start)
		if !found || part.start+part.size < end {
			gap := start
			if found {
				gap = part.start + part.size
			}
			part = &share{start: gap, size: end - gap}
			g.parts.Put(part.start, part.size, part)
			g.lent = append(g.lent, part)
		}
		parts = append(parts, part)
	}
	if len(parts) == 1 {
		return parts[0]
	}
	key := [2]uint64{start, size}
	if g.views[key] == nil {
		g.views[key] = &share{start: start, size: size, parts: parts}
		g.lent = append(g.lent, g.views[key])
	}
	return g.views[key]
}

// writesPageable reports whether a graph that is running may copy to pageable memory.
func (s *server) writesPageable() bool { return s.graphs.lends.Load() && s.progress.busy.Load() }

// graphHook returns the tag by which a server's graphs make a call.
func (t *Thread) graphHook(s *server, call hostCall) (tag uint32, result cu.CUresult) {
	g := &s.graphs
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.tags == nil {
		g.tags, g.calls = map[hostCall]uint32{}, map[uint32]hostCall{}
	}
	if tag = g.tags[call]; tag == 0 {
		tag, result = t.addHook(s, &hook{run: call.run, kind: repeated})
		g.tags[call], g.calls[tag] = tag, call
		g.hooked.Store(true)
	}
	return tag, result
}

// addGraphMemory records an allocation of a graph's. The driver gives the same addresses to allocations that are not
// alive at once, and a graph's come back at each launch, so ranges are merged and never removed.
func addGraphMemory(d *device, ptr cu.CUdeviceptr, size uint64) cu.CUresult {
	d.server.graphs.allocate.Store(true)
	r := &region{start: uint64(ptr), size: size, kind: inGraph, device: d}
	for !addRegion(r) {
		old := regionIn(r.start, r.size)
		if old == nil {
			continue
		}
		if old.kind != inGraph || old.device.server != d.server {
			return Refuse("a graph's allocation", "the server placed it at an address that is in use in this process")
		}
		removeRegion(old)
		end := max(r.end(), old.end())
		r.start = min(r.start, old.start)
		r.size = end - r.start
	}
	return 0
}

func (t *Thread) CuGraphDestroy(h cu.CUgraph) cu.CUresult {
	return t.destroyGraph(handle.ID(h), handle.Graph, func() cu.CUresult { return t.remote.CuGraphDestroy(h) })
}

func (t *Thread) CuGraphExecDestroy(h cu.CUgraphExec) cu.CUresult {
	return t.destroyGraph(handle.ID(h), handle.GraphExec, func() cu.CUresult { return t.remote.CuGraphExecDestroy(h) })
}

func (t *Thread) destroyGraph(id handle.ID, kind handle.Kind, send func() cu.CUresult) cu.CUresult {
	o, result := find(kind, id)
	if result == 0 {
		result = send()
	}
	if result == 0 {
		t.graphGone(o.server, id)
	}
	return result
}

func (t *Thread) CuGraphLaunch(graph cu.CUgraphExec, h cu.CUstream) cu.CUresult {
	s, result := t.workStream(h)
	if result != 0 {
		return result
	}
	sv := s.context.device.server
	if result = t.publish(s, true); result == 0 {
		result = t.launchGraph(graph, s)
	}
	if hooked := sv.graphs.hooked.Load(); result == 0 && !s.capturing() && (hooked || sv.twins.count.Load() > 0) {
		sv.markBusy(s, hooked)
	}
	return result
}

func checkInstantiateFlags(flags uint64) cu.CUresult {
	if flags&uint64(cu.CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH) != 0 {
		return Refuse("a graph that kernels launch", "they would need the driver's own handle, which means nothing outside the server")
	}
	return 0
}

func (t *Thread) CuGraphInstantiateWithFlags(exec *cu.CUgraphExec, graph cu.CUgraph, flags uint64) cu.CUresult {
	if result := checkInstantiateFlags(flags); result != 0 {
		return result
	}
	return t.remote.CuGraphInstantiateWithFlags(exec, graph, flags)
}

// CuGraphInstantiateWithParams keeps the program's own spelling of its stream, which the reply would replace.
func (t *Thread) CuGraphInstantiateWithParams(exec *cu.CUgraphExec, graph cu.CUgraph, params *cu.CUDA_GRAPH_INSTANTIATE_PARAMS) cu.CUresult {
	if params == nil {
		return cmp.Or(initialised(), cu.CUDA_ERROR_INVALID_VALUE)
	}
	if result := checkInstantiateFlags(params.Flags); result != 0 {
		params.Result_out = cu.CUDA_GRAPH_INSTANTIATE_ERROR
		return result
	}
	sent := *params
	if sent.HErrNode_out = 0; sent.Flags&uint64(cu.CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD) == 0 {
		sent.HUploadStream = 0
	}
	result := t.remote.CuGraphInstantiateWithParams(exec, graph, &sent)
	params.HErrNode_out, params.Result_out = sent.HErrNode_out, sent.Result_out
	if result != 0 && params.Result_out == cu.CUDA_GRAPH_INSTANTIATE_SUCCESS {
		params.Result_out = cu.CUDA_GRAPH_INSTANTIATE_ERROR
	}
	return result
}

func (t *Thread) CuGraphDebugDotPrint(graph cu.CUgraph, path *byte, flags uint32) cu.CUresult {
	var dot jsonReceiver
	if result := cmp.Or(invalidIf(path == nil), t.into(&dot).rcPrintGraph(graph, flags)); result != 0 {
		return result
	}
	if err := os.WriteFile(abi.String(path), dot.bytes, 0o666); err != nil {
		Warn("cannot write the graph: %v", err)
		return cu.CUDA_ERROR_OPERATING_SYSTEM
	}
	return 0
}

func (t *Thread) CuUserObjectCreate(object *cu.CUuserObject, data uintptr, destroy cu.CUhostFn, references, flags uint32) cu.CUresult {
	if result := cmp.Or(initialised(), invalidIf(destroy == 0)); result != 0 {
		return result
	}
	s := t.defaultServer()
	return t.withHook(s, hook{run: hostCall{destroy, data}.run, kind: destructor}, func(tag uint32) cu.CUresult {
		return t.on(s).rcCreateUserObject(object, tag, references, flags)
	})
}
