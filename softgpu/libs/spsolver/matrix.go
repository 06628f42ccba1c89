package spsolver

import (
	"cmp"
	"math/cmplx"
	"slices"

	"rcuda/softgpu/libs/kit"
)

type entry struct {
	column int
	value  complex128
}

// matrix holds each row's entries, in any order.
type matrix struct {
	rows [][]entry
	cols int
}

func newMatrix(cols int, starts, ends, columns []int, values []complex128) matrix {
	all := make([]entry, len(columns))
	for i, column := range columns {
		kit.Valid(column >= 0 && column < cols)
		all[i] = entry{column, values[i]}
	}
	a := matrix{make([][]entry, len(starts)), cols}
	for i, start := range starts {
		kit.Valid(start >= 0 && start <= ends[i] && ends[i] <= len(all))
		a.rows[i] = slices.Clip(all[start:ends[i]])
	}
	return a
}

func (a matrix) entries() (n int) {
	for _, row := range a.rows {
		n += len(row)
	}
	return n
}

func identity(n int) []int {
	p := make([]int, n)
	for i := range p {
		p[i] = i
	}
	return p
}

// gather has all[p[i]] at i.
func gather[T any](all []T, p []int) []T {
	picked := make([]T, len(p))
	for i, from := range p {
		picked[i] = all[from]
	}
	return picked
}

func inverse(p []int) []int {
	q := make([]int, len(p))
	for i, to := range p {
		q[to] = i
	}
	return q
}

// permuted has a(p[i], q[j]) at (i, j), with each row in the order of its columns.
func (a matrix) permuted(p, q []int) matrix {
	b, place := matrix{gather(a.rows, p), a.cols}, inverse(q)
	for i, row := range b.rows {
		row = slices.Clone(row)
		for j := range row {
			row[j].column = place[row[j].column]
		}
		slices.SortStableFunc(row, func(x, y entry) int { return cmp.Compare(x.column, y.column) })
		b.rows[i] = row
	}
	return b
}

// hermitian is the matrix that has a's lower triangle.
func (a matrix) hermitian() matrix {
	b := matrix{make([][]entry, a.cols), a.cols}
	for i, row := range a.rows {
		for _, e := range row {
			if e.column <= i {
				b.rows[i] = append(b.rows[i], e)
			}
			if e.column < i {
				b.rows[e.column] = append(b.rows[e.column], entry{i, cmplx.Conj(e.value)})
			}
		}
	}
	return b
}

// neighbours lists for each row the columns of its entries, and with both those of its transpose's too.
func (a matrix) neighbours(both bool) [][]int {
	all := make([][]int, a.cols)
	for i, row := range a.rows {
		for _, e := range row {
			if all[i] = append(all[i], e.column); both {
				all[e.column] = append(all[e.column], i)
			}
		}
	}
	for i := range all {
		slices.Sort(all[i])
		all[i] = slices.Compact(all[i])
	}
	return all
}

// narrowOrder is the reverse Cuthill-McKee ordering, which brings a square matrix's entries near its diagonal.
func (a matrix) narrowOrder() []int {
	graph := a.neighbours(true)
	for _, next := range graph {
		slices.SortStableFunc(next, func(i, j int) int { return cmp.Compare(len(graph[i]), len(graph[j])) })
	}
	visits := make([]int, len(graph))
	search := func(root int) []int {
		visits[root]++
		found := []int{root}
		for i := 0; i < len(found); i++ {
			for _, next := range graph[found[i]] {
				if visits[next] < visits[root] {
					visits[next]++
					found = append(found, next)
				}
			}
		}
		return found
	}
	var order []int
	for root := range graph {
		if visits[root] == 0 {
			// The end of a first search is far from the middle, which makes the levels of a second one narrow.
			first := search(root)
			order = append(order, search(first[len(first)-1])...)
		}
	}
	slices.Reverse(order)
	return order
}
