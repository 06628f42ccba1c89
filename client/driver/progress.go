package driver

import (
	"sync"
	"sync/atomic"
	"time"
)

// progress is what the client knows of a server's unfinished work that may touch this process: by writing shared memory,
// or by running a graph's host functions, or by waiting for a value.
type progress struct {
	clock atomic.Uint64 // advances after each such piece of work, and each stream-ordered free
	busy  atomic.Bool

	collecting atomic.Bool // see collectLater

	// These two are about all work (idle.go).
	waits    atomic.Uint64 // the present epoch
	unplaced epoch         // of the latest call that may have put work in any stream

	mu         sync.Mutex
	streams    map[*stream]uint64  // the clock after their last work
	destroyed  map[*context]uint64 // likewise, for all of a context's streams that are gone
	hooked     bool                // some of it is counted as a host function that is waiting
	refreshing bool
}

// working notes that work that could reach shared memory has just been put in the stream.
func (s *stream) working() {
	if sv := s.context.device.server; sv.twins.count.Load() > 0 && !s.capturing() {
		sv.markBusy(s, false)
	}
}

func (sv *server) markBusy(s *stream, hooked bool) {
	p := &sv.progress
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.streams == nil {
		p.streams, p.destroyed = map[*stream]uint64{}, map[*context]uint64{}
	}
	if p.streams[s] = p.clock.Add(1); !p.busy.Swap(true) {
		sv.undelivered.Add(1)
	}
	if hooked && !p.hooked {
		p.hooked = true
		sv.expect(&hook{}, 1, background)
	}
	if !p.refreshing && sv.twins.count.Load() > 0 {
		p.refreshing = true
		go sv.refreshWhileBusy()
	}
}

// clean keeps a program that only ever waits for events from piling up its old streams.
func (s *stream) clean() {
	p := &s.context.device.server.progress
	p.mu.Lock()
	defer p.mu.Unlock()
	if last, busy := p.streams[s]; busy {
		delete(p.streams, s)
		p.destroyed[s.context] = max(p.destroyed[s.context], last)
	}
}

// covers reports whether waiting for s, or for all of c if s is nil, has waited for other.
func covers(c *context, s, other *stream) bool {
	return other == s || s == nil && (other.context == c || other.context.home() == c)
}

// completed notes that the work put in s, or in all of c, up to the given clock is done.
func (t *Thread) completed(c *context, s *stream, clock uint64) {
	if c == nil {
		return
	}
	sv := c.device.server
	if p := &sv.progress; p.busy.Load() {
		p.mu.Lock()
		for other, last := range p.streams {
			if last <= clock && covers(c, s, other) {
				delete(p.streams, other)
			}
		}
		for other, last := range p.destroyed {
			if last <= clock && covers(c, s, &stream{context: other}) {
				delete(p.destroyed, other)
			}
		}
		if len(p.streams)+len(p.destroyed) == 0 && p.busy.Swap(false) {
			if sv.undelivered.Add(-1); p.hooked {
				p.hooked = false
				sv.expect(&hook{}, -1, nil)
			}
		}
		p.mu.Unlock()
	}
	t.poolsCompleted(c, s, clock)
}

const (
	refreshPause = 20 * time.Millisecond
	// refreshShare bounds the time spent refreshing to one part in this many.
	refreshShare = 20
)

// refreshWhileBusy keeps shared memory in step between the program's own waits, so that a host and a kernel that signal
// each other through a flag both get there in the end.
func (sv *server) refreshWhileBusy() {
	t, p := newThread(), &sv.progress
	for pause := refreshPause; ; {
		time.Sleep(pause)
		p.mu.Lock()
		p.refreshing = p.busy.Load() && sv.twins.count.Load() > 0 && !sv.link.Lost()
		goOn := p.refreshing
		p.mu.Unlock()
		if !goOn {
			return
		}
		start := time.Now()
		_ = t.on(sv).rcRefresh() // the program's own calls report failures
		// A program that never waits for its stream must not keep this at full rate for ever.
		pause = max(min(pause+pause/16, time.Second), refreshShare*time.Since(start))
	}
}

const collectPause = 100 * time.Millisecond

// collectLater asks for finished downloads if the program does not, since it may be watching the memory for them.
func (sv *server) collectLater() {
	if p := &sv.progress; !p.collecting.Load() && !p.collecting.Swap(true) {
		go func() {
			t := newThread()
			for sv.link.StayedQuiet(); ; {
				time.Sleep(collectPause)
				if sv.link.StayedQuiet() && sv.deferred.Load() > 0 {
					_ = t.on(sv).rcRefresh() // the program's own calls report failures
				}
				p.collecting.Store(false)
				if sv.deferred.Load() == 0 || sv.link.Lost() || p.collecting.Swap(true) {
					return
				}
			}
		}()
	}
}
