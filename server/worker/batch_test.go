package worker

import (
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestOverlappingWorkIsChargedOnce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var k clock
		var charged time.Duration
		busy := map[int]bool{}
		for range 20 {
			from, length := rapid.IntRange(-100, 100).Draw(t, "from"), rapid.IntRange(0, 30).Draw(t, "length")
			for at := range length {
				busy[from+at] = true
			}
			if charged += k.cover(stretch{time.Duration(from), time.Duration(from + length)}); int(charged) != len(busy) {
				t.Fatalf("charged %d for %d", charged, len(busy))
			}
		}
	})
}
