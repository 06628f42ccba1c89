package loopback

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
)

// quietDriver's hot functions are C, since a call to a Go function allocates. Its kernels have one parameter, of one byte.
func quietDriver(t *testing.T) *native.Library {
	zero, err := purego.Dlsym(purego.RTLD_DEFAULT, "pthread_getconcurrency")
	Must(t, err)
	hot := strings.Fields("cuLaunchKernelEx cuCtxSynchronize cuStreamSynchronize cuMemcpyHtoDAsync_v2 cuMemcpyDtoHAsync_v2 cuEventRecord cuEventQuery")
	block, create := make([]byte, wire.MaxPiece), func(object *uintptr) uintptr { *object = 1; return 0 }
	rest := Mock(map[string]any{
		"cuEventCreate": create, "cuModuleLoadDataEx": create, "cuModuleGetFunction": create,
		"cuMemHostAlloc": func(p *uintptr) uintptr { *p = abi.Addr(&block[0]); return 0 },
		"cuFuncGetParamInfo": func(_, index uintptr, offset, size *uintptr) uintptr {
			*offset, *size = 0, 1
			return index * uintptr(cu.CUDA_ERROR_INVALID_VALUE)
		},
	})
	return native.FromLookup(func(name string) uintptr {
		if slices.Contains(hot, name) {
			return zero
		}
		return rest.Function(name)
	})
}

// The count is the process's, so it covers a link and a worker. It is here since the worker's own tests have the race
// detector, under which purego's sync.Pool drops what it is given.
func TestHotCallsAllocateNothing(t *testing.T) {
	client, server := TCP(t)
	defer client.Close()
	Serve(quietDriver(t), server, nil)
	r, opening := NewClient(client), &calls.RcOpenContextArgs{Ctx: new(cu.CUcontext), Priorities: &new([2]int32)[0]}
	Must(t, r.Do(NewCall(calls.RcOpenContext, opening)).Err)
	context := handle.ID(*opening.Ctx)
	function, params := r.LoadKernel(t, context), []byte{0}
	inbox := link.Inbox{Receiver: discard{}}
	prepare := func(call Call, bulk int) func() {
		body, _ := new(codec.Encoder).Request(call.Call, call.Args, mapper{Client: r})
		request := &link.Request{Call: call.Number, Context: context, Args: body, Bulk: make([]byte, bulk), Meter: &r.Meter}
		return func() {
			if call.Queued {
				Must(t, r.Queue(request))
			} else if Must(t, r.Call(request, &inbox)); inbox.Header.Extra != 0 {
				t.Fatalf("%s: %+v", call.Name, inbox.Header)
			}
		}
	}
	upload := func(size int) func() {
		return prepare(NewCall(calls.RcUpload, &calls.RcUploadArgs{Size: uint32(size)}), size)
	}
	wait, head := prepare(NewCall(calls.CuCtxSynchronize, new(calls.CuCtxSynchronizeArgs)), 0), &wire.LaunchHead{Function: function}
	for _, c := range []struct {
		name  string
		count int
		call  func()
	}{
		{"launches", 1000, func() { Must(t, r.Launch(context, head, params, &r.Meter)) }},
		{"small uploads", 300, upload(4)},
		{"large uploads", 2, upload(32 << 10)},
		{"downloads", 2, prepare(NewCall(calls.RcDownload, &calls.RcDownloadArgs{Size: 4}), 0)},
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
