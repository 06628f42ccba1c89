package lt

import (
	"math"

	"rcuda/proto/abi/cublaslt"
	"rcuda/softgpu/libs/kit"
)

// An epilogue that we have is a sum of these.
const (
	relu    = cublaslt.CUBLASLT_EPILOGUE_RELU
	gelu    = cublaslt.CUBLASLT_EPILOGUE_GELU
	addBias = cublaslt.CUBLASLT_EPILOGUE_BIAS
	keepAux = cublaslt.CUBLASLT_EPILOGUE_GELU_AUX &^ gelu // the activation's input, or for ReLU a bit for its sign
)

// step changes part of column j of the result, from row i down.
type step = func(i, j int, column []float64)

func (p *problem) hasBias() bool { return p.epilogue&addBias != 0 }
func (p *problem) hasAux() bool  { return p.epilogue&keepAux != 0 }

func (p *problem) checkEpilogue(c kit.Call) {
	if p.epilogue == cublaslt.CUBLASLT_EPILOGUE_DEFAULT {
		return
	}
	activation := p.epilogue &^ (addBias | keepAux)
	c.Supported(activation == relu || activation == gelu || p.epilogue == addBias, "epilogue %d", p.epilogue)
	kit.Require(!p.scale.IsComplex() && p.d.Type != kit.R32I && p.d.RowStep == 1, kit.Unsupported)

	implied := p.d.Type
	if implied == kit.R8I {
		implied = p.scale
	}
	kit.Valid((p.biasType == defaultType || p.biasType == implied) && (p.auxType == defaultType || p.auxType == p.d.Type))
	p.biasType = implied
	if p.hasAux() {
		unit := 8
		if activation == relu {
			unit = 128
		}
		kit.Valid(p.auxLD >= p.d.Rows && p.auxLD%unit == 0 && p.auxStride%unit == 0)
	}
}

// perRow is a vector with one element for each row of the result.
func (p *problem) perRow(typ kit.Type, addr uintptr, stride int) kit.Operand {
	return kit.Vector(typ, addr, p.d.Rows, 1).Strided(stride)
}

func rowValues(m kit.Memory, o kit.Operand, batch int) []float64 {
	vector, values := m.Member(o, batch, kit.Read), make([]float64, o.Rows)
	for i := range values {
		values[i] = real(vector.At(i, 0))
	}
	return values
}

func (p *problem) epilogueSteps(m kit.Memory, batch int) (steps []step) {
	if p.hasBias() {
		bias := rowValues(m, p.perRow(p.biasType, p.bias, p.biasStride), batch)
		steps = append(steps, func(from, _ int, column []float64) {
			for i, v := range bias[from:][:len(column)] {
				column[i] += v
			}
		})
	}
	if p.hasAux() {
		steps = append(steps, p.keep(m, batch))
	}
	switch p.epilogue &^ (addBias | keepAux) {
	case relu:
		steps = append(steps, func(_, _ int, column []float64) {
			for i, x := range column {
				column[i] = max(x, 0)
			}
		})
	case gelu: // cuBLASLt documents the approximation by tanh
		steps = append(steps, func(_, _ int, column []float64) {
			for i, x := range column {
				column[i] = x / 2 * (1 + math.Tanh(math.Sqrt2/math.SqrtPi*(x+0.044715*x*x*x)))
			}
		})
	}
	return steps
}

// keep stores what the backward pass will need. Concurrent steps share no byte, since tiles are a multiple of 8 rows high.
func (p *problem) keep(m kit.Memory, batch int) step {
	if p.epilogue&gelu != 0 {
		aux := m.Member(kit.Columns(p.d.Type, p.aux, p.d.Rows, p.d.Cols, p.auxLD).Strided(p.auxStride), batch, kit.Write)
		return func(from, j int, column []float64) {
			for i, x := range column {
				aux.Set(from+i, j, complex(x, 0))
			}
		}
	}
	bits := m.Member(kit.Columns(kit.R8I, p.aux, (p.d.Rows+7)/8, p.d.Cols, p.auxLD/8).Strided(p.auxStride/8), batch, kit.Write)
	return func(from, j int, column []float64) {
		mask := bits.Data.Bytes[bits.Index(from/8, j):][:(len(column)+7)/8]
		clear(mask)
		for i, x := range column {
			if x > 0 {
				mask[i/8] |= 1 << (i % 8)
			}
		}
	}
}
