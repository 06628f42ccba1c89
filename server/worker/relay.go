package worker

import (
	"io"
	"sync/atomic"
	"time"

	"rcuda/proto/monitor"
	"rcuda/proto/wire"
)

const (
	// maxExecutors bounds the blocking calls that can wait at once without holding up the queue.
	maxExecutors = 1024
	// The watchdog looks this often, and takes the queue from a call that then lasts another tick. Looking more often
	// costs a crowded machine much of its throughput.
	lookInterval = 32 * time.Millisecond
	tick         = time.Millisecond
	idleLooks    = 3
)

// relay passes the queue from an executor that waits to one that does not.
//
// A blocking call has not returned to its thread, so the calls behind it are from other threads and need not wait for
// it. Handing over costs a thread's wake-up, so it is done at once only if the client says that it has other threads.
// Otherwise a watchdog does it when it finds a call that lasts.
type relay struct {
	turn    atomic.Uint64 // a count of calls, above one of the states
	dozing  atomic.Bool   // the watchdog sleeps until it is roused
	rouse   chan struct{}
	standby chan struct{} // received by executors that have no call
	count   atomic.Int32
}

const (
	between = iota // calls
	inCall
	offered // the call needs the queue no longer
	states  = 4
)

func (s *session) startRelay() {
	s.relay.rouse, s.relay.standby = make(chan struct{}, 1), make(chan struct{})
	s.passQueue()
	go s.watch()
}

func (r *relay) begin(x *executor) {
	x.turn = r.turn.Add(states + inCall)
	r.wake()
}

func (r *relay) wake() {
	if r.dozing.Load() && r.dozing.Swap(false) {
		r.rouse <- struct{}{}
	}
}

// offer lets another executor take the queue, if the call is a blocking one.
func (r *relay) offer(x *executor) {
	if x.header.Kind != wire.Blocking {
		return
	}
	x.turn = r.turn.Add(offered - inCall)
	if x.header.Flags&wire.Concurrent != 0 {
		x.takeOver(x.turn)
	}
}

// finish reports whether x still has the queue.
func (r *relay) finish(x *executor) bool { return r.turn.CompareAndSwap(x.turn, x.turn-x.turn%states) }

func (s *session) takeOver(turn uint64) {
	if s.relay.count.Load() < maxExecutors && s.relay.turn.CompareAndSwap(turn, turn-offered) {
		s.passQueue()
	}
}

func (s *session) passQueue() {
	executors := s.relay.count.Add(1)
	select {
	case s.relay.standby <- struct{}{}:
	default:
		monitor.Allow(int(executors))
		go s.execute()
	}
}

func (s *session) execute() {
	for x := s.newExecutor(); ; <-s.relay.standby {
		if err := x.serveQueue(); err != nil {
			s.end(err)
			return
		}
		s.relay.count.Add(-1)
	}
}

func (s *session) watch() {
	r := &s.relay
	for last, same := uint64(0), 0; !s.over.Load(); {
		time.Sleep(lookInterval)
		turn := r.turn.Load()
		if turn%states == offered {
			time.Sleep(tick)
			s.takeOver(turn)
		}
		if same++; turn != last {
			last, same = turn, 0
			continue
		}
		switch state := turn % states; {
		case state == between && same >= idleLooks:
			r.dozing.Store(true)
			// If a call has begun meanwhile, whoever clears the flag decides whether a signal is on its way.
			if r.turn.Load() == turn && !s.over.Load() || !r.dozing.Swap(false) {
				<-r.rouse
			}
		case state != between && s.hungUp():
			// While the queue is stuck in a queued call, only a look at the socket shows that the client has gone.
			s.end(io.EOF)
			return
		}
	}
}
