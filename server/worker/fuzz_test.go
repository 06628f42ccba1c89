package worker_test

import (
	"bytes"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"rcuda/proto/abi"
	"rcuda/proto/abi/cu"
	"rcuda/proto/calls"
	"rcuda/proto/codec"
	"rcuda/proto/handle"
	"rcuda/proto/transport"
	"rcuda/proto/wire"
	"rcuda/server/native"
	"rcuda/test/loopback"
	"rcuda/test/sample"
)

// harmless is a driver that accepts nearly everything and follows no pointer of the client's.
var harmless = sync.OnceValue(func() *native.Library {
	const invalid, size = uintptr(cu.CUDA_ERROR_INVALID_VALUE), 8 << 20
	pinned, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	within := func(ok bool) uintptr { return map[bool]uintptr{false: invalid}[ok && err == nil] }
	return loopback.Mock(map[string]any{
		"cuMemHostAlloc": func(p *uintptr, n uintptr) uintptr {
			*p = abi.Addr(unsafe.SliceData(pinned))
			return within(n <= size)
		},
		"cuMemcpy3DAsync_v2":   func(b *cu.CUDA_MEMCPY3D) uintptr { return within(b != nil && b.DstArray == 0) },
		"cuModuleLoadDataEx":   func(module *uintptr) uintptr { *module = 1; return 0 },
		"cuModuleGetFunction":  func(function *uintptr) uintptr { *function = 1; return 0 },
		"cuMemcpyDtoHAsync_v2": func(_, from uintptr) uintptr { return within(from < size) },
		"cuFuncGetParamInfo": func(_, index uintptr, offset, n *uintptr) uintptr {
			*offset, *n = index, 1
			return within(index < 2)
		},
	})
})

// playback is a client that has sent some bytes and closed, and takes whatever it is sent.
type playback struct {
	*bytes.Reader
	closed atomic.Bool
}

func (*playback) Send(...[]byte) error { return nil }
func (*playback) Hungup() bool         { return true }
func (p *playback) Close() error       { p.closed.Store(true); return nil }
func (*playback) Name() string         { return "a recording" }

// recording is a stream of well-formed calls, whose handles are those that earlier ones have created.
type recording struct {
	sample.Maker
	handles handle.Table[int]
	made    map[handle.Kind][]handle.ID
	stream  []byte
}

func (*recording) Handle(_ handle.Kind, h uint64) (uint64, cu.CUresult) { return h, 0 }
func (*recording) Device(ordinal int32) (int32, cu.CUresult)            { return ordinal, 0 }

func (r *recording) Mint(kind handle.Kind) handle.ID {
	id := r.handles.Mint(kind, 0)
	r.made[kind] = append(r.made[kind], id)
	return id
}

// pick prefers the first handle of a kind, since the calls that made later ones may have failed.
func (r *recording) pick(kind handle.Kind) uint64 {
	if made := r.made[kind]; made != nil {
		return uint64(made[r.IntN(2)*r.IntN(len(made))])
	}
	if kind == handle.Stream {
		return 0
	}
	serial := uint64(1) // the worker numbers a module first, and then its function
	if kind == handle.Function {
		serial = 2
	}
	return uint64(kind)<<56 | 1<<48 | serial<<4
}

func (r *recording) add(kind wire.Kind, call loopback.Call) {
	body, _ := new(codec.Encoder).Request(call.Call, call.Args, r)
	h := wire.Header{Kind: kind, Call: call.Number, Tag: 1, Size: uint32(len(body)), Extra: uint32(len(call.Bulk))}
	r.stream = append(append(h.Append(r.stream), body...), call.Bulk...)
}

// launch adds a Launch frame, whose parameters may be too few or too many for the function.
func (r *recording) launch() {
	head := wire.LaunchHead{Function: r.pick(handle.Function), Stream: r.pick(handle.Stream), Grid: [3]uint32{r.Uint32(), 1, 1}}
	r.stream = wire.AppendLaunch(r.stream, &head, make([]byte, 1+r.IntN(3)))
}

func record(seed uint64) []byte {
	r := &recording{made: map[handle.Kind][]handle.ID{}}
	defer runtime.KeepAlive(r)
	r.Rand, r.Maker.Handle = rand.New(rand.NewPCG(seed, 0)), r.pick
	r.add(wire.Blocking, loopback.NewCall(calls.RcDescribe, &calls.RcDescribeArgs{Maker: 1}))
	r.add(wire.Blocking, loopback.NewCall(calls.RcOpenContext, &calls.RcOpenContextArgs{Ctx: new(cu.CUcontext), Priorities: &new([2]int32)[0]}))
	r.stream = wire.Order.AppendUint64(wire.Header{Kind: wire.Context, Size: 8}.Append(r.stream), r.pick(handle.Context))
	const ptx = ".version 7.0\n"
	load := loopback.NewCall(calls.RcLoadModule, &calls.RcLoadModuleArgs{Module: new(cu.CUmodule), Functions: &new([wire.FewFunctions]cu.CUfunction)[0], Wanted: new(byte), Parts: new(uint64(len(ptx))), PartCount: 1})
	load.Bulk = []byte(ptx)
	r.add(wire.Blocking, load)
	r.add(wire.Blocking, loopback.NewCall(calls.RcGetFunction, &calls.RcGetFunctionArgs{
		Function: new(cu.CUfunction), Module: cu.CUmodule(r.pick(handle.Module)), Name: abi.CString("f"),
	}))
	all := sample.Calls()
	services := slices.DeleteFunc(slices.Clone(all), func(c *codec.Call) bool { return !c.Service })
	for range 30 {
		if r.IntN(10) == 0 {
			r.launch()
		}
		list := [][]*codec.Call{all, services, services}[r.IntN(3)]
		call := list[r.IntN(len(list))]
		kind := []wire.Kind{wire.Queued, wire.Blocking}[min(r.IntN(8), 1)]
		r.add(kind, loopback.Call{Call: call, Args: r.Args(call), Bulk: make([]byte, r.IntN(3))})
	}
	return r.stream
}

// Whatever a client sends, the worker neither crashes nor hangs, and closes the connection in the end.
func FuzzWorker(f *testing.F) {
	for seed := range uint64(150) {
		f.Add(record(seed))
	}
	f.Add(append(wire.Header{Kind: wire.Launch, Size: 47, Extra: 1 << 31}.Append(nil), make([]byte, 47)...))
	f.Fuzz(func(t *testing.T, stream []byte) {
		serve := loopback.Serve // which reaches the code behind the guards
		if len(stream)%2 == 1 {
			serve = loopback.ServeGuarded
		}
		conn, none := &playback{Reader: bytes.NewReader(stream)}, make(chan transport.Conn)
		close(none)
		err := loopback.Await(t, "the worker's end", serve(harmless(), conn, none))
		if !conn.closed.Load() {
			t.Errorf("the worker ended with %v and left the connection open", err)
		}
	})
}
