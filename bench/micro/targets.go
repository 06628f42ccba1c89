package micro

import (
	"fmt"
	"math"
	"slices"
	"time"

	"rcuda/bench/relay"
	"rcuda/bench/report"
)

// targets lists those of the project's targets for which the run has a figure.
func (r *Results) targets() (all []report.Target) {
	ideal := r.Loopback && !r.Device.RunsKernels // the setting that they are for
	for i, l := range r.Links {
		direct, bare := l.Asked == relay.Shape{}, l.BareRoundTrip.Median()
		var timed []report.Target
		switch {
		case direct:
			timed = append([]report.Target{
				report.AtMost("Blocking call ÷ bare round trip", l.Call.Median()/bare, 1, "×"),
				report.AtMost("Launch ÷ bare round trip", l.Launch.Median()/bare, 0.05, "×"),
				report.AtMost("Step ÷ bare round trip", l.Step.Median()/bare, 1.5, "×"),
			}, l.copyTargets()...)
		case l.Asked.Delay == time.Millisecond:
			timed = append(timed, report.AtMost(fmt.Sprintf("At %v: step ÷ bare round trip", l.Asked), l.Step.Median()/bare, 1.1, "×"))
			if len(l.Copies) > 0 && l.Asked.Rate > 0 {
				c := l.Copies[len(l.Copies)-1]
				name := fmt.Sprintf("At %v: slowest %s copy ÷ bare", l.Asked, report.Size(float64(c.Bytes)))
				timed = append(timed, report.AtLeast(name, c.worst(), 0.9, "×").If(c.Bytes >= bulkSize/growth))
			}
		}
		for _, t := range timed {
			all = append(all, t.If(ideal))
		}
		if i == 0 {
			all = append(all, l.sessionTargets(ideal && direct, r.Device.Transport != "rdma")...)
		}
	}
	return slices.DeleteFunc(all, func(t report.Target) bool { return math.IsNaN(t.Value) || math.IsInf(t.Value, 0) })
}

// kinds names a size's four ratios.
var kinds = [4]string{"pageable upload", "pageable download", "pinned upload", "pinned download"}

// ratios divides each throughput by the bare socket's.
func (c Copy) ratios() [4]float64 {
	up, down := c.Bare.Up.Median(), c.Bare.Down.Median()
	return [4]float64{up / c.Pageable.Up.Median(), down / c.Pageable.Down.Median(), up / c.Pinned.Up.Median(), down / c.Pinned.Down.Median()}
}

func (c Copy) worst() float64 {
	ratios := c.ratios()
	return slices.Min(ratios[:])
}

// bulk returns the copies of the targets' size, or else the largest.
func (l *Link) bulk() (c Copy) {
	for _, candidate := range l.Copies {
		if candidate.Bytes <= bulkSize {
			c = candidate
		}
	}
	return c
}

func (l *Link) copyTargets() (all []report.Target) {
	c := l.bulk()
	for i, ratio := range c.ratios() {
		name := fmt.Sprintf("%s %s ÷ bare throughput", report.Size(float64(c.Bytes)), kinds[i])
		all = append(all, report.AtLeast(name, ratio, 0.9, "×").If(c.Bytes == bulkSize))
	}
	return all
}

func (l *Link) sessionTargets(ideal, onTCP bool) (all []report.Target) {
	// Moving to RDMA takes round trips of its own, most of which are not counted.
	all = append(all, report.AtMost("Round trips to the first kernel", l.Start.RoundTrips.Median(), 5, "").If(onTCP))
	if len(l.Clients) > 1 {
		last := l.Clients[len(l.Clients)-1]
		name := fmt.Sprintf("Call rate of %d clients ÷ the best total", last.Clients)
		all = append(all, report.AtLeast(name, 100*last.Rcuda.Median()/l.bestRate(), 80, "%").If(ideal && last.Clients == 32))
	}
	if l.Idle != nil {
		all = append(all,
			report.Under("Share of a core for an idle client", 100*l.Idle.of("client"), 0.1, "%"),
			report.Under("Share of a core for an idle server", 100*l.Idle.of("server"), 0.1, "%").If(ideal))
	}
	return all
}

func (l *Link) bestRate() (best float64) {
	for _, c := range l.Clients {
		best = max(best, c.Rcuda.Median())
	}
	return best
}

func (i *Idle) of(side string) float64 {
	if cores, seen := i.Cores[side]; seen {
		return cores
	}
	return math.NaN()
}
