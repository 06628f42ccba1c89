// Package spsolver is the software GPU's sparse cuSOLVER: direct solvers, reordering and refactorisation. Package kit
// says how its functions are written and bound.
//
// Each function copies in its operands, works on the caller's thread, and copies out. So one body serves a device's
// function and its Host form, and none can be captured.
package spsolver

import (
	"strings"

	"rcuda/proto/abi/cu"
	"rcuda/proto/abi/cusolver"
	"rcuda/softgpu/libs/kit"
	"rcuda/softgpu/libs/solver"
	"rcuda/softgpu/libs/sparse"
)

// Statuses are cuSOLVER's numbers for the failures.
var Statuses = &solver.Statuses

// Handle is a cusolverSpHandle_t.
type Handle = cusolver.CusolverSpHandle_t

type state struct{ kit.Queue }

func find(h Handle) *state { return kit.Find[state](h, kit.BadHandle) }

//softgpu:serves cusolverSpCreate
func Create(c kit.Call, h *Handle) { kit.Create(h, &state{kit.Queue{Context: c.Context()}}) }

//softgpu:serves cusolverSpDestroy
func Destroy(_ kit.Call, h Handle) { kit.Destroy[state](h, kit.BadHandle) }

//softgpu:serves cusolverSpSetStream
func SetStream(_ kit.Call, h Handle, stream cu.CUstream) { find(h).Stream = stream }

//softgpu:serves cusolverSpGetStream
func GetStream(_ kit.Call, h Handle, stream *cu.CUstream) { kit.Put(stream, find(h).Stream) }

// space is the memory that a call's arrays are in.
type space struct {
	kit.Call
	queue kit.Queue
}

func spaceOf(c kit.Call, h Handle) space { return space{c, find(h).Queue} }

func (s space) visit(typ kit.Type, addr uintptr, n int, access kit.Access, use func(kit.Array)) {
	kit.Valid(n >= 0 && (addr != 0 || n == 0))
	if strings.HasSuffix(s.Name, "Host") {
		use(kit.OnHost(typ, addr, n))
	} else {
		s.queue.Perform(s.Call, func(m kit.Memory) { use(m.Array(typ, addr, n, access)) })
	}
}

func load[T any](s space, typ kit.Type, addr uintptr, n int, at func(kit.Array, int) T) (all []T) {
	s.visit(typ, addr, n, kit.Read, func(a kit.Array) {
		all = make([]T, n)
		for i := range all {
			all[i] = at(a, i)
		}
	})
	return all
}

func (s space) numbers(typ kit.Type, addr uintptr, n int) []complex128 {
	return load(s, typ, addr, n, kit.Array.At)
}

func (s space) indices(addr uintptr, n, base int) []int {
	return load(s, kit.R32I, addr, n, func(a kit.Array, i int) int { return a.Int(i) - base })
}

func (s space) putNumbers(typ kit.Type, addr uintptr, all []complex128) {
	s.visit(typ, addr, len(all), kit.Write, func(a kit.Array) {
		for i, v := range all {
			a.Set(i, v)
		}
	})
}

func (s space) putIndices(addr uintptr, all []int, base int) {
	s.visit(kit.R32I, addr, len(all), kit.Write, func(a kit.Array) {
		for i, v := range all {
			a.SetInt(i, v+base)
		}
	})
}

// permutation reads one, which always counts from 0.
func (s space) permutation(addr uintptr, n int) []int {
	p, seen := s.indices(addr, n, 0), make([]bool, n)
	for _, i := range p {
		kit.Valid(i >= 0 && i < n && !seen[i])
		seen[i] = true
	}
	return p
}

// pattern reads a CSR matrix with the given values, one for each entry.
func (s space) pattern(rows, cols, base int, starts, columns uintptr, values []complex128) matrix {
	kit.Valid(rows > 0 && cols > 0)
	start := s.indices(starts, rows+1, base)
	return newMatrix(cols, start[:rows], start[1:], s.indices(columns, len(values), base), values)
}

func (s space) matrix(typ kit.Type, rows, cols, nnz int, d sparse.Descr, values, starts, columns uintptr) matrix {
	return s.pattern(rows, cols, baseOf(d), starts, columns, s.numbers(typ, values, nnz))
}

// putMatrix writes a CSR matrix without its values, and returns those.
func (s space) putMatrix(a matrix, base int, starts, columns uintptr) (values []complex128) {
	start, column := []int{0}, []int(nil)
	for _, row := range a.rows {
		for _, e := range row {
			column, values = append(column, e.column), append(values, e.value)
		}
		start = append(start, len(column))
	}
	s.putIndices(starts, start, base)
	s.putIndices(columns, column, base)
	return values
}

func baseOf(d sparse.Descr) int {
	base, general := sparse.Describe(d)
	kit.Require(general, cusolver.CUSOLVER_STATUS_MATRIX_TYPE_NOT_SUPPORTED)
	return base
}

// blank stands for the values of a matrix of which only the pattern matters.
func blank(nnz int) []complex128 {
	kit.Valid(nnz >= 0)
	reserve(nnz)
	return make([]complex128, nnz)
}
