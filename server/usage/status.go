package usage

import (
	"cmp"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"rcuda/proto/control"
	"rcuda/server/shares"
	"rcuda/server/tenant"
)

// Sees reports whether a caller may know of what a tenant has.
func Sees(who tenant.Identity, owner string) bool { return who.Admin || who.Name == owner }

// Cards fills in the use of cards, which are the driver's, and returns them.
func (m Moment) Cards(cards []*control.Card) []*control.Card {
	for i, booked := range m.book.Cards {
		c := cards[i]
		memory, compute := booked.Left()
		c.Mode, c.Shares = string(booked.Mode()), uint32(len(booked.Parts))
		c.MemoryReservedBytes, c.ComputeReservedPercent = booked.Memory-memory, uint32(100-compute)
		c.MemoryUsedBytes, c.DeviceSeconds = booked.Used, booked.DeviceTime.Seconds()
		c.UtilizationPercent = percent(m.busy(user{0, i}, booked.DeviceTime))
		// NVML also counts processes that are none of ours.
		if r := c.Nvml; r != nil {
			c.MemoryUsedBytes = *cmp.Or(r.MemoryUsedBytes, &c.MemoryUsedBytes)
			c.UtilizationPercent = *cmp.Or(r.UtilizationPercent, &c.UtilizationPercent)
		}
	}
	return cards
}

func use(u shares.Usage, busy float64) *control.Use {
	result := &control.Use{
		Gpu: uint32(u.Card), MemoryBytes: u.Memory, MemoryUsedBytes: u.Used, UtilizationPercent: percent(busy), DeviceSeconds: u.DeviceTime.Seconds(),
	}
	if u.Compute != 0 {
		result.ComputePercent = new(uint32(u.Compute))
	}
	return result
}

// Sessions returns copies of those open sessions that who may see, with their use filled in.
func (m Moment) Sessions(who tenant.Identity, open []*control.Session) (list []*control.Session) {
	for _, info := range open {
		i, found := slices.BinarySearchFunc(m.book.Sessions, info.Id, func(s shares.SessionView, id uint64) int { return cmp.Compare(s.ID, id) })
		if !found || !Sees(who, m.book.Sessions[i].Tenant) {
			continue
		}
		booked, s := m.book.Sessions[i], proto.CloneOf(info)
		s.Tenant, s.ReceivedBytes, s.SentBytes = booked.Tenant, booked.Received, booked.Sent
		if booked.Share != 0 {
			s.Share = &booked.Share
		}
		for _, u := range booked.Cards {
			if u.Contexts > 0 || u.Used > 0 {
				s.Cards = append(s.Cards, use(u, m.busy(user{s.Id, u.Card}, u.DeviceTime)))
			}
		}
		list = append(list, s)
	}
	return list
}

// part is a share on a card. Share 0 is all the sessions that have none.
type part struct {
	share uint64
	card  int
}

func (m Moment) busyParts() map[part]float64 {
	busy := map[part]float64{}
	for _, s := range m.book.Sessions {
		for _, u := range s.Cards {
			busy[part{s.Share, u.Card}] += m.busy(user{s.ID, u.Card}, u.DeviceTime)
		}
	}
	return busy
}

// Shares returns those that who may see.
func (m Moment) Shares(who tenant.Identity) (list []*control.Share) {
	busy := m.busyParts()
	for _, booked := range m.book.Shares {
		if !Sees(who, booked.Tenant) {
			continue
		}
		s := &control.Share{Id: booked.ID, Tenant: booked.Tenant, Sessions: booked.Sessions}
		for _, u := range booked.Cards {
			s.Mode, s.Cards = string(u.Mode), append(s.Cards, use(u, busy[part{s.Id, u.Card}]))
		}
		list = append(list, s)
	}
	return list
}

// Tenants returns those that who may see, by name. Some may have nothing now.
func (m Moment) Tenants(who tenant.Identity) []*control.Tenant {
	byName, spent := map[string]*control.Tenant{}, map[string]totals{}
	named := func(name string) *control.Tenant {
		if byName[name] == nil {
			byName[name] = &control.Tenant{Name: name}
		}
		return byName[name]
	}
	for _, past := range m.past {
		spent[past.tenant] = past
	}
	for _, s := range m.book.Sessions {
		t, sum := named(s.Tenant), spent[s.Tenant]
		sum.add(s)
		spent[s.Tenant] = sum
		t.Sessions, t.PinnedBytes = t.Sessions+1, t.PinnedBytes+s.Pinned
		for _, u := range s.Cards {
			t.MemoryUsedBytes += u.Used
		}
	}
	for _, s := range m.book.Shares {
		t := named(s.Tenant)
		t.Shares++
		for _, u := range s.Cards {
			t.MemoryReservedBytes += u.Memory
		}
	}
	for name, sum := range spent {
		t := named(name)
		t.DeviceSeconds, t.ReceivedBytes, t.SentBytes = sum.deviceTime.Seconds(), sum.received, sum.sent
	}
	maps.DeleteFunc(byName, func(name string, _ *control.Tenant) bool { return !Sees(who, name) })
	return slices.SortedFunc(maps.Values(byName), func(a, b *control.Tenant) int { return cmp.Compare(a.Name, b.Name) })
}
