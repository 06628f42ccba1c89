package random

import (
	"math"
	"slices"

	"rcuda/softgpu/libs/kit"
)

// Uniform numbers are the middles of equal steps. Rounding may make one 1, but never 0.

func single(bits uint32) float32 { return float32(bits)/(1<<32) + 1.0/(1<<33) }

func (x *xorwow) single() float32 { return single(x.draw()) }

func (x *xorwow) double() float64 {
	low, high := uint64(x.draw()), uint64(x.draw())
	return float64(low^high<<21)/(1<<53) + 1.0/(1<<54)
}

//softgpu:serves curandGenerate
func Generate(c kit.Call, h Generator, addr uintptr, n int) {
	if !sobol(c, h, kit.R32I, addr, n, func(bits uint32) uint32 { return bits }) {
		generate(c, h, kit.R32I, addr, n, 1, func(x *xorwow, out []uint32) { out[0] = x.draw() })
	}
}

//softgpu:serves curandGenerateUniform
func Uniform(c kit.Call, h Generator, addr uintptr, n int) {
	if !sobol(c, h, kit.R32F, addr, n, single) {
		generate(c, h, kit.R32F, addr, n, 1, func(x *xorwow, out []float32) { out[0] = x.single() })
	}
}

//softgpu:serves curandGenerateUniformDouble
func UniformDouble(c kit.Call, h Generator, addr uintptr, n int) {
	if !sobol(c, h, kit.R64F, addr, n, func(bits uint32) float64 { return (float64(bits) + 1) / (1 << 32) }) {
		generate(c, h, kit.R64F, addr, n, 1, func(x *xorwow, out []float64) { out[0] = x.double() })
	}
}

// boxMuller makes two normal numbers from two uniform ones, and passes them through shape.
func boxMuller[F float32 | float64](uniform func(*xorwow) F, mean, deviation F, shape func(float64) float64) func(*xorwow, []F) {
	return func(x *xorwow, out []F) {
		radius := float64(deviation) * math.Sqrt(-2*math.Log(float64(uniform(x))))
		sin, cos := math.Sincos(2 * math.Pi * float64(uniform(x)))
		out[0], out[1] = F(shape(float64(mean)+radius*sin)), F(shape(float64(mean)+radius*cos))
	}
}

func unchanged(x float64) float64 { return x }

//softgpu:serves curandGenerateNormal
func Normal(c kit.Call, h Generator, addr uintptr, n int, mean, deviation float32) {
	generate(c, h, kit.R32F, addr, n, 2, boxMuller((*xorwow).single, mean, deviation, unchanged))
}

//softgpu:serves curandGenerateNormalDouble
func NormalDouble(c kit.Call, h Generator, addr uintptr, n int, mean, deviation float64) {
	generate(c, h, kit.R64F, addr, n, 2, boxMuller((*xorwow).double, mean, deviation, unchanged))
}

//softgpu:serves curandGenerateLogNormal
func LogNormal(c kit.Call, h Generator, addr uintptr, n int, mean, deviation float32) {
	generate(c, h, kit.R32F, addr, n, 2, boxMuller((*xorwow).single, mean, deviation, math.Exp))
}

//softgpu:serves curandGenerateLogNormalDouble
func LogNormalDouble(c kit.Call, h Generator, addr uintptr, n int, mean, deviation float64) {
	generate(c, h, kit.R64F, addr, n, 2, boxMuller((*xorwow).double, mean, deviation, math.Exp))
}

// Poisson inverts the distribution function. Like NVIDIA's it draws one number for each value, but the values differ.
//
//softgpu:serves curandGeneratePoisson
func Poisson(c kit.Call, h Generator, addr uintptr, n int, lambda float64) {
	const maxLambda = 400_000
	find(h)
	kit.Valid(lambda > 0 && lambda <= maxLambda)
	// Values further from the mean than this are rarer than 32 bits can tell.
	reach := 8*math.Sqrt(lambda) + 16
	least := math.Floor(max(lambda-reach, 0))
	var cumulative []float64
	for k, sum := least, 0.0; k < lambda+reach; k++ {
		logFactorial, _ := math.Lgamma(k + 1)
		sum += math.Exp(k*math.Log(lambda) - lambda - logFactorial)
		cumulative = append(cumulative, sum)
	}
	total := cumulative[len(cumulative)-1]
	generate(c, h, kit.R32I, addr, n, 1, func(x *xorwow, out []uint32) {
		i, _ := slices.BinarySearch(cumulative, total*(float64(x.draw())+0.5)/(1<<32))
		out[0] = uint32(least) + uint32(i)
	})
}
