package usage

import (
	"rcuda/proto/control"
	"rcuda/proto/share"
	"rcuda/server/shares"
)

// Devices describes a share as its programs see it, given what Book.Peek said of it. Cards and sessions are from this
// Moment, and the sessions only those that may be listed.
func (m Moment) Devices(parts []shares.Usage, id uint64, cards []*control.Card, sessions []*control.Session) (list []*control.Device) {
	busy := m.busyParts()
	for _, p := range parts {
		card := cards[p.Card]
		d := &control.Device{Card: card, Use: use(p, 0)}
		list = append(list, d)
		if card.Nvml != nil { // other processes on the card can leave less than the book has
			free := card.MemoryBytes - min(card.MemoryUsedBytes, card.MemoryBytes)
			d.Use.MemoryUsedBytes = max(p.Used, p.Memory-min(free, p.Memory))
		}
		if id == 0 && p.Mode != share.Unreserved { // it is yet to be booked
			continue
		}
		if d.Use.UtilizationPercent = percent(busy[part{id, p.Card}]); p.Mode == share.Exclusive {
			d.Use.UtilizationPercent = card.UtilizationPercent
		}
		for _, s := range sessions {
			for _, u := range s.Cards {
				if s.GetShare() == id && u.Gpu == d.Use.Gpu {
					d.Processes = append(d.Processes, &control.Process{
						Pid: s.ClientPid, Program: s.Program, MemoryUsedBytes: u.MemoryUsedBytes, UtilizationPercent: u.UtilizationPercent,
					})
				}
			}
		}
	}
	return list
}
