package rig

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Machine describes this machine's processor, memory and kernel.
func Machine() string {
	var system unix.Utsname
	_ = unix.Uname(&system) // fails only on a bad pointer
	congestion, _ := os.ReadFile("/proc/sys/net/ipv4/tcp_congestion_control")
	return fmt.Sprintf("%s, %d cores, %.0f GiB, Linux %s, TCP %s", cmp.Or(procField("/proc/cpuinfo", "model name"), runtime.GOARCH),
		runtime.NumCPU(), float64(memory("MemTotal"))/(1<<30), unix.ByteSliceToString(system.Release[:]), bytes.TrimSpace(congestion))
}

// FreeMemory is how many bytes this machine, and the container that we may be in, can spare.
func FreeMemory() int64 {
	free := cmp.Or(memory("MemAvailable"), math.MaxInt64)
	text, _ := os.ReadFile("/sys/fs/cgroup/memory.max")
	if limit, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); err == nil {
		return min(free, limit)
	}
	return free
}

func memory(name string) int64 {
	kib, _ := strconv.ParseInt(strings.TrimSuffix(procField("/proc/meminfo", name), " kB"), 10, 64)
	return kib << 10
}

// procField returns the value in a file's first "name: value" line, if it has one.
func procField(path, name string) string {
	text, _ := os.ReadFile(path)
	for line := range strings.Lines(string(text)) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == name {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

func children(parent int) (pids []int) {
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range dirs {
		if procField(dir+"/status", "PPid") == strconv.Itoa(parent) {
			pid, _ := strconv.Atoi(filepath.Base(dir))
			pids = append(pids, pid)
		}
	}
	return pids
}

// cpuTime reads the clock of clock_getcpuclockid(3). Unlike the ticks in /proc, it counts every nanosecond of every thread.
func cpuTime(pid int) time.Duration { return readClock(int32(^pid<<3 | 2)) }

// readClock returns 0 for a process that has gone.
func readClock(id int32) time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(id, &now)
	return time.Duration(now.Nano())
}
