package simulate

import (
	"math/rand/v2"
	"strconv"

	"rcuda/pool/placement"
	"rcuda/proto/share"
	"rcuda/proto/topology"
)

// The node of the mixes, and what its jobs exchange.
const (
	NodeCards    = 16
	DefaultLinks = "numa:8,switch:4,nv2:2"
	// DefaultGradient is VGG19's 143,667,240 parameters, of four bytes each.
	DefaultGradient = 143_667_240 * 4

	randomDraws = 200
)

var mixes = [][]int{{4}, {4, 4}, {4, 4, 4}, {4, 4, 4, 4}, {6, 4, 6}, {6, 2, 8}}

// Mixes compares ways of choosing cards for jobs that arrive in turn on one node.
type Mixes struct {
	Links    string `json:"links"`
	Gradient uint64 `json:"gradient_bytes"`
	Busy     []int  `json:"busy"`
	Mixes    []Mix  `json:"mixes"`
}

// Mix has the jobs of each way of choosing. Every job gets the best ring through its cards.
type Mix struct {
	Sizes   []int     `json:"sizes"`
	Aware   []Job     `json:"aware"`
	InOrder []Job     `json:"in_order"`
	Random  []float64 `json:"random_seconds"` // each job's mean over the draws
}

// Job is where one job ran.
type Job struct {
	Cards   []int   `json:"cards"`
	Slowest string  `json:"slowest_link"`
	Seconds float64 `json:"seconds"` // of a modelled all-reduce
}

// RunMixes runs each mix that fits beside the busy cards.
func RunMixes(description string, gradient uint64, busy []int, seed uint64) (*Mixes, error) {
	links, err := topology.Parse(description, NodeCards)
	if err != nil {
		return nil, err
	}
	layout, random := topology.NewLayout(links), rand.New(rand.NewPCG(seed, 0))
	job := func(cards topology.Set) Job {
		slowest := layout.Ring(cards).Slowest
		return Job{cards.Cards(), slowest.String(), slowest.AllReduce(cards.Len(), float64(gradient))}
	}
	deal := func(cards, sizes []int) (jobs []Job) {
		for _, size := range sizes {
			jobs, cards = append(jobs, job(topology.SetOf(cards[:size]...))), cards[size:]
		}
		return jobs
	}
	node := server(0, "simulated", NodeCards)
	node.Links = links
	for _, card := range busy {
		node.Cards[card].UnreservedSessions = 1
	}
	result := &Mixes{Links: description, Gradient: gradient, Busy: busy}
	for _, sizes := range mixes {
		free := (topology.All(NodeCards) &^ topology.SetOf(busy...)).Cards()
		total := 0
		for _, size := range sizes {
			total += size
		}
		if total > len(free) {
			continue
		}
		mix := Mix{Sizes: sizes, InOrder: deal(free, sizes), Random: make([]float64, len(sizes))}
		chosen, err := placeInTurn(node, sizes)
		if err != nil {
			return nil, err
		}
		mix.Aware = deal(chosen, sizes)
		for range randomDraws {
			random.Shuffle(len(free), func(a, b int) { free[a], free[b] = free[b], free[a] })
			for i, j := range deal(free, sizes) {
				mix.Random[i] += j.Seconds / randomDraws
			}
		}
		result.Mixes = append(result.Mixes, mix)
	}
	return result, nil
}

// placeInTurn returns the cards of the first job, then those of the second, and so on.
func placeInTurn(node placement.Server, sizes []int) (cards []int, err error) {
	fleet := placement.NewFleet()
	if err := fleet.Update(node); err != nil {
		return nil, err
	}
	for i, size := range sizes {
		p, err := fleet.Place(placement.Request{Request: share.Request{MilliGPUs: size * share.OneGPU}})
		if err == nil {
			err = fleet.Book(strconv.Itoa(i), p)
		}
		if err != nil {
			return nil, err
		}
		for _, slot := range p.Slots {
			cards = append(cards, slot.Card)
		}
	}
	return cards, nil
}
