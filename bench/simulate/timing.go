package simulate

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"rcuda/bench/report"
	"rcuda/pool/placement"
	"rcuda/proto/share"
	"rcuda/proto/topology"
)

var errInterrupted = errors.New("interrupted")

// cubeMesh is eight cards with one or two NVLinks to four of the others.
const cubeMesh = "numa:8,bridge:4,switch:2,nv1:4,nv1:2+6,nv1:3+7,nv2:0+3,nv2:1+2,nv2:2+3,nv2:4+7,nv2:5+6,nv2:6+7,nv2:0+4,nv2:1+5"

// builds take turns in a simulated fleet.
var builds = []struct {
	model, links string
	cards        int
}{{"switched", "nvlink:8", 8}, {"mesh", cubeMesh, 8}, {"tree", DefaultLinks, 16}, {"plain", "numa:2", 4}}

// kinds are the requests of the timing run, with their shares of it in per cent.
var kinds = []struct {
	name    string
	percent int
	draw    func(*rand.Rand) share.Request
}{
	{"a fraction", 35, func(r *rand.Rand) share.Request { return share.Request{MilliGPUs: 50 + r.IntN(900)} }},
	{"memory and compute", 15, func(r *rand.Rand) share.Request {
		return share.Request{Memory: uint64(1+r.IntN(96)) * share.MemoryStep, Compute: (1 + r.IntN(16)) * share.ComputeStep}
	}},
	{"one card", 30, func(*rand.Rand) share.Request { return share.Request{MilliGPUs: share.OneGPU} }},
	{"2 to 8 cards", 15, func(r *rand.Rand) share.Request { return share.Request{MilliGPUs: (2 + r.IntN(7)) * share.OneGPU} }},
	{"parts of 2 or 4 cards", 3, func(r *rand.Rand) share.Request {
		n := 2 << r.IntN(2)
		return share.Request{MilliGPUs: n * share.OneGPU, Memory: uint64(n) << (31 + r.IntN(3))}
	}},
	{"24 or 32 cards", 2, func(r *rand.Rand) share.Request { return share.Request{MilliGPUs: (24 + 8*r.IntN(2)) * share.OneGPU} }},
}

// Timing is how long placement takes.
type Timing struct {
	Fleets  []FleetTiming `json:"fleets"`
	Choices []Times       `json:"choices"`
}

// FleetTiming is for one size of fleet.
type FleetTiming struct {
	Cards   int     `json:"cards"`
	Servers int     `json:"servers"`
	Refused int     `json:"refused"`
	All     Times   `json:"all"`
	Parts   []Times `json:"parts"`
}

// Times has seconds.
type Times struct {
	Name    string  `json:"name"`
	Count   int     `json:"count"`
	Median  float64 `json:"median"`
	P99     float64 `json:"p99"`
	Slowest float64 `json:"slowest"`
}

func summarise(name string, s report.Samples) Times {
	if len(s) == 0 {
		return Times{Name: name}
	}
	slices.Sort(s)
	return Times{name, len(s), s.Median(), s[len(s)*99/100], s[len(s)-1]}
}

// Time measures fleets of the given sizes, and then the choice among one server's cards.
func Time(ctx context.Context, sizes []int, requests int, seed uint64, progress *report.Progress) (*Timing, error) {
	result, random := &Timing{}, rand.New(rand.NewPCG(seed, 0))
	for _, cards := range sizes {
		progress.Step("placement time: %d cards", cards)
		timing, err := timeFleet(ctx, cards, requests, random)
		if err != nil {
			return nil, err
		}
		result.Fleets = append(result.Fleets, timing)
	}
	progress.Step("placement time: one server")
	var err error
	result.Choices, err = timeChoices(random)
	return result, err
}

// churn is a fleet that is kept about 85% full.
type churn struct {
	*placement.Fleet
	random  *rand.Rand
	live    []booking
	spare   float64 // cards that may still be booked
	next    int
	refused int
	place   []report.Samples // for each kind
	book    report.Samples
}

type booking struct {
	id    string
	worth float64
}

func timeFleet(ctx context.Context, cards, requests int, random *rand.Rand) (t FleetTiming, err error) {
	c := &churn{Fleet: placement.NewFleet(), random: random, place: make([]report.Samples, len(kinds))}
	for ; t.Cards < cards; t.Servers++ {
		b := builds[t.Servers%len(builds)]
		s := server(t.Servers, b.model, min(b.cards, cards-t.Cards))
		links, err := topology.Parse(b.links, b.cards)
		if err != nil {
			return t, err
		}
		s.Links, t.Cards = links[:len(s.Cards)], t.Cards+len(s.Cards)
		if err := c.Update(s); err != nil {
			return t, err
		}
	}
	c.spare = 0.85 * float64(cards)
	run := func(n int) (err error) {
		clear(c.place)
		for c.book, c.refused = nil, 0; n > 0 && err == nil; n-- {
			if err = c.step(); ctx.Err() != nil {
				return errInterrupted
			}
		}
		return err
	}
	// About half of these fill the fleet, and the rest scatter its free cards.
	if err := run(cards * 4 / 5); err != nil {
		return t, err
	}
	if err := run(requests); err != nil {
		return t, err
	}
	t.Refused, t.All = c.refused, summarise("all requests", slices.Concat(c.place...))
	for i, kind := range kinds {
		t.Parts = append(t.Parts, summarise(kind.name, c.place[i]))
	}
	var first report.Samples
	for i := range 10 {
		start := time.Now()
		_, _ = c.Place(placement.Request{Request: share.Request{MilliGPUs: 3 * share.OneGPU, Memory: uint64(3*(i+1)) << 30}}) // a refusal counts too
		first = append(first, time.Since(start).Seconds())
	}
	t.Parts = append(t.Parts, summarise("(booking a placement)", c.book), summarise("(a shape never seen before)", first))
	return t, nil
}

func (c *churn) step() error {
	for c.spare < 0 && len(c.live) > 0 {
		i, last := c.random.IntN(len(c.live)), len(c.live)-1
		c.Release(c.live[i].id)
		c.spare += c.live[i].worth
		c.live[i] = c.live[last]
		c.live = c.live[:last]
	}
	kind := 0
	for percent := c.random.IntN(100); percent >= kinds[kind].percent; kind++ {
		percent -= kinds[kind].percent
	}
	r := placement.Request{Request: kinds[kind].draw(c.random)}
	if c.random.IntN(4) == 0 {
		r.Model = builds[c.random.IntN(len(builds))].model
	}
	if c.random.IntN(10) == 0 {
		r.Policy = placement.Policy{Servers: placement.Spread, Cards: placement.Spread}
	}
	start := time.Now()
	p, refusal := c.Place(r)
	c.place[kind] = append(c.place[kind], time.Since(start).Seconds())
	if refusal != nil {
		c.refused++
		return nil
	}
	c.next++
	b := booking{id: strconv.Itoa(c.next)}
	for _, slot := range p.Slots {
		b.worth += share.Card{Memory: cardMemory}.Worth(slot.Part)
	}
	c.live, c.spare = append(c.live, b), c.spare-b.worth
	start = time.Now()
	err := c.Book(b.id, p)
	c.book = append(c.book, time.Since(start).Seconds())
	return err
}

// timeChoices times the search itself, which a fleet mostly spares itself by remembering.
func timeChoices(random *rand.Rand) (times []Times, err error) {
	irregular := topology.Unknown(NodeCards)
	for _, row := range irregular {
		for i := range row {
			row[i] = topology.Link{Kind: topology.NVLink, Bandwidth: 1e9 + random.Int64N(1e11)}
		}
	}
	for _, node := range []struct{ name, links string }{{"PCIe tree", DefaultLinks}, {"NVSwitch", "nvlink:16"}, {"random links", ""}} {
		links := irregular
		if node.links != "" {
			if links, err = topology.Parse(node.links, NodeCards); err != nil {
				return nil, err
			}
		}
		layout, all := topology.NewLayout(links), topology.All(NodeCards)
		for k := 2; k <= 8; k++ {
			var s report.Samples
			for range 11 {
				start := time.Now()
				layout.Choose(all, all, k)
				s = append(s, time.Since(start).Seconds())
			}
			times = append(times, summarise(node.name+", "+strconv.Itoa(k)+" cards", s))
		}
	}
	return times, nil
}
