package driver

import (
	"sync/atomic"

	"rcuda/proto/abi/cu"
	"rcuda/proto/calls"
	"rcuda/proto/codec"
	"rcuda/proto/handle"
)

// A wait needs the server's answer only if the program could learn something from it. It cannot when all the work ahead of
// it is known to be done, or is uploads, whose bytes have left already, and event records. Such a wait is queued: the server
// still makes it, so that later work in other streams comes after those uploads, but the program goes on.

// epoch is a time on a server's clock, which advances as each real wait begins. It only grows.
type epoch struct{ atomic.Uint64 }

func (e *epoch) raise(to uint64) {
	for old := e.Load(); old < to && !e.CompareAndSwap(old, to); old = e.Load() {
	}
}

// backlog has the epoch of the latest work, and the epoch up to which work is known to be done.
type backlog struct{ last, done epoch }

// nextWait is the epoch of work that has just been sent: the next wait to begin is the first that surely follows it.
func (p *progress) nextWait() uint64 { return p.waits.Load() + 1 }

func (s *stream) isLegacy() bool { return s == &s.context.legacy }

func (s *stream) doneUpTo() uint64 { return max(s.work.done.Load(), s.context.work.done.Load()) }

// isIdle reports whether a wait for the stream would tell the program nothing.
func (s *stream) isIdle() bool {
	c, sv := s.context, s.context.device.server
	if world.blocking || sv.undelivered.Load() > 0 || sv.captures.Load() > 0 {
		return false
	}
	last := max(s.work.last.Load(), sv.progress.unplaced.Load())
	if s.isLegacy() {
		last = max(last, c.work.last.Load())
	} else if s.meetsLegacy() && c.legacy.work.last.Load() > max(c.legacy.doneUpTo(), s.legacy.done.Load()) {
		return false
	}
	return last <= s.doneUpTo()
}

// noteWork follows a call that has been sent. One that it does not know may have put work in its stream, or in any stream
// if it names none, and may record the events that it names at any later time.
func (x *exchange) noteWork(call *codec.Call) {
	if call.Library && x.stream == nil {
		return // the call table says which of these are work
	}
	switch call {
	case calls.CuStreamSynchronize, calls.CuStreamQuery, calls.CuCtxSynchronize, calls.RcSettle, calls.RcDownload, calls.RcRefresh,
		calls.CuMemGetInfo_v2, calls.CuEventCreate, calls.CuEventDestroy_v2, calls.CuEventSynchronize, calls.CuEventQuery,
		calls.CuEventElapsedTime, calls.CuMemAddressReserve, calls.CuMemCreate, calls.CuMemMap, calls.CuMemSetAccess, calls.CuMemRelease:
		return
	case calls.RcUpload, calls.CuEventRecordWithFlags:
		if x.stream.isIdle() {
			return
		}
	case calls.CuStreamWaitEvent:
	default:
		for _, id := range x.used {
			if id.Kind() == handle.Event {
				eventOf(cu.CUevent(id)).unseen.Store(true)
			}
		}
	}
	if p := &x.server.progress; x.stream == nil {
		p.unplaced.raise(p.nextWait())
	} else {
		x.stream.noteWork()
	}
}

// noteWork follows work that has been sent to the stream.
func (s *stream) noteWork() {
	p := &s.context.device.server.progress
	if s.work.last.raise(p.nextWait()); s.meetsLegacy() && !s.isLegacy() {
		s.context.work.last.raise(p.nextWait())
	}
}
