package monitor_test

import (
	"os"
	"runtime"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	_ "rcuda/proto/monitor"
	"rcuda/proto/monitor/testdata/optin"
)

// With one processor, each goroutine that sleeps in the kernel makes the monitor start a thread for the next.
func TestThreadsThatTheMonitorStartsAreNotSlow(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	var pipe [2]int
	if err := unix.Pipe(pipe[:]); err != nil {
		t.Fatal(err)
	}
	defer unix.Close(pipe[0])
	var asleep, running sync.WaitGroup
	for range 10 {
		asleep.Add(1)
		running.Go(func() {
			if slack, err := unix.PrctlRetInt(unix.PR_GET_TIMERSLACK, 0, 0, 0, 0); slack != optin.UsualSlack() {
				t.Errorf("a goroutine's thread has a slack of %d ns (%v), want %d", slack, err, optin.UsualSlack())
			}
			asleep.Done()
			_, _ = unix.Read(pipe[0], make([]byte, 1))
		})
	}
	asleep.Wait()
	_ = unix.Close(pipe[1])
	running.Wait()
}

func TestOneThreadIsSlow(t *testing.T) {
	threads, err := os.ReadDir("/proc/self/task")
	if err != nil {
		t.Fatal(err)
	}
	slow := 0
	for _, thread := range threads {
		text, err := os.ReadFile("/proc/" + thread.Name() + "/timerslack_ns")
		if os.IsPermission(err) {
			t.Skip("seeing another thread's slack needs CAP_SYS_NICE")
		}
		if strings.TrimSpace(string(text)) == "20000000" {
			slow++
		}
	}
	if slow != 1 {
		t.Errorf("%d of %d threads are slow", slow, len(threads))
	}
}
