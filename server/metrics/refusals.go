package metrics

import (
	"errors"
	"sync/atomic"
)

// Reason is why a connection was refused. The set is fixed, so that no client can add a label.
type Reason int

// The reasons.
const (
	Other Reason = iota
	BadHandshake
	BadCredential
	TooManyConnections
	TooManySessions
	TenantSessions
	NoRoom
	NoSession
	WorkerFailed
	Draining
	reasons
)

var reasonNames = [reasons]string{
	Other: "other", BadHandshake: "handshake", BadCredential: "credential", TooManyConnections: "connections", TooManySessions: "sessions",
	TenantSessions: "tenant_sessions", NoRoom: "share", NoSession: "no_session", WorkerFailed: "worker", Draining: "draining",
}

type refusal struct {
	error
	reason Reason
}

func (r refusal) Unwrap() error { return r.error }

// Mark returns err, which may be nil, with this reason attached.
func (r Reason) Mark(err error) error {
	if err == nil {
		return nil
	}
	return refusal{err, r}
}

// Refusals counts them by reason.
type Refusals struct{ counts [reasons]atomic.Uint64 }

// Count adds one under the reason that err was last marked with.
func (r *Refusals) Count(err error) {
	marked, _ := errors.AsType[refusal](err)
	r.counts[marked.reason].Add(1)
}
