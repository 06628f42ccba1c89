package sparse

import (
	"cmp"
	"slices"

	"rcuda/proto/abi/cusparse"
	"rcuda/softgpu/libs/kit"
)

func checkConversion(a *matrix, b denseMatrix, algorithm int) {
	kit.Valid(a.rows == b.Rows && a.cols == b.Cols && algorithm == 0)
	kit.Require(a.values.typ == b.Type && a.count == 1 && b.count == 1, kit.Unsupported)
}

//softgpu:serves cusparseSparseToDense_bufferSize
func ToDenseSize(_ kit.Call, h Handle, a SpMat, b DnMat, algorithm int, size *uint64) {
	checkConversion(matrixOf(a), denseOf(b), algorithm)
	putSize(h, size)
}

//softgpu:serves cusparseSparseToDense
func ToDense(c kit.Call, h Handle, from SpMat, to DnMat, algorithm int, buffer uintptr) {
	a, b := matrixOf(from), denseOf(to)
	checkConversion(a, b, algorithm)
	launch(c, h, buffer, kit.Cost(a.rows, a.cols), func(m kit.Memory) {
		out := m.Write(b.Operand)
		out.Fill(func(int, int) complex128 { return 0 })
		oriented{a, kit.Plain}.terms(m, 0, out.Set)
	})
}

// nonzeros lists a dense matrix's entries in a's order.
func (a *matrix) nonzeros(b kit.Matrix) (all []entry) {
	lines, length := a.lines()
	for line := range lines {
		for place := range length {
			i, j := line, place
			if a.format == csc {
				i, j = j, i
			}
			if b.At(i, j) != 0 {
				all = append(all, entry{i, j, b.Index(i, j)})
			}
		}
	}
	return all
}

//softgpu:serves cusparseDenseToSparse_bufferSize
func FromDenseSize(c kit.Call, h Handle, from DnMat, to SpMat, algorithm int, size *uint64) {
	ToDenseSize(c, h, to, from, algorithm, size)
}

// AnalyseDense waits, since the descriptor gets the number of entries.
//
//softgpu:serves cusparseDenseToSparse_analysis
func AnalyseDense(c kit.Call, h Handle, from DnMat, to SpMat, algorithm int, buffer uintptr) {
	a, b := kit.Find[matrix](to, kit.Invalid), denseOf(from)
	checkConversion(a, b, algorithm)
	kit.Valid(buffer != 0)
	find(h).Perform(c, func(m kit.Memory) {
		m.Workspace(buffer, bufferSize)
		lines, _ := a.split(a.nonzeros(m.Read(b.Operand)))
		if a.nnz = len(lines); a.format != coo && a.major.addr != 0 {
			a.storeLines(m, lines)
		}
	})
}

//softgpu:serves cusparseDenseToSparse_convert
func FromDense(c kit.Call, h Handle, from DnMat, to SpMat, algorithm int, buffer uintptr) {
	a, b := matrixOf(to), denseOf(from)
	checkConversion(a, b, algorithm)
	launch(c, h, buffer, kit.Cost(a.rows, a.cols), func(m kit.Memory) {
		dense := m.Read(b.Operand)
		entries := a.nonzeros(dense)
		a.storePattern(m, entries)
		gather(a.values.in(m, 0, a.nnz, kit.Write), dense.Data, entries)
	})
}

func gather(to, from kit.Array, entries []entry) {
	for at, e := range entries {
		copy(to.Raw(at), from.Raw(e.at))
	}
}

func byRow(a, b entry) int    { return cmp.Or(cmp.Compare(a.i, b.i), cmp.Compare(a.j, b.j)) }
func byColumn(a, b entry) int { return cmp.Or(cmp.Compare(a.j, b.j), cmp.Compare(a.i, b.i)) }

//softgpu:serves cusparseCsr2cscEx2_bufferSize
func TransposeSize(
	c kit.Call, h Handle, rows, cols, nnz int, values, _, _, _, _, _ uintptr, typ kit.Type, _ uint32, base, _ int, size *uint64,
) {
	newMatrix(csr, rows, cols, nnz, array{}, array{}, valuesAt(c, values, typ), base)
	putSize(h, size)
}

//softgpu:serves cusparseCsr2cscEx2
func Transpose(
	c kit.Call, h Handle, rows, cols, nnz int, values, major, minor, outValues, outMajor, outMinor uintptr, typ kit.Type,
	action cusparse.CusparseAction_t, base, _ int, buffer uintptr,
) {
	kit.Valid(action <= cusparse.CUSPARSE_ACTION_NUMERIC)
	a := newMatrix(csr, rows, cols, nnz, ints(major), ints(minor), valuesAt(c, values, typ), base)
	b := newMatrix(csc, rows, cols, nnz, ints(outMajor), ints(outMinor), valuesAt(c, outValues, typ), base)
	launch(c, h, buffer, cols+nnz, func(m kit.Memory) {
		entries := a.entries(m)
		slices.SortStableFunc(entries, byColumn)
		b.storePattern(m, entries)
		if action == cusparse.CUSPARSE_ACTION_NUMERIC {
			gather(b.values.in(m, 0, nnz, kit.Write), a.values.in(m, 0, nnz, kit.Read), entries)
		}
	})
}

//softgpu:serves cusparseXcoo2csr
func CompressRows(c kit.Call, h Handle, from uintptr, nnz, rows int, to uintptr, base int) {
	a := newMatrix(csr, rows, 0, nnz, ints(to), array{}, array{}, base)
	find(h).Launch(c, rows+nnz, func(m kit.Memory) {
		stored := m.Array(kit.R32I, from, nnz, kit.Read)
		lines := make([]int, nnz)
		for at := range lines {
			lines[at] = stored.Int(at) - base
		}
		a.storeLines(m, lines)
	})
}

//softgpu:serves cusparseXcsr2coo
func ExpandRows(c kit.Call, h Handle, from uintptr, nnz, rows int, to uintptr, base int) {
	a := newMatrix(csr, rows, 0, nnz, ints(from), array{}, array{}, base)
	find(h).Launch(c, nnz, func(m kit.Memory) {
		starts, lines := a.majorIn(m, 0, kit.Read), m.Array(kit.R32I, to, nnz, kit.Write)
		for row := range rows {
			for at := starts.Int(row); at < starts.Int(row+1); at++ {
				lines.SetInt(at-base, row+base)
			}
		}
	})
}

//softgpu:serves cusparseCreateIdentityPermutation
func Identity(c kit.Call, h Handle, n int, addr uintptr) {
	kit.Valid(n >= 0)
	find(h).Launch(c, n, func(m kit.Memory) {
		p := m.Array(kit.R32I, addr, n, kit.Write)
		for i := range n {
			p.SetInt(i, i)
		}
	})
}

//softgpu:serves cusparseXcoosort_bufferSizeExt cusparseXcsrsort_bufferSizeExt cusparseXcscsort_bufferSizeExt
func SortSize(_ kit.Call, h Handle, rows, cols, nnz int, _, _ uintptr, size *uint64) {
	kit.Valid(min(rows, cols, nnz) >= 0)
	putSize(h, size)
}

// sort puts the indices in order, and moves the elements of a permutation with them.
func (a *matrix) sort(c kit.Call, h Handle, order func(a, b entry) int, permutation, buffer uintptr) {
	launch(c, h, buffer, a.nnz, func(m kit.Memory) {
		entries := a.entries(m)
		slices.SortStableFunc(entries, order)
		p := m.Array(kit.R32I, permutation, a.nnz, kit.Write)
		gather(p, kit.Array{Type: p.Type, Bytes: slices.Clone(p.Bytes)}, entries)
		a.storePattern(m, entries)
	})
}

// unsorted is a COO matrix whose base is unknown, so that an index may be as large as its dimension.
func unsorted(rows, cols, nnz int, major, minor uintptr) *matrix {
	kit.Valid(rows >= 0 && cols >= 0)
	return newMatrix(coo, rows+1, cols+1, nnz, ints(major), ints(minor), array{}, 0)
}

//softgpu:serves cusparseXcoosortByRow
func SortCooByRow(c kit.Call, h Handle, rows, cols, nnz int, major, minor, permutation, buffer uintptr) {
	unsorted(rows, cols, nnz, major, minor).sort(c, h, byRow, permutation, buffer)
}

//softgpu:serves cusparseXcoosortByColumn
func SortCooByColumn(c kit.Call, h Handle, rows, cols, nnz int, major, minor, permutation, buffer uintptr) {
	unsorted(rows, cols, nnz, major, minor).sort(c, h, byColumn, permutation, buffer)
}

//softgpu:serves cusparseXcsrsort
func SortCsr(c kit.Call, h Handle, rows, cols, nnz int, d Descr, major, minor, permutation, buffer uintptr) {
	newMatrix(csr, rows, cols, nnz, ints(major), ints(minor), array{}, baseOf(d)).sort(c, h, byRow, permutation, buffer)
}

//softgpu:serves cusparseXcscsort
func SortCsc(c kit.Call, h Handle, rows, cols, nnz int, d Descr, major, minor, permutation, buffer uintptr) {
	newMatrix(csc, rows, cols, nnz, ints(major), ints(minor), array{}, baseOf(d)).sort(c, h, byColumn, permutation, buffer)
}

//softgpu:serves cusparse?nnz
func CountNonzeros(
	c kit.Call, typ kit.Type, h Handle, direction cusparse.CusparseDirection_t, rows, cols int, d Descr, addr uintptr, lda int, counts, totalAddr uintptr,
) {
	q, a := find(h), kit.Columns(typ, addr, rows, cols, lda)
	baseOf(d)
	kit.Valid(direction <= cusparse.CUSPARSE_DIRECTION_COLUMN)
	if direction == cusparse.CUSPARSE_DIRECTION_COLUMN {
		a = a.Apply(kit.Transpose)
	}
	result := q.Result(kit.R32I, totalAddr, 1)
	q.Answer(c, kit.Cost(rows, cols), func(m kit.Memory) {
		a, counts, total := m.Read(a), m.Array(kit.R32I, counts, a.Rows, kit.Write), 0
		for i := range a.Rows {
			before := total
			for j := range a.Cols {
				if a.At(i, j) != 0 {
					total++
				}
			}
			counts.SetInt(i, total-before)
		}
		result(m).SetInt(0, total)
	})
}
