// Package transport carries an ordered stream of bytes between a client and its worker.
// It knows nothing of frames or calls.
package transport

import (
	"errors"
	"syscall"
)

// Conn is one end of a reliable, ordered byte stream. One reader and one sender may run at once.
type Conn interface {
	// Send writes all of bufs in order and keeps none of them. It allocates nothing, but Go puts the
	// argument list of an interface call on the heap: a hot caller passes a slice that it reuses.
	Send(bufs ...[]byte) error
	// Read waits for at least one byte. It returns io.EOF after the last byte of a peer that closed.
	Read(p []byte) (int, error)
	// Hungup reports whether either end has gone. It consumes nothing and is safe beside Read and Send.
	Hungup() bool
	// Close ends the stream and unblocks Read and Send. Further calls do nothing.
	Close() error
	// Name describes the peer, for messages.
	Name() string
}

var (
	// ErrClosed is returned by Read and Send once this end has been closed.
	ErrClosed = errors.New("connection closed")
	// ErrFault matches the error of a Read or Send whose buffer is not accessible memory.
	ErrFault error = syscall.EFAULT
)

// FaultError reports an inaccessible buffer. The stream stays usable: a Read has consumed nothing,
// and a Send has written its first Sent bytes.
type FaultError struct{ Sent int }

func (*FaultError) Error() string { return "buffer is not accessible memory" }
func (*FaultError) Unwrap() error { return ErrFault }

// Descriptor returns the file descriptor under c, or -1 if it has none.
// A forked child closes its copy with close(2), since Close would end the parent's stream too.
func Descriptor(c Conn) int {
	switch t := c.(type) {
	case *tcp:
		return t.fd
	case *TLS:
		return Descriptor(t.Conn)
	}
	return -1
}
