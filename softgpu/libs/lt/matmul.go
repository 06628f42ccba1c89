package lt

import (
	"cmp"

	"rcuda/proto/abi/cu"
	"rcuda/proto/abi/cublaslt"
	"rcuda/softgpu/libs/blas"
	"rcuda/softgpu/libs/dense"
	"rcuda/softgpu/libs/kit"
)

// operand is op of the matrices that a layout describes, and the size of their batch.
func operand(c kit.Call, h Layout, addr uintptr, op kit.Op) (kit.Operand, int) {
	return kit.Find[layout](h, kit.Invalid).operand(c, addr, op)
}

// addend is operand for C, whose leading dimension may be 0 to repeat one row or column.
func addend(c kit.Call, h Layout, addr uintptr) (kit.Operand, int) {
	l := *kit.Find[layout](h, kit.Invalid)
	if l.ld != 0 {
		return l.operand(c, addr, kit.Plain)
	}
	l.ld = max(l.rows, l.cols, 1)
	o, count := l.operand(c, addr, kit.Plain)
	if l.order == cublaslt.CUBLASLT_ORDER_ROW {
		o.RowStep = 0
	} else {
		o.ColStep = 0
	}
	return o, count
}

func (l *layout) operand(c kit.Call, addr uintptr, op kit.Op) (o kit.Operand, count int) {
	kit.Valid(op <= kit.Adjoint && l.count > 0 && l.order <= cublaslt.CUBLASLT_ORDER_COL32_2R_4R4 && l.mode <= cublaslt.CUBLASLT_BATCH_MODE_POINTER_ARRAY)
	c.Supported(l.typ.Known(), "data type %d", l.typ)
	c.Supported(l.order <= cublaslt.CUBLASLT_ORDER_ROW && l.plane == 0, "a tiled or planar layout")
	stored := kit.Plain
	if l.order == cublaslt.CUBLASLT_ORDER_ROW {
		stored = kit.Transpose
	}
	o = kit.Applied(stored, l.typ, addr, l.rows, l.cols, l.ld).Apply(op).Strided(l.stride)
	o.Indirect = l.mode == cublaslt.CUBLASLT_BATCH_MODE_POINTER_ARRAY
	return o, int(l.count)
}

func sameSize(a, b kit.Operand) bool { return a.Rows == b.Rows && a.Cols == b.Cols }

// problem is a checked d = epilogue(alpha·a·b + beta·c).
type problem struct {
	desc
	a, b, c, d kit.Operand
	count      int
}

// newProblem takes the layouts and addresses of A, B, C and D.
func newProblem(c kit.Call, h Desc, layouts [4]Layout, addrs [4]uintptr) *problem {
	p := &problem{desc: *kit.Find[desc](h, kit.Invalid)}
	var counts [3]int
	p.a, counts[0] = operand(c, layouts[0], addrs[0], p.opA)
	p.b, counts[1] = operand(c, layouts[1], addrs[1], p.opB)
	p.c, counts[2] = addend(c, cmp.Or(layouts[2], layouts[3]), addrs[2])
	p.d, p.count = operand(c, layouts[3], addrs[3], kit.Plain)
	kit.Valid(p.a.Rows == p.d.Rows && p.a.Cols == p.b.Rows && p.b.Cols == p.d.Cols && sameSize(p.c, p.d))
	kit.Valid(counts == [3]int{p.count, p.count, p.count} && p.pointers <= cublaslt.CUBLASLT_POINTER_MODE_ALPHA_DEVICE_VECTOR_BETA_HOST)
	kit.Require(p.opC == kit.Plain && p.fill == kit.Full, kit.Unsupported)

	precision, ok := blas.Precision(p.compute)
	kit.Valid(ok)
	scale, ok := blas.ScaleTypes[[3]kit.Type{precision, p.a.Type, p.d.Type}]
	if precision == kit.R32I && p.a.Type == kit.R8I && p.d.Type == kit.R8I {
		scale, ok = kit.R32F, true
	}
	c.Supported(ok && scale == p.scale && p.b.Type == p.a.Type && p.c.Type == p.d.Type, "these types")
	kit.Valid(p.scales == [8]uintptr{} && p.scaleModes == [6]int32{})
	kit.Require(precision != kit.R32I || blas.WordAligned(p.a) && blas.WordAligned(p.b), kit.Unsupported)
	c.Supported(!p.alphaIsVector() || !scale.IsComplex(), "a vector of complex factors")
	p.checkEpilogue(c)
	return p
}

func (p *problem) alphaIsVector() bool {
	return p.pointers >= cublaslt.CUBLASLT_POINTER_MODE_DEVICE_VECTOR
}

//softgpu:serves cublasLtMatmul
func Matmul(
	c kit.Call, h Handle, desc Desc, alphaAddr, a uintptr, aLayout Layout, b uintptr, bLayout Layout,
	betaAddr, in uintptr, cLayout Layout, out uintptr, dLayout Layout, algo *Algo, workspace uintptr, workspaceSize int, stream cu.CUstream,
) {
	q := kit.Queue{Context: blas.ContextOf(blas.Handle(h)), Stream: stream}
	p := newProblem(c, desc, [4]Layout{aLayout, bLayout, cLayout, dLayout}, [4]uintptr{a, b, in, out})
	if algo != nil {
		p.checkAlgo(algo)
	}
	kit.Valid(alphaAddr != 0 && (workspaceSize == 0 || workspace != 0 && workspace%blas.WorkspaceAlignment == 0))
	kit.Valid(in != out || p.c == p.d)
	kit.Valid((p.bias != 0 || !p.hasBias()) && (p.aux != 0 || !p.hasAux()))

	// A vector's factors are applied row by row, after a product whose own are 1 and 0.
	q.DevicePointers = p.pointers == cublaslt.CUBLASLT_POINTER_MODE_DEVICE
	alpha, beta := kit.Constant(1), kit.Constant(0)
	if !p.alphaIsVector() {
		alpha = q.Scalar(p.scale, alphaAddr)
	}
	if !p.alphaIsVector() || p.pointers == cublaslt.CUBLASLT_POINTER_MODE_ALPHA_DEVICE_VECTOR_BETA_HOST {
		beta = q.Scalar(p.scale, betaAddr)
	}
	q.Launch(c, kit.Cost(p.d.Rows, p.d.Cols, p.a.Cols/32+1, p.count), func(m kit.Memory) {
		for batch := range p.count {
			work := dense.Product{Alpha: alpha.In(m), Beta: beta.In(m), D: m.Member(p.d, batch, kit.Write), Fill: kit.Full}
			if work.Alpha != 0 {
				work.A, work.B = m.Member(p.a, batch, kit.Read), m.Member(p.b, batch, kit.Read)
			}
			var steps []step
			if p.alphaIsVector() {
				steps, work.Beta = append(steps, p.scaleRows(m, batch, alphaAddr, betaAddr, real(work.Beta))), 0
			} else if work.Beta != 0 {
				work.C = m.Member(p.c, batch, kit.Read)
			}
			steps = append(steps, p.epilogueSteps(m, batch)...)
			work.Finish = func(i, j int, column []float64) {
				for _, step := range steps {
					step(i, j, column)
				}
			}
			work.Run()
		}
	})
}

// scaleRows applies a vector of alphas, and a vector of betas or one.
func (p *problem) scaleRows(m kit.Memory, batch int, alphaAddr, betaAddr uintptr, beta float64) step {
	alphas, betas := rowValues(m, p.perRow(p.scale, alphaAddr, p.alphaStride), batch), make([]float64, p.d.Rows)
	for i := range betas {
		betas[i] = beta
	}
	var c kit.Matrix
	if p.pointers == cublaslt.CUBLASLT_POINTER_MODE_DEVICE_VECTOR {
		betas, beta = rowValues(m, p.perRow(p.scale, betaAddr, 0), batch), 1
	}
	if beta != 0 {
		c = m.Member(p.c, batch, kit.Read)
	}
	return func(from, j int, column []float64) {
		for i := range column {
			if column[i] *= alphas[from+i]; betas[from+i] != 0 {
				column[i] += betas[from+i] * real(c.At(from+i, j))
			}
		}
	}
}

//softgpu:serves cublasLtMatrixTransform
func MatrixTransform(
	c kit.Call, h Handle, desc Transform, alphaAddr, aAddr uintptr, aLayout Layout, betaAddr, bAddr uintptr, bLayout Layout,
	outAddr uintptr, outLayout Layout, stream cu.CUstream,
) {
	q, t := kit.Queue{Context: blas.ContextOf(blas.Handle(h)), Stream: stream}, kit.Find[transform](desc, kit.Invalid)
	q.SetPointerMode(t.pointers)
	c.Supported(t.scale.Known(), "data type %d", t.scale)
	out, count := operand(c, outLayout, outAddr, kit.Plain)
	term := func(factor, addr uintptr, layout Layout, op kit.Op) (kit.Scalar, kit.Operand) {
		if addr == 0 && (factor == 0 || q.Scalar(t.scale, factor).IsZero()) {
			return kit.Constant(0), out
		}
		o, n := operand(c, layout, addr, op)
		kit.Valid(sameSize(o, out) && n == count)
		return q.Scalar(t.scale, factor), o
	}
	alpha, a := term(alphaAddr, aAddr, aLayout, t.opA)
	beta, b := term(betaAddr, bAddr, bLayout, t.opB)
	blas.Sum(c, q, alpha, a, beta, b, out, count)
}
