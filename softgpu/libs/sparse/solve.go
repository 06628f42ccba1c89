package sparse

import (
	"rcuda/proto/abi/cusparse"
	"rcuda/softgpu/libs/kit"
)

// Descriptors of what NVIDIA's library learns about a matrix before it solves.
type (
	SpSV = cusparse.CusparseSpSVDescr_t
	SpSM = cusparse.CusparseSpSMDescr_t
)

// analysis has the buffer that a solve uses, once there has been an analysis.
type analysis struct{ buffer uintptr }

//softgpu:serves cusparseSpSV_createDescr
func CreateSpSV(_ kit.Call, h *SpSV) { kit.Create(h, &analysis{}) }

//softgpu:serves cusparseSpSV_destroyDescr
func DestroySpSV(_ kit.Call, h SpSV) { kit.Destroy[analysis](h, kit.Invalid) }

//softgpu:serves cusparseSpSM_createDescr
func CreateSpSM(_ kit.Call, h *SpSM) { kit.Create(h, &analysis{}) }

//softgpu:serves cusparseSpSM_destroyDescr
func DestroySpSM(_ kit.Call, h SpSM) { kit.Destroy[analysis](h, kit.Invalid) }

// system is a checked a·out = alpha·b, of which only one triangle of a counts.
type system struct {
	product
	*analysis
}

func newSystem[H SpSV | SpSM](c kit.Call, opA, opB kit.Op, a SpMat, b, out denseMatrix, compute kit.Type, algorithm int, h H) system {
	s := system{newProduct(c, opA, opB, a, b, out, compute), kit.Find[analysis](h, kit.Invalid)}
	kit.Valid(s.a.rows == s.a.cols && algorithm == 0)
	c.Supported(s.a.values.typ == compute && b.Type == compute && out.count == 1, "these types, or a batch")
	return s
}

func (s system) analyse(c kit.Call, h Handle, buffer uintptr) {
	launch(c, h, buffer, 1, func(kit.Memory) {})
	s.buffer = buffer
}

func (s system) solve(c kit.Call, h Handle, alphaAddr uintptr) {
	alpha, n, fill := find(h).Scalar(s.compute, alphaAddr), s.a.rows, s.a.fill.Apply(s.a.op)
	launch(c, h, s.buffer, kit.Cost(n, s.out.Cols, 4), func(m kit.Memory) {
		type term struct {
			j int
			v complex128
		}
		alpha, b, out := alpha.In(m), m.Read(s.b.Operand).Clone(), m.Write(s.out.Operand)
		rows, diagonal := make([][]term, n), make([]complex128, n)
		s.a.terms(m, 0, func(i, j int, v complex128) {
			if i == j {
				diagonal[i] = v
			} else if fill.Has(i, j) {
				rows[i] = append(rows[i], term{j, v})
			}
		})
		for column := range out.Cols {
			for i := range n {
				if fill == kit.Upper {
					i = n - 1 - i
				}
				x := kit.Mul(alpha, b.At(i, column))
				for _, t := range rows[i] {
					x -= kit.Mul(t.v, out.At(t.j, column))
				}
				if !s.a.unit {
					x = kit.Div(x, diagonal[i])
				}
				out.Set(i, column, x)
			}
		}
	})
}

//softgpu:serves cusparseSpSV_bufferSize
func SpSVSize(c kit.Call, h Handle, op kit.Op, _ uintptr, a SpMat, x, y DnVec, compute kit.Type, algorithm int, d SpSV, size *uint64) {
	newSystem(c, op, kit.Plain, a, vectorOr(x, a), vectorOr(y, a), compute, algorithm, d)
	putSize(h, size)
}

//softgpu:serves cusparseSpSV_analysis
func AnalyseSpSV(c kit.Call, h Handle, op kit.Op, _ uintptr, a SpMat, x, y DnVec, compute kit.Type, algorithm int, d SpSV, buffer uintptr) {
	newSystem(c, op, kit.Plain, a, vectorOr(x, a), vectorOr(y, a), compute, algorithm, d).analyse(c, h, buffer)
}

// vectorOr makes up a fitting vector for a null descriptor, which is allowed before the solve itself.
func vectorOr(h DnVec, a SpMat) denseMatrix {
	if h != 0 {
		return vectorOf(h)
	}
	return denseMatrix{kit.Vector(matrixOf(a).values.typ, 0, matrixOf(a).rows, 1), 1}
}

//softgpu:serves cusparseSpSV_solve
func SolveSpSV(c kit.Call, h Handle, op kit.Op, alpha uintptr, a SpMat, x, y DnVec, compute kit.Type, algorithm int, d SpSV) {
	newSystem(c, op, kit.Plain, a, vectorOf(x), vectorOf(y), compute, algorithm, d).solve(c, h, alpha)
}

//softgpu:serves cusparseSpSM_bufferSize
func SpSMSize(c kit.Call, h Handle, opA, opB kit.Op, _ uintptr, a SpMat, b, out DnMat, compute kit.Type, algorithm int, d SpSM, size *uint64) {
	newSystem(c, opA, opB, a, denseOf(b), denseOf(out), compute, algorithm, d)
	putSize(h, size)
}

//softgpu:serves cusparseSpSM_analysis
func AnalyseSpSM(c kit.Call, h Handle, opA, opB kit.Op, _ uintptr, a SpMat, b, out DnMat, compute kit.Type, algorithm int, d SpSM, buffer uintptr) {
	newSystem(c, opA, opB, a, denseOf(b), denseOf(out), compute, algorithm, d).analyse(c, h, buffer)
}

//softgpu:serves cusparseSpSM_solve
func SolveSpSM(c kit.Call, h Handle, opA, opB kit.Op, alpha uintptr, a SpMat, b, out DnMat, compute kit.Type, algorithm int, d SpSM) {
	newSystem(c, opA, opB, a, denseOf(b), denseOf(out), compute, algorithm, d).solve(c, h, alpha)
}
