package transport

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
)

const (
	recordHeader = 5
	maxPlain     = 16 << 10
	maxRecord    = recordHeader + maxPlain + 256

	alertRecord, handshakeRecord, dataRecord = 21, 22, 23

	// BulkRecords is how many records share a system call on a session's connection. They stay in a core's cache.
	BulkRecords = 8
	// recordsPerKey is well within the 2^24.5 that AES-GCM is good for.
	recordsPerKey = 1 << 23
)

// keyUpdate is that message, less the byte that says whether the peer must follow suit.
const keyUpdate = "\x18\x00\x00\x01"

var (
	// ErrTampered is the error of a record that the peer did not send as it arrived.
	ErrTampered   = errors.New("a TLS record was damaged on its way")
	errHandedOver = errors.New("the TLS connection has been handed over")
)

// TLS is the record layer of TLS 1.3, on keys that crypto/tls has agreed. That package's own cannot move to another
// process, allocates on each read, makes a system call for each record, and never renews a key.
type TLS struct {
	Conn
	suite     uint16
	closed    atomic.Bool
	owesReply atomic.Bool // the peer has asked for a key update

	in             keys
	received       []byte // a buffer, which holds sealed
	opened         []byte // a buffer, which holds plain
	sealed, plain  []byte
	readErr        error
	out            keys
	staged, outbox []byte
	vector         [1][]byte
	sendErr        error
}

// Encrypt carries on a TLS connection over c, with buffers for the given number of records.
func Encrypt(c Conn, t Traffic, records int) (*TLS, error) {
	s, err := suiteOf(t.Suite)
	if err != nil {
		return nil, err
	}
	e := &TLS{
		Conn: c, suite: t.Suite, in: keys{Direction: t.In, suite: s}, out: keys{Direction: t.Out, suite: s},
		received: make([]byte, max(records*maxRecord, len(t.Sealed))), opened: make([]byte, 0, records*maxRecord), plain: t.Plain,
		staged: make([]byte, 0, records*maxPlain+1), outbox: make([]byte, 0, records*maxRecord),
	}
	e.sealed = e.received[:copy(e.received, t.Sealed)]
	return e, errors.Join(e.in.derive(), e.out.derive())
}

// HandOver gives up the connection's state, for Encrypt in another process. Read and Send fail from then on.
func (e *TLS) HandOver() (Traffic, error) {
	t, err := Traffic{e.suite, e.in.Direction, e.out.Direction, e.plain, e.sealed}, cmp.Or(e.readErr, e.sendErr)
	e.plain, e.readErr, e.sendErr = nil, errHandedOver, errHandedOver
	return t, err
}

// Close sends no alert, which could wait for ever. The frames above show whether a stream was cut short.
func (e *TLS) Close() error {
	e.closed.Store(true)
	return e.Conn.Close()
}

func (e *TLS) Read(p []byte) (int, error) {
	if e.closed.Load() {
		return 0, ErrClosed
	}
	if len(p) == 0 {
		return 0, nil
	}
	for len(e.plain) == 0 {
		if e.readErr != nil {
			return 0, e.readErr
		}
		if e.readErr = e.openAll(); e.readErr == nil && len(e.plain) == 0 {
			have := copy(e.received, e.sealed)
			n, err := e.Conn.Read(e.received[have:])
			if e.sealed = e.received[:have+n]; err != nil && n == 0 {
				return 0, err
			}
		}
	}
	n := min(len(p), len(e.plain))
	if !copyToCaller(p[:n], e.plain[:n]) {
		return 0, &FaultError{}
	}
	e.plain = e.plain[n:]
	return n, nil
}

// openAll decrypts the whole records that have arrived.
func (e *TLS) openAll() error {
	for e.plain = e.opened; len(e.sealed) >= recordHeader; {
		size := recordHeader + int(binary.BigEndian.Uint16(e.sealed[3:]))
		if e.sealed[0] != dataRecord || size > maxRecord {
			return ErrTampered
		}
		if len(e.sealed) < size {
			break
		}
		before := len(e.plain)
		all, err := e.in.aead.Open(e.plain, e.in.nextNonce(), e.sealed[recordHeader:size], e.sealed[:recordHeader])
		if err != nil {
			return ErrTampered
		}
		e.sealed = e.sealed[size:]
		inner := bytes.TrimRight(all[before:], "\x00") // padding follows the type
		if len(inner) == 0 {
			return errors.New("a TLS record has no type")
		}
		if kind, content := inner[len(inner)-1], inner[:len(inner)-1]; kind == dataRecord {
			e.plain = all[:before+len(content)]
		} else if err := e.obey(kind, string(content)); err != nil {
			return err
		}
	}
	return nil
}

// obey acts on a record that holds no data.
func (e *TLS) obey(kind byte, content string) error {
	switch {
	case kind == alertRecord && len(content) == 2 && content[1] == 0:
		return io.EOF
	case kind == handshakeRecord && content == keyUpdate+"\x01":
		e.owesReply.Store(true)
		return e.in.update()
	case kind == handshakeRecord && content == keyUpdate+"\x00":
		return e.in.update()
	}
	return fmt.Errorf("unexpected TLS record of type %d: %.4q", kind, content)
}

// Send implements Conn.
func (e *TLS) Send(bufs ...[]byte) error {
	sent, room := 0, cap(e.staged)-1
	for _, b := range bufs {
		for len(b) > 0 {
			have := len(e.staged)
			n := min(len(b), room-have)
			if !copyFromCaller(e.staged[have:have+n], b[:n]) {
				return cmp.Or[error](e.flush(), &FaultError{Sent: sent})
			}
			if e.staged, b, sent = e.staged[:have+n], b[n:], sent+n; have+n == room {
				if err := e.flush(); err != nil {
					return err
				}
			}
		}
	}
	return e.flush()
}

// flush seals and sends what is staged. A failure is final, since the peer can decrypt nothing after a gap.
func (e *TLS) flush() error {
	rest := e.staged
	if e.staged = e.staged[:0]; e.sendErr != nil || len(rest) == 0 {
		return e.sendErr
	}
	e.outbox = e.outbox[:0]
	if e.out.Sequence >= recordsPerKey || e.owesReply.Load() {
		e.owesReply.Store(false)
		e.seal(handshakeRecord, append(make([]byte, 0, 6), keyUpdate+"\x00"...))
		if e.sendErr = e.out.update(); e.sendErr != nil {
			return e.sendErr
		}
	}
	for len(rest) > 0 {
		n := min(len(rest), maxPlain)
		e.seal(dataRecord, rest[:n])
		rest = rest[n:]
	}
	e.vector[0] = e.outbox
	e.sendErr = e.Conn.Send(e.vector[:]...)
	return e.sendErr
}

// seal adds a record to the outbox. It borrows the byte after content for the record's type.
func (e *TLS) seal(kind byte, content []byte) {
	inner := content[:len(content)+1]
	borrowed := inner[len(content)]
	inner[len(content)] = kind
	size := len(inner) + e.out.aead.Overhead()
	e.outbox = append(e.outbox, dataRecord, 3, 3, byte(size>>8), byte(size))
	e.outbox = e.out.aead.Seal(e.outbox, e.out.nextNonce(), inner, e.outbox[len(e.outbox)-recordHeader:])
	inner[len(content)] = borrowed
}
