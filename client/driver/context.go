package driver

import (
	"cmp"
	"sync"
	"sync/atomic"

	"rcuda/proto/abi"
	"rcuda/proto/abi/cu"
	"rcuda/proto/handle"
)

// context is a CUDA context. A primary one keeps its handle through resets, and has a new one on the wire each time.
type context struct {
	handle   cu.CUcontext
	device   *device
	primary  bool
	flags    atomic.Uint32
	fault    atomic.Uint32
	life     atomic.Pointer[life] // nil while it does not exist on the server
	legacy   stream
	attached atomic.Int32
	work     backlog // last is of the other streams that legacy waits for, and done is of all streams
}

// life is what a context has between its creation and its destruction or reset.
type life struct {
	id            handle.ID
	priorities    [2]int32 // least, greatest
	heap, managed *heap
	cacheConfig   atomic.Uint32
	sharing       atomic.Uint64 // the value of shared.epoch for which its kernels can reach all shared memory
}

// openContexts is the set of contexts that have a life.
var openContexts sync.Map

func newContext(d *device, primary bool, flags uint32) *context {
	c := &context{device: d, primary: primary}
	c.handle = cu.CUcontext(addLocal(handle.Context, 0, c))
	c.flags.Store(flags)
	c.legacy.handle, c.legacy.context = cu.CU_STREAM_LEGACY, c
	return c
}

func findContext(h cu.CUcontext) (*context, cu.CUresult) {
	c, result := stateOf[context](handle.Context, h)
	if c == nil {
		return nil, cmp.Or(result, cu.CUDA_ERROR_INVALID_CONTEXT)
	}
	return c, 0
}

// contextOrCurrent is for the functions to which no context means the current one.
func (t *Thread) contextOrCurrent(h cu.CUcontext) (*context, cu.CUresult) {
	if h != 0 {
		return findContext(h)
	}
	if c := t.current(); c != nil {
		return c, 0
	}
	return t.context()
}

// ifPassed is for the functions whose _v2 in CUDA 13 adds a context. Older bindings try that suffix on every name, and
// call what they find without the argument. They work on NVIDIA's drivers for CUDA 12, which lack these names, so
// whatever was left in the register counts as no context, unless it is or was one.
func ifPassed(h cu.CUcontext) cu.CUcontext {
	if handle.ID(h).Kind() != handle.Context {
		return 0
	}
	return h
}

// onWire is the handle by which the server knows the context, or 0.
func (c *context) onWire() handle.ID {
	if c != nil {
		if l := c.life.Load(); l != nil {
			return l.id
		}
	}
	return 0
}

func (c *context) failure() cu.CUresult {
	if c.device.server.link.Lost() {
		return lostServer
	}
	return cu.CUresult(c.fault.Load())
}

func (c *context) usable() cu.CUresult {
	if c.life.Load() == nil {
		return cu.CUDA_ERROR_CONTEXT_IS_DESTROYED
	}
	return c.failure()
}

// alive returns the current context and its life, if work can be done in it.
func (t *Thread) alive() (*context, *life, cu.CUresult) {
	c, result := t.context()
	if result != 0 {
		return nil, nil, result
	}
	if l := c.life.Load(); l != nil {
		return c, l, 0
	}
	return nil, nil, cu.CUDA_ERROR_CONTEXT_IS_DESTROYED
}

func (t *Thread) open(c *context, affinity *cu.CUexecAffinityParam, affinities int32) cu.CUresult {
	l := &life{heap: newHeap(c.device), managed: newHeap(c.device)}
	l.heap.decompressible, l.heap.keepsSpare = c.device.canDecompress(), true
	var id cu.CUcontext
	result := t.on(c.device.server).rcOpenContext(&id, c.device.ordinal, truth(c.primary), c.flagsToSend(c.flags.Load()), affinity, affinities, &l.priorities[0])
	if result == 0 {
		l.id = handle.ID(id)
		keep(handle.Context, id, c)
		c.fault.Store(0)
		c.life.Store(l)
		openContexts.Store(c, nil)
	}
	return result
}

func (t *Thread) close(c *context) cu.CUresult {
	l := c.life.Load()
	if l == nil {
		return 0
	}
	// Destruction waits for the context's work, and goes ahead whatever became of that.
	_ = t.insist(t.within(c).CuCtxSynchronize)
	t.freeAll(c, l)
	var result cu.CUresult
	_ = t.insist(func() cu.CUresult { result = t.within(c).rcCloseContext(cu.CUcontext(l.id)); return result })
	drop(l.id)
	c.life.Store(nil)
	openContexts.Delete(c)
	c.fault.Store(0)
	return result
}

func truth(b bool) int32 {
	if b {
		return 1
	}
	return 0
}

func checkContextFlags(flags uint32) cu.CUresult {
	schedule := flags & uint32(cu.CU_CTX_SCHED_MASK)
	return invalidIf(flags&^uint32(cu.CU_CTX_FLAGS_MASK) != 0 || schedule&(schedule-1) != 0)
}

// flagsToSend leaves out the flag that a primary context always has, and that is not among those documented for it.
func (c *context) flagsToSend(flags uint32) uint32 {
	if c.home().primary {
		return flags &^ uint32(cu.CU_CTX_MAP_HOST)
	}
	return flags
}

func (t *Thread) CuCtxCreate_v2(ctx *cu.CUcontext, flags uint32, dev cu.CUdevice) cu.CUresult {
	return t.CuCtxCreate_v3(ctx, nil, 0, flags, dev)
}

func (t *Thread) CuCtxCreate_v3(ctx *cu.CUcontext, affinity *cu.CUexecAffinityParam, affinities int32, flags uint32, dev cu.CUdevice) cu.CUresult {
	d, result := findDevice(dev)
	if result = cmp.Or(result, invalidIf(ctx == nil), checkContextFlags(flags)); result != 0 {
		return result
	}
	c := newContext(d, false, flags)
	if result := t.open(c, affinity, affinities); result != 0 {
		drop(handle.ID(c.handle))
		return result
	}
	t.contexts, *ctx = append(t.contexts, c), c.handle
	return 0
}

func (t *Thread) CuCtxCreate_v4(ctx *cu.CUcontext, params *cu.CUctxCreateParams, flags uint32, dev cu.CUdevice) cu.CUresult {
	if params == nil {
		return t.CuCtxCreate_v2(ctx, flags, dev)
	}
	if params.CigParams != nil {
		return Refuse("cuCtxCreate with CIG parameters", "it shares a queue with a graphics API on the server's machine")
	}
	return t.CuCtxCreate_v3(ctx, params.ExecAffinityParams, params.NumExecAffinityParams, flags, dev)
}

func (t *Thread) CuCtxDestroy_v2(ctx cu.CUcontext) cu.CUresult {
	if ctx == 0 {
		return cmp.Or(initialised(), cu.CUDA_ERROR_INVALID_VALUE)
	}
	c, result := findContext(ctx)
	if result != 0 || c.primary || c.green() != nil {
		return cmp.Or(result, cu.CUDA_ERROR_INVALID_CONTEXT)
	}
	result = t.close(c)
	drop(handle.ID(ctx))
	if t.current() == c {
		t.contexts = t.contexts[:len(t.contexts)-1]
	}
	return result
}

func (t *Thread) CuCtxAttach(ctx *cu.CUcontext, flags uint32) cu.CUresult {
	c, result := t.context()
	if result = cmp.Or(result, invalidIf(flags != 0 || ctx == nil)); result == 0 {
		c.attached.Add(1)
		*ctx = c.handle
	}
	return result
}

func (t *Thread) CuCtxDetach(ctx cu.CUcontext) cu.CUresult {
	c, result := findContext(ctx)
	if result != 0 || c != t.current() {
		return cmp.Or(result, cu.CUDA_ERROR_INVALID_CONTEXT)
	}
	if c.attached.Add(-1) >= 0 || c.primary {
		return 0
	}
	return t.CuCtxDestroy_v2(ctx)
}

func (t *Thread) CuCtxPushCurrent_v2(ctx cu.CUcontext) cu.CUresult {
	if ctx == 0 {
		return cmp.Or(initialised(), cu.CUDA_ERROR_INVALID_VALUE)
	}
	c, result := findContext(ctx)
	if result == 0 {
		t.contexts = append(t.contexts, c)
	}
	return result
}

func (t *Thread) CuCtxPopCurrent_v2(ctx *cu.CUcontext) cu.CUresult {
	c := t.current()
	if c == nil {
		return cmp.Or(initialised(), cu.CUDA_ERROR_INVALID_CONTEXT)
	}
	if t.contexts = t.contexts[:len(t.contexts)-1]; ctx != nil {
		*ctx = c.handle
	}
	return 0
}

func (t *Thread) CuCtxSetCurrent(ctx cu.CUcontext) cu.CUresult {
	rest := max(len(t.contexts)-1, 0)
	if ctx == 0 {
		t.contexts = t.contexts[:rest]
		return initialised()
	}
	c, result := findContext(ctx)
	if result == 0 {
		t.contexts = append(t.contexts[:rest], c)
	}
	return result
}

func (t *Thread) CuCtxGetCurrent(ctx *cu.CUcontext) cu.CUresult {
	var h cu.CUcontext
	if c := t.current(); c != nil {
		h = c.handle
	}
	return give(ctx, h, initialised())
}

// ask answers a question about a context, which still has an answer after a fault.
func ask[T any](t *Thread, p *T, ctx cu.CUcontext, answer func(*context, *life) T) cu.CUresult {
	c, result := t.contextOrCurrent(ctx)
	if result != 0 {
		return result
	}
	l := c.life.Load()
	if l == nil {
		return cu.CUDA_ERROR_CONTEXT_IS_DESTROYED
	}
	return give(p, answer(c, l), 0)
}

func (t *Thread) CuCtxGetDevice(dev *cu.CUdevice) cu.CUresult { return t.CuCtxGetDevice_v2(dev, 0) }

func (t *Thread) CuCtxGetDevice_v2(dev *cu.CUdevice, ctx cu.CUcontext) cu.CUresult {
	ctx = ifPassed(ctx)
	// A primary context keeps its device while it is reset.
	if c, _ := t.contextOrCurrent(ctx); c != nil && c.primary {
		return give(dev, c.device.ordinal, 0)
	}
	return ask(t, dev, ctx, func(c *context, _ *life) cu.CUdevice { return c.device.ordinal })
}

func (t *Thread) CuCtxGetFlags(flags *uint32) cu.CUresult {
	return ask(t, flags, 0, func(c *context, _ *life) uint32 { return c.flags.Load() })
}

func (t *Thread) CuCtxSetFlags(flags uint32) cu.CUresult {
	c, result := t.context()
	if result = cmp.Or(result, checkContextFlags(flags)); result != 0 {
		return result
	}
	if result = t.remote.CuCtxSetFlags(c.flagsToSend(flags)); result == 0 {
		c.flags.Store(flags)
	}
	return result
}

// CuCtxSetCacheConfig notes the setting, on which occupancy depends.
func (t *Thread) CuCtxSetCacheConfig(config cu.CUfunc_cache) cu.CUresult {
	_, l, result := t.alive()
	if result == 0 {
		result = t.remote.CuCtxSetCacheConfig(config)
	}
	if result == 0 {
		l.cacheConfig.Store(uint32(config))
	}
	return result
}

func (t *Thread) CuCtxGetId(ctx cu.CUcontext, id *uint64) cu.CUresult {
	return ask(t, id, ctx, func(_ *context, l *life) uint64 { return uint64(l.id) })
}

func (t *Thread) CuCtxGetStreamPriorityRange(least, greatest *int32) cu.CUresult {
	var priorities [2]int32
	result := ask(t, &priorities, 0, func(_ *context, l *life) [2]int32 { return l.priorities })
	if result == 0 {
		abi.Put(least, priorities[0])
		abi.Put(greatest, priorities[1])
	}
	return result
}

func (t *Thread) CuCtxSynchronize_v2(ctx cu.CUcontext) cu.CUresult {
	c, result := t.contextOrCurrent(ifPassed(ctx))
	if result == 0 {
		result = c.usable()
	}
	if result != 0 {
		return result
	}
	return t.within(c).CuCtxSynchronize()
}
