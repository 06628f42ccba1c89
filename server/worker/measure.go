package worker

import (
	"cmp"
	"errors"
	"time"
	"unsafe"

	"rcuda/proto/abi/cu"
	"rcuda/proto/calls"
	"rcuda/proto/codec"
	"rcuda/proto/handle"
	"rcuda/proto/libcall"
	"rcuda/server/shares/tally"
)

var errWrongCards = errors.New("the driver does not show the cards of the session's share")

// The calls whose memory only the driver knows.
func init() {
	account(calls.RcOpenContext, (*executor).chargeContext)
	account(calls.RcCloseContext, (*executor).creditContext)
	account(calls.RcCloseGreen, func(x *executor, _ *struct{}, call driverCall) cu.CUresult {
		defer x.creditStaging(x.argument(handle.Context))
		return call()
	})
	account(calls.CuCtxSetLimit, (*executor).setLimit)
	account(calls.RcLoadModule, func(x *executor, a *calls.RcLoadModuleArgs, call driverCall) cu.CUresult {
		return x.measure(call, func() { x.CuModuleUnload(*a.Module) })
	})
	for _, c := range []*codec.Call{calls.CuGraphInstantiate_v2, calls.CuGraphInstantiateWithFlags, calls.CuGraphInstantiateWithParams} {
		account(c, (*executor).instantiate)
	}
	// A driver that loads lazily takes a module's memory at the first of these.
	for _, c := range []*codec.Call{calls.RcGetFunction, calls.RcDescribeFunction, calls.RcGetGlobal, calls.CuFuncLoad} {
		account(c, func(x *executor, _ *struct{}, call driverCall) cu.CUresult { return x.measure(call, func() {}) })
	}
	for _, c := range []*codec.Call{calls.CuModuleUnload, calls.CuGraphExecDestroy} {
		account(c, func(x *executor, _ *struct{}, call driverCall) cu.CUresult { return x.measure(call, nil) })
	}
	for _, c := range []*codec.Call{calls.CuArrayDestroy, calls.CuMipmappedArrayDestroy} {
		account(c, func(x *executor, _ *struct{}, call driverCall) cu.CUresult {
			return x.measure(func() cu.CUresult {
				result := call()
				if result == 0 && len(x.given) > 0 {
					x.objectGone(x.given[0])
				}
				return result
			}, nil)
		})
	}
}

// measure charges the call's context for the memory that the call takes beyond what it asks the ledger for. If that does
// not fit, undo runs and the call fails. With no undo the call stands.
func (x *executor) measure(call driverCall, undo func()) cu.CUresult {
	if x.ledger == nil {
		return call()
	}
	defer x.ledger.hush()()
	var result cu.CUresult
	if x.fits(func() { result = call() }) || result != 0 || undo == nil {
		return result
	}
	x.fits(undo)
	return cu.CUDA_ERROR_OUT_OF_MEMORY
}

// fits tells the supervisor by how much f changes the card's free memory, and reports whether that is within the limits.
func (x *executor) fits(f func()) bool {
	l, context := x.ledger, x.context
	card, ok := x.currentCard()
	var before, after, size uint64
	if !ok || x.CuMemGetInfo_v2(&before, &size) != 0 {
		f()
		return true
	}
	start, charged := time.Now(), l.add(card, 0)
	f()
	if x.CuMemGetInfo_v2(&after, &size) != 0 {
		return true
	}
	fall := int64(before-after) - (l.add(card, 0) - charged)
	if fall == 0 {
		return true
	}
	l.mu.Lock()
	c := l.of(context)
	met := min(max(fall, 0), c.unmet)
	c.unmet -= met
	l.mu.Unlock()
	answer := x.Share.Ask(tally.Message{Op: tally.Measure, Card: card, Bytes: fall - met, Time: time.Since(start)})
	l.mu.Lock()
	defer l.mu.Unlock()
	c.bytes += answer.Bytes
	l.cards[card].total += answer.Bytes
	return answer.OK
}

// of returns a context's page. The ledger is locked.
func (l *ledger) of(context *object) *contextLedger {
	if l.measured[context] == nil {
		l.measured[context] = &contextLedger{limits: map[cu.CUlimit]int64{}}
	}
	return l.measured[context]
}

func (x *executor) chargeContext(a *calls.RcOpenContextArgs, call driverCall) cu.CUresult {
	if !x.hasCard(int32(a.Dev)) {
		return cu.CUDA_ERROR_INVALID_DEVICE
	}
	card := int(a.Dev)
	barred := func() cu.CUresult {
		x.tell("all of GPU %d has been reserved since this program started", card)
		return cu.CUDA_ERROR_DEVICE_UNAVAILABLE
	}
	if !x.Share.Limited && x.Share.Ask(tally.Message{Op: tally.Room, Card: card}).Barred {
		return barred()
	}
	defer x.ledger.hush()()
	if result := call(); result != 0 {
		return result
	}
	var free, size uint64
	if x.CuCtxPushCurrent_v2(*a.Ctx) == 0 {
		_ = cmp.Or(x.CuMemGetInfo_v2(&free, &size), x.CuCtxPopCurrent_v2(new(cu.CUcontext))) // then nothing is measured
	}
	answer := x.Share.Ask(tally.Message{Op: tally.OpenContext, Card: card, Bytes: int64(size - free)})
	if x.pacer.cards[card].capped.Store(answer.Capped); answer.OK {
		return 0
	}
	if a.Primary != 0 {
		x.CuDevicePrimaryCtxRelease_v2(a.Dev)
	} else {
		x.CuCtxDestroy_v2(*a.Ctx)
	}
	if x.Share.Tell(tally.Message{Op: tally.CloseContext, Card: card}); answer.Barred {
		return barred()
	}
	x.tell("there is no room for a context in this program's share of GPU %d", card)
	return cu.CUDA_ERROR_OUT_OF_MEMORY
}

func (x *executor) creditContext(_ *calls.RcCloseContextArgs, call driverCall) cu.CUresult {
	l, context := x.ledger, x.argument(handle.Context)
	card, ok := x.cardOf(context)
	defer l.hush()()
	if result := call(); result != 0 || !ok {
		return result
	}
	l.mu.Lock()
	c := l.of(context)
	delete(l.measured, context)
	l.cards[card].total -= c.bytes
	l.mu.Unlock()
	for _, bytes := range c.limits {
		x.giveBack(card, uint64(bytes))
	}
	x.Share.Tell(tally.Message{Op: tally.CloseContext, Card: card, Bytes: c.bytes})
	x.creditStaging(context)
	x.trimGraphs(card)
	return 0
}

// setLimit charges for the heap and printf's buffer at once, though the driver takes them only when a kernel starts.
func (x *executor) setLimit(a *calls.CuCtxSetLimitArgs, call driverCall) cu.CUresult {
	var old uint64
	card, ok := x.currentCard()
	if !ok || x.CuCtxGetLimit(&old, a.Limit) != 0 {
		return call()
	}
	if a.Limit != cu.CU_LIMIT_MALLOC_HEAP_SIZE && a.Limit != cu.CU_LIMIT_PRINTF_FIFO_SIZE {
		return x.measure(call, func() { x.CuCtxSetLimit(a.Limit, old) })
	}
	l := x.ledger
	defer l.hush()()
	l.mu.Lock()
	c := l.of(x.context)
	growth := int64(min(a.Value, 2*maxCharge)) - c.limits[a.Limit]
	l.mu.Unlock()
	more, less := uint64(max(growth, 0)), uint64(max(-growth, 0))
	if result := x.take(card, more); result != 0 {
		return result
	}
	if result := call(); result != 0 {
		x.giveBack(card, more)
		return result
	}
	x.giveBack(card, less)
	l.mu.Lock()
	defer l.mu.Unlock()
	c.limits[a.Limit] += growth
	c.unmet = max(c.unmet+growth, 0)
	return 0
}

// instantiate may also upload the graph, and so reserve its allocations.
func (x *executor) instantiate(_ *struct{}, call driverCall) cu.CUresult {
	destroy := func() { x.CuGraphExecDestroy(cu.CUgraphExec(*x.decoder.Created[0].Slot)) }
	return x.measure(func() cu.CUresult {
		result := call()
		if result == 0 {
			if result = x.chargeGraphs(); result != 0 {
				destroy()
			}
		}
		return result
	}, destroy)
}

// accountLibrary measures the calls in which a library is likely to allocate: each function's first, and under a limit also
// those that make, plan or destroy something. Measuring all would slow every one, so the rest are left to the audit.
func (x *executor) accountLibrary(f *libcall.Function, args []byte) cu.CUresult {
	call := func() cu.CUresult { return x.invoke(&f.Call, args) }
	_, again := x.ledger.called.Load(f)
	if !again {
		x.ledger.called.Store(f, nil)
	}
	plans := !f.Queued && !f.Work
	var result cu.CUresult
	switch created := x.decoder.Created; {
	case again && len(created)+len(x.decoder.Gone) == 0 && !plans, again && !x.Share.Limited && !plans && !f.Waits:
		result = call()
	case len(created) == 0 && !plans:
		result = x.measure(call, nil)
	default:
		if result = x.measure(call, func() { x.destroyCreated(f, args) }); result == cu.CUDA_ERROR_OUT_OF_MEMORY {
			result = f.Library.Memory.OnWire()
		}
	}
	if result == 0 && !f.Work {
		x.followStream(f)
	}
	return result
}

func libraryWords(f *libcall.Function, args []byte) []int64 {
	return unsafe.Slice((*int64)(unsafe.Pointer(&args[0])), f.Words)
}

// destroyCreated ends the objects that a library's call has made, each by the function that takes nothing else.
func (x *executor) destroyCreated(f *libcall.Function, args []byte) {
	library := x.library(f.Library, libraryWords(f, args)[f.Release])
	for _, c := range x.decoder.Created {
		for i := range f.Library.Len() {
			if d := f.Library.Function(i); len(d.Params) == 1 && d.Params[0].Gone && d.Params[0].Kind == c.ID.Kind() {
				x.Invoke(d.Name, library.Function(d.Name), []uintptr{uintptr(*c.Slot)})
				break
			}
		}
	}
}
