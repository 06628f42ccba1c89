package driver

import (
	"cmp"
	"maps"
	"sync"
	"sync/atomic"

	"rcuda/proto/abi"
	"rcuda/proto/abi/cu"
	"rcuda/proto/codec"
	"rcuda/proto/handle"
	"rcuda/proto/wire"
)

// function is a kernel in one context, with all that is needed to launch it without asking.
type function struct {
	handle  cu.CUfunction
	context *context
	name    *byte
	params  []wire.Param
	size    uint32
	gone    atomic.Bool

	initial    map[int32]int32 // the attributes as it was loaded
	own        sync.Map        // settings made on it, which override those of its kernel
	attributes atomic.Pointer[functionAttributes]
	setBefore  sync.Map // the attributes that the program has set
	mu         sync.Mutex
	vetted     map[string]struct{} // unusual launches that the driver has accepted
}

// functionAttributes is replaced whole when the program sets one.
type functionAttributes struct {
	values                 map[int32]int32
	threads, dynamicShared uint32
	unusual                bool     // the kernel has demands that only the driver checks
	occupancy              sync.Map // answers, by occupancyKey
}

func (f *function) clean() { f.gone.Store(true) }

func (f *function) setAttributes(values map[int32]int32) {
	get := func(a cu.CUfunction_attribute) uint32 { return uint32(values[int32(a)]) }
	f.attributes.Store(&functionAttributes{
		values: values, threads: get(cu.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK),
		dynamicShared: get(cu.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES),
		unusual:       get(cu.CU_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET)|get(cu.CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH) != 0,
	})
	f.mu.Lock()
	defer f.mu.Unlock()
	f.vetted = map[string]struct{}{}
}

func decodeFunction(h cu.CUfunction, c *context, answer *jsonReceiver) (*function, cu.CUresult) {
	var d wire.Function
	if result := answer.decode(c.device.server, &d); result != 0 {
		return nil, result
	}
	return newFunction(h, c, &d)
}

func newFunction(h cu.CUfunction, c *context, d *wire.Function) (*function, cu.CUresult) {
	f := &function{handle: h, context: c, name: abi.CString(d.Name), params: d.Params, size: d.ParamBytes(), initial: d.Attributes}
	for _, p := range f.params {
		if !fits(uint64(p.Offset), uint64(p.Size), uint64(min(f.size, wire.MaxParamBytes))) {
			return nil, linkResult(c.device.server.link.Fail(codec.ErrMalformed))
		}
	}
	f.setAttributes(d.Attributes)
	return keep(handle.Function, h, f), 0
}

// function resolves a CUfunction, or a CUkernel in its place, which means its function in c or else the current context.
func (t *Thread) function(h cu.CUfunction, c *context) (*function, cu.CUresult) {
	if handle.ID(h).Kind() == handle.Kernel {
		return t.kernelFunction(cu.CUkernel(h), c)
	}
	o, result := find(handle.Function, h)
	if result != 0 {
		return nil, result
	}
	if f, ok := o.state.Load().(*function); ok {
		return f, 0
	}
	if c = o.context; c == nil {
		return nil, cu.CUDA_ERROR_INVALID_CONTEXT
	}
	var answer jsonReceiver
	if result := t.within(c).into(&answer).rcDescribeFunction(h); result != 0 {
		return nil, result
	}
	return decodeFunction(h, c, &answer)
}

func giveAttribute(value *int32, values map[int32]int32, attribute cu.CUfunction_attribute) cu.CUresult {
	v, known := values[int32(attribute)]
	return give(value, v, invalidIf(!known))
}

func (f *function) paramInfo(index uint64, offset, size *uint64) cu.CUresult {
	if index >= uint64(len(f.params)) || offset == nil {
		return cu.CUDA_ERROR_INVALID_VALUE
	}
	*offset = uint64(f.params[index].Offset)
	abi.Put(size, uint64(f.params[index].Size))
	return 0
}

func (t *Thread) setAttribute(f *function, attribute cu.CUfunction_attribute, value int32) cu.CUresult {
	values := f.attributes.Load().values
	// Libraries set the same value before every launch.
	if _, set := f.setBefore.Load(attribute); set && values[int32(attribute)] == value {
		return 0
	}
	if result := t.within(f.context).CuFuncSetAttribute(f.handle, attribute, value); result != 0 {
		return result
	}
	values = maps.Clone(f.attributes.Load().values)
	values[int32(attribute)] = value
	f.setAttributes(values)
	f.setBefore.Store(attribute, nil)
	return 0
}

// withFunction calls do with the function behind h.
func (t *Thread) withFunction(h cu.CUfunction, do func(*function) cu.CUresult) cu.CUresult {
	f, result := t.function(h, nil)
	if result != 0 {
		return result
	}
	return do(f)
}

func (t *Thread) CuFuncGetAttribute(value *int32, attribute cu.CUfunction_attribute, h cu.CUfunction) cu.CUresult {
	return t.withFunction(h, func(f *function) cu.CUresult { return giveAttribute(value, f.attributes.Load().values, attribute) })
}

func (t *Thread) CuFuncSetAttribute(h cu.CUfunction, attribute cu.CUfunction_attribute, value int32) cu.CUresult {
	if attribute == cacheSetting {
		return cmp.Or(initialised(), cu.CUDA_ERROR_INVALID_VALUE)
	}
	return t.override(h, attribute, value)
}

// override changes a function alone, whatever is set for its kernel before or after.
func (t *Thread) override(h cu.CUfunction, attribute cu.CUfunction_attribute, value int32) cu.CUresult {
	return t.withFunction(h, func(f *function) cu.CUresult {
		result := t.apply(f, attribute, value)
		if old, _ := f.own.Load(attribute); result == 0 && old != value {
			f.own.Store(attribute, value)
		}
		return result
	})
}

func (t *Thread) apply(f *function, attribute cu.CUfunction_attribute, value int32) cu.CUresult {
	if attribute != cacheSetting {
		return t.setAttribute(f, attribute, value)
	}
	if cu.CUfunc_cache(value) > cu.CU_FUNC_CACHE_PREFER_EQUAL {
		return cu.CUDA_ERROR_INVALID_VALUE
	}
	f.attributes.Load().occupancy.Clear()
	return t.within(f.context).CuFuncSetCacheConfig(f.handle, cu.CUfunc_cache(value))
}

func (t *Thread) CuFuncGetName(name **byte, h cu.CUfunction) cu.CUresult {
	if h == 0 || name == nil {
		return cmp.Or(initialised(), cu.CUDA_ERROR_INVALID_VALUE)
	}
	return t.withFunction(h, func(f *function) cu.CUresult { putPointer(name, f.name); return 0 })
}

func (t *Thread) CuFuncGetParamInfo(h cu.CUfunction, index uint64, offset, size *uint64) cu.CUresult {
	return t.withFunction(h, func(f *function) cu.CUresult { return f.paramInfo(index, offset, size) })
}

func (t *Thread) CuFuncSetCacheConfig(h cu.CUfunction, config cu.CUfunc_cache) cu.CUresult {
	return t.override(h, cacheSetting, int32(config))
}
