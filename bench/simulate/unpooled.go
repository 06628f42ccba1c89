package simulate

import (
	"math"
	"slices"
	"strings"

	"rcuda/bench/trace"
	"rcuda/proto/share"
)

// machine is a node on which pods run themselves, with what it has left.
type machine struct {
	trace.Node
	cpu, memory int
	cards       []int // thousandths, in ascending order
	milliGPUs   int
}

// unpooled is the baseline, and no part of the product: a pod needs its CPU, memory and cards on one node.
// It takes the node that it leaves with the least CPU and GPU, each as a part of the most that any node has.
func unpooled(shared bool) func([]trace.Node) (cluster, error) {
	return func(nodes []trace.Node) (cluster, error) {
		var machines []machine
		mostCPU, mostGPUs := 1, 1
		for _, n := range nodes {
			machines = append(machines, machine{n, n.CPU, n.Memory, slices.Repeat([]int{share.OneGPU}, n.GPUs), n.GPUs * share.OneGPU})
			mostCPU, mostGPUs = max(mostCPU, n.CPU), max(mostGPUs, n.GPUs*share.OneGPU)
		}
		refused := map[trace.Pod]bool{} // nothing leaves, so for good
		return func(pod trace.Pod) (bool, error) {
			if !shared && pod.MilliGPUs > 0 {
				pod.MilliGPUs = max(pod.MilliGPUs, share.OneGPU)
			}
			if refused[pod] {
				return false, nil
			}
			var best *machine
			least := math.MaxInt
			for i := range machines {
				m := &machines[i]
				if left := m.cpu*mostGPUs + m.milliGPUs*mostCPU; left < least && m.fits(&pod) {
					best, least = m, left
				}
			}
			if best == nil {
				refused[pod] = true
				return false, nil
			}
			best.take(pod)
			return true, nil
		}, nil
	}
}

func need(pod *trace.Pod) (cards, each int) {
	return (pod.MilliGPUs + share.OneGPU - 1) / share.OneGPU, min(pod.MilliGPUs, share.OneGPU)
}

func (m *machine) fits(pod *trace.Pod) bool {
	cards, each := need(pod)
	switch {
	case m.milliGPUs < pod.MilliGPUs, m.CPU > 0 && m.cpu < pod.CPU, m.Memory > 0 && m.memory < pod.Memory, cards > len(m.cards):
		return false
	case cards == 0:
		return true
	case m.cards[len(m.cards)-cards] < each:
		return false
	}
	for model := range strings.SplitSeq(pod.Models, "|") {
		if pod.Models == "" || strings.TrimSpace(model) == m.Model {
			return true
		}
	}
	return false
}

func (m *machine) take(pod trace.Pod) {
	m.cpu, m.memory, m.milliGPUs = max(m.cpu-pod.CPU, 0), max(m.memory-pod.Memory, 0), m.milliGPUs-pod.MilliGPUs
	cards, each := need(&pod)
	tightest, _ := slices.BinarySearch(m.cards, each)
	for i := range cards {
		m.cards[tightest+i] -= each
	}
	slices.Sort(m.cards)
}
