package topology

import (
	"cmp"
	"flag"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", "500")
	m.Run()
}

func parse(t *testing.T, description string, n int) Links {
	t.Helper()
	links, err := Parse(description, n)
	if err != nil {
		t.Fatal(err)
	}
	return links
}

func slowestOf(links Links, ring []int) (slowest Link) {
	for i, c := range ring {
		slowest = Slower(slowest, links.Between(c, ring[(i+1)%len(ring)]))
	}
	return slowest
}

// bestRing tries every order of the cards from the given one on.
func bestRing(links Links, cards []int, from int) (best Link) {
	if from >= len(cards) {
		return slowestOf(links, cards)
	}
	for i := from; i < len(cards); i++ {
		cards[from], cards[i] = cards[i], cards[from]
		if l := bestRing(links, cards, from+1); l.Compare(best) > 0 {
			best = l
		}
		cards[from], cards[i] = cards[i], cards[from]
	}
	return best
}

func groupsOf(links Links) map[Set]bool {
	groups := map[Set]bool{}
	for start := range links {
		groups[SetOf(start)] = true
		for _, least := range slices.Concat(links...) {
			reached := []int{start}
			for i := 0; i < len(reached); i++ {
				for c := range links {
					if !slices.Contains(reached, c) && links.Between(reached[i], c).Compare(least) >= 0 {
						reached = append(reached, c)
					}
				}
			}
			groups[SetOf(reached...)] = true
		}
	}
	return groups
}

func TestChooseAgainstBruteForce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		links := Unknown(rapid.IntRange(1, 8).Draw(t, "cards"))
		for _, row := range links {
			for i := range row {
				row[i] = Link{Kind(rapid.IntRange(int(Switch), int(NVLink)).Draw(t, "kind")), rapid.Int64Range(1, 4).Draw(t, "bandwidth")}
			}
		}
		all := All(len(links))
		usable := all &^ Set(rapid.Uint64Max(uint64(all-1)).Draw(t, "unusable"))
		free := all &^ Set(rapid.Uint64Max(uint64(all)).Draw(t, "taken"))
		k := 1 + rapid.IntRange(0, 99).Draw(t, "k")%usable.Len()

		type result struct {
			cards   Set
			slowest Link
			broken  int
			remains int64
		}
		var results []result
		groups := groupsOf(links)
		for cards := Set(1); cards <= all; cards++ {
			if cards&^usable != 0 || cards.Len() != k {
				continue
			}
			r := result{cards: cards, slowest: bestRing(links, cards.Cards(), 1)}
			for g := range groups {
				if g&free == g && g&cards != 0 {
					r.broken += g.Len()
				}
			}
			for _, a := range (free &^ cards).Cards() {
				for _, b := range (free &^ cards).Cards() {
					r.remains += links.Between(a, b).Bandwidth
				}
			}
			results = append(results, r)
		}
		want := slices.MinFunc(results, func(a, b result) int {
			return cmp.Or(b.slowest.Compare(a.slowest), cmp.Compare(a.broken, b.broken), cmp.Compare(b.remains, a.remains))
		})
		got := NewLayout(links).Choose(usable, free, k)
		if len(got.Ring) != k || SetOf(got.Ring...) != want.cards || got.Slowest != want.slowest || got.Broken != want.broken ||
			slowestOf(links, got.Ring) != want.slowest {
			t.Fatalf("got %+v, want %+v", got, want)
		}
	})
}

func TestSmallRequestsKeepGroupsIntact(t *testing.T) {
	layout := NewLayout(parse(t, "numa:8,switch:4,nvlink:2", 16))
	for _, c := range []struct {
		taken, want []int
	}{
		{[]int{13}, []int{12}},
		{[]int{13}, []int{14, 15}},
		{[]int{13}, []int{8, 9, 10, 11}},
		{[]int{13}, []int{12, 14, 15}},
		{[]int{4, 5, 6, 7}, []int{0}},
		{[]int{1, 8, 9}, []int{10, 11}},
		{[]int{0}, []int{8, 9, 10, 11, 12, 13, 14, 15}},
	} {
		free := All(16) &^ SetOf(c.taken...)
		if got := layout.Choose(free, free, len(c.want)); SetOf(got.Ring...) != SetOf(c.want...) {
			t.Errorf("beside %v: got %v, want %v", c.taken, got.Ring, c.want)
		}
	}
}

func TestLargeServersFindTheNearestGroupThatHasRoom(t *testing.T) {
	links := parse(t, "numa:32,switch:8,nvlink:4", MaxCards)
	layout := NewLayout(links)
	rapid.Check(t, func(t *rapid.T) {
		free := Set(rapid.Uint64().Draw(t, "free")) | 0x1111_1111_1111_1113
		k := rapid.IntRange(2, 17).Draw(t, "k")
		want := System
		for size, kind := range map[int]Kind{32: NUMA, 8: Switch, 4: NVLink} {
			for start := 0; start < MaxCards; start += size {
				if (free >> start & All(size)).Len() >= k {
					want = max(want, kind)
				}
			}
		}
		got := layout.Choose(free, free, k)
		if cards := SetOf(got.Ring...); cards.Len() != k || cards&^free != 0 || got.Slowest.Kind != want || slowestOf(links, got.Ring) != got.Slowest {
			t.Fatalf("got %+v, want %v", got, want)
		}
	})
}

func TestDescription(t *testing.T) {
	links := parse(t, "nv2:0+5,switch:2,numa:4", 6)
	for pair, want := range map[[2]int]string{{5, 0}: "NVLink, 50 GB/s", {4, 5}: "PCIe switch, 12.6 GB/s", {1, 2}: "NUMA node, 7.875 GB/s",
		{3, 4}: "between NUMA nodes, 4.725 GB/s", {3, 3}: "none"} {
		if got := links.Between(pair[0], pair[1]).String(); got != want {
			t.Errorf("%v: got %s, want %s", pair, got, want)
		}
	}
	if !reflect.DeepEqual(links, parse(t, " NUMA : 4; Switch:2\r\n NV2: 5 + 0,", 6)) {
		t.Error("case, spacing or order changed the links")
	}
	for description, want := range map[string]string{"pcie:2": "want a kind", "nv0:2": "want a kind", "numa": "after the colon",
		"numa:0": "from 1 to 64", "nvlink:0+6": "no card 6", "nvlink:0+-1": "after the colon", strings.Repeat(" ", 1<<17): "at most"} {
		if _, err := Parse(description, 6); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.20q: got %v, want %q", description, err, want)
		}
	}
}

func FuzzDescription(f *testing.F) {
	f.Add("numa:8,nv3:0+9+9,switch:64", 10)
	f.Fuzz(func(t *testing.T, description string, n int) {
		if links, err := Parse(description, n); err == nil && (len(links) != n || links.Check() != nil) {
			t.Fatal(links)
		}
	})
}

func TestAllReduce(t *testing.T) {
	if got := (Link{Switch, 10e9}).AllReduce(4, 1e9); math.Abs(got-0.15) > 1e-12 || (Link{}).AllReduce(1, 1e9) != 0 {
		t.Error(got)
	}
}
