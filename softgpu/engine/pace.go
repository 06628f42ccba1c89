package engine

import (
	"slices"
	"strings"
)

// On a GPU, warps leave a barrier together. So if each reads shared memory then, and overwrites it only much later, all
// get the old value, and released programs have that race without knowing. Here a warp would run on alone, so it lets the
// others catch up before such a store. A store that follows closely is a race on a GPU too, and is left to show.
const muchLater = 16 // instructions

// pace follows a function's text from each barrier.
type pace struct {
	afterBarrier bool
	sinceLoad    int // counting the first shared load, or 0 before it
}

// keepPace comes before the lowering of each instruction.
func (l *lowering) keepPace() {
	p, in := &l.pace, l.in
	if (in.Op == "bar" || in.Op == "barrier") && !slices.Contains(in.Modifiers, "warp") {
		*p = pace{afterBarrier: true}
	}
	if !p.afterBarrier {
		return
	}
	shared := slices.ContainsFunc(in.Modifiers, func(m string) bool { return strings.HasPrefix(m, "shared") })
	switch {
	case shared && in.Op == "st" && p.sinceLoad >= muchLater:
		*p = pace{}
		l.pause(control, op{run: (*warp).stepAside})
	case p.sinceLoad > 0 || shared && in.Op == "ld":
		p.sinceLoad++
	}
}

// stepAside ends the warp's turn, and leaves its lanes in their order.
func (w *warp) stepAside(_ *op, mask uint32) {
	w.queue(path{w.frame, w.at.next[0], mask, runnable})
	w.aside = true
}
