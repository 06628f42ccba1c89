package shares

import (
	"testing"
	"testing/synctest"

	"rcuda/proto/share"
	"rcuda/server/shares/tally"
	"rcuda/server/tenant"
)

func TestPeekShowsAsFreeWhatCanBeAllocated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, small := oneCard(), tenant.Identity{Name: "small", Limits: tenant.Limits{Memory: gib}}
		expect := func(who tenant.Identity, size, free uint64) {
			t.Helper()
			cards, _, err := b.Peek(who, share.Claim{})
			if err != nil || cards[0].Memory != size || size-cards[0].Used != free {
				t.Fatalf("%s sees %+v (%v), want %d MiB free of %d", who.Name, cards, err, free/mib, size/mib)
			}
		}
		other := open(t, b, anyone, "", share.Request{})
		other.expect(t, tally.Charge, 2*gib, true, 2*gib)
		expect(small, gib, gib)
		open(t, b, small, "", share.Request{}).expect(t, tally.Charge, 256*mib, true, 768*mib)
		expect(small, gib, 768*mib)
		expect(anyone, 4*gib, 1792*mib)
		other.expect(t, tally.Charge, 1536*mib, true, 256*mib)
		expect(small, gib, 256*mib)
	})
}
