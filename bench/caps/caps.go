// Package caps measures how closely compute caps hold. It does not ask the server what it has charged: it compares a
// capped program's throughput with that of the same program uncapped.
package caps

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"rcuda/bench/report"
	"rcuda/bench/rig"
)

var (
	kernels = []time.Duration{50 * time.Microsecond, 50 * time.Millisecond}
	// The shares of one group run at once, on one card.
	groups = [][]int{{20}, {50}, {30, 70}}
)

const (
	// The program waits for the device after this much work, or after each kernel that is longer.
	burstTime = 20 * time.Millisecond
	// TargetLength is how long a run must be for the target to apply.
	TargetLength = 10 * time.Second
	tolerance    = 3 // percentage points
)

// Results has a case for each kernel and cap.
type Results struct {
	Device  string  `json:"device"`
	Seconds float64 `json:"seconds"`
	Cases   []Case  `json:"cases"`
}

// Case is what one capped program got, in per cent of what it gets uncapped.
type Case struct {
	KernelSeconds float64 `json:"kernel_seconds"`
	Cap           int     `json:"cap"`
	Beside        int     `json:"beside,omitempty"` // the cap of the other program on the card
	Throughput    float64 `json:"throughput"`
	KernelTime    float64 `json:"kernel_time"` // by the kernels' own reading of the device's clock
}

type load struct{ steps, burst int64 }

// Run keeps a device busy for the given time under each group of caps.
func Run(r *rig.Rig, length time.Duration) (*Results, error) {
	site, err := r.Open("auto")
	if err != nil {
		return nil, err
	}
	defer site.Close()
	route := site.Direct()
	device, err := rig.Inspect(route.Remote)
	if err != nil {
		return nil, err
	}
	if !device.RunsKernels {
		return nil, fmt.Errorf("%s runs no kernels, so there is nothing to cap", device.Name)
	}
	results := &Results{Device: device.Name, Seconds: length.Seconds()}
	for _, kernel := range kernels {
		r.Progress.Step("sizing kernels of %v", kernel)
		work, err := calibrate(route, kernel)
		if err != nil {
			return results, err
		}
		if err := results.measure(r, route, work, length); err != nil {
			return results, err
		}
	}
	return results, nil
}

// calibrate finds the work of a kernel that takes about that long.
func calibrate(route *rig.Route, kernel time.Duration) (load, error) {
	work := load{1000, max(int64(burstTime/kernel), 1)}
	for range 3 {
		s, err := runGroup(route, []int{0}, work, burstTime)
		if err != nil {
			return work, err
		}
		work.steps = min(max(work.steps*int64(kernel)*s[0].Count/int64(max(s[0].Kernel, 1)), 1), math.MaxUint32)
	}
	return work, nil
}

// measure compares each group with the uncapped runs just before and after it, since a machine's speed drifts.
func (results *Results) measure(r *rig.Rig, route *rig.Route, work load, length time.Duration) error {
	uncapped := func() ([]rig.Sample, error) { return runGroup(route, []int{0}, work, length/5) }
	before, err := uncapped()
	if err != nil {
		return err
	}
	for _, group := range groups {
		r.Progress.Step("caps of %v%%", group)
		samples, err := runGroup(route, group, work, length)
		if err != nil {
			return err
		}
		after, err := uncapped()
		if err != nil {
			return err
		}
		count, inKernels, all := float64(before[0].Count+after[0].Count), before[0].Kernel+after[0].Kernel, before[0].Time+after[0].Time
		for i, s := range samples {
			scale := 100 * all.Seconds() / s.Time.Seconds()
			c := Case{
				KernelSeconds: inKernels.Seconds() / count, Cap: group[i],
				Throughput: scale * float64(s.Count) / count, KernelTime: scale * s.Kernel.Seconds() / inKernels.Seconds(),
			}
			if len(group) > 1 {
				c.Beside = group[1-i]
			}
			results.Cases = append(results.Cases, c)
		}
		before = after
	}
	return nil
}

// runGroup runs a program for each cap, all at once. A cap of 0 is none.
func runGroup(route *rig.Route, caps []int, work load, length time.Duration) (samples []rig.Sample, err error) {
	var probes []*rig.Probe
	for _, percent := range caps {
		var flags []string
		if percent != 0 {
			flags = []string{"--gpu-compute", strconv.Itoa(percent)}
		}
		p, err := route.RemoteWith(flags...)
		if err != nil {
			return nil, err
		}
		defer p.Close()
		if _, err := p.Do("busy", 0, 1, 1, 1); err != nil {
			return nil, err
		}
		probes = append(probes, p)
	}
	at := rig.Clock() + 10*time.Millisecond
	for _, p := range probes {
		p.Send("busy", int64(at), int64(length), work.steps, work.burst)
	}
	for _, p := range probes {
		s, err := p.Receive()
		if err != nil {
			return nil, err
		}
		samples = append(samples, s)
	}
	for _, p := range slices.Backward(probes) {
		if _, err := p.Finish(); err != nil {
			return nil, err
		}
	}
	return samples, nil
}

// Present adds the results to a document.
func (results *Results) Present(d *report.Document) {
	if len(results.Cases) == 0 {
		return
	}
	d.Results["caps"] = results
	d.Facts = append(d.Facts, report.Fact{Name: "Remote GPU", Value: results.Device})
	table, worst, worstTime := report.Table{Head: []string{"kernel", "cap", "beside", "throughput", "time in kernels"}}, 0.0, 0.0
	for _, c := range results.Cases {
		beside := ""
		if c.Beside != 0 {
			beside = fmt.Sprint(c.Beside, "%")
		}
		table.Add(report.Seconds(c.KernelSeconds), fmt.Sprint(c.Cap, "%"), beside, fmt.Sprintf("%.1f%%", c.Throughput), fmt.Sprintf("%.1f%%", c.KernelTime))
		worst, worstTime = max(worst, math.Abs(c.Throughput-float64(c.Cap))), max(worstTime, math.Abs(c.KernelTime-float64(c.Cap)))
	}
	d.Sections = append(d.Sections, report.Section{Title: "Compute caps", Tables: []report.Table{table}, Notes: []string{fmt.Sprintf(
		"Each program keeps the device busy for %g s. Its figures are shares of those of the same program with no cap, just before and after.",
		results.Seconds)}})
	judged := results.Seconds >= TargetLength.Seconds()
	d.Targets = append(d.Targets,
		report.AtMost("Largest gap between a cap and its throughput", worst, tolerance, " points").If(judged),
		report.AtMost("The same for time in kernels", worstTime, tolerance, " points").If(judged))
}
