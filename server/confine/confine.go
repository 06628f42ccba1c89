// Package confine takes from a worker process all that a session does not need: root, files, the network and other
// processes. The supervisor draws up a Policy once, and each worker applies it to all of its threads.
package confine

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"syscall"

	"github.com/landlock-lsm/go-landlock/landlock"
	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"
)

// Policy is what a worker keeps.
type Policy struct {
	User      *User    // nil to stay the server's
	Sandbox   bool     // Landlock and seccomp
	Libraries []string // directories that it may read
	RDMA      bool
	Cache     string // holds a JIT cache for each tenant; empty for none
}

// What NVIDIA's driver, the verbs providers and the C library open, beside libraries.
var (
	readableDirs  = []string{"/proc", "/sys", "/etc/libibverbs.d", "/etc/nvidia", "/usr/share/nvidia"}
	readableFiles = []string{"/etc/ld.so.cache", "/etc/localtime", "/dev/urandom", "/dev/random"}
	devices       = []string{"/dev/null", "/dev/zero", "/dev/nvidia*", "/dev/dxg", "/dev/nvmap", "/dev/nvgpu", "/dev/nvhost*"}
)

// Landlock returns the version that this kernel has, or 0.
func Landlock() int {
	version, err := ll.LandlockGetABIVersion()
	if err != nil {
		return 0
	}
	return version
}

// Apply confines this process for good. It calls load while the driver's file is still within reach. Or else it starts the
// process again, so it must come before anything takes over the inherited descriptors.
func (p Policy) Apply(tenant, driver string, load func()) error {
	if os.Getenv(envRestarted) == "" {
		if err := p.changeCredentials(tenant, driver, load); err != nil {
			return err
		}
	}
	if p.User != nil || p.Sandbox && Landlock() == 0 { // keeps the user's other processes out of /proc/PID/mem
		if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
			return err
		}
	}
	if !p.Sandbox {
		return nil
	}
	if err := filterSystemCalls(); err != nil {
		return fmt.Errorf("applying seccomp: %w", err)
	}
	return nil
}

func (p Policy) changeCredentials(tenant, driver string, load func()) error {
	rules := p.rules(p.openCache(tenant))
	var again *restart
	if _, err := os.Stat(rdmaDevices); err == nil && p.RDMA && (p.Sandbox || p.User != nil) {
		again, rules = p.prepareRestart(driver), append(rules, landlock.ROFiles(executable))
	} else {
		load()
	}
	if p.User != nil {
		if err := p.User.become(); err != nil {
			return fmt.Errorf("becoming user %d: %w", p.User.UID, err)
		}
	}
	if p.Sandbox {
		if err := landlock.V9.BestEffort().Restrict(rules...); err != nil {
			return fmt.Errorf("applying Landlock: %w", err)
		}
	}
	if again != nil {
		return again.run()
	}
	return nil
}

func (p Policy) rules(cache string) []landlock.Rule {
	rules := []landlock.Rule{
		landlock.RODirs(readableDirs...).IgnoreIfMissing(),
		landlock.ROFiles(readableFiles...).IgnoreIfMissing(),
		// cuInit fails if it cannot name its threads. A rule on /proc/self would not last, as the kernel remakes its inodes.
		landlock.RWFiles("/proc").IgnoreIfMissing(),
	}
	for _, dir := range p.Libraries {
		rules = append(rules, landlock.RODirs(dir).IgnoreIfMissing())
	}
	patterns := devices
	if p.RDMA {
		patterns = append([]string{rdmaDevices}, patterns...)
	}
	for _, pattern := range patterns {
		paths, _ := filepath.Glob(pattern)
		rules = append(rules, landlock.RWFiles(paths...).WithIoctlDev().IgnoreIfMissing())
	}
	if cache != "" {
		rules = append(rules, landlock.RWDirs(cache))
	}
	return rules
}

// openCache gives the driver a JIT cache that no other tenant's worker can plant code in, or else none.
func (p Policy) openCache(tenant string) string {
	name := sha256.Sum256([]byte(tenant))
	dir := filepath.Join(p.Cache, hex.EncodeToString(name[:16]))
	err := os.ErrNotExist
	if p.Cache != "" {
		err = os.MkdirAll(dir, 0o700)
	}
	if err == nil && p.User != nil { // who cannot search the directories above it
		var fd int
		if fd, err = unix.Open(dir, unix.O_DIRECTORY|unix.O_NOFOLLOW, 0); err == nil {
			dir, err = throughDescriptor(fd), unix.Fchown(fd, p.User.UID, p.User.GID)
		}
	}
	if err != nil || os.Setenv("CUDA_CACHE_PATH", dir) != nil {
		_ = os.Setenv("CUDA_CACHE_DISABLE", "1")
		return ""
	}
	return dir
}

func throughDescriptor(fd int) string { return fmt.Sprint("/proc/self/fd/", fd) }

func (u *User) become() error {
	if hasCapability(unix.CAP_IPC_LOCK) { // the limit did not bind root, and RDMA needs more than the usual one
		var limit unix.Rlimit
		if unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: unix.RLIM_INFINITY, Max: unix.RLIM_INFINITY}) != nil && unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) == nil {
			_ = unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: limit.Max, Max: limit.Max})
		}
	}
	err := errors.Join(syscall.Setgroups(u.Groups), syscall.Setresgid(u.GID, u.GID, u.GID), syscall.Setresuid(u.UID, u.UID, u.UID))
	// That has cleared the signal for the supervisor's death, which belongs to a thread. This one never ends.
	armed := make(chan error)
	go func() {
		runtime.LockOSThread()
		armed <- unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL), 0, 0, 0)
		select {}
	}()
	return errors.Join(err, <-armed)
}
