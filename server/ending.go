package server

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"rcuda/proto/hello"
	"rcuda/proto/resume"
	"rcuda/server/metrics"
)

const (
	keptReasons = 1024
	// A worker whose client has died usually ends by itself, and is given this long to.
	lastWords = 250 * time.Millisecond
	drainLook = 20 * time.Millisecond
)

// endings is what the supervisor needs to end sessions early, and to say afterwards why they ended.
type endings struct {
	mu       sync.Mutex
	attempts map[string]*attempt // by ticket
	reasons  map[string]string   // by secret
	secrets  []string            // oldest first
}

// attempt is a client's latest try at opening its session.
type attempt struct {
	try  int
	stop context.CancelCauseFunc
	over chan struct{}
}

// end kills the session's worker. The client prints the reason, and does not resume.
func (s *session) end(reason string) { s.stop(errors.New(reason)) }

// enrol returns the context of a new session, whose end stops the worker. The caller runs finish when it has given back
// all that the session held.
func (s *supervisor) enrol(ctx context.Context, request hello.Request) (_ context.Context, stop context.CancelCauseFunc, finish func(), err error) {
	if s.isDraining() {
		return nil, nil, nil, metrics.Draining.Mark(errors.New("the server is shutting down, and takes no new sessions"))
	}
	ctx, stop = context.WithCancelCause(ctx)
	r := request.Resume
	if r == nil {
		return ctx, stop, func() { stop(nil) }, nil
	}
	// A client whose first connection was cut before the welcome has left a session behind, which may hold its share.
	e, current := &s.endings, &attempt{r.Try, stop, make(chan struct{})}
	e.mu.Lock()
	earlier := e.attempts[r.Ticket]
	if earlier != nil && earlier.try >= r.Try {
		e.mu.Unlock()
		stop(nil)
		return nil, nil, nil, errors.New("the client has connected again since")
	}
	if e.attempts == nil {
		e.attempts = map[string]*attempt{}
	}
	e.attempts[r.Ticket] = current
	e.mu.Unlock()
	watchClient(ctx, request, stop)
	if earlier != nil {
		earlier.stop(errors.New("the client started again"))
		<-earlier.over
	}
	return ctx, stop, func() {
		stop(nil)
		e.mu.Lock()
		defer e.mu.Unlock()
		if close(current.over); e.attempts[r.Ticket] == current {
			delete(e.attempts, r.Ticket)
		}
	}, nil
}

// watchClient stops the session when its client dies, if that is a process of this machine.
func watchClient(ctx context.Context, request hello.Request, stop context.CancelCauseFunc) {
	fd, err := unix.PidfdOpen(request.PID, 0)
	if err != nil {
		return
	}
	if process := request.Resume.Process; process == "" || process != resume.Identify(request.PID) || unix.SetNonblock(fd, true) != nil {
		_ = unix.Close(fd)
		return
	}
	file := os.NewFile(uintptr(fd), "client")
	context.AfterFunc(ctx, func() { file.Close() })
	go func() {
		dead := func(fd uintptr) bool {
			n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			return n > 0
		}
		if raw, err := file.SyscallConn(); err == nil && raw.Read(dead) == nil {
			time.AfterFunc(lastWords, func() { stop(errors.New("the client has died")) })
		}
	}()
}

// grace is how long a request's session outlasts a cut.
func (s *supervisor) grace(request hello.Request) time.Duration {
	if request.Resume == nil {
		return 0
	}
	return s.Limits.Grace
}

func withGrace(worker *exec.Cmd, grace time.Duration) *exec.Cmd {
	if grace > 0 {
		worker.Args = append(worker.Args, "--grace", grace.String())
	}
	return worker
}

// conclude waits for a session's worker, logs its end, and keeps the reason for a client that comes back.
func (s *supervisor) conclude(ctx context.Context, ended *session) {
	var reason string
	switch err := ended.worker.Wait(); {
	case err == nil:
		reason = "the server had lost contact with the client, or was told that it had gone"
		ended.log.Info("session ended")
	case ctx.Err() != nil:
		reason = context.Cause(ctx).Error()
		ended.log.Info("session ended", zap.String("reason", reason))
	default:
		reason = fmt.Sprintf("its worker failed (%v)", err)
		ended.log.Warn("session ended: its worker failed", zap.Error(err))
	}
	e := &s.endings
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.reasons == nil {
		e.reasons = map[string]string{}
	}
	e.reasons[ended.welcome.Secret] = reason
	if e.secrets = append(e.secrets, ended.welcome.Secret); len(e.secrets) > keptReasons {
		delete(e.reasons, e.secrets[0])
		e.secrets = e.secrets[1:]
	}
}

// missing is the refusal for a secret of no running session.
func (e *endings) missing(secret string) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if reason, known := e.reasons[secret]; known {
		return fmt.Errorf("%s: %s", hello.SessionEnded, reason)
	}
	return fmt.Errorf("%s: the server does not know it, and may have been restarted", hello.SessionEnded)
}

func (s *supervisor) isDraining() bool {
	select {
	case <-s.Drain:
		return true
	default:
		return false
	}
}

// onDrain runs f when a drain begins, unless ctx ends first.
func (s *supervisor) onDrain(ctx context.Context, f func()) {
	go func() {
		select {
		case <-s.Drain:
			f()
		case <-ctx.Done():
		}
	}()
}

// drained returns a context that also ends when a drain has seen the last session out, or has reached its limit.
func (s *supervisor) drained(parent context.Context) context.Context {
	ctx, stop := context.WithCancelCause(parent)
	s.onDrain(ctx, func() {
		s.Log.Info("draining", zap.Int("sessions", len(s.sessions.slots)), zap.Stringer("limit", s.Limits.Drain))
		for start := time.Now(); len(s.sessions.slots) > 0 && time.Since(start) < s.Limits.Drain && ctx.Err() == nil; {
			time.Sleep(drainLook)
		}
		stop(errors.New("the server has shut down"))
	})
	return ctx
}
