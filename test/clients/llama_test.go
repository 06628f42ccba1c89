package clients

import (
	"encoding/binary"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"rcuda/test/harness"
)

// vocabulary is as in testdata/llama.c.
const vocabulary = 288

// batches has a prompt, a few tokens and single ones, for each of which llama.cpp picks other kernels. It replays single
// tokens as a graph.
var batches = strings.Fields("40 4 1 1 1 1 1 1")

func TestLlamaCpp(t *testing.T) {
	c, dir := start(t, "llama.cpp"), t.TempDir()
	program, lib := filepath.Join(dir, "llama"), filepath.Join(c.prefix, "lib")
	harness.Exec(t, harness.Command{Args: []string{
		"gcc", "-O1", "-Wall", "-Wextra", "-Werror", "-isystem", filepath.Join(c.prefix, "include"), "testdata/llama.c", "-o", program,
		"-L", lib, "-Xlinker", "-rpath=" + lib, "-Wl,--allow-shlib-undefined", "-lllama", "-lggml-base", "-lm",
	}}).OK(t)
	original := filepath.Join(dir, "original.gguf")
	c.run(t, program, "write", original)

	// Products round their inputs: to TF32, to halves, or to 8 bits. Both back ends do the last, each in its own way, so
	// the reference is the same weights as floats, and a quantised model may be twice as far from it as on the CPU.
	for _, kind := range []struct {
		name      string
		tolerance float64
	}{{"F32", 0.005}, {"F16", 0.01}, {name: "Q8_0"}, {name: "Q4_K_M"}} {
		model, exact := filepath.Join(dir, kind.name+".gguf"), filepath.Join(dir, "exact.gguf")
		c.run(t, "llama-quantize", original, model, kind.name, "1")
		c.run(t, "llama-quantize", "--allow-requantize", model, exact, "F32", "1")
		cpu := c.run(t, program, append([]string{"cpu", exact, "0"}, batches...)...)
		if kind.tolerance == 0 {
			own := worstError(t, cpu, c.run(t, program, append([]string{"cpu", model, "0"}, batches...)...))
			kind.tolerance = 2 * own
		}
		for flash, attention := range []string{"plain", "flash"} {
			t.Run(kind.name+"/"+attention, func(t *testing.T) {
				gpu := c.forType(kind.name).run(t, program, append([]string{"gpu", model, strconv.Itoa(flash)}, batches...)...)
				checkOffload(t, cpu, gpu)
				worst := worstError(t, cpu, gpu)
				if t.Logf("off by %.2g, of %.2g allowed", worst, kind.tolerance); !(worst <= kind.tolerance) {
					t.Fail()
				}
			})
		}
	}

	t.Run("round trips", func(t *testing.T) {
		c.wantRoundTripsPerStep(t, 1, func(steps int) harness.Result {
			args := slices.Concat([]string{"gpu", filepath.Join(dir, "Q8_0.gguf"), "1"}, slices.Repeat([]string{"1"}, steps))
			return c.run(t, program, args...)
		})
	})

	t.Run("llama-completion", func(t *testing.T) {
		complete := func(c *client, flags string) string {
			args := strings.Fields(flags + " -p Hi -n 12 --temp 0 --ignore-eos -t 1 -no-cnv -m")
			return c.forType("F32").run(t, "llama-completion", append(args, original)...).Stdout
		}
		cpu, two := complete(c, "--device none"), start(t, "llama.cpp", "--soft-gpus", "2")
		for _, split := range []string{"none", "layer", "row"} {
			if gpu := complete(two, "-ngl 99 --split-mode "+split); gpu != cpu || len(cpu) < 12 {
				t.Errorf("the CPU wrote %q, and GPUs split by %s %q", cpu, split, gpu)
			}
		}
	})
}

// forType avoids a race in this version's fused product of unquantised weights, whose output can lie on its input.
func (c client) forType(name string) *client {
	if name[0] == 'F' {
		c.env = append(slices.Clip(c.env), "GGML_CUDA_DISABLE_FUSION=1")
	}
	return &c
}

func checkOffload(t *testing.T, cpu, gpu harness.Result) {
	t.Helper()
	// The one part that stays on the CPU is the look-up of embeddings, as it does with any GPU.
	for _, line := range []string{"offloaded 3/3 layers to GPU\n", "graph splits = 2\n"} {
		if !strings.Contains(gpu.Stderr, line) {
			t.Errorf("llama.cpp did not say %q:\n%s", line, gpu.Stderr)
		}
	}
	launches := func(r harness.Result) uint64 { return r.Stats.Functions["cudaLaunchKernel"].Calls }
	if graphs := gpu.Stats.Functions["cudaGraphLaunch"].Calls; launches(cpu) != 0 || launches(gpu) == 0 || graphs == 0 {
		t.Errorf("%d launches for the CPU; %d and %d graphs for the GPU", launches(cpu), launches(gpu), graphs)
	}
}

func floats(raw string) []float32 {
	values := make([]float32, len(raw)/4)
	_, _ = binary.Decode([]byte(raw), binary.LittleEndian, values) // the size fits
	return values
}

// worstError takes each token's error as a share of its logits, both as Euclidean norms.
func worstError(t *testing.T, reference, r harness.Result) (worst float64) {
	t.Helper()
	want, got := floats(reference.Stdout), floats(r.Stdout)
	if len(want) != 50*vocabulary || len(got) != len(want) {
		t.Fatalf("%d logits, and %d in the reference", len(got), len(want))
	}
	for token := range len(want) / vocabulary {
		var difference, size float64
		for i := token * vocabulary; i < (token+1)*vocabulary; i++ {
			difference, size = math.Hypot(difference, float64(got[i]-want[i])), math.Hypot(size, float64(want[i]))
		}
		worst = max(worst, difference/size)
	}
	return worst
}
