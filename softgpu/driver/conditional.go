package driver

import (
	"encoding/binary"
	"slices"

	"rcuda/proto/abi/cu"
)

// condition is a conditional handle. The handle is the device address of its value, so setting it is a store.
type condition struct {
	*allocation
	d        *Driver
	initial  uint32
	assigned bool // it takes its initial value at each launch
	used     bool
	refs     int
}

func (c *condition) addRefs(n int) {
	if c.refs += n; c.refs == 0 {
		c.d.drop(c.allocation)
	}
}

func (c *condition) reset() { binary.LittleEndian.PutUint32(c.bytes, c.initial) }

func (c *condition) submitTo(s *stream) {
	if c.assigned {
		s.submit(operation{finish: c.reset})
	}
}

func (t *Thread) CuGraphConditionalHandleCreate(
	out *cu.CUgraphConditionalHandle, h cu.CUgraph, hCtx cu.CUcontext, initial, flags uint32,
) cu.CUresult {
	return t.call(func() {
		g, ctx := t.d.graph(h), t.named(hCtx).usable()
		valid(out != nil && flags <= cu.CU_GRAPH_COND_ASSIGN_DEFAULT)
		c := &condition{d: t.d, initial: initial, assigned: flags != 0}
		c.allocation = t.d.place(&allocation{kind: deviceMemory, ctx: ctx, dev: ctx.dev, internal: true}, 4)
		c.reset()
		g.hold(c, 1)
		g.conditions, *out = append(g.conditions, c), cu.CUgraphConditionalHandle(c.base)
	})
}

type conditional struct {
	*condition
	kind    cu.CUgraphConditionalNodeType
	bodies  []*graph
	handles []cu.CUgraph // of the bodies, for the program to read
}

// maxBodies bounds a switch.
const maxBodies = 1 << 16

func (g *graph) newConditional(p *cu.CUDA_CONDITIONAL_NODE_PARAMS) *conditional {
	c := &conditional{kind: p.Type}
	for outer := g; outer != nil; outer = outer.parent {
		if i := slices.IndexFunc(outer.conditions, func(c *condition) bool { return c.base == uint64(p.Handle) }); i >= 0 {
			c.condition = outer.conditions[i]
		}
	}
	valid(c.condition != nil && !c.used && c.ctx.handle == p.Ctx && p.Type <= cu.CU_GRAPH_COND_TYPE_SWITCH)
	valid(p.Size > 0 && p.Size <= [...]uint32{2, 1, maxBodies}[p.Type])
	for range p.Size {
		body := g.d.newGraph(true)
		c.bodies, c.handles = append(c.bodies, body), append(c.handles, body.handle)
	}
	c.used, p.PhGraph_out = true, &c.handles[0]
	return c
}

// runnable reports whether the bodies hold only what a device can run by itself.
func (c *conditional) runnable() bool {
	return !slices.ContainsFunc(c.bodies, func(g *graph) bool {
		return g.contains(cu.CU_GRAPH_NODE_TYPE_HOST, cu.CU_GRAPH_NODE_TYPE_WAIT_EVENT, cu.CU_GRAPH_NODE_TYPE_EVENT_RECORD,
			cu.CU_GRAPH_NODE_TYPE_MEM_ALLOC, cu.CU_GRAPH_NODE_TYPE_MEM_FREE, cu.CU_GRAPH_NODE_TYPE_BATCH_MEM_OP)
	})
}

func (*conditional) nodeType() cu.CUgraphNodeType { return cu.CU_GRAPH_NODE_TYPE_CONDITIONAL }
func (c *conditional) submitTo(s *stream)         { c.branch().submitTo(s) }

// branch is a conditional node in a sequence.
type branch struct {
	*condition
	kind   cu.CUgraphConditionalNodeType
	bodies []sequence
}

func (c *conditional) branch() *branch {
	b := &branch{condition: c.condition, kind: c.kind}
	for _, body := range c.bodies {
		b.bodies = append(b.bodies, body.sequence())
	}
	return b
}

func (b *branch) submitTo(s *stream) {
	s.submit(operation{effort: open, finish: func() {
		inner := s.ctx.privateStream()
		for s.ctx.fault == cu.CUDA_SUCCESS {
			index := int(binary.LittleEndian.Uint32(b.bytes))
			if b.kind != cu.CU_GRAPH_COND_TYPE_SWITCH {
				index = int(flag[int32](index == 0))
			}
			if index >= len(b.bodies) {
				return
			}
			b.bodies[index].submitTo(inner)
			if inner.tail().await(); b.kind != cu.CU_GRAPH_COND_TYPE_WHILE {
				return
			}
			b.d.unlocked(func() {}) // a loop with an empty body must let other calls in
		}
	}})
}
