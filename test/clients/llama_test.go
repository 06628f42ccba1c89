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

	// Products round their inputs: to TF32, to halves, or to 8 bits. The CPU's own quantised products are off by 3 to 4%,
	// so the reference is the same weights as floats.
	for _, kind := range []struct {
		name      string
		tolerance float64
	}{{"F32", 0.005}, {"F16", 0.01}, {"Q8_0", 0.05}, {"Q4_K_M", 0.05}} {
		model, exact := filepath.Join(dir, kind.name+".gguf"), filepath.Join(dir, "exact.gguf")
		c.run(t, "llama-quantize", original, model, kind.name, "1")
		c.run(t, "llama-quantize", "--allow-requantize", model, exact, "F32", "1")
		cpu := c.run(t, program, append([]string{"cpu", exact, "0"}, batches...)...)
		for flash, attention := range []string{"plain", "flash"} {
			t.Run(kind.name+"/"+attention, func(t *testing.T) {
				gpu := c.forType(kind.name).run(t, program, append([]string{"gpu", model, strconv.Itoa(flash)}, batches...)...)
				checkOffload(t, cpu, gpu)
				compareLogits(t, floats(cpu.Stdout), floats(gpu.Stdout), kind.tolerance)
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
		complete := func(args ...string) string {
			return c.forType("F32").run(t, "llama-completion", append(args, "-m", original, "-p", "Hi", "-n", "12", "--temp", "0", "--ignore-eos", "-t", "1", "-no-cnv")...).Stdout
		}
		if cpu, gpu := complete("--device", "none"), complete("-ngl", "99"); gpu != cpu || len(cpu) < 12 {
			t.Errorf("the CPU wrote %q, and the GPU %q", cpu, gpu)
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

// compareLogits holds each token's error within a share of its logits, both as Euclidean norms.
func compareLogits(t *testing.T, want, got []float32, tolerance float64) {
	t.Helper()
	if len(want) != 50*vocabulary || len(got) != len(want) {
		t.Fatalf("%d logits from the CPU and %d from the GPU", len(want), len(got))
	}
	worst := 0.0
	for token := range len(want) / vocabulary {
		var difference, size float64
		for i := token * vocabulary; i < (token+1)*vocabulary; i++ {
			difference, size = math.Hypot(difference, float64(got[i]-want[i])), math.Hypot(size, float64(want[i]))
		}
		if worst = max(worst, difference/size); !(worst <= tolerance) {
			t.Fatalf("token %d is off by %.3g of its size", token, worst)
		}
	}
	t.Logf("the worst token is off by %.2g of its size", worst)
}
