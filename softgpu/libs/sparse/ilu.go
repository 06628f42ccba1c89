package sparse

import (
	"slices"
	"sync/atomic"

	"rcuda/proto/abi/cusparse"
	"rcuda/softgpu/libs/kit"
)

// IluInfo is a csrilu02Info_t.
type IluInfo = cusparse.Csrilu02Info_t

// ilu is the state of an incomplete factorisation.
type ilu struct {
	analysed bool
	// zero is the first row whose pivot is missing or 0, in the matrix's base, or -1. Work sets it.
	zero atomic.Int64
}

//softgpu:serves cusparseCreateCsrilu02Info
func CreateIlu(_ kit.Call, h *IluInfo) {
	info := &ilu{}
	info.zero.Store(-1)
	kit.Create(h, info)
}

//softgpu:serves cusparseDestroyCsrilu02Info
func DestroyIlu(_ kit.Call, h IluInfo) { kit.Destroy[ilu](h, kit.Invalid) }

//softgpu:serves cusparse?csrilu02_bufferSize
func IluSize(_ kit.Call, h Handle, n, nnz int, d Descr, _, _, _ uintptr, _ IluInfo, size *int32) {
	newMatrix(csr, n, n, nnz, array{}, array{}, array{}, baseOf(d))
	putSize(h, size)
}

//softgpu:serves cusparse?csrilu02_analysis
func AnalyseIlu(c kit.Call, h Handle, n, nnz int, d Descr, _, major, minor uintptr, handle IluInfo, _ uint32, buffer uintptr) {
	a, info := newMatrix(csr, n, n, nnz, ints(major), ints(minor), array{}, baseOf(d)), kit.Find[ilu](handle, kit.Invalid)
	launch(c, h, buffer, n, func(m kit.Memory) {
		rows := a.rowsOf(m)
		info.note(a, func(i int) bool { return rows[i].find(i) < 0 })
	})
	info.analysed = true
}

func (info *ilu) note(a *matrix, isZero func(row int) bool) {
	info.zero.Store(-1)
	for i := range a.rows {
		if isZero(i) {
			info.zero.Store(int64(i + a.base))
			return
		}
	}
}

// Ilu does Gaussian elimination that keeps only the matrix's own entries.
//
//softgpu:serves cusparse?csrilu02
func Ilu(c kit.Call, typ kit.Type, h Handle, n, nnz int, d Descr, addr, major, minor uintptr, handle IluInfo, _ uint32, buffer uintptr) {
	a, info := newMatrix(csr, n, n, nnz, ints(major), ints(minor), valuesAt(c, addr, typ), baseOf(d)), kit.Find[ilu](handle, kit.Invalid)
	kit.Valid(info.analysed)
	launch(c, h, buffer, n+nnz, func(m kit.Memory) {
		rows, values := a.rowsOf(m), a.values.in(m, 0, nnz, kit.Write)
		pivot := func(i int) complex128 {
			if at := rows[i].find(i); at >= 0 {
				return values.At(at)
			}
			return 0
		}
		for i, row := range rows {
			for _, left := range row {
				if left.j >= i {
					break
				}
				factor := kit.Div(values.At(left.at), pivot(left.j))
				values.Set(left.at, factor)
				for _, above := range rows[left.j] {
					if at := row.find(above.j); above.j > left.j && at >= 0 {
						values.Set(at, values.At(at)-kit.Mul(factor, values.At(above.at)))
					}
				}
			}
		}
		info.note(a, func(i int) bool { return pivot(i) == 0 })
	})
}

//softgpu:serves cusparseXcsrilu02_zeroPivot
func ZeroPivot(c kit.Call, h Handle, handle IluInfo, addr uintptr) {
	q, info := find(h), kit.Find[ilu](handle, kit.Invalid)
	result := q.Result(kit.R32I, addr, 1)
	q.Perform(c, func(m kit.Memory) { result(m).SetInt(0, int(info.zero.Load())) })
	kit.Require(info.zero.Load() < 0, cusparse.CUSPARSE_STATUS_ZERO_PIVOT)
}

// row is entries in the order of their columns.
type row []entry

func (a *matrix) rowsOf(m kit.Memory) []row {
	a.majorIn(m, 0, kit.Read) // so that the number of rows is no larger than memory
	rows := make([]row, a.rows)
	a.each(m, 0, func(e entry) { rows[e.i] = append(rows[e.i], e) })
	return rows
}

// find gives the place of a column's value, or -1.
func (r row) find(j int) int {
	if k, found := slices.BinarySearchFunc(r, j, func(e entry, j int) int { return e.j - j }); found {
		return r[k].at
	}
	return -1
}
