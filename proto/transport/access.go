package transport

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// A transport that copies in user space must survive a bad pointer as a system call does. Inside a C program no
// handler of Go's turns a fault into a panic, so the kernel is asked first, wherever the copy is long enough to pay for that.
const probedBytes = 4 << 10

func copySmall(dst, src []byte) bool {
	_, ok := guardedCopy(dst, src)
	return ok
}

func copyFromCaller(dst, src []byte) bool { return checkedCopy(dst, src, src, unix.MADV_POPULATE_READ) }

func copyToCaller(dst, src []byte) bool { return checkedCopy(dst, src, dst, unix.MADV_POPULATE_WRITE) }

func checkedCopy(dst, src, callers []byte, advice uintptr) bool {
	if len(src) <= probedBytes {
		return copySmall(dst, src)
	}
	// This also maps fresh pages in one go, which is quicker than a fault for each.
	start := addressOf(callers)
	page := start &^ uintptr(os.Getpagesize()-1)
	if _, _, errno := unix.Syscall(unix.SYS_MADVISE, page, start-page+uintptr(len(src)), advice); errno == 0 {
		return copySmall(dst, src)
	}
	return kernelCopy(dst, src)
}

// kernelCopy is slower, and serves before Linux 5.14.
func kernelCopy(dst, src []byte) bool {
	to := [1]unix.Iovec{{Base: &dst[0], Len: uint64(len(src))}}
	from := [1]unix.RemoteIovec{{Base: addressOf(src), Len: len(src)}}
	n, err := unix.ProcessVMReadv(os.Getpid(), to[:], from[:], 0)
	if err != nil && !errors.Is(err, unix.EFAULT) { // such as a container that forbids the call
		return copySmall(dst, src)
	}
	return n == len(src)
}
