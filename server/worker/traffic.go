package worker

import (
	"io"
	"sync/atomic"
	"time"

	"rcuda/server/shares/tally"
)

// trafficDelay is how long after a reply the supervisor hears of it. An idle session sets no timer.
const trafficDelay = time.Second

// traffic is the bytes of frames that the supervisor has not been told of.
type traffic struct {
	received, sent atomic.Int64
	due            atomic.Bool
}

type countingReader struct {
	io.Reader
	total *atomic.Int64
}

func (r countingReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	r.total.Add(int64(n))
	return n, err
}

func (s *session) counted(conn io.Reader) io.Reader { return countingReader{conn, &s.traffic.received} }

func (s *session) countSent(bytes int) {
	if s.traffic.sent.Add(int64(bytes)); !s.traffic.due.Load() && s.Share != nil {
		s.traffic.due.Store(true)
		time.AfterFunc(trafficDelay, s.reportTraffic)
	}
}

// reportTraffic waits for the supervisor, so that the last report is in before the worker exits.
func (s *session) reportTraffic() {
	s.traffic.due.Store(false)
	s.Share.Tell(tally.Message{Op: tally.Received, Bytes: s.traffic.received.Swap(0)})
	s.Share.Ask(tally.Message{Op: tally.Sent, Bytes: s.traffic.sent.Swap(0)})
}
