package worker

import (
	"cmp"
	"math"
	"math/bits"
	"slices"
	"sort"
	"sync"
	"unsafe"

	"rcuda/proto/abi"
	"rcuda/proto/abi/cu"
	"rcuda/proto/handle"
	"rcuda/proto/wire"
)

// plus and times stop at a number that is in no range.
func plus(a, b uint64) uint64 {
	if a > math.MaxUint64-b {
		return math.MaxUint64
	}
	return a + b
}

func times(a, b uint64) uint64 {
	if over, _ := bits.Mul64(a, b); over != 0 {
		return math.MaxUint64
	}
	return a * b
}

type span struct{ start, end uint64 }

func spanOf(address cu.CUdeviceptr, size uint64) span {
	return span{uint64(address), plus(uint64(address), size)}
}

func (s span) holds(inner span) bool { return s.start <= inner.start && inner.end <= s.end }

// addressSet is a set of addresses, as spans that do not touch.
type addressSet struct {
	mu    sync.RWMutex
	spans []span
}

// touching returns the indices of the spans that overlap or adjoin s.
func (set *addressSet) touching(s span) (from, to int) {
	from = sort.Search(len(set.spans), func(i int) bool { return set.spans[i].end >= s.start })
	for to = from; to < len(set.spans) && set.spans[to].start <= s.end; {
		to++
	}
	return from, to
}

func (set *addressSet) add(address cu.CUdeviceptr, size uint64) cu.CUresult {
	set.mu.Lock()
	defer set.mu.Unlock()
	s := spanOf(address, size)
	from, to := set.touching(s)
	if from < to {
		s = span{min(s.start, set.spans[from].start), max(s.end, set.spans[to-1].end)}
	}
	set.spans = slices.Replace(set.spans, from, to, s)
	return 0
}

func (set *addressSet) remove(address cu.CUdeviceptr, size uint64) cu.CUresult {
	set.mu.Lock()
	defer set.mu.Unlock()
	s := spanOf(address, size)
	if from, to := set.touching(s); from < to && size > 0 {
		rest := []span{{set.spans[from].start, s.start}, {s.end, set.spans[to-1].end}}
		set.spans = slices.Replace(set.spans, from, to, slices.DeleteFunc(rest, func(r span) bool { return r.start >= r.end })...)
	}
	return 0
}

func (set *addressSet) holds(s span) bool {
	set.mu.RLock()
	defer set.mu.RUnlock()
	i := sort.Search(len(set.spans), func(i int) bool { return set.spans[i].end >= s.start })
	return i < len(set.spans) && set.spans[i].holds(s)
}

// variable is one of a module's, whose address the client has asked for.
type variable struct {
	span
	module handle.ID
}

// variableSet finds a variable by any address in it, which cuMemGetAddressRange is not documented to do.
type variableSet struct {
	mu   sync.RWMutex
	list []variable // in order, and with no overlap
}

func (set *variableSet) firstPast(address uint64) int {
	return sort.Search(len(set.list), func(i int) bool { return set.list[i].end > address })
}

// add forgets the variables that v overlaps, since their modules have gone.
func (set *variableSet) add(v variable) {
	set.mu.Lock()
	defer set.mu.Unlock()
	from := set.firstPast(v.start)
	to := from
	for to < len(set.list) && set.list[to].start < v.end {
		to++
	}
	set.list = slices.Replace(set.list, from, to, v)
}

// moduleOf returns that of the variable which holds all of s.
func (set *variableSet) moduleOf(s span) (handle.ID, bool) {
	set.mu.RLock()
	defer set.mu.RUnlock()
	if i := set.firstPast(s.start); i < len(set.list) && set.list[i].holds(s) {
		return set.list[i].module, true
	}
	return 0, false
}

// owns reports whether a range is all in memory that the session has allocated.
func (x *executor) owns(address cu.CUdeviceptr, size uint64) bool {
	s := spanOf(address, size)
	return size == 0 || x.owned.holds(s) || x.isVariable(s) || x.isDeviceMemory(s)
}

func (x *executor) isVariable(s span) bool {
	module, found := x.variables.moduleOf(s)
	if found {
		_, found = x.objects.Get(handle.Module, module)
	}
	return found
}

// isDeviceMemory asks the driver about the rest, such as a math library's buffer. All device memory in this process is the session's.
func (x *executor) isDeviceMemory(s span) bool {
	q := (*struct {
		attributes [2]cu.CUpointer_attribute
		answers    [2]uint32
		into       [2]uintptr
		base       cu.CUdeviceptr
		size       uint64
	})(unsafe.Pointer(unsafe.SliceData(x.arena.Alloc(48))))
	q.attributes, q.answers = [2]cu.CUpointer_attribute{cu.CU_POINTER_ATTRIBUTE_MEMORY_TYPE, cu.CU_POINTER_ATTRIBUTE_IS_MANAGED}, [2]uint32{}
	q.into = [2]uintptr{abi.Addr(&q.answers[0]), abi.Addr(&q.answers[1])}
	return x.CuPointerGetAttributes(2, &q.attributes[0], &q.into[0], cu.CUdeviceptr(s.start)) == 0 &&
		(cu.CUmemorytype(q.answers[0]) == cu.CU_MEMORYTYPE_DEVICE || q.answers[1] != 0) &&
		x.CuMemGetAddressRange_v2(&q.base, &q.size, cu.CUdeviceptr(s.start)) == 0 && spanOf(q.base, q.size).holds(s)
}

// makesPages reports whether a twin is new memory, and not a view of some that the client names.
func makesPages(backing int32) bool {
	return backing == wire.HostMemory || backing == wire.LentMemory || backing == wire.LentView
}

func (x *executor) ownsRows(address cu.CUdeviceptr, pitch, width, height uint64) bool {
	return width == 0 || height == 0 || x.owns(address, plus(times(height-1, pitch), width))
}

// side is one end of a box.
type side struct {
	*cu.CUDA_MEMCPY3D
	kind                   cu.CUmemorytype
	host                   uintptr
	device                 cu.CUdeviceptr
	x, y, z, pitch, height uint64
}

func source(b *cu.CUDA_MEMCPY3D) side {
	return side{b, b.SrcMemoryType, b.SrcHost, b.SrcDevice, b.SrcXInBytes, b.SrcY, b.SrcZ, b.SrcPitch, b.SrcHeight}
}

func destination(b *cu.CUDA_MEMCPY3D) side {
	return side{b, b.DstMemoryType, b.DstHost, b.DstDevice, b.DstXInBytes, b.DstY, b.DstZ, b.DstPitch, b.DstHeight}
}

func (x *executor) ownsBox(b *cu.CUDA_MEMCPY3D) bool {
	return b != nil && x.ownsSide(source(b)) && x.ownsSide(destination(b))
}

func (x *executor) ownsSide(s side) bool {
	if s.kind == cu.CU_MEMORYTYPE_ARRAY || s.WidthInBytes == 0 || s.Height == 0 || s.Depth == 0 {
		return true // the driver knows an array's bounds
	}
	base := uint64(s.device)
	if s.kind == cu.CU_MEMORYTYPE_HOST {
		base = uint64(s.host)
	}
	// A pitch or a height of 0 may stand for the box's own.
	pitch, height := cmp.Or(s.pitch, s.WidthInBytes), cmp.Or(s.height, s.Height)
	first := plus(plus(base, s.x), times(plus(times(s.z, s.height), s.y), s.pitch))
	last := plus(plus(base, s.x), times(plus(times(plus(s.z, s.Depth-1), height), plus(s.y, s.Height-1)), pitch))
	return last != math.MaxUint64 && x.owns(cu.CUdeviceptr(first), plus(last-first, s.WidthInBytes))
}

func (x *executor) ownsOperands(operations []cu.CUstreamBatchMemOpParams) bool {
	for i := range operations {
		size := uint64(8)
		switch *operations[i].Operation() {
		case cu.CU_STREAM_MEM_OP_BARRIER, cu.CU_STREAM_MEM_OP_FLUSH_REMOTE_WRITES:
			continue
		case cu.CU_STREAM_MEM_OP_WAIT_VALUE_32, cu.CU_STREAM_MEM_OP_WRITE_VALUE_32:
			size = 4
		}
		if !x.owns(operations[i].WriteValue().Address, size) { // a wait has its address in the same place
			return false
		}
	}
	return true
}

func (x *executor) ownsNode(p *cu.CUgraphNodeParams, packed *uint8, size uint32) bool {
	switch p.Type {
	case cu.CU_GRAPH_NODE_TYPE_MEMCPY:
		return x.ownsBox(&p.Memcpy().CopyParams)
	case cu.CU_GRAPH_NODE_TYPE_MEMSET:
		m := p.Memset()
		return x.ownsRows(m.Dst, m.Pitch, times(m.Width, uint64(m.ElementSize)), m.Height)
	case cu.CU_GRAPH_NODE_TYPE_BATCH_MEM_OP:
		operations, result := arrayIn[cu.CUstreamBatchMemOpParams](packed, size, uint64(p.MemOp().Count))
		return result == 0 && x.ownsOperands(abi.Slice(operations, p.MemOp().Count))
	}
	return true
}
