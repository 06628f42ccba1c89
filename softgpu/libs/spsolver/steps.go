package spsolver

import (
	"rcuda/proto/abi/cusolver"
	"rcuda/softgpu/libs/kit"
	"rcuda/softgpu/libs/sparse"
)

// The factorisations step by step, in double precision. Their five kinds of object are all an info.

type info struct {
	rows, cols, nnz int    // as analysed
	matrix          matrix // of a QR factorisation, from its set-up
	factors         *factors
}

func infoOf(h Handle, i uintptr) *info {
	find(h)
	return kit.Find[info](i, kit.BadHandle)
}

func (i *info) analysed(rows, cols, nnz int) *info {
	kit.Valid(rows > 0 && i.rows == rows && i.cols == cols && i.nnz == nnz)
	return i
}

func (i *info) factored() *factors {
	kit.Valid(i.factors != nil)
	return i.factors
}

//softgpu:serves cusolverSpCreateCsr[qr|chol]Info cusolverSpCreateCsr[qr|chol|lu]InfoHost
func CreateInfo[I ~uintptr](_ kit.Call, i *I) { kit.Create(i, &info{}) }

//softgpu:serves cusolverSpDestroyCsr[qr|chol]Info cusolverSpDestroyCsr[qr|chol|lu]InfoHost
func DestroyInfo[I ~uintptr](_ kit.Call, i I) { kit.Destroy[info](i, kit.BadHandle) }

//softgpu:serves cusolverSpXcsrqrAnalysis cusolverSpXcsrqrAnalysisHost
func Analyse[I ~uintptr](c kit.Call, h Handle, m, n, nnz int, d sparse.Descr, starts, columns uintptr, i I) {
	kit.Valid(m >= n)
	spaceOf(c, h).pattern(m, n, baseOf(d), starts, columns, blank(nnz))
	*infoOf(h, uintptr(i)) = info{rows: m, cols: n, nnz: nnz}
}

//softgpu:serves cusolverSpXcsrcholAnalysis cusolverSpXcsr[chol|lu]AnalysisHost
func AnalyseSquare[I ~uintptr](c kit.Call, h Handle, n, nnz int, d sparse.Descr, starts, columns uintptr, i I) {
	Analyse(c, h, n, n, nnz, d, starts, columns, i)
}

//softgpu:serves cusolverSpDcsrqrBufferInfo cusolverSpDcsrqrBufferInfoHost
func Sizes[I ~uintptr](_ kit.Call, h Handle, m, n, nnz int, _ sparse.Descr, _, _, _ uintptr, i I, internal, workspace *uint64) {
	infoOf(h, uintptr(i)).analysed(m, n, nnz)
	kit.Put(internal, 0) // the factors are not in the device's memory
	kit.Put(workspace, workspaceBytes)
}

//softgpu:serves cusolverSpDcsrcholBufferInfo cusolverSpDcsr[chol|lu]BufferInfoHost
func SizesSquare[I ~uintptr](c kit.Call, h Handle, n, nnz int, d sparse.Descr, _, _, _ uintptr, i I, internal, workspace *uint64) {
	Sizes(c, h, n, n, nnz, d, 0, 0, 0, i, internal, workspace)
}

//softgpu:serves cusolverSpDcsrluFactorHost
func FactorLU[I ~uintptr](c kit.Call, h Handle, n, nnz int, d sparse.Descr, values, starts, columns uintptr, i I, threshold float64, buffer uintptr) {
	s, into := spaceOf(c, h), infoOf(h, uintptr(i)).analysed(n, n, nnz)
	kit.Valid(threshold >= 0 && threshold <= 1)
	s.workspace(buffer)
	into.factors = factorise(s.matrix(kit.R64F, n, n, nnz, d, values, starts, columns), lu, threshold)
}

//softgpu:serves cusolverSpDcsrcholFactor cusolverSpDcsrcholFactorHost
func FactorCholesky[I ~uintptr](c kit.Call, h Handle, n, nnz int, d sparse.Descr, values, starts, columns uintptr, i I, buffer uintptr) {
	s, into := spaceOf(c, h), infoOf(h, uintptr(i)).analysed(n, n, nnz)
	s.workspace(buffer)
	into.factors = factorise(s.matrix(kit.R64F, n, n, nnz, d, values, starts, columns).hermitian(), cholesky, 0)
}

//softgpu:serves cusolverSpDcsrqrSetup cusolverSpDcsrqrSetupHost
func SetUpQR[I ~uintptr](c kit.Call, h Handle, m, n, nnz int, d sparse.Descr, values, starts, columns uintptr, shift float64, i I) {
	into := infoOf(h, uintptr(i)).analysed(m, n, nnz)
	into.matrix = spaceOf(c, h).matrix(kit.R64F, m, n, nnz, d, values, starts, columns)
	for k := 0; shift != 0 && k < n; k++ {
		into.matrix.rows[k] = append(into.matrix.rows[k], entry{k, complex(-shift, 0)})
	}
}

// FactorQR also solves, if it is given both vectors.
//
//softgpu:serves cusolverSpDcsrqrFactor cusolverSpDcsrqrFactorHost
func FactorQR[I ~uintptr](c kit.Call, h Handle, m, n, nnz int, b, x uintptr, i I, buffer uintptr) {
	into := infoOf(h, uintptr(i)).analysed(m, n, nnz)
	kit.Valid(into.matrix.rows != nil)
	spaceOf(c, h).workspace(buffer)
	if into.factors = factorise(into.matrix, qr, 1); b != 0 && x != 0 {
		Substitute(c, h, m, n, b, x, i, buffer)
	}
}

//softgpu:serves cusolverSpDcsr[qr|chol]ZeroPivot cusolverSpDcsr[qr|chol|lu]ZeroPivotHost
func ZeroPivot[I ~uintptr](_ kit.Call, h Handle, i I, tolerance float64, position *int32) {
	kit.Put(position, infoOf(h, uintptr(i)).factored().singularity(tolerance))
}

//softgpu:serves cusolverSpDcsrqrSolve cusolverSpDcsrqrSolveHost
func Substitute[I ~uintptr](c kit.Call, h Handle, m, n int, b, x uintptr, i I, buffer uintptr) {
	s, from := spaceOf(c, h), infoOf(h, uintptr(i))
	s.workspace(buffer)
	s.putNumbers(kit.R64F, x, from.analysed(m, n, from.nnz).factored().solve(s.numbers(kit.R64F, b, m)))
}

//softgpu:serves cusolverSpDcsrcholSolve cusolverSpDcsr[chol|lu]SolveHost
func SubstituteSquare[I ~uintptr](c kit.Call, h Handle, n int, b, x uintptr, i I, buffer uintptr) {
	Substitute(c, h, n, n, b, x, i, buffer)
}

//softgpu:serves cusolverSpXcsrluNnzHost
func CountEntries(_ kit.Call, h Handle, inL, inU *int32, i cusolver.CsrluInfoHost_t) {
	l, u := infoOf(h, uintptr(i)).factored().triangles()
	kit.Put(inL, int32(l.entries()))
	kit.Put(inU, int32(u.entries()))
}

//softgpu:serves cusolverSpDcsrluExtractHost
func Extract(c kit.Call, h Handle, p, q uintptr, dL sparse.Descr, valuesL, startsL, columnsL uintptr,
	dU sparse.Descr, valuesU, startsU, columnsU uintptr, i cusolver.CsrluInfoHost_t, buffer uintptr,
) {
	s, f := spaceOf(c, h), infoOf(h, uintptr(i)).factored()
	s.workspace(buffer)
	l, u := f.triangles()
	s.putIndices(p, f.pivots, 0)
	s.putIndices(q, identity(f.rows), 0)
	s.putNumbers(kit.R64F, valuesL, s.putMatrix(l, baseOf(dL), startsL, columnsL))
	s.putNumbers(kit.R64F, valuesU, s.putMatrix(u, baseOf(dU), startsU, columnsU))
}
