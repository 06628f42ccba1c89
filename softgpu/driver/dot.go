package driver

import (
	"fmt"
	"os"
	"strings"

	"rcuda/proto/abi"
	"rcuda/proto/abi/cu"
)

// nodeLabels has each node type's name, and the flag that asks for its parameters.
var nodeLabels = map[cu.CUgraphNodeType]struct {
	name string
	flag cu.CUgraphDebugDot_flags
}{
	cu.CU_GRAPH_NODE_TYPE_KERNEL:       {"KERNEL", cu.CU_GRAPH_DEBUG_DOT_FLAGS_KERNEL_NODE_PARAMS},
	cu.CU_GRAPH_NODE_TYPE_MEMCPY:       {"MEMCPY", cu.CU_GRAPH_DEBUG_DOT_FLAGS_MEMCPY_NODE_PARAMS},
	cu.CU_GRAPH_NODE_TYPE_MEMSET:       {"MEMSET", cu.CU_GRAPH_DEBUG_DOT_FLAGS_MEMSET_NODE_PARAMS},
	cu.CU_GRAPH_NODE_TYPE_HOST:         {"HOST", cu.CU_GRAPH_DEBUG_DOT_FLAGS_HOST_NODE_PARAMS},
	cu.CU_GRAPH_NODE_TYPE_GRAPH:        {"GRAPH", 0},
	cu.CU_GRAPH_NODE_TYPE_EMPTY:        {"EMPTY", 0},
	cu.CU_GRAPH_NODE_TYPE_WAIT_EVENT:   {"EVENT_WAIT", cu.CU_GRAPH_DEBUG_DOT_FLAGS_EVENT_NODE_PARAMS},
	cu.CU_GRAPH_NODE_TYPE_EVENT_RECORD: {"EVENT_RECORD", cu.CU_GRAPH_DEBUG_DOT_FLAGS_EVENT_NODE_PARAMS},
	cu.CU_GRAPH_NODE_TYPE_MEM_ALLOC:    {"MEM_ALLOC", cu.CU_GRAPH_DEBUG_DOT_FLAGS_MEM_ALLOC_NODE_PARAMS},
	cu.CU_GRAPH_NODE_TYPE_MEM_FREE:     {"MEM_FREE", cu.CU_GRAPH_DEBUG_DOT_FLAGS_MEM_FREE_NODE_PARAMS},
	cu.CU_GRAPH_NODE_TYPE_BATCH_MEM_OP: {"BATCH_MEM_OP", cu.CU_GRAPH_DEBUG_DOT_FLAGS_BATCH_MEM_OP_NODE_PARAMS},
	cu.CU_GRAPH_NODE_TYPE_CONDITIONAL:  {"CONDITIONAL", cu.CU_GRAPH_DEBUG_DOT_FLAGS_CONDITIONAL_NODE_PARAMS},
}

func details(a action) string {
	switch a := a.(type) {
	case *launch:
		return fmt.Sprintf("grid %v, block %v, %d bytes of dynamic shared memory", a.Grid, a.Block, a.DynamicShared)
	case *routine:
		return a.Name
	case *transfer:
		return fmt.Sprintf("%d x %d x %d bytes from %#x to %#x", a.Width, a.Height, a.Depth, a.from.base, a.to.base)
	case *fill:
		return fmt.Sprintf("%d x %d of %#x at %#x", a.Width, a.Height, a.Value, a.Dst)
	case hostCall:
		return fmt.Sprintf("%#x(%#x)", a.Fn, a.UserData)
	case eventWait:
		return fmt.Sprintf("event %#x", a.handle)
	case eventRecord:
		return fmt.Sprintf("event %#x", a.handle)
	case allocNode:
		return fmt.Sprintf("%d bytes at %#x", a.size, a.base)
	case freeNode:
		return fmt.Sprintf("%#x", a.base)
	case *memOps:
		return fmt.Sprintf("%d operations", len(a.list))
	case *conditional:
		return [...]string{"if", "while", "switch"}[a.kind]
	}
	return ""
}

func (g *graph) dot(flags cu.CUgraphDebugDot_flags) string {
	var text strings.Builder
	text.WriteString("digraph dot {\n")
	g.walk(func(g *graph) {
		fmt.Fprintf(&text, "subgraph cluster_%x {\nlabel=\"graph %#[1]x\";\n", g.handle)
		for _, n := range g.nodes {
			kind := nodeLabels[n.action.nodeType()]
			label := kind.name
			if l, ok := n.action.(*launch); ok {
				label += "\n" + l.fn.Name
			}
			for _, inner := range graphsOf(n.action) {
				label += fmt.Sprintf("\ngraph %#x", inner.handle)
			}
			if kind.flag != 0 && flags&(kind.flag|cu.CU_GRAPH_DEBUG_DOT_FLAGS_VERBOSE) != 0 {
				label += "\n" + details(n.action)
			}
			fmt.Fprintf(&text, "node_%x [label=%q];\n", n.handle, label)
			for _, e := range n.in {
				fmt.Fprintf(&text, "node_%x -> node_%x;\n", e.node.handle, n.handle)
			}
		}
		text.WriteString("}\n")
	})
	return text.String() + "}\n"
}

func (t *Thread) CuGraphDebugDotPrint(h cu.CUgraph, path *byte, flags uint32) cu.CUresult {
	return t.call(func() {
		valid(path != nil)
		text := t.d.graph(h).dot(cu.CUgraphDebugDot_flags(flags))
		t.d.unlocked(func() {
			require(os.WriteFile(abi.String(path), []byte(text), 0o666) == nil, cu.CUDA_ERROR_OPERATING_SYSTEM)
		})
	})
}
