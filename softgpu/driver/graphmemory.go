package driver

import (
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"rcuda/proto/abi"
	"rcuda/proto/abi/cu"
)

// graphMemory is the memory of an allocation node. It keeps its address while a graph refers to it or it is live, and
// kernels can reach it only between a stream's allocating and freeing it.
type graphMemory struct {
	*allocation
	d              *Driver
	params         cu.CUDA_MEM_ALLOC_NODE_PARAMS
	owner, freedBy *graph
	live           bool // as of the work submitted so far
	refs           int
}

func (m *graphMemory) addRefs(n int) {
	if m.refs += n; m.refs == 0 {
		m.d.drop(m.allocation)
	}
}

func (m *graphMemory) bulk() uint64 { return uint64(len(m.bytes)) }

type allocNode struct{ *graphMemory }

func (d *Driver) newAllocNode(g *graph, p *cu.CUDA_MEM_ALLOC_NODE_PARAMS) allocNode {
	dev, grants := d.poolDevice(p.PoolProps), slices.Clone(d.accessList(p.AccessDescs, p.AccessDescCount))
	valid(p.Bytesize > 0)
	require(p.Bytesize <= dev.total, cu.CUDA_ERROR_OUT_OF_MEMORY)
	m := &graphMemory{d: d, owner: g}
	m.allocation = d.place(&allocation{kind: pooledMemory, dev: dev, access: accessOf(dev), graph: m, dormant: true}, p.Bytesize)
	applyAccess(m.access, grants)
	p.Dptr = cu.CUdeviceptr(m.base)
	m.params = *p
	m.params.AccessDescs = unsafe.SliceData(grants)
	g.hold(m, 1)
	g.hasMemory = true
	return allocNode{m}
}

func (allocNode) nodeType() cu.CUgraphNodeType { return cu.CU_GRAPH_NODE_TYPE_MEM_ALLOC }

func (n allocNode) submitTo(s *stream) {
	used := &n.dev.graphPool.used
	used.set(used.now + n.bulk())
	n.live = true
	n.addRefs(1)
	s.submit(operation{finish: func() { n.dormant = false }})
}

type freeNode struct{ *graphMemory }

func (d *Driver) newFreeNode(g *graph, ptr cu.CUdeviceptr) freeNode {
	a := d.allocationAt(uint64(ptr))
	valid(a != nil && a.graph != nil)
	m := a.graph
	valid(m.freedBy == nil || m.freedBy != g && m.freedBy != m.owner && g != m.owner)
	g.hold(m, 1)
	m.freedBy, g.hasMemory = g, true
	return freeNode{m}
}

func (freeNode) nodeType() cu.CUgraphNodeType { return cu.CU_GRAPH_NODE_TYPE_MEM_FREE }

func (n freeNode) submitTo(s *stream) {
	n.dev.graphPool.used.now -= n.bulk()
	n.live = false
	s.submit(operation{finish: func() {
		if n.dormant = true; len(n.bytes) > smallBytes {
			_ = unix.Madvise(n.bytes, unix.MADV_DONTNEED) // at worst the pages stay until the graph ends
		}
		n.addRefs(-1)
	}})
}

// reserveMemory checks that the sequence allocates only what is free and frees only what is live, and makes room for it.
// With autoFree it returns the frees that must come first.
func (q sequence) reserveMemory(autoFree bool) (frees sequence) {
	live := map[*graphMemory]bool{}
	for _, step := range q {
		switch n := step.(type) {
		case allocNode:
			if n.live {
				valid(autoFree)
				frees = append(frees, freeNode(n))
			}
			live[n.graphMemory] = true
		case freeNode:
			is, seen := live[n.graphMemory]
			valid(is || !seen && n.live)
			live[n.graphMemory] = false
		}
	}
	q.reservePeak()
	return frees
}

// reservePeak makes room for the most that the sequence has allocated at once.
func (q sequence) reservePeak() {
	change, peak := map[*device]int64{}, map[*device]int64{}
	for _, step := range q {
		switch n := step.(type) {
		case allocNode:
			if !n.live {
				change[n.dev] += int64(n.bulk())
			}
			peak[n.dev] = max(peak[n.dev], change[n.dev])
		case freeNode:
			change[n.dev] -= int64(n.bulk())
		}
	}
	for dev, bytes := range peak {
		dev.graphPool.reserve(uint64(bytes))
	}
}

func (t *Thread) CuGraphMemAllocNodeGetParams(h cu.CUgraphNode, p *cu.CUDA_MEM_ALLOC_NODE_PARAMS) cu.CUresult {
	return t.call(func() { put(p, actionOf[allocNode](t.d, h).params) })
}

func (t *Thread) CuGraphMemFreeNodeGetParams(h cu.CUgraphNode, ptr *cu.CUdeviceptr) cu.CUresult {
	return t.call(func() { put(ptr, actionOf[freeNode](t.d, h).params.Dptr) })
}

func (t *Thread) CuDeviceGraphMemTrim(dev cu.CUdevice) cu.CUresult {
	return t.call(func() { t.d.device(dev).graphPool.trim(0) })
}

// graphGauge finds the gauge that an attribute reads, and whether it reads its high-water mark.
func (d *Driver) graphGauge(dev cu.CUdevice, id cu.CUgraphMem_attribute) (g *gauge, high bool) {
	p := &d.device(dev).graphPool
	valid(id <= cu.CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH)
	return [...]*gauge{&p.used, &p.reserved}[id/2], id%2 == 1
}

func (t *Thread) CuDeviceGetGraphMemAttribute(dev cu.CUdevice, id cu.CUgraphMem_attribute, value uintptr) cu.CUresult {
	return t.call(func() {
		g, high := t.d.graphGauge(dev, id)
		if put(abi.At[uint64](value), g.now); high {
			put(abi.At[uint64](value), g.high)
		}
	})
}

func (t *Thread) CuDeviceSetGraphMemAttribute(dev cu.CUdevice, id cu.CUgraphMem_attribute, value uintptr) cu.CUresult {
	return t.call(func() {
		g, high := t.d.graphGauge(dev, id)
		valid(high)
		g.resetHigh(value)
	})
}
