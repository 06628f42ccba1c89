// Package loopback joins a client's link to a worker inside one test process, with a driver of the test's choosing.
package loopback

import (
	"net"
	"sync"
	"testing"
	"time"

	"github.com/ebitengine/purego"
	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"rcuda/proto/transport"
	"rcuda/server/native"
	"rcuda/server/worker"
)

// patience bounds each wait for something that should happen at once.
const patience = 30 * time.Second

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Background runs f on a goroutine of its own.
func Background[T any](f func() T) <-chan T {
	done := make(chan T, 1)
	go func() { done <- f() }()
	return done
}

// Await receives from c, and ends the test if nothing comes.
func Await[T any](t testing.TB, what string, c <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-c:
	case <-time.After(patience):
		t.Fatalf("still waiting for %s after %v", what, patience)
	}
	return value
}

// Adopt turns an accepted connection into a transport.
func Adopt(conn *net.TCPConn) (transport.Conn, error) {
	defer conn.Close()
	file, err := conn.File()
	if err != nil {
		return nil, err
	}
	defer file.Close()
	fd, err := unix.Dup(int(file.Fd()))
	if err != nil {
		return nil, err
	}
	return transport.FromDescriptor(fd)
}

// Listen opens a free port on the loopback address.
func Listen() (*net.TCPListener, error) {
	return net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
}

// TCP returns the two ends of a TCP connection.
func TCP(t testing.TB) (client, server transport.Conn) {
	t.Helper()
	listener, err := Listen()
	Must(t, err)
	defer listener.Close()
	client, err = transport.Dial(listener.Addr().String(), patience)
	Must(t, err)
	accepted, err := listener.AcceptTCP()
	Must(t, err)
	server, err = Adopt(accepted)
	Must(t, err)
	return client, server
}

// EachTransport runs f once with a connection of each kind.
func EachTransport(t *testing.T, f func(t *testing.T, client, server transport.Conn)) {
	for name, connect := range map[string]func(testing.TB) (transport.Conn, transport.Conn){
		"tcp": TCP, "pair": func(testing.TB) (transport.Conn, transport.Conn) { return transport.Pair() },
	} {
		t.Run(name, func(t *testing.T) {
			client, server := connect(t)
			defer server.Close()
			defer client.Close()
			f(t, client, server)
		})
	}
}

// Serve starts a worker that passes any address to a mock. Its result comes on the channel.
func Serve(driver *native.Library, conn transport.Conn, attached <-chan transport.Conn) <-chan error {
	return serve(worker.Config{Driver: driver, Conn: conn, Attached: attached, Unguarded: true})
}

// ServeGuarded starts a worker that checks addresses and clears memory, as a server's does.
func ServeGuarded(driver *native.Library, conn transport.Conn, attached <-chan transport.Conn) <-chan error {
	return serve(worker.Config{Driver: driver, Conn: conn, Attached: attached})
}

func serve(config worker.Config) <-chan error {
	config.Log, config.KeepOutput = zap.NewNop(), true
	return Background(func() error { return worker.Serve(config) })
}

// Succeed is a C function that does nothing and returns CUDA_SUCCESS.
var Succeed = sync.OnceValue(func() uintptr { return purego.NewCallback(func() uintptr { return 0 }) })

// Mock is a driver made of Go functions. One that is nil is missing, and one that is not listed is Succeed.
func Mock(functions map[string]any) *native.Library {
	return native.FromLookup(func(name string) uintptr {
		switch f, listed := functions[name]; {
		case !listed:
			return Succeed()
		case f != nil:
			return purego.NewCallback(f)
		}
		return 0
	})
}

// Inaccessible returns size bytes, of which only the first good ones can be read or written. good is a multiple of the
// page size.
func Inaccessible(t testing.TB, size, good int) []byte {
	t.Helper()
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	Must(t, err)
	t.Cleanup(func() { Must(t, unix.Munmap(memory)) })
	Must(t, unix.Mprotect(memory[good:], unix.PROT_NONE))
	return memory
}
