package worker

import (
	"sync/atomic"
	"time"

	"rcuda/server/shares/tally"
)

// trafficDelay is how soon the supervisor hears of traffic. An idle session sets no timer.
const trafficDelay = time.Second

// traffic is the bytes of frames that the supervisor has not been told of.
type traffic struct {
	received, sent atomic.Int64
	due            atomic.Bool
}

func (s *session) countReceived(bytes int) { s.countTraffic(&s.traffic.received, bytes) }
func (s *session) countSent(bytes int)     { s.countTraffic(&s.traffic.sent, bytes) }

func (s *session) countTraffic(total *atomic.Int64, bytes int) {
	if total.Add(int64(bytes)); s.Share != nil && !s.traffic.due.Load() && !s.traffic.due.Swap(true) {
		time.AfterFunc(trafficDelay, s.reportTraffic)
	}
}

// reportTraffic waits for the supervisor, so that the last report is in before the worker exits.
func (s *session) reportTraffic() {
	s.traffic.due.Store(false)
	s.Share.Tell(tally.Message{Op: tally.Received, Bytes: s.traffic.received.Swap(0)})
	s.Share.Ask(tally.Message{Op: tally.Sent, Bytes: s.traffic.sent.Swap(0)})
}
