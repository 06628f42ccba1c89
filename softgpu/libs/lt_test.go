package libs

import (
	"math"
	"testing"

	"rcuda/proto/abi"
	"rcuda/proto/abi/cublas"
	"rcuda/proto/abi/cublaslt"
)

func setAttribute[T any](r *rig, object string, h uintptr, attribute any, value T) {
	r.Helper()
	r.ok("cublasLt"+object+"SetAttribute", h, attribute, &value, len(abi.BytesOf(&value)))
}

// layout stores a batch by columns (0) or by rows (1).
func (r *rig) layout(e element, order int, batch ...matrix) (stored, uintptr) {
	var turned []matrix
	for _, m := range batch {
		turned = append(turned, m.op(order))
	}
	s := r.store(e, turned...)
	h := r.create("cublasLtMatrixLayoutCreate", e.code, batch[0].rows, batch[0].cols, s.ld)
	setAttribute(r, "MatrixLayout", h, cublaslt.CUBLASLT_MATRIX_LAYOUT_ORDER, int32(order))
	setAttribute(r, "MatrixLayout", h, cublaslt.CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, int32(len(batch)))
	setAttribute(r, "MatrixLayout", h, cublaslt.CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, s.stride)
	return s, h
}

func TestLtMatmul(t *testing.T) {
	const withBias, withAux = cublaslt.CUBLASLT_EPILOGUE_BIAS, 128
	property(t, func(r *rig) {
		h, e := r.create(pick(r, "cublasLtCreate", "cublasCreate_v2")), pick(r, single, half, brain)
		m, n, k := r.gemmSizes()
		m, n = m+1, n+1
		opA, opB, order := r.IntN(2), r.IntN(2), 0
		epilogue := pick(r, cublaslt.CUBLASLT_EPILOGUE_DEFAULT, withBias, cublaslt.CUBLASLT_EPILOGUE_RELU, cublaslt.CUBLASLT_EPILOGUE_RELU_AUX_BIAS,
			cublaslt.CUBLASLT_EPILOGUE_GELU_BIAS, cublaslt.CUBLASLT_EPILOGUE_GELU_AUX)
		if epilogue == cublaslt.CUBLASLT_EPILOGUE_DEFAULT {
			order = r.IntN(2)
		}
		a, b, c, bias := r.matrix(e, m, k), r.matrix(e, k, n), r.matrix(e, m, n), r.matrix(e, m, 1)
		da, la := r.layout(e, r.IntN(2), a.op(opA), a.op(opA))
		db, lb := r.layout(e, r.IntN(2), b.op(opB), b.op(opB))
		dc, lc := r.layout(e, order, c, c)
		dd, ld := r.layout(e, order, c, c)
		if r.IntN(2) == 0 {
			dd, ld = dc, lc
		}

		mode := cublaslt.CublasLtPointerMode_t(r.IntN(5))
		alphas, betas := r.matrix(e, m, 1).data, r.matrix(e, m, 1).data
		var pAlpha, pBeta any = r.upload(single, alphas...), r.upload(single, betas...)
		if mode == cublaslt.CUBLASLT_POINTER_MODE_HOST {
			pAlpha = single.encode(alphas[0])
		}
		if mode == cublaslt.CUBLASLT_POINTER_MODE_HOST || mode == cublaslt.CUBLASLT_POINTER_MODE_ALPHA_DEVICE_VECTOR_BETA_HOST {
			pBeta = single.encode(betas[0])
		}
		auxLD := (m + 127) &^ 127
		aux := r.blank(e, auxLD*n)
		desc := r.create("cublasLtMatmulDescCreate", cublas.CUBLAS_COMPUTE_32F, single.code)
		setAttribute(r, "MatmulDesc", desc, cublaslt.CUBLASLT_MATMUL_DESC_TRANSA, int32(opA))
		setAttribute(r, "MatmulDesc", desc, cublaslt.CUBLASLT_MATMUL_DESC_TRANSB, int32(opB))
		setAttribute(r, "MatmulDesc", desc, cublaslt.CUBLASLT_MATMUL_DESC_POINTER_MODE, mode)
		setAttribute(r, "MatmulDesc", desc, cublaslt.CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue)
		setAttribute(r, "MatmulDesc", desc, cublaslt.CUBLASLT_MATMUL_DESC_BIAS_POINTER, r.upload(e, bias.data...).addr)
		setAttribute(r, "MatmulDesc", desc, cublaslt.CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, aux.addr)
		setAttribute(r, "MatmulDesc", desc, cublaslt.CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, auxLD)
		result, found := new(cublaslt.CublasLtMatmulHeuristicResult_t), new(int32)
		r.ok("cublasLtMatmulAlgoGetHeuristic", h, desc, la, lb, lc, ld, r.create("cublasLtMatmulPreferenceCreate"), 1, result, found)
		r.ok("cublasLtMatmul", h, desc, pAlpha, da, la, db, lb, pBeta, dc, lc, dd, ld, &result.Algo, 0, 0, 0)
		r.ok("cublasLtMatmulDescDestroy", desc) // which the queued work must not need

		product := a.times(b)
		before := build(m, n, func(i, j int) complex128 {
			v := []complex128{alphas[0], alphas[0], alphas[i], alphas[i], alphas[i]}[mode]*product.at(i, j) +
				[]complex128{betas[0], betas[0], betas[i], 0, betas[0]}[mode]*c.at(i, j)
			if epilogue&withBias != 0 {
				v += bias.data[i]
			}
			return v
		})
		want := build(m, n, func(i, j int) complex128 {
			switch x := real(before.at(i, j)); {
			case epilogue&cublaslt.CUBLASLT_EPILOGUE_RELU != 0:
				return complex(max(x, 0), 0)
			case epilogue&cublaslt.CUBLASLT_EPILOGUE_GELU != 0:
				return complex(x/(1+math.Exp(-1.5957691216*(x+0.044715*x*x*x))), 0)
			}
			return before.at(i, j)
		}).op(order)
		dd.equals(want, want)
		switch {
		case epilogue&withAux == 0:
		case epilogue&cublaslt.CUBLASLT_EPILOGUE_GELU != 0:
			stored{aux, auxLD, 0}.equals(before)
		default:
			mask := buffer{r, int8s, aux.addr, auxLD * n / 8}.read()
			for at, v := range before.data {
				if bit := at%m + at/m*auxLD; int(real(mask[bit/8]))>>(bit%8)&1 == 1 != (real(v) > 0) {
					r.Fatalf("the mask is wrong for %v at bit %d", v, bit)
				}
			}
		}
	})
}

func TestLtTransformAndBroadcast(t *testing.T) {
	r := newRig(t, 1)
	h, a, b := r.create("cublasLtCreate"), r.matrix(single, 3, 3), r.matrix(single, 3, 3)
	da, la := r.layout(single, 1, a)
	db, lb := r.layout(single, 0, b)
	dd, ld := r.layout(single, 0, b)
	r.ok("cublasLtMatrixTransform", h, r.create("cublasLtMatrixTransformDescCreate", single.code), single.encode(2), da, la, single.encode(3), db, lb, dd, ld, 0)
	dd.equals(combine(2, a, 3, b))

	desc, one := r.create("cublasLtMatmulDescCreate", cublas.CUBLAS_COMPUTE_32F, single.code), single.encode(1)
	r.ok("cublasLtMatmul", h, desc, one, da, la, db, lb, one, db, r.create("cublasLtMatrixLayoutCreate", single.code, 3, 3, 0), dd, ld, 0, 0, 0, 0)
	dd.equals(combine(1, a.times(b), 1, build(3, 3, func(i, _ int) complex128 { return b.at(i, 0) })))

	const invalid = cublas.CUBLAS_STATUS_INVALID_VALUE
	r.is(invalid, "cublasLtMatmul", h, desc, one, da, la, db, lb, one, dd, ld, dd, ld, new(cublaslt.CublasLtMatmulAlgo_t), 0, 0, 0)
	r.is(invalid, "cublasLtMatmul", h, desc, one, da, r.create("cublasLtMatrixLayoutCreate", single.code, 3, 2, 3), db, lb, one, dd, ld, dd, ld, 0, 0, 0, 0)
	r.is(invalid, "cublasLtMatmulDescSetAttribute", desc, cublaslt.CUBLASLT_MATMUL_DESC_TRANSA, new(int64), 8)
}
