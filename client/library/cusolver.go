package library

import (
	"slices"
	"sync"

	"rcuda/proto/abi/cublas"
	"rcuda/proto/abi/cutypes"
	"rcuda/proto/libcall"
)

// twoWay reports whether each option, such as a triangle or a side, is the first or the second of its kind.
func twoWay(options ...int64) bool { return slices.Min(options) >= 0 && slices.Max(options) <= 1 }

func sameLapackType(a, b int64) bool {
	return a == b && libcall.OneOf(a, int64(cutypes.CUDA_R_32F), int64(cutypes.CUDA_R_64F), int64(cutypes.CUDA_C_32F), int64(cutypes.CUDA_C_64F))
}

// reflects reports whether k reflections can be applied to that side of an m by n matrix.
func reflects(side, m, n, k, lda, ldc int64) bool {
	order := libcall.Pick(side == int64(cublas.CUBLAS_SIDE_LEFT), m, n)
	return twoWay(side) && libcall.IsMatrix(m, n, ldc) && libcall.IsMatrix(order, k, lda) && k <= order
}

// decomposes checks the arguments of gesvd, which takes only matrices that are at least as tall as they are wide.
func decomposes(jobU, jobVT, m, n, lda, ldu, ldvt int64) bool {
	return libcall.OneOf(jobU, 'A', 'S', 'N') && libcall.OneOf(jobVT, 'A', 'S', 'N') && m >= n &&
		libcall.IsMatrix(m, n, min(lda, ldu)) && libcall.Holds(ldvt, n)
}

// keepSizes notes in a sparse factorisation the sizes that later steps need and do not take.
func (t *Thread) keepSizes(c *Call) Status {
	status := t.forward(c)
	if status != 0 {
		return status
	}
	info := objectOf(c.Arg("info"))
	if c.Param("csrRowPtrA") != nil {
		info.Put("n", c.Arg("n"))
	}
	if c.Param("workspaceInBytes") != nil {
		info.Put("workspaceInBytes", element[int64](c.Arg("workspaceInBytes"), 0))
	}
	for _, name := range []string{"nnzLRef", "nnzURef"} {
		if c.Param(name) != nil {
			info.Put(name, int64(element[int32](c.Arg(name), 0)))
		}
	}
	return 0
}

// A permutation is not told the size of its workspace, so it gets the most that any has asked for.
var permutation struct {
	sync.Mutex
	workspace int64
}

func (t *Thread) sizePermutation(c *Call) Status {
	status := t.forward(c)
	if status == 0 {
		permutation.Lock()
		defer permutation.Unlock()
		permutation.workspace = max(permutation.workspace, element[int64](c.Arg("bufferSizeInBytes"), 0))
	}
	return status
}

func permutationWorkspace() int64 {
	permutation.Lock()
	defer permutation.Unlock()
	return permutation.workspace
}
