package hello

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"strings"
	"time"

	"rcuda/proto/credential"
	"rcuda/proto/share"
	"rcuda/proto/transport"
)

// Access is how a client may reach servers. The zero value reaches those on loopback that have no keys.
type Access struct {
	Credential *credential.Credential // with one, every connection is TLS, whatever Insecure says
	Insecure   bool                   // plain connections beyond loopback are acceptable
	Share      share.Claim            // what a session asks for
}

// Connect returns a connection to HOST:PORT on which a request may be sent. An error is one line that names addr.
func (a Access) Connect(addr string, limit time.Duration) (transport.Conn, error) {
	conn, err := transport.Dial(addr, limit)
	if err != nil {
		return nil, err
	}
	secured := conn
	if a.Credential == nil {
		_, peer := transport.Addresses(conn)
		err = a.AllowsPlain(peer)
	} else {
		secured, err = a.encrypt(conn, limit)
	}
	if err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("server %s: %w", addr, err)
	}
	return secured, nil
}

// AllowsPlain says why nothing may be sent to peer in the clear, if that is so. A peer that has already gone has no address.
func (a Access) AllowsPlain(peer netip.Addr) error {
	if a.Insecure || peer.IsLoopback() || !peer.IsValid() {
		return nil
	}
	return errors.New("it is beyond loopback, and there is no token: set RCUDA_TOKEN or use --token-file, or allow a plain connection with --insecure (RCUDA_INSECURE=1)")
}

func (a Access) encrypt(conn transport.Conn, limit time.Duration) (transport.Conn, error) {
	timer := time.AfterFunc(limit, func() { _ = conn.Close() })
	_, traffic, err := transport.Handshake(transport.AsNet(conn), tls.Client, a.Credential.TLS(credential.DataProtocol))
	if !timer.Stop() {
		return nil, fmt.Errorf("no TLS handshake within %v; is it an rcuda-server?", limit)
	}
	if err != nil {
		return nil, ExplainTLS(err, conn)
	}
	return transport.Encrypt(conn, traffic, transport.BulkRecords)
}

// ExplainTLS words the failure of a client's TLS handshake. A server that will not shake hands says why in a plain
// refusal, the rest of which is read from conn.
func ExplainTLS(err error, conn io.Reader) error {
	if header, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		if _, err := readReply(io.MultiReader(strings.NewReader(string(header.RecordHeader[:])), conn)); err != nil {
			return err
		}
	}
	if wasCut(err) {
		return cutShort(err)
	}
	return errors.New(Printable(err.Error()))
}
