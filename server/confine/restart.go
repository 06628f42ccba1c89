package confine

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// A change of user or of Landlock rules leaves each thread with a copy of the credentials, and the kernel lets only threads
// that share the opener's very copy write to an RDMA device. So a worker that may use RDMA starts again, as one thread.
const (
	rdmaDevices  = "/dev/infiniband"
	executable   = "/proc/self/exe"
	envRestarted = "RCUDA_WORKER_RESTARTED"
)

type restart struct{ args []string }

// prepareRestart keeps the driver, which is among the arguments, within the reach of p.User.
func (p Policy) prepareRestart(driver string) *restart {
	r := &restart{slices.Clone(os.Args)}
	path, err := filepath.EvalSymlinks(driver)
	if i := slices.Index(r.args, driver); i > 0 && err == nil && p.User != nil && filepath.IsAbs(driver) && !openToAll(filepath.Dir(driver)) {
		if fd, err := unix.Open(filepath.Dir(path), unix.O_PATH|unix.O_DIRECTORY, 0); err == nil {
			r.args[i] = filepath.Join(throughDescriptor(fd), filepath.Base(path))
		}
	}
	return r
}

func (r *restart) run() error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	err := unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL), 0, 0, 0) // only this thread goes on
	if err == nil {
		err = syscall.Exec(executable, r.args, append(os.Environ(), envRestarted+"=1"))
	}
	return fmt.Errorf("starting rcuda-server again as the worker's user: %w", err)
}
