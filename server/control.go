package server

import (
	"context"
	"fmt"
	"net"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"

	"rcuda/proto/control"
	"rcuda/server/metrics"
)

const (
	maxControlMessage = 1 << 20
	maxControlStreams = 64
	maxControlIdle    = 5 * time.Minute
)

func (s *supervisor) serveControl(ctx context.Context) {
	server := grpc.NewServer(append(s.controlAccess(),
		grpc.ConnectionTimeout(s.Limits.Handshake),
		grpc.MaxRecvMsgSize(maxControlMessage),
		grpc.MaxHeaderListSize(maxControlMessage),
		grpc.MaxConcurrentStreams(maxControlStreams),
		grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionIdle: maxControlIdle}),
	)...)
	control.RegisterControlServer(server, controlService{supervisor: s})
	checks := health.NewServer()
	checks.SetServingStatus(control.Control_ServiceDesc.ServiceName, grpc_health_v1.HealthCheckResponse_SERVING)
	s.onDrain(ctx, checks.Shutdown)
	grpc_health_v1.RegisterHealthServer(server, checks)
	reflection.Register(server)
	context.AfterFunc(ctx, server.Stop)
	_ = server.Serve(s.grpc) // this listener fails only by being stopped
}

// controlListener feeds gRPC the connections that turned out to be its own.
type controlListener struct {
	addr     net.Addr
	slots    slots
	incoming chan net.Conn
	open     context.Context
	stop     context.CancelFunc
}

func newControlListener(addr net.Addr, limit int) *controlListener {
	l := &controlListener{addr: addr, slots: make(slots, limit), incoming: make(chan net.Conn)}
	l.open, l.stop = context.WithCancel(context.Background())
	return l
}

// routeControl passes a connection to gRPC. One that is not authenticated stays pending, and lasts no longer than a handshake.
func (s *supervisor) routeControl(conn *peer) {
	if conn.denied != nil {
		closed := make(chan struct{})
		defer time.AfterFunc(s.Limits.Handshake, func() { conn.Close() }).Stop()
		s.grpc.deliver(conn, func() { close(closed) })
		select {
		case <-closed:
		case <-s.grpc.open.Done():
		}
		return
	}
	if !s.grpc.slots.take() {
		s.refuse(conn, metrics.TooManyConnections.Mark(fmt.Errorf("the server is at its limit of %d gRPC connections", cap(s.grpc.slots))))
		conn.Close()
		return
	}
	_ = conn.SetDeadline(time.Time{})
	s.grpc.deliver(conn, s.grpc.slots.release)
}

// deliver takes over conn, and calls release when it is closed.
func (l *controlListener) deliver(conn *peer, release func()) {
	// gRPC's Stop would wait out a connection that stalls in its handshake.
	forget := context.AfterFunc(l.open, func() { conn.Close() })
	select {
	case l.incoming <- &controlConn{conn, conn, sync.OnceFunc(func() { forget(); release() })}:
	case <-l.open.Done():
	}
}

func (l *controlListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.incoming:
		return conn, nil
	case <-l.open.Done():
		return nil, net.ErrClosed
	}
}

func (l *controlListener) Addr() net.Addr { return l.addr }

func (l *controlListener) Close() error {
	l.stop()
	return nil
}

type controlConn struct {
	net.Conn // hides the socket, which gRPC must not read past TLS
	peer     *peer
	release  func()
}

func (c *controlConn) Close() error {
	c.release()
	return c.Conn.Close()
}
