package driver

import (
	"cmp"
	"iter"
	"sync/atomic"

	"rcuda/proto/abi"
	"rcuda/proto/wire"
)

// This file looks for the addresses of page-locked memory in what goes to a device, as a sign that kernels will use it.

// noticedBytes is the largest upload that is searched for addresses.
const noticedBytes = 64 << 10

// The bounds of all memory that has been registered spare most words a look-up.
var lowestRegistered, highestRegistered atomic.Uint64

func noteRegistered(r *region) {
	shared.Lock()
	defer shared.Unlock()
	highestRegistered.Store(max(highestRegistered.Load(), r.end()))
	lowestRegistered.Store(min(cmp.Or(lowestRegistered.Load(), r.start), r.start))
}

// pageLockedIn yields the offsets of the aligned words of data that point into page-locked memory, and that memory.
func pageLockedIn(data []byte) iter.Seq2[int, *region] {
	return func(yield func(int, *region) bool) {
		low := lowestRegistered.Load()
		span := highestRegistered.Load() - low
		for rest := data; len(rest) >= 8; rest = rest[8:] {
			word := wire.Order.Uint64(rest)
			if word-firstHostAddress < hostAddressBytes || word-low < span {
				if r := regionAt(word); r != nil && r.kind >= pinned && !yield(len(data)-len(rest), r) {
					return
				}
			}
		}
	}
}

// notice shares the page-locked memory that data points into.
func notice(data []byte) {
	for _, r := range pageLockedIn(data) {
		r.shared()
	}
}

// notice is for a launch's parameters, which lie packed in data and came from the addresses in params.
//
// Frameworks pass large structs that are only partly filled in, and the rest is whatever the stack last held: often the
// address of a buffer that has just been copied. Sharing a data loader's buffers would slow every later launch, so an
// address counts as left over if a copy has used its memory and it stands among addresses of the stack itself.
func (f *function) notice(data []byte, params *uintptr) {
	for offset, r := range pageLockedIn(data) {
		if r.isShared() || params != nil && r.copied.Load() && f.holdsLeftovers(data, params, uint32(offset)) {
			continue
		}
		r.shared()
	}
}

// holdsLeftovers reports whether the parameter at an offset has several pointers to the memory around where it lay.
func (f *function) holdsLeftovers(data []byte, params *uintptr, offset uint32) bool {
	const near, several = 1 << 20, 2
	for i, p := range f.params {
		if offset-p.Offset >= p.Size {
			continue
		}
		origin, found := uint64(abi.Slice(params, len(f.params))[i]), 0
		for at := (p.Offset + 7) &^ 7; at+8 <= p.Offset+p.Size; at += 8 {
			if word := wire.Order.Uint64(data[at:]); word-origin+near < 2*near && regionAt(word) == nil {
				found++
			}
		}
		return found >= several
	}
	return false
}
