package worker

import (
	"io"
	"testing"
	"time"

	"rcuda/proto/resume"
	"rcuda/proto/transport"
)

func TestStagingThatCannotGrowWaitsForWhatItHasLent(t *testing.T) {
	near, far := transport.Pair()
	go func() { _, _ = io.Copy(io.Discard, far) }()
	stream := resume.NewWorker(near, time.Hour).Queue()
	defer stream.Close()

	full := &block{data: make([]byte, blockBytes), used: blockBytes, live: 1}
	sent := piece{block: full, data: full.data[:resume.MinLent]}
	end, err := stream.Pledge(&[2][]byte{{0}, sent.data})
	if err != nil {
		t.Fatal(err)
	}
	s := &staging{blocks: maxBlocks, current: full, lent: []lentPiece{{sent, stream, end}}}
	time.AfterFunc(patience, func() { stream.Acknowledge(end) })
	if p, result := s.take(nil, 1); result != 0 || p.block != full || stream.Acknowledged() != end {
		t.Errorf("got %v with %d of %d bytes acknowledged", result, stream.Acknowledged(), end)
	}
}
