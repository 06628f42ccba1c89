package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"rcuda/proto/resume"
)

func (o *options) registerTimes(cmd *cobra.Command) {
	cmd.Flags().DurationVar(&o.limits.Grace, "grace", o.limits.Grace, "keep a session for `TIME` after its connection is cut, so that it can resume; 0 ends it at once")
	cmd.Flags().DurationVar(&o.limits.Drain, "drain", o.limits.Drain, "after SIGTERM, give running sessions `TIME` to finish")
}

func (o *options) checkTimes() error {
	if grace := o.limits.Grace; grace != 0 && (grace < resume.MinGrace || grace > resume.MaxGrace) {
		return fmt.Errorf("--grace %v: want 0, or a time from %v to %v", grace, resume.MinGrace, resume.MaxGrace)
	}
	if o.limits.Drain < 0 {
		return fmt.Errorf("--drain %v: want a time that is not negative", o.limits.Drain)
	}
	return nil
}

// signals closes drain at the first SIGTERM. The context ends at any other signal to stop, or with stop.
// A private server has no sessions but its owner's, and does not drain.
func (o *options) signals() (ctx context.Context, drain <-chan struct{}, stop func()) {
	ctx, cancel := context.WithCancelCause(context.Background())
	stop = func() { cancel(errors.New("the server has shut down")) }
	draining, received := make(chan struct{}), make(chan os.Signal, 2)
	signal.Notify(received, syscall.SIGINT, syscall.SIGTERM)
	go func() {
		if <-received == syscall.SIGTERM && o.owner == 0 {
			close(draining)
			<-received
		}
		stop()
	}()
	return ctx, draining, stop
}
