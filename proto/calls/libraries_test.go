package calls

import (
	"math"
	"math/rand/v2"
	"testing"

	"rcuda/proto/libcall"
)

type sharedOnly struct {
	*libcall.Library
	args []int64
}

func (s sharedOnly) Evaluate(e libcall.Expression) int64 {
	if e < 0 {
		return 1
	}
	return s.Library.Evaluate(e, s.args, s)
}

func (sharedOnly) Int(string) int64 { return 0 }

// The worker evaluates these on whatever a client sends.
func TestSharedExpressionsTakeAnyNumbers(t *testing.T) {
	random, edges := rand.New(rand.NewPCG(1, 2)), []int64{0, 1, -1, 2, 8, math.MaxInt32, math.MinInt32, math.MaxInt64, math.MinInt64}
	for i := range Libraries {
		for j := range Libraries[i].Len() {
			f := Libraries[i].Function(j)
			args := make([]int64, f.Words)
			for range 40 {
				for k := range args {
					args[k] = edges[random.IntN(len(edges))]
				}
				f.Normalise(args)
				f.Consistent(args, sharedOnly{})
				if f.Derive(args, sharedOnly{f.Library, args}); !f.Consistent(args, sharedOnly{}) {
					t.Fatalf("%s disagrees with itself on %v", f.Name, args)
				}
			}
		}
	}
}
