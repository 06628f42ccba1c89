package shares

import (
	"time"

	"rcuda/proto/share"
)

// bytes is all that the session has on the card.
func (u *use) bytes() int64 {
	if u.counted {
		return u.known + u.unseen
	}
	total := u.known + u.measured
	for _, cost := range u.contexts {
		total += cost
	}
	return total
}

// peersBytes is what the sessions that draw on the same memory as u have: its share's, or all that have no share.
func (u *use) peersBytes() (total int64) {
	for other := range u.card.uses {
		if other.account.booking == u.account.booking {
			total += other.bytes()
		}
	}
	return total
}

// room is how much more memory the session may have. It is negative if it has too much.
func (b *Book) room(u *use) int64 {
	a := u.account
	if a.booking != nil {
		return int64(u.part.Memory) - u.peersBytes()
	}
	if b.barred(u) {
		return -u.bytes()
	}
	room := min(int64(u.card.left)-u.peersBytes(), int64(u.part.Memory)-u.bytes())
	if isLimited(a.who) {
		memory, gpus := b.holdings(a.who.Name)
		room = min(room, allowance(a.who, u.card.Memory, memory, gpus))
	}
	return room
}

// barred reports whether all of a card has been reserved since a session without a share was shown it.
func (b *Book) barred(u *use) bool {
	return u.account.booking == nil && (u.card.left == 0 || u.card.unreserved.percent == 0 && u.card.mode == share.MemoryAndCompute)
}

// releaseTime is for word of another session's free, or of its end, to get here.
const releaseTime = 20 * time.Millisecond

func (b *Book) charge(u *use, bytes int64) bool {
	if bytes > 0 && bytes > b.room(u) {
		b.await(releaseTime, func() bool {
			room := b.room(u)
			return bytes <= room || bytes > room+u.peersBytes()-u.bytes()
		})
		if u.account.closed || bytes > b.room(u) {
			return false
		}
	}
	b.adjust(u, nil, func() { u.known = max(u.known+bytes, 0) })
	return true
}

// adjust makes a change to a session's memory, and returns by how much that grew. The driver's own count, if it has one for
// the worker, takes the place of the estimates.
func (b *Book) adjust(u *use, processes map[int]uint64, change func()) (growth int64) {
	before := u.bytes()
	change()
	if bytes, listed := processes[u.account.worker.PID]; listed || processes != nil && u.counted {
		u.unseen, u.counted = max(int64(min(bytes, maxBytes))-u.known, 0), true
		for i := range u.recent { // the worker waits for this count, so it is exact
			u.recent[i] = u.unseen
		}
	}
	growth = u.bytes() - before
	u.freed, u.moved = u.freed+max(-growth, 0), u.moved || growth != 0
	if u.card.note(u, growth); growth < 0 {
		b.announceRelease()
	} else if growth > 0 && b.room(u) < 0 {
		b.startAudit()
	}
	return growth
}

// change is a recent one to a session's memory.
type change struct {
	at      time.Time
	session uint64 // not its account, which would outlive it here
	bytes   int64
}

const keptChanges = 256

func (c *card) note(u *use, bytes int64) {
	if bytes != 0 {
		c.changes = append(c.changes[max(len(c.changes)-keptChanges, 0):], change{time.Now(), u.account.session, bytes})
	}
}

// measure charges for a fall in the card's free memory, less what other sessions' allocations in that time explain of it.
func (b *Book) measure(u *use, fall int64, during time.Duration, processes map[int]uint64) (charged int64, ok bool) {
	rest, since := fall, time.Now().Add(-during)
	for _, c := range u.card.changes {
		if c.session != u.account.session && c.at.After(since) {
			rest -= c.bytes
		}
	}
	if max(rest, -rest) < max(fall, -fall) {
		fall = rest
	}
	charged = max(fall, -u.measured)
	growth := b.adjust(u, processes, func() { u.measured += charged })
	return charged, growth <= 0 || b.room(u) >= 0
}

// maxContextCost keeps programs that are not the server's from being taken for a context.
const maxContextCost = 1 << 30

// openContext charges for a context even if it does not fit, since the worker then closes it. There is no asking for free
// memory before the first, so its cost is learnt whenever a card that had no context gets one.
func (b *Book) openContext(u *use, occupied int64, processes map[int]uint64) (ok, barred bool) {
	c, idle := u.card, true
	for other := range c.uses {
		idle, occupied = idle && len(other.contexts) == 0, occupied-other.bytes()
	}
	if idle {
		c.contextCost = min(max(occupied-int64(c.Foreign), 0), maxContextCost)
	}
	growth := b.adjust(u, processes, func() { u.contexts = append(u.contexts, c.contextCost) })
	barred = b.barred(u)
	free := growth <= 0 && !u.counted // an audit may have counted it while it was being made
	return !barred && (free || b.room(u) >= 0), barred
}

func (b *Book) closeContext(u *use, measured int64, processes map[int]uint64) {
	b.adjust(u, processes, func() {
		u.contexts, u.measured = u.contexts[:max(len(u.contexts)-1, 0)], max(u.measured-measured, 0)
	})
	b.announceRelease()
}

func (a *Account) addPinned(bytes int64) {
	a.pinned += bytes
	if a.book.pinned += bytes; a.booking != nil {
		a.booking.pinned += bytes
	}
}

// pin returns the limit that is in the way, if it refuses.
func (b *Book) pin(a *Account, bytes int64) (limit int64, ok bool) {
	run := a.pinned
	if a.booking != nil {
		run = a.booking.pinned
	}
	if limit = int64(b.policy.PinnedPerRun); bytes > 0 && limit > 0 && run+bytes > limit {
		return limit, false
	}
	if limit = int64(b.policy.Pinned); bytes > 0 && limit > 0 && b.pinned+bytes > limit {
		return limit, false
	}
	a.addPinned(max(bytes, -a.pinned))
	return 0, true
}
