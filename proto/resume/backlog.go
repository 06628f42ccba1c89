package resume

import "slices"

const chunkBytes = 256 << 10

// backlog holds the bytes of a stream from acked to end, as copies or in their sender's memory.
// The peer may read a Send before it has returned, so acked can be ahead of end.
type backlog struct {
	acked, end uint64
	segments   []segment
	current    *chunk   // takes the next copy
	spare      []*chunk // the last was used last, and is the likeliest to be in a cache
}

type segment struct {
	data  []byte
	chunk *chunk // nil if data is lent
}

type chunk struct {
	data     []byte // as far as it is used
	segments int
}

// keepAll adds what has just been sent.
func (b *backlog) keepAll(bufs [][]byte, lendLast bool) {
	for i, data := range bufs {
		known := min(b.acked-min(b.acked, b.end), uint64(len(data)))
		b.end += uint64(len(data))
		if data = data[known:]; lendLast && i == len(bufs)-1 && len(data) >= MinLent {
			b.segments = append(b.segments, segment{data: data})
		} else {
			b.copyIn(data)
		}
	}
}

func (b *backlog) copyIn(data []byte) {
	for len(data) > 0 {
		if b.current == nil || len(b.current.data) == chunkBytes {
			b.current = b.takeChunk()
		}
		k, n := b.current, min(len(data), chunkBytes-len(b.current.data))
		k.data, data = append(k.data, data[:n]...), data[n:]
		if last := len(b.segments) - 1; last >= 0 && b.segments[last].endsAt(&k.data[len(k.data)-n]) && b.segments[last].chunk == k {
			b.segments[last].data = b.segments[last].data[:len(b.segments[last].data)+n]
		} else {
			k.segments++
			b.segments = append(b.segments, segment{k.data[len(k.data)-n:], k})
		}
	}
}

func (s *segment) endsAt(next *byte) bool {
	return len(s.data) < cap(s.data) && &s.data[:len(s.data)+1][len(s.data)] == next
}

func (b *backlog) takeChunk() *chunk {
	last := len(b.spare) - 1
	if last < 0 {
		return &chunk{data: make([]byte, 0, chunkBytes)}
	}
	k := b.spare[last]
	b.spare = slices.Delete(b.spare, last, last+1)
	return k
}

// release drops the bytes before an offset.
func (b *backlog) release(offset uint64) {
	count, whole := offset-b.acked, 0
	for b.acked = offset; whole < len(b.segments); whole++ {
		s := &b.segments[whole]
		if count < uint64(len(s.data)) {
			s.data = s.data[count:]
			break
		}
		count -= uint64(len(s.data))
		if k := s.chunk; k != nil {
			if k.segments--; k.segments == 0 {
				if k.data = k.data[:0]; k != b.current {
					b.spare = append(b.spare, k)
				}
			}
		}
	}
	b.segments = slices.Delete(b.segments, 0, whole)
}

// reclaim replaces lent memory with copies.
func (b *backlog) reclaim() {
	first := slices.IndexFunc(b.segments, func(s segment) bool { return s.chunk == nil })
	if first < 0 {
		return
	}
	rest := slices.Clone(b.segments[first:])
	b.segments = slices.Delete(b.segments, first, len(b.segments))
	for _, s := range rest {
		if s.chunk == nil {
			b.copyIn(s.data)
		} else {
			b.segments = append(b.segments, s)
		}
	}
}

// appendFrom appends at most limit bytes from an offset that is not before acked.
func (b *backlog) appendFrom(dst []byte, offset uint64, limit int) []byte {
	skip := offset - b.acked
	for _, s := range b.segments {
		data := s.data[min(skip, uint64(len(s.data))):]
		skip -= uint64(len(s.data) - len(data))
		n := min(len(data), limit)
		if dst, limit = append(dst, data[:n]...), limit-n; limit == 0 {
			break
		}
	}
	return dst
}
