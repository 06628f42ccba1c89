package transport

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// TestContract holds every transport to the promises of Conn.
func TestContract(t *testing.T) {
	transports := map[string]func(testing.TB) (Conn, Conn){
		"tcp":  tcpPair,
		"tls":  tlsPair,
		"pair": func(testing.TB) (Conn, Conn) { return Pair() },
	}
	for kind, connect := range rdmaKinds() {
		transports[kind] = func(t testing.TB) (Conn, Conn) { return connect(t) }
	}
	promises := map[string]func(t *testing.T, a, b Conn){
		"order in both directions":  keepsOrder,
		"no allocation":             allocatesNothing,
		"data before EOF":           deliversBeforeEOF,
		"close unblocks this end":   closeUnblocks,
		"peer's close fails a send": peerCloseFailsSend,
		"bad buffers":               survivesBadBuffers,
	}
	for kind, connect := range transports {
		for name, check := range promises {
			t.Run(kind+"/"+name, func(t *testing.T) {
				a, b := connect(t)
				defer func() { must(t, errors.Join(a.Close(), b.Close())) }()
				check(t, a, b)
			})
		}
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func background(f func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- f() }()
	return done
}

func awaitHangup(t *testing.T, c Conn) {
	t.Helper()
	for deadline := time.Now().Add(10 * time.Second); !c.Hungup(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the hang-up went unnoticed")
		}
	}
}

func expect(c Conn, want []byte) error {
	got := make([]byte, len(want))
	if _, err := io.ReadFull(c, got); err != nil {
		return err
	}
	if !bytes.Equal(got, want) {
		return errors.New("received other bytes than were sent")
	}
	return nil
}

// flood sends more than any transport buffers.
func flood(c Conn) error {
	chunk := make([]byte, 1<<20)
	for range 256 {
		if err := c.Send(chunk); err != nil {
			return err
		}
	}
	return nil
}

func keepsOrder(t *testing.T, a, b Conn) {
	source := rand.NewChaCha8([32]byte{1})
	data := make([]byte, 12<<20)
	_, _ = source.Read(data)
	var pieces [][]byte
	for rest, random := data, rand.New(source); len(rest) > 0; {
		n := min(len(rest), random.IntN(1<<random.IntN(19)))
		pieces, rest = append(pieces, rest[:n]), rest[n:]
	}
	for _, done := range []<-chan error{
		background(func() error { return a.Send(pieces...) }),
		background(func() error { return b.Send(nil, data, nil) }),
		background(func() error { return expect(a, data) }),
		background(func() error { return expect(b, data) }),
	} {
		must(t, <-done)
	}
}

func allocatesNothing(t *testing.T, a, b Conn) {
	bufs, into := [][]byte{[]byte("head"), []byte("body")}, make([]byte, 8)
	allocs := testing.AllocsPerRun(100, func() {
		must(t, a.Send(bufs...))
		_, err := io.ReadFull(b, into)
		must(t, err)
	})
	if allocs != 0 {
		t.Errorf("%v allocations per exchange", allocs)
	}
}

func deliversBeforeEOF(t *testing.T, a, b Conn) {
	must(t, a.Send([]byte("last words")))
	if b.Hungup() {
		t.Error("pending data counted as a hang-up")
	}
	must(t, a.Close())
	awaitHangup(t, b)
	if got, err := io.ReadAll(b); err != nil || string(got) != "last words" {
		t.Errorf("read %q, %v", got, err)
	}
}

func closeUnblocks(t *testing.T, a, _ Conn) {
	read := func() error { return expect(a, []byte{0}) }
	blocked := []<-chan error{background(read), background(func() error { return flood(a) })}
	time.Sleep(50 * time.Millisecond)
	if a.Hungup() {
		t.Error("a peer that is not reading counted as gone")
	}
	must(t, a.Close())
	for _, err := range []error{<-blocked[0], <-blocked[1], read(), flood(a)} {
		if !errors.Is(err, ErrClosed) {
			t.Errorf("got %v, want ErrClosed", err)
		}
	}
}

func peerCloseFailsSend(t *testing.T, a, b Conn) {
	sending := background(func() error { return flood(a) })
	must(t, expect(b, []byte{0}))
	must(t, b.Close())
	if err := <-sending; err == nil || errors.Is(err, ErrClosed) {
		t.Errorf("got %v, want the peer's failure", err)
	}
}

func survivesBadBuffers(t *testing.T, a, b Conn) {
	const good = 200 << 10
	memory, err := unix.Mmap(-1, 0, 2*good, unix.PROT_READ, unix.MAP_PRIVATE|unix.MAP_ANON)
	must(t, err)
	defer func() { must(t, unix.Munmap(memory)) }()
	must(t, unix.Mprotect(memory[good:], unix.PROT_NONE))

	err = a.Send(memory[:good], memory[good:])
	fault, ok := errors.AsType[*FaultError](err)
	if !ok || !errors.Is(err, ErrFault) || fault.Sent > good {
		t.Fatalf("send: got %#v, want a fault", err)
	}
	must(t, a.Send([]byte("after")))
	if _, err := b.Read(memory); !errors.Is(err, ErrFault) {
		t.Fatalf("read: got %v, want a fault", err)
	}
	must(t, expect(b, append(make([]byte, fault.Sent), "after"...)))
}
