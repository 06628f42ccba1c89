package engine

import (
	"context"
	"fmt"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"unsafe"

	"rcuda/softgpu/engine/lanes"
	"rcuda/softgpu/engine/texture"
)

func (d Dim) count() uint64 { return uint64(d.X) * uint64(d.Y) * uint64(d.Z) }

// at is the position of the i-th element.
func (d Dim) at(i uint64) Dim {
	if i < uint64(d.X) {
		return Dim{X: uint32(i)}
	}
	rows := i / uint64(d.X)
	return Dim{uint32(i % uint64(d.X)), uint32(rows % uint64(d.Y)), uint32(rows / uint64(d.Y))}
}

// launch is what the workers of one grid share.
type launch struct {
	kernel      *Kernel
	config      Config
	env         *Env
	ctx         context.Context
	params      unsafe.Pointer
	workspace   [2]uint64 // for grid synchronisation
	sharedBytes uint64
	resident    int // the most blocks that one worker keeps in flight

	err      atomic.Pointer[error]
	executed atomic.Uint64
	output   sync.Mutex

	_         [64]byte // keeps the busy counter off the cache line of what is only read
	nextBlock atomic.Uint64
}

func (k *Kernel) check(c Config) error {
	const maxGridX, maxGridYZ = 1<<31 - 1, 1<<16 - 1
	var problem string
	switch threads := c.Block.count(); {
	case c.Grid.X > maxGridX || max(c.Grid.Y, c.Grid.Z) > maxGridYZ || c.Grid.count() == 0:
		problem = fmt.Sprintf("a grid of %v", c.Grid)
	case max(c.Block.X, c.Block.Y, c.Block.Z) > MaxBlockThreads || threads == 0 || threads > MaxBlockThreads,
		k.MaxThreads != 0 && threads > uint64(k.MaxThreads), k.RequiredBlock != Dim{} && c.Block != k.RequiredBlock:
		problem = fmt.Sprintf("a block of %v", c.Block)
	case c.DynamicShared < 0 || c.DynamicShared > MaxSharedBytes-k.resources.SharedBytes:
		problem = fmt.Sprintf("%d bytes of dynamic shared memory", c.DynamicShared)
	case len(c.Params) < k.ParamBytes:
		problem = fmt.Sprintf("%d bytes of parameters instead of %d", len(c.Params), k.ParamBytes)
	default:
		return nil
	}
	return fmt.Errorf("%w: %s cannot take %s", ErrInvalidLaunch, k.Name, problem)
}

// Launch runs a grid and returns when it has ended, has faulted, or ctx is done.
func (k *Kernel) Launch(ctx context.Context, c Config, env *Env) (Stats, error) {
	if err := k.prepare(); err != nil {
		return Stats{}, err
	}
	if err := k.check(c); err != nil {
		return Stats{}, err
	}
	const sharedGranule, blocksEach, threadsEach = 128, 32, 2048
	l := &launch{
		kernel: k, config: c, env: env, ctx: ctx, params: newBank(k.ParamBytes),
		sharedBytes: alignUp(k.dynamicBase+uint64(c.DynamicShared), sharedGranule),
	}
	copy(unsafe.Slice((*byte)(l.params), k.ParamBytes), c.Params)
	inFlight := c.Grid.count()
	workers := min(inFlight, uint64(Cores()))
	if !c.Cooperative {
		inFlight = min(inFlight, uint64(max(env.Multiprocessors, 1))*min(blocksEach, threadsEach/c.Block.count()))
	}
	l.resident = int((inFlight + workers - 1) / workers)

	var others sync.WaitGroup
	for id := range uint32(workers - 1) {
		others.Go(func() { l.work(id + 1) })
	}
	l.work(0)
	others.Wait()
	stats := Stats{Instructions: l.executed.Load()}
	if err := l.err.Load(); err != nil {
		return stats, *err
	}
	return stats, nil
}

func (l *launch) stop(err error) { l.err.CompareAndSwap(nil, &err) }

func (l *launch) stopped() bool {
	if err := l.ctx.Err(); err != nil {
		l.stop(err)
	}
	return l.err.Load() != nil
}

// worker runs blocks on one goroutine. It outlives its launch, to save the next one from allocating.
type worker struct {
	scratch [lanes.Count]uint64
	generic lanes.Window // the latest one for shared, local or parameter memory under a generic address
	unit    uint32       // room for an offset that is passed by address
	span    lanes.Span

	launch    *launch
	id        uint32
	executed  uint64
	temps     unsafe.Pointer
	regions   [siteCount]lanes.Window
	textures  map[uint64]*texture.Texture
	surfaces  map[uint64]*texture.Surface
	idle      []*cta
	resident  []*cta
	frames    map[*instance][]*frame
	sampler   texture.Sampler
	request   texture.Request
	tensor    []vector
	launchSeq uint64
}

func (k *Kernel) worker() *worker {
	if w, ok := k.workers.Get().(*worker); ok {
		return w
	}
	tempBytes := uint32(0)
	for _, in := range k.instances {
		if in.err == nil {
			tempBytes = max(tempBytes, in.tempBytes)
		}
	}
	return &worker{
		temps: newBank(int(tempBytes)), frames: map[*instance][]*frame{},
		textures: map[uint64]*texture.Texture{}, surfaces: map[uint64]*texture.Surface{},
	}
}

// work is the one place that a fault unwinds to.
func (l *launch) work(id uint32) {
	w := l.kernel.worker()
	w.launch, w.id, w.executed = l, id, 0
	w.launchSeq++
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		switch r := recover().(type) {
		case nil:
		case *Fault:
			l.stop(r)
		case interface{ Addr() uintptr }:
			l.stop(&Fault{Kind: IllegalAddress, Kernel: l.kernel.Name, Detail: "memory was unmapped while the kernel used it"})
		default:
			panic(r)
		}
	}()
	finished := w.run()
	if l.executed.Add(w.executed); finished {
		w.launch, w.span.Data, w.regions = nil, nil, [siteCount]lanes.Window{}
		w.sampler.Release()
		clear(w.textures)
		clear(w.surfaces)
		l.kernel.workers.Put(w)
	}
}

// run takes blocks in order, one at a time. When all that it holds seem to be waiting, it takes another,
// which may be the one that they wait for. It returns false if the launch was stopped.
func (w *worker) run() bool {
	l := w.launch
	for waiting := true; !l.stopped(); {
		if waiting && !w.admit() {
			if len(w.resident) == 0 {
				return true
			}
			runtime.Gosched()
		}
		waiting = true
		unfinished := w.resident[:0]
		for _, c := range w.resident {
			if c.run() {
				w.idle = append(w.idle, c)
				continue
			}
			unfinished = append(unfinished, c)
			waiting = waiting && (c.stalls >= patience || l.config.Cooperative)
		}
		w.resident = unfinished
	}
	return false
}

func (w *worker) admit() bool {
	l := w.launch
	blocks := l.config.Grid.count()
	if len(w.resident) >= l.resident || len(w.resident) > 0 && l.nextBlock.Load() >= blocks {
		return false
	}
	index := l.nextBlock.Add(1) - 1
	if index >= blocks {
		return false
	}
	var c *cta
	if n := len(w.idle); n > 0 {
		c, w.idle = w.idle[n-1], w.idle[:n-1]
	} else {
		c = &cta{worker: w}
	}
	c.start(l.config.Grid.at(index))
	w.resident = append(w.resident, c)
	return true
}

// cores is read at start-up, since a process may later add processors for threads that only wait.
var cores = runtime.GOMAXPROCS(0)

// Cores is how many goroutines are worth running at once.
func Cores() int { return min(cores, runtime.GOMAXPROCS(0)) }
