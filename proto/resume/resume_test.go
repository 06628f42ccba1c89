package resume

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"rcuda/proto/transport"
	"rcuda/test/cutter"
)

const patience = 30 * time.Second

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func adopt(conn *net.TCPConn) (transport.Conn, error) {
	defer conn.Close()
	raw, err := conn.SyscallConn()
	fd := -1
	if err == nil {
		_ = raw.Control(func(s uintptr) { fd, _ = unix.Dup(int(s)) })
	}
	return transport.FromDescriptor(fd)
}

// connect returns the two ends of a session. A relay stands between them unless direct is set.
func connect(t *testing.T, grace time.Duration, direct bool, plan cutter.Plan) (client, worker *Session, relay *cutter.Relay) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	addr := listener.Addr().String()
	if !direct {
		relay = cutter.Start(t, addr, plan)
		addr = relay.Addr
	}
	dial := func() (transport.Conn, error) { return transport.Dial(addr, patience) }
	near, err := dial()
	must(t, err)
	accepted, err := listener.AcceptTCP()
	must(t, err)
	far, err := adopt(accepted)
	must(t, err)
	client, worker = NewClient(near), NewWorker(far, grace)
	go func() {
		for accepted, err := listener.AcceptTCP(); err == nil; accepted, err = listener.AcceptTCP() {
			if conn, err := adopt(accepted); err == nil {
				go worker.Accept(conn)
			}
		}
	}()
	client.Begin(near, grace, dial)
	t.Cleanup(func() { listener.Close(); client.Close(); worker.Close() })
	return client, worker, relay
}

func await(t *testing.T, s *Session, what string, holds func() bool) {
	t.Helper()
	for start := time.Now(); ; time.Sleep(time.Millisecond) {
		s.mu.Lock()
		held := holds()
		if s.mu.Unlock(); held {
			return
		}
		if time.Since(start) > patience {
			t.Fatalf("waited in vain for %s", what)
		}
	}
}

func awaitLifeline(t *testing.T, s *Session) {
	await(t, s, "the lifeline", func() bool { return s.lanes[lifeLane].canRead })
}

func awaitEnd(t *testing.T, s *Session, want error) {
	t.Helper()
	if await(t, s, "the end", func() bool { return s.err != nil }); !errors.Is(s.Err(), want) {
		t.Fatalf("ended with %v, want %v", s.Err(), want)
	}
}

func noise(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

// transfer sends data in pieces of all sizes, from a buffer that it spoils as soon as it may.
func transfer(t *testing.T, from *Conn, to func() transport.Conn, data []byte) {
	var sender sync.WaitGroup
	defer sender.Wait()
	sender.Go(func() {
		random := rand.New(rand.NewPCG(uint64(data[0]), 0))
		for rest := data; len(rest) > 0; {
			piece := bytes.Clone(rest[:min(len(rest), 1+random.IntN(1<<random.IntN(24)))])
			head, err := min(len(piece), 16), error(nil)
			switch loan(random.IntN(3)) {
			case none:
				err = from.Send(piece[:head], piece[head:])
			case untilReclaimed:
				err = from.Lend(piece[:head], piece[head:])
				from.Reclaim()
			case untilAcknowledged:
				_, err = from.Pledge(&[2][]byte{rest[:head], rest[head:len(piece)]})
			}
			if err != nil {
				t.Error(err)
				return
			}
			clear(piece)
			rest = rest[len(piece):]
		}
	})
	got := make([]byte, len(data))
	if _, err := io.ReadFull(to(), got); err != nil || !bytes.Equal(got, data) {
		t.Errorf("the stream was not what was sent (%v)", err)
		from.Close()
	}
}

func given(c transport.Conn) func() transport.Conn { return func() transport.Conn { return c } }

func TestStreamsOutlastCuts(t *testing.T) {
	t.Parallel()
	client, worker, relay := connect(t, patience, false, cutter.Random(1, 4<<20, cutter.Reset, cutter.Close, cutter.ClientOnly))
	var all sync.WaitGroup
	all.Go(func() { transfer(t, client.Queue(), given(worker.Queue()), noise(1, Window+ackBytes)) })
	all.Go(func() { transfer(t, worker.Queue(), given(client.Queue()), noise(2, 8<<20)) })
	transfer(t, client.OpenSide(), func() transport.Conn { return <-worker.Attached() }, noise(3, 4<<20))
	if all.Wait(); relay.Cuts.Load() < 20 {
		t.Errorf("only %d cuts", relay.Cuts.Load())
	}
}

func TestConnectionsThatGoSilentAreReplaced(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		how     cutter.Manner
		numbers []int
	}{
		"all": {cutter.Swallow, nil}, "the queue": {cutter.Swallow, []int{0}}, "the lifeline": {cutter.Swallow, []int{1}},
		"half open": {cutter.ServerOnly, nil}, "the queue half open": {cutter.ServerOnly, []int{0}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			client, worker, relay := connect(t, 3*time.Second, false, nil)
			awaitLifeline(t, worker)
			relay.Cut(c.how, c.numbers...)
			transfer(t, client.Queue(), given(worker.Queue()), noise(1, 1000))
			transfer(t, worker.Queue(), given(client.Queue()), noise(2, 1000))
			await(t, client, "a new connection", func() bool { return relay.Connections() > 2 })
		})
	}
}

func TestIdleSessionOutlastsTheGracePeriodAndACut(t *testing.T) {
	t.Parallel()
	client, worker, relay := connect(t, 2*time.Second, false, nil)
	awaitLifeline(t, worker)
	relay.Cut(cutter.Reset)
	time.Sleep(2500 * time.Millisecond)
	transfer(t, client.Queue(), given(worker.Queue()), noise(1, 1000))
}

func TestBothEndsGiveUp(t *testing.T) {
	t.Parallel()
	for _, how := range []cutter.Manner{cutter.Close, cutter.Swallow} {
		client, worker, relay := connect(t, MinGrace, false, nil)
		awaitLifeline(t, worker)
		relay.SetDown(true)
		relay.Cut(how)
		if _, err := client.Queue().Read(make([]byte, 1)); !errors.Is(err, ErrExpired) || !errors.Is(client.Queue().Send([]byte{1}), ErrExpired) {
			t.Error(err)
		}
		awaitEnd(t, worker, ErrExpired)
	}
}

// die closes a session's sockets as its kernel would.
func die(s *Session) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.end(transport.ErrClosed)
}

func TestDepartureEndsTheSessionAtOnce(t *testing.T) {
	client, worker, _ := connect(t, time.Hour, false, nil)
	client.Leave(patience)
	transfer(t, client.Queue(), given(worker.Queue()), noise(1, 1000))
	die(client)
	awaitEnd(t, worker, io.EOF)

	// With no relay, the kernel speaks for a process that says nothing.
	client, worker, _ = connect(t, time.Hour, true, nil)
	awaitLifeline(t, worker)
	await(t, client, "the worker's first report", func() bool { return client.lanes[lifeLane].canRead })
	time.Sleep(100 * time.Millisecond)
	die(client)
	awaitEnd(t, worker, io.EOF)
}

func TestResetOfADirectConnectionIsACut(t *testing.T) {
	client, worker, _ := connect(t, patience, true, nil)
	awaitLifeline(t, worker)
	for seed := range byte(10) {
		unspecified := unix.RawSockaddr{Family: unix.AF_UNSPEC}
		if errno := disconnect(transport.Descriptor(Carrier(client.Queue())), &unspecified); errno != 0 {
			t.Skip("this kernel cannot reset a socket:", errno)
		}
		transfer(t, client.Queue(), given(worker.Queue()), noise(seed, 1000))
		transfer(t, worker.Queue(), given(client.Queue()), noise(seed, 1000))
	}
}

func disconnect(fd int, to *unix.RawSockaddr) unix.Errno {
	_, _, errno := unix.Syscall(unix.SYS_CONNECT, uintptr(fd), uintptr(unsafe.Pointer(to)), unsafe.Sizeof(*to))
	return errno
}

func TestBadBuffersLeaveTheStreamWhole(t *testing.T) {
	client, worker, relay := connect(t, patience, false, nil)
	const good = 256 << 10
	memory, err := unix.Mmap(-1, 0, 2*good, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	must(t, err)
	defer func() { must(t, unix.Munmap(memory)) }()
	copy(memory, noise(1, good))
	must(t, unix.Mprotect(memory[good:], unix.PROT_NONE))

	fault, ok := errors.AsType[*transport.FaultError](client.Queue().Send(memory))
	if !ok || fault.Sent > good {
		t.Fatal(fault)
	}
	must(t, client.Queue().Send([]byte("end")))
	if _, err := worker.Queue().Read(memory[good:]); !errors.Is(err, transport.ErrFault) {
		t.Fatal(err)
	}
	relay.Cut(cutter.Reset)
	got := make([]byte, fault.Sent+3)
	if _, err := io.ReadFull(worker.Queue(), got); err != nil || string(got) != string(memory[:fault.Sent])+"end" {
		t.Errorf("the stream was not what was sent (%v)", err)
	}
}

func TestBacklogHoldsWhatIsUnacknowledged(t *testing.T) {
	source := noise(1, 1<<20)
	rapid.Check(t, func(t *rapid.T) {
		var b backlog
		var held []byte
		var lent [][]byte
		for range 12 {
			switch rapid.IntRange(0, 3).Draw(t, "action") {
			case 0:
				n := rapid.IntRange(0, len(held)).Draw(t, "acknowledged")
				b.release(b.acked + uint64(n))
				held = held[n:]
			case 1:
				b.reclaim()
				for _, data := range lent {
					clear(data)
				}
			default:
				size := rapid.SampledFrom([]int{0, 1, 100, MinLent, chunkBytes - 1, chunkBytes + 1}).Draw(t, "size")
				data := bytes.Clone(source[b.end%1000:][:size])
				b.keepAll([][]byte{source[:3], data}, rapid.Bool().Draw(t, "lend"))
				held, lent = append(append(held, source[:3]...), data...), append(lent, data)
			}
			if skip := len(held) / 3; !bytes.Equal(b.appendFrom(nil, b.acked+uint64(skip), 1<<30), held[skip:]) {
				t.Fatal("the backlog is not what was sent")
			}
		}
	})
}

// Whatever a client says on a further connection, the worker neither crashes nor hangs.
func FuzzJoin(f *testing.F) {
	for lane := range uint64(lanes + 1) {
		join, _ := binary.Append(nil, binary.LittleEndian, claim{Lane: lane, Epoch: 1})
		f.Add(append(join, make([]byte, 100)...))
		f.Add(append(join, noise(1, 100)...))
	}
	f.Fuzz(func(t *testing.T, said []byte) {
		first, _ := transport.Pair()
		worker := NewWorker(first, patience)
		defer worker.Close()
		must(t, worker.Queue().Send([]byte("some bytes")))
		near, far := transport.Pair()
		must(t, near.Send(said[:min(len(said), 1000)], make([]byte, 100)))
		worker.Accept(far)
	})
}
