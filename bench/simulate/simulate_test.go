package simulate

import (
	"io"
	"math"
	"strings"
	"testing"

	"rcuda/bench/report"
	"rcuda/bench/trace"
)

func TestPackingOfKnownWorkloads(t *testing.T) {
	nodes := []trace.Node{{CPU: 3, GPUs: 2, Model: "A"}, {CPU: 3, GPUs: 3, Model: "B"}}
	for pod, want := range map[trace.Pod]map[string]float64{
		{CPU: 1, MilliGPUs: 400}:       {"binpack": 0.8, "spread": 0.8, "pooled, unshared": 0.4, "unpooled, shared": 0.48, "unpooled, unshared": 0.4},
		{CPU: 2, MilliGPUs: 1000}:      {"binpack": 1, "pooled, unshared": 1, "unpooled, unshared": 0.4},
		{MilliGPUs: 1000, Models: "B"}: {"binpack": 0.6, "unpooled, shared": 0.6},
		{MilliGPUs: 3000}:              {"binpack": 0.6, "unpooled, shared": 0.6},
	} {
		result, err := Pack(t.Context(), nodes, []trace.Pod{pod}, 1, 2, report.NewProgress(io.Discard))
		if err != nil {
			t.Fatal(err)
		}
		for _, p := range result.Placed {
			if w, ok := want[p.Name]; ok && math.Abs(p.Final.Mean()-w)+math.Abs(p.Curve[loadSteps-1]-w) > 1e-9 {
				t.Errorf("%+v: got %+v, want %v", pod, p, w)
			}
			delete(want, p.Name)
		}
		if len(want) > 0 {
			t.Error("no rows for ", want)
		}
	}
}

func TestMixes(t *testing.T) {
	result, err := RunMixes(DefaultLinks, 8.4e9, []int{1}, 1)
	if err != nil || len(result.Mixes) != 3 {
		t.Fatal(result, err)
	}
	mix := result.Mixes[0]
	if aware, blind := mix.Aware[0], mix.InOrder[0]; runs(aware.Cards) != "4-7" || runs(blind.Cards) != "0,2-4" ||
		math.Abs(aware.Seconds-1) > 1e-9 || math.Abs(blind.Seconds-1.6) > 1e-9 || !strings.HasPrefix(blind.Slowest, "NUMA") {
		t.Errorf("%+v", mix)
	}
}
