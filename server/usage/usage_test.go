package usage

import (
	"fmt"
	"testing"
	"time"

	"rcuda/proto/control"
	"rcuda/proto/share"
	"rcuda/server/shares"
	"rcuda/server/tenant"
)

var admin = tenant.Identity{Admin: true}

// rig is a card of 1000 bytes on which alice's share has sessions 1 and 2, and bob's session 3 has none.
type rig struct {
	*History
	book  shares.View
	clock time.Time
}

var half = share.Part{Mode: share.MemoryOnly, Memory: 500}

func newRig() *rig {
	on := func(p share.Part, used uint64) []shares.Usage { return []shares.Usage{{Part: p, Used: used}} }
	r := &rig{book: shares.View{
		Cards:  []shares.CardView{{Card: share.Card{Memory: 1000, Parts: []share.Part{half}}, Used: 70}},
		Shares: []shares.ShareView{{ID: 7, Tenant: "alice", Cards: on(half, 30)}},
		Sessions: []shares.SessionView{
			{ID: 1, Tenant: "alice", Share: 7, Cards: on(half, 10)}, {ID: 2, Tenant: "alice", Share: 7, Cards: on(half, 20)},
			{ID: 3, Tenant: "bob", Cards: on(share.Part{Mode: share.Unreserved, Memory: 500}, 40)},
		},
	}}
	r.History = &History{view: func() shares.View { return r.book }, now: func() time.Time { return r.clock }}
	r.sample()
	return r
}

// work lets time pass, with each session busy for the given percentage of it.
func (r *rig) work(d time.Duration, percentages ...int) {
	for range d / sampleInterval {
		for i, p := range percentages {
			r.book.Sessions[i].Cards[0].DeviceTime += sampleInterval * time.Duration(p) / 100
			r.book.Cards[0].DeviceTime += sampleInterval * time.Duration(p) / 100
		}
		r.clock = r.clock.Add(sampleInterval)
		r.sample()
	}
}

func open() []*control.Session {
	return []*control.Session{{Id: 1, ClientPid: 11}, {Id: 2, ClientPid: 12}, {Id: 3, ClientPid: 13}, {Id: 4}}
}

func TestUtilisationIsOfTheLastSecond(t *testing.T) {
	r := newRig()
	for _, c := range []struct {
		busy                 []int
		card, share, session uint32
	}{{[]int{10, 20, 40}, 70, 30, 40}, {[]int{100, 100, 100}, 100, 100, 100}, {nil, 0, 0, 0}} {
		r.work(window, c.busy...)
		m := r.Now()
		card, share, session := m.Cards([]*control.Card{{}})[0], m.Shares(admin)[0].Cards[0], m.Sessions(admin, open())[2].Cards[0]
		if card.UtilizationPercent != c.card || share.UtilizationPercent != c.share || session.UtilizationPercent != c.session {
			t.Errorf("%+v: got %v, %v, %v", c, card, share, session)
		}
	}
	if len(r.samples) > 3 {
		t.Errorf("%d samples are kept", len(r.samples))
	}
}

func TestAShareShowsOnlyItself(t *testing.T) {
	r := newRig()
	r.work(window, 10, 20, 40)
	m := r.Now()
	view := func(id uint64, readings *control.Readings) *control.Device {
		cards := m.Cards([]*control.Card{{MemoryBytes: 1000, Nvml: readings}})
		return m.Devices(r.book.Shares[0].Cards, id, cards, m.Sessions(admin, open()))[0]
	}
	d := view(7, nil)
	if u, p := d.Use, d.Processes; u.MemoryBytes != 500 || u.MemoryUsedBytes != 30 || u.UtilizationPercent != 30 || len(p) != 2 || p[1].Pid != 12 {
		t.Errorf("a share: %v", d)
	}
	if d := view(0, nil); d.Use.UtilizationPercent != 0 || len(d.Processes) != 0 {
		t.Errorf("one that is not booked yet: %v", d)
	}
	d = view(7, &control.Readings{MemoryUsedBytes: new(uint64(900)), UtilizationPercent: new(uint32(99))})
	if d.Card.MemoryUsedBytes != 900 || d.Card.UtilizationPercent != 99 || d.Use.MemoryUsedBytes != 400 || d.Use.UtilizationPercent != 30 {
		t.Errorf("on a card that a stranger has filled: %v", d)
	}
}

func TestTenantsTotalsOutlastSessionsAndAreBounded(t *testing.T) {
	r := newRig()
	r.work(10*time.Second, 10, 20, 40)
	retireFirst := func() { r.Retire(r.book.Sessions[0].ID, func() { r.book.Sessions = r.book.Sessions[1:] }) }
	for range 3 {
		retireFirst()
		if list := r.Now().Tenants(admin); len(list) != 2 || list[0].DeviceSeconds != 3 || list[1].DeviceSeconds != 4 {
			t.Fatal(list)
		}
	}
	if list := r.Now().Tenants(tenant.Identity{Name: "bob"}); len(list) != 1 || list[0].Name != "bob" {
		t.Errorf("bob sees %v", list)
	}
	r.book.Shares = nil
	for i := range 2 * MaxPastTenants {
		r.book.Sessions = []shares.SessionView{{ID: 9, Tenant: fmt.Sprintf("%04d", i)}}
		retireFirst()
	}
	if list := r.Now().Tenants(admin); len(list) != MaxPastTenants || list[0].Name != "1024" {
		t.Errorf("%d tenants, from %v", len(list), list[0])
	}
}
