// Package relay passes TCP connections from a loopback port to a target, as a link with a delay and a bandwidth limit
// would, and can cut them. It ends TCP at each side, so it shows no loss, slow start or small window.
package relay

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	maxConnections = 1024
	dialTimeout    = 10 * time.Second
)

// Relay is a running relay.
type Relay struct {
	listener  *net.TCPListener
	loop      *loop
	cancel    context.CancelFunc
	admitting sync.WaitGroup
}

// Start returns a relay to the HOST:PORT of target.
func Start(target string, shape Shape) (*Relay, error) {
	wake, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_SEMAPHORE)
	if err != nil {
		return nil, err
	}
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		unix.Close(wake)
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	r := &Relay{listener: listener, cancel: cancel, loop: &loop{wires: [2]wire{{Shape: shape}, {Shape: shape}}, wake: wake, orders: make(chan func())}}
	go r.loop.run()
	r.admitting.Go(func() {
		for ctx.Err() == nil {
			if client, err := listener.AcceptTCP(); err == nil {
				r.admitting.Go(func() { r.admit(ctx, client, target) })
			} else if !errors.Is(err, net.ErrClosed) { // out of descriptors, most likely
				time.Sleep(10 * time.Millisecond)
			}
		}
	})
	return r, nil
}

// Addr is the HOST:PORT to connect to in place of the target.
func (r *Relay) Addr() string { return r.listener.Addr().String() }

// Cut resets both ends of every connection, and loses what was in flight. New connections still work.
func (r *Relay) Cut() { r.loop.do(r.loop.cut) }

// Close cuts the connections and stops the relay, which must not be used again.
func (r *Relay) Close() {
	r.cancel()
	r.listener.Close()
	r.admitting.Wait()
	r.loop.do(r.loop.stop)
	unix.Close(r.loop.wake)
}

// admit hands a connection to the loop, or closes it.
func (r *Relay) admit(ctx context.Context, client *net.TCPConn, target string) {
	near, err := detach(client)
	if err != nil {
		return
	}
	far := -1
	conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", target)
	if err == nil {
		far, err = detach(conn.(*net.TCPConn))
	}
	r.loop.do(func() {
		if err == nil && len(r.loop.connections) < maxConnections {
			r.loop.add(near, far)
			return
		}
		unix.Close(near)
		unix.Close(far)
	})
}

// detach takes a socket out of Go's poller. It stays non-blocking, with TCP_NODELAY.
func detach(conn *net.TCPConn) (fd int, err error) {
	defer conn.Close()
	raw, err := conn.SyscallConn()
	if err != nil {
		return -1, err
	}
	if failed := raw.Control(func(old uintptr) { fd, err = unix.FcntlInt(old, unix.F_DUPFD_CLOEXEC, 0) }); failed != nil || err != nil {
		return -1, errors.Join(failed, err)
	}
	if addr, ok := conn.RemoteAddr().(*net.TCPAddr); ok && addr.IP.IsLoopback() {
		_ = unix.SetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno") // BBR would pace the bytes a second time
	}
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TIMESTAMPNS, 1) // without stamps, delays are a little longer
	return fd, nil
}
