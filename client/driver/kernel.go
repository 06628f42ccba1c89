package driver

import (
	"cmp"
	"sync"
	"sync/atomic"

	"rcuda/proto/abi/cu"
	"rcuda/proto/handle"
)

// kernel is a function of a library, in whichever context.
type kernel struct {
	handle  cu.CUkernel
	library *library
	name    string
	cName   *byte
	recent  atomic.Pointer[function]

	mu       sync.Mutex
	settings map[kernelSetting]int32
	ready    map[*context]*function // those that have had the settings
}

type kernelSetting struct {
	device    *device
	attribute cu.CUfunction_attribute // or cacheSetting
}

const cacheSetting = ^cu.CUfunction_attribute(0)

// kernelFunction returns a kernel's function in c, or in the current context.
func (t *Thread) kernelFunction(h cu.CUkernel, c *context) (*function, cu.CUresult) {
	k, result := stateOf[kernel](handle.Kernel, h)
	if result == 0 && c == nil {
		c, result = t.context()
	}
	if result != 0 {
		return nil, result
	}
	c = c.home()
	if f := k.recent.Load(); f != nil && f.context == c && !f.gone.Load() {
		return f, 0
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	f := k.ready[c]
	if f == nil || f.gone.Load() {
		if f, result = t.prepare(k, c); result != 0 {
			return nil, result
		}
		k.ready[c] = f
	}
	k.recent.Store(f)
	return f, 0
}

func (t *Thread) prepare(k *kernel, c *context) (*function, cu.CUresult) {
	m, result := t.moduleOf(k.library, c, k.name)
	if result != 0 {
		return nil, result
	}
	f, result := t.functionIn(m, k.name)
	for setting, value := range k.settings {
		if result == 0 && setting.device == c.device {
			result = t.inherit(f, setting.attribute, value)
		}
	}
	return f, result
}

// inherit gives a function a setting of its kernel's. One that it overrides is still tried, for the driver to check it.
func (t *Thread) inherit(f *function, attribute cu.CUfunction_attribute, value int32) cu.CUresult {
	result := t.apply(f, attribute, value)
	if own, overridden := f.own.Load(attribute); overridden && result == 0 {
		return t.apply(f, attribute, own.(int32))
	}
	return result
}

// functionOn returns a kernel's function in some context on a device.
func (t *Thread) functionOn(h cu.CUkernel, dev cu.CUdevice) (*function, cu.CUresult) {
	d, result := findDevice(dev)
	if result != 0 {
		return nil, result
	}
	c := t.current()
	if c.onWire() == 0 || c.device != d {
		if c, result = t.contextOn(d, nil); result != 0 {
			return nil, result
		}
	}
	return t.kernelFunction(h, c)
}

// configure changes a kernel in the present and future contexts of a device.
func (t *Thread) configure(h cu.CUkernel, dev cu.CUdevice, attribute cu.CUfunction_attribute, value int32) cu.CUresult {
	f, result := t.functionOn(h, dev)
	k, found := stateOf[kernel](handle.Kernel, h)
	if result = cmp.Or(result, found); result != 0 {
		return result
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	for c, other := range k.ready {
		if result == 0 && c.device == f.context.device && !other.gone.Load() {
			result = t.inherit(other, attribute, value)
		}
	}
	if result == 0 {
		k.settings[kernelSetting{f.context.device, attribute}] = value
	}
	return result
}

func (t *Thread) CuKernelSetAttribute(attribute cu.CUfunction_attribute, value int32, h cu.CUkernel, dev cu.CUdevice) cu.CUresult {
	if attribute == cacheSetting {
		return cu.CUDA_ERROR_INVALID_VALUE
	}
	return t.configure(h, dev, attribute, value)
}

func (t *Thread) CuKernelSetCacheConfig(h cu.CUkernel, config cu.CUfunc_cache, dev cu.CUdevice) cu.CUresult {
	return t.configure(h, dev, cacheSetting, int32(config))
}

func (t *Thread) CuKernelGetAttribute(value *int32, attribute cu.CUfunction_attribute, h cu.CUkernel, dev cu.CUdevice) cu.CUresult {
	f, result := t.functionOn(h, dev)
	k, found := stateOf[kernel](handle.Kernel, h)
	if result = cmp.Or(result, found, invalidIf(attribute == cacheSetting)); result != 0 {
		return result
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if v, set := k.settings[kernelSetting{f.context.device, attribute}]; set {
		return give(value, v, 0)
	}
	return giveAttribute(value, f.initial, attribute)
}

func (t *Thread) CuKernelGetParamInfo(h cu.CUkernel, index uint64, offset, size *uint64) cu.CUresult {
	var dev cu.CUdevice
	if c := t.current(); c != nil {
		dev = c.device.ordinal
	}
	f, result := t.functionOn(h, dev)
	if result != 0 {
		return result
	}
	return f.paramInfo(index, offset, size)
}

func (t *Thread) CuKernelGetFunction(out *cu.CUfunction, h cu.CUkernel) cu.CUresult {
	f, result := t.kernelFunction(h, nil)
	if result != 0 {
		return result
	}
	return give(out, f.handle, 0)
}

func (t *Thread) CuKernelGetLibrary(out *cu.CUlibrary, h cu.CUkernel) cu.CUresult {
	k, result := stateOf[kernel](handle.Kernel, h)
	if result != 0 {
		return result
	}
	return give(out, k.library.handle, 0)
}

func (t *Thread) CuKernelGetName(name **byte, h cu.CUkernel) cu.CUresult {
	k, result := stateOf[kernel](handle.Kernel, h)
	if result = cmp.Or(initialised(), invalidIf(h == 0 || name == nil), result); result == 0 {
		putPointer(name, k.cName)
	}
	return result
}
