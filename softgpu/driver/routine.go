package driver

import (
	"bytes"
	"fmt"
	"slices"

	"rcuda/proto/abi/cu"
	"rcuda/softgpu/engine"
)

// Routine is work of one of the libraries, written in Go. Streams and graphs treat it as a kernel, but it has no
// parameters that a program could get or set.
type Routine struct {
	Name    string
	Context cu.CUcontext // which must be current
	Stream  cu.CUstream
	Heavy   bool // worth a goroutine of its own
	// Run is called once for each launch, and may be called for two launches at once.
	Run func(*Memory)
}

type routine struct {
	Routine
	ctx *context
}

func (t *Thread) newRoutine(r Routine) (*routine, *stream) {
	s := t.target(r.Stream)
	require(t.top() == r.Context, cu.CUDA_ERROR_INVALID_CONTEXT)
	require(s.ctx.handle == r.Context, cu.CUDA_ERROR_INVALID_HANDLE)
	return &routine{r, s.ctx}, s
}

// Launch gives a routine to its stream, or to the graph that the stream is capturing.
func (t *Thread) Launch(r Routine) cu.CUresult {
	return t.call(func() {
		work, s := t.newRoutine(r)
		s.issue(work)
	})
}

// Perform launches a routine and waits for it, so the routine may use the caller's memory. It cannot be captured.
func (t *Thread) Perform(r Routine) cu.CUresult {
	return t.call(func() {
		work, s := t.newRoutine(r)
		t.awaited(r.Stream)
		work.submitTo(s)
		t.synchronize(s.ctx, s.tail())
	})
}

func (*routine) nodeType() cu.CUgraphNodeType { return cu.CU_GRAPH_NODE_TYPE_KERNEL }

func (r *routine) submitTo(s *stream) {
	op := operation{run: r.run}
	if r.Heavy {
		op.effort = heavy
	}
	s.submit(op)
}

func (r *routine) run() (err error) {
	defer func() {
		switch p := recover().(type) {
		case nil:
		case routineFault:
			p.Kernel, err = r.Name, p
		default:
			panic(p)
		}
	}()
	m := &Memory{ctx: r.ctx}
	r.Run(m)
	for _, g := range m.gathered {
		g.scatter()
	}
	return nil
}

type routineFault struct{ *engine.Fault }

func (f routineFault) Error() string { return fmt.Sprintf("%v in %s: %s", f.Kind, f.Kernel, f.Detail) }
func (f routineFault) Unwrap() error { return f.Fault }

// Fault ends the running routine, and poisons its context as a kernel's fault does.
func Fault(kind engine.FaultKind, format string, args ...any) {
	panic(routineFault{&engine.Fault{Kind: kind, Detail: fmt.Sprintf(format, args...)}})
}

// Memory is the address space as a running routine sees it. It is not for concurrent use.
type Memory struct {
	ctx      *context
	gathered []gathered
}

// Range returns the bytes at an address, and faults where a kernel would. A range that crosses from one mapping into
// the next is a copy, whose changes reach memory when the routine ends.
func (m *Memory) Range(addr, size uint64, write bool) []byte {
	var pieces [][]byte
	for offset := uint64(0); offset < size; {
		region, ok := kernelView{m.ctx}.Find(addr + offset)
		if !ok || write && region.ReadOnly {
			Fault(engine.IllegalAddress, "cannot %s %#x, which is in %d bytes at %#x",
				[]string{"read", "write"}[flag[int32](write)], addr+offset, size, addr)
		}
		piece := region.Bytes[addr+offset-region.Base:]
		piece = piece[:min(uint64(len(piece)), size-offset)]
		if uint64(len(piece)) == size {
			return piece
		}
		pieces, offset = append(pieces, piece), offset+uint64(len(piece))
	}
	joined := slices.Concat(pieces...)
	if write {
		m.gathered = append(m.gathered, gathered{pieces, bytes.Clone(joined), joined})
	}
	return joined
}

type gathered struct {
	pieces      [][]byte
	before, now []byte
}

// scatter stores only what changed, since the gaps in a strided range may be another stream's.
func (g gathered) scatter() {
	for _, piece := range g.pieces {
		for i, b := range g.now[:len(piece)] {
			if b != g.before[i] {
				piece[i] = b
			}
		}
		g.before, g.now = g.before[len(piece):], g.now[len(piece):]
	}
}
