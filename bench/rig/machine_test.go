package rig

import (
	"os"
	"slices"
	"syscall"
	"testing"
	"time"
)

// An idle session's figure would also be zero if its processes were missed, or their clocks misread.
func TestProcessesAreFoundAndTimed(t *testing.T) {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		t.Fatal(err)
	}
	if got, least := cpuTime(os.Getpid()), time.Duration(usage.Utime.Nano()+usage.Stime.Nano()); got < least || got > least+time.Second {
		t.Errorf("got %v, but getrusage had %v", got, least)
	}
	if !slices.Contains(children(os.Getppid()), os.Getpid()) {
		t.Error("this process is not among its parent's children")
	}
}
