package test

import (
	"testing"

	"rcuda/client/stats"
	"rcuda/test/harness"
	"rcuda/test/toolkit"
)

func TestSparseTraffic(t *testing.T) {
	server, program := harness.StartServer(t), conformanceProgram(t, toolkit.Default(t), "sparse")
	run := func(name string) stats.Report {
		return server.Run(t, harness.Command{Args: []string{program, name}}).OK(t).Stats
	}
	if r := run("descriptors"); r.RoundTrips != 0 || r.BytesSent != 0 {
		t.Errorf("descriptors alone caused traffic: %v", r)
	}
	few, many := run("steps_2"), run("steps_50")
	if many.RoundTrips != few.RoundTrips {
		t.Errorf("%d round trips for 2 steps, and %d for 50\n%v", few.RoundTrips, many.RoundTrips, many.Functions)
	}
	for function, want := range map[string]uint64{"cusparseSpMV_bufferSize": 1, "cusparseSpMV": 1, "cusparseSpMM": 1, "cusparseSpMatGetSize": 0} {
		if got := many.Functions[function]; got.RoundTrips != want || got.Calls != 50 {
			t.Errorf("%s: %+v, want 50 calls and %d round trips", function, got, want)
		}
	}
	if got := run("the_library_counts_the_entries").Functions["cusparseSpMatGetSize"]; got.RoundTrips != 3 {
		t.Errorf("cusparseSpMatGetSize: %+v, want a round trip for each of three counts", got)
	}
}
