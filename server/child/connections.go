package child

import (
	"errors"
	"io"
	"os"
	"time"

	"go.uber.org/zap"

	"rcuda/proto/resume"
	"rcuda/proto/transport"
	"rcuda/server/handoff"
)

// streams are what a session's calls travel on.
type streams struct {
	first    transport.Conn
	attached <-chan transport.Conn
	session  *resume.Session // nil without a grace period
}

func receiveStreams(supervisor *handoff.Supervisor, grace time.Duration, log *zap.Logger) (streams, error) {
	conn, err := supervisor.Next()
	if err != nil {
		return streams{}, err
	}
	if grace == 0 {
		attached := make(chan transport.Conn)
		go receiveFurther(supervisor, log, func(conn transport.Conn) { attached <- conn })
		return streams{first: conn, attached: attached}, nil
	}
	session := resume.NewWorker(conn, grace)
	go receiveFurther(supervisor, log, func(conn transport.Conn) { go session.Accept(conn) })
	return streams{session.Queue(), session.Attached(), session}, nil
}

func receiveFurther(supervisor *handoff.Supervisor, log *zap.Logger, use func(transport.Conn)) {
	for {
		switch conn, err := supervisor.Next(); {
		case errors.Is(err, io.EOF): // the supervisor has died, perhaps while no death signal was set
			os.Exit(1)
		case err != nil:
			log.Warn("cannot attach a connection", zap.Error(err))
		default:
			use(conn)
		}
	}
}

// conclude logs what the session went through. A client that stayed away is no failure of the worker's.
func (s streams) conclude(err error, log *zap.Logger) error {
	if s.session == nil {
		return err
	}
	if n := s.session.Resumptions(); n > 0 {
		log.Info("the session outlasted cuts", zap.Int("resumptions", n))
	}
	if cause := s.session.Err(); errors.Is(cause, resume.ErrExpired) {
		log.Warn("the client did not come back", zap.Error(cause))
		return nil
	}
	return err
}
