package sparse

import (
	"rcuda/proto/abi"
	"rcuda/proto/abi/cusparse"
	"rcuda/softgpu/libs/kit"
)

// SpMat and SpVec are descriptors of sparse operands.
type (
	SpMat = cusparse.CusparseSpMatDescr_t
	SpVec = cusparse.CusparseSpVecDescr_t
)

const (
	csr = cusparse.CUSPARSE_FORMAT_CSR
	csc = cusparse.CUSPARSE_FORMAT_CSC
	coo = cusparse.CUSPARSE_FORMAT_COO
)

// array is one of a sparse matrix's three, or a batch of them.
type array struct {
	typ    kit.Type
	addr   uintptr
	stride int
}

func (a array) in(m kit.Memory, batch, n int, access kit.Access) kit.Array {
	return m.Member(kit.Vector(a.typ, a.addr, n, 1).Strided(a.stride), batch, access).Data
}

func ints(addr uintptr) array { return array{typ: kit.R32I, addr: addr} }

// matrix is stored in lines, which are its rows or for CSC its columns.
type matrix struct {
	format          cusparse.CusparseFormat_t
	rows, cols, nnz int
	// major has where each line starts, or for COO each entry's line. minor has each entry's place in its line.
	major, minor, values array
	base, count          int
	fill                 kit.Fill
	unit                 bool
}

func newMatrix(format cusparse.CusparseFormat_t, rows, cols, nnz int, major, minor, values array, base int) *matrix {
	kit.Valid(min(rows, cols, nnz, base) >= 0 && base <= 1)
	return &matrix{format: format, rows: rows, cols: cols, nnz: nnz, major: major, minor: minor, values: values, base: base, count: 1}
}

// lines gives their number and length.
func (a *matrix) lines() (count, length int) {
	if a.format == csc {
		return a.cols, a.rows
	}
	return a.rows, a.cols
}

func (a *matrix) majorIn(m kit.Memory, batch int, access kit.Access) kit.Array {
	if a.format == coo {
		return a.major.in(m, batch, a.nnz, access)
	}
	lines, _ := a.lines()
	return a.major.in(m, batch, kit.Cost(lines)+1, access)
}

// entry is the position of a stored value, and its place among the values.
type entry struct{ i, j, at int }

// each visits the entries of one member of the batch, in the order that they are stored. A bad index is a fault.
func (a *matrix) each(m kit.Memory, batch int, f func(entry)) {
	if a.nnz == 0 {
		return
	}
	major, minor := a.majorIn(m, batch, kit.Read), a.minor.in(m, batch, a.nnz, kit.Read)
	lines, length := a.lines()
	visit := func(line, at int) {
		place := minor.Int(at) - a.base
		kit.CheckIndex(line, lines)
		kit.CheckIndex(place, length)
		if a.format == csc {
			line, place = place, line
		}
		f(entry{line, place, at})
	}
	if a.format == coo {
		for at := range a.nnz {
			visit(major.Int(at)-a.base, at)
		}
		return
	}
	for line := range lines {
		for at, end := major.Int(line)-a.base, major.Int(line+1)-a.base; at < end; at++ {
			visit(line, at)
		}
	}
}

func (a *matrix) entries(m kit.Memory) (all []entry) {
	a.each(m, 0, func(e entry) { all = append(all, e) })
	return all
}

// storeLines writes major, for entries whose lines never decrease.
func (a *matrix) storeLines(m kit.Memory, lines []int) {
	major, at := a.majorIn(m, 0, kit.Write), 0
	if a.format == coo {
		for at, line := range lines {
			major.SetInt(at, line+a.base)
		}
		return
	}
	for line := range major.Len() {
		for at < len(lines) && lines[at] < line {
			at++
		}
		major.SetInt(line, at+a.base)
	}
}

// split gives the entries' lines and their places in them.
func (a *matrix) split(entries []entry) (lines, places []int) {
	for _, e := range entries {
		lines, places = append(lines, e.i), append(places, e.j)
	}
	if a.format == csc {
		return places, lines
	}
	return lines, places
}

// storePattern writes both arrays of indices, for entries that are in the format's order.
func (a *matrix) storePattern(m kit.Memory, entries []entry) {
	lines, places := a.split(entries)
	a.storeLines(m, lines)
	minor := a.minor.in(m, 0, a.nnz, kit.Write)
	for at, place := range places {
		minor.SetInt(at, place+a.base)
	}
}

// matrixOf is a copy, which work may keep.
func matrixOf(h SpMat) *matrix {
	a := *kit.Find[matrix](h, kit.Invalid)
	return &a
}

func indices(c kit.Call, addr uintptr, typ cusparse.CusparseIndexType_t) array {
	kit.Valid(typ >= cusparse.CUSPARSE_INDEX_16U && typ <= cusparse.CUSPARSE_INDEX_64I)
	c.Supported(typ != cusparse.CUSPARSE_INDEX_16U, "16-bit indices")
	if typ == cusparse.CUSPARSE_INDEX_64I {
		return array{typ: kit.R64I, addr: addr}
	}
	return ints(addr)
}

func valuesAt(c kit.Call, addr uintptr, typ kit.Type) array {
	c.Supported(typ.Known(), "data type %d", typ)
	return array{typ: typ, addr: addr}
}

// Index is a cusparseIndexType_t.
type Index = cusparse.CusparseIndexType_t

//softgpu:serves cusparseCreateCsr cusparseCreateConstCsr
func CreateCsr(c kit.Call, h *SpMat, rows, cols, nnz int, major, minor, values uintptr, majorType, minorType Index, base int, typ kit.Type) {
	kit.Create(h, newMatrix(csr, rows, cols, nnz, indices(c, major, majorType), indices(c, minor, minorType), valuesAt(c, values, typ), base))
}

//softgpu:serves cusparseCreateCsc cusparseCreateConstCsc
func CreateCsc(c kit.Call, h *SpMat, rows, cols, nnz int, major, minor, values uintptr, majorType, minorType Index, base int, typ kit.Type) {
	kit.Create(h, newMatrix(csc, rows, cols, nnz, indices(c, major, majorType), indices(c, minor, minorType), valuesAt(c, values, typ), base))
}

//softgpu:serves cusparseCreateCoo cusparseCreateConstCoo
func CreateCoo(c kit.Call, h *SpMat, rows, cols, nnz int, major, minor, values uintptr, index Index, base int, typ kit.Type) {
	kit.Create(h, newMatrix(coo, rows, cols, nnz, indices(c, major, index), indices(c, minor, index), valuesAt(c, values, typ), base))
}

//softgpu:serves cusparseDestroySpMat
func DestroySpMat(_ kit.Call, h SpMat) { kit.Destroy[matrix](h, kit.Invalid) }

//softgpu:serves cusparseSpMatGetSize
func GetSize(_ kit.Call, h SpMat, rows, cols, nnz *int64) {
	a := matrixOf(h)
	kit.Put(rows, int64(a.rows))
	kit.Put(cols, int64(a.cols))
	kit.Put(nnz, int64(a.nnz))
}

//softgpu:serves cusparseSpMatSetValues
func SetValues(_ kit.Call, h SpMat, values uintptr) {
	kit.Find[matrix](h, kit.Invalid).values.addr = values
}

func inFormat(h SpMat, format cusparse.CusparseFormat_t) *matrix {
	a := kit.Find[matrix](h, kit.Invalid)
	kit.Valid(a.format == format)
	return a
}

func (a *matrix) point(major, minor, values uintptr) {
	a.major.addr, a.minor.addr, a.values.addr = major, minor, values
}

//softgpu:serves cusparseCsrSetPointers
func SetCsrPointers(_ kit.Call, h SpMat, major, minor, values uintptr) {
	inFormat(h, csr).point(major, minor, values)
}

//softgpu:serves cusparseCscSetPointers
func SetCscPointers(_ kit.Call, h SpMat, major, minor, values uintptr) {
	inFormat(h, csc).point(major, minor, values)
}

//softgpu:serves cusparseCooSetPointers
func SetCooPointers(_ kit.Call, h SpMat, major, minor, values uintptr) {
	inFormat(h, coo).point(major, minor, values)
}

func (a *matrix) repeat(count, majorStride, stride int) {
	kit.Valid(count > 0 && majorStride >= 0 && stride >= 0)
	a.count, a.major.stride, a.minor.stride, a.values.stride = count, majorStride, stride, stride
}

//softgpu:serves cusparseCsrSetStridedBatch
func SetCsrBatch(_ kit.Call, h SpMat, count, majorStride, stride int) {
	inFormat(h, csr).repeat(count, majorStride, stride)
}

//softgpu:serves cusparseCooSetStridedBatch
func SetCooBatch(_ kit.Call, h SpMat, count, stride int) {
	inFormat(h, coo).repeat(count, stride, stride)
}

//softgpu:serves cusparseSpMatSetAttribute
func SetAttribute(_ kit.Call, h SpMat, attribute cusparse.CusparseSpMatAttribute_t, from uintptr, size int) {
	a := kit.Find[matrix](h, kit.Invalid)
	kit.Valid(attribute <= cusparse.CUSPARSE_SPMAT_DIAG_TYPE && from != 0 && size == 4)
	value := *abi.At[uint32](from)
	kit.Valid(value <= 1)
	if attribute == cusparse.CUSPARSE_SPMAT_FILL_MODE {
		a.fill = kit.Fill(value)
	} else {
		a.unit = value == uint32(cusparse.CUSPARSE_DIAG_TYPE_UNIT)
	}
}
