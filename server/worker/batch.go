package worker

import (
	"cmp"
	"slices"
	"time"

	"rcuda/proto/abi/cu"
	"rcuda/server/shares/tally"
)

// batch is consecutive work in one stream, between two events. It ends as soon as anything else comes, or nothing does, so
// it holds no wait for another stream, a host function or the client.
type batch struct {
	lane           *lane
	clock          *clock
	start, end     cu.CUevent
	launches, room int
	began          time.Time
	ended          bool
}

const (
	// A lane's window is as many launches as take this long, by the last batch. A batch is half of it.
	horizon     = 4 * time.Millisecond
	firstWindow = 2
	maxWindow   = 1024
	// linger is how long a turn waits for more work, so that a program which waits for each step need not ask for each.
	linger = time.Millisecond
)

// clock puts the batches of one context on one line of time, so that those which overlap are charged once.
type clock struct {
	stopped bool
	spare   []cu.CUevent
	batches int

	origin   cu.CUevent // 0 while there are no batches
	originAt time.Duration
	charged  []stretch // in order
}

type stretch struct{ from, to time.Duration }

// keptStretches bounds what is remembered for a batch that runs beside many short ones. Past it, that one is charged for them too.
const keptStretches = 4096

// cover adds a stretch, and returns how much of it is new.
func (k *clock) cover(s stretch) (fresh time.Duration) {
	first, _ := slices.BinarySearchFunc(k.charged, s.from, func(c stretch, from time.Duration) int { return cmp.Compare(c.to, from) })
	last := first
	for ; last < len(k.charged) && k.charged[last].from <= s.to; last++ {
		c := k.charged[last]
		s, fresh = stretch{min(s.from, c.from), max(s.to, c.to)}, fresh-(c.to-c.from)
	}
	k.charged = slices.Replace(k.charged, first, last, s)
	k.charged = k.charged[max(len(k.charged)-keptStretches, 0):]
	return fresh + s.to - s.from
}

// record makes an event happen in a stream of the current context. It returns 0 if that fails.
func (x *executor) record(k *clock, stream cu.CUstream) (event cu.CUevent) {
	if n := len(k.spare); n > 0 {
		event, k.spare = k.spare[n-1], k.spare[:n-1]
	} else if x.CuEventCreate(&event, 0) != 0 {
		return 0
	}
	if x.CuEventRecord(event, stream) != 0 {
		k.release(event)
		return 0
	}
	return event
}

func (k *clock) release(event cu.CUevent) {
	if event != 0 {
		k.spare = append(k.spare, event)
	}
}

// beginBatch may leave any context current. The pacer is locked.
func (x *executor) beginBatch(l *lane) {
	p, c := x.pacer, &x.pacer.cards[l.card]
	k := p.clocks[l.context]
	if k == nil {
		k = new(clock)
		p.clocks[l.context] = k
	}
	b := &batch{lane: l, clock: k, launches: 1, room: min(l.window-l.launches, (l.window+1)/2), began: time.Now()}
	if x.bind(l.context) == 0 {
		b.start = x.record(k, l.stream)
	}
	if c.batches == 0 {
		c.progress = b.began
	}
	c.batches, k.batches = c.batches+1, k.batches+1
	x.batch, l.batches, p.busy[l] = b, append(l.batches, b), struct{}{}
}

// endBatch ends the executor's batch, if it has one.
func (x *executor) endBatch() {
	b := x.batch
	if b == nil {
		return
	}
	p, l, bound := x.pacer, b.lane, x.bound
	p.mu.Lock()
	defer p.mu.Unlock()
	// During a blocking call, another thread may have destroyed the stream or begun a capture in it.
	if !b.clock.stopped && p.lanes[l.streamKey] == l && x.bind(l.context) == 0 && (len(p.captures) == 0 || !x.isCapturing(l.stream)) {
		b.end = x.record(b.clock, l.stream)
	}
	x.batch, b.ended = nil, true
	l.launches += b.launches
	_ = x.bind(bound) // it was current a moment ago
}

// settleBatches charges for the batches that have finished, and ends the turns that are over. It may leave any context
// current. The pacer is locked.
func (x *executor) settleBatches() {
	p := x.pacer
	for l := range p.busy {
		for len(l.batches) > 0 && x.settleBatch(l.batches[0]) {
			l.batches = l.batches[1:]
		}
		if len(l.batches) == 0 {
			delete(p.busy, l)
		}
	}
	now := time.Now()
	for i := range p.cards {
		if c := &p.cards[i]; c.holding && c.batches == 0 && (!now.Before(c.until) || now.Sub(c.active) > linger) {
			x.Share.Tell(tally.Message{Op: tally.EndTurn, Card: i, Time: c.used})
			c.holding, c.used, c.stalls, c.passes = false, 0, 0, 0
		}
	}
}

// settleBatch reports whether the batch has finished.
func (x *executor) settleBatch(b *batch) bool {
	l, k, c := b.lane, b.clock, &x.pacer.cards[b.lane.card]
	if !b.ended {
		return false
	}
	result := cu.CUDA_ERROR_INVALID_HANDLE
	if !k.stopped && b.start != 0 && b.end != 0 {
		if result = x.bind(l.context); result == 0 {
			result = x.CuEventQuery(b.end)
		}
	}
	if result == cu.CUDA_ERROR_NOT_READY {
		return false
	}
	// Work that cannot be timed is charged for all the time that it may have had.
	now := time.Now()
	length := now.Sub(b.began)
	charge := length
	if result == 0 {
		length, charge = x.time(b)
	}
	k.release(b.start)
	k.release(b.end)
	if k.batches--; k.batches == 0 {
		k.release(k.origin)
		k.origin, k.originAt, k.charged = 0, 0, k.charged[:0]
	}
	each := max(length/time.Duration(b.launches), 1)
	l.launches -= b.launches
	if l.window = min(max(int(horizon/each), firstWindow), 2*l.window, maxWindow); each > 2*horizon {
		l.window = 1
	}
	c.batches, c.used, c.slowest, c.active, c.progress = c.batches-1, c.used+charge, max(c.slowest, each), now, now
	return true
}

// time returns a finished batch's length, and the part of it that has not been charged for yet.
func (x *executor) time(b *batch) (length, fresh time.Duration) {
	between := func(from, to cu.CUevent) time.Duration {
		var milliseconds float32
		if x.CuEventElapsedTime(&milliseconds, from, to) != 0 {
			return 0
		}
		return time.Duration(float64(milliseconds) * float64(time.Millisecond))
	}
	k, at := b.clock, time.Duration(0)
	if length = max(between(b.start, b.end), 0); k.origin != 0 {
		at = k.originAt + between(k.origin, b.start)
	}
	// The origin moves along, since the driver gives times as floats.
	k.release(k.origin)
	k.origin, k.originAt, b.start = b.start, at, 0
	return length, k.cover(stretch{at, at + length})
}

// stopClock settles with a context whose streams and events are about to go.
func (x *executor) stopClock(context *object) {
	p := x.pacer
	p.mu.Lock()
	defer p.mu.Unlock()
	x.settleBatches()
	_ = x.bind(x.context) // it was current a moment ago
	if k := p.clocks[context]; k != nil {
		k.stopped = true
		delete(p.clocks, context)
	}
	for key, l := range p.lanes {
		if key.context == context {
			p.forget(l)
		}
	}
	for key := range p.captures {
		if key.context == context {
			delete(p.captures, key)
		}
	}
}
