package worker_test

import (
	"testing"
	"unsafe"

	"go.uber.org/zap"

	"rcuda/proto/abi"
	"rcuda/proto/abi/cu"
	"rcuda/proto/abi/cutypes"
	"rcuda/proto/calls"
	"rcuda/proto/libcall"
	"rcuda/server/native"
	"rcuda/server/worker"
	"rcuda/test/loopback"
)

// claims is a client whose shared expressions all come to one number.
type claims int64

func (c claims) Evaluate(e libcall.Expression) int64 { return libcall.Pick(e > 0, int64(c), 1) }

func TestTheWorkerRecomputesALibraryCallsLengths(t *testing.T) {
	near, far := loopback.TCP(t)
	mock := loopback.Mock(nil)
	ended := loopback.Background(func() error {
		return worker.Serve(worker.Config{
			Driver: mock, Libraries: func(string) (*native.Library, error) { return mock, nil }, Conn: far, Log: zap.NewNop(), KeepOutput: true,
		})
	})
	client, blas := loopback.NewClient(near), &calls.Libraries[0]
	do := func(f *libcall.Function, args []int64) cu.CUresult {
		call := f.Call
		call.Queued = false
		got := client.Do(loopback.Call{Call: &call, Args: unsafe.Pointer(&args[0])})
		loopback.Must(t, got.Err)
		return got.Result
	}
	create, scale, memory := blas.Named("cublasCreate_v2"), blas.Named("cublasScalEx"), new([4]int64)
	if result := do(create, []int64{int64(abi.Addr(memory)), 0}); result != 0 {
		t.Fatal(result)
	}
	for _, c := range []struct {
		length  claims
		release int64
		want    cu.CUresult
	}{{8, 1, 0}, {4, 1, cu.CUDA_ERROR_INVALID_VALUE}, {16, 0, cu.CUDA_ERROR_INVALID_VALUE}, {8, 2, cu.CUDA_ERROR_INVALID_VALUE}} {
		args := make([]int64, scale.Words)
		copy(args, []int64{memory[0], 1, int64(abi.Addr(memory)), int64(cutypes.CUDA_R_64F)})
		args[scale.Release] = c.release
		if scale.Derive(args, c.length); do(scale, args) != c.want {
			t.Errorf("a double of %d bytes in release %d did not give %v", c.length, c.release, c.want)
		}
	}
	loopback.Must(t, near.Close())
	loopback.Must(t, loopback.Await(t, "the worker's end", ended))
}
