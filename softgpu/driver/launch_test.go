package driver

import (
	"os"
	osexec "os/exec"
	"path/filepath"
	"strings"
	"testing"

	"rcuda/proto/abi"
	"rcuda/proto/abi/cu"
	"rcuda/test/toolkit"
)

func (r *rig) compile(name string, flags ...string) *byte {
	return abi.CString(toolkit.Default(r.tb).Compile(r.tb, toolkit.Path("softgpu/driver/testdata", name), flags...))
}

func (r *rig) kernels() (m cu.CUmodule) {
	r.tb.Helper()
	r.ok(r.CuModuleLoad(&m, r.compile("kernels.cu", "-fatbin")))
	return m
}

func (r *rig) find(m cu.CUmodule, name string) (f cu.CUfunction) {
	r.tb.Helper()
	r.ok(r.CuModuleGetFunction(&f, m, abi.CString(name)))
	return f
}

// args makes kernelParams. On a little-endian machine a 64-bit value serves for any narrower integer too.
func (r *rig) args(values ...uint64) *uintptr {
	list := make([]uintptr, len(values)+1)
	for i, v := range values {
		list[i] = addr(r, v)
	}
	r.kept = append(r.kept, list)
	return &list[0]
}

// run launches one thread.
func (r *rig) run(f cu.CUfunction, s cu.CUstream, values ...uint64) {
	r.tb.Helper()
	r.ok(r.CuLaunchKernel(f, 1, 1, 1, 1, 1, 1, 0, s, r.args(values...), nil))
}

func (r *rig) zeroed(words uint64) cu.CUdeviceptr {
	p := r.alloc(4 * words)
	r.ok(r.CuMemsetD32_v2(p, 0, words))
	r.ok(r.CuStreamSynchronize(0))
	return p
}

func TestLaunchForms(t *testing.T) {
	r := newRig(t)
	step, p := r.find(r.kernels(), "step"), r.zeroed(1)
	var offset, size uint64
	r.ok(r.CuFuncGetParamInfo(step, 1, &offset, &size))
	equal(r, [2]uint64{offset, size}, [2]uint64{8, 4})
	r.is(badValue, r.CuFuncGetParamInfo(step, 2, &offset, &size))

	release := r.hold(0)
	r.run(step, 0, uint64(p), 1)
	buffer, length := []uint64{uint64(p), 2}, []uint64{12}
	extra := []uintptr{cu.CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT, pageable(r, buffer), cu.CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT, pageable(r, length), 0}
	r.ok(r.CuLaunchKernel(step, 1, 1, 1, 1, 1, 1, 0, 0, nil, &extra[0]))
	buffer[1], length[0] = 9, 8
	r.is(badValue, r.CuLaunchKernel(step, 1, 1, 1, 1, 1, 1, 0, 0, nil, &extra[0]))
	r.is(badValue, r.CuLaunchKernel(step, 1, 1, 1, 1, 1, 1, 0, 0, nil, nil))
	release()
	equal(r, r.word(p), 12)
}

func TestLaunchLimits(t *testing.T) {
	r := newRig(t)
	m := r.kernels()
	tiled, args := r.find(m, "tiled"), r.args(uint64(r.alloc(512)))
	for _, shape := range [][7]uint32{
		{0, 1, 1, 1, 1, 1}, {1 << 31, 1, 1, 1, 1, 1}, {1, 65536, 1, 1, 1, 1}, {1, 1, 1, 0, 1, 1}, {1, 1, 1, 1, 1, 65},
		{1, 1, 1, 129, 1, 1}, {1, 1, 1, 1, 1, 1, 48<<10 - 3999},
	} {
		r.is(badValue, r.CuLaunchKernel(tiled, shape[0], shape[1], shape[2], shape[3], shape[4], shape[5], shape[6], 0, args, nil))
	}
	r.is(badValue, r.CuFuncSetAttribute(tiled, cu.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 163<<10))
	r.ok(r.CuFuncSetAttribute(tiled, cu.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 100<<10))
	r.ok(r.CuLaunchKernel(tiled, 1, 1, 1, 128, 1, 1, 100<<10, 0, args, nil))
	r.ok(r.CuCtxSynchronize())

	r.use(1)
	r.is(badHandle, r.CuLaunchKernel(tiled, 1, 1, 1, 1, 1, 1, 0, 0, args, nil))
	r.use(0)
	r.ok(r.CuModuleUnload(m))
	r.is(badHandle, r.CuLaunchKernel(tiled, 1, 1, 1, 1, 1, 1, 0, 0, args, nil))
}

func TestCooperativeLaunch(t *testing.T) {
	for _, name := range []string{"together", "together_by_calls"} {
		t.Run(name, func(t *testing.T) { checkCooperativeLaunch(newRig(t), name) })
	}
}

func checkCooperativeLaunch(r *rig, name string) {
	together, p := r.find(r.kernels(), name), r.zeroed(100)
	var resident int32
	r.ok(r.CuOccupancyMaxActiveBlocksPerMultiprocessor(&resident, together, 256, 0))
	blocks := uint32(resident) * multiprocessors
	r.is(cu.CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE, r.CuLaunchCooperativeKernel(together, blocks+1, 1, 1, 256, 1, 1, 0, 0, r.args(uint64(p))))
	r.ok(r.CuLaunchCooperativeKernel(together, blocks, 1, 1, 256, 1, 1, 0, 0, r.args(uint64(p))))
	for _, seen := range r.download(p, int(blocks)+1) {
		equal(r, seen, blocks*256)
	}
}

func TestASpinningKernelHoldsUpOnlyItsStream(t *testing.T) {
	r := newRig(t)
	m, a, b := r.kernels(), r.newStream(0), r.newStream(0)
	spin, step, flag := r.find(m, "spin"), r.find(m, "step"), r.zeroed(2)
	r.run(spin, a, uint64(flag))
	r.run(step, b, uint64(flag+4), 1)
	r.ok(r.CuStreamSynchronize(b))
	r.is(notReady, r.CuStreamQuery(a))

	// A fault in another stream stops it.
	r.run(step, b, 64, 1)
	r.is(cu.CUDA_ERROR_ILLEGAL_ADDRESS, r.CuStreamSynchronize(a))
	r.is(cu.CUDA_ERROR_ILLEGAL_ADDRESS, r.CuStreamQuery(b))
	r.said("illegal address in kernel step")
	r.ok(r.CuDevicePrimaryCtxReset_v2(0))
	r.use(0)
	r.ok(r.CuCtxSynchronize())
}

func TestWhatKernelsCanReach(t *testing.T) {
	reserve := func(r *rig, dev int32, flags cu.CUmemAccess_flags) (p cu.CUdeviceptr) {
		r.ok(r.CuMemAddressReserve(&p, 2*mib, 0, 0, 0))
		r.mapAt(p)
		r.allow(p, 2*mib, dev, flags)
		return p
	}
	remote := func(r *rig) (cu.CUcontext, cu.CUdeviceptr) {
		defer r.use(0)
		return r.use(1), r.alloc(4)
	}
	pooled := func(r *rig) (p cu.CUdeviceptr) {
		r.ok(r.CuMemAllocAsync(&p, 4, 0))
		return p
	}
	for name, c := range map[string]struct {
		ok   bool
		find func(*rig) cu.CUdeviceptr
	}{
		"pinned":   {true, func(r *rig) cu.CUdeviceptr { _, p := r.pinned(1); return cu.CUdeviceptr(p) }},
		"pageable": {false, func(r *rig) cu.CUdeviceptr { return cu.CUdeviceptr(addr(r, uint64(0))) }},
		"registered": {true, func(r *rig) cu.CUdeviceptr {
			p := addr(r, uint64(0))
			r.ok(r.CuMemHostRegister_v2(p+4, 4, 0))
			return cu.CUdeviceptr(p + 4)
		}},
		"managed":            {true, func(r *rig) (p cu.CUdeviceptr) { r.ok(r.CuMemAllocManaged(&p, 4, 1)); return p }},
		"mapped":             {true, func(r *rig) cu.CUdeviceptr { return reserve(r, 0, writing) }},
		"mapped for reading": {false, func(r *rig) cu.CUdeviceptr { return reserve(r, 0, reading) }},
		"mapped for another": {false, func(r *rig) cu.CUdeviceptr { return reserve(r, 1, writing) }},
		"another device's":   {false, func(r *rig) cu.CUdeviceptr { _, p := remote(r); return p }},
		"a peer's":           {true, func(r *rig) cu.CUdeviceptr { c, p := remote(r); r.ok(r.CuCtxEnablePeerAccess(c, 0)); return p }},
		"pooled":             {true, pooled},
		"pooled and freed":   {false, func(r *rig) cu.CUdeviceptr { p := pooled(r); r.ok(r.CuMemFreeAsync(p, 0)); return p }},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			step := r.find(r.kernels(), "step")
			p := c.find(r)
			if r.run(step, 0, uint64(p), 4); c.ok {
				equal(r, r.word(p), 4)
			} else {
				r.is(cu.CUDA_ERROR_ILLEGAL_ADDRESS, r.CuCtxSynchronize())
			}
		})
	}
}

func TestDeviceOutputAppearsAtSynchronisation(t *testing.T) {
	r := newRig(t)
	greet := r.find(r.kernels(), "greet")
	r.run(greet, 0, 1)
	r.d.locked(func() { r.Thread.context().legacy.tail().await() })
	equal(r, r.host.text(false), "")
	r.ok(r.CuStreamSynchronize(0))
	equal(r, r.host.text(false), "hello 1\n")
	r.run(greet, 0, 13)
	r.is(cu.CUDA_ERROR_ASSERT, r.CuCtxSynchronize())
	r.said("n != 13")
}

func TestDeviceHeapHasItsLimit(t *testing.T) {
	r := newRig(t)
	allocate, ok := r.find(r.kernels(), "allocate"), r.alloc(4)
	r.ok(r.CuCtxSetLimit(cu.CU_LIMIT_MALLOC_HEAP_SIZE, mib))
	for _, c := range [][2]uint64{{mib, 1}, {mib + 1, 0}, {mib, 1}} {
		r.run(allocate, 0, uint64(ok), c[0])
		equal(r, uint64(r.word(ok)), c[1])
	}
	r.is(badValue, r.CuCtxSetLimit(cu.CU_LIMIT_MALLOC_HEAP_SIZE, 2*mib))
}

func TestFailedLoadsSayWhy(t *testing.T) {
	cubin, err := os.ReadFile(abi.String(newRig(t).compile("callee.cu", "-cubin", "-arch=sm_80")))
	if err != nil {
		t.Fatal(err)
	}
	for image, want := range map[string]struct {
		result cu.CUresult
		text   string
	}{
		string(cubin):  {cu.CUDA_ERROR_NO_BINARY_FOR_GPU, "cubin"},
		"\x01\x02\x03": {cu.CUDA_ERROR_INVALID_IMAGE, "not a fatbin"},
		".version 8.0\n.target sm_90\n.address_size 64\n":   {cu.CUDA_ERROR_INVALID_PTX, "sm_90"},
		".version 8.0\n.target sm_80\n.func f() {\noh no }": {cu.CUDA_ERROR_INVALID_PTX, "line 4"},
	} {
		r, log := newRig(t), make([]byte, 200)
		options := []cu.CUjit_option{cu.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, cu.CU_JIT_ERROR_LOG_BUFFER}
		values := []uintptr{200, pageable(r, log)}
		r.is(want.result, r.CuModuleLoadDataEx(new(cu.CUmodule), pageable(r, []byte(image+"\x00")), 2, &options[0], &values[0]))
		r.said(want.text)
		equal(r, strings.Contains(abi.Text(log), want.text), true)
		equal(r, int(values[0]), len(abi.Text(log)))
	}

	r := newRig(t)
	var m cu.CUmodule
	r.ok(r.CuModuleLoadData(&m, pageable(r, []byte(".version 8.0\n.target sm_80\n.address_size 64\n.entry odd() { juggle.b32; }\x00"))))
	r.is(cu.CUDA_ERROR_INVALID_PTX, r.CuModuleGetFunction(new(cu.CUfunction), m, abi.CString("odd")))
	r.said("juggle")
	r.is(cu.CUDA_ERROR_NOT_FOUND, r.CuModuleGetFunction(new(cu.CUfunction), m, abi.CString("even")))
}

func TestLibrariesShareOnlyManagedVariables(t *testing.T) {
	r := newRig(t)
	var lib cu.CUlibrary
	var k cu.CUkernel
	var own, managed cu.CUdeviceptr
	r.ok(r.CuLibraryLoadFromFile(&lib, r.compile("kernels.cu", "-fatbin"), nil, nil, 0, nil, nil, 0))
	r.ok(r.CuLibraryGetKernel(&k, lib, abi.CString("count")))
	r.ok(r.CuKernelSetAttribute(cu.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 100, k, 1))
	for dev, dynamic := range []int32{48 << 10, 100} {
		r.use(cu.CUdevice(dev))
		r.run(cu.CUfunction(k), 0)
		r.ok(r.CuLibraryGetGlobal(&own, nil, lib, abi.CString("counter")))
		equal(r, r.word(own), 6)
		var f cu.CUfunction
		var got int32
		r.ok(r.CuKernelGetFunction(&f, k))
		r.ok(r.CuFuncGetAttribute(&got, cu.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, f))
		equal(r, got, dynamic)
	}
	r.is(cu.CUDA_ERROR_NOT_FOUND, r.CuLibraryGetManaged(&managed, nil, lib, abi.CString("counter")))
	r.ok(r.CuLibraryGetManaged(&managed, nil, lib, abi.CString("shared_counter")))
	equal(r, *abi.At[uint32](uintptr(managed)), 9)
	r.ok(r.CuLibraryUnload(lib))
	equal(r, r.freeMemory(), rigMemory)
	r.is(badHandle, r.CuKernelGetName(new(*byte), k))
}

func TestLinker(t *testing.T) {
	r := newRig(t)
	archiveOf := func(object *byte) string {
		archive := filepath.Join(t.TempDir(), "libcallee.a")
		if log, err := osexec.Command("ar", "rc", archive, abi.String(object)).CombinedOutput(); err != nil {
			t.Fatalf("ar: %v: %s", err, log)
		}
		return archive
	}
	object := r.compile("callee.cu", "-dc")
	archive, machineCode := archiveOf(object), archiveOf(r.compile("callee.cu", "-dc", "-gencode=arch=compute_80,code=sm_80"))
	for kind, callee := range map[cu.CUjitInputType]*byte{cu.CU_JIT_INPUT_OBJECT: object, cu.CU_JIT_INPUT_LIBRARY: abi.CString(archive)} {
		var state cu.CUlinkState
		var image uintptr
		var m cu.CUmodule
		r.ok(r.CuLinkCreate_v2(0, nil, nil, &state))
		r.ok(r.CuLinkAddFile_v2(state, cu.CU_JIT_INPUT_PTX, r.compile("caller.cu", "-ptx", "-rdc=true"), 0, nil, nil))
		r.ok(r.CuLinkAddFile_v2(state, kind, callee, 0, nil, nil))
		r.ok(r.CuLinkAddFile_v2(state, cu.CU_JIT_INPUT_LIBRARY, abi.CString(machineCode), 0, nil, nil))
		r.ok(r.CuLinkComplete(state, &image, nil))
		r.ok(r.CuModuleLoadData(&m, image))
		r.ok(r.CuLinkDestroy(state))
		var apply cu.CUfunction
		p := r.alloc(4)
		r.ok(r.CuModuleEnumerateFunctions(&apply, 1, m))
		r.run(apply, 0, uint64(p), 5)
		equal(r, r.word(p), 15)
	}
}

func TestPrelinkedWrapper(t *testing.T) {
	r := newRig(t)
	image := func(name string, flags ...string) uintptr {
		data, err := os.ReadFile(abi.String(r.compile(name, append(flags, "-fatbin", "-rdc=true")...)))
		if err != nil {
			t.Fatal(err)
		}
		return pageable(r, data)
	}
	machineCode := image("callee.cu", "-gencode=arch=compute_80,code=sm_80")
	parts := []uintptr{machineCode, image("caller.cu"), image("callee.cu"), 0}
	var m cu.CUmodule
	r.ok(r.CuModuleLoadData(&m, pageable(r, []uintptr{2<<32 | 0x466243b1, machineCode, pageable(r, parts)})))
	p := r.alloc(4)
	r.run(r.find(m, "apply"), 0, uint64(p), 4)
	equal(r, r.word(p), 12)
}

func FuzzLinkerInputs(f *testing.F) {
	f.Add([]byte("!<arch>\na.o/            0           0     0     644     4         `\n\x7fELF"))
	f.Add(packUnits([][]byte{[]byte(string(deviceRuntime))}))
	f.Fuzz(func(t *testing.T, data []byte) {
		images, _ := archiveImages(data)
		found, _ := objectImages(data)
		for _, image := range append(images, found...) {
			if len(image) == 0 || len(image) > len(data) {
				t.Fatalf("found %d bytes in %d", len(image), len(data))
			}
		}
		_, _ = unitsIn(data, 80)
	})
}

func BenchmarkLaunchAndSynchronize(b *testing.B) {
	r := newRig(b)
	step, args := r.find(r.kernels(), "step"), r.args(uint64(r.alloc(4)), 0)
	b.ReportAllocs()
	for b.Loop() {
		if r.CuLaunchKernel(step, 1, 1, 1, 1, 1, 1, 0, 0, args, nil)|r.CuStreamSynchronize(0) != cu.CUDA_SUCCESS {
			b.Fatal("the launch failed")
		}
	}
}
