package blas

import (
	"rcuda/proto/abi/cublas"
	"rcuda/softgpu/libs/dense"
	"rcuda/softgpu/libs/kit"
)

// product is the operands of c = alpha·a·b + beta·c.
type product struct{ a, b, c kit.Operand }

// sizes are the arguments that every form of gemm starts with.
type sizes struct {
	opA, opB kit.Op
	m, n, k  int
}

func (s sizes) of(a uintptr, aType kit.Type, lda int, b uintptr, bType kit.Type, ldb int, c uintptr, cType kit.Type, ldc int) product {
	return product{kit.Applied(s.opA, aType, a, s.m, s.k, lda), kit.Applied(s.opB, bType, b, s.k, s.n, ldb), kit.Columns(cType, c, s.m, s.n, ldc)}
}

func (p product) strided(a, b, c int) product {
	return product{p.a.Strided(a), p.b.Strided(b), p.c.Strided(c)}
}

func (p product) listed() product { return product{p.a.Listed(), p.b.Listed(), p.c.Listed()} }

// in views one member of the batch, leaving out what is not read.
func (p product) in(m kit.Memory, batch int, alpha, beta complex128) *dense.Product {
	c := m.Member(p.c, batch, kit.Write)
	work := &dense.Product{Alpha: alpha, Beta: beta, C: c, D: c, Fill: kit.Full}
	if alpha != 0 {
		work.A, work.B = m.Member(p.a, batch, kit.Read), m.Member(p.b, batch, kit.Read)
	}
	return work
}

func (p product) cost() int { return kit.Cost(p.c.Rows, p.c.Cols, p.a.Cols/32+1) }

func (p product) launch(c kit.Call, h Handle, scale kit.Type, alpha, beta uintptr, count int) {
	q := find(h)
	p.launchWith(c, q.Queue, q.Scalar(scale, alpha), q.Scalar(scale, beta), count)
}

func (p product) launchWith(c kit.Call, q kit.Queue, alpha, beta kit.Scalar, count int) {
	kit.Valid(count >= 0)
	cost := kit.Cost(p.cost(), count)
	kit.Valid(p.c.Addr != 0 || cost == 0 || beta.IsZero())
	q.Launch(c, cost, func(m kit.Memory) {
		alpha, beta := alpha.In(m), beta.In(m)
		for batch := range count {
			p.in(m, batch, alpha, beta).Run()
		}
	})
}

// Compute is a cublasComputeType_t.
type Compute = cublas.CublasComputeType_t

// Precision is the real type that a compute type sums in.
func Precision(compute Compute) (typ kit.Type, ok bool) {
	switch compute {
	case cublas.CUBLAS_COMPUTE_16F, cublas.CUBLAS_COMPUTE_16F_PEDANTIC:
		return kit.R16F, true
	case cublas.CUBLAS_COMPUTE_32F, cublas.CUBLAS_COMPUTE_32F_PEDANTIC, cublas.CUBLAS_COMPUTE_32F_FAST_16F,
		cublas.CUBLAS_COMPUTE_32F_FAST_16BF, cublas.CUBLAS_COMPUTE_32F_FAST_TF32, cublas.CUBLAS_COMPUTE_32F_EMULATED_16BFX9:
		return kit.R32F, true
	case cublas.CUBLAS_COMPUTE_64F, cublas.CUBLAS_COMPUTE_64F_PEDANTIC, cublas.CUBLAS_COMPUTE_64F_EMULATED_FIXEDPOINT:
		return kit.R64F, true
	case cublas.CUBLAS_COMPUTE_32I, cublas.CUBLAS_COMPUTE_32I_PEDANTIC:
		return kit.R32I, true
	}
	return 0, false
}

// computedIn is Precision for the Ex forms, to which programs from before CUDA 11 pass a data type.
func computedIn(compute Compute) kit.Type {
	if old := kit.Type(compute); old.Known() {
		return old.Real()
	}
	precision, ok := Precision(compute)
	kit.Valid(ok)
	return precision
}

// ScaleTypes gives the type of alpha and beta for each supported precision, type of A and B, and type of C.
var ScaleTypes = map[[3]kit.Type]kit.Type{
	{kit.R16F, kit.R16F, kit.R16F}:   kit.R16F,
	{kit.R32I, kit.R8I, kit.R32I}:    kit.R32I,
	{kit.R32F, kit.R16F, kit.R16F}:   kit.R32F,
	{kit.R32F, kit.R16BF, kit.R16BF}: kit.R32F,
	{kit.R32F, kit.R8I, kit.R32F}:    kit.R32F,
	{kit.R32F, kit.R16F, kit.R32F}:   kit.R32F,
	{kit.R32F, kit.R16BF, kit.R32F}:  kit.R32F,
	{kit.R32F, kit.R32F, kit.R32F}:   kit.R32F,
	{kit.R32F, kit.C8I, kit.C32F}:    kit.C32F,
	{kit.R32F, kit.C32F, kit.C32F}:   kit.C32F,
	{kit.R64F, kit.R64F, kit.R64F}:   kit.R64F,
	{kit.R64F, kit.C64F, kit.C64F}:   kit.C64F,
}

// WordAligned reports whether a matrix of bytes is laid out as integer products need.
func WordAligned(o kit.Operand) bool {
	return (o.RowStep%4 == 0 || o.ColStep%4 == 0) && o.Addr%4 == 0
}

func (p product) scaleType(c kit.Call, precision kit.Type) kit.Type {
	scale, ok := ScaleTypes[[3]kit.Type{precision, p.a.Type, p.c.Type}]
	c.Supported(ok && p.b.Type == p.a.Type, "these types")
	kit.Require(precision != kit.R32I || WordAligned(p.a) && WordAligned(p.b), kit.Unsupported)
	return scale
}

func (p product) launchEx(c kit.Call, h Handle, compute Compute, algo int, alpha, beta uintptr, count int) {
	find(h)
	switch algo := cublas.CublasGemmAlgo_t(algo); {
	case algo >= cublas.CUBLAS_GEMM_DEFAULT && algo <= cublas.CUBLAS_GEMM_ALGO23:
	case algo >= cublas.CUBLAS_GEMM_DEFAULT_TENSOR_OP && algo <= cublas.CUBLAS_GEMM_ALGO15_TENSOR_OP:
	default:
		kit.Valid(algo == cublas.CUBLAS_GEMM_AUTOTUNE)
	}
	p.launch(c, h, p.scaleType(c, computedIn(compute)), alpha, beta, count)
}

//softgpu:serves cublas?gemm_v2 cublas?gemm3m cublas[H]gemm
func Gemm(
	c kit.Call, typ kit.Type, h Handle, opA, opB kit.Op, m, n, k int,
	alpha, a uintptr, lda int, b uintptr, ldb int, beta, out uintptr, ldc int,
) {
	sizes{opA, opB, m, n, k}.of(a, typ, lda, b, typ, ldb, out, typ, ldc).launch(c, h, typ, alpha, beta, 1)
}

//softgpu:serves cublas?gemmBatched cublas?gemm3mBatched
func GemmBatched(
	c kit.Call, typ kit.Type, h Handle, opA, opB kit.Op, m, n, k int,
	alpha, a uintptr, lda int, b uintptr, ldb int, beta, out uintptr, ldc, count int,
) {
	sizes{opA, opB, m, n, k}.of(a, typ, lda, b, typ, ldb, out, typ, ldc).listed().launch(c, h, typ, alpha, beta, count)
}

//softgpu:serves cublas?gemmStridedBatched cublas?gemm3mStridedBatched
func GemmStrided(
	c kit.Call, typ kit.Type, h Handle, opA, opB kit.Op, m, n, k int,
	alpha, a uintptr, lda, strideA int, b uintptr, ldb, strideB int, beta, out uintptr, ldc, strideC, count int,
) {
	p := sizes{opA, opB, m, n, k}.of(a, typ, lda, b, typ, ldb, out, typ, ldc)
	p.strided(strideA, strideB, strideC).launch(c, h, typ, alpha, beta, count)
}

//softgpu:serves cublas?gemmEx cublas?gemm3mEx
func GemmTyped(
	c kit.Call, typ kit.Type, h Handle, opA, opB kit.Op, m, n, k int,
	alpha, a uintptr, aType kit.Type, lda int, b uintptr, bType kit.Type, ldb int, beta, out uintptr, cType kit.Type, ldc int,
) {
	p := sizes{opA, opB, m, n, k}.of(a, aType, lda, b, bType, ldb, out, cType, ldc)
	c.Supported(p.scaleType(c, kit.R32F) == typ, "these types")
	p.launch(c, h, typ, alpha, beta, 1)
}

//softgpu:serves cublasGemmEx
func GemmEx(
	c kit.Call, h Handle, opA, opB kit.Op, m, n, k int,
	alpha, a uintptr, aType kit.Type, lda int, b uintptr, bType kit.Type, ldb int, beta, out uintptr, cType kit.Type, ldc int,
	compute Compute, algo int,
) {
	sizes{opA, opB, m, n, k}.of(a, aType, lda, b, bType, ldb, out, cType, ldc).launchEx(c, h, compute, algo, alpha, beta, 1)
}

//softgpu:serves cublasGemmBatchedEx
func GemmBatchedEx(
	c kit.Call, h Handle, opA, opB kit.Op, m, n, k int,
	alpha, a uintptr, aType kit.Type, lda int, b uintptr, bType kit.Type, ldb int, beta, out uintptr, cType kit.Type, ldc int,
	count int, compute Compute, algo int,
) {
	sizes{opA, opB, m, n, k}.of(a, aType, lda, b, bType, ldb, out, cType, ldc).listed().launchEx(c, h, compute, algo, alpha, beta, count)
}

//softgpu:serves cublasGemmStridedBatchedEx
func GemmStridedEx(
	c kit.Call, h Handle, opA, opB kit.Op, m, n, k int,
	alpha, a uintptr, aType kit.Type, lda, strideA int, b uintptr, bType kit.Type, ldb, strideB int,
	beta, out uintptr, cType kit.Type, ldc, strideC, count int, compute Compute, algo int,
) {
	p := sizes{opA, opB, m, n, k}.of(a, aType, lda, b, bType, ldb, out, cType, ldc)
	p.strided(strideA, strideB, strideC).launchEx(c, h, compute, algo, alpha, beta, count)
}

//softgpu:serves cublas?gemmGroupedBatched
func GemmGrouped(
	c kit.Call, typ, index kit.Type, h Handle, opA, opB, m, n, k, alpha, a, lda, b, ldb, beta, out, ldc uintptr, groups int, counts uintptr,
) {
	GemmGroupedEx(c, index, h, opA, opB, m, n, k, alpha, a, typ, lda, b, typ, ldb, beta, out, typ, ldc, groups, counts, Compute(typ))
}

// GemmGroupedEx takes arrays on the host with one element for each group, and arrays of addresses that run through all groups.
//
//softgpu:serves cublasGemmGroupedBatchedEx
func GemmGroupedEx(
	c kit.Call, index kit.Type, h Handle, opA, opB, m, n, k, alpha, a uintptr, aType kit.Type, lda, b uintptr, bType kit.Type,
	ldb, beta, out uintptr, cType kit.Type, ldc uintptr, groups int, counts uintptr, compute Compute,
) {
	kit.Require(!find(h).DevicePointers, kit.Unsupported)
	precision := computedIn(compute)
	kit.Valid(groups >= 0 && (groups == 0 || min(opA, opB, m, n, k, alpha, lda, ldb, beta, ldc, counts) != 0))
	var launches []func()
	for g := range groups {
		op := func(array uintptr) kit.Op { return kit.Op(kit.OnHost(kit.R32I, array, groups).Int(g)) }
		size := func(array uintptr) int { return kit.OnHost(index, array, groups).Int(g) }
		p := sizes{op(opA), op(opB), size(m), size(n), size(k)}.of(a, aType, size(lda), b, bType, size(ldb), out, cType, size(ldc)).listed()
		scale, count := p.scaleType(c, precision), size(counts)
		kit.Valid(count >= 0)
		offset, addresses := uintptr(g*scale.Size()), uintptr(8*count)
		launches = append(launches, func() { p.launch(c, h, scale, alpha+offset, beta+offset, count) })
		a, b, out = a+addresses, b+addresses, out+addresses
	}
	for _, launch := range launches {
		launch()
	}
}
