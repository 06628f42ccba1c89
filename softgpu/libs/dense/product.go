// Package dense owns the dense linear algebra behind the software cuBLAS and cuSOLVER: products, factorisations and
// triangular solves. It works on views of memory, and knows nothing of handles or streams.
package dense

import (
	"math"
	"sync"
	"sync/atomic"

	"rcuda/softgpu/engine"
	"rcuda/softgpu/libs/kit"
)

// A product is cut into tiles of the result. Each takes its operands a slab at a time, converted to the type that it
// sums in. The sizes keep a slab in the second-level cache, and are not powers of two, whose rows would share cache sets.
const (
	tileRows  = 13 * 16
	tileCols  = 32 * kernelCols
	slabDepth = 17 * 16

	parallelCost = 1 << 22 // multiplications
)

type float interface{ float32 | float64 }

// Product is D = Alpha·A·B + Beta·C. A and B are not read if Alpha is 0, nor C if Beta is. C may be D.
type Product struct {
	Alpha, Beta complex128
	A, B, C, D  kit.Matrix
	// Fill limits the result to a triangle. Its zero value is not kit.Full.
	Fill kit.Fill
	// Finish, if set, may change a real result before it is stored. It gets part of column j, from row i down, and is
	// called concurrently.
	Finish func(i, j int, column []float64)
}

// Run computes the product. Sums are in single precision unless D holds doubles or integers.
func (p *Product) Run() {
	switch p.D.Data.Type.Real() {
	case kit.R64F, kit.R32I, kit.R8I:
		runTiles[float64](p, &doubleSpaces)
	default:
		runTiles[float32](p, &singleSpaces)
	}
}

// space is one goroutine's buffers, all column-major.
type space[F float] struct {
	a      [tileRows * slabDepth]F
	b      [slabDepth * tileCols]F
	sums   [2][tileRows * tileCols]F // real and imaginary
	out, c [2][tileRows]float64
}

var (
	singleSpaces = sync.Pool{New: func() any { return new(space[float32]) }}
	doubleSpaces = sync.Pool{New: func() any { return new(space[float64]) }}
)

func runTiles[F float](p *Product, spaces *sync.Pool) {
	down := (p.D.Rows + tileRows - 1) / tileRows
	tiles := down * ((p.D.Cols + tileCols - 1) / tileCols)
	var next atomic.Int64
	work := func() {
		s := spaces.Get().(*space[F])
		defer spaces.Put(s)
		for n := int(next.Add(1)) - 1; n < tiles; n = int(next.Add(1)) - 1 {
			i, j := n%down*tileRows, n/down*tileCols
			s.compute(p, tile{i, j, min(tileRows, p.D.Rows-i), min(tileCols, p.D.Cols-j)})
		}
	}
	var others sync.WaitGroup
	if kit.Cost(p.D.Rows, p.D.Cols, p.A.Cols) >= parallelCost {
		for range min(tiles, engine.Cores()) - 1 {
			others.Go(work)
		}
	}
	work()
	others.Wait()
}

// tile is a rectangle of a matrix.
type tile struct{ i, j, rows, cols int }

func partsOf(a kit.Matrix) int { return a.Data.Type.Size() / a.Data.Type.Real().Size() }

func (s *space[F]) compute(p *Product, t tile) {
	if !p.Fill.Has(t.i+t.rows-1, t.j) && !p.Fill.Has(t.i, t.j+t.cols-1) {
		return
	}
	parts := partsOf(p.D)
	for part := range parts {
		for j := range t.cols {
			clear(s.sums[part][j*tileRows:][:t.rows])
		}
	}
	for k := 0; k < p.A.Cols && p.Alpha != 0; k += slabDepth {
		depth := min(slabDepth, p.A.Cols-k)
		for x := range parts {
			pack(s.a[:], tileRows, p.A.Part(x), tile{t.i, k, t.rows, depth}, x == 1 && p.A.Conj)
			for y := range parts {
				// The product of two imaginary parts is real, and changes sign.
				pack(s.b[:], slabDepth, p.B.Part(y), tile{k, t.j, depth, t.cols}, y == 1 && p.B.Conj != (x == 1))
				multiply(s.a[:], s.b[:], s.sums[x^y][:], t.rows, t.cols, depth)
			}
		}
	}
	for j := range t.cols {
		if from, to := p.Fill.Rows(t.i, t.i+t.rows, t.j+j); from < to {
			s.store(p, tile{from, t.j + j, to - from, 1}, j*tileRows+from-t.i)
		}
	}
}

// store scales the sums at an offset into part of a column of the result.
func (s *space[F]) store(p *Product, t tile, offset int) {
	parts := partsOf(p.D)
	for part := 0; part < parts && p.Beta != 0; part++ {
		pack(s.c[part][:], 0, p.C.Part(part), t, false)
	}
	re, im := s.out[0][:t.rows], s.out[1][:t.rows]
	switch alpha, beta := real(p.Alpha), real(p.Beta); {
	case parts == 2:
		for i := range re {
			v := kit.Mul(p.Alpha, complex(float64(s.sums[0][offset+i]), float64(s.sums[1][offset+i])))
			if p.Beta != 0 {
				v += kit.Mul(p.Beta, complex(s.c[0][i], s.c[1][i]))
			}
			re[i], im[i] = real(v), imag(v)
		}
	case beta == 0:
		for i, sum := range s.sums[0][offset:][:len(re)] {
			re[i] = alpha * float64(sum)
		}
	default:
		for i, sum := range s.sums[0][offset:][:len(re)] {
			re[i] = alpha*float64(sum) + beta*s.c[0][i]
		}
	}
	if p.Finish != nil {
		p.Finish(t.i, t.j, re)
	}
	for part := range parts {
		d := p.D.Part(part)
		at := d.Index(t.i, t.j)
		if d.Data.Type == kit.R32F {
			convert(kit.Elements[float32](d.Data), at, d.RowStep, s.out[part][:], 0, 1, t.rows)
			continue
		}
		for i, v := range s.out[part][:t.rows] {
			d.Data.Set(at+i*d.RowStep, complex(v, 0))
		}
	}
}

// pack converts a rectangle of a real matrix, reading it in the order that it is stored.
func pack[F float](dst []F, ld int, a kit.Matrix, t tile, negate bool) {
	lines, n, dstLine, dstStep, line, step := t.cols, t.rows, ld, 1, a.ColStep, a.RowStep
	if t.cols > 1 && (t.rows == 1 || a.ColStep < a.RowStep) {
		lines, n, dstLine, dstStep, line, step = t.rows, t.cols, 1, ld, a.RowStep, a.ColStep
	}
	for l := range lines {
		to, from := l*dstLine, a.Index(t.i, t.j)+l*line
		switch a.Data.Type {
		case kit.R32F:
			convert(dst, to, dstStep, kit.Elements[float32](a.Data), from, step, n)
		case kit.R64F:
			convert(dst, to, dstStep, kit.Elements[float64](a.Data), from, step, n)
		case kit.R8I:
			convert(dst, to, dstStep, kit.Elements[int8](a.Data), from, step, n)
		case kit.R32I:
			convert(dst, to, dstStep, kit.Elements[int32](a.Data), from, step, n)
		case kit.R16F:
			src, halves := kit.Elements[uint16](a.Data), kit.Halves()
			for i := range n {
				dst[to+i*dstStep] = F(halves[src[from+i*step]])
			}
		case kit.R16BF:
			src := kit.Elements[uint16](a.Data)
			for i := range n {
				dst[to+i*dstStep] = F(math.Float32frombits(uint32(src[from+i*step]) << 16))
			}
		}
		for i := 0; negate && i < n; i++ {
			dst[to+i*dstStep] *= -1
		}
	}
}

func convert[To float, From float | int8 | int32](dst []To, to, dstStep int, src []From, from, step, n int) {
	if same, ok := any(&src).(*[]To); ok && dstStep == 1 && step == 1 {
		copy(dst[to:], (*same)[from:from+n])
		return
	}
	for range n {
		dst[to] = To(src[from])
		to, from = to+dstStep, from+step
	}
}
