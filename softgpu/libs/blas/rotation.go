package blas

import (
	"math"
	"math/cmplx"

	"gonum.org/v1/gonum/blas/gonum"

	"rcuda/softgpu/libs/kit"
)

// rotation is a 2 × 2 matrix, by rows.
type rotation [2][2]complex128

func (r rotation) apply(x, y kit.Matrix) {
	for i := range x.Rows {
		a, b := x.At(i, 0), y.At(i, 0)
		x.Set(i, 0, kit.Mul(r[0][0], a)+kit.Mul(r[0][1], b))
		y.Set(i, 0, kit.Mul(r[1][0], a)+kit.Mul(r[1][1], b))
	}
}

//softgpu:serves cublas?rot_v2
func Rot(c kit.Call, typ kit.Type, h Handle, n int, x uintptr, incx int, y uintptr, incy int, cos, sin uintptr) {
	rotate(c, h, kit.Vector(typ, x, n, incx), kit.Vector(typ, y, n, incy), typ, cos, sin)
}

//softgpu:serves cublas?srot_v2 cublas?drot_v2
func RotByReal(c kit.Call, typ kit.Type, h Handle, n int, x uintptr, incx int, y uintptr, incy int, cos, sin uintptr) {
	rotate(c, h, kit.Vector(typ, x, n, incx), kit.Vector(typ, y, n, incy), typ.Real(), cos, sin)
}

//softgpu:serves cublasRotEx
func RotEx(
	c kit.Call, h Handle, n int, x uintptr, xType kit.Type, incx int, y uintptr, yType kit.Type, incy int,
	cos, sin uintptr, sinType, compute kit.Type,
) {
	checkTypes(c, xType, func() bool {
		return yType == xType && (sinType == xType || sinType == xType.Real()) && compute == xType.Widened()
	})
	rotate(c, h, kit.Vector(xType, x, n, incx), kit.Vector(yType, y, n, incy), sinType, cos, sin)
}

func rotate(c kit.Call, h Handle, x, y kit.Operand, sinType kit.Type, cosAddr, sinAddr uintptr) {
	q := find(h)
	cos, sin := q.Scalar(sinType.Real(), cosAddr), q.Scalar(sinType, sinAddr)
	q.Launch(c, x.Rows, func(m kit.Memory) {
		cos, sin := cos.In(m), sin.In(m)
		rotation{{cos, sin}, {-cmplx.Conj(sin), cos}}.apply(m.Write(x), m.Write(y))
	})
}

//softgpu:serves cublas?rotg_v2
func Rotg(c kit.Call, typ kit.Type, h Handle, aAddr, bAddr, cosAddr, sinAddr uintptr) {
	q := find(h)
	first, second := q.Result(typ, aAddr, 1), q.Result(typ, bAddr, 1)
	cosine, sine := q.Result(typ.Real(), cosAddr, 1), q.Result(typ, sinAddr, 1)
	q.Answer(c, 1, func(m kit.Memory) {
		a, b := first(m).At(0), second(m).At(0)
		// r takes the direction of a, or for real numbers that of the larger.
		leader := a
		if a == 0 || !typ.IsComplex() && cmplx.Abs(a) <= cmplx.Abs(b) {
			leader = b
		}
		var r, cos, sin complex128 = 0, 1, 0
		if leader != 0 {
			r = leader * complex(math.Hypot(cmplx.Abs(a), cmplx.Abs(b))/cmplx.Abs(leader), 0)
			cos, sin = a/r, cmplx.Conj(b/r)
		}
		first(m).Set(0, r)
		cosine(m).Set(0, cos)
		sine(m).Set(0, sin)
		// For real numbers b becomes one number from which both can be recovered.
		switch {
		case typ.IsComplex():
		case cmplx.Abs(a) > cmplx.Abs(b) || b == 0 || cos == 0:
			second(m).Set(0, sin)
		default:
			second(m).Set(0, 1/cos)
		}
	})
}

// The first of a modified rotation's five parameters says which of the other four, its elements by columns, are given.
const (
	identity     = -2
	allGiven     = -1
	unitDiagonal = 0
	unitCorners  = 1
)

//softgpu:serves cublas?rotm_v2
func Rotm(c kit.Call, typ kit.Type, h Handle, n int, x uintptr, incx int, y uintptr, incy int, addr uintptr) {
	q := find(h)
	kit.Valid(addr != 0)
	var params [5]kit.Scalar
	for i := range params {
		params[i] = q.Scalar(typ, addr+uintptr(i*typ.Size()))
	}
	q.Launch(c, n, func(m kit.Memory) {
		r := rotation{{params[1].In(m), params[3].In(m)}, {params[2].In(m), params[4].In(m)}}
		switch params[0].In(m) {
		case identity:
			return
		case unitDiagonal:
			r[0][0], r[1][1] = 1, 1
		case unitCorners:
			r[0][1], r[1][0] = 1, -1
		}
		r.apply(m.Write(kit.Vector(typ, x, n, incx)), m.Write(kit.Vector(typ, y, n, incy)))
	})
}

//softgpu:serves cublas?rotmg_v2
func Rotmg(c kit.Call, typ kit.Type, h Handle, d1Addr, d2Addr, xAddr, yAddr, addr uintptr) {
	q := find(h)
	d1, d2, x := q.Result(typ, d1Addr, 1), q.Result(typ, d2Addr, 1), q.Result(typ, xAddr, 1)
	y, params := q.Scalar(typ, yAddr), q.Result(typ, addr, 5)
	q.Answer(c, 1, func(m kit.Memory) {
		p, newD1, newD2, newX := gonum.Implementation{}.Drotmg(real(d1(m).At(0)), real(d2(m).At(0)), real(x(m).At(0)), real(y.In(m)))
		d1(m).Set(0, complex(newD1, 0))
		d2(m).Set(0, complex(newD2, 0))
		x(m).Set(0, complex(newX, 0))
		params(m).Set(0, complex(float64(p.Flag), 0))
		for i, v := range p.H {
			if onDiagonal := i%3 == 0; p.Flag == allGiven || p.Flag == unitDiagonal && !onDiagonal || p.Flag == unitCorners && onDiagonal {
				params(m).Set(1+i, complex(v, 0))
			}
		}
	})
}

// checkUniform is for the Ex forms whose operands all have one type.
func checkUniform(c kit.Call, compute, typ kit.Type, others ...kit.Type) {
	for _, other := range others {
		checkTypes(c, typ, func() bool { return other == typ && compute == typ.Widened() })
	}
}

//softgpu:serves cublasRotgEx
func RotgEx(c kit.Call, h Handle, a, b uintptr, abType kit.Type, cos, sin uintptr, sinType, compute kit.Type) {
	checkUniform(c, compute, abType, sinType)
	Rotg(c, abType, h, a, b, cos, sin)
}

//softgpu:serves cublasRotmEx
func RotmEx(
	c kit.Call, h Handle, n int, x uintptr, xType kit.Type, incx int, y uintptr, yType kit.Type, incy int, params uintptr, paramType, compute kit.Type,
) {
	checkUniform(c, compute, xType, yType, paramType)
	c.Supported(!xType.IsComplex(), "these types")
	Rotm(c, xType, h, n, x, incx, y, incy, params)
}

//softgpu:serves cublasRotmgEx
func RotmgEx(
	c kit.Call, h Handle, d1 uintptr, d1Type kit.Type, d2 uintptr, d2Type kit.Type, x uintptr, xType kit.Type, y uintptr, yType kit.Type,
	params uintptr, paramType, compute kit.Type,
) {
	checkUniform(c, compute, xType, d1Type, d2Type, yType, paramType)
	c.Supported(!xType.IsComplex(), "these types")
	Rotmg(c, xType, h, d1, d2, x, y, params)
}
