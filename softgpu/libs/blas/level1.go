package blas

import (
	"math"
	"math/cmplx"

	"rcuda/softgpu/libs/kit"
)

// checkTypes refuses an Ex form unless its data is floating point, and the other types are as they should be.
func checkTypes(c kit.Call, data kit.Type, agree func() bool) {
	c.Supported(data.Widened().Standard() && agree(), "these types")
}

// forward is a vector of a routine that takes one whose increment is not positive as empty.
func forward(typ kit.Type, x uintptr, n, inc int) kit.Operand {
	if inc <= 0 {
		n = 0
	}
	return kit.Vector(typ, x, n, inc)
}

//softgpu:serves cublas?scal_v2
func Scal(c kit.Call, typ kit.Type, h Handle, n int, alpha, x uintptr, inc int) {
	scale(c, h, typ, alpha, forward(typ, x, n, inc))
}

//softgpu:serves cublas?sscal_v2 cublas?dscal_v2
func ScalByReal(c kit.Call, typ kit.Type, h Handle, n int, alpha, x uintptr, inc int) {
	scale(c, h, typ.Real(), alpha, forward(typ, x, n, inc))
}

//softgpu:serves cublasScalEx
func ScalEx(c kit.Call, h Handle, n int, alpha uintptr, alphaType kit.Type, x uintptr, typ kit.Type, inc int, compute kit.Type) {
	checkTypes(c, typ, func() bool { return compute == typ.Widened() && (alphaType == compute || alphaType == compute.Real()) })
	scale(c, h, alphaType, alpha, forward(typ, x, n, inc))
}

func scale(c kit.Call, h Handle, alphaType kit.Type, alphaAddr uintptr, vector kit.Operand) {
	q := find(h)
	alpha := q.Scalar(alphaType, alphaAddr)
	q.Launch(c, vector.Rows, func(m kit.Memory) {
		alpha, x := alpha.In(m), m.Write(vector)
		x.Fill(func(i, _ int) complex128 { return kit.Mul(alpha, x.At(i, 0)) })
	})
}

//softgpu:serves cublas?axpy_v2
func Axpy(c kit.Call, typ kit.Type, h Handle, n int, alpha, x uintptr, incx int, y uintptr, incy int) {
	AxpyEx(c, h, n, alpha, typ, x, typ, incx, y, typ, incy, typ)
}

//softgpu:serves cublasAxpyEx
func AxpyEx(
	c kit.Call, h Handle, n int, alphaAddr uintptr, alphaType kit.Type,
	x uintptr, typ kit.Type, incx int, y uintptr, yType kit.Type, incy int, compute kit.Type,
) {
	q := find(h)
	checkTypes(c, typ, func() bool { return yType == typ && compute == typ.Widened() && alphaType == compute })
	alpha := q.Scalar(alphaType, alphaAddr)
	q.Launch(c, n, func(m kit.Memory) {
		if alpha := alpha.In(m); alpha != 0 {
			x, y := m.Read(kit.Vector(typ, x, n, incx)), m.Write(kit.Vector(typ, y, n, incy))
			y.Fill(func(i, _ int) complex128 { return kit.Mul(alpha, x.At(i, 0)) + y.At(i, 0) })
		}
	})
}

//softgpu:serves cublas?copy_v2
func Copy(c kit.Call, typ kit.Type, h Handle, n int, x uintptr, incx int, y uintptr, incy int) {
	CopyEx(c, h, n, x, typ, incx, y, typ, incy)
}

//softgpu:serves cublasCopyEx
func CopyEx(c kit.Call, h Handle, n int, x uintptr, typ kit.Type, incx int, y uintptr, yType kit.Type, incy int) {
	checkTypes(c, typ, func() bool { return yType == typ })
	find(h).Launch(c, n, func(m kit.Memory) {
		x, y := m.Read(kit.Vector(typ, x, n, incx)), m.Write(kit.Vector(typ, y, n, incy))
		for i := range n {
			copy(y.Data.Raw(y.Index(i, 0)), x.Data.Raw(x.Index(i, 0)))
		}
	})
}

//softgpu:serves cublas?swap_v2
func Swap(c kit.Call, typ kit.Type, h Handle, n int, x uintptr, incx int, y uintptr, incy int) {
	SwapEx(c, h, n, x, typ, incx, y, typ, incy)
}

//softgpu:serves cublasSwapEx
func SwapEx(c kit.Call, h Handle, n int, x uintptr, typ kit.Type, incx int, y uintptr, yType kit.Type, incy int) {
	checkTypes(c, typ, func() bool { return yType == typ })
	find(h).Launch(c, n, func(m kit.Memory) {
		x, y := m.Write(kit.Vector(typ, x, n, incx)), m.Write(kit.Vector(typ, y, n, incy))
		for i := range n {
			a, b := x.Data.Raw(x.Index(i, 0)), y.Data.Raw(y.Index(i, 0))
			for k := range a {
				a[k], b[k] = b[k], a[k]
			}
		}
	})
}

// reduce stores one number that is computed from a vector.
func reduce(c kit.Call, h Handle, x kit.Operand, resultType kit.Type, addr uintptr, f func(kit.Memory, kit.Matrix) complex128) {
	q := find(h)
	result := q.Result(resultType, addr, 1)
	q.Answer(c, x.Rows, func(m kit.Memory) { result(m).Set(0, f(m, m.Read(x))) })
}

//softgpu:serves cublas?dot_v2 cublas?dotu_v2
func Dot(c kit.Call, typ kit.Type, h Handle, n int, x uintptr, incx int, y uintptr, incy int, result uintptr) {
	dot(c, h, kit.Vector(typ, x, n, incx), kit.Vector(typ, y, n, incy), false, result, typ, typ)
}

//softgpu:serves cublas?dotc_v2
func Dotc(c kit.Call, typ kit.Type, h Handle, n int, x uintptr, incx int, y uintptr, incy int, result uintptr) {
	dot(c, h, kit.Vector(typ, x, n, incx), kit.Vector(typ, y, n, incy), true, result, typ, typ)
}

//softgpu:serves cublasDotEx
func DotEx(
	c kit.Call, h Handle, n int, x uintptr, xType kit.Type, incx int, y uintptr, yType kit.Type, incy int,
	result uintptr, resultType, compute kit.Type,
) {
	dot(c, h, kit.Vector(xType, x, n, incx), kit.Vector(yType, y, n, incy), false, result, resultType, compute)
}

//softgpu:serves cublasDotcEx
func DotcEx(
	c kit.Call, h Handle, n int, x uintptr, xType kit.Type, incx int, y uintptr, yType kit.Type, incy int,
	result uintptr, resultType, compute kit.Type,
) {
	dot(c, h, kit.Vector(xType, x, n, incx), kit.Vector(yType, y, n, incy), true, result, resultType, compute)
}

func dot(c kit.Call, h Handle, x, y kit.Operand, conjugate bool, result uintptr, resultType, compute kit.Type) {
	checkTypes(c, x.Type, func() bool { return y.Type == x.Type && resultType == x.Type && compute == x.Type.Widened() })
	x.Conj = conjugate
	reduce(c, h, x, resultType, result, func(m kit.Memory, x kit.Matrix) (sum complex128) {
		y := m.Read(y)
		for i := range x.Rows {
			sum += kit.Mul(x.At(i, 0), y.At(i, 0))
		}
		return sum
	})
}

//softgpu:serves cublas?nrm2_v2
func Nrm2(c kit.Call, typ kit.Type, h Handle, n int, x uintptr, inc int, result uintptr) {
	Nrm2Ex(c, h, n, x, typ, inc, result, typ.Real(), typ)
}

//softgpu:serves cublasNrm2Ex
func Nrm2Ex(c kit.Call, h Handle, n int, x uintptr, typ kit.Type, inc int, result uintptr, resultType, compute kit.Type) {
	checkNormTypes(c, typ, resultType, compute)
	reduce(c, h, forward(typ, x, n, inc), resultType, result, func(_ kit.Memory, x kit.Matrix) complex128 {
		norm := 0.0
		for i := range x.Rows {
			norm = math.Hypot(norm, cmplx.Abs(x.At(i, 0))) // which cannot overflow on the way
		}
		return complex(norm, 0)
	})
}

func checkNormTypes(c kit.Call, typ, resultType, compute kit.Type) {
	checkTypes(c, typ, func() bool {
		return resultType == typ.Real() && (compute == typ.Widened() || compute == typ.Widened().Real())
	})
}

//softgpu:serves cublas?asum_v2
func Asum(c kit.Call, typ kit.Type, h Handle, n int, x uintptr, inc int, result uintptr) {
	AsumEx(c, h, n, x, typ, inc, result, typ.Real(), typ)
}

//softgpu:serves cublasAsumEx
func AsumEx(c kit.Call, h Handle, n int, x uintptr, typ kit.Type, inc int, result uintptr, resultType, compute kit.Type) {
	checkNormTypes(c, typ, resultType, compute)
	reduce(c, h, forward(typ, x, n, inc), resultType, result, func(_ kit.Memory, x kit.Matrix) (sum complex128) {
		for i := range x.Rows {
			sum += complex(kit.Abs1(x.At(i, 0)), 0)
		}
		return sum
	})
}

//softgpu:serves cublasI?amax_v2
func Iamax(c kit.Call, typ, index kit.Type, h Handle, n int, x uintptr, inc int, result uintptr) {
	extreme(c, h, forward(typ, x, n, inc), 1, index, result)
}

//softgpu:serves cublasI?amin_v2
func Iamin(c kit.Call, typ, index kit.Type, h Handle, n int, x uintptr, inc int, result uintptr) {
	extreme(c, h, forward(typ, x, n, inc), -1, index, result)
}

//softgpu:serves cublasIamaxEx
func IamaxEx(c kit.Call, index kit.Type, h Handle, n int, x uintptr, xType kit.Type, inc int, result uintptr) {
	Iamax(c, xType, index, h, n, x, inc, result)
}

//softgpu:serves cublasIaminEx
func IaminEx(c kit.Call, index kit.Type, h Handle, n int, x uintptr, xType kit.Type, inc int, result uintptr) {
	Iamin(c, xType, index, h, n, x, inc, result)
}

// extreme finds the first element whose size times sign is greatest, counting from 1.
func extreme(c kit.Call, h Handle, x kit.Operand, sign float64, index kit.Type, result uintptr) {
	checkTypes(c, x.Type, func() bool { return true })
	reduce(c, h, x, index, result, func(_ kit.Memory, x kit.Matrix) complex128 {
		place, best := 0, 0.0
		for i := range x.Rows {
			if size := sign * kit.Abs1(x.At(i, 0)); i == 0 || size > best {
				place, best = i+1, size
			}
		}
		return complex(float64(place), 0)
	})
}
