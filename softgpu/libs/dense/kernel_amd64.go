package dense

import (
	"unsafe"

	"golang.org/x/sys/cpu"
)

func init() {
	if cpu.X86.HasAVX2 && cpu.X86.HasFMA {
		singleKernel, doubleKernel = singleAVX2, doubleAVX2
	}
}

func singleAVX2(a, b, sums unsafe.Pointer, aStride, bStride uintptr, depth int)

func doubleAVX2(a, b, sums unsafe.Pointer, aStride, bStride uintptr, depth int)
