package link

import (
	"rcuda/proto/transport"
	"rcuda/proto/wire"
)

// Move sends what is queued and then goes on over another connection, whose Close must end the old one too.
// No call may be in progress or owed an answer.
func (l *Link) Move(conn transport.Conn) {
	l.sending.Lock()
	defer l.sending.Unlock()
	if len(l.batch) > 0 {
		_ = l.flush(nil) // the next call reports a lost link
	}
	if l.conn, l.reader = conn, wire.NewReader(conn); l.Lost() {
		_ = conn.Close()
	}
}
