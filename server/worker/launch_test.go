package worker_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/ebitengine/purego"

	"rcuda/client/link"
	"rcuda/proto/abi"
	"rcuda/proto/abi/cu"
	"rcuda/proto/calls"
	"rcuda/proto/codec"
	"rcuda/proto/handle"
	"rcuda/proto/wire"
	"rcuda/server/native"
	"rcuda/test/loopback"
)

// kernelParams are those of every function of the harmless driver.
var kernelParams = make([]byte, 2)

// withKernel starts a session on the harmless driver, with a context and a function. The driver's hot functions are C,
// since a call to a Go function allocates.
func withKernel(t *testing.T) (r *rig, context handle.ID, function uint64) {
	zero, err := purego.Dlsym(purego.RTLD_DEFAULT, "pthread_getconcurrency")
	loopback.Must(t, err)
	hot := strings.Fields("cuLaunchKernelEx cuCtxSynchronize cuStreamSynchronize cuMemcpyHtoDAsync_v2 cuMemcpyDtoHAsync_v2 cuEventRecord cuEventQuery")
	client, server := loopback.TCP(t)
	t.Cleanup(func() { loopback.Must(t, client.Close()) })
	r = &rig{Client: loopback.NewClient(client), t: t, conn: client}
	r.ended = loopback.Serve(native.FromLookup(func(name string) uintptr {
		if slices.Contains(hot, name) {
			return zero
		}
		if name == "cuEventCreate" {
			return purego.NewCallback(func(event *uintptr) uintptr { *event = 1; return 0 })
		}
		return harmless().Function(name)
	}), server, nil)

	context = r.openContext()
	const ptx = ".version 7.0\n"
	var functions [wire.FewFunctions]cu.CUfunction
	load := loopback.NewCall(calls.RcLoadModule, &calls.RcLoadModuleArgs{
		Module: new(cu.CUmodule), Functions: &functions[0], Wanted: abi.CString("f"), Parts: new(uint64(len(ptx))), PartCount: 1,
	})
	load.Bulk = []byte(ptx)
	r.succeed(in(context, load))
	return r, context, uint64(functions[0])
}

func TestABadLaunchFrameIsALateError(t *testing.T) {
	r, context, function := withKernel(t)
	for _, c := range []struct {
		head    wire.LaunchHead
		context handle.ID
		params  int
		want    cu.CUresult
	}{
		{wire.LaunchHead{Function: function}, context, len(kernelParams), 0},
		{wire.LaunchHead{Function: function}, context, 0, cu.CUDA_ERROR_INVALID_VALUE},
		{wire.LaunchHead{Function: function}, context, 100 << 10, cu.CUDA_ERROR_INVALID_VALUE},
		{wire.LaunchHead{}, context, len(kernelParams), cu.CUDA_ERROR_INVALID_HANDLE},
		{wire.LaunchHead{Function: uint64(context)}, context, len(kernelParams), cu.CUDA_ERROR_INVALID_HANDLE},
		{wire.LaunchHead{Function: function, Stream: function}, context, len(kernelParams), cu.CUDA_ERROR_INVALID_HANDLE},
		{wire.LaunchHead{Function: function}, context + 16, len(kernelParams), cu.CUDA_ERROR_CONTEXT_IS_DESTROYED},
	} {
		loopback.Must(t, r.Launch(c.context, &c.head, make([]byte, c.params), &r.Meter))
		want := loopback.Outcome{}
		if c.want != 0 {
			want = loopback.Outcome{Result: c.want, Late: calls.RcLaunch.Number, LateIn: c.context}
		}
		r.finish(r.start(blocking(0)), want)
	}
	loopback.Must(t, r.conn.Send(wire.Header{Kind: wire.Launch, Size: 1}.Append(nil), []byte{0}))
	if err := loopback.Await(t, "the worker's end", r.ended); err == nil || !strings.Contains(err.Error(), "rcLaunch: malformed") {
		t.Errorf("a frame that is too short gave %v", err)
	}
}

// The count is the process's, so it covers the link too.
func TestHotCallsAllocateNothing(t *testing.T) {
	r, context, function := withKernel(t)
	inbox := link.Inbox{Receiver: drop{}}
	prepare := func(call loopback.Call, bulk int) func() {
		body, _ := new(codec.Encoder).Request(call.Call, call.Args, new(recording))
		request := &link.Request{Call: call.Number, Context: context, Args: body, Bulk: make([]byte, bulk), Meter: &r.Meter}
		return func() {
			if call.Queued {
				loopback.Must(t, r.Queue(request))
			} else if loopback.Must(t, r.Call(request, &inbox)); inbox.Header.Extra != 0 {
				t.Fatalf("%s: %+v", call.Name, inbox.Header)
			}
		}
	}
	upload := func(size int) func() {
		return prepare(loopback.NewCall(calls.RcUpload, &calls.RcUploadArgs{Size: uint32(size)}), size)
	}
	wait, head := prepare(loopback.NewCall(calls.CuCtxSynchronize, new(calls.CuCtxSynchronizeArgs)), 0), &wire.LaunchHead{Function: function}
	for _, c := range []struct {
		name  string
		count int
		call  func()
	}{
		{"launches", 1000, func() { loopback.Must(t, r.Launch(context, head, kernelParams, &r.Meter)) }},
		{"small uploads", 300, upload(4)},
		{"large uploads", 2, upload(32 << 10)},
		{"downloads", 2, prepare(loopback.NewCall(calls.RcDownload, &calls.RcDownloadArgs{Size: 4}), 0)},
	} {
		if n := testing.AllocsPerRun(20, func() {
			for range c.count {
				c.call()
			}
			wait()
		}); n != 0 {
			t.Errorf("%d %s and a wait allocate %v times", c.count, c.name, n)
		}
	}
}
