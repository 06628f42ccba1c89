package driver

import (
	"rcuda/proto/abi/cu"
	"rcuda/proto/handle"
)

// A share may be full only of what this process has freed and still keeps, so an allocation that fails is tried again.

func (t *Thread) orReclaim(d *device, allocate func() cu.CUresult) cu.CUresult {
	result := allocate()
	if result == cu.CUDA_ERROR_OUT_OF_MEMORY && d != nil && t.reclaim(d) {
		return allocate()
	}
	return result
}

func (t *Thread) orReclaimHere(allocate func() cu.CUresult) cu.CUresult {
	if c, result := t.context(); result == 0 {
		return t.orReclaim(c.device, allocate)
	}
	return allocate()
}

func (t *Thread) CuMipmappedArrayCreate(h *cu.CUmipmappedArray, shape *cu.CUDA_ARRAY3D_DESCRIPTOR, levels uint32) cu.CUresult {
	return t.orReclaimHere(func() cu.CUresult { return t.remote.CuMipmappedArrayCreate(h, shape, levels) })
}

// launchGraph waits for the answer until a graph has been launched once, if the server's graphs allocate memory. That is
// when the driver reserves it, so a lack of it is reported by this call and not by a later one.
func (t *Thread) launchGraph(graph cu.CUgraphExec, s *stream) cu.CUresult {
	d := s.context.device
	o, found := find(handle.GraphExec, graph)
	if found != 0 || !d.server.graphs.allocate.Load() || o.launched.Load() {
		return t.within(s.context).CuGraphLaunch(graph, s.handle)
	}
	result := t.orReclaim(d, func() cu.CUresult { return t.within(s.context).as(blocking).CuGraphLaunch(graph, s.handle) })
	o.launched.Store(result == 0)
	return result
}
