// Package trace holds a cluster and its workload for simulation: read from files in Alibaba's openb CSV format, or generated.
package trace

import (
	"fmt"
	"math/rand/v2"
	"strings"

	"rcuda/proto/share"
	"rcuda/proto/topology"
)

// The limits on a trace.
const (
	MaxNodes = 20_000
	MaxPods  = 2_000_000

	maxResource = 1 << 40
	maxModel    = 256
)

// Node is a machine with cards. CPU and Memory are 0 if they are not known.
type Node struct {
	CPU, Memory int // thousandths of a core, and MiB
	GPUs        int
	Model       string
}

// Pod is what one program asks for.
type Pod struct {
	CPU, Memory int
	MilliGPUs   int    // none, a fraction of a card, or whole cards
	Models      string // that it accepts, with "|" between them; empty for any
}

// ReadNodes reads a node list, leaving out the nodes that have no cards.
func ReadNodes(path string) (nodes []Node, err error) {
	err = readTable(path, []string{"gpu"}, func(r *row) {
		n := Node{r.number("cpu_milli", maxResource), r.number("memory_mib", maxResource), r.number("gpu", topology.MaxCards), r.model("model")}
		if n.GPUs > 0 {
			nodes = append(nodes, n)
		}
		if len(nodes) > MaxNodes {
			r.fail("a trace may have at most %d nodes with GPUs", MaxNodes)
		}
	})
	if err == nil && len(nodes) == 0 {
		err = fmt.Errorf("%s lists no node with a GPU", path)
	}
	return nodes, err
}

// ReadPods reads a pod list.
func ReadPods(path string) (pods []Pod, err error) {
	asked := 0
	err = readTable(path, []string{"num_gpu", "gpu_milli"}, func(r *row) {
		cards, milli := r.number("num_gpu", share.MaxCards), 0
		if cards > 0 || r.text("gpu_milli") != "" {
			milli = r.number("gpu_milli", share.OneGPU)
		}
		if cards > 1 && milli != share.OneGPU || (cards == 0) != (milli == 0) {
			r.fail("num_gpu is %d and gpu_milli is %d; a pod has 0 and 0, or 1 and up to 1000, or several and 1000", cards, milli)
		}
		pods = append(pods, Pod{r.number("cpu_milli", maxResource), r.number("memory_mib", maxResource), cards * milli, r.model("gpu_spec")})
		if asked += milli; len(pods) > MaxPods {
			r.fail("a trace may have at most %d pods", MaxPods)
		}
	})
	if err == nil && asked == 0 {
		err = fmt.Errorf("%s lists no pod that asks for a GPU", path)
	}
	return pods, err
}

func (r *row) model(column string) string {
	text := strings.ToUpper(r.text(column))
	switch {
	case len(text) > maxModel:
		r.fail("%s has over %d bytes", column, maxModel)
	case text == "NAN", text == "NA", text == "N/A", text == "NULL", text == "NONE", text == "-": // as tools write an empty cell
		return ""
	}
	return text
}

// GenerateNodes returns machines of 2, 4 and 8 cards with at least so many cards between them.
func GenerateNodes(cards int) (nodes []Node) {
	for cards > 0 {
		gpus := []int{8, 4, 8, 2}[len(nodes)%4]
		nodes, cards = append(nodes, Node{12_000 * gpus, 64 << 10 * gpus, gpus, fmt.Sprint("G", gpus)}), cards-gpus
	}
	return nodes
}

// GeneratePods returns a workload in which 45% ask for 0.05 to 0.95 of a card, 48% for one, and the rest for 2, 4 or 8.
func GeneratePods() []Pod {
	random := rand.New(rand.NewPCG(1, 1))
	pods := make([]Pod, 5000)
	for i := range pods {
		milli := share.OneGPU
		if percent := random.IntN(100); percent < 45 {
			milli = 50 + 10*random.IntN(91)
		} else if percent >= 93 {
			milli *= 2 << random.IntN(3)
		}
		pods[i] = Pod{CPU: milli * (2 + random.IntN(15)), Memory: milli * (8 + random.IntN(65)), MilliGPUs: milli}
	}
	return pods
}
