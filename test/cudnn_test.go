package test

import (
	"path/filepath"
	"strings"
	"testing"

	"rcuda/client/stats"
	"rcuda/test/harness"
	"rcuda/test/headers"
	"rcuda/test/toolkit"
)

// cudnnServer has the mock as its cuDNN, on the driver that only copies memory.
func cudnnServer(t *testing.T, k *toolkit.Toolkit) *harness.Server {
	t.Helper()
	dir, driver := t.TempDir(), harness.Lib(t, "libnullcuda.so")
	headers.GCC(t, k, `#include "testdata/cudnn_mock.c"`, "-I.", "-I", headers.Math(t, k.Major), "-Wall", "-Wextra", "-Werror",
		"-Wno-unused-parameter", "-Wno-deprecated-declarations", "-shared", "-fPIC", "-o", filepath.Join(dir, "libcudnn.so.9"), "-Wl,"+driver)
	return harness.StartServer(t, "--driver", driver, "--library-path", dir)
}

func TestCuDNN(t *testing.T) {
	k := toolkit.Default(t)
	server, program := cudnnServer(t, k), conformanceProgram(t, k, "../testdata/cudnn")
	reports := map[string]stats.Report{}
	for name := range strings.FieldsSeq(server.Run(t, harness.Command{Args: []string{program, "--list"}}).OK(t).Stdout) {
		c := harness.Command{Args: []string{program, name}}
		r := server.Run(t, c)
		if passed(t, c, r); r.Stderr != "" {
			t.Errorf("%s printed %q", name, r.Stderr)
		}
		reports[name] = r.Stats
	}
	for _, c := range []struct {
		name, base string
		more       uint64
	}{
		{"descriptors", "", 0},
		{"many_steps", "one_step", 0},
		// Only the execution that fails is tried again.
		{"same_plan_again", "one_plan", 1},
		// Finalising two tensors, the operation, the graph and the heuristics; their count, results and survey; finalising
		// three plans; and the workspace and first execution of two.
		{"another_plan", "one_plan", 5 + 3 + 3 + 4},
	} {
		if got, want := reports[c.name], reports[c.base].RoundTrips+c.more; got.RoundTrips != want {
			t.Errorf("%s: %d round trips, want %d\n%v", c.name, got.RoundTrips, want, got.Functions)
		}
	}
	if calls := callsOf(reports["many_steps"], "cudnnBackendExecute") - callsOf(reports["one_step"], "cudnnBackendExecute"); calls != 19*3 {
		t.Errorf("19 more steps made %d more executions", calls)
	}
}
