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

// claims is a client that says that a scalar is so many bytes of the host's or, with 0, that it is the device's.
type claims struct {
	*libcall.Use
	bytes int64
}

func (c claims) Evaluate(e libcall.Expression) int64 {
	return libcall.Pick(e == c.Length, c.bytes, min(c.bytes, 1))
}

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
	const invalid = cu.CUDA_ERROR_INVALID_VALUE
	for _, c := range []struct {
		length, release, pointerMode int64
		want                         cu.CUresult
	}{{8, 1, 0, 0}, {4, 1, 0, invalid}, {16, 0, 0, invalid}, {8, 2, 0, invalid}, {0, 1, 0, invalid}, {0, 1, 1, 0}, {8, 1, 1, invalid}} {
		if result := do(blas.Named("cublasSetPointerMode_v2"), []int64{memory[0], c.pointerMode, 0}); result != 0 {
			t.Fatal(result)
		}
		args := make([]int64, scale.Words)
		copy(args, []int64{memory[0], 1, int64(abi.Addr(memory)), int64(cutypes.CUDA_R_64F)})
		args[scale.Release] = c.release
		if scale.Derive(args, claims{&scale.Param("alpha").Uses[0], c.length}); do(scale, args) != c.want {
			t.Errorf("a double did not give what it should: %+v", c)
		}
	}
	path := &calls.RcSetVariableArgs{Name: abi.CString("CUBLASLT_LOG_FILE"), Value: abi.CString("log")}
	if result := do(&libcall.Function{Call: *calls.RcSetVariable}, unsafe.Slice((*int64)(unsafe.Pointer(path)), 2)); result != invalid {
		t.Errorf("a variable that names a file gave %v", result)
	}
	loopback.Must(t, near.Close())
	loopback.Must(t, loopback.Await(t, "the worker's end", ended))
}
