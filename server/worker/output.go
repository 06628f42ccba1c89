package worker

import (
	"io"
	"sync"
	"time"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"

	"rcuda/proto/wire"
)

// output holds what the driver prints, which is the program's device printf and assert, until the next reply. It uses
// files in memory, since a pipe would block the driver when full.
type output struct {
	fflush uintptr
	all    []uintptr // fflush's argument

	mu      sync.Mutex
	streams [2]capturedStream
	asked   time.Time
}

// capturedStream is descriptor 1 or 2.
type capturedStream struct {
	descriptor int
	sent       int64
	tail       []byte // a mapping of the page in which the next byte will land, or nil if the file does not reach it
}

const (
	tailBytes = 4096
	// Asking for a file's size takes a tenth of a fast round trip, so a reply that soon follows another only looks for new
	// bytes in the tail. That could miss nothing but NULs, which then come with a later reply.
	askInterval = 20 * time.Millisecond
)

func captureOutput() (*output, error) {
	fflush, err := purego.Dlsym(purego.RTLD_DEFAULT, "fflush")
	if err != nil {
		return nil, err
	}
	o := &output{fflush: fflush, all: []uintptr{0}}
	for i := range o.streams {
		fd, err := unix.MemfdCreate("output", unix.MFD_CLOEXEC)
		if err != nil {
			return nil, err
		}
		if _, err := unix.FcntlInt(uintptr(fd), unix.F_SETFL, unix.O_APPEND); err != nil {
			return nil, err
		}
		c := &o.streams[i]
		if c.descriptor, c.sent = i+1, 1; unix.Ftruncate(fd, c.sent) != nil {
			c.sent = 0
		}
		if err := unix.Dup3(fd, c.descriptor, 0); err != nil {
			return nil, err
		}
		_ = unix.Close(fd)
		c.mapTail()
	}
	return o, nil
}

func (o *output) drain(s *session) {
	if o == nil {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	_, _, _ = purego.SyscallN(o.fflush, o.all...)
	due := time.Since(o.asked) > askInterval
	if due {
		o.asked = time.Now()
	}
	for i := range o.streams {
		if c := &o.streams[i]; due || c.mayHaveGrown() {
			c.forward(s)
		}
	}
}

// glance is how many bytes of the tail are looked at.
const glance = 32

func (c *capturedStream) mayHaveGrown() bool {
	at := c.sent % tailBytes
	return c.tail == nil || at+glance > tailBytes || [glance]byte(c.tail[at:]) != [glance]byte{}
}

func (c *capturedStream) forward(s *session) {
	end, err := unix.Seek(c.descriptor, 0, io.SeekEnd)
	if err != nil || end == c.sent {
		return
	}
	for c.sent < end {
		text := make([]byte, min(end-c.sent, wire.Piece))
		n, err := unix.Pread(c.descriptor, text, c.sent)
		if err != nil || n == 0 {
			break
		}
		s.send(wire.Header{Kind: wire.Output, Extra: uint32(c.descriptor)}, text[:n])
		c.sent += int64(n)
		_ = unix.Fallocate(c.descriptor, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, c.sent) // only frees memory
	}
	c.mapTail()
}

func (c *capturedStream) mapTail() {
	if c.tail != nil {
		_ = unix.Munmap(c.tail)
	}
	if c.tail = nil; c.sent%tailBytes != 0 {
		c.tail, _ = unix.Mmap(c.descriptor, c.sent-c.sent%tailBytes, tailBytes, unix.PROT_READ, unix.MAP_SHARED) // without it, each reply asks
	}
}
