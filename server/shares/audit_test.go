package shares

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"rcuda/server/shares/tally"
)

// countedCard has a worker with a context of 400 MiB. The driver counts what count returns.
func countedCard(t *testing.T) (w worker, count *atomic.Pointer[func() uint64]) {
	count = new(atomic.Pointer[func() uint64])
	count.Store(new(func() uint64 { return 400 * mib }))
	b := New([]Card{{Memory: 4 * gib, Processes: func() map[int]uint64 { return map[int]uint64{42: (*count.Load())()} }}}, Policy{})
	w = open(t, b, anyone, "", oneGiB)
	t.Cleanup(func() { w.close(); time.Sleep(2 * auditInterval) })
	w.expect(t, tally.OpenContext, 0, true, 624*mib)
	time.Sleep(2*auditInterval + auditInterval/2)
	return w, count
}

func TestAuditDuringAnAllocationKeepsTheContextCharged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, _ := countedCard(t)
		w.expect(t, tally.Charge, 500*mib, true, 124*mib)
		time.Sleep(auditInterval) // the driver has yet to allocate it
		w.expect(t, tally.Charge, 500*mib, false, 124*mib)
	})
}

func TestAuditDuringAFreeDoesNotChargeItAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, count := countedCard(t)
		w.expect(t, tally.Charge, 500*mib, true, 124*mib)
		count.Store(new(func() uint64 {
			w.Ask(tally.Message{Op: tally.Charge, Bytes: -500 * mib})
			return 900 * mib
		}))
		time.Sleep(auditInterval)
		count.Store(new(func() uint64 { return 400 * mib }))
		w.expect(t, tally.Charge, 500*mib, true, 124*mib)
	})
}

func TestAuditFollowsWhatOnlyTheDriverSees(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, count := countedCard(t)
		count.Store(new(func() uint64 { return 700 * mib }))
		time.Sleep(auditInterval)
		w.expect(t, tally.Room, 0, true, 324*mib)
		count.Store(new(func() uint64 { return 400 * mib }))
		time.Sleep(2 * auditInterval)
		w.expect(t, tally.Room, 0, true, 624*mib)

		count.Store(new(func() uint64 { return 700 * mib }))
		time.Sleep(auditInterval)
		count.Store(new(func() uint64 { return 400 * mib }))
		for range len(use{}.recent) { // a program that never stops allocating
			w.expect(t, tally.Charge, 2*mib, true, 322*mib)
			w.expect(t, tally.Charge, -2*mib, true, 324*mib)
			time.Sleep(auditInterval)
		}
		w.expect(t, tally.Room, 0, true, 624*mib)
	})
}

func TestContextThatAnAuditHasCountedMustStillFit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, count := countedCard(t)
		count.Store(new(func() uint64 { return 1100 * mib }))
		time.Sleep(auditInterval)
		w.expect(t, tally.OpenContext, 0, false, 0)
	})
}
