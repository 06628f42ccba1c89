package test

import (
	"path/filepath"
	"slices"
	"testing"

	"rcuda/test/harness"
	"rcuda/test/headers"
	"rcuda/test/toolkit"
)

// A library's first call blocks, to learn that the server has it. If that is the program's first, it also opens the context.
func TestTransformRandomAndSolverTraffic(t *testing.T) {
	server := harness.StartServer(t)
	for _, c := range []struct {
		program, library, name string
		want                   []string
	}{
		{"fft", "cufft", "steps_many", []string{"cufftCreate 1", "cufftEstimate2d 1", "cufftGetVersion 1", "cufftXtMakePlanMany 1"}},
		{"fft", "cufft", "real_signals_with_strides", []string{"cufftPlanMany 4"}},
		{"fft", "cufft", "large_plans", []string{"cufftPlan2d 5"}},
		{"random", "curand", "steps_many", []string{"curandCreateGenerator 1"}},
		{"random", "curand", "a_large_host_output", []string{"curandCreateGeneratorHost 3", "curandGenerate 10"}},
		{"solver", "cusolver", "steps_many", []string{"cusolverDnCreate 1", "cusolverDnDgetrf_bufferSize 1", "cusolverDnXpotrf_bufferSize 1"}},
	} {
		program := conformanceProgram(t, toolkit.Default(t), c.program)
		report := server.Run(t, commandOf(program, c.name)).OK(t).Stats
		if got := waitedIn(report, c.library); !slices.Equal(got, c.want) {
			t.Errorf("%s %s waited in %q, want %q", c.program, c.name, got, c.want)
		}
		if c.name != "steps_many" {
			continue
		}
		if one := server.Run(t, commandOf(program, "steps_one")).OK(t).Stats; one.RoundTrips != report.RoundTrips {
			t.Errorf("%s: one step made %d round trips, and many made %d", c.program, one.RoundTrips, report.RoundTrips)
		}
	}
}

// The software GPU has none of these functions, so the server gets a library of the test's.
func TestMemoryThatOutlivesALibraryCall(t *testing.T) {
	k, dir := toolkit.Get(t, 13), t.TempDir()
	source := []string{"-isystem", headers.Math(t, k.Major), loadingSource("lending.c")}
	linked := slices.Clone(source)
	for _, library := range []string{"curand", "cufft"} {
		name := soname(t, k, library)
		gccLink(t, k, name, append(source, "-DSERVER", "-Wno-unused-parameter", "-shared", "-fPIC", "-o", filepath.Join(dir, name))...)
		linked = append(linked, harness.Lib(t, "rcuda/"+name))
	}
	server := harness.StartServer(t, "--driver", harness.Lib(t, "libnullcuda.so"), "--library-path", dir)
	r := server.Run(t, commandOf(gccLink(t, k, "program", linked...)))
	wantStreams(t, r, "104 0 0 0, tables 1 103 104 1\n0 0, distribution 0x7a1234567808\n0 0 0, callback 111\n")
	if got := r.Stats.BytesReceived / (20000 * 64 * 8); got != 2 {
		t.Errorf("%d tables crossed, for two distinct ones", got)
	}
}
