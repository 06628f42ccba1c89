package spsolver

import (
	"sync"

	"rcuda/proto/abi/cusolver"
	"rcuda/softgpu/libs/kit"
)

// Refactorer is a cusolverRfHandle_t.
type Refactorer = cusolver.CusolverRfHandle_t

// refactorer factorises matrices whose pivots are known. It finds the factors' patterns for itself.
type refactorer struct {
	kit.Queue
	matrix  matrix // permuted
	factors func() *factors
}

func refactorerOf(h Refactorer) *refactorer { return kit.Find[refactorer](h, kit.BadHandle) }

//softgpu:serves cusolverRfCreate
func CreateRefactorer(c kit.Call, h *Refactorer) {
	kit.Create(h, &refactorer{Queue: kit.Queue{Context: c.Context()}})
}

//softgpu:serves cusolverRfDestroy
func DestroyRefactorer(_ kit.Call, h Refactorer) { kit.Destroy[refactorer](h, kit.BadHandle) }

//softgpu:serves cusolverRfSetMatrixFormat
func SetFormat(c kit.Call, h Refactorer, format cusolver.CusolverRfMatrixFormat_t, diagonal cusolver.CusolverRfUnitDiagonal_t) {
	refactorerOf(h)
	kit.Valid(format <= cusolver.CUSOLVERRF_MATRIX_FORMAT_CSC && diagonal <= cusolver.CUSOLVERRF_UNIT_DIAGONAL_ASSUMED_U)
	c.Supported(format == cusolver.CUSOLVERRF_MATRIX_FORMAT_CSR, "%v", format)
}

//softgpu:serves cusolverRfSetNumericProperties
func SetBoost(c kit.Call, h Refactorer, zero, boost float64) {
	refactorerOf(h)
	c.Supported(zero == 0 && boost == 0, "a boost for small pivots")
}

// These two choose among ways to the same result.

//softgpu:serves cusolverRfSetAlgs
func SetAlgorithms(_ kit.Call, h Refactorer, factor cusolver.CusolverRfFactorization_t, solve cusolver.CusolverRfTriangularSolve_t) {
	refactorerOf(h)
	kit.Valid(factor <= cusolver.CUSOLVERRF_FACTORIZATION_ALG2 && solve <= cusolver.CUSOLVERRF_TRIANGULAR_SOLVE_ALG3)
}

//softgpu:serves cusolverRfSetResetValuesFastMode
func SetFastMode(_ kit.Call, h Refactorer, mode cusolver.CusolverRfResetValuesFastMode_t) {
	refactorerOf(h)
	kit.Valid(mode <= cusolver.CUSOLVERRF_RESET_VALUES_FAST_MODE_ON)
}

//softgpu:serves cusolverRfResetValues
func ResetValues(c kit.Call, n, nnz int, starts, columns, values, p, q uintptr, h Refactorer) {
	r := refactorerOf(h)
	s := space{c, r.Queue}
	r.matrix = s.pattern(n, n, 0, starts, columns, s.numbers(kit.R64F, values, nnz)).permuted(s.permutation(p, n), s.permutation(q, n))
}

func (r *refactorer) renew() {
	a := r.matrix
	kit.Valid(a.rows != nil)
	r.factors = sync.OnceValue(func() *factors { return factorise(a, lu, 0) })
}

//softgpu:serves cusolverRfSetupHost cusolverRfSetupDevice
func SetUp(c kit.Call, n, nnz int, starts, columns, values uintptr, _ int, _, _, _ uintptr, _ int, _, _, _, p, q uintptr, h Refactorer) {
	ResetValues(c, n, nnz, starts, columns, values, p, q, h)
	refactorerOf(h).renew()
}

//softgpu:serves cusolverRfAnalyze
func AnalyseFactors(_ kit.Call, h Refactorer) { kit.Valid(refactorerOf(h).factors != nil) }

//softgpu:serves cusolverRfRefactor
func Refactor(_ kit.Call, h Refactorer) {
	r := refactorerOf(h)
	r.renew()
	kit.Require(r.factors().singularity(0) < 0, cusolver.CUSOLVER_STATUS_ZERO_PIVOT)
}

//softgpu:serves cusolverRfSolve
func SolveRefactored(c kit.Call, h Refactorer, p, q uintptr, count int, temporary uintptr, ldt int, x uintptr, ldx int) {
	r := refactorerOf(h)
	s, n := space{c, r.Queue}, r.matrix.cols
	kit.Valid(r.factors != nil && r.factors().rows == n && count == 1 && min(ldt, ldx) >= n)
	b := gather(s.numbers(kit.R64F, x, n), s.permutation(p, n))
	s.putNumbers(kit.R64F, temporary, b)
	s.putNumbers(kit.R64F, x, gather(r.factors().solve(b), inverse(s.permutation(q, n))))
}
