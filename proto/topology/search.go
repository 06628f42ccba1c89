package topology

import (
	"math/bits"
	"slices"
	"sort"
)

const exactCards = 16

// paths finds every ring of k cards that uses only fast enough links. Its sets number the usable cards from 0, without gaps.
type paths struct {
	*Layout
	cards []int
	k     int
	near  [exactCards]uint16
	ends  []uint16 // for each set: where a path can end that starts at its lowest card and visits the others once
	rings []uint16
}

// search shows the judge every set of k cards whose ring is as fast as any, and returns the ring of its favourite.
func (l *Layout) search(usable Set, k int, j *judge) []int {
	p := &paths{Layout: l, cards: usable.Cards(), k: k, ends: make([]uint16, 1<<usable.Len())}
	level := sort.Search(len(l.levels)-1, func(level int) bool { return p.find(level, 1) })
	p.find(level, len(p.ends))
	var best uint16
	for _, ring := range p.rings {
		var cards Set
		for rest := ring; rest != 0; rest &= rest - 1 {
			cards |= 1 << p.cards[bits.TrailingZeros16(rest)]
		}
		if j.consider(cards, level) {
			best = ring
		}
	}
	return p.order(best)
}

// find stops when it has enough rings, and reports whether there is any.
func (p *paths) find(level, enough int) bool {
	clear(p.ends)
	p.rings = p.rings[:0]
	for i, a := range p.cards {
		p.ends[1<<i], p.near[i] = 1<<i, 0
		for n, b := range p.cards {
			if a != b && p.level[a][b] <= level {
				p.near[i] |= 1 << n
			}
		}
	}
	for i, ends := range p.ends {
		if ends == 0 {
			continue
		}
		set := uint16(i)
		if bits.OnesCount16(set) == p.k {
			if ends&p.near[bits.TrailingZeros16(set)] != 0 {
				if p.rings = append(p.rings, set); len(p.rings) == enough {
					break
				}
			}
			continue
		}
		var next uint16
		for ; ends != 0; ends &= ends - 1 {
			next |= p.near[bits.TrailingZeros16(ends)]
		}
		for next &^= set | (set - 1); next != 0; next &= next - 1 { // only new cards above the lowest
			p.ends[set|next&-next] |= next & -next
		}
	}
	return len(p.rings) > 0
}

// order follows a ring's path backwards.
func (p *paths) order(set uint16) (ring []int) {
	for at := bits.TrailingZeros16(set); set != 0; set &^= 1 << at {
		at = bits.Len16(p.ends[set]&p.near[at]) - 1
		ring = append(ring, p.cards[at])
	}
	slices.Reverse(ring)
	return ring
}
