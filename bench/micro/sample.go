package micro

import (
	"slices"
	"time"

	"rcuda/bench/report"
	"rcuda/bench/rig"
)

// task is a command that repeats an operation, and where its times go.
type task struct {
	probe    *rig.Probe // nil leaves the task out
	command  string
	bytes    int64 // of a copy
	each     *report.Samples
	transfer *Transfer // in place of each, for a copy
	count    int64
}

func (t *task) run() (s rig.Sample, took time.Duration, err error) {
	words := []any{t.command, t.count}
	if t.transfer != nil {
		words = append(words, t.bytes)
	}
	s, err = t.probe.Do(words...)
	return s, s.Time + s.Up + s.Down, err
}

// calibrate finds the count that lasts about the given time. It also warms the path up.
func (t *task) calibrate(goal time.Duration) error {
	const mostGrowth, mostCount = 20, 1 << 24
	t.count = 1
	for cold := true; ; cold = false {
		_, took, err := t.run()
		if err != nil {
			return err
		}
		t.count = min(max(int64(float64(t.count)*min(float64(goal)/float64(took+1), mostGrowth)), 1), mostCount)
		if took > 4*goal || !cold && took > goal/2 || t.count == mostCount {
			return nil
		}
	}
}

// interleave takes one sample of each task in turn, so that whatever else the machine does falls on all alike.
func (m *meter) interleave(samples int, tasks ...task) error {
	tasks = slices.DeleteFunc(tasks, func(t task) bool { return t.probe == nil })
	for i := range tasks {
		if err := tasks[i].calibrate(m.SampleTime); err != nil {
			return err
		}
	}
	for round := range samples {
		for i := range tasks {
			t := &tasks[(round+i)%len(tasks)] // none is always first
			s, _, err := t.run()
			if err != nil {
				return err
			}
			record := func(to *report.Samples, total time.Duration) { *to = append(*to, total.Seconds()/float64(s.Count)) }
			if t.transfer == nil {
				record(t.each, s.Time)
			} else {
				record(&t.transfer.Up, s.Up)
				record(&t.transfer.Down, s.Down)
			}
		}
	}
	return nil
}

func (m *meter) smallCalls() error {
	p, err := m.openPair()
	if err != nil {
		return err
	}
	defer p.close()
	tasks := slices.DeleteFunc([]task{
		{probe: p.rcuda, command: "call", each: &m.link.Call},
		{probe: p.rcuda, command: "launch", each: &m.link.Launch},
		{probe: p.rcuda, command: "step", each: &m.link.Step},
	}, func(t task) bool { return !m.wants(t.command) })
	return m.interleave(m.Samples, append(tasks, task{probe: p.bare, command: "call", each: &m.link.BareRoundTrip})...)
}
