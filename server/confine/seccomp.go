package confine

import (
	"fmt"
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The filter is a list of what is forbidden, since what a later driver may need cannot be known. It covers what Landlock
// does not, or not in older kernels.
var forbidden = []uint32{
	// Other processes
	unix.SYS_PTRACE, unix.SYS_PROCESS_VM_WRITEV, unix.SYS_PIDFD_GETFD, unix.SYS_PIDFD_SEND_SIGNAL, unix.SYS_TKILL, unix.SYS_PROCESS_MADVISE,
	unix.SYS_FORK, unix.SYS_VFORK, unix.SYS_EXECVE, unix.SYS_EXECVEAT,
	// The network
	unix.SYS_IO_URING_SETUP,
	// Files
	unix.SYS_CHMOD, unix.SYS_FCHMODAT, unix.SYS_FCHMODAT2, unix.SYS_CHOWN, unix.SYS_LCHOWN, unix.SYS_FCHOWNAT,
	unix.SYS_SETXATTR, unix.SYS_LSETXATTR, unix.SYS_SETXATTRAT, unix.SYS_OPEN_BY_HANDLE_AT,
	unix.SYS_TRUNCATE, // before Linux 6.2, Landlock lets it shorten the list of revoked tokens
	// The kernel
	unix.SYS_UNSHARE, unix.SYS_SETNS, unix.SYS_MOUNT, unix.SYS_BPF, unix.SYS_PERF_EVENT_OPEN, unix.SYS_USERFAULTFD,
	unix.SYS_KEYCTL, unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY,
}

// Offsets in struct seccomp_data. An argument's low half comes first.
const (
	numberAt, architectureAt, argumentsAt = 0, 4, 16

	x32Bit    = 0x40000000
	fioSetOwn = 0x8901

	allow  = unix.SECCOMP_RET_ALLOW
	deny   = unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)
	absent = unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)
	vacant = unix.SECCOMP_RET_ERRNO | uint32(unix.ENOENT)
)

type filter []unix.SockFilter

func load(offset uint32) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}
}

func give(verdict uint32) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: verdict}
}

// when runs body, which must give a verdict, if a test of the loaded word holds.
func when(test uint16, value uint32, body ...unix.SockFilter) filter {
	return append(filter{{Code: unix.BPF_JMP | test | unix.BPF_K, K: value, Jf: uint8(len(body))}}, body...)
}

// byArgument gives one verdict on a call if a test holds between an argument and any of values, and otherwise the other.
func byArgument(call, argument uint32, test uint16, then, otherwise uint32, values ...uint32) filter {
	body := filter{load(argumentsAt + 8*argument)}
	for _, value := range values {
		body = append(body, when(test, value, give(then))...)
	}
	return when(unix.BPF_JEQ, call, append(body, give(otherwise))...)
}

func program(self uint32) filter {
	const is, has = unix.BPF_JEQ, unix.BPF_JSET
	f := filter{load(architectureAt), {Code: unix.BPF_JMP | is | unix.BPF_K, K: unix.AUDIT_ARCH_X86_64, Jt: 1}, give(absent), load(numberAt)}
	parts := []filter{
		when(has, x32Bit, give(absent)),
		when(is, unix.SYS_CLONE3, give(absent)),  // its flags cannot be seen, and the C library falls back on clone
		when(is, unix.SYS_CONNECT, give(vacant)), // cuInit looks for MPS, and this is what it finds on a machine with none
		byArgument(unix.SYS_IOCTL, 1, is, deny, allow, unix.TIOCSTI, unix.TIOCLINUX, fioSetOwn, unix.SIOCSPGRP),
		byArgument(unix.SYS_CLONE, 0, has, allow, deny, unix.CLONE_THREAD),
		byArgument(unix.SYS_SOCKET, 0, is, allow, deny, unix.AF_UNIX, unix.AF_NETLINK), // for the driver and for RDMA
		byArgument(unix.SYS_FCNTL, 1, is, deny, allow, unix.F_SETOWN, unix.F_SETOWN_EX),
		byArgument(unix.SYS_PRLIMIT64, 0, is, allow, deny, 0, self),
	}
	for _, call := range []uint32{unix.SYS_KILL, unix.SYS_TGKILL, unix.SYS_RT_SIGQUEUEINFO, unix.SYS_RT_TGSIGQUEUEINFO, unix.SYS_PROCESS_VM_READV} {
		parts = append(parts, byArgument(call, 0, is, allow, deny, self))
	}
	for _, call := range forbidden {
		parts = append(parts, when(is, call, give(deny)))
	}
	for _, part := range parts {
		f = append(f, part...)
	}
	return append(f, give(allow))
}

// filterSystemCalls applies the filter to every thread.
func filterSystemCalls() error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	f := program(uint32(os.Getpid()))
	header := unix.SockFprog{Len: uint16(len(f)), Filter: &f[0]}
	thread, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(&header)))
	switch {
	case errno != 0:
		return errno
	case thread != 0:
		return fmt.Errorf("thread %d has a filter of its own", thread)
	}
	return nil
}
