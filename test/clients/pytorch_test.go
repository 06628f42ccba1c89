package clients

import (
	"fmt"
	"slices"
	"strconv"
	"testing"

	"rcuda/client/stats"
	"rcuda/test/harness"
)

// startPyTorch turns the module cache off, so that what a run sends does not depend on the runs before it.
func startPyTorch(t *testing.T) *client {
	// The only PTX in PyTorch is for compute_120.
	return start(t, "pytorch", "--soft-arch", "sm_120", "--soft-gpus", "2", "--module-cache", "0")
}

func TestPyTorch(t *testing.T) {
	c := startPyTorch(t)
	t.Run("training", func(t *testing.T) { c.unittest(t, "pytorch/test_training.py") })
	t.Run("operators", func(t *testing.T) { c.unittest(t, "pytorch/test_operators.py") })
	t.Run("forking after counting devices", func(t *testing.T) { c.run(t, "python", "-B", "pytorch/fork.py") })
	for _, allocator := range []string{"backend:native", "expandable_segments:True", "backend:cudaMallocAsync"} {
		t.Run(allocator, func(t *testing.T) {
			c := *c
			c.env = append(slices.Clone(c.env), "PYTORCH_ALLOC_CONF="+allocator)
			c.unittest(t, "pytorch/test_runtime.py")
		})
	}
}

func TestPyTorchStepRoundTrips(t *testing.T) {
	const warmUp, steps, limit = 10, 20, 2
	c := startPyTorch(t)
	for _, run := range [][2]string{{"mlp", "plain"}, {"cnn", "plain"}, {"transformer", "plain"}, {"cnn", "pinned"}} {
		t.Run(run[0]+"/"+run[1], func(t *testing.T) {
			train := func(n int) stats.Report {
				r := c.run(t, "python", "-B", "pytorch/steps.py", run[0], run[1], strconv.Itoa(n))
				if r.Stdout != fmt.Sprintln(n) {
					t.Fatal(r)
				}
				return r.Stats
			}
			short, long := train(warmUp), train(warmUp+steps)
			each := func(a, b uint64) float64 { return (float64(b) - float64(a)) / steps }
			trips := each(short.RoundTrips, long.RoundTrips)
			t.Logf("a step makes %.0f calls and %.2f round trips, and sends %.0f bytes; the first %d make %d round trips and send %d bytes",
				each(short.Calls, long.Calls), trips, each(short.BytesSent, long.BytesSent), warmUp, short.RoundTrips, short.BytesSent)
			if trips > 0 && trips <= limit {
				return
			}
			for name, f := range long.Functions {
				if n := each(short.Functions[name].RoundTrips, f.RoundTrips); n != 0 {
					t.Logf("%s: %.2f", name, n)
				}
			}
			t.Errorf("want some round trips, and at most %d", limit)
		})
	}
}

func TestPyTorchStartsLightly(t *testing.T) {
	const mib = 1 << 20
	c := startPyTorch(t)
	peaks := func(r harness.Result) (imported, used int64) {
		if _, err := fmt.Sscanf(r.Stdout, "100 %d %d", &imported, &used); err != nil {
			t.Fatal(r)
		}
		return imported / mib, used / mib
	}
	_, alone := peaks(harness.Exec(t, c.command("python", "-B", "pytorch/first_operation.py", "cpu")).OK(t))
	r := c.run(t, "python", "-B", "pytorch/first_operation.py", "cuda")
	imported, used := peaks(r)
	t.Logf("%d MiB resident without us; with us %d after the import and %d after the operation, with %d round trips and %d bytes sent",
		alone, imported, used, r.Stats.RoundTrips, r.Stats.BytesSent)
	// NVIDIA's libraries are far larger than ours, so the first difference alone could hide much.
	if used-alone >= 100 || used-imported >= 100 {
		t.Error("we add 100 MiB or more")
	}
	// The four modules that it uses, out of 1.6 GiB.
	if sent := r.Stats.BytesSent; sent < mib || sent > 16*mib {
		t.Errorf("sent %d bytes", sent)
	}
}
