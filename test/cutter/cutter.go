// Package cutter is a TCP relay on loopback that breaks connections, for tests.
package cutter

import (
	"math"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"testing"
)

// Manner is a way for a connection to break.
type Manner int

// The manners. Each loses whatever was on its way.
const (
	Reset      Manner = iota // both ends are reset
	Close                    // both are closed in order, as when a tunnel's process ends
	ClientOnly               // the client's end is reset, and the server's hears nothing more
	ServerOnly               // the other way round
	Swallow                  // neither end hears anything more
)

// Plan says after how many bytes, of both directions together, the next connection breaks.
type Plan func() (offset int64, how Manner)

// Random breaks every connection, at offsets from 1 to limit that are spread evenly over the orders of magnitude.
func Random(seed uint64, limit int64, manners ...Manner) Plan {
	random := rand.New(rand.NewPCG(seed, 0))
	return func() (int64, Manner) {
		return int64(math.Pow(float64(limit), random.Float64())), manners[random.IntN(len(manners))]
	}
}

// Relay passes connections to a target.
type Relay struct {
	Addr string
	Cuts atomic.Int64 // at the plan's offsets

	mu     sync.Mutex
	target string
	plan   Plan
	down   bool
	links  []*link // every one so far
}

type link struct {
	client, server *net.TCPConn
	left           atomic.Int64
	how            Manner
	broken         atomic.Bool
}

// Start returns a relay that lasts as long as the test. plan may be nil.
func Start(t testing.TB, target string, plan Plan) *Relay {
	t.Helper()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	r := &Relay{Addr: listener.Addr().String(), target: target, plan: plan}
	t.Cleanup(func() {
		listener.Close()
		r.mu.Lock()
		defer r.mu.Unlock()
		for _, l := range r.links {
			l.client.Close()
			l.server.Close()
		}
	})
	go func() {
		for client, err := listener.AcceptTCP(); err == nil; client, err = listener.AcceptTCP() {
			r.admit(client)
		}
	}()
	return r
}

func (r *Relay) admit(client *net.TCPConn) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.down {
		client.Close()
		return
	}
	server, err := net.Dial("tcp", r.target)
	if err != nil {
		client.Close()
		return
	}
	l, offset := &link{client: client, server: server.(*net.TCPConn)}, int64(math.MaxInt64)
	if r.plan != nil {
		offset, l.how = r.plan()
	}
	l.left.Store(offset)
	r.links = append(r.links, l)
	go func() {
		var passing sync.WaitGroup
		passing.Go(func() { r.pass(l, l.server, l.client) })
		r.pass(l, l.client, l.server)
		passing.Wait()
		l.broken.Store(true)
		l.client.Close()
		l.server.Close()
	}()
}

func (r *Relay) pass(l *link, to, from *net.TCPConn) {
	for buffer := make([]byte, 64<<10); ; {
		n, err := from.Read(buffer)
		if left := l.left.Add(-int64(n)); !l.broken.Load() {
			_, _ = to.Write(buffer[:max(0, int64(n)+min(left, 0))]) // the other direction notices a failure
			if left <= 0 && l.cut(l.how) {
				r.Cuts.Add(1)
			} else if left > 0 && err != nil {
				_ = to.CloseWrite()
			}
		}
		if err != nil {
			return
		}
	}
}

func (l *link) cut(how Manner) bool {
	if l.broken.Swap(true) {
		return false
	}
	for end, spared := range map[*net.TCPConn]Manner{l.client: ServerOnly, l.server: ClientOnly} {
		if how != spared && how != Swallow {
			if how != Close {
				_ = end.SetLinger(0)
			}
			end.Close()
		}
	}
	return true
}

// Cut breaks connections now: those with the given numbers, counting from 0 as they came, or else all.
func (r *Relay) Cut(how Manner, numbers ...int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, n := range numbers {
		r.links[n].cut(how)
	}
	for _, l := range r.links {
		if len(numbers) == 0 {
			l.cut(how)
		}
	}
}

// Connections counts those that have been passed on.
func (r *Relay) Connections() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.links)
}

// SetDown says whether new connections are closed at once.
func (r *Relay) SetDown(down bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.down = down
}

// SetTarget redirects new connections.
func (r *Relay) SetTarget(target string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.target = target
}
