package driver

import (
	"fmt"
	"slices"
	"strings"
)

// envVisible hides cards, as it does NVIDIA's. Only whole UUIDs of these cards count, so that a value which is meant for a
// machine's real GPUs changes nothing.
const envVisible = "CUDA_VISIBLE_DEVICES"

// visible returns the numbers of the cards to show, in order.
func visible(list string, count int, seed string) (shown []int) {
	var all []int
	var uuids []string
	for number := range count {
		u := cardUUID(number, seed).Bytes
		all, uuids = append(all, number), append(uuids, fmt.Sprintf("GPU-%x-%x-%x-%x-%x", u[:4], u[4:6], u[6:8], u[8:10], u[10:]))
	}
	for entry := range strings.SplitSeq(list, ",") {
		number := slices.Index(uuids, entry)
		if number < 0 || slices.Contains(shown, number) {
			break
		}
		shown = append(shown, number)
	}
	if shown == nil {
		return all
	}
	return shown
}
