package blas

import "rcuda/softgpu/libs/kit"

//softgpu:serves cublas?gemv_v2
func Gemv(c kit.Call, typ kit.Type, h Handle, op kit.Op, m, n int, alpha, a uintptr, lda int, x uintptr, incx int, beta, y uintptr, incy int) {
	GemvStrided(c, typ, h, op, m, n, alpha, a, lda, 0, x, incx, 0, beta, y, incy, 0, 1)
}

//softgpu:serves cublas?gemvStridedBatched cublas[H]SHgemvStridedBatched cublas[T]STgemvStridedBatched
func GemvStrided(
	c kit.Call, typ kit.Type, h Handle, op kit.Op, m, n int, alpha, a uintptr, lda, strideA int,
	x uintptr, incx, strideX int, beta, y uintptr, incy, strideY, count int,
) {
	p := matrixVector(typ, typ, op, m, n, a, lda, x, incx, y, incy)
	p.strided(strideA, strideX, strideY).launch(c, h, typ.Widened(), alpha, beta, count)
}

//softgpu:serves cublas?gemvBatched cublas[H]SHgemvBatched cublas[T]STgemvBatched
func GemvBatched(
	c kit.Call, typ kit.Type, h Handle, op kit.Op, m, n int, alpha, a uintptr, lda int, x uintptr, incx int, beta, y uintptr, incy, count int,
) {
	matrixVector(typ, typ, op, m, n, a, lda, x, incx, y, incy).listed().launch(c, h, typ.Widened(), alpha, beta, count)
}

//softgpu:serves cublas?SSgemvStridedBatched
func GemvStridedToSingle(
	c kit.Call, typ kit.Type, h Handle, op kit.Op, m, n int, alpha, a uintptr, lda, strideA int,
	x uintptr, incx, strideX int, beta, y uintptr, incy, strideY, count int,
) {
	p := matrixVector(typ, kit.R32F, op, m, n, a, lda, x, incx, y, incy)
	p.strided(strideA, strideX, strideY).launch(c, h, typ.Widened(), alpha, beta, count)
}

//softgpu:serves cublas?SSgemvBatched
func GemvBatchedToSingle(
	c kit.Call, typ kit.Type, h Handle, op kit.Op, m, n int, alpha, a uintptr, lda int, x uintptr, incx int, beta, y uintptr, incy, count int,
) {
	matrixVector(typ, kit.R32F, op, m, n, a, lda, x, incx, y, incy).listed().launch(c, h, typ.Widened(), alpha, beta, count)
}

func matrixVector(typ, yType kit.Type, op kit.Op, m, n int, addr uintptr, lda int, x uintptr, incx int, y uintptr, incy int) product {
	kit.Valid(op <= kit.Adjoint)
	a := kit.Columns(typ, addr, m, n, lda).Apply(op)
	if a.Cols == 0 { // unlike in gemm, y then stays as it is
		a.Rows = 0
	}
	return product{a, stepped(typ, x, a.Cols, incx), stepped(yType, y, a.Rows, incy)}
}

//softgpu:serves cublas?gbmv_v2
func Gbmv(
	c kit.Call, typ kit.Type, h Handle, op kit.Op, m, n, below, above int, alpha, a uintptr, lda int,
	x uintptr, incx int, beta, y uintptr, incy int,
) {
	kit.Valid(op <= kit.Adjoint)
	shape := kit.Shape{Rows: m, Cols: n}.Apply(op)
	multiplyBand(c, h, banded(typ, a, m, n, below, above, lda), alpha, stepped(typ, x, shape.Cols, incx), beta, stepped(typ, y, shape.Rows, incy),
		func(i, j int, v complex128, add func(i, j int, v complex128)) {
			if op != kit.Plain {
				i, j = j, i
			}
			add(i, j, kit.Conj(v, shape.Conj))
		})
}

//softgpu:serves cublas?ger_v2 cublas?geru_v2
func Ger(c kit.Call, typ kit.Type, h Handle, m, n int, alpha, x uintptr, incx int, y uintptr, incy int, a uintptr, lda int) {
	outer(c, h, alpha, stepped(typ, x, m, incx), stepped(typ, y, n, incy).Apply(kit.Transpose), kit.Columns(typ, a, m, n, lda))
}

//softgpu:serves cublas?gerc_v2
func Gerc(c kit.Call, typ kit.Type, h Handle, m, n int, alpha, x uintptr, incx int, y uintptr, incy int, a uintptr, lda int) {
	outer(c, h, alpha, stepped(typ, x, m, incx), stepped(typ, y, n, incy).Apply(kit.Adjoint), kit.Columns(typ, a, m, n, lda))
}

func outer(c kit.Call, h Handle, alpha uintptr, x, y, a kit.Operand) {
	q := find(h)
	product{x, y, a}.launchWith(c, q.Queue, q.Scalar(a.Type, alpha), kit.Constant(1), 1)
}

//softgpu:serves cublas?symv_v2
func Symv(c kit.Call, typ kit.Type, h Handle, fill kit.Fill, n int, alpha, a uintptr, lda int, x uintptr, incx int, beta, y uintptr, incy int) {
	multiplySymmetric(c, h, kit.Transpose, fullTriangle(typ, a, fill, n, lda), alpha, x, incx, beta, y, incy)
}

//softgpu:serves cublas?hemv_v2
func Hemv(c kit.Call, typ kit.Type, h Handle, fill kit.Fill, n int, alpha, a uintptr, lda int, x uintptr, incx int, beta, y uintptr, incy int) {
	multiplySymmetric(c, h, kit.Adjoint, fullTriangle(typ, a, fill, n, lda), alpha, x, incx, beta, y, incy)
}

//softgpu:serves cublas?hbmv_v2 cublas?sbmv_v2
func Hbmv(c kit.Call, typ kit.Type, h Handle, fill kit.Fill, n, k int, alpha, a uintptr, lda int, x uintptr, incx int, beta, y uintptr, incy int) {
	multiplySymmetric(c, h, kit.Adjoint, bandedTriangle(typ, a, fill, n, k, lda), alpha, x, incx, beta, y, incy)
}

//softgpu:serves cublas?hpmv_v2 cublas?spmv_v2
func Hpmv(c kit.Call, typ kit.Type, h Handle, fill kit.Fill, n int, alpha, a, x uintptr, incx int, beta, y uintptr, incy int) {
	multiplySymmetric(c, h, kit.Adjoint, packedTriangle(typ, a, fill, n), alpha, x, incx, beta, y, incy)
}

//softgpu:serves cublas?trmv_v2
func Trmv(c kit.Call, typ kit.Type, h Handle, fill kit.Fill, op kit.Op, diag Diag, n int, a uintptr, lda int, x uintptr, inc int) {
	applyTriangle(c, h, fullTriangle(typ, a, fill, n, lda), op, diag, x, inc, false)
}

//softgpu:serves cublas?tbmv_v2
func Tbmv(c kit.Call, typ kit.Type, h Handle, fill kit.Fill, op kit.Op, diag Diag, n, k int, a uintptr, lda int, x uintptr, inc int) {
	applyTriangle(c, h, bandedTriangle(typ, a, fill, n, k, lda), op, diag, x, inc, false)
}

//softgpu:serves cublas?tpmv_v2
func Tpmv(c kit.Call, typ kit.Type, h Handle, fill kit.Fill, op kit.Op, diag Diag, n int, a, x uintptr, inc int) {
	applyTriangle(c, h, packedTriangle(typ, a, fill, n), op, diag, x, inc, false)
}

//softgpu:serves cublas?trsv_v2
func Trsv(c kit.Call, typ kit.Type, h Handle, fill kit.Fill, op kit.Op, diag Diag, n int, a uintptr, lda int, x uintptr, inc int) {
	applyTriangle(c, h, fullTriangle(typ, a, fill, n, lda), op, diag, x, inc, true)
}

//softgpu:serves cublas?tbsv_v2
func Tbsv(c kit.Call, typ kit.Type, h Handle, fill kit.Fill, op kit.Op, diag Diag, n, k int, a uintptr, lda int, x uintptr, inc int) {
	applyTriangle(c, h, bandedTriangle(typ, a, fill, n, k, lda), op, diag, x, inc, true)
}

//softgpu:serves cublas?tpsv_v2
func Tpsv(c kit.Call, typ kit.Type, h Handle, fill kit.Fill, op kit.Op, diag Diag, n int, a, x uintptr, inc int) {
	applyTriangle(c, h, packedTriangle(typ, a, fill, n), op, diag, x, inc, true)
}

//softgpu:serves cublas?syr_v2
func Syr(c kit.Call, typ kit.Type, h Handle, fill kit.Fill, n int, alpha, x uintptr, incx int, a uintptr, lda int) {
	updateSymmetric(c, h, kit.Transpose, fullTriangle(typ, a, fill, n, lda), alpha, stepped(typ, x, n, incx))
}

//softgpu:serves cublas?syr2_v2
func Syr2(c kit.Call, typ kit.Type, h Handle, fill kit.Fill, n int, alpha, x uintptr, incx int, y uintptr, incy int, a uintptr, lda int) {
	updateSymmetric(c, h, kit.Transpose, fullTriangle(typ, a, fill, n, lda), alpha, stepped(typ, x, n, incx), stepped(typ, y, n, incy))
}

//softgpu:serves cublas?her_v2
func Her(c kit.Call, typ kit.Type, h Handle, fill kit.Fill, n int, alpha, x uintptr, incx int, a uintptr, lda int) {
	updateSymmetric(c, h, kit.Adjoint, fullTriangle(typ, a, fill, n, lda), alpha, stepped(typ, x, n, incx))
}

//softgpu:serves cublas?her2_v2
func Her2(c kit.Call, typ kit.Type, h Handle, fill kit.Fill, n int, alpha, x uintptr, incx int, y uintptr, incy int, a uintptr, lda int) {
	updateSymmetric(c, h, kit.Adjoint, fullTriangle(typ, a, fill, n, lda), alpha, stepped(typ, x, n, incx), stepped(typ, y, n, incy))
}

//softgpu:serves cublas?hpr_v2 cublas?spr_v2
func Hpr(c kit.Call, typ kit.Type, h Handle, fill kit.Fill, n int, alpha, x uintptr, incx int, a uintptr) {
	updateSymmetric(c, h, kit.Adjoint, packedTriangle(typ, a, fill, n), alpha, stepped(typ, x, n, incx))
}

//softgpu:serves cublas?hpr2_v2 cublas?spr2_v2
func Hpr2(c kit.Call, typ kit.Type, h Handle, fill kit.Fill, n int, alpha, x uintptr, incx int, y uintptr, incy int, a uintptr) {
	updateSymmetric(c, h, kit.Adjoint, packedTriangle(typ, a, fill, n), alpha, stepped(typ, x, n, incx), stepped(typ, y, n, incy))
}

//softgpu:serves cublas?tpttr
func Tpttr(c kit.Call, typ kit.Type, h Handle, fill kit.Fill, n int, packed, a uintptr, lda int) {
	copyTriangle(c, h, fullTriangle(typ, a, fill, n, lda), packedTriangle(typ, packed, fill, n))
}

//softgpu:serves cublas?trttp
func Trttp(c kit.Call, typ kit.Type, h Handle, fill kit.Fill, n int, a uintptr, lda int, packed uintptr) {
	copyTriangle(c, h, packedTriangle(typ, packed, fill, n), fullTriangle(typ, a, fill, n, lda))
}
