package dense

import (
	"math/rand/v2"
	"testing"
)

func TestAssemblyAgreesWithGo(t *testing.T) {
	t.Run("single", func(t *testing.T) { compareKernels[float32](t, &singleKernel) })
	t.Run("double", func(t *testing.T) { compareKernels[float64](t, &doubleKernel) })
}

func compareKernels[F float](t *testing.T, installed *kernel) {
	const rows, cols, depth = tileRows - 3, tileCols - 1, 5
	s, r := new(space[F]), rand.New(rand.NewPCG(1, 2))
	for _, operand := range [][]F{s.a[:], s.b[:]} {
		for i := range operand {
			operand[i] = F(r.IntN(9) - 4)
		}
	}
	multiply(s.a[:], s.b[:], s.sums[0][:], rows, cols, depth)
	defer func(k kernel) { *installed = k }(*installed)
	*installed = nil
	multiply(s.a[:], s.b[:], s.sums[1][:], rows, cols, depth)
	for at := range cols * tileRows {
		if at%tileRows < rows && s.sums[0][at] != s.sums[1][at] {
			t.Fatalf("sum %d is %v, and in Go %v", at, s.sums[0][at], s.sums[1][at])
		}
	}
}
