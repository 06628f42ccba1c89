package dense

import "unsafe"

// A kernel adds to a block of sums that is kernelBytes high and kernelCols wide. Its strides are in bytes; the sums
// have a's.
type kernel func(a, b, sums unsafe.Pointer, aStride, bStride uintptr, depth int)

const (
	kernelBytes = 64
	kernelCols  = 6
)

// The kernels are nil on a machine that we have no assembly for.
var singleKernel, doubleKernel kernel

// multiply adds the product of two slabs to a tile's sums. A kernel runs over the tile's edge, into sums that are not used.
func multiply[F float](a, b, sums []F, rows, cols, depth int) {
	size, run := unsafe.Sizeof(a[0]), singleKernel
	if size == 8 {
		run = doubleKernel
	}
	if run == nil {
		for j := range cols {
			column := sums[j*tileRows:][:rows]
			for k, factor := range b[j*slabDepth:][:depth] {
				for i, v := range a[k*tileRows:][:rows] {
					column[i] += v * factor
				}
			}
		}
		return
	}
	for i := 0; i < rows; i += kernelBytes / int(size) {
		for j := 0; j < cols; j += kernelCols {
			run(unsafe.Pointer(&a[i]), unsafe.Pointer(&b[j*slabDepth]), unsafe.Pointer(&sums[i+j*tileRows]), tileRows*size, slabDepth*size, depth)
		}
	}
}
