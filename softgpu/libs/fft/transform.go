package fft

import (
	"math/cmplx"
	"sync"

	"rcuda/proto/abi/cufft"
	"rcuda/softgpu/libs/kit"
)

// layout says where the input or the output is. Without embed it is the basic layout, and the rest is ignored.
type layout struct {
	typ          kit.Type
	embed        []int
	stride, dist int
}

// transform is what a plan computes. It does not change once made.
type transform struct {
	n       [3]int // the last is contiguous; a lower rank has ones at the front
	in, out layout
	batch   int
	lines   sync.Pool // of *[3]*line
}

// maxPoints in one transform keep its copy in double precision to 2 GiB.
const maxPoints = 1 << 27

func newTransform(c kit.Call, n []int, in, out layout, batch int) *transform {
	t := &transform{n: [3]int{1, 1, 1}, in: in, out: out, batch: batch}
	copy(t.n[3-len(n):], n)
	kit.Require(min(t.n[0], t.n[1], t.n[2], batch) > 0, cufft.CUFFT_INVALID_SIZE)
	c.Supported(t.points() <= maxPoints, "more than %d points", maxPoints)
	kit.Require(in.typ.Real().Size() > 2 || t.points()&(t.points()-1) == 0, kit.Unsupported)
	if in.embed == nil || out.embed == nil {
		t.in.embed, t.out.embed = nil, nil
	}
	for _, l := range []layout{t.in, t.out} {
		for i, size := range l.embed {
			kit.Valid(l.stride > 0 && l.dist >= 0 && (i == 0 || size > 0))
		}
	}
	t.lines.New = func() any { return &[3]*line{newLine(t.n[0]), newLine(t.n[1]), newLine(t.n[2])} }
	return t
}

func (t *transform) points() int { return kit.Cost(t.n[:]...) }

func (t *transform) isReal() bool { return t.in.typ != t.out.typ }

// complexSize is that of a complex number of the transform's precision.
func (t *transform) complexSize() int { return 2 * t.in.typ.Real().Size() }

// workSize is what we ask for so that programs provide a work area, as they must for NVIDIA's library.
func (t *transform) workSize() int { return t.points() * t.complexSize() }

// side is a layout as one execution uses it.
type side struct {
	typ   kit.Type
	width int    // of the last dimension
	steps [3]int // in elements
	dist  int
}

func (t *transform) side(l layout, inPlace bool) side {
	s := side{typ: l.typ, width: t.n[2]}
	if t.isReal() && l.typ.IsComplex() {
		s.width = t.n[2]/2 + 1
	}
	if l.embed == nil {
		row := s.width
		if !l.typ.IsComplex() && inPlace { // each row has room for its transform
			row = 2 * (t.n[2]/2 + 1)
		}
		s.steps, s.dist = [3]int{t.n[1] * row, row, 1}, t.n[0]*t.n[1]*row
		return s
	}
	embed := [3]int{1, 1, 1}
	copy(embed[4-len(l.embed):], l.embed[1:])
	s.steps, s.dist = [3]int{kit.Cost(l.stride, embed[2], embed[1]), kit.Cost(l.stride, embed[2]), l.stride}, l.dist
	return s
}

func (t *transform) view(m kit.Memory, s side, addr uintptr, access kit.Access) kit.Array {
	last := kit.Times(t.batch-1, s.dist) + kit.Times(t.n[0]-1, s.steps[0]) + kit.Times(t.n[1]-1, s.steps[1]) + kit.Times(s.width-1, s.steps[2])
	return m.Array(s.typ, addr, last+1, access)
}

// rows visits each row of one member of the batch, with its number and the place of its first element.
func (t *transform) rows(s side, batch int, f func(row, at int)) {
	for row := range t.n[0] * t.n[1] {
		f(row, batch*s.dist+row/t.n[1]*s.steps[0]+row%t.n[1]*s.steps[1])
	}
}

// run does the batch. An inverse transform is a forward one between two conjugations.
func (t *transform) run(m kit.Memory, inAddr, outAddr uintptr, inverse bool) {
	in, out := t.side(t.in, inAddr == outAddr), t.side(t.out, inAddr == outAddr)
	src, dst := t.view(m, in, inAddr, kit.Read), t.view(m, out, outAddr, kit.Write)
	if inAddr == outAddr && t.in.embed != nil { // one member's output may lie over another's input
		src.Bytes = append([]byte(nil), src.Bytes...)
	}
	lines := t.lines.Get().(*[3]*line)
	defer t.lines.Put(lines)
	last, width := lines[2], min(in.width, out.width)
	data := make([]complex128, t.n[0]*t.n[1]*width)
	for batch := range t.batch {
		// The last dimension comes first, unless it is the one that becomes real.
		t.rows(in, batch, func(row, at int) {
			for i := range in.width {
				last.values[i] = kit.Conj(src.At(at+i*in.steps[2]), inverse)
			}
			if out.typ.IsComplex() {
				last.transform()
			}
			copy(data[row*width:][:width], last.values)
		})
		lines[1].along(data, width)
		lines[0].along(data, t.n[1]*width)
		t.rows(out, batch, func(row, at int) {
			copy(last.values, data[row*width:][:width])
			if !out.typ.IsComplex() {
				for i := width; i < t.n[2]; i++ {
					last.values[i] = cmplx.Conj(last.values[t.n[2]-i])
				}
				last.transform()
			}
			for i, v := range last.values[:out.width] {
				dst.Set(at+i*out.steps[2], kit.Conj(v, inverse))
			}
		})
	}
}
