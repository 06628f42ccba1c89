package driver

import (
	"slices"

	"rcuda/proto/abi"
	"rcuda/proto/abi/cu"
)

// exec is an executable graph: a private copy of a graph. A launch gives its nodes to the stream one after another,
// since CUDA does not promise that branches run at the same time.
type exec struct {
	*graph
	source *graph
	flags  uint64
	steps  sequence // nil after a change
	last   mark     // the end of the latest launch
}

// sequence is work in an order that it can run in. It does not change when its graph does.
type sequence []interface{ submitTo(*stream) }

func (q sequence) submitTo(s *stream) {
	for _, step := range q {
		step.submitTo(s)
	}
}

// sorted returns the nodes after their dependencies, and otherwise as near as it can to the order that they were added
// in. It leaves out the nodes that depend on a cycle.
func (g *graph) sorted() (order []*node) {
	waiting := make(map[*node]int, len(g.nodes))
	for _, n := range g.nodes {
		if waiting[n] += len(n.in); waiting[n] > 0 {
			continue
		}
		// A count goes below zero for a node that the outer loop has not reached, and to zero for one that it passed.
		from := len(order)
		for order = append(order, n); from < len(order); from++ {
			for _, e := range order[from].out {
				if waiting[e.node]--; waiting[e.node] == 0 {
					order = append(order, e.node)
				}
			}
		}
	}
	return order
}

func (g *graph) sequence() sequence {
	steps := sequence{}
	for _, c := range g.conditions {
		steps = append(steps, c)
	}
	for _, n := range g.sorted() {
		switch a := n.action.(type) {
		case childGraph:
			steps = append(steps, a.sequence()...)
		case *conditional:
			steps = append(steps, a.branch())
		default:
			if !n.disabled {
				steps = append(steps, a)
			}
		}
	}
	return steps
}

func (d *Driver) exec(h cu.CUgraphExec) *exec { return lookup[exec](d, h, cu.CUDA_ERROR_INVALID_VALUE) }

// checkRunnable says in p what is wrong with a graph.
func (g *graph) checkRunnable(p *cu.CUDA_GRAPH_INSTANTIATE_PARAMS) {
	reject := func(result cu.CUgraphInstantiateResult, n cu.CUgraphNode) {
		p.Result_out, p.HErrNode_out = result, n
		valid(false)
	}
	g.walk(func(g *graph) {
		require(g.captures == 0, cu.CUDA_ERROR_ILLEGAL_STATE)
		placed := map[*node]bool{}
		for _, n := range g.sorted() {
			placed[n] = true
		}
		for _, n := range g.nodes {
			if !placed[n] {
				reject(cu.CUDA_GRAPH_INSTANTIATE_INVALID_STRUCTURE, n.handle)
			}
			if c, ok := n.action.(*conditional); ok && !c.runnable() {
				reject(cu.CUDA_GRAPH_INSTANTIATE_NODE_OPERATION_NOT_SUPPORTED, n.handle)
			}
		}
		if slices.ContainsFunc(g.conditions, func(c *condition) bool { return !c.used }) {
			reject(cu.CUDA_GRAPH_INSTANTIATE_CONDITIONAL_HANDLE_UNUSED, 0)
		}
	})
}

func (t *Thread) CuGraphInstantiateWithParams(out *cu.CUgraphExec, h cu.CUgraph, p *cu.CUDA_GRAPH_INSTANTIATE_PARAMS) cu.CUresult {
	return t.call(func() {
		flags := cu.CUgraphInstantiate_flags(in(p).Flags)
		p.Result_out, p.HErrNode_out = cu.CUDA_GRAPH_INSTANTIATE_ERROR, 0
		t.context()
		g := t.d.graph(h)
		valid(out != nil && p.Flags < 2*uint64(cu.CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY))
		t.d.supported(flags&cu.CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH == 0, "launching a graph from a kernel")
		if flags&cu.CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD != 0 {
			t.target(p.HUploadStream).uncaptured()
		}
		g.checkRunnable(p)
		if g.execs > 0 || g.parent != nil {
			g.checkClonable()
		}
		g.execs++
		x := &exec{graph: g.clone(false, map[*node]*node{}), source: g, flags: uint64(flags &^ cu.CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD)}
		*out, p.Result_out = register[cu.CUgraphExec](t.d, x), cu.CUDA_GRAPH_INSTANTIATE_SUCCESS
	})
}

func (t *Thread) CuGraphInstantiateWithFlags(out *cu.CUgraphExec, h cu.CUgraph, flags uint64) cu.CUresult {
	if flags&uint64(cu.CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD) != 0 { // which needs a stream
		return cu.CUDA_ERROR_INVALID_VALUE
	}
	return t.CuGraphInstantiateWithParams(out, h, &cu.CUDA_GRAPH_INSTANTIATE_PARAMS{Flags: flags})
}

func (t *Thread) CuGraphExecGetFlags(h cu.CUgraphExec, flags *uint64) cu.CUresult {
	return t.call(func() { put(flags, t.d.exec(h).flags) })
}

// retire destroys a copy of the graph once the launches so far have ended.
func (x *exec) retire(g *graph) {
	if x.last.reached() {
		g.destroy()
	} else {
		x.last.s.ctx.afterwards([]mark{x.last}, g.destroy)
	}
}

func (t *Thread) CuGraphExecDestroy(h cu.CUgraphExec) cu.CUresult {
	return t.call(func() {
		x := t.d.exec(h)
		unregister(t.d, h)
		x.source.execs--
		x.retire(x.graph)
	})
}

// CuGraphUpload has nothing to move, but reserves the memory of the graph's allocations.
func (t *Thread) CuGraphUpload(h cu.CUgraphExec, stream cu.CUstream) cu.CUresult {
	return t.call(func() {
		x := t.d.exec(h)
		t.target(stream).uncaptured()
		if x.steps == nil {
			x.steps = x.sequence()
		}
		x.steps.reservePeak()
	})
}

func (t *Thread) CuGraphLaunch(h cu.CUgraphExec, stream cu.CUstream) cu.CUresult {
	return t.call(func() {
		x, s := t.d.exec(h), t.target(stream).uncaptured()
		if x.steps == nil {
			x.steps = x.sequence()
		}
		leftovers := x.steps.reserveMemory(x.flags&uint64(cu.CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH) != 0)
		s.submit(operation{after: []mark{x.last}})
		leftovers.submitTo(s)
		x.steps.submitTo(s)
		x.last = s.tail()
		s.throttle()
	})
}

// node is the executable graph's copy of a node of the graph that it was made from.
func (x *exec) node(h cu.CUgraphNode) *node {
	n := x.copies[x.d.node(h)]
	valid(n != nil)
	return n
}

func (x *exec) switchable(h cu.CUgraphNode) *node {
	n := x.node(h)
	valid(n.action.nodeType() <= cu.CU_GRAPH_NODE_TYPE_MEMSET)
	return n
}

func (t *Thread) CuGraphNodeSetEnabled(hExec cu.CUgraphExec, h cu.CUgraphNode, enabled uint32) cu.CUresult {
	return t.call(func() {
		x := t.d.exec(hExec)
		x.switchable(h).disabled, x.steps = enabled == 0, nil
	})
}

func (t *Thread) CuGraphNodeGetEnabled(hExec cu.CUgraphExec, h cu.CUgraphNode, enabled *uint32) cu.CUresult {
	return t.call(func() { put(enabled, flag[uint32](!t.d.exec(hExec).switchable(h).disabled)) })
}

func (t *Thread) CuGraphExecNodeSetParams(hExec cu.CUgraphExec, h cu.CUgraphNode, p *cu.CUgraphNodeParams) cu.CUresult {
	return t.call(func() {
		x := t.d.exec(hExec)
		n, u := x.node(h), update{exec: x}
		if child, ok := n.action.(childGraph); ok && in(p).Type == cu.CU_GRAPH_NODE_TYPE_GRAPH {
			valid(u.pair(child.graph, t.d.graph(p.Graph().Graph)))
			u.apply()
			return
		}
		a := t.newAction(n.graph, p, n.action)
		if now, ok := a.(*transfer); ok {
			old := n.action.(*transfer)
			valid(max(old.Height, old.Depth, now.Height, now.Depth) == 1)
		}
		valid(u.change(n.action, a) == cu.CU_GRAPH_EXEC_UPDATE_SUCCESS)
		n.action, x.steps = a, nil
	})
}

func (t *Thread) CuGraphExecUpdate_v2(hExec cu.CUgraphExec, h cu.CUgraph, info *cu.CUgraphExecUpdateResultInfo) cu.CUresult {
	return t.call(func() {
		abi.Put(info, cu.CUgraphExecUpdateResultInfo{Result: cu.CU_GRAPH_EXEC_UPDATE_ERROR})
		u, g := update{exec: t.d.exec(hExec)}, t.d.graph(h)
		valid(info != nil)
		ok := u.pair(u.graph, g)
		*info = u.info
		require(ok, cu.CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE)
		u.apply()
	})
}

// update matches the copies in an executable graph with new graphs, node by node in the order that they were added.
type update struct {
	*exec
	graphs [][2]*graph // old and new
	info   cu.CUgraphExecUpdateResultInfo
}

func (u *update) pair(old, now *graph) bool {
	reject := func(result cu.CUgraphExecUpdateResult, n, from cu.CUgraphNode) bool {
		u.info = cu.CUgraphExecUpdateResultInfo{Result: result, ErrorNode: n, ErrorFromNode: from}
		return false
	}
	if len(old.nodes) != len(now.nodes) {
		return reject(cu.CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED, 0, 0)
	}
	twin := map[*node]*node{}
	for i, n := range now.nodes {
		twin[n] = old.nodes[i]
	}
	for _, n := range now.nodes {
		if len(n.in) != len(twin[n].in) {
			return reject(cu.CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED, n.handle, 0)
		}
		for i, e := range n.in {
			if twin[n].in[i] != (edge{twin[e.node], e.data}) {
				return reject(cu.CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED, n.handle, e.node.handle)
			}
		}
	}
	for _, n := range now.nodes {
		if result := u.change(twin[n].action, n.action); result != cu.CU_GRAPH_EXEC_UPDATE_SUCCESS {
			return reject(result, n.handle, 0)
		}
		for i, inner := range graphsOf(n.action) {
			if !u.pair(graphsOf(twin[n].action)[i], inner) {
				return false
			}
		}
	}
	u.graphs = append(u.graphs, [2]*graph{old, now})
	return true
}

// change applies cuGraphExecUpdate's limits to one node.
func (u *update) change(old, now action) cu.CUgraphExecUpdateResult {
	if old.nodeType() != now.nodeType() {
		return cu.CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED
	}
	allowed := contextOf(old) == contextOf(now)
	switch old := old.(type) {
	case *launch:
		const priority = cu.CU_LAUNCH_ATTRIBUTE_PRIORITY
		now, isLaunch := now.(*launch) // or else a library's routine
		prioritised := u.flags&uint64(cu.CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY) != 0
		if !allowed {
			return cu.CU_GRAPH_EXEC_UPDATE_ERROR_UNSUPPORTED_FUNCTION_CHANGE
		}
		if isLaunch && (old.Cooperative != now.Cooperative || prioritised && old.attributes.get(priority) != now.attributes.get(priority)) {
			return cu.CU_GRAPH_EXEC_UPDATE_ERROR_ATTRIBUTES_CHANGED
		}
	case *transfer:
		now := now.(*transfer)
		allowed = allowed && old.to.alike(now.to) && old.from.alike(now.from)
	case *fill:
		now := now.(*fill)
		sameShape := old.Width == now.Width && old.Pitch == now.Pitch && old.ElementSize == now.ElementSize
		allowed = allowed && old.to.alike(now.to) && old.Height == now.Height && (old.Height == 1 || sameShape)
	case *memOps:
		allowed = allowed && len(old.list) == len(now.(*memOps).list)
	case *conditional:
		allowed = old.kind == now.(*conditional).kind && len(old.bodies) == len(graphsOf(now))
	}
	if !allowed {
		return cu.CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED
	}
	return cu.CU_GRAPH_EXEC_UPDATE_SUCCESS
}

func (s side) alike(other side) bool {
	return s.dev == other.dev && s.onHost == other.onHost && (s.array == nil) == (other.array == nil)
}

func (u *update) apply() {
	for _, pair := range u.graphs {
		old, now := pair[0], pair[1]
		for i, n := range now.nodes {
			switch a := n.action.(type) {
			case childGraph: // which is a pair of its own
			case *conditional:
				old.nodes[i].action.(*conditional).condition = a.condition
			default:
				old.nodes[i].action = a
			}
		}
		previous := u.d.newGraph(false)
		previous.holds, old.holds, old.conditions = old.holds, previous.holds, slices.Clip(now.conditions)
		for held, n := range now.holds {
			old.hold(held, n)
		}
		u.retire(previous)
	}
	u.steps = nil
}
