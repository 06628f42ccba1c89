package transport

import (
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"io"
	"net"
	"strings"
	"time"
)

// Traffic is where a TLS 1.3 connection stands: all that another process needs to carry it on, and nothing that outlives it.
type Traffic struct {
	Suite   uint16
	In, Out Direction
	Plain   []byte // decrypted, and not yet read
	Sealed  []byte // received, and not yet decrypted
}

// Direction is the state of the records that go one way.
type Direction struct {
	Secret   []byte
	Sequence uint64
}

// Handshake has crypto/tls shake hands on conn, as the side that tls.Client or tls.Server makes. The caller carries on
// with either the tls.Conn or, through Encrypt, the Traffic: using both would use a nonce twice.
func Handshake(conn net.Conn, side func(net.Conn, *tls.Config) *tls.Conn, config *tls.Config) (*tls.Conn, Traffic, error) {
	var log bytes.Buffer
	config = config.Clone()
	// Without tickets, no record is sent under the traffic keys before ours.
	config.MinVersion, config.SessionTicketsDisabled, config.KeyLogWriter = tls.VersionTLS13, true, &log
	exact := &recordwise{Conn: conn}
	secured := side(exact, config)
	if err := secured.Handshake(); err != nil {
		return nil, Traffic{}, err
	}
	exact.done = true
	secrets := map[string][]byte{}
	for line := range strings.Lines(log.String()) {
		if fields := strings.Fields(line); len(fields) == 3 {
			secrets[fields[0]], _ = hex.DecodeString(fields[2])
		}
	}
	t := Traffic{Suite: secured.ConnectionState().CipherSuite}
	t.In.Secret, t.Out.Secret = secrets["CLIENT_TRAFFIC_SECRET_0"], secrets["SERVER_TRAFFIC_SECRET_0"]
	if exact.spokeFirst {
		t.In, t.Out = t.Out, t.In
	}
	if len(t.In.Secret) == 0 || len(t.Out.Secret) == 0 {
		return nil, Traffic{}, errors.New("the TLS handshake gave no traffic keys")
	}
	return secured, t, nil
}

// recordwise ends each read at the end of a record, so that crypto/tls takes nothing that follows the handshake.
type recordwise struct {
	net.Conn
	header            [recordHeader]byte
	unread            []byte // of the header
	body              int
	heard, spokeFirst bool // a client speaks first
	done              bool
}

func (r *recordwise) Write(p []byte) (int, error) {
	if !r.done && !r.heard {
		r.spokeFirst = true
	}
	return r.Conn.Write(p)
}

func (r *recordwise) Read(p []byte) (int, error) {
	if r.done {
		return r.Conn.Read(p)
	}
	if r.heard = true; len(r.unread) == 0 && r.body == 0 {
		if _, err := io.ReadFull(r.Conn, r.header[:]); err != nil {
			return 0, err
		}
		r.unread, r.body = r.header[:], int(binary.BigEndian.Uint16(r.header[3:]))
	}
	if len(r.unread) > 0 {
		n := copy(p, r.unread)
		r.unread = r.unread[n:]
		return n, nil
	}
	n, err := r.Conn.Read(p[:min(len(p), r.body)])
	r.body -= n
	return n, err
}

// AsNet lends c to Handshake. It has no addresses and no deadlines.
func AsNet(c Conn) net.Conn { return asNet{c: c} }

type asNet struct {
	net.Conn
	c Conn
}

func (a asNet) Read(p []byte) (int, error) { return a.c.Read(p) }
func (a asNet) Close() error               { return a.c.Close() }

// SetWriteDeadline is what crypto/tls calls as it closes.
func (asNet) SetWriteDeadline(time.Time) error { return nil }

func (a asNet) Write(p []byte) (int, error) {
	if err := a.c.Send(p); err != nil {
		return 0, err
	}
	return len(p), nil
}

// FromNet lets Encrypt work on a connection in Go's poller, whose deadlines still hold. It never reports a hang-up.
func FromNet(c net.Conn) Conn { return fromNet{c} }

type fromNet struct{ net.Conn }

func (f fromNet) Name() string { return f.RemoteAddr().String() }
func (fromNet) Hungup() bool   { return false }

func (f fromNet) Send(bufs ...[]byte) error {
	for _, b := range bufs {
		if _, err := f.Write(b); err != nil {
			return err
		}
	}
	return nil
}
