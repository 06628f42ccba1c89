// Package random is the software GPU's cuRAND, which has the two default generators. Package kit says how its functions
// are written and bound.
package random

import (
	"sync"

	"rcuda/proto/abi/cu"
	"rcuda/proto/abi/curand"
	"rcuda/softgpu/libs/kit"
)

// Statuses are cuRAND's numbers for the failures.
var Statuses = kit.Statuses[curand.CurandStatus_t]{
	kit.Invalid:      curand.CURAND_STATUS_OUT_OF_RANGE,
	kit.BadHandle:    curand.CURAND_STATUS_NOT_INITIALIZED,
	kit.NoContext:    curand.CURAND_STATUS_INITIALIZATION_FAILED,
	kit.Unsupported:  curand.CURAND_STATUS_TYPE_ERROR,
	kit.LaunchFailed: curand.CURAND_STATUS_LAUNCH_FAILURE,
}

var version = kit.Version{curand.CURAND_VER_MAJOR, curand.CURAND_VER_MINOR, curand.CURAND_VER_PATCH}

//softgpu:serves curandGetVersion
func GetVersion(_ kit.Call, number *int32) { kit.Put(number, version.Number(1000)) }

//softgpu:serves curandGetProperty
func GetProperty(_ kit.Call, which int, value *int32) { version.Property(which, value) }

// Generator is a curandGenerator_t.
type Generator = curand.CurandGenerator_t

type generator struct {
	kit.Queue
	onHost        bool
	seed          uint64
	separateSeeds bool
	// offset grows by one for each turn that a stream takes, however many numbers that draws. It says whose turn is next,
	// and where the streams start after an option has changed.
	offset  uint64
	streams *streams // nil after such a change

	dimensions int // of a quasirandom generator, whose offset counts points; 0 for another
}

// streams is the state that NVIDIA keeps on the device, where each replay of a graph moves it on.
type streams struct {
	sync.Mutex
	all func() *[streamCount]xorwow
}

func find(h Generator) *generator { return kit.Find[generator](h, kit.BadHandle) }

// dimensionsOf gives a new generator's.
func dimensionsOf(c kit.Call, kind curand.CurandRngType_t) int {
	if kind == curand.CURAND_RNG_QUASI_DEFAULT || kind == curand.CURAND_RNG_QUASI_SOBOL32 {
		return 1
	}
	kit.Require(kind >= curand.CURAND_RNG_PSEUDO_DEFAULT && kind <= curand.CURAND_RNG_QUASI_SCRAMBLED_SOBOL64, curand.CURAND_STATUS_TYPE_ERROR)
	c.Supported(kind == curand.CURAND_RNG_PSEUDO_DEFAULT || kind == curand.CURAND_RNG_PSEUDO_XORWOW, "%v", kind)
	return 0
}

//softgpu:serves curandCreateGenerator
func Create(c kit.Call, h *Generator, kind curand.CurandRngType_t) {
	kit.Create(h, &generator{dimensions: dimensionsOf(c, kind), Queue: kit.Queue{Context: c.Context()}})
}

//softgpu:serves curandCreateGeneratorHost
func CreateOnHost(c kit.Call, h *Generator, kind curand.CurandRngType_t) {
	kit.Create(h, &generator{dimensions: dimensionsOf(c, kind), onHost: true})
}

//softgpu:serves curandDestroyGenerator
func Destroy(_ kit.Call, h Generator) { kit.Destroy[generator](h, kit.BadHandle) }

//softgpu:serves curandSetStream
func SetStream(_ kit.Call, h Generator, stream cu.CUstream) { find(h).Stream = stream }

//softgpu:serves curandSetPseudoRandomGeneratorSeed
func SetSeed(_ kit.Call, h Generator, seed uint64) {
	g := find(h)
	kit.Require(g.dimensions == 0, curand.CURAND_STATUS_TYPE_ERROR)
	g.seed, g.streams = seed, nil
}

//softgpu:serves curandSetGeneratorOffset
func SetOffset(_ kit.Call, h Generator, offset uint64) {
	g := find(h)
	g.offset, g.streams = offset, nil
}

//softgpu:serves curandSetGeneratorOrdering
func SetOrdering(_ kit.Call, h Generator, order curand.CurandOrdering_t) {
	g := find(h)
	if g.dimensions > 0 {
		kit.Valid(order == curand.CURAND_ORDERING_QUASI_DEFAULT)
		return
	}
	// The dynamic ordering is a device's own choice, and ours is the default.
	kit.Valid(order >= curand.CURAND_ORDERING_PSEUDO_BEST && order <= curand.CURAND_ORDERING_PSEUDO_LEGACY ||
		order == curand.CURAND_ORDERING_PSEUDO_DYNAMIC && !g.onHost)
	g.separateSeeds, g.streams = order == curand.CURAND_ORDERING_PSEUDO_SEEDED, nil
}

// GenerateLongLong is for 64-bit generators alone.
//
//softgpu:serves curandGenerateLongLong
func GenerateLongLong(_ kit.Call, h Generator, _ uintptr, _ int) {
	find(h)
	panic(curand.CURAND_STATUS_TYPE_ERROR)
}

//softgpu:serves curandGenerateSeeds
func GenerateSeeds(_ kit.Call, h Generator) { find(h).start() }

func (g *generator) start() {
	seed, offset, separateSeeds := g.seed, g.offset, g.separateSeeds
	g.streams = &streams{all: sync.OnceValue(func() *[streamCount]xorwow { return newStreams(seed, offset, separateSeeds) })}
}

// generate lets the streams take turns at filling the output, perTurn values at a time.
func generate[T any](c kit.Call, h Generator, typ kit.Type, addr uintptr, n, perTurn int, turn func(x *xorwow, out []T)) {
	g := find(h)
	c.Supported(g.dimensions == 0, "a quasirandom generator")
	kit.Valid(n >= 0)
	kit.Require(n%perTurn == 0, curand.CURAND_STATUS_LENGTH_NOT_MULTIPLE)
	if g.streams == nil {
		g.start()
	}
	streams, first := g.streams, int(g.offset%streamCount)
	g.fill(c, typ, addr, n, func(array kit.Array) {
		streams.Lock()
		defer streams.Unlock()
		all, out := streams.all(), kit.Elements[T](array)
		for i := range n / perTurn {
			turn(&all[(first+i)%streamCount], out[i*perTurn:][:perTurn])
		}
	})
	g.offset += uint64(n / perTurn)
}

// fill runs at once for a host generator, and otherwise in the stream.
func (g *generator) fill(c kit.Call, typ kit.Type, addr uintptr, n int, fill func(kit.Array)) {
	if g.onHost {
		kit.Valid(addr != 0 || n == 0)
		fill(kit.OnHost(typ, addr, n))
	} else {
		g.Launch(c, n, func(m kit.Memory) { fill(m.Array(typ, addr, n, kit.Write)) })
	}
}
