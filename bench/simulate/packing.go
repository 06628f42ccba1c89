// Package simulate measures the product's placement code on servers that exist only as descriptions. No GPU or network takes part.
package simulate

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"

	"rcuda/bench/report"
	"rcuda/bench/trace"
	"rcuda/pool/placement"
	"rcuda/proto/share"
)

const (
	cardMemory  = 16 << 30 // a trace asks only for fractions, so the size does not matter
	loadSteps   = 13       // of a tenth of capacity
	maxArrivals = 2_000_000
)

// Packing is how much of a cluster each way of placing fills.
type Packing struct {
	Nodes  int      `json:"nodes"`
	Cards  int      `json:"cards"`
	Pods   int      `json:"pods"`
	Seeds  int      `json:"seeds"`
	Placed []Packed `json:"placed"`
}

// Packed has fractions of capacity.
type Packed struct {
	Name     string         `json:"name"`
	Baseline bool           `json:"baseline"`
	Final    report.Samples `json:"final"` // for each seed
	Curve    []float64      `json:"curve"` // the mean when 10%, 20% and so on had arrived
}

// cluster admits a pod, if it can.
type cluster func(trace.Pod) (bool, error)

type contender struct {
	name     string
	baseline bool
	start    func([]trace.Node) (cluster, error)
}

func contenders() (all []contender) {
	for _, p := range placement.Policies {
		all = append(all, contender{p.String(), false, pooled(placement.Request{Policy: p}, true)})
	}
	return append(all,
		contender{"binpack, each pod on one server", false, pooled(placement.Request{OneServer: true}, true)},
		contender{"pooled, unshared", true, pooled(placement.Request{}, false)},
		contender{"unpooled, shared", true, unpooled(true)},
		contender{"unpooled, unshared", true, unpooled(false)})
}

func pooled(manner placement.Request, shared bool) func([]trace.Node) (cluster, error) {
	return func(nodes []trace.Node) (cluster, error) {
		fleet, booked := placement.NewFleet(), 0
		for i, n := range nodes {
			if err := fleet.Update(server(i, n.Model, n.GPUs)); err != nil {
				return nil, err
			}
		}
		return func(pod trace.Pod) (bool, error) {
			r := manner
			if r.MilliGPUs, r.Model = pod.MilliGPUs, pod.Models; r.MilliGPUs == 0 {
				return true, nil
			} else if !shared {
				r.MilliGPUs = max(r.MilliGPUs, share.OneGPU)
			}
			p, refusal := fleet.Place(r)
			if refusal != nil {
				return false, nil
			}
			booked++
			return true, fleet.Book(strconv.Itoa(booked), p)
		}, nil
	}
}

func server(number int, model string, cards int) placement.Server {
	s := placement.Server{Name: fmt.Sprintf("gpu%05d", number)}
	for range cards {
		s.Cards = append(s.Cards, placement.Card{Model: model, Card: share.Card{Memory: cardMemory}})
	}
	return s
}

// Pack draws pods at random until they ask for 130% of the cards, and offers the same ones to each contender. None leaves or waits.
func Pack(ctx context.Context, nodes []trace.Node, pods []trace.Pod, seed uint64, seeds int, progress *report.Progress) (*Packing, error) {
	result := &Packing{Nodes: len(nodes), Pods: len(pods), Seeds: seeds}
	for _, n := range nodes {
		result.Cards += n.GPUs
	}
	capacity, all := result.Cards*share.OneGPU, contenders()
	for _, c := range all {
		result.Placed = append(result.Placed, Packed{Name: c.name, Baseline: c.baseline, Curve: make([]float64, loadSteps)})
	}
	for run := range seeds {
		progress.Step("packing: draw %d of %d", run+1, seeds)
		steps, err := draw(pods, capacity, rand.New(rand.NewPCG(seed+uint64(run), 0)))
		if err != nil {
			return nil, err
		}
		for i, c := range all {
			admit, err := c.start(nodes)
			if err != nil {
				return nil, err
			}
			placed, packed := 0, &result.Placed[i]
			for step, arrivals := range steps {
				for _, pod := range arrivals {
					if ctx.Err() != nil {
						return nil, errInterrupted
					} else if ok, err := admit(*pod); err != nil {
						return nil, err
					} else if ok {
						placed += pod.MilliGPUs
					}
				}
				packed.Curve[step] += float64(placed) / float64(capacity) / float64(seeds)
			}
			packed.Final = append(packed.Final, float64(placed)/float64(capacity))
		}
	}
	return result, nil
}

func draw(pods []trace.Pod, capacity int, random *rand.Rand) (steps [loadSteps][]*trace.Pod, err error) {
	asked, count := 0, 0
	for step := range steps {
		for asked < capacity*(step+1)/10 {
			pod := &pods[random.IntN(len(pods))]
			steps[step], asked = append(steps[step], pod), asked+pod.MilliGPUs
			if count++; count > maxArrivals {
				return steps, fmt.Errorf("the pods ask for so little GPU that filling the cards would take over %d of them", maxArrivals)
			}
		}
	}
	return steps, nil
}
