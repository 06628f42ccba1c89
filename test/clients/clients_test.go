// Package clients runs real, unmodified CUDA frameworks through a server, and checks them against the CPU.
// They take gigabytes, so these tests run only under `make test-clients`.
package clients

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"rcuda/test/harness"
)

// client is an installed framework, and a server for it.
type client struct {
	prefix string // of its conda environment
	env    []string
	server *harness.Server
}

// start skips the test unless the client, named as scripts/client names it, was asked for.
func start(t *testing.T, name string, serverArgs ...string) *client {
	t.Helper()
	if !slices.Contains(strings.Fields(os.Getenv("RCUDA_TEST_CLIENTS")), name) {
		t.Skipf("run `make test-clients CLIENTS=%s`", name)
	}
	install := exec.Command("../../scripts/client", name)
	install.Stderr = os.Stderr
	out, err := install.Output()
	if err != nil {
		t.Fatal(err)
	}
	prefix := strings.TrimSpace(string(out))
	return &client{
		prefix: prefix,
		server: harness.StartServer(t, serverArgs...),
		env: []string{
			// What activating the environment would do, and no settings from another.
			"CONDA_PREFIX=" + prefix,
			"PATH=" + filepath.Join(prefix, "bin") + ":" + os.Getenv("PATH"),
			"PYTHONNOUSERSITE=1",
			"PYTHONPATH=",
		},
	}
}

// cache returns a directory that outlives the test, for kernels that the client compiles.
func (c *client) cache(name string) string { return filepath.Join(c.prefix, "var", "cache", name) }

// command describes a run of one of the environment's programs, or of any other by its absolute path.
func (c *client) command(program string, args ...string) harness.Command {
	if !filepath.IsAbs(program) {
		program = filepath.Join(c.prefix, "bin", program)
	}
	return harness.Command{Args: append([]string{program}, args...), Env: c.env, Timeout: 30 * time.Minute}
}

// run runs a program under `rcuda run`. It must succeed, and we must have had nothing to say.
func (c *client) run(t *testing.T, program string, args ...string) harness.Result {
	t.Helper()
	r := c.server.Run(t, c.command(program, args...)).OK(t)
	for line := range strings.Lines(r.Stderr) {
		if _, message, ok := strings.Cut(line, "rcuda: "); ok {
			t.Errorf("a message on standard error: %s", message)
		}
	}
	return r
}

// unittest runs a file of Python tests in one process, since imports are slow. All of them must run and pass.
func (c *client) unittest(t *testing.T, file string) {
	t.Helper()
	r := c.run(t, "python", "-B", file, "-v")
	if !strings.HasSuffix(r.Stderr, "\nOK\n") || r.Stats.BytesSent == 0 {
		t.Fatalf("tests were skipped, or none used the server: %v", r)
	}
	t.Log("\n", r.Stderr)
}

// wantRoundTripsPerStep compares a short run with a longer one, which leaves out the cost of starting.
func (c *client) wantRoundTripsPerStep(t *testing.T, most uint64, run func(steps int) harness.Result) {
	t.Helper()
	const few, more = 10, 30
	short, long := run(few).Stats, run(few+more).Stats
	t.Logf("%d round trips for %d steps, and %d for %d", short.RoundTrips, few, long.RoundTrips, few+more)
	if long.RoundTrips > short.RoundTrips+most*more {
		t.Errorf("want at most %d a step", most)
		for name, counts := range long.Functions {
			if before := short.Functions[name].RoundTrips; counts.RoundTrips != before {
				t.Logf("%s: %d, then %d", name, before, counts.RoundTrips)
			}
		}
	}
}
