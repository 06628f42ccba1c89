package worker_test

import (
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"rcuda/proto/abi/cu"
	"rcuda/proto/calls"
	"rcuda/proto/handle"
	"rcuda/proto/wire"
	"rcuda/test/loopback"
)

func TestAnotherExecutorTakesOverFromAWait(t *testing.T) {
	each(t, nil, func(t *testing.T, r *rig) {
		// The pause lets the watchdog doze off, and the second round reuses executors.
		for _, pause := range []time.Duration{0, 300 * time.Millisecond} {
			time.Sleep(pause)
			var waits []<-chan loopback.Outcome
			for i := range 6 {
				call := blocking(hold)
				call.Concurrent = i%2 == 1
				waits = append(waits, r.start(call))
				r.reached(hold)
				r.succeed(queued(0), blocking(0))
				r.reached(0, 0)
			}
			for range waits {
				r.release <- struct{}{}
			}
			for _, w := range waits {
				r.finish(w, loopback.Outcome{})
			}
		}
	})
}

func TestNothingOvertakesAQueuedCall(t *testing.T) {
	each(t, nil, func(t *testing.T, r *rig) {
		r.succeed(queued(hold))
		behind := r.start(blocking(0))
		r.reached(hold)
		time.Sleep(100 * time.Millisecond) // several of the watchdog's looks
		if len(r.entered) > 0 {
			t.Fatal("a later call has begun")
		}
		r.release <- struct{}{}
		r.finish(behind, loopback.Outcome{})
	})
}

func TestEachExecutorBindsTheCallsContext(t *testing.T) {
	var made atomic.Uintptr
	var current sync.Map // by thread
	each(t, map[string]any{
		"cuCtxCreate_v2":  func(context *uintptr) uintptr { *context = 1 + (made.Add(1)-1)%2; return 0 },
		"cuCtxSetCurrent": func(context uintptr) uintptr { current.Store(unix.Gettid(), context); return 0 },
		"cuStreamQuery": func() uintptr {
			value, _ := current.Load(unix.Gettid())
			context, _ := value.(uintptr)
			return context
		},
	}, func(t *testing.T, r *rig) {
		current.Clear()
		contexts := []handle.ID{0, r.openContext(), r.openContext()}
		for _, i := range []int{1, 1, 2, 0, 2, 1} {
			r.start(in(contexts[i], blocking(hold)))
			r.reached(hold)
			query := loopback.NewCall(calls.CuStreamQuery, new(calls.CuStreamQueryArgs))
			r.finish(r.start(in(contexts[i], query)), loopback.Outcome{Result: cu.CUresult(i)})
		}
		r.succeed(loopback.NewCall(calls.RcCloseContext, &calls.RcCloseContextArgs{Ctx: cu.CUcontext(contexts[1])}))
		r.finish(r.start(in(contexts[1], blocking(0))), loopback.Outcome{Result: cu.CUDA_ERROR_CONTEXT_IS_DESTROYED})
	})
}

func TestAHangUpEndsTheSession(t *testing.T) {
	for state, list := range map[string][]loopback.Call{
		"idle":                   nil,
		"in a blocking call":     {blocking(hold)},
		"stuck in a queued call": {queued(hold), queued(0)},
	} {
		t.Run(state, func(t *testing.T) {
			each(t, nil, func(t *testing.T, r *rig) {
				for i, call := range list {
					if r.start(call); i == 0 {
						r.reached(hold)
					}
				}
				loopback.Must(t, r.conn.Close())
				loopback.Must(t, loopback.Await(t, "the worker's end", r.ended))
			})
		})
	}
}

func TestTheFirstLateErrorTakesThePlaceOfACall(t *testing.T) {
	each(t, nil, func(t *testing.T, r *rig) {
		context := r.openContext()
		r.succeed(queued(0), in(context, queued(700)), queued(701))
		skipped := blocking(5)
		skipped.Bulk = make([]byte, 100_000)
		r.finish(r.start(skipped), loopback.Outcome{Result: 700, Late: calls.CuMemsetD8Async.Number, LateIn: context})
		r.finish(r.start(blocking(6)), loopback.Outcome{Result: 6})
		r.reached(0, 700, 701, 6)
	})
}

func TestAMissingFunctionNamesItself(t *testing.T) {
	each(t, map[string]any{calls.CuMemAddressFree.Name: nil}, func(t *testing.T, r *rig) {
		r.finish(r.start(blocking(0)), loopback.Outcome{Result: cu.CUDA_ERROR_NOT_SUPPORTED})
		if text := loopback.Await(t, "a message", r.Printed); !strings.HasPrefix(text, "2:rcuda: cuMemAddressFree is not supported") {
			t.Errorf("the client was told %q", text)
		}
	})
}

func TestABadFrameEndsTheSessionWithItsCause(t *testing.T) {
	for want, h := range map[string]wire.Header{
		"unknown kind 9":              {Kind: 9},
		"call 65535":                  {Kind: wire.Queued, Call: 65535},
		"kind 16":                     {Kind: wire.Reply, Call: calls.RcSettle.Number},
		"kind 3":                      {Kind: wire.Context},
		"cuMemAddressFree: malformed": {Kind: wire.Blocking, Call: calls.CuMemAddressFree.Number},
	} {
		each(t, nil, func(t *testing.T, r *rig) {
			loopback.Must(t, r.conn.Send(h.Append(nil)))
			if err := loopback.Await(t, "the worker's end", r.ended); err == nil || !strings.Contains(err.Error(), want) || len(r.entered) > 0 {
				t.Errorf("%+v gave %v, want %q", h, err, want)
			}
		})
	}
}
