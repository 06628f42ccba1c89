package libs

import (
	"math"
	"math/cmplx"
	"slices"
	"testing"

	"rcuda/proto/abi/cufft"
)

// points lists every index of an array, with the last dimension fastest.
func points(n []int) [][]int {
	all := [][]int{nil}
	for _, size := range n {
		var longer [][]int
		for _, p := range all {
			for i := range size {
				longer = append(longer, append(slices.Clone(p), i))
			}
		}
		all = longer
	}
	return all
}

func dft(n []int, x []complex128, sign float64) (y []complex128) {
	all := points(n)
	for _, k := range all {
		var sum complex128
		for at, j := range all {
			turns := 0.0
			for d := range n {
				turns += float64(j[d]*k[d]%n[d]) / float64(n[d])
			}
			sum += x[at] * cmplx.Rect(1, sign*2*math.Pi*turns)
		}
		y = append(y, sum)
	}
	return y
}

// signals is where a batch lies, by the formula in cuFFT's manual.
type signals struct {
	element
	width        int // of the last dimension
	embed        []int
	stride, dist int
}

func (s signals) each(n []int, batch [][]complex128, f func(at int, v complex128)) {
	for b, values := range batch {
		for i, p := range points(n) {
			at := 0
			for d := range n {
				at = at*s.embed[d] + p[d]
			}
			if p[len(n)-1] < s.width {
				f(b*s.dist+at*s.stride, values[i])
			}
		}
	}
}

func TestFFT(t *testing.T) {
	property(t, func(r *rig) {
		e, count, form := pick(r, singleComplex, doubleComplex), 1+r.IntN(3), r.IntN(4)
		n := pick(r, []int{pick(r, 1, 2, 16, 30, 67, 134)}, []int{1 + r.IntN(7), 1 + r.IntN(8)}, []int{1 + r.IntN(3), 1 + r.IntN(4), 1 + r.IntN(5)})
		rank, last := len(n), n[len(n)-1]
		isBasic, inPlace := form == 0 || r.IntN(3) == 0, r.IntN(2) == 0
		if form == 0 && rank > 1 {
			count = 1
		}
		kind, direction := pick(r, "C2C", "R2C", "C2R"), pick(r, cufft.CUFFT_FORWARD, cufft.CUFFT_INVERSE)
		timeSide, frequencySide := signals{element: e, width: last}, signals{element: e, width: last}
		if kind != "C2C" {
			timeSide.element, frequencySide.width, direction = e.realPart(), last/2+1, cufft.CUFFT_FORWARD
		}
		for _, s := range []*signals{&timeSide, &frequencySide} {
			s.embed, s.stride, s.dist = append(slices.Clone(n[:rank-1]), s.width), 1, 1
			if isBasic && inPlace && !s.isComplex() {
				s.embed[rank-1] = 2 * frequencySide.width
			}
			for d := range n {
				if !isBasic {
					s.embed[d] += r.IntN(2)
				}
				s.dist *= s.embed[d]
			}
			if !isBasic && r.IntN(2) == 0 { // interleaved
				s.stride, s.dist = count, 1
			}
		}
		var inputs, outputs [][]complex128
		for range count {
			x := r.matrix(timeSide.element, len(points(n)), 1)
			y := dft(n, x.data, float64(direction))
			if kind == "C2R" {
				x.data, y = y, combine(whole(x.rows)[0], x, 0, x).data
			}
			inputs, outputs = append(inputs, x.data), append(outputs, y)
		}
		in, out := timeSide, frequencySide
		if kind == "C2R" {
			in, out = out, in
		}
		const room = 1024
		values := slices.Repeat([]complex128{e.poison()}, 2*room)
		in.each(n, inputs, func(at int, v complex128) { values[at] = v })
		src, dst := r.upload(in.element, values...), r.blank(out.element, room)
		if inPlace {
			dst.addr = src.addr
		}

		code := map[string]cufft.CufftType{"C2C": cufft.CUFFT_C2C, "R2C": cufft.CUFFT_R2C, "C2R": cufft.CUFFT_C2R}[kind]
		if e == doubleComplex {
			code, kind = code+cufft.CUFFT_Z2Z-cufft.CUFFT_C2C, map[string]string{"C2C": "Z2Z", "R2C": "D2Z", "C2R": "Z2D"}[kind]
		}
		array := func(values []int, optional bool) any {
			if optional && isBasic {
				return 0
			}
			return []element{int32s, int64s}[form/2].encode(whole(values...)...)
		}
		sizes, inEmbed, outEmbed, exec := array(n, false), array(in.embed, true), array(out.embed, true), "cufftExec"+kind
		plan := r.create("cufftCreate")
		r.ok("cufftSetAutoAllocation", plan, 0)
		var size int
		switch {
		case form == 0 && rank == 1:
			size = r.asked("cufftMakePlan1d", plan, last, code, count)
		case form == 0 && rank == 2:
			size = r.asked("cufftMakePlan2d", plan, n[0], last, code)
		case form == 0:
			size = r.asked("cufftMakePlan3d", plan, n[0], n[1], last, code)
		case form == 3:
			r.ok("cufftXtMakePlanMany", plan, rank, sizes, inEmbed, in.stride, in.dist, in.code, outEmbed, out.stride, out.dist, out.code, count, new(int), e.code)
			size, exec = r.asked("cufftGetSize", plan), "cufftXtExec"
		default:
			size = r.asked("cufftMakePlanMany"+[]string{"", "64"}[form/2], plan, rank, sizes, inEmbed, in.stride, in.dist, outEmbed, out.stride, out.dist, code, count)
		}
		r.is(cufft.CUFFT_NO_WORKSPACE, exec, plan, src, dst, direction)
		r.ok("cufftSetWorkArea", plan, r.alloc(size))
		r.ok(exec, plan, src, dst, direction)
		r.ok("cufftDestroy", plan)

		got, want := dst.read(), slices.Repeat([]complex128{e.poison()}, room)
		out.each(n, outputs, func(at int, v complex128) { want[at] = v })
		for at := range want {
			if inPlace && cmplx.IsNaN(want[at]) { // the input is left in the gaps
				got[at] = want[at]
			}
		}
		r.near(e, got, want)
	})
}

func TestFFTOfHalvesAndMistakes(t *testing.T) {
	r := newRig(t, 1)
	halves := half
	halves.code, halves.parts = 6, 2
	plan, x := r.create("cufftCreate"), r.matrix(halves, 8, 1).data
	data := r.upload(halves, x...)
	r.is(cufft.CUFFT_INVALID_PLAN, "cufftXtExec", plan, data, data, cufft.CUFFT_FORWARD)
	r.ok("cufftXtMakePlanMany", plan, 1, []int64{8}, 0, 1, 1, halves.code, 0, 1, 1, halves.code, 1, new(int), halves.code)
	r.ok("cufftXtExec", plan, data, data, cufft.CUFFT_FORWARD)
	data.holds(dft([]int{8}, x, -1)...)

	r.is(cufft.CUFFT_INVALID_PLAN, "cufftMakePlan1d", plan, 8, cufft.CUFFT_C2C, 1, new(int))
	r.is(cufft.CUFFT_INVALID_VALUE, "cufftXtExec", plan, data, data, 0)
	r.is(cufft.CUFFT_INVALID_VALUE, "cufftExecC2C", plan, data, data, cufft.CUFFT_FORWARD)
	r.is(cufft.CUFFT_INVALID_VALUE, "cufftExecR2C", r.create("cufftPlan1d", 4, cufft.CUFFT_R2C, 1), data.addr+4, data)
	r.is(cufft.CUFFT_INVALID_SIZE, "cufftPlan2d", new(int32), 4, 0, cufft.CUFFT_C2C)
	r.is(cufft.CUFFT_INVALID_TYPE, "cufftPlan1d", new(int32), 4, 7, 1)
}
