package worker_test

import (
	"strings"
	"testing"

	"rcuda/proto/abi/cu"
	"rcuda/proto/calls"
	"rcuda/proto/handle"
	"rcuda/proto/wire"
	"rcuda/test/loopback"
)

func TestABadLaunchFrameIsALateError(t *testing.T) {
	client, server := loopback.TCP(t)
	defer client.Close()
	r := &rig{Client: loopback.NewClient(client), t: t, conn: client, ended: loopback.Serve(harmless(), server, nil)}
	context := r.openContext()
	function := r.LoadKernel(t, context)
	const size = 2 // of the parameters of the harmless driver's functions
	for _, c := range []struct {
		head    wire.LaunchHead
		context handle.ID
		params  int
		want    cu.CUresult
	}{
		{wire.LaunchHead{Function: function}, context, size, 0},
		{wire.LaunchHead{Function: function}, context, 0, cu.CUDA_ERROR_INVALID_VALUE},
		{wire.LaunchHead{Function: function}, context, 100 << 10, cu.CUDA_ERROR_INVALID_VALUE},
		{wire.LaunchHead{}, context, size, cu.CUDA_ERROR_INVALID_HANDLE},
		{wire.LaunchHead{Function: uint64(context)}, context, size, cu.CUDA_ERROR_INVALID_HANDLE},
		{wire.LaunchHead{Function: function, Stream: function}, context, size, cu.CUDA_ERROR_INVALID_HANDLE},
		{wire.LaunchHead{Function: function}, context + 16, size, cu.CUDA_ERROR_CONTEXT_IS_DESTROYED},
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
