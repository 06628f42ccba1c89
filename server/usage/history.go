// Package usage turns the book of shares into what people and programs are shown. It adds what the book does not keep:
// how busy each card and session has lately been, and what tenants' ended sessions used.
package usage

import (
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"rcuda/server/shares"
)

const (
	// Utilisation is over the time since the newest sample that is at least window old.
	window         = time.Second
	sampleInterval = window / 2
	// MaxPastTenants bounds those whose ended sessions are remembered, and so the labels of metrics.
	MaxPastTenants = 1024
)

// History is safe for concurrent use.
type History struct {
	view func() shares.View
	now  func() time.Time

	mu      sync.Mutex
	samples []sample // oldest first
	past    []totals // the tenant whose session ended last is last
}

type sample struct {
	at   time.Time
	used map[user]time.Duration
}

// user is a session on a card. Session 0 is the card as a whole.
type user struct {
	session uint64
	card    int
}

type totals struct {
	tenant         string
	deviceTime     time.Duration
	received, sent uint64
}

func (t *totals) add(s shares.SessionView) {
	for _, u := range s.Cards {
		t.deviceTime += u.DeviceTime
	}
	t.received, t.sent = t.received+s.Received, t.sent+s.Sent
}

// NewHistory follows a book through its View method.
func NewHistory(view func() shares.View) *History {
	h := &History{view: view, now: time.Now}
	h.sample()
	return h
}

// Run takes samples until ctx ends.
func (h *History) Run(ctx context.Context) {
	for ticks := time.Tick(sampleInterval); ; h.sample() {
		select {
		case <-ticks:
		case <-ctx.Done():
			return
		}
	}
}

func (h *History) sample() {
	h.mu.Lock()
	defer h.mu.Unlock()
	v, s := h.view(), sample{h.now(), map[user]time.Duration{}}
	for i, c := range v.Cards {
		s.used[user{0, i}] = c.DeviceTime
	}
	for _, session := range v.Sessions {
		for _, u := range session.Cards {
			if u.DeviceTime > 0 {
				s.used[user{session.ID, u.Card}] = u.DeviceTime
			}
		}
	}
	h.samples = append(h.since(s.at), s)
}

// since returns the samples from the one at which the window starts.
func (h *History) since(now time.Time) []sample {
	list := h.samples
	for len(list) > 1 && now.Sub(list[1].at) >= window {
		list = list[1:]
	}
	return list
}

// Retire runs closeAccount, and keeps what the session used in its tenant's totals. No Moment sees one without the other.
func (h *History) Retire(session uint64, closeAccount func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, s := range h.view().Sessions {
		if s.ID != session {
			continue
		}
		t := totals{tenant: s.Tenant}
		if i := slices.IndexFunc(h.past, func(t totals) bool { return t.tenant == s.Tenant }); i >= 0 {
			t = h.past[i]
			h.past = slices.Delete(h.past, i, i+1)
		} else if len(h.past) == MaxPastTenants {
			h.past = slices.Delete(h.past, 0, 1)
		}
		t.add(s)
		h.past = append(h.past, t)
	}
	closeAccount()
}

// Moment is the book and its history at one time.
type Moment struct {
	book    shares.View
	earlier sample
	elapsed time.Duration
	past    []totals
}

// Now returns the present Moment.
func (h *History) Now() Moment {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := h.now()
	earlier := h.since(now)[0]
	return Moment{h.view(), earlier, max(now.Sub(earlier.at), window), slices.Clone(h.past)}
}

// busy is the part of the window for which a user had the card, given its device time so far.
func (m Moment) busy(who user, total time.Duration) float64 {
	return float64(total-m.earlier.used[who]) / float64(m.elapsed)
}

// percent has a ceiling, since sessions that wait for each other are all counted as busy.
func percent(fraction float64) uint32 { return uint32(math.Round(100 * min(fraction, 1))) }
