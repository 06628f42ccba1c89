package forwarding

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"
	"unsafe"

	"go.uber.org/zap"

	"rcuda/proto/abi"
	"rcuda/proto/abi/cu"
	"rcuda/proto/api"
	"rcuda/proto/calls"
	"rcuda/proto/codec"
	"rcuda/proto/handle"
	"rcuda/proto/libcall"
	"rcuda/proto/wire"
	"rcuda/server/native"
	"rcuda/server/worker"
	"rcuda/test/loopback"
)

// mathRig is a session on the recording math libraries.
type mathRig struct {
	*rand.Rand
	test      *testing.T
	client    *loopback.Client
	recorded  map[*libcall.Function]*recordedFunction
	producers map[handle.Kind]*libcall.Function
	known     map[handle.Kind][2]int64 // a live handle, and the library's own for it
	objects   int64
}

// TestEveryMathFunction makes each call twice over. The worker makes it on a function that has the header's prototype, which
// passes its arguments on to our export of the same name, whose registers are read as the client reads them.
func TestEveryMathFunction(t *testing.T) {
	a, err := api.Load()
	loopback.Must(t, err)
	r := &mathRig{
		Rand: rand.New(rand.NewPCG(1, 2)), recorded: buildMathLibraries(t, a),
		producers: map[handle.Kind]*libcall.Function{}, known: map[handle.Kind][2]int64{},
	}
	addresses := map[string]uintptr{}
	var functions []*libcall.Function
	for f, recorded := range r.recorded {
		addresses[f.Name], functions = recorded.address, append(functions, f)
	}
	slices.SortFunc(functions, func(f, g *libcall.Function) int { return (f.Library.Index-g.Library.Index)<<16 + f.Index - g.Index })
	for _, f := range functions {
		for _, p := range f.Params {
			if f.Number == 0 || p.Uses == nil || p.Uses[0].Op != codec.NewHandle {
				continue
			}
			if simplest := r.producers[p.Uses[0].Kind]; simplest == nil || len(f.Params) < len(simplest.Params) ||
				f.Name == "curandCreateGeneratorHost" {
				r.producers[p.Uses[0].Kind] = f
			}
		}
	}

	const realStream = 0x7f34_0000_0040
	near, far := loopback.TCP(t)
	ended := loopback.Background(func() error {
		return worker.Serve(worker.Config{
			Driver: loopback.Mock(map[string]any{"cuStreamCreateWithPriority": func(s *uintptr) uintptr { *s = realStream; return 0 }}),
			Libraries: func(string) (*native.Library, error) {
				return native.FromLookup(func(name string) uintptr { return addresses[name] }), nil
			},
			Conn: far, Log: zap.NewNop(), KeepOutput: true,
		})
	})
	r.client = loopback.NewClient(near)
	stream := new(cu.CUstream)
	loopback.Must(t, r.client.Do(loopback.NewCall(calls.CuStreamCreateWithPriority, &calls.CuStreamCreateWithPriorityArgs{PhStream: stream})).Err)
	r.known[handle.Stream] = [2]int64{int64(*stream), realStream}

	for _, f := range functions {
		t.Run(f.Name, func(t *testing.T) {
			r.test = t
			r.recorded[f].checkFacts(t, f)
			r.exerciseMath(f)
		})
	}
	loopback.Must(t, near.Close())
	loopback.Must(t, loopback.Await(t, "the worker's end", ended))
}

// exerciseMath goes on until each pointer has been each thing that it can be.
func (r *mathRig) exerciseMath(f *libcall.Function) {
	unused := map[*libcall.Use]string{}
	for _, p := range f.Params {
		for i := range p.Uses {
			unused[&p.Uses[i]] = p.Name
		}
	}
	for trial, done := 0, 0; done < 3 || len(unused) > 0 && f.Number != 0; trial++ {
		if trial == mostTrials {
			r.test.Fatalf("%d trials left out uses of %v", trial, unused)
		}
		c := r.newMathCall(f, trial%2 == 0)
		if c == nil {
			continue
		}
		if done++; done == 2 {
			c.verdict = 1 + r.Uint64N(5000)
		} else {
			for i := range f.Params {
				use, _ := f.Params[i].Chosen(c.args)
				delete(unused, use)
			}
		}
		c.run()
	}
}

// object returns a live handle of a kind with the library's own for it. With fresh, the caller may end it.
func (r *mathRig) object(kind handle.Kind, fresh bool) [2]int64 {
	if known, ok := r.known[kind]; ok && !fresh {
		return known
	}
	if r.producers[kind] == nil {
		r.test.Fatalf("no function makes an object of kind %d", kind)
	}
	var c *mathCall
	for c == nil {
		c = r.newMathCall(r.producers[kind], false)
	}
	if c.run(); !fresh {
		r.known[kind] = c.made
	}
	return c.made
}

// mathCall is one trial.
type mathCall struct {
	*mathRig
	*libcall.Function
	args, real []int64 // as the client has them, and as the library should
	memory     []mathMemory
	verdict    uint64
	answer     []byte
	made       [2]int64
}

// mathMemory is what one pointer leads to.
type mathMemory struct {
	param           *libcall.Param
	use             *libcall.Use
	program, before []byte // the client's, with a guard behind it
	read            []byte // what the library should find
	written, result []byte // what it leaves, and how the client should get that
}

const guardBytes = 8

// Int gives 0 for a handle's field, so its scalars are the host's and a generator is a host one.
func (*mathCall) Int(string) int64 { return 0 }

func (c *mathCall) Evaluate(e libcall.Expression) int64 {
	if e > 0 {
		return c.Library.Evaluate(e, c.args, c)
	}
	for _, p := range c.Params {
		if slices.ContainsFunc(p.Uses, func(u libcall.Use) bool { return u.When == e }) {
			return c.Int64N(2)
		}
	}
	return 1 + c.Int64N(3)
}

func (r *mathRig) random(n int64) []byte {
	data := make([]byte, n+8)
	for i := range data {
		data[i] = byte(r.Uint32())
	}
	return data[:n]
}

// newMathCall makes up arguments. It gives nil if they ask for more memory than a test needs.
func (r *mathRig) newMathCall(f *libcall.Function, wide bool) *mathCall {
	c := &mathCall{mathRig: r, Function: f, args: make([]int64, f.Words), answer: r.random(8)}
	for i, p := range f.Params {
		c.args[p.Word] = r.Int64() - r.Int64()
		switch values := r.recorded[f].enums[i]; {
		case p.Class == libcall.DoubleComplex:
			c.args[p.Word+1] = r.Int64()
		case wide || p.Class == libcall.Pointer || p.Class.InFloatRegister():
		case values != nil:
			c.args[p.Word] = values[r.IntN(len(values))].Value
		default:
			c.args[p.Word] = r.Int64N(6)
		}
	}
	c.args[f.Release] = r.Int64N(2)
	f.Normalise(c.args)
	if c.real = slices.Clone(c.args); f.Number == 0 {
		return c
	}
	f.Derive(c.args, c)
	for i := range f.Params {
		if use, n := f.Params[i].Chosen(c.args); use != nil && (n < 0 || n > 16<<20/int64(use.Size) || wide && n > 1<<10) {
			return nil
		}
	}
	if f.Answer != 0 {
		c.args[f.Answer] = int64(abi.Addr(&c.answer[0]))
	}
	if f.Work {
		c.args[f.WorkStream] = r.known[handle.Stream][0]
	}
	for i := range f.Params {
		c.fill(&f.Params[i])
	}
	return c
}

func (c *mathCall) fill(p *libcall.Param) {
	kind := map[libcall.Class]handle.Kind{libcall.Stream: handle.Stream}[p.Class] + p.Kind
	use, n := p.Chosen(c.args)
	switch {
	case p.Null:
		c.args[p.Word], c.real[p.Word] = 0, 0
	case kind != 0:
		o := c.object(kind, p.Gone || c.Set && p.Kind != 0) // the known ones keep their defaults
		c.args[p.Word], c.real[p.Word] = o[0], o[1]
	case use != nil:
		size := n * int64(use.Size)
		m := mathMemory{param: p, use: use, written: c.random(size)}
		switch m.program, m.result = c.random(size), slices.Clone(m.written); use.Op {
		case codec.String:
			m.program = []byte("some text\x00")
		case codec.NewHandle:
			c.objects++
			c.made[1], m.program = c.objects<<6, make([]byte, 8)
			copy(m.written, abi.BytesOf(&c.made[1]))
		}
		m.read = slices.Clone(m.program)
		for at := int64(0); use.Kind != 0 && use.Op != codec.NewHandle && at < size; at += 8 {
			o := c.object(use.Kind, false)
			for i, to := range [][]byte{m.program, m.read, m.result, m.written} {
				wire.Order.PutUint64(to[at:], uint64(o[i%2]))
			}
		}
		m.program = append(m.program, c.random(guardBytes)...)
		m.before = slices.Clone(m.program)
		c.args[p.Word], c.memory = int64(abi.Addr(&m.program[0])), append(c.memory, m)
	}
}

// arrived stands in for the library. seen is what our export was passed.
func (c *mathCall) arrived(f *libcall.Function, seen []int64) uint64 {
	if f != c.Function {
		c.test.Errorf("the call of %s came to %s", c.Name, f.Name)
		return 0
	}
	for _, m := range c.memory {
		at := uintptr(seen[m.param.Word])
		c.real[m.param.Word] = int64(at)
		if op := m.use.Op; op == codec.In || op == codec.InOut || op == codec.String {
			if got := abi.Bytes(at, uint64(len(m.read))); !bytes.Equal(got, m.read) {
				c.test.Errorf("%s: %s points to %x, want %x", f.Name, m.param.Name, got, m.read)
			}
		}
		if m.use.Lent {
			*abi.At[uintptr](at) = abi.Addr(&m.written[0])
		} else if m.use.Op != codec.In && m.use.Op != codec.String {
			copy(abi.Bytes(at, uint64(len(m.written))), m.written)
		}
	}
	for _, p := range f.Params {
		end := p.Word + 1 + int(libcall.Truth(p.Class == libcall.DoubleComplex))
		if got, want := seen[p.Word:end], c.real[p.Word:end]; !slices.Equal(got, want) {
			c.test.Errorf("%s: %s arrived as %#x, want %#x", f.Name, p.Name, got, want)
		}
	}
	return c.verdict
}

func (c *mathCall) run() {
	runs := 0
	listen(func(f *libcall.Function, seen []int64) uint64 { runs++; return c.arrived(f, seen) })
	if c.Number == 0 {
		new(native.Registers).Call(c.recorded[c.Function].address, c.Function, c.args)
	} else {
		c.send()
	}
	if listen(nil); runs != 1 {
		c.test.Fatalf("%s ran %d times", c.Name, runs)
	}
}

func (c *mathCall) send() {
	call := c.Call
	call.Queued = false // as the client makes it when there is an output
	got := c.client.Do(loopback.Call{Call: &call, Args: unsafe.Pointer(&c.args[0])})
	want := loopback.Outcome{Result: libcall.Status(c.verdict).OnWire()}
	if c.Result != "" {
		want.Result = 0
	}
	if got != want {
		c.test.Fatalf("%s ended in %+v, want %+v", c.Name, got, want)
	}
	if c.Answer != 0 && uint64(wire.Order.Uint32(c.answer)) != c.verdict {
		c.test.Errorf("%s returned %x, want %#x", c.Name, c.answer, c.verdict)
	}
	for _, m := range c.memory {
		if m.use.Op == codec.NewHandle && got.Result == 0 {
			c.made[0] = int64(wire.Order.Uint64(m.program))
			continue
		}
		if m.use.Writes() && (got.Result == 0 || c.Always) && (!m.use.Lent || c.verdict == 0) {
			copy(m.before, m.result)
		}
		if !bytes.Equal(m.program, m.before) {
			c.test.Errorf("%s left %.64x in %s, want %.64x", c.Name, m.program, m.param.Name, m.before)
		}
	}
}
