package libs

import (
	"bytes"
	"errors"
	"math"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/ebitengine/purego"

	"rcuda/proto/abi"
	"rcuda/proto/abi/curand"
	"rcuda/softgpu/cabi"
	"rcuda/test/toolkit"
)

// nvidiaRandom finds functions in NVIDIA's own library.
func nvidiaRandom(t *testing.T) func(name string) uintptr {
	const unavailable = 3
	path, err := exec.Command(toolkit.Path("scripts", "curand-reference")).Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == unavailable {
		t.Skipf("%s", exit.Stderr)
	}
	library, openErr := purego.Dlopen(strings.TrimSpace(string(path)), purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil || openErr != nil {
		t.Fatal(err, openErr)
	}
	return func(name string) uintptr {
		fn, err := purego.Dlsym(library, name)
		if err != nil {
			t.Fatal(err)
		}
		return fn
	}
}

// generate calls one of cuRAND's generating functions, which takes parameters of the output's type if they are given.
func generate(fn, g, out uintptr, n int, e element, params ...float64) (status uint32) {
	switch {
	case len(params) == 0:
		return callAt(fn, g, out, n)
	case e == single:
		var f func(g, out uintptr, n int, a, b float32) uint32
		purego.RegisterFunc(&f, fn)
		return f(g, out, n, float32(params[0]), float32(params[1]))
	}
	var f func(g, out uintptr, n int, a, b float64) uint32
	purego.RegisterFunc(&f, fn)
	return f(g, out, n, params[0], params[len(params)-1])
}

func TestRandomNumbersAreNVIDIAs(t *testing.T) {
	nvidia, r := nvidiaRandom(t), newRig(t, 1)
	type output struct {
		name   string
		e      element
		params []float64
	}
	outputs := []output{
		{"", int32s, nil}, {"Uniform", single, nil}, {"UniformDouble", double, nil}, {"Poisson", int32s, []float64{9}},
		{"Normal", single, []float64{1, 2}}, {"NormalDouble", double, []float64{1, 2}},
		{"LogNormal", single, []float64{1, 0.25}}, {"LogNormalDouble", double, []float64{1, 0.25}},
	}
	const most = 10_000
	onDevice, ours, theirs := r.alloc(8*most), make([]byte, 8*most), make([]byte, 8*most)
	const kind = curand.CURAND_RNG_PSEUDO_DEFAULT
	generators := map[uintptr]uintptr{ // and where each writes
		r.create("curandCreateGenerator", kind): onDevice, r.create("curandCreateGeneratorHost", kind): abi.Addr(&ours[0]),
	}
	reference := new(uintptr)
	callAt(nvidia("curandCreateGeneratorHost"), reference, kind)
	// There are few options, because NVIDIA's generator takes a large part of a second to start after each.
	options := [][]any{
		{"curandSetGeneratorOrdering", 7},
		{"curandSetPseudoRandomGeneratorSeed", r.Uint64()},
		{"curandSetGeneratorOffset", r.Uint64() >> 1},
		{"curandSetGeneratorOrdering", curand.CURAND_ORDERING_PSEUDO_SEEDED},
		{"curandSetPseudoRandomGeneratorSeed", uint64(math.MaxUint64 - 1<<30)},
		{"curandSetGeneratorOffset", 5000},
		{"curandSetGeneratorOrdering", curand.CURAND_ORDERING_PSEUDO_LEGACY},
		{"curandGenerateSeeds"},
	}
	for _, option := range options {
		name := option[0].(string)
		want := callAt(nvidia(name), append([]any{*reference}, option[1:]...)...)
		for g := range generators {
			r.is(want, name, append([]any{g}, option[1:]...)...)
		}
		for range 20 {
			o, n := pick(r, outputs...), r.IntN(pick(r, 8, most))
			name, size := "curandGenerate"+o.name, n*o.e.size
			want := generate(nvidia(name), *reference, abi.Addr(&theirs[0]), n, o.e, o.params...)
			for g, out := range generators {
				clear(ours)
				got := generate(cabi.Lookup(name), g, out, n, o.e, o.params...)
				if out == onDevice {
					r.ok("cuMemcpyDtoH_v2", ours, out, size)
				}
				switch {
				case got != want:
					t.Fatalf("after %v, %s of %d gave %d, want %d", option, name, n, got, want)
				case want != 0 || o.name == "Poisson":
				case o.params != nil:
					r.near(o.e, o.e.decode(ours[:size]), o.e.decode(theirs[:size]))
				case !bytes.Equal(ours[:size], theirs[:size]):
					t.Fatalf("after %v, %s of %d gave other bits", option, name, n)
				}
			}
		}
	}
}

func TestPoisson(t *testing.T) {
	const n = 20_000
	r := newRig(t, 1)
	g, out := r.create("curandCreateGenerator", curand.CURAND_RNG_PSEUDO_XORWOW), r.blank(int32s, n)
	for _, lambda := range []float64{0.1, 3, 100, 400_000} {
		generate(cabi.Lookup("curandGeneratePoisson"), g, out.addr, n, int32s, lambda)
		var mean, variance float64
		for _, v := range out.read() {
			mean, variance = mean+real(v)/n, variance+(real(v)-lambda)*(real(v)-lambda)/n
		}
		if math.Abs(mean-lambda) > 4*math.Sqrt(lambda/n) || math.Abs(variance-lambda) > 4*math.Sqrt((lambda+2*lambda*lambda)/n) {
			t.Errorf("for %v the mean is %v and the variance %v", lambda, mean, variance)
		}
	}
	if got := generate(cabi.Lookup("curandGeneratePoisson"), g, out.addr, n, int32s, 0); got != uint32(curand.CURAND_STATUS_OUT_OF_RANGE) {
		t.Errorf("a mean of 0 gave %d", got)
	}
	r.is(curand.CURAND_STATUS_TYPE_ERROR, "curandGenerateLongLong", g, out, 2)
}

func TestEachReplayDrawsNewNumbers(t *testing.T) {
	const n = 4096
	r := newRig(t, 1)
	direct, captured := r.create("curandCreateGenerator", curand.CURAND_RNG_PSEUDO_DEFAULT), r.create("curandCreateGenerator", curand.CURAND_RNG_PSEUDO_DEFAULT)
	want, out := r.blank(int32s, 2*n), r.blank(int32s, n)
	r.ok("curandGenerate", direct, want, 2*n)
	r.ok("curandGenerateSeeds", captured)
	launch := r.capture(func(stream uintptr) {
		r.ok("curandSetStream", captured, stream)
		r.ok("curandGenerate", captured, out, n)
	})
	for part := range slices.Chunk(want.read(), n) {
		launch()
		out.holds(part...)
	}
}
