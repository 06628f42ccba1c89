// Package micro measures single costs of remote CUDA, each beside a bare blocking TCP socket on the same link.
package micro

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"rcuda/bench/relay"
	"rcuda/bench/report"
	"rcuda/bench/rig"
)

// Names are those of the measurements, in the order in which they run.
var Names = []string{"call", "launch", "step", "copy", "start", "clients", "idle", "tls"}

const nullDriver = "libnullcuda.so"

// Options describes a run.
type Options struct {
	Only       []string      // of Names
	Links      []relay.Shape // the first gets every measurement; the others one copy size, and neither clients nor idle
	Driver     string        // of the rig's own server; empty for libnullcuda.so
	Samples    int
	SampleTime time.Duration // about how long one sample lasts
	IdleTime   time.Duration
	MaxCopy    int64
	MaxClients int
}

// Results are what a run measured. Times are in seconds.
type Results struct {
	Server    string     `json:"server"`
	Device    rig.Device `json:"device"`
	Loopback  bool       `json:"loopback"`
	Baseline  bool       `json:"baseline"`
	CopyLimit string     `json:"copy_limit,omitempty"` // why the first link's copies end below the size asked for
	Links     []*Link    `json:"links"`
}

// Link is what was measured over one link. The samples are seconds for one operation.
type Link struct {
	Asked         relay.Shape    `json:"asked"`
	BareRoundTrip report.Samples `json:"bare_round_trip,omitempty"`
	Call          report.Samples `json:"call,omitempty"`
	Launch        report.Samples `json:"launch,omitempty"`
	Step          report.Samples `json:"step,omitempty"`
	Copies        []Copy         `json:"copies,omitempty"`
	Start         Start          `json:"start,omitzero"`
	Clients       []Crowd        `json:"clients,omitempty"`
	Idle          *Idle          `json:"idle,omitempty"`
	Encryption    *Encryption    `json:"tls,omitempty"`
}

// Run measures. After a failure it still returns the results so far, if there are any.
func Run(r *rig.Rig, o Options) (*Results, error) {
	r.Progress.Step("reaching the server")
	site, err := r.Open(cmp.Or(o.Driver, r.Library(nullDriver)))
	if err != nil {
		return nil, err
	}
	defer site.Close()
	results := &Results{Loopback: site.Own()}
	if results.Server, err = site.Describe(); err != nil {
		return nil, err
	}
	for i, shape := range o.Links {
		m := meter{Options: o, rig: r, site: site, results: results, link: &Link{Asked: shape}, first: i == 0}
		if err := m.run(); err != nil {
			return results, err
		}
	}
	return results, nil
}

// meter measures one link.
type meter struct {
	Options
	rig     *rig.Rig
	site    *rig.Site
	route   *rig.Route
	results *Results
	link    *Link
	first   bool
}

func (m *meter) wants(name string) bool { return slices.Contains(m.Only, name) }

func (m *meter) announce(format string, args ...any) {
	m.rig.Progress.Step("link %d of %d (%v): %s", len(m.results.Links), len(m.Links), m.link.Asked, fmt.Sprintf(format, args...))
}

func (m *meter) run() (err error) {
	if m.route, err = m.site.Through(m.link.Asked); err != nil {
		return err
	}
	defer m.route.Close()
	if m.first {
		m.results.Baseline = m.route.HasPeer()
		if m.results.Device, err = rig.Inspect(m.route.Remote); err != nil {
			return err
		}
	}
	m.results.Links = append(m.results.Links, m.link)
	// Twenty round trips keep the wait that ends a run of launches to a twentieth of it.
	m.SampleTime = max(m.SampleTime, min(20*m.link.Asked.Delay, 2*time.Second))
	for _, part := range []struct {
		name   string
		wanted bool
		run    func() error
	}{
		{"small calls", m.wants("call") || m.wants("launch") || m.wants("step"), m.smallCalls},
		{"copies", m.wants("copy"), m.copies},
		{"start-up", m.wants("start"), m.start},
		{"clients", m.wants("clients") && m.first, m.clients},
		{"idle session", m.wants("idle") && m.first, m.idle},
		{"TLS", m.wants("tls") && m.first && m.site.Own(), m.encryption},
	} {
		if part.wanted {
			m.announce("%s", part.name)
			if err := part.run(); err != nil {
				return fmt.Errorf("%s (%v): %w", part.name, m.link.Asked, err)
			}
		}
	}
	return nil
}

// pair is a probe through rcuda and one on a bare socket, which is nil if there is no peer.
type pair struct{ rcuda, bare *rig.Probe }

// openPair returns probes that have already connected.
func (m *meter) openPair() (p pair, err error) {
	if p.rcuda, err = started(m.route.Remote); err == nil && m.route.HasPeer() {
		p.bare, err = started(m.route.Bare)
	}
	return p, err
}

func started(start func() (*rig.Probe, error)) (*rig.Probe, error) {
	p, err := start()
	if err == nil {
		_, err = p.Do("start")
	}
	return p, err
}

func (p pair) close() {
	p.rcuda.Close()
	if p.bare != nil {
		p.bare.Close()
	}
}
