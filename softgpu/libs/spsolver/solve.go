package spsolver

import (
	"slices"
	"strings"

	"rcuda/softgpu/libs/kit"
	"rcuda/softgpu/libs/sparse"
)

// methodOf reads the method from a function's name, with the threshold that its pivots usually have.
func methodOf(c kit.Call) (m method, threshold float64) {
	switch {
	case strings.Contains(c.Name, "chol"):
		return cholesky, 0
	case strings.Contains(c.Name, "qr"):
		return qr, 1
	}
	return lu, 1
}

// Solve uses one ordering for whichever is asked for, since the choice changes only the speed.
//
//softgpu:serves cusolverSp[D|Z]csrlsvqr cusolverSp[D|Z]csrlsvchol cusolverSp[D|Z]csrlsvqrHost cusolverSp[D|Z]csrlsvcholHost cusolverSp[D|Z]csrlsvluHost
func Solve(c kit.Call, typ kit.Type, h Handle, n, nnz int, d sparse.Descr, values, starts, columns, b uintptr,
	tolerance float64, reorder int, x uintptr, singularity *int32,
) {
	s := spaceOf(c, h)
	kit.Valid(reorder >= 0 && reorder <= 3)
	a, order := s.matrix(typ, n, n, nnz, d, values, starts, columns), identity(n)
	m, threshold := methodOf(c)
	if m == cholesky {
		a = a.hermitian()
	}
	if reorder != 0 {
		order = a.narrowOrder()
	}
	f := factorise(a.permuted(order, order), m, threshold)
	kit.Put(singularity, f.singularity(tolerance))
	s.putNumbers(typ, x, gather(f.solve(gather(s.numbers(typ, b, n), order)), inverse(order)))
}

//softgpu:serves cusolverSp[S|C]csrlsvqr cusolverSp[S|C]csrlsvchol cusolverSp[S|C]csrlsvqrHost cusolverSp[S|C]csrlsvcholHost cusolverSp[S|C]csrlsvluHost
func SolveSingle(c kit.Call, typ kit.Type, h Handle, n, nnz int, d sparse.Descr, values, starts, columns, b uintptr,
	tolerance float32, reorder int, x uintptr, singularity *int32,
) {
	Solve(c, typ, h, n, nnz, d, values, starts, columns, b, float64(tolerance), reorder, x, singularity)
}

//softgpu:serves cusolverSpXcsrissymHost
func IsSymmetric(c kit.Call, h Handle, n, nnz int, d sparse.Descr, starts, ends, columns uintptr, answer *int32) {
	s, base := spaceOf(c, h), baseOf(d)
	a := newMatrix(n, s.indices(starts, n, base), s.indices(ends, n, base), s.indices(columns, nnz, base), blank(nnz))
	if kit.Put(answer, 0); slices.EqualFunc(a.neighbours(false), a.neighbours(true), slices.Equal) {
		*answer = 1
	}
}

//softgpu:serves cusolverSpXcsrsymrcmHost
func Reorder(c kit.Call, h Handle, n, nnz int, d sparse.Descr, starts, columns, p uintptr) {
	s := spaceOf(c, h)
	s.putIndices(p, s.pattern(n, n, baseOf(d), starts, columns, blank(nnz)).narrowOrder(), 0)
}

// We need no workspace, but ask for some and check it, since programs must provide it for NVIDIA's library.
const workspaceBytes = 256

func (s space) workspace(addr uintptr) {
	s.visit(kit.R8I, addr, workspaceBytes, kit.Write, func(a kit.Array) { clear(a.Bytes) })
}

//softgpu:serves cusolverSpXcsrperm_bufferSizeHost
func PermuteSize(_ kit.Call, h Handle, m, n, nnz int, d sparse.Descr, _, _, _, _ uintptr, size *uint64) {
	find(h)
	baseOf(d)
	kit.Valid(min(m, n, nnz) > 0)
	kit.Put(size, workspaceBytes)
}

// Permute moves the numbers at where as it would the matrix's values.
//
//softgpu:serves cusolverSpXcsrpermHost
func Permute(c kit.Call, h Handle, m, n, nnz int, d sparse.Descr, starts, columns, p, q, where, buffer uintptr) {
	s := spaceOf(c, h)
	s.workspace(buffer)
	a := s.matrix(kit.R32I, m, n, nnz, d, where, starts, columns)
	kit.Valid(a.entries() == nnz)
	s.putNumbers(kit.R32I, where, s.putMatrix(a.permuted(s.permutation(p, m), s.permutation(q, n)), baseOf(d), starts, columns))
}
