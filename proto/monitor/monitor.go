// Package monitor slows down the Go runtime's monitor thread, in the client and the worker.
//
// Their threads spend their lives in C or asleep in a socket. The monitor takes each such thread's processor away, and
// then looks again every 20 µs: with 32 sessions on two cores, that took as much time as the calls did. Go has no setting
// for it, so monitor.c gives that one thread a large timer slack. In return, nothing may depend on the monitor to free a
// processor, so there is one for every thread that may hold one.
package monitor

// #cgo LDFLAGS: -Wl,--wrap=x_cgo_thread_start
import "C"

import (
	"runtime"
	"sync"
)

// spare processors are for the goroutines that are not counted, some of which also sleep in system calls.
const spare = 12

var processors struct {
	sync.Mutex
	cores, set int
}

// Allow makes room for that many threads that stay in C or in system calls, beside one running on each core.
func Allow(threads int) {
	p := &processors
	p.Lock()
	defer p.Unlock()
	if p.cores == 0 {
		p.cores = runtime.GOMAXPROCS(0)
	}
	if need := p.cores + spare + threads; need > p.set {
		p.set = need + threads // each change stops the world
		runtime.GOMAXPROCS(p.set)
	}
}
