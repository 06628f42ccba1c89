package driver

import (
	"cmp"
	"unsafe"

	"rcuda/proto/abi"
	"rcuda/proto/abi/cu"
	"rcuda/proto/wire"
)

// launchLimits are a device's attributes that every launch is checked against.
type launchLimits struct {
	grid, block [3]uint32
	threads     uint32
}

func newLaunchLimits(d *device) (l launchLimits) {
	for i := range cu.CUdevice_attribute(3) {
		l.grid[i] = uint32(d.attribute(cu.CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X + i))
		l.block[i] = uint32(d.attribute(cu.CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X + i))
	}
	l.threads = uint32(d.attribute(cu.CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK))
	return l
}

// within reports whether each of x, y and z is from 1 to its limit.
func within(x, y, z uint32, limit *[3]uint32) bool {
	return x-1 < limit[0] && y-1 < limit[1] && z-1 < limit[2]
}

// launchScratch lets a thread launch without allocating.
type launchScratch struct {
	config      cu.CUlaunchConfig
	head        wire.LaunchHead
	cooperative cu.CUlaunchAttribute
	params      []byte
	key         []byte
}

// pack lays out a launch's parameters as the kernel takes them, in packed's memory if there is room.
func (f *function) pack(packed []byte, params, extra *uintptr) ([]byte, cu.CUresult) {
	packed = append(packed[:0], make([]byte, f.size)...)
	switch {
	case params != nil && extra != nil:
		return packed, cu.CUDA_ERROR_INVALID_VALUE
	case extra != nil:
		return packed, unpackExtra(packed, extra)
	case params == nil:
		return packed, invalidIf(len(f.params) > 0)
	}
	for i, address := range abi.Slice(params, len(f.params)) {
		if address == 0 {
			return packed, cu.CUDA_ERROR_INVALID_VALUE
		}
		copy(packed[f.params[i].Offset:], abi.Bytes(address, uint64(f.params[i].Size)))
	}
	return packed, 0
}

func unpackExtra(packed []byte, extra *uintptr) cu.CUresult {
	var buffer uintptr
	var size uint64
	for ; *extra != cu.CU_LAUNCH_PARAM_END; extra = (*uintptr)(unsafe.Add(unsafe.Pointer(extra), 16)) {
		switch value := abi.Slice(extra, 2)[1]; {
		case *extra == cu.CU_LAUNCH_PARAM_BUFFER_POINTER:
			buffer = value
		case *extra == cu.CU_LAUNCH_PARAM_BUFFER_SIZE && value != 0:
			size = *abi.At[uint64](value)
		default:
			return cu.CUDA_ERROR_INVALID_VALUE
		}
	}
	// A struct of the parameters may have padding at its end.
	return invalidIf(copy(packed, abi.Bytes(buffer, min(size, uint64(len(packed))))) < len(packed))
}

// launchKernel launches with the configuration in the thread's scratch.
func (t *Thread) launchKernel(h cu.CUfunction, params, extra *uintptr) cu.CUresult {
	config := &t.launch.config
	s, result := t.workStream(config.HStream)
	if result != 0 {
		return result
	}
	f, result := t.function(h, s.context)
	if result != 0 || f.context != s.context && f.context != s.context.home() {
		return cmp.Or(result, cu.CUDA_ERROR_INVALID_HANDLE)
	}
	limits, threads := &s.context.device.limits, config.BlockDimX*config.BlockDimY*config.BlockDimZ
	if !within(config.GridDimX, config.GridDimY, config.GridDimZ, &limits.grid) ||
		!within(config.BlockDimX, config.BlockDimY, config.BlockDimZ, &limits.block) || threads > limits.threads ||
		config.NumAttrs > 0 && config.Attrs == nil {
		return cu.CUDA_ERROR_INVALID_VALUE
	}
	if t.launch.params, result = f.pack(t.launch.params, params, extra); result != 0 {
		return result
	}
	config.HStream = s.handle
	f.notice(t.launch.params, params)
	if result := t.beforeWork(s); result != 0 {
		return result
	}
	defer s.working()
	if a := f.attributes.Load(); threads > a.threads || config.SharedMemBytes > a.dynamicShared || a.unusual || config.NumAttrs > 0 {
		if result := t.launchUnusual(s, f); result != 0 {
			return result
		}
		return t.afterLaunch(s, abi.Slice(config.Attrs, config.NumAttrs))
	}
	return t.queueLaunch(s, f)
}

// queueLaunch is the short way for the most frequent call of all. It leaves to sendLaunch what needs forward's rules.
func (t *Thread) queueLaunch(s *stream, f *function) cu.CUresult {
	sv, context := s.context.device.server, s.context.onWire()
	if world.blocking || sv.captures.Load() > 0 || context == 0 {
		return t.sendLaunch(s, f, asListed)
	}
	c, head := &t.launch.config, &t.launch.head
	head.Function, head.Stream, head.Shared = uint64(f.handle), uint64(s.handle), c.SharedMemBytes
	head.Grid, head.Block = [3]uint32{c.GridDimX, c.GridDimY, c.GridDimZ}, [3]uint32{c.BlockDimX, c.BlockDimY, c.BlockDimZ}
	err := sv.link.Launch(context, head, t.launch.params, t.meter)
	s.noteWork()
	return linkResult(err)
}

func (t *Thread) sendLaunch(s *stream, f *function, how class) cu.CUresult {
	return t.within(s.context).as(how).rcLaunch(&t.launch.config, f.handle, unsafe.SliceData(t.launch.params), f.size)
}

// maxVetted bounds what is remembered of one function's launches.
const maxVetted = 4096

// launchUnusual is for a launch that the client cannot check. It waits for the driver's verdict, unless the driver has
// accepted one like it.
func (t *Thread) launchUnusual(s *stream, f *function) cu.CUresult {
	c := &t.launch.config
	key := wire.Order.AppendUint32(t.launch.key[:0], c.SharedMemBytes)
	key = append(key, abi.BytesOf(&[3]uint32{c.BlockDimX, c.BlockDimY, c.BlockDimZ})...)
	key = wire.Order.AppendUint64(key, uint64(s.context.handle)) // a green one has fewer multiprocessors
	gridMatters, always := f.attributes.Load().unusual, false
	for i := range c.NumAttrs {
		a := &abi.Slice(c.Attrs, c.NumAttrs)[i]
		key = wire.Order.AppendUint32(key, uint32(a.Id))
		switch a.Id {
		case cu.CU_LAUNCH_ATTRIBUTE_COOPERATIVE:
			key, gridMatters = append(key, a.Value.Raw[:4]...), gridMatters || *a.Value.Cooperative() != 0
		case cu.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, cu.CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION:
			key, gridMatters = append(key, a.Value.Raw[:12]...), true
		case cu.CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE:
			always = always || a.Value.DeviceUpdatableKernelNode().DeviceUpdatable != 0
		case cu.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT, cu.CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT:
			key = append(key, a.Value.Raw[8:12]...) // the flags
		case cu.CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW:
			key = append(key, a.Value.Raw[16:28]...) // all but the range
		case cu.CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN_MAP:
			key = append(key, a.Value.Raw[:2]...)
		case cu.CU_LAUNCH_ATTRIBUTE_IGNORE:
		default:
			key = append(key, a.Value.Raw[:4]...)
		}
	}
	if gridMatters {
		key = append(key, abi.BytesOf(&[3]uint32{c.GridDimX, c.GridDimY, c.GridDimZ})...)
	}
	t.launch.key = key
	f.mu.Lock()
	_, vetted := f.vetted[string(key)]
	f.mu.Unlock()
	if vetted && !always {
		return t.sendLaunch(s, f, asListed)
	}
	result := t.sendLaunch(s, f, blocking)
	f.mu.Lock()
	defer f.mu.Unlock()
	if result == 0 && len(f.vetted) < maxVetted {
		f.vetted[string(key)] = struct{}{}
	}
	return result
}

// afterLaunch follows the attributes that record an event or have an output.
func (t *Thread) afterLaunch(s *stream, attributes []cu.CUlaunchAttribute) (result cu.CUresult) {
	for i := 0; i < len(attributes) && result == 0; i++ {
		switch a := &attributes[i]; a.Id {
		case cu.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT:
			s.recorded(a.Value.ProgrammaticEvent().Event)
		case cu.CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT:
			s.recorded(a.Value.LaunchCompletionEvent().Event)
		case cu.CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE:
			if a.Value.DeviceUpdatableKernelNode().DeviceUpdatable == 0 {
				continue
			}
			var end captureEnd
			end, result = t.captureEnd(s)
			if result = cmp.Or(result, invalidIf(len(end.nodes) != 1)); result == 0 {
				result = t.fetchDeviceNode(end.nodes[0], &a.Value)
			}
		}
	}
	return result
}

func (s *launchScratch) configure(gridX, gridY, gridZ, blockX, blockY, blockZ, shared uint32, h cu.CUstream) {
	s.config = cu.CUlaunchConfig{
		GridDimX: gridX, GridDimY: gridY, GridDimZ: gridZ, BlockDimX: blockX, BlockDimY: blockY, BlockDimZ: blockZ,
		SharedMemBytes: shared, HStream: h,
	}
}

func (t *Thread) CuLaunchKernel(f cu.CUfunction, gridX, gridY, gridZ, blockX, blockY, blockZ, shared uint32, h cu.CUstream, params, extra *uintptr) cu.CUresult {
	t.launch.configure(gridX, gridY, gridZ, blockX, blockY, blockZ, shared, h)
	return t.launchKernel(f, params, extra)
}

func (t *Thread) CuLaunchCooperativeKernel(f cu.CUfunction, gridX, gridY, gridZ, blockX, blockY, blockZ, shared uint32, h cu.CUstream, params *uintptr) cu.CUresult {
	s := &t.launch
	s.configure(gridX, gridY, gridZ, blockX, blockY, blockZ, shared, h)
	s.cooperative.Id, *s.cooperative.Value.Cooperative() = cu.CU_LAUNCH_ATTRIBUTE_COOPERATIVE, 1
	s.config.Attrs, s.config.NumAttrs = &s.cooperative, 1
	return t.launchKernel(f, params, nil)
}

func (t *Thread) CuLaunchKernelEx(config *cu.CUlaunchConfig, f cu.CUfunction, params, extra *uintptr) cu.CUresult {
	if config == nil {
		return cmp.Or(initialised(), cu.CUDA_ERROR_INVALID_VALUE)
	}
	if t.launch.config = *config; config.NumAttrs == 0 {
		t.launch.config.Attrs = nil
	}
	return t.launchKernel(f, params, extra)
}
