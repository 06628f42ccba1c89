package placement

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math/bits"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"rcuda/proto/share"
	"rcuda/proto/topology"
)

func pick[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }

func randomServer(r *rand.Rand, name string) Server {
	s := machine(name, pick(r, "X", "X", "Y"), r.IntN(7), pick(r, "", "nvlink:8", "numa:4,nv2:2", "switch:3"))
	s.Network, s.Closed = pick[int64](r, 1e9, 1e9, 3e9, 12e9), r.IntN(12) == 0
	for i := range s.Cards {
		switch c := &s.Cards[i]; r.IntN(20) {
		case 0:
			c.Unhealthy = true
		case 1:
			c.Model = "Y"
		case 2, 3:
			c.Memory = 8 * gib
		case 4:
			c.UnreservedSessions, c.UnreservedMemory = 1, pick[uint64](r, 0, 5*gib)
		case 5:
			c.Parts = slices.Repeat([]share.Part{{Mode: share.MemoryOnly, Memory: share.MemoryStep}}, pick(r, 1, 19))
		}
	}
	return s
}

func randomRequest(r *rand.Rand) Request {
	n := pick(r, 1, 1, 2, 2, 3, 4, 5, 7, 9)
	request := Request{Model: pick(r, "", "", "", "x", "y", "x|y", "z"), Policy: pick(r, Policies...), OneServer: r.IntN(4) == 0, Request: pick(r,
		share.Request{MilliGPUs: 1 + r.IntN(600)},
		share.Request{Memory: pick[uint64](r, 1, 4, 8, 12, 20) * gib, Compute: pick(r, 0, 23, 50, 100)},
		share.Request{MilliGPUs: n * share.OneGPU},
		share.Request{MilliGPUs: n * share.OneGPU, Memory: uint64(n) * pick[uint64](r, 0, 2, 10) * gib, Compute: n * pick(r, 0, 30)})}
	if r.IntN(5) == 0 {
		request.Avoid = []string{pick(r, "a", "b", "c")}
	}
	return request
}

// world is the reference. It keeps plain lists, and looks at every card.
type world struct {
	servers map[string]Server
	booked  map[string]Placement
}

func (w world) card(name string, i int) share.Card {
	c := w.servers[name].Cards[i].Card
	c.Parts = slices.Clone(c.Parts)
	for _, id := range slices.Sorted(maps.Keys(w.booked)) {
		for _, s := range w.booked[id].Slots {
			if s.Server == name && s.Card == i {
				c.Parts = append(c.Parts, s.Part)
			}
		}
	}
	return c
}

// usable gives the cards that fit, by model and server.
func (w world) usable(r Request, idle bool) map[string]map[string]topology.Set {
	all := map[string]map[string]topology.Set{"X": {}, "Y": {}}
	for name, s := range w.servers {
		for i, c := range s.Cards {
			state := share.Card{Memory: c.Memory}
			if !idle {
				if state = w.card(name, i); s.Closed || c.Unhealthy || slices.Contains(r.Avoid, name) {
					continue
				}
			}
			if _, err := state.Fit(r.Request); err == nil && slices.Contains([]string{"", "x|y", map[string]string{"X": "x", "Y": "y"}[c.Model]}, r.Model) {
				all[c.Model][name] |= topology.SetOf(i)
			}
		}
	}
	return all
}

// reach is which servers a placement has. One server beats any network.
type reach struct {
	network int64
	servers int
}

func (w world) reach(names []string) reach {
	r := reach{topology.MaxBandwidth, len(names)}
	for _, name := range names {
		if len(names) > 1 {
			r.network = min(r.network, w.servers[name].Network)
		}
	}
	return r
}

func (w world) bestReach(r Request, idle bool) (best reach) {
	for _, sets := range w.usable(r, idle) {
		names := slices.Collect(maps.Keys(sets))
		for subset := uint(1); subset < 1<<len(names); subset++ {
			var chosen []string
			cards := 0
			for i, name := range names {
				if subset>>i&1 != 0 {
					chosen, cards = append(chosen, name), cards+sets[name].Len()
				}
			}
			if x := w.reach(chosen); cards >= r.Cards() && (!r.OneServer || bits.OnesCount(subset) == 1) &&
				cmp.Or(cmp.Compare(x.network, best.network), cmp.Compare(best.servers, x.servers)) > 0 {
				best = x
			}
		}
	}
	return best
}

// rank is lower for the card that a request for one should prefer.
func (w world) rank(r Request, name string, i int) []float64 {
	c := w.card(name, i)
	part, _ := c.Fit(r.Request)
	memory, _ := c.Left()
	left, sign := float64(memory-c.UnreservedMemory-part.Memory)/float64(c.Memory), 1-2*float64(r.Policy.Cards)
	switch {
	case len(c.Parts) > 0:
		return []float64{-sign, sign * left}
	case c.UnreservedSessions > 0:
		return []float64{2, sign * left}
	}
	return []float64{0, 0}
}

func (w world) check(t *rapid.T, r Request, p Placement, err error) {
	r.Request, _ = r.Rounded()
	want := w.bestReach(r, false)
	if refusal, ok := errors.AsType[*Refusal](err); ok {
		if want.servers != 0 || refusal.Never != (w.bestReach(r, true).servers == 0) {
			t.Fatalf("%+v: %v, but the best is %+v", r, err, want)
		}
		return
	}
	taken, first := map[string]topology.Set{}, p.Slots[0]
	usable := w.usable(r, false)
	cards := 0
	for _, s := range p.Slots {
		part, _ := w.card(s.Server, s.Card).Fit(r.Request)
		if part.Card = s.Card; part == s.Part && (usable[w.servers[first.Server].Cards[first.Card].Model][s.Server]&^taken[s.Server])>>s.Card&1 != 0 {
			cards++
		}
		taken[s.Server] |= topology.SetOf(s.Card)
	}
	if cards != r.Cards() || len(p.Slots) != cards || w.reach(slices.Collect(maps.Keys(taken))) != want ||
		want.servers > 1 && p.Slowest != (topology.Link{Kind: topology.Network, Bandwidth: want.network}) && p.Slowest.Bandwidth >= want.network {
		t.Fatalf("%+v: got %+v, but the best is %+v of %v", r, p, want, usable)
	}
	for _, sets := range usable {
		for name, set := range sets {
			if r.Cards() == 1 {
				for _, i := range set.Cards() {
					if slices.Compare(w.rank(r, name, i), w.rank(r, first.Server, first.Card)) < 0 {
						t.Fatalf("%+v: got %+v, but GPU %d of %s is better", r, p, i, name)
					}
				}
			} else if set.Len() >= r.Cards() && (r.Policy.Cards == Binpack || r.Whole()) {
				if other := topology.NewLayout(w.servers[name].Links).Choose(set, 0, r.Cards()); other.Slowest.Compare(p.Slowest) > 0 {
					t.Fatalf("%+v: got %+v, but %s has %+v", r, p, name, other)
				}
			}
		}
	}
}

// restarted builds a fleet that has no history, with its bookings first.
func (w world) restarted(t *rapid.T) *Fleet {
	f := NewFleet()
	for id, p := range w.booked {
		must(t, f.Restore(id, p))
	}
	for _, s := range w.servers {
		must(t, f.Update(s))
	}
	return f
}

func TestAgainstBruteForce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
		f, w := NewFleet(), world{map[string]Server{}, map[string]Placement{}}
		for step := range 80 {
			name := pick(random, "a", "b", "c", "d", "e", "f")
			switch action := random.IntN(20); {
			case action < 3 || step < 6:
				w.servers[name] = randomServer(random, name)
				must(t, f.Update(w.servers[name]))
			case action == 3:
				f.Remove(name)
				delete(w.servers, name)
			case action < 9 && len(w.booked) > 0:
				id := pick(random, slices.Sorted(maps.Keys(w.booked))...)
				if p, _ := f.Release(id); !reflect.DeepEqual(p, w.booked[id]) {
					t.Fatalf("released %+v, not %+v", p, w.booked[id])
				}
				delete(w.booked, id)
			default:
				r := randomRequest(random)
				p, err := f.Place(r)
				w.check(t, r, p, err)
				if again, errAgain := w.restarted(t).Place(r); !reflect.DeepEqual(again, p) || !reflect.DeepEqual(err, errAgain) {
					t.Fatalf("%+v: got %+v, %v, but after a restart %+v, %v", r, p, err, again, errAgain)
				}
				if err == nil {
					w.booked[fmt.Sprint(step)] = p
					must(t, f.Book(fmt.Sprint(step), p))
				}
			}
		}
		for id := range w.booked {
			f.Release(id)
		}
		for name := range w.servers {
			f.Remove(name)
		}
		if n := len(f.servers) + len(f.models) + len(f.layouts) + len(f.booked) + len(f.held); n != 0 {
			t.Fatalf("an empty fleet keeps %+v", f)
		}
	})
}
