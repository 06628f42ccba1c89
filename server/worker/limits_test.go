package worker_test

import (
	"strings"
	"testing"

	"rcuda/proto/abi/cu"
	"rcuda/proto/calls"
	"rcuda/proto/wire"
	"rcuda/server/worker"
	"rcuda/test/loopback"
)

func TestHandlesAndModulesAreLimited(t *testing.T) {
	worker.LowerLimits(t, 3, 1)
	driver := map[string]any{"cuModuleLoadDataEx": func(module *uintptr) uintptr { *module = 1; return 0 }}
	each(t, driver, func(t *testing.T, r *rig) {
		context := r.openContext()
		refused := func(call loopback.Call, words string) {
			r.finish(r.start(call), loopback.Outcome{Result: cu.CUDA_ERROR_OUT_OF_MEMORY})
			if line := loopback.Await(t, "the reason", r.Printed); !strings.Contains(line, words) {
				t.Errorf("the client was told %q", line)
			}
		}
		load := func() loopback.Call {
			const ptx = ".version 7.0\n"
			call := loopback.NewCall(calls.RcLoadModule, &calls.RcLoadModuleArgs{
				Module: new(cu.CUmodule), Functions: &new([wire.FewFunctions]cu.CUfunction)[0], Wanted: new(byte), Parts: new(uint64(len(ptx))), PartCount: 1,
			})
			call.Bulk = []byte(ptx)
			return in(context, call)
		}
		r.succeed(load())
		refused(load(), "limit of 1 modules")

		var graph cu.CUgraph
		create := func(into *cu.CUgraph) loopback.Call {
			return loopback.NewCall(calls.CuGraphCreate, &calls.CuGraphCreateArgs{PhGraph: into})
		}
		r.succeed(create(&graph))
		refused(create(new(cu.CUgraph)), "limit of 3 handles")
		r.succeed(loopback.NewCall(calls.CuGraphDestroy, &calls.CuGraphDestroyArgs{HGraph: graph}), create(&graph))
	})
}
