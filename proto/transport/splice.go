package transport

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	pipeBytes = 512 << 10
	// minInPlace is about where sparing a copy pays for two more system calls.
	minInPlace = 256 << 10
)

// splicer is a pipe through which pages reach a socket without being copied.
type splicer struct {
	ends     [2]int
	open     bool
	unusable bool // the kernel has refused, as it may for memory that a GPU's driver has mapped
}

// SendInPlace is Send, but the kernel may read body at any time until the peer has received it. body must be accessible.
func SendInPlace(conn Conn, head, body []byte) error {
	if c, ok := conn.(*tcp); ok && len(body) >= minInPlace && !c.splicer.unusable {
		var err error
		if head, body, err = c.splice(head, body); err != nil || len(body) == 0 {
			return err
		}
	}
	return conn.Send(head, body)
}

// splice returns what is still to be sent.
func (c *tcp) splice(head, body []byte) (_, _ []byte, err error) {
	c.inUse.RLock()
	defer c.inUse.RUnlock()
	p := &c.splicer
	if c.closed.Load() || !p.prepare() {
		return head, body, nil
	}
	// The head waits to share a packet with the body.
	sent, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, uintptr(c.fd), uintptr(unsafe.Pointer(unsafe.SliceData(head))), uintptr(len(head)),
		unix.MSG_NOSIGNAL|unix.MSG_DONTWAIT|unix.MSG_MORE, 0, 0)
	if errno != 0 {
		return head, body, nil
	}
	for head = head[sent:]; len(head) == 0 && len(body) > 0; {
		pages := unix.Iovec{Base: &body[0]}
		pages.SetLen(len(body))
		held, _, errno := unix.RawSyscall6(unix.SYS_VMSPLICE, uintptr(p.ends[1]), uintptr(unsafe.Pointer(&pages)), 1, unix.SPLICE_F_NONBLOCK, 0, 0)
		if p.unusable = errno != 0; p.unusable {
			break
		}
		for body = body[held:]; held > 0; {
			n, _, errno := unix.Syscall6(unix.SYS_SPLICE, uintptr(p.ends[0]), 0, uintptr(c.fd), 0, held, 0)
			switch errno = c.afterSleep(errno); errno {
			case 0:
				held -= n
			case unix.EAGAIN, unix.EINTR:
			default:
				p.unusable = true // the pipe is not empty
				return nil, nil, c.failure(errno, 0)
			}
		}
	}
	return head, body, nil
}

func (p *splicer) prepare() bool {
	if !p.open {
		if p.open = unix.Pipe2(p.ends[:], unix.O_CLOEXEC) == nil; p.open {
			// A pipe of the usual size would cost more system calls than it saves.
			_, err := unix.FcntlInt(uintptr(p.ends[1]), unix.F_SETPIPE_SZ, pipeBytes)
			// A sandbox may forbid the second step, which would be found out too late.
			_, forbidden := unix.Splice(p.ends[0], nil, p.ends[1], nil, 0, 0)
			p.unusable = err != nil || forbidden != nil
		}
	}
	return p.open && !p.unusable
}

func (p *splicer) close() {
	if p.open {
		_, _ = unix.Close(p.ends[0]), unix.Close(p.ends[1])
	}
}
