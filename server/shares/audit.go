package shares

import (
	"fmt"
	"slices"
	"time"

	"rcuda/proto/share"
)

// A driver takes some memory when a kernel starts, where that cannot be refused. A session that this leaves a little over
// its limit only finds no more room.
const (
	tolerance     = 32 << 20
	overTime      = 5 * time.Second
	auditInterval = time.Second
)

func (b *Book) startAudit() {
	if !b.auditing {
		b.auditing = true
		time.AfterFunc(auditInterval, b.audit)
	}
}

// audit takes the driver's own counts, and ends the sessions that stay over their limits.
func (b *Book) audit() {
	b.mu.Lock()
	for a := range b.accounts {
		for _, u := range a.uses {
			u.freed = 0
		}
	}
	b.mu.Unlock()
	counts := make([]map[int]uint64, len(b.cards))
	for i, c := range b.cards {
		if c.Processes != nil {
			counts[i] = c.Processes()
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.auditing = false
	for i, c := range b.cards {
		var over []*use
		for u := range c.uses {
			b.recount(u, counts[i])
			switch limited := c.mode != share.Unreserved || isLimited(u.account.who); {
			case !limited || b.room(u) >= -tolerance || u.account.worker.End == nil || !u.account.leaving.IsZero():
				u.overSince = time.Time{}
			case u.overSince.IsZero():
				u.overSince = time.Now()
			case time.Since(u.overSince) >= overTime:
				over = append(over, u)
			}
			if c.Processes != nil || !u.overSince.IsZero() {
				b.startAudit()
			}
		}
		if len(over) > 0 { // one at a time, since that may be enough for its peers
			u := slices.MaxFunc(over, func(x, y *use) int { return int(x.bytes() - x.known - y.bytes() + y.known) })
			for _, peer := range over {
				peer.overSince = time.Now()
			}
			u.account.markLeaving()
			go u.account.worker.End(fmt.Errorf("it stayed %s over its limit of GPU memory for %v", share.Size(uint64(-b.room(u))), overTime))
		}
	}
}

// recount takes a count that was made while the worker ran. It may lack an allocation that has been charged and not yet made,
// or include one that has since been given back. So it raises the charge only by what no free can explain, and lowers it only
// to the highest of the recent counts, of which two are enough if nothing changed between them.
func (b *Book) recount(u *use, processes map[int]uint64) {
	bytes, listed := processes[u.account.worker.PID]
	if !listed && (processes == nil || !u.counted) {
		return
	}
	least := max(int64(min(bytes, maxBytes))-u.known-u.freed, 0)
	recent := u.recent[:]
	copy(recent[1:], recent)
	if recent[0] = least; !u.moved {
		recent = recent[:2]
	}
	b.adjust(u, nil, func() { u.unseen, u.counted = max(min(u.unseen, slices.Max(recent)), least), true })
	u.moved = false
}
