package daemon

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
)

// detachCommand starts the private server of `rcuda run`, which then becomes the user's program. That program
// must not find a child it never started, nor share its terminal's signals or its descriptors with the server.
func detachCommand() *cobra.Command {
	return &cobra.Command{
		Use:                "detach FLAG...",
		Hidden:             true,
		DisableFlagParsing: true,
		RunE: func(_ *cobra.Command, flags []string) error {
			self, err := os.Executable()
			if err != nil {
				return err
			}
			open, err := os.ReadDir("/proc/self/fd")
			if err != nil {
				return err
			}
			for _, entry := range open {
				if fd, _ := strconv.Atoi(entry.Name()); fd > syscall.Stderr {
					syscall.CloseOnExec(fd)
				}
			}
			cmd := exec.Command(self, flags...)
			cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
			cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
			return cmd.Start()
		},
	}
}

// awaitUsers returns when nobody is left to use the private server at addr. Jobs that its owner left in the
// background are known by the environment that they inherited.
func awaitUsers(owner int, addr string) {
	awaitExit(owner)
	// Whoever reads the owner's stderr to its end must not wait for this process.
	if null, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0); err == nil {
		_ = unix.Dup2(int(null.Fd()), syscall.Stderr)
		null.Close()
	}
	// One look can miss a process in the middle of a fork or an exec.
	const looks, pause = 3, 20 * time.Millisecond
	for empty := 0; empty < looks; time.Sleep(pause) {
		users := findUsers(addr)
		if empty++; len(users) > 0 {
			empty = 0
		}
		for _, pid := range users {
			awaitExit(pid)
		}
	}
}

// findUsers lists the processes that were started with addr as their server, and our workers, which stand for
// clients that have since overwritten their environment.
func findUsers(addr string) (pids []int) {
	setting, child := []byte("\x00RCUDA_SERVER="+addr+"\x00"), fmt.Appendf(nil, "\nPPid:\t%d\n", os.Getpid())
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		environ, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid)) // not another user's, which a worker may be
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		if bytes.Contains(append([]byte{0}, environ...), setting) || bytes.Contains(status, child) {
			pids = append(pids, pid)
		}
	}
	return pids
}

// awaitExit returns when a process has ended, without reaping it.
func awaitExit(pid int) {
	if fd, err := unix.PidfdOpen(pid, 0); err == nil {
		defer unix.Close(fd)
		for err = unix.EINTR; errors.Is(err, unix.EINTR); {
			_, err = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, -1)
		}
		return
	}
	// Kernels before 5.3 and some sandboxes have no pidfd.
	for running(pid) {
		time.Sleep(50 * time.Millisecond)
	}
}

// running counts a zombie as ended, unless only its first thread has.
func running(pid int) bool {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return !errors.Is(unix.Kill(pid, 0), unix.ESRCH)
	}
	return !bytes.Contains(status, []byte("\nState:\tZ")) || !bytes.Contains(status, []byte("\nThreads:\t1\n"))
}
