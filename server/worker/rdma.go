package worker

import (
	"errors"
	"fmt"
	"sync/atomic"

	"go.uber.org/zap"

	"rcuda/proto/abi/cu"
	"rcuda/proto/calls"
	"rcuda/proto/hello"
	"rcuda/proto/resume"
	"rcuda/proto/transport"
	"rcuda/proto/wire"
)

// acceptLimit outlasts any client's patience, so that it is the client that decides.
const acceptLimit = 3 * hello.Timeout

// fabric is a session's one chance to move from TCP to RDMA.
type fabric struct {
	asked    atomic.Bool
	accepted atomic.Pointer[chan acceptance] // from the invitation until the client's choice
	conn     atomic.Pointer[transport.RDMA]  // once the session has moved

	downloading atomic.Bool // a download may be using larger pieces
}

type acceptance struct {
	conn *transport.RDMA
	err  error
}

func (x *executor) listenRDMA(*calls.RcListenRDMAArgs) cu.CUresult {
	invitation, err := x.invite()
	if err != nil {
		x.Log.Info("the session stays on TCP", zap.String("transport", "tcp"), zap.String("reason", err.Error()))
		return x.answer(wire.RDMAOffer{Refusal: err.Error()}, 0)
	}
	return x.answer(wire.RDMAOffer{Invitation: invitation}, 0)
}

func (s *session) invite() (transport.Invitation, error) {
	switch {
	case s.ListenRDMA == nil:
		return transport.Invitation{}, errors.New("RDMA is turned off (--rdma)")
	case s.fabric.asked.Swap(true):
		return transport.Invitation{}, errors.New("the session has asked for RDMA before")
	}
	socket := resume.Carrier(s.Conn) // RDMA does not outlast it
	arrivedAt, _ := transport.Addresses(socket)
	listener, err := s.ListenRDMA(arrivedAt)
	if err != nil {
		return transport.Invitation{}, err
	}
	accepted := make(chan acceptance, 1)
	s.fabric.accepted.Store(&accepted)
	go func() {
		conn, err := listener.Accept(socket, acceptLimit)
		accepted <- acceptance{conn, err}
	}()
	return listener.Invitation, nil
}

// chooseTransport is queued, so no other executor can have begun to read the next call from TCP.
func (x *executor) chooseTransport(a *calls.RcChooseTransportArgs) cu.CUresult {
	accepted := x.fabric.accepted.Swap(nil)
	if accepted == nil || x.header.Kind != wire.Queued {
		x.end(errors.New("the client chose a transport out of turn"))
		return cu.CUDA_ERROR_INVALID_VALUE
	}
	if a.Rdma == 0 {
		x.Log.Warn("the session stays on TCP", zap.String("transport", "tcp"), zap.String("reason", "the client could not connect by RDMA"))
		go func() {
			if late := <-*accepted; late.err == nil {
				_ = late.conn.Close()
			}
		}()
		return 0
	}
	result := <-*accepted
	if result.err != nil {
		x.end(fmt.Errorf("accepting the client's RDMA connection: %w", result.err))
		return cu.CUDA_ERROR_UNKNOWN
	}
	conn := result.conn
	x.Log.Info("the session moved to RDMA", zap.String("transport", "rdma"), zap.String("device", conn.Device()), zap.Int("buffer_KiB", conn.BufferBytes()>>10))
	x.fabric.conn.Store(conn)
	x.sending.Lock()
	defer x.sending.Unlock()
	x.out, x.reader = conn, wire.NewCountingReader(conn, x.countReceived)
	return 0
}

// hungUp reports whether the client has gone.
func (s *session) hungUp() bool {
	conn := s.fabric.conn.Load()
	return conn != nil && conn.Hungup() || s.Conn.Hungup()
}

// closeRDMA comes before the TCP connection closes, which tells the client that nothing more will arrive.
func (s *session) closeRDMA() {
	if conn := s.fabric.conn.Load(); conn != nil {
		_ = conn.Close()
		s.Log.Info("RDMA totals", zap.Any("rdma", conn.TakeCounters()))
	}
}

// unpin comes before the driver frees the blocks with their context.
func (s *staging) unpin(x *executor) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, data := range s.pinned {
		x.fabric.conn.Load().Unpin(data)
	}
	s.pinned = nil
}
