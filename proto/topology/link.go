// Package topology says how the cards of one server are linked, and picks cards that are close together.
package topology

import (
	"cmp"
	"fmt"
	"math/bits"
)

// MaxCards is the most that one server may have.
const MaxCards = 64

// Set has a bit for each card of a server.
type Set uint64

// All is the set of the first n cards.
func All(n int) Set { return 1<<n - 1 }

// SetOf collects cards.
func SetOf(cards ...int) (s Set) {
	for _, c := range cards {
		s |= 1 << c
	}
	return s
}

// Len counts the cards.
func (s Set) Len() int { return bits.OnesCount64(uint64(s)) }

func (s Set) first() int { return bits.TrailingZeros64(uint64(s)) }

// Cards lists them in ascending order.
func (s Set) Cards() []int {
	cards := make([]int, 0, s.Len())
	for ; s != 0; s &= s - 1 {
		cards = append(cards, s.first())
	}
	return cards
}

// Kind is the farthest thing that traffic between two cards must cross.
type Kind uint8

// The kinds, from far to near.
const (
	None Kind = iota // one card alone needs no link
	Network
	System
	NUMA
	HostBridge
	Switches
	Switch
	NVLink
)

var kindNames = [...]string{"none", "network", "between NUMA nodes", "NUMA node", "host bridge", "PCIe switches", "PCIe switch", "NVLink"}

func (k Kind) String() string {
	if k > NVLink {
		return fmt.Sprint("kind ", uint8(k))
	}
	return kindNames[k]
}

// Link joins two cards.
type Link struct {
	Kind      Kind  `json:"kind"`
	Bandwidth int64 `json:"bandwidth"` // bytes a second, in each direction
}

// Nominal rates, in bytes a second.
const (
	NVLinkRate  = 25e9    // one link of the second to fourth generation
	DefaultPCIe = 15.75e9 // 16 lanes of the third generation
	// MaxBandwidth keeps sums over all pairs far from overflowing.
	MaxBandwidth = 1e14
)

// pciePercent is how much of a slot's rate we assume that each path delivers. The figures give an order; they are not measured.
var pciePercent = map[Kind]int64{Switch: 80, Switches: 75, HostBridge: 60, NUMA: 50, System: 30}

// OverPCIe is a link from System to Switch, between cards of which the slower has a slot of the given rate.
func OverPCIe(kind Kind, slot int64) Link { return Link{kind, slot * pciePercent[kind] / 100} }

// Compare is negative if l is the slower link, or as fast but farther.
func (l Link) Compare(other Link) int {
	return cmp.Or(cmp.Compare(l.Bandwidth, other.Bandwidth), cmp.Compare(l.Kind, other.Kind))
}

// Slower returns the slower of two links, of those that exist.
func Slower(a, b Link) Link {
	if a.Kind == None || b.Kind != None && b.Compare(a) < 0 {
		return b
	}
	return a
}

func (l Link) String() string {
	if l.Kind == None {
		return l.Kind.String()
	}
	return fmt.Sprintf("%v, %.4g GB/s", l.Kind, float64(l.Bandwidth)/1e9)
}

// AllReduce models the seconds that a ring of cards takes to sum a buffer, if l is its slowest link.
func (l Link) AllReduce(cards int, bytes float64) float64 {
	if cards < 2 {
		return 0
	}
	return 2 * float64(cards-1) / float64(cards) * bytes / float64(l.Bandwidth)
}

// Links has a row for each card, with its link to each earlier card. So the first row is empty.
type Links [][]Link

// Unknown assumes the worst of every pair of n cards.
func Unknown(n int) Links {
	links := make(Links, n)
	for a := range links {
		for range a {
			links[a] = append(links[a], OverPCIe(System, DefaultPCIe))
		}
	}
	return links
}

// Between returns the link of two cards.
func (l Links) Between(a, b int) Link {
	if a == b {
		return Link{}
	}
	return l[max(a, b)][min(a, b)]
}

// Check says what is wrong with links, which may come from anyone.
func (l Links) Check() error {
	if len(l) > MaxCards {
		return fmt.Errorf("a server may have at most %d cards, not %d", MaxCards, len(l))
	}
	for a, row := range l {
		if len(row) != a {
			return fmt.Errorf("card %d has %d links, and needs one to each earlier card", a, len(row))
		}
		for b, link := range row {
			if link.Kind < System || link.Kind > NVLink || link.Bandwidth <= 0 || link.Bandwidth > MaxBandwidth {
				return fmt.Errorf("cards %d and %d cannot have the link %q", b, a, link)
			}
		}
	}
	return nil
}
