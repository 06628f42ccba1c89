package micro

import (
	"cmp"

	"rcuda/bench/report"
	"rcuda/bench/rig"
)

// Encryption is the same work through two servers that differ only in having keys.
type Encryption struct {
	Bytes int64 `json:"bytes"` // of a copy
	Plain Costs `json:"plain"`
	TLS   Costs `json:"tls"`
}

// Costs are seconds for one operation.
type Costs struct {
	Call   report.Samples `json:"call"`
	Launch report.Samples `json:"launch"`
	Step   report.Samples `json:"step"`
	Copy   Transfer       `json:"copy"`
	Start  report.Samples `json:"start"`
}

func (m *meter) encryption() error {
	site, err := m.rig.OpenEncrypted(cmp.Or(m.Driver, m.rig.Library(nullDriver)))
	if err != nil {
		return err
	}
	defer site.Close()
	encrypted, err := site.Through(m.link.Asked)
	if err != nil {
		return err
	}
	defer encrypted.Close()
	largest, _ := m.largestCopy()
	e := &Encryption{Bytes: min(largest, bulkSize/4)}
	if m.link.Asked.Delay > 0 || m.link.Asked.Rate > 0 {
		e.Bytes = min(e.Bytes, 4<<20)
	}
	routes, costs := []*rig.Route{m.route, encrypted}, []*Costs{&e.Plain, &e.TLS}
	var tasks []task
	for i, c := range costs {
		p, err := started(routes[i].Remote)
		if err != nil {
			return err
		}
		defer p.Close()
		tasks = append(tasks, task{probe: p, command: "call", each: &c.Call}, task{probe: p, command: "launch", each: &c.Launch},
			task{probe: p, command: "step", each: &c.Step}, task{probe: p, command: "copy", bytes: e.Bytes, transfer: &c.Copy})
	}
	if err := m.interleave(m.Samples, tasks...); err != nil {
		return err
	}
	for range m.Samples {
		for i, c := range costs {
			s, _, err := startOnce(routes[i].Remote)
			if err != nil {
				return err
			}
			c.Start = append(c.Start, s.Time.Seconds())
			m.rig.Sleep(m.SampleTime) // the server is still ending that session
		}
	}
	m.link.Encryption = e
	return nil
}

func (l *Link) encryptionSection() report.Section {
	e := l.Encryption
	if e == nil {
		return report.Section{}
	}
	table := report.Table{Head: []string{"", "plain", "TLS", "time with TLS ÷ plain"}}
	add := func(name string, format func(float64) string, plain, tls report.Samples) {
		table.Add(name, format(plain.Median()), format(tls.Median()), report.Ratio(tls.Median()/plain.Median()))
	}
	size, rate := report.Size(float64(e.Bytes)), func(seconds float64) string { return report.Throughput(float64(e.Bytes) / seconds) }
	add("Blocking call", report.Seconds, e.Plain.Call, e.TLS.Call)
	add("Launch", report.Seconds, e.Plain.Launch, e.TLS.Launch)
	add("Step", report.Seconds, e.Plain.Step, e.TLS.Step)
	add(size+" upload", rate, e.Plain.Copy.Up, e.TLS.Copy.Up)
	add(size+" download", rate, e.Plain.Copy.Down, e.TLS.Copy.Down)
	add("To a first kernel", report.Seconds, e.Plain.Start, e.TLS.Start)
	return report.Section{Title: "What TLS costs", Tables: []report.Table{table}, Notes: []string{"Two servers that differ only in --keys are sampled in turn."}}
}
