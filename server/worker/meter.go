package worker

import (
	"slices"
	"time"

	"rcuda/proto/abi/cu"
	"rcuda/server/shares/tally"
)

// The meter is a thread that ends turns when their work is done. For a session with no cap it only estimates device time,
// by looking now and then whether the streams that have had work are busy. It sleeps while the session is idle.

const sampleInterval = 100 * time.Millisecond

// rouseMeter is called with the pacer locked.
func (s *session) rouseMeter() {
	p := s.pacer
	if !p.metering {
		p.metering = true
		go s.meter()
	}
	select {
	case p.rouse <- struct{}{}:
	default:
	}
}

// sample has the meter look at a lane. The pacer is locked.
func (s *session) sample(l *lane) {
	if l.touched.Store(true); !l.watched {
		if l.watched, s.pacer.watched = true, append(s.pacer.watched, l); len(s.pacer.watched) == 1 {
			s.rouseMeter()
		}
	}
}

func (s *session) meter() {
	p := s.pacer
	var x *executor // made at the first need, which a short program never has
	for next := time.Now().Add(sampleInterval); !s.over.Load(); {
		p.mu.Lock()
		now, holding, since := time.Now(), false, time.Time{}
		for i := range p.cards {
			if c := &p.cards[i]; c.holding {
				if holding = true; c.active.After(since) {
					since = c.active
				}
			}
		}
		due, watching := !now.Before(next), len(p.watched) > 0
		if x == nil && (holding || due) {
			x = s.newExecutor()
			x.Missing = nil
		}
		if holding {
			x.settleBatches()
		}
		var busy map[int]bool
		if due {
			busy, next = x.lookAtLanes(), now.Add(sampleInterval)
		}
		if x != nil {
			_ = x.bind(nil) // so that no context is destroyed under this thread
		}
		p.mu.Unlock()
		for card, isBusy := range busy {
			m := tally.Message{Op: tally.Spend, Card: card}
			if isBusy {
				m.Time = sampleInterval
			}
			p.cards[card].capped.Store(s.Share.Ask(m).Capped)
		}
		switch {
		case holding:
			doze(now.Sub(since))
		case watching:
			select {
			case <-p.rouse:
			case <-time.After(time.Until(next)):
			}
		default:
			<-p.rouse
			next = time.Now().Add(sampleInterval)
		}
	}
}

// lookAtLanes returns the cards that have had work, and whether each is busy. The pacer is locked.
func (x *executor) lookAtLanes() map[int]bool {
	p, busy := x.pacer, map[int]bool{}
	p.watched = slices.DeleteFunc(p.watched, func(l *lane) bool {
		if !l.watched {
			return true
		}
		// A query would spoil a capture.
		running := len(p.captures) == 0 && x.bind(l.context) == 0 && x.CuStreamQuery(l.stream) == cu.CUDA_ERROR_NOT_READY
		capped := p.cards[l.card].capped.Load()
		busy[l.card] = busy[l.card] || running && !capped
		l.watched = l.touched.Swap(false) && !capped || running && !capped
		return !l.watched
	})
	return busy
}
