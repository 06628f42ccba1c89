package random

import (
	"math/bits"
	"sync"

	"rcuda/proto/abi/curand"
	"rcuda/softgpu/libs/kit"
)

// polynomials define the dimensions after the first, as Joe and Kuo give them (Constructing Sobol sequences with better
// two-dimensional projections, 2008): the middle coefficients of a primitive polynomial, and a first number for each degree.
var polynomials = [...]struct {
	middle uint32
	first  []uint32
}{
	{0, []uint32{1}}, {1, []uint32{1, 3}}, {1, []uint32{1, 3, 1}}, {2, []uint32{1, 1, 1}},
	{1, []uint32{1, 1, 3, 3}}, {4, []uint32{1, 3, 5, 13}}, {2, []uint32{1, 1, 5, 5, 17}},
}

const sobolDimensions = len(polynomials) + 1

// directions has what each bit of a point's Gray code adds to each of its coordinates.
var directions = sync.OnceValue(func() (all [sobolDimensions][32]uint32) {
	for i := range 32 {
		all[0][i] = 1 << (31 - i)
		for d, p := range polynomials {
			v, degree := &all[d+1], len(p.first)
			if i < degree {
				v[i] = p.first[i] << (31 - i)
				continue
			}
			v[i] = v[i-degree] ^ v[i-degree]>>degree
			for k := 1; k < degree; k++ {
				v[i] ^= v[i-k] * (p.middle >> (degree - 1 - k) & 1)
			}
		}
	}
	return all
})

//softgpu:serves curandSetQuasiRandomGeneratorDimensions
func SetDimensions(c kit.Call, h Generator, dimensions int) {
	g := find(h)
	kit.Require(g.dimensions > 0, curand.CURAND_STATUS_TYPE_ERROR)
	kit.Valid(dimensions >= 1 && dimensions <= 20000)
	c.Supported(dimensions <= sobolDimensions, "more than %d dimensions", sobolDimensions)
	g.dimensions = dimensions
}

// sobol fills the output one dimension after another. It reports false for a generator of another kind.
func sobol[T any](c kit.Call, h Generator, typ kit.Type, addr uintptr, n int, shape func(uint32) T) bool {
	g := find(h)
	if g.dimensions == 0 {
		return false
	}
	kit.Valid(n >= 0)
	kit.Require(n%g.dimensions == 0, curand.CURAND_STATUS_LENGTH_NOT_MULTIPLE)
	points, first := n/g.dimensions, uint32(g.offset)
	g.fill(c, typ, addr, n, func(array kit.Array) {
		all, out := directions(), kit.Elements[T](array)
		for i := range out {
			point, x := first+uint32(i%points), uint32(0)
			for code := point ^ point>>1; code != 0; code &= code - 1 {
				x ^= all[i/points][bits.TrailingZeros32(code)]
			}
			out[i] = shape(x)
		}
	})
	g.offset += uint64(points)
	return true
}
