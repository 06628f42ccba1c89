package cli

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"rcuda/client/config"
	"rcuda/client/launch"
	"rcuda/client/nvml"
	"rcuda/client/remote"
	"rcuda/proto/control"
)

// The bounds of --interval, in seconds.
const minInterval, maxInterval = 0.1, 86400

var (
	localServer  = net.JoinHostPort("127.0.0.1", config.DefaultPort)
	statusFields = []string{"server", "cards", "shares", "tenants", "sessions"}
)

// listing is a command that shows part of the servers' status.
type listing struct {
	fields []string // of control.Status, for --json
	tables func(*page, *control.Status)

	json, watch bool
	interval    float64
}

func smiCommand() *cobra.Command {
	l := listing{fields: statusFields, tables: (*page).everything}
	return l.command("smi", "Show servers' cards, shares, tenants and sessions")
}

func (l *listing) command(name, short string) *cobra.Command {
	cmd := &cobra.Command{
		Use:     name + " [flags]",
		Short:   short,
		Long:    short + ".\nAn administrator sees every tenant's; anyone else, only their own.",
		Example: fmt.Sprintf("  rcuda %[1]s --server gpu1,gpu2 --watch\n  rcuda %[1]s --json", name),
		Args:    cobra.NoArgs,
		RunE:    l.run,
	}
	addServerFlags(cmd)
	cmd.Flags().BoolVar(&l.json, "json", false, "print one line of JSON")
	cmd.Flags().BoolVar(&l.watch, "watch", false, "repeat until interrupted")
	cmd.Flags().Float64Var(&l.interval, "interval", 1, "repeat every `SECONDS`; implies --watch")
	return cmd
}

func addServerFlags(cmd *cobra.Command) {
	cmd.Flags().String("server", "", "ask `HOST[:PORT][,...]` ("+config.EnvServer+"; default "+localServer+")")
	addAccessFlags(cmd)
}

// servers returns those that a command's flags or the environment name.
func servers(cmd *cobra.Command) ([]*remote.Server, error) {
	c, err := launch.Load(given(cmd))
	if len(c.Servers) == 0 {
		c.Servers = []string{localServer}
	}
	return remote.Servers(c), err
}

// answer is what one server said, or why it did not.
type answer struct {
	address string
	status  *control.Status
	err     error
}

func (l *listing) run(cmd *cobra.Command, _ []string) error {
	if !(l.interval >= minInterval && l.interval <= maxInterval) {
		return fmt.Errorf("--interval wants from %v to %v seconds", minInterval, maxInterval)
	}
	l.watch = l.watch || cmd.Flags().Changed("interval")
	list, err := servers(cmd)
	if err != nil {
		return err
	}
	ticks := time.Tick(time.Duration(l.interval * float64(time.Second)))
	for {
		answers := survey(cmd.Context(), list)
		if _, err := fmt.Print(l.render(answers)); err != nil {
			return err
		}
		if !l.watch {
			var failures []error
			for _, a := range answers {
				failures = append(failures, a.err)
			}
			return errors.Join(failures...)
		}
		<-ticks
	}
}

func survey(ctx context.Context, list []*remote.Server) []answer {
	answers := make([]answer, len(list))
	var asking sync.WaitGroup
	for i, server := range list {
		asking.Go(func() {
			status, err := remote.Call(ctx, server, control.ControlClient.GetStatus, &control.GetStatusRequest{})
			answers[i] = answer{server.Address, status, err}
		})
	}
	asking.Wait()
	return answers
}

func (l *listing) render(answers []answer) string {
	if l.json {
		return asJSON(answers, l.fields)
	}
	var parts []string
	for _, a := range answers {
		var p page
		switch {
		case a.err == nil:
			p.heading(a.address, a.status)
			l.tables(&p, a.status)
		case l.watch: // which outlasts a server's restart
			p.row(a.err)
		default:
			continue
		}
		parts = append(parts, p.String())
	}
	text := strings.Join(parts, "\n")
	if !l.watch {
		return text
	}
	const clearScreen = "\x1b[H\x1b[2J"
	text = time.Now().Format(time.DateTime) + "\n" + text
	if _, err := unix.IoctlGetTermios(unix.Stdout, unix.TCGETS); err == nil && os.Getenv("TERM") != "dumb" {
		return clearScreen + text
	}
	return text + "\n"
}

// nvmlCommand is started by our libnvidia-ml.so.1.
func nvmlCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "nvml PID",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return nvml.Serve(cmd.Context(), args[0], os.Stdin, os.Stdout)
		},
	}
}
