package worker

import (
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"rcuda/proto/abi/cu"
	"rcuda/proto/calls"
	"rcuda/proto/codec"
	"rcuda/proto/handle"
	"rcuda/proto/libcall"
	"rcuda/server/shares/tally"
)

// pacer keeps a session within its compute cap. Work enters a card only during a turn that the supervisor has granted, in
// batches between two events (batch.go), and the turn ends with the time that they took (meter.go).
type pacer struct {
	mu       sync.Mutex
	cards    []pacedCard
	lanes    map[streamKey]*lane
	clocks   map[*object]*clock // by context
	captures map[streamKey]bool // where they began
	busy     map[*lane]struct{} // with batches
	watched  []*lane            // whose time is sampled
	metering bool               // the meter's thread has been started
	rouse    chan struct{}
}

type pacedCard struct {
	capped atomic.Bool

	asking, holding bool
	until           time.Time // when the turn stops taking work
	active          time.Time // when it last had any
	batches         int       // that are not settled
	used            time.Duration

	// When work makes no progress, more is let through.
	progress time.Time
	slowest  time.Duration // of the launches so far
	stalls   int
	passes   int
}

// lane is a stream that gets work.
type lane struct {
	streamKey
	card    int
	batches []*batch
	// No more than window launches are unfinished, so that a turn ends on time.
	launches, window int
	// For sampling.
	touched atomic.Bool
	watched bool
}

func newPacer(grant tally.Grant) *pacer {
	p := &pacer{
		cards: make([]pacedCard, len(grant.Cards)), lanes: map[streamKey]*lane{}, clocks: map[*object]*clock{},
		captures: map[streamKey]bool{}, busy: map[*lane]struct{}{}, rouse: make(chan struct{}, 1),
	}
	for i, card := range grant.Cards {
		p.cards[i].capped.Store(card.Capped)
	}
	return p
}

// computes marks the calls that keep a card's processors busy. Copies to and from the host have engines of their own.
var computes = func() (is [calls.Count]bool) {
	for _, c := range []*codec.Call{
		calls.RcLaunch, calls.CuGraphLaunch, calls.CuMemBatchDecompressAsync,
		calls.CuMemcpyAsync, calls.CuMemcpyDtoDAsync_v2, calls.CuMemcpyPeerAsync, calls.CuMemcpy3DAsync_v2, calls.CuMemcpy3DPeerAsync,
		calls.CuMemsetD8Async, calls.CuMemsetD16Async, calls.CuMemsetD32Async,
		calls.CuMemsetD2D8Async, calls.CuMemsetD2D16Async, calls.CuMemsetD2D32Async,
	} {
		is[c.Number] = true
	}
	return is
}()

// pace comes before every call but a Launch frame. Whatever is not work ends the batch, so that waits are never in one.
func (x *executor) pace(call *codec.Call) cu.CUresult {
	stream := x.argument(handle.Stream)
	switch {
	case call.Library:
		if f := calls.InLibrary(call.Number); f.Work {
			x.admit(x.libraryStream(f))
		} else if !f.Queued || f.Waits || len(x.decoder.Created)+len(x.decoder.Gone) > 0 {
			x.endBatch()
		}
		return 0
	case computes[call.Number]:
		x.admit(stream)
		return 0
	}
	x.endBatch()
	p := x.pacer
	switch call {
	case calls.RcLaunchTogether:
		for i := range p.cards {
			if p.cards[i].capped.Load() {
				x.tell("cuLaunchCooperativeKernelMultiDevice is not supported under a compute cap")
				return cu.CUDA_ERROR_NOT_SUPPORTED
			}
		}
	case calls.CuStreamBeginCapture_v2, calls.CuStreamBeginCaptureToGraph:
		p.mu.Lock()
		defer p.mu.Unlock()
		p.captures[x.keyOf(stream)] = true
	case calls.CuStreamDestroy_v2:
		p.mu.Lock()
		defer p.mu.Unlock()
		p.forget(p.lanes[x.keyOf(stream)])
	case calls.RcCloseContext, calls.RcCloseGreen:
		x.stopClock(x.argument(handle.Context))
	case calls.CuGreenCtxDestroy: // its streams end with it
		p.mu.Lock()
		defer p.mu.Unlock()
		for _, l := range p.lanes {
			p.forget(l)
		}
	}
	return 0
}

func init() {
	account(calls.CuStreamEndCapture, func(x *executor, a *calls.CuStreamEndCaptureArgs, call driverCall) cu.CUresult {
		result := call()
		if !x.isCapturing(a.HStream) {
			x.pacer.mu.Lock()
			defer x.pacer.mu.Unlock()
			delete(x.pacer.captures, x.keyOf(x.argument(handle.Stream)))
		}
		return result
	})
}

// isCapturing is also true of the legacy stream while a capture bars it.
func (x *executor) isCapturing(stream cu.CUstream) bool {
	var status cu.CUstreamCaptureStatus
	return x.CuStreamIsCapturing(stream, &status) != 0 || status != cu.CU_STREAM_CAPTURE_STATUS_NONE
}

// contextOfStream is the context that a stream was made in, whatever a client says is current. A nil stream is the default one.
func (x *executor) contextOfStream(stream *object) *object {
	if stream == nil || stream.context == nil {
		return x.context
	}
	return stream.context
}

func (x *executor) keyOf(stream *object) streamKey {
	if stream == nil {
		return streamKey{x.context, cu.CU_STREAM_LEGACY}
	}
	return streamKey{x.contextOfStream(stream), cu.CUstream(stream.real)}
}

// followStream notes the stream that a library's handle is given. The one that a client names with each call is only its word.
func (x *executor) followStream(f *libcall.Function) {
	if len(x.given) > 0 && x.given[0].id.Kind() != handle.Stream && takesStream(f) {
		x.given[0].stream.Store(x.argument(handle.Stream))
	}
}

func takesStream(f *libcall.Function) bool {
	for i := range f.Params {
		if f.Params[i].Class == libcall.Stream {
			return true
		}
	}
	return false
}

func (x *executor) libraryStream(f *libcall.Function) *object {
	if takesStream(f) {
		return x.argument(handle.Stream)
	}
	for _, o := range x.given {
		if stream := o.stream.Load(); stream != nil {
			live, _ := x.objects.Get(handle.Stream, stream.id)
			return live
		}
	}
	return nil
}

// admit returns when one more piece of work may enter a stream.
func (x *executor) admit(stream *object) {
	p, key := x.pacer, x.keyOf(stream)
	if p == nil {
		return
	}
	if l := x.lane; l != nil && l.streamKey == key {
		if b := x.batch; b != nil && b.launches < b.room {
			b.launches++
			return
		}
		if x.batch == nil && l.touched.Load() && !p.cards[l.card].capped.Load() {
			return
		}
	}
	x.endBatch()
	card, ok := x.cardOf(key.context)
	if !ok {
		return // the driver refuses it
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	l := p.lanes[key]
	if l == nil {
		l = &lane{streamKey: key, card: card, window: firstWindow}
		p.lanes[key] = l
	}
	if x.lane = l; !p.cards[card].capped.Load() {
		x.sample(l)
	} else if len(p.captures) == 0 || !x.isCapturing(key.stream) {
		x.awaitTurn(l)
		x.beginBatch(l)
		_ = x.bind(x.context) // it was current a moment ago
	}
}

// forget drops the lane of a stream that is about to go. Its batches are still settled. The pacer is locked.
func (p *pacer) forget(l *lane) {
	if l != nil {
		l.watched = false
		l.touched.Store(false)
		delete(p.lanes, l.streamKey)
	}
}

const (
	// A kernel may be waiting for one that has yet to be launched. So when nothing has finished for this long, or for twice
	// the slowest launch, another is let through, and then ever more. Their time is charged like any other.
	stallTime       = 250 * time.Millisecond
	stallsPerDouble = 8
)

// awaitTurn waits until the session has the card and the lane has room. The pacer is locked, except while it waits.
func (x *executor) awaitTurn(l *lane) {
	p, c := x.pacer, &x.pacer.cards[l.card]
	for start := time.Now(); !x.over.Load(); {
		if c.holding && (len(l.batches) > 0 || !time.Now().Before(c.until)) {
			x.settleBatches()
		}
		now := time.Now()
		switch {
		case !c.holding && !c.asking:
			c.asking = true
			p.mu.Unlock()
			answer := x.Share.Ask(tally.Message{Op: tally.AskTurn, Card: l.card})
			p.mu.Lock()
			now = time.Now()
			c.asking, c.holding, c.until, c.active = false, true, now.Add(answer.Time), now
			c.capped.Store(answer.Capped)
			x.rouseMeter()
			return
		case c.holding && now.Before(c.until) && l.launches < l.window:
			return
		case c.holding && c.passes > 0:
			c.passes--
			return
		case c.holding && c.batches > 0 && now.Sub(c.progress) > max(stallTime, 2*c.slowest):
			c.progress, c.passes = now, 1<<min(c.stalls/stallsPerDouble, 20)
			c.stalls++
			continue
		}
		p.mu.Unlock()
		doze(now.Sub(start))
		p.mu.Lock()
	}
}

// doze sleeps for a small part of what has been waited already. Go's own timers are too coarse for that.
func doze(waited time.Duration) {
	length := unix.NsecToTimespec(int64(min(max(waited/64, 200*time.Microsecond), 5*time.Millisecond)))
	_ = unix.Nanosleep(&length, nil) // a signal only makes it shorter
}
