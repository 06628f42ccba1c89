package resume

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"rcuda/proto/transport"
)

const (
	// Window is the most bytes of a stream that can be unacknowledged. It covers 10 Gbit/s for 17 ms.
	Window = 24 << 20
	// ackBytes of reading earn an acknowledgement, which costs the sender a thread's wake-up.
	ackBytes = 2 << 20
	// receiptBytes earn one that goes with the stream's own bytes. That may wait behind them, so it only puts the other off.
	receiptBytes = 128 << 10
	// A longer Send goes in steps, each of which waits for room in the window.
	stepBytes   = 4 << 20
	replayBytes = 256 << 10
	// MinLent is the shortest buffer that Lend and Pledge do not copy.
	MinLent = 64 << 10
)

// Conn is a stream that outlasts its connections. The session's lock guards it.
type Conn struct {
	s    *Session
	lane int
	name string

	carrier          transport.Conn // the latest connection
	epoch, attempts  uint64         // which of the client's attempts made it, and how many there have been
	canRead, canSend bool
	reading, sending bool // a thread is inside the carrier's method
	broken           bool // the carrier needs replacing
	brokenAt         time.Duration
	resumptions      int

	backlog
	offered uint64   // the end of what may have left, a Send in progress included
	vector  [][]byte // the sender's

	received, reported uint64 // on the lifeline
	receipted          uint64 // on the lifeline or by Receipt
	receiptDue         atomic.Bool
	peerOffered        uint64
	stalledAt          uint64 // received, at the last beat
	stalls             int    // beats in a row at which the reader was waiting there for bytes that the peer had sent
}

// Name implements transport.Conn.
func (c *Conn) Name() string { return c.name }

// Hungup implements transport.Conn. A cut is no hang-up until the grace period is over.
func (c *Conn) Hungup() bool { return c.s.Err() != nil }

// Close implements transport.Conn. It ends the whole session.
func (c *Conn) Close() error {
	c.s.Close()
	return nil
}

// Carrier returns the connection that is under conn just now, which is conn itself unless it is a *Conn.
func Carrier(conn transport.Conn) transport.Conn {
	c, ok := conn.(*Conn)
	if !ok {
		return conn
	}
	c.s.mu.Lock()
	defer c.s.mu.Unlock()
	return c.carrier
}

// Resumptions counts the times that the session's streams have gone on over a new connection.
func (s *Session) Resumptions() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.lanes[queueLane].resumptions + s.lanes[sideLane].resumptions
}

// Read implements transport.Conn.
func (c *Conn) Read(p []byte) (int, error) {
	s := c.s
	s.mu.Lock()
	n, err := c.read(p)
	due := c.received-c.receipted >= ackBytes || c.received-c.reported >= Window/2
	if c.received-c.receipted >= receiptBytes && s.grace > 0 {
		c.receiptDue.Store(true)
	}
	s.mu.Unlock()
	if due {
		s.tell()
	}
	return n, err
}

func (c *Conn) read(p []byte) (int, error) {
	for s := c.s; s.err == nil; {
		if !c.canRead {
			s.changed.Wait()
			continue
		}
		carrier := c.carrier
		c.reading = true
		s.mu.Unlock()
		n, err := carrier.Read(p)
		s.mu.Lock()
		c.reading, c.received = false, c.received+uint64(n)
		s.changed.Broadcast()
		switch {
		case n > 0 || err == nil:
			return n, nil
		case errors.Is(err, transport.ErrFault):
			return 0, err
		case c.canRead: // or else the carrier is already being replaced
			c.canRead = false
			c.fail(err)
		}
	}
	return 0, c.s.err
}

// A loan says what a sender promises of its last buffer, which then need not be copied.
type loan uint8

const (
	none loan = iota
	untilReclaimed
	untilAcknowledged
)

// Send implements transport.Conn.
func (c *Conn) Send(bufs ...[]byte) error { return c.send(bufs, none) }

// Lend is Send, but the last of bufs must stay as it is until Reclaim.
func (c *Conn) Lend(bufs ...[]byte) error { return c.send(bufs, untilReclaimed) }

// Pledge is Send for a head and an accessible body, which not even the kernel need copy. The body must stay as it is until
// Acknowledged has reached end. After Reclaim it may be unmapped.
func (c *Conn) Pledge(bufs *[2][]byte) (end uint64, err error) {
	err = c.send(bufs[:], untilAcknowledged)
	return c.end, err // only the sender changes it
}

// Acknowledged returns how many bytes the peer is known to have.
func (c *Conn) Acknowledged() uint64 {
	c.s.mu.Lock()
	defer c.s.mu.Unlock()
	return c.acked
}

// Receipt returns the count of bytes read, if it is worth sending to the peer's Acknowledge.
func (c *Conn) Receipt() (count uint64, due bool) {
	if !c.receiptDue.Load() {
		return 0, false
	}
	c.s.mu.Lock()
	defer c.s.mu.Unlock()
	c.receiptDue.Store(false)
	c.receipted = c.received
	return c.received, true
}

// Acknowledge takes a count from the peer's Receipt.
func (c *Conn) Acknowledge(count uint64) {
	c.s.mu.Lock()
	defer c.s.mu.Unlock()
	c.acknowledge(count)
}

// Reclaim copies whatever has been lent and is still needed. It waits for nothing, and is safe beside Send.
func (c *Conn) Reclaim() {
	c.s.mu.Lock()
	defer c.s.mu.Unlock()
	c.reclaim()
}

// send writes first and copies afterwards, so that the peer is already at work and the carrier has vouched for the memory.
func (c *Conn) send(bufs [][]byte, last loan) error {
	s := c.s
	s.mu.Lock()
	defer s.mu.Unlock()
	start, size := c.end, uint64(0)
	for _, b := range bufs {
		size += uint64(len(b))
	}
	for c.end < start+size && s.err == nil {
		from := c.end - start
		to := min(size, from+stepBytes)
		if !c.canSend || start+to > c.acked+Window {
			s.changed.Wait()
			continue
		}
		if c.acked > c.end { // the peer got this much of a step that failed
			c.end = c.acked
			continue
		}
		carrier, part := c.carrier, bufs
		if to-from < size {
			c.vector = cut(c.vector[:0], bufs, from, to)
			part = c.vector
		}
		c.sending, c.offered = true, max(c.offered, start+to)
		s.mu.Unlock()
		var err error
		if last == untilAcknowledged && len(part) == 2 {
			err = transport.SendInPlace(carrier, part[0], part[1])
		} else {
			err = carrier.Send(part...)
		}
		s.mu.Lock()
		c.sending = false
		s.changed.Broadcast()
		if err == nil {
			c.keepAll(part, last != none && to == size)
		} else if fault, ok := errors.AsType[*transport.FaultError](err); ok {
			c.keepAll(cut(nil, part, 0, uint64(fault.Sent)), false)
			c.offered = max(c.end, c.acked)
			return &transport.FaultError{Sent: int(c.end - start)}
		} else {
			if s.grace == 0 { // the handshake is under way, and its thread must not wait here
				c.keepAll(part, false)
			}
			c.failSend(err)
		}
		clear(c.vector)
	}
	if c.end < start+size {
		return s.err
	}
	return nil
}

func (c *Conn) failSend(cause error) {
	if c.canSend { // or else the carrier is already being replaced
		c.canSend = false
		c.fail(cause)
	}
}

// cut appends to dst the parts of bufs that lie between two offsets.
func cut(dst, bufs [][]byte, from, to uint64) [][]byte {
	for _, b := range bufs {
		size := uint64(len(b))
		if from < min(size, to) {
			dst = append(dst, b[from:min(size, to)])
		}
		from, to = from-min(from, size), to-min(to, size)
	}
	return dst
}

// acknowledge takes the peer's count of the bytes that it has read.
func (c *Conn) acknowledge(count uint64) {
	if count > c.offered {
		c.s.end(fmt.Errorf("the peer acknowledged %d bytes of the %d that were sent", count, c.offered))
	} else if count > c.acked {
		c.release(count)
		c.s.changed.Broadcast()
	}
}

// replay sends the backlog from an offset on a new carrier, and then lets Send use it. It takes the lock.
// It sends copies, so that a peer which is not reading holds up neither acknowledgements nor Reclaim.
func (c *Conn) replay(carrier transport.Conn, from uint64) {
	s := c.s
	s.mu.Lock()
	defer s.mu.Unlock()
	var scratch []byte
	for s.err == nil && c.carrier == carrier && !c.broken {
		if from >= c.end {
			c.canSend = true
			s.changed.Broadcast()
			return
		}
		if from < c.acked {
			s.end(errors.New("the peer asked again for bytes that it had acknowledged"))
			return
		}
		scratch = c.appendFrom(scratch[:0], from, replayBytes)
		from += uint64(len(scratch))
		c.sending = true
		s.mu.Unlock()
		err := carrier.Send(scratch)
		s.mu.Lock()
		c.sending = false
		s.changed.Broadcast()
		if err != nil && c.carrier == carrier && !c.broken {
			c.fail(err)
		}
	}
}
