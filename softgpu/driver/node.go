package driver

import (
	"cmp"
	"unsafe"

	"rcuda/proto/abi/cu"
)

type nothing struct{}

func (nothing) nodeType() cu.CUgraphNodeType { return cu.CU_GRAPH_NODE_TYPE_EMPTY }
func (nothing) submitTo(*stream)             {}

type childGraph struct{ *graph }

func (childGraph) nodeType() cu.CUgraphNodeType { return cu.CU_GRAPH_NODE_TYPE_GRAPH }
func (c childGraph) submitTo(s *stream)         { c.sequence().submitTo(s) }

// nodeParams is the one form in which all the functions that add or change a node pass on what they were given.
// It is nil if they were given nothing.
type nodeParams = *cu.CUgraphNodeParams

// paramsOf puts a node type's own struct at the start of the union.
func paramsOf[T any](kind cu.CUgraphNodeType, p *T) nodeParams {
	if p == nil {
		return nil
	}
	params := &cu.CUgraphNodeParams{Type: kind}
	*(*T)(unsafe.Pointer(&params.Raw)) = *p
	return params
}

func copyParams(p *cu.CUDA_MEMCPY3D, c cu.CUcontext) nodeParams {
	if p == nil {
		return nil
	}
	return paramsOf(cu.CU_GRAPH_NODE_TYPE_MEMCPY, &cu.CUDA_MEMCPY_NODE_PARAMS{CopyCtx: c, CopyParams: *p})
}

func fillParams(p *cu.CUDA_MEMSET_NODE_PARAMS, c cu.CUcontext) nodeParams {
	params := paramsOf(cu.CU_GRAPH_NODE_TYPE_MEMSET, p)
	if params != nil {
		params.Memset().Ctx = c
	}
	return params
}

// contextOf is the context that an action runs in, or 0.
func contextOf(a action) cu.CUcontext {
	switch a := a.(type) {
	case *launch:
		return a.fn.module.ctx.handle
	case *routine:
		return a.ctx.handle
	case *transfer:
		return a.ctx.handle
	case *fill:
		return a.ctx.handle
	case *memOps:
		return a.ctx.handle
	}
	return 0
}

// newAction checks the parameters of a node of g. old is the action that it replaces, if any.
func (t *Thread) newAction(g *graph, p nodeParams, old action) action {
	valid(in(p).Reserved0 == [3]int32{} && p.Reserved2 == 0 && (old == nil || old.nodeType() == p.Type))
	within := func(h cu.CUcontext) *context { return t.named(cmp.Or(h, contextOf(old))).usable() }
	switch p.Type {
	case cu.CU_GRAPH_NODE_TYPE_KERNEL:
		k := cu.CUDA_KERNEL_NODE_PARAMS(*p.Kernel())
		valid(k.Func != 0 || k.Kern != 0)
		f, isFunction := t.d.handles[uintptr(k.Func)].(*function)
		if !isFunction {
			f = within(k.Ctx).launchable(cmp.Or(k.Func, cu.CUfunction(k.Kern)))
		}
		var attrs attributes
		if l, ok := old.(*launch); ok {
			attrs = l.attributes
		}
		return newLaunch(f.lowered(), &k, attrs)
	case cu.CU_GRAPH_NODE_TYPE_MEMCPY:
		valid(p.Memcpy().Flags == 0 && p.Memcpy().Reserved == 0)
		return within(p.Memcpy().CopyCtx).newTransfer(boxOf(p.Memcpy().CopyParams))
	case cu.CU_GRAPH_NODE_TYPE_MEMSET:
		return within(p.Memset().Ctx).newFill(*(*cu.CUDA_MEMSET_NODE_PARAMS)(unsafe.Pointer(p.Memset())))
	case cu.CU_GRAPH_NODE_TYPE_HOST:
		return newHostCall(cu.CUDA_HOST_NODE_PARAMS(*p.Host()))
	case cu.CU_GRAPH_NODE_TYPE_GRAPH:
		return g.newChild(*p.Graph())
	case cu.CU_GRAPH_NODE_TYPE_EMPTY:
		return nothing{}
	case cu.CU_GRAPH_NODE_TYPE_WAIT_EVENT:
		return eventWait{t.d.event(p.EventWait().Event)}
	case cu.CU_GRAPH_NODE_TYPE_EVENT_RECORD:
		return eventRecord{t.d.event(p.EventRecord().Event)}
	case cu.CU_GRAPH_NODE_TYPE_BATCH_MEM_OP:
		return within(p.MemOp().Ctx).newMemOps(p.MemOp().ParamArray, p.MemOp().Count, p.MemOp().Flags)
	}
	valid(p.Type <= cu.CU_GRAPH_NODE_TYPE_CONDITIONAL)
	require(old == nil, cu.CUDA_ERROR_NOT_SUPPORTED)
	switch p.Type {
	case cu.CU_GRAPH_NODE_TYPE_MEM_ALLOC:
		return t.d.newAllocNode(g, (*cu.CUDA_MEM_ALLOC_NODE_PARAMS)(p.Alloc()))
	case cu.CU_GRAPH_NODE_TYPE_MEM_FREE:
		return t.d.newFreeNode(g, p.Free().Dptr)
	}
	t.d.supported(p.Type == cu.CU_GRAPH_NODE_TYPE_CONDITIONAL, "an external semaphore")
	return g.newConditional(p.Conditional())
}

func (g *graph) newChild(p cu.CUDA_CHILD_GRAPH_NODE_PARAMS) childGraph {
	child := g.d.graph(p.Graph)
	if p.Ownership == cu.CU_GRAPH_CHILD_GRAPH_OWNERSHIP_CLONE {
		child.checkClonable()
		return childGraph{child.clone(true, map[*node]*node{})}
	}
	valid(p.Ownership == cu.CU_GRAPH_CHILD_GRAPH_OWNERSHIP_MOVE && child.parent == nil && child.captures == 0 && child != g.root())
	return childGraph{child}
}

func (g *graph) root() *graph {
	for g.parent != nil {
		g = g.parent
	}
	return g
}

func (t *Thread) CuGraphAddNode_v2(
	out *cu.CUgraphNode, h cu.CUgraph, after *cu.CUgraphNode, data *cu.CUgraphEdgeData, count uint64, p *cu.CUgraphNodeParams,
) cu.CUresult {
	return t.call(func() {
		g := t.d.graph(h)
		valid(out != nil)
		edges := g.edgesFrom(after, data, count)
		*out = g.add(t.newAction(g, p, nil), edges).handle
	})
}

func (t *Thread) CuGraphAddNode(out *cu.CUgraphNode, h cu.CUgraph, after *cu.CUgraphNode, count uint64, p *cu.CUgraphNodeParams) cu.CUresult {
	return t.CuGraphAddNode_v2(out, h, after, nil, count, p)
}

func (t *Thread) CuGraphNodeSetParams(h cu.CUgraphNode, p *cu.CUgraphNodeParams) cu.CUresult {
	return t.call(func() {
		n := t.d.node(h)
		n.set(t.newAction(n.graph, p, n.action))
	})
}

// actionOf is the action of a node that must be of that type.
func actionOf[T action](d *Driver, h cu.CUgraphNode) T {
	a, ok := d.node(h).action.(T)
	valid(ok)
	return a
}

// nodeParams describes the launch with pointers into its own arguments.
func (l *launch) nodeParams() cu.CUDA_KERNEL_NODE_PARAMS {
	if l.pointers == nil {
		for _, p := range l.fn.Params {
			l.pointers = append(l.pointers, uintptr(addressOf(l.Params))+uintptr(p.Offset))
		}
	}
	p := cu.CUDA_KERNEL_NODE_PARAMS{
		Func: l.fn.handle, Ctx: contextOf(l), SharedMemBytes: uint32(l.DynamicShared), KernelParams: unsafe.SliceData(l.pointers),
		GridDimX: l.Grid.X, GridDimY: l.Grid.Y, GridDimZ: l.Grid.Z, BlockDimX: l.Block.X, BlockDimY: l.Block.Y, BlockDimZ: l.Block.Z,
	}
	if k := l.fn.kernel(); k != nil {
		p.Kern = k.handle
	}
	return p
}

func (t *Thread) CuGraphKernelNodeGetParams_v2(h cu.CUgraphNode, p *cu.CUDA_KERNEL_NODE_PARAMS) cu.CUresult {
	return t.call(func() { put(p, actionOf[*launch](t.d, h).nodeParams()) })
}

func (t *Thread) CuGraphMemcpyNodeGetParams(h cu.CUgraphNode, p *cu.CUDA_MEMCPY3D) cu.CUresult {
	return t.call(func() { put(p, actionOf[*transfer](t.d, h).params()) })
}

func (t *Thread) CuGraphMemsetNodeGetParams(h cu.CUgraphNode, p *cu.CUDA_MEMSET_NODE_PARAMS) cu.CUresult {
	return t.call(func() { put(p, actionOf[*fill](t.d, h).CUDA_MEMSET_NODE_PARAMS) })
}

func (t *Thread) CuGraphHostNodeGetParams(h cu.CUgraphNode, p *cu.CUDA_HOST_NODE_PARAMS) cu.CUresult {
	return t.call(func() { put(p, cu.CUDA_HOST_NODE_PARAMS(actionOf[hostCall](t.d, h))) })
}

func (t *Thread) CuGraphChildGraphNodeGetGraph(h cu.CUgraphNode, out *cu.CUgraph) cu.CUresult {
	return t.call(func() { put(out, actionOf[childGraph](t.d, h).handle) })
}

func (t *Thread) CuGraphEventRecordNodeGetEvent(h cu.CUgraphNode, out *cu.CUevent) cu.CUresult {
	return t.call(func() { put(out, actionOf[eventRecord](t.d, h).handle) })
}

func (t *Thread) CuGraphEventWaitNodeGetEvent(h cu.CUgraphNode, out *cu.CUevent) cu.CUresult {
	return t.call(func() { put(out, actionOf[eventWait](t.d, h).handle) })
}

func (t *Thread) CuGraphBatchMemOpNodeGetParams(h cu.CUgraphNode, p *cu.CUDA_BATCH_MEM_OP_NODE_PARAMS) cu.CUresult {
	return t.call(func() {
		m := actionOf[*memOps](t.d, h)
		put(p, cu.CUDA_BATCH_MEM_OP_NODE_PARAMS{Ctx: m.ctx.handle, Count: uint32(len(m.list)), ParamArray: &m.list[0]})
	})
}

func (t *Thread) CuGraphKernelNodeGetAttribute(h cu.CUgraphNode, id cu.CUlaunchAttributeID, value *cu.CUlaunchAttributeValue) cu.CUresult {
	return t.call(func() {
		checkAttributeUse(id, onNode)
		put(value, actionOf[*launch](t.d, h).attributes.get(id))
	})
}

// setAttributes replaces a kernel node's launch, which executable graphs may share.
func (d *Driver) setAttributes(h cu.CUgraphNode, attrs attributes) {
	l := *actionOf[*launch](d, h)
	l.attributes = attrs
	l.applyAttributes()
	d.node(h).action = &l
}

func (t *Thread) CuGraphKernelNodeSetAttribute(h cu.CUgraphNode, id cu.CUlaunchAttributeID, value *cu.CUlaunchAttributeValue) cu.CUresult {
	return t.call(func() {
		checkAttributeUse(id, onNode)
		attrs := actionOf[*launch](t.d, h).attributes.clone()
		attrs.set(id, in(value))
		t.d.setAttributes(h, attrs)
	})
}

func (t *Thread) CuGraphKernelNodeCopyAttributes(dst, src cu.CUgraphNode) cu.CUresult {
	return t.call(func() {
		from := actionOf[*launch](t.d, src)
		valid(contextOf(from) == contextOf(t.d.node(dst).action))
		t.d.setAttributes(dst, from.attributes)
	})
}
