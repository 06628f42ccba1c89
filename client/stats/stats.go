// Package stats owns the JSON file of `rcuda run --stats`, to which each CUDA process of a run adds its counts.
package stats

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"rcuda/proto/transport"
)

const (
	// Version is that of the file's format.
	Version = 1
	maxSize = 16 << 20
)

// Counters is the traffic of one function, or of a whole run.
type Counters struct {
	Calls         uint64 `json:"calls"`
	RoundTrips    uint64 `json:"round_trips"`
	BytesSent     uint64 `json:"bytes_sent"`
	BytesReceived uint64 `json:"bytes_received"`
}

func (c Counters) plus(d Counters) Counters {
	return Counters{c.Calls + d.Calls, c.RoundTrips + d.RoundTrips, c.BytesSent + d.BytesSent, c.BytesReceived + d.BytesReceived}
}

// Report is the content of the file. Its own counters are the sums over Functions.
type Report struct {
	Version int `json:"version"`
	// Transport is "tcp", "rdma", or "rdma+tcp" if the run's sessions differed. It is empty if there were none.
	Transport string `json:"transport"`
	Counters
	RDMA      transport.RDMACounters `json:"rdma,omitzero"`
	Functions map[string]Counters    `json:"functions"`
}

// Session is what a report keeps of one session.
type Session struct {
	Transport string
	RDMA      transport.RDMACounters
}

func (r *Report) addSession(s Session) {
	names := append(strings.FieldsFunc(r.Transport, func(c rune) bool { return c == '+' }), s.Transport)
	slices.Sort(names)
	r.Transport, r.RDMA = strings.Join(slices.Compact(names), "+"), r.RDMA.Plus(s.RDMA)
}

func empty() Report { return Report{Version: Version, Functions: map[string]Counters{}} }

// Reset creates or overwrites the file with a report of zeros. It spares a file that neither is a report nor is
// named like one, such as the program in `rcuda run --stats ./program input`.
func Reset(path string) error {
	return withLock(path, os.O_RDWR|os.O_CREATE, syscall.LOCK_EX, func(f *os.File) error {
		if _, err := load(f); err != nil && !strings.EqualFold(filepath.Ext(path), ".json") {
			return errors.New("it holds something else; remove it, or choose another name")
		}
		return store(f, empty())
	})
}

// Read returns the report in the file.
func Read(path string) (report Report, err error) {
	err = withLock(path, os.O_RDONLY, syscall.LOCK_SH, func(f *os.File) error {
		report, err = load(f)
		return err
	})
	return report, err
}

// Add merges counts by function name into the file, creating it if need be.
// A file that holds anything but a report is left alone.
func Add(path string, functions map[string]Counters, sessions ...Session) error {
	return withLock(path, os.O_RDWR|os.O_CREATE, syscall.LOCK_EX, func(f *os.File) error {
		report, err := load(f)
		if err != nil {
			return err
		}
		for name, counts := range functions {
			if counts != (Counters{}) {
				report.Functions[name] = report.Functions[name].plus(counts)
				report.Counters = report.plus(counts)
			}
		}
		for _, s := range sessions {
			report.addSession(s)
		}
		return store(f, report)
	})
}

func withLock(path string, mode, lock int, use func(*os.File) error) error {
	f, err := os.OpenFile(path, mode|syscall.O_NONBLOCK, 0o666) // opening a FIFO must not wait
	if err != nil {
		return fmt.Errorf("statistics file: %w", err)
	}
	if info, statErr := f.Stat(); statErr != nil || !info.Mode().IsRegular() {
		err = errors.New("not a regular file")
	} else if err = flock(f, lock); err == nil {
		// Closing alone would leave the lock with any child forked meanwhile.
		err = errors.Join(use(f), flock(f, syscall.LOCK_UN))
	}
	if err = errors.Join(err, f.Close()); err != nil {
		return fmt.Errorf("statistics file %q: %w", path, err)
	}
	return nil
}

func flock(f *os.File, how int) error {
	for {
		if err := syscall.Flock(int(f.Fd()), how); !errors.Is(err, syscall.EINTR) {
			return err
		}
	}
}

func load(f *os.File) (Report, error) {
	text, err := io.ReadAll(io.LimitReader(f, maxSize+1))
	if err != nil {
		return Report{}, err
	}
	if len(text) > maxSize {
		return Report{}, fmt.Errorf("larger than the limit of %d bytes", maxSize)
	}
	if text = bytes.TrimSpace(bytes.TrimPrefix(text, []byte("\ufeff"))); len(text) == 0 {
		return empty(), nil
	}
	var report Report
	if err := json.Unmarshal(text, &report); err != nil {
		return Report{}, fmt.Errorf("not a report: %w", err)
	}
	if report.Version != Version {
		return Report{}, fmt.Errorf("format version %d, but this build uses version %d", report.Version, Version)
	}
	if report.Functions == nil {
		report.Functions = map[string]Counters{}
	}
	return report, nil
}

// store writes in place, since the lock belongs to this inode.
func store(f *os.File, report Report) error {
	text, err := json.MarshalIndent(report, "", "  ")
	if err != nil {
		return err
	}
	n, err := f.WriteAt(append(text, '\n'), 0)
	if err != nil {
		return err
	}
	return f.Truncate(int64(n))
}
