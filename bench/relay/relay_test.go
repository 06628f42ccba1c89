package relay

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"
)

// echoing returns a relay to a server that sends back what it gets, and reports how each of its connections ended.
func echoing(t *testing.T, shape Shape) (*Relay, <-chan error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	ends := make(chan error, 16)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				_, err := io.Copy(struct{ io.Writer }{conn}, struct{ io.Reader }{conn}) // without splice's cached pipes
				conn.Close()
				ends <- err
			}()
		}
	}()
	return start(t, listener.Addr().String(), shape), ends
}

func start(t *testing.T, target string, shape Shape) *Relay {
	r, err := Start(target, shape)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(r.Close)
	return r
}

func dial(t *testing.T, r *Relay) *net.TCPConn {
	conn, err := net.Dial("tcp", r.Addr())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(2 * time.Minute))
	return conn.(*net.TCPConn)
}

// roundTrip sends seeded bytes in pieces of every magnitude, half-closes, and compares what comes back.
func roundTrip(t *testing.T, conn *net.TCPConn, size int, seed byte) {
	source := rand.NewChaCha8([32]byte{seed})
	sent := make([]byte, size)
	_, _ = source.Read(sent)
	go func() {
		for rest, random := sent, rand.New(source); len(rest) > 0; {
			n, err := conn.Write(rest[:min(1+random.IntN(1<<random.IntN(22)), len(rest))])
			if rest = rest[n:]; err != nil {
				return
			}
		}
		_ = conn.CloseWrite()
	}()
	if got, err := io.ReadAll(conn); err != nil || !bytes.Equal(got, sent) {
		t.Errorf("%d bytes came back as %d others (%v)", size, len(got), err)
	}
}

// Load can only make a link slower, so these bounds are safe to test.
func TestBytesArriveIntactAndNeverEarly(t *testing.T) {
	const connections, size = 3, 3 << 20
	before, _ := os.ReadDir("/proc/self/fd")
	for _, shape := range []Shape{{}, {Delay: 100 * time.Microsecond}, {Delay: 40 * time.Millisecond}, {Delay: time.Millisecond, Rate: 4e8}} {
		t.Run(shape.String(), func(t *testing.T) {
			r, _ := echoing(t, shape)
			least := 2 * shape.Delay // TCP's handshake, and the echo
			if shape.Rate > 0 {
				least += time.Duration(connections * size * 8e9 / shape.Rate)
			}
			begin := time.Now()
			var clients sync.WaitGroup
			for i := range byte(connections) {
				conn := dial(t, r)
				clients.Go(func() { roundTrip(t, conn, size, i) })
			}
			if clients.Wait(); time.Since(begin) < least {
				t.Errorf("took %v, but the link needs %v", time.Since(begin), least)
			}
		})
	}
	if after, _ := os.ReadDir("/proc/self/fd"); len(after) > len(before)+2 { // Go's poller
		t.Errorf("%d descriptors became %d", len(before), len(after))
	}
}

func TestBytesGoThroughMemoryWhenPipesRunOut(t *testing.T) {
	r, _ := echoing(t, Shape{Delay: 10 * time.Millisecond})
	r.loop.do(func() { r.loop.pipes.open = maxPipes - 2 })
	roundTrip(t, dial(t, r), 8<<20, 0)
}

func TestWireHoldsTheBandwidthDelayProduct(t *testing.T) {
	w := wire{Shape: Shape{Delay: 10 * time.Millisecond, Rate: 1e9}}
	for _, step := range []struct{ ready, due time.Duration }{{0, 6e6}, {0, 7e6}, {1e6, 8e6}, {50e6, 56e6}} {
		if due := w.carry(step.ready, 125000); due != step.due {
			t.Errorf("%+v: due at %v", step, due)
		}
	}
	if fast := (Shape{Delay: 10 * time.Millisecond, Rate: 10e9}); fast.window() < 6250000+fast.chunk() {
		t.Errorf("a window of %d bytes would stall", fast.window())
	}
}

func TestCutResetsBothEnds(t *testing.T) {
	r, ends := echoing(t, Shape{})
	conn, one := dial(t, r), []byte{1}
	_, _ = conn.Write(one)
	if _, err := conn.Read(one); err != nil {
		t.Fatal(err)
	}
	r.Cut()
	if _, err := conn.Read(one); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("the client got %v", err)
	}
	if err := <-ends; !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("the server got %v", err)
	}
	roundTrip(t, dial(t, r), 1000, 0)
}

func TestResetIsPassedOn(t *testing.T) {
	r, ends := echoing(t, Shape{Delay: time.Millisecond})
	conn, one := dial(t, r), []byte{1}
	_, _ = conn.Write(one)
	_, _ = conn.Read(one)
	_ = conn.SetLinger(0)
	conn.Close()
	if err := <-ends; !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("the server got %v", err)
	}
}

func TestUnreachableTargetEndsTheConnection(t *testing.T) {
	if _, err := dial(t, start(t, "127.0.0.1:0", Shape{})).Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Error(err)
	}
}

func TestParsing(t *testing.T) {
	for text, want := range map[string]float64{
		"10Gbit": 10e9, "2.5 gbit/s": 2.5e9, "100Mbps": 1e8, "25GbE": 25e9, "1G": 1e9, "None": 0,
		"10": -1, "1GB": -1, "1GB/s": -1, "1kbit": -1, "2T": -1, "-1G": -1, "": -1,
	} {
		if got, err := ParseRate(text); (err != nil) != (want < 0) || got != max(want, 0) {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
	for text, want := range map[string]time.Duration{"0.1ms": 1e5, "10 MS": 1e7, "50µs": 5e4, "0": 0, "none": 0, "1": -1, "-1ms": -1, "2s": -1} {
		if got, err := ParseDelay(text); (err != nil) != (want < 0) || got != max(want, 0) {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
}
