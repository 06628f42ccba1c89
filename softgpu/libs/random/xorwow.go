package random

import (
	"math/bits"
	"sync"
)

// register is the part of XORWOW's state that changes linearly, over the field of two elements.
type register [5]uint32

func (r register) next() register {
	t := r[0] ^ r[0]>>2
	return register{r[1], r[2], r[3], r[4], r[4] ^ r[4]<<4 ^ t ^ t<<1}
}

// xorwow is Marsaglia's generator (Xorshift RNGs, 2003): a shift register plus a counter.
type xorwow struct {
	register
	counter uint32
}

const counterStep = 362437

// seeded mixes a seed into Marsaglia's starting values, with the constants that make the output cuRAND's.
func seeded(seed uint64) xorwow {
	low, high := (uint32(seed)^0xaad26b49)*1099087573, (uint32(seed>>32)^0xf7dcefdd)*2591861531
	return xorwow{register{123456789 + low, 362436069 ^ low, 521288629 + high, 88675123 ^ high, 5783321 + low}, 6615241 + low + high}
}

func (x *xorwow) draw() uint32 {
	x.register, x.counter = x.next(), x.counter+counterStep
	return x.register[4] + x.counter
}

// jump is some number of steps as a matrix: what each bit of a register becomes.
type jump [160]register

func (j *jump) apply(r register) (sum register) {
	for word, set := range r {
		for ; set != 0; set &= set - 1 {
			for i, v := range &j[32*word+bits.TrailingZeros32(set)] {
				sum[i] ^= v
			}
		}
	}
	return sum
}

// streamDistance is the logarithm of the steps from one stream to the next. The counter comes full circle in them.
const streamDistance = 67

// jumps has the matrix for 2^k steps at k. Each is the square of the one before.
var jumps = sync.OnceValue(func() *[streamDistance + 1]jump {
	var all [streamDistance + 1]jump
	for bit := range all[0] {
		var r register
		r[bit/32] = 1 << (bit % 32)
		all[0][bit] = r.next()
	}
	for k := range streamDistance {
		for bit, r := range &all[k] {
			all[k+1][bit] = all[k].apply(r)
		}
	}
	return &all
})

func (x *xorwow) skip(steps uint64) {
	x.counter += uint32(steps) * counterStep
	for ; steps != 0; steps &= steps - 1 {
		x.register = jumps()[bits.TrailingZeros64(steps)].apply(x.register)
	}
}

const (
	streamCount = 4096
	// seedDistance separates the streams' seeds in the seeded ordering. It is as NVIDIA's host generator is seen to have it.
	seedDistance = 3133713
)

// newStreams returns the generators that take turns, as they are once offset numbers have been drawn.
func newStreams(seed, offset uint64, separateSeeds bool) *[streamCount]xorwow {
	var all [streamCount]xorwow
	x := seeded(seed)
	x.skip(offset / streamCount)
	for i := range uint64(streamCount) {
		if all[i] = x; i < offset%streamCount {
			all[i].draw()
		}
		if separateSeeds {
			x = seeded(seed + (i+1)*seedDistance)
			x.skip(offset / streamCount)
		} else {
			x.register = jumps()[streamDistance].apply(x.register)
		}
	}
	return &all
}
