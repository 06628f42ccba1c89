package worker

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"

	"rcuda/proto/abi/cu"
	"rcuda/proto/calls"
	"rcuda/proto/wire"
)

// landings are the asynchronous downloads that the client has not had yet. Each goes to it ahead of the first reply or
// callback through which the program could learn that the download is done.
type landings struct {
	waiting  atomic.Int64
	mu       sync.Mutex // held while sending, so that no reply overtakes data that another executor has picked up
	serial   uint64
	byStream map[streamKey][]landing
}

type streamKey struct {
	context *object
	stream  cu.CUstream
}

type landing struct {
	piece
	from   *staging
	tag    uint32
	serial uint64
	failed bool
}

func (x *executor) downloadLater(a *calls.RcDownloadLaterArgs) cu.CUresult {
	l := landing{tag: a.Tag}
	context, result := x.current()
	if result == 0 {
		l.from = &context.downloads
		l.piece, result = x.copyOut(l.from, a.Src, a.Box, a.Size, a.Stream)
	}
	if result == 0 {
		result = l.from.mark(x, &l.piece, a.Stream)
	}
	// A failed one waits too: nobody is reading the connection now.
	l.failed = result != 0
	ls := &x.landings
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if ls.byStream == nil {
		ls.byStream = map[streamKey][]landing{}
	}
	ls.serial++
	l.serial = ls.serial
	key := streamKey{x.context, a.Stream}
	ls.byStream[key] = append(ls.byStream[key], l)
	ls.waiting.Add(1)
	return result
}

// land sends the downloads that are done, in the order in which they were asked for.
func (x *executor) land() {
	ls := &x.landings
	if ls.waiting.Load() == 0 {
		return
	}
	ls.mu.Lock()
	defer ls.mu.Unlock()
	var done []landing
	// One that is done may have waited for another stream's, which was not when we looked. So look until nothing changes.
	for found := -1; found < len(done); {
		found = len(done)
		for key, queue := range ls.byStream {
			for len(queue) > 0 && x.isDone(key.context, &queue[0]) {
				done, queue = append(done, queue[0]), queue[1:]
			}
			if ls.byStream[key] = queue; len(queue) == 0 {
				delete(ls.byStream, key)
			}
		}
	}
	slices.SortFunc(done, func(a, b landing) int { return cmp.Compare(a.serial, b.serial) })
	for _, l := range done {
		x.sendLanding(l)
	}
}

func (x *executor) isDone(context *object, l *landing) bool {
	if l.failed {
		return true
	}
	result := cmp.Or(x.bind(context), x.CuEventQuery(l.event))
	l.failed = result != 0 && result != cu.CUDA_ERROR_NOT_READY
	return result != cu.CUDA_ERROR_NOT_READY
}

func (x *executor) sendLanding(l landing) {
	if l.failed {
		l.data = nil
	}
	if h := (wire.Header{Kind: wire.Data, Tag: l.tag, Flags: wire.Final}); l.from == nil {
		x.send(h, nil)
	} else {
		l.from.send(x, h, &l.piece)
		l.from.release(l.piece)
	}
	x.landings.waiting.Add(-1)
}

// abandonLandings ends the downloads of a context that is about to go.
func (x *executor) abandonLandings(context *object) {
	ls := &x.landings
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for key, queue := range ls.byStream {
		if key.context == context {
			delete(ls.byStream, key)
			for _, l := range queue {
				l.failed = true
				x.sendLanding(l)
			}
		}
	}
}
