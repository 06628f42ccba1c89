package test

import (
	"os"
	"path/filepath"
	"testing"

	"rcuda/test/harness"
	"rcuda/test/headers"
	"rcuda/test/toolkit"
)

// What the client remembers or puts off must not change what a library gets.
func TestLibraryState(t *testing.T) {
	k, dir := toolkit.Default(t), t.TempDir()
	mock := filepath.Join(dir, "mock.so")
	headers.GCC(t, k, `#include "testdata/math_mock.c"`, "-I.", "-shared", "-fPIC", "-o", mock)
	args := []string{"-isystem", headers.Math(t, k.Major), "testdata/math_state.c", "-pthread", "-lcudart", "-Wl,--allow-shlib-undefined"}
	for _, library := range []string{"cublas", "cublaslt", "cufft"} {
		name := soname(t, k, library)
		if err := os.Symlink(filepath.Base(mock), filepath.Join(dir, name)); err != nil {
			t.Fatal(err)
		}
		args = append(args, harness.Lib(t, "rcuda/"+name))
	}
	program := gccLink(t, k, "math_state", args...)
	server := harness.StartServer(t, "--driver", harness.Lib(t, "libnullcuda.so"), "--library-path", dir)
	run := func(name string, env ...string) harness.Result {
		return server.Run(t, harness.Command{Args: []string{program, name}, Env: env})
	}
	wantStreams(t, run("sizes"), "1 1 ")
	wantStreams(t, run("rejected"), "7 7 7 0 ", "cublasLtMatmulDescSetAttribute", "CUBLAS_STATUS_INVALID_VALUE")
	wantStreams(t, run("rejected", "RCUDA_BLOCKING=1"), "7 7 7 0 ")
	wantStreams(t, run("variables", "NVIDIA_TF32_OVERRIDE=0"), "0 1 ")
	wantStreams(t, run("variables"), "-1 1 ")
	wantStreams(t, run("threads"), "0 ")
}

func TestNCCLMakesNoCommunicator(t *testing.T) {
	k, dir := toolkit.Default(t), t.TempDir()
	library, linked, opening := filepath.Join(dir, "libnccl.so.2"), filepath.Join(dir, "linked"), filepath.Join(dir, "opening")
	headers.GCC(t, k, `int ncclCommInitRank(int *comm) { return *comm = 0; } int ncclCommInitAll(int *comm) { return *comm = 0; }
		int ncclGetVersion(void) { return 2; }`, "-shared", "-fPIC", "-o", library)
	headers.GCC(t, k, `int ncclCommInitRank(int *), ncclCommInitAll(int *), ncclGetVersion(void), comm;
		int main(void) { return ncclGetVersion() != 2 || ncclCommInitRank(&comm) != 5 || ncclCommInitAll(&comm) != 5; }`, "-x", "none", library, "-o", linked)
	headers.GCC(t, k, `#include <dlfcn.h>
		int main(int n, char **args) { return ((int (*)(int *))dlsym(dlopen(args[1], RTLD_NOW), "ncclCommInitRank"))(&n) != 5; }`, "-ldl", "-o", opening)
	wantStreams(t, preloading(t, "127.0.0.1:1", commandOf(linked)), "", "NCCL", "rcuda does not forward it")
	wantStreams(t, harness.StartServer(t).Run(t, commandOf(opening, library)), "", "NCCL", "rcuda does not forward it")
}
