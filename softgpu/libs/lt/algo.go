package lt

import (
	"rcuda/proto/abi"
	"rcuda/proto/abi/cublaslt"
	"rcuda/softgpu/libs/blas"
	"rcuda/softgpu/libs/kit"
)

// Algo and Result are in the caller's memory.
type (
	Algo   = cublaslt.CublasLtMatmulAlgo_t
	Result = cublaslt.CublasLtMatmulHeuristicResult_t
)

// algo is our one algorithm. Like NVIDIA's it is made for certain types, so one that arrives damaged or with the wrong
// problem is noticed.
type algo struct {
	magic   uint32
	compute blas.Compute
	types   [5]kit.Type // of the scale, A, B, C and D
	config  [9]uint32   // by attribute
}

const algoMagic = 0x736f6674

func algoAt(p *Algo) *algo {
	kit.Valid(p != nil && abi.Cast[algo](p).magic == algoMagic)
	return abi.Cast[algo](p)
}

func newAlgo(compute blas.Compute, types [5]kit.Type) Algo {
	a := algo{magic: algoMagic, compute: compute, types: types}
	a.config[cublaslt.CUBLASLT_ALGO_CONFIG_SPLITK_NUM] = 1
	return *abi.Cast[Algo](&a)
}

func (p *problem) types() [5]kit.Type {
	return [5]kit.Type{p.scale, p.a.Type, p.b.Type, p.c.Type, p.d.Type}
}

func (p *problem) checkAlgo(a *Algo) {
	kit.Require(algoAt(a).compute == p.compute && algoAt(a).types == p.types(), kit.Unsupported)
}

//softgpu:serves cublasLtMatmulAlgoGetHeuristic
func GetHeuristic(c kit.Call, h Handle, desc Desc, a, b, in, out Layout, wishes Preference, room int, results *Result, found *int32) {
	blas.ContextOf(blas.Handle(h))
	kit.Find[preference](wishes, kit.Invalid)
	kit.Valid(room > 0 && results != nil)
	kit.Put(found, 0)
	p := newProblem(c, desc, [4]Layout{a, b, in, out}, [4]uintptr{})
	*results, *found = Result{Algo: newAlgo(p.compute, p.types()), WavesCount: 1}, 1
}

//softgpu:serves cublasLtMatmulAlgoCheck
func CheckAlgo(c kit.Call, h Handle, desc Desc, a, b, in, out Layout, algo *Algo, result *Result) {
	blas.ContextOf(blas.Handle(h))
	kit.Valid(result != nil)
	newProblem(c, desc, [4]Layout{a, b, in, out}, [4]uintptr{}).checkAlgo(algo)
	*result = Result{Algo: result.Algo, WavesCount: 1}
}

//softgpu:serves cublasLtMatmulAlgoGetIds
func GetAlgoIDs(_ kit.Call, h Handle, _ blas.Compute, _, _, _, _, _ kit.Type, room int, ids, found *int32) {
	blas.ContextOf(blas.Handle(h))
	kit.Valid(room > 0)
	kit.Put(ids, 0)
	kit.Put(found, 1)
}

//softgpu:serves cublasLtMatmulAlgoInit
func InitAlgo(_ kit.Call, h Handle, compute blas.Compute, scale, a, b, in, out kit.Type, id int, algo *Algo) {
	blas.ContextOf(blas.Handle(h))
	kit.Valid(id == 0)
	kit.Put(algo, newAlgo(compute, [5]kit.Type{scale, a, b, in, out}))
}

func (a *algo) field(attribute uint32) []byte {
	kit.Valid(int(attribute) < len(a.config))
	if attribute >= uint32(cublaslt.CUBLASLT_ALGO_CONFIG_INNER_SHAPE_ID) {
		return abi.BytesOf(&a.config[attribute])[:2]
	}
	return abi.BytesOf(&a.config[attribute])
}

//softgpu:serves cublasLtMatmulAlgoConfigSetAttribute
func SetAlgo(_ kit.Call, algo *Algo, attribute uint32, from uintptr, size uint64) {
	kit.Valid(attribute != uint32(cublaslt.CUBLASLT_ALGO_CONFIG_ID))
	set(algoAt(algo).field(attribute), from, size)
}

//softgpu:serves cublasLtMatmulAlgoConfigGetAttribute
func GetAlgo(_ kit.Call, algo *Algo, attribute uint32, to uintptr, size uint64, written *uint64) {
	get(algoAt(algo).field(attribute), to, size, written)
}
