package micro

import (
	"time"

	"rcuda/bench/report"
	"rcuda/bench/rig"
)

// Start is the way to the end of a first kernel, in a new process for each sample.
type Start struct {
	FromLoad   report.Samples `json:"from_load"`      // of the driver
	FromSpawn  report.Samples `json:"from_spawn"`     // of `rcuda run`
	Bare       report.Samples `json:"bare,omitempty"` // connecting, and one round trip
	RoundTrips report.Samples `json:"round_trips"`
}

func (m *meter) start() error {
	var start Start
	for range m.Samples {
		spawned := rig.Clock()
		s, roundTrips, err := startOnce(m.route.Remote)
		if err != nil {
			return err
		}
		start.FromLoad = append(start.FromLoad, s.Time.Seconds())
		start.FromSpawn = append(start.FromSpawn, (s.Clock - spawned).Seconds())
		start.RoundTrips = append(start.RoundTrips, float64(roundTrips))
		m.rig.Sleep(m.SampleTime) // the server is still ending that session
		if m.route.HasPeer() {
			if s, _, err = startOnce(m.route.Bare); err != nil {
				return err
			}
			start.Bare = append(start.Bare, s.Time.Seconds())
		}
	}
	m.link.Start = start
	return nil
}

func startOnce(start func() (*rig.Probe, error)) (s rig.Sample, roundTrips uint64, err error) {
	p, err := start()
	if err != nil {
		return s, 0, err
	}
	if s, err = p.Do("start"); err != nil {
		return s, 0, err
	}
	traffic, err := p.Finish()
	return s, traffic.RoundTrips, err
}

// Crowd is the blocking calls a second of several processes together.
type Crowd struct {
	Clients int            `json:"clients"`
	Rcuda   report.Samples `json:"rcuda"`
	Bare    report.Samples `json:"bare,omitempty"`
}

// sessionMemory is allowed for each context on a GPU.
const sessionMemory = 640 << 20

func (m *meter) clients() error {
	most := m.MaxClients
	if device := m.results.Device; device.RunsKernels {
		most = min(most, max(int(device.FreeBytes/sessionMemory), 1))
	}
	var rcuda, bare []*rig.Probe
	var crowds []Crowd
	for n := 1; n <= most; n++ {
		p, err := m.openPair()
		if err != nil {
			return err
		}
		defer p.close()
		rcuda, bare = append(rcuda, p.rcuda), append(bare, p.bare)
		if n&(n-1) == 0 || n == most {
			crowds = append(crowds, Crowd{Clients: n})
		}
	}
	for round := range m.Samples {
		m.announce("1 to %d clients, sample %d of %d", most, round+1, m.Samples)
		for i := range crowds {
			c := &crowds[i]
			err := m.compete(rcuda[:c.Clients], &c.Rcuda)
			if err == nil && m.route.HasPeer() {
				err = m.compete(bare[:c.Clients], &c.Bare)
			}
			if err != nil {
				return err
			}
		}
	}
	m.link.Clients = crowds
	return nil
}

func (m *meter) compete(probes []*rig.Probe, rates *report.Samples) error {
	begin, length := rig.Clock()+time.Duration(5+len(probes))*time.Millisecond, 2*m.SampleTime
	for _, p := range probes {
		p.Send("crowd", int64(begin), int64(length))
	}
	var calls int64
	for _, p := range probes {
		s, err := p.Receive()
		if err != nil {
			return err
		}
		calls += s.Count
	}
	*rates = append(*rates, float64(calls)/length.Seconds())
	return nil
}

// Idle is the fraction of a core that each side uses while a session is open and makes no call.
// A side that could not be seen is absent.
type Idle struct {
	Seconds float64            `json:"seconds"`
	Cores   map[string]float64 `json:"cores"` // client, server, bare_client, bare_server
}

func (m *meter) idle() error {
	p, err := m.openPair()
	if err != nil {
		return err
	}
	defer p.close()
	if _, err := p.rcuda.Do("step", 10); err != nil {
		return err
	}
	read := func() map[string]time.Duration {
		used := map[string]time.Duration{"client": p.rcuda.CPUTime()}
		if p.bare != nil {
			used["bare_client"] = p.bare.CPUTime()
		}
		if m.site.Own() {
			used["server"], used["bare_server"] = m.site.CPUTime()
		}
		return used
	}
	m.rig.Sleep(m.IdleTime / 3) // for earlier sessions to end, and this one to settle
	before, begin := read(), time.Now()
	m.rig.Sleep(m.IdleTime)
	idle := Idle{time.Since(begin).Seconds(), map[string]float64{}}
	for side, used := range read() {
		if used >= before[side] { // otherwise one of its processes ended meanwhile
			idle.Cores[side] = (used - before[side]).Seconds() / idle.Seconds
		}
	}
	if _, err := p.rcuda.Do("call", 1); err != nil { // a session that had died would look idle too
		return err
	}
	m.link.Idle = &idle
	return nil
}
