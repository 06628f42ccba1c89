// Package filters is the experiment of rCUDA's demo paper: grayscale and blur over a range of picture sizes, on a local
// GPU and a remote one.
package filters

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"image"
	"math"
	"os"
	"regexp"
	"time"

	"rcuda/bench/demo"
	"rcuda/bench/picture"
	"rcuda/bench/relay"
	"rcuda/bench/report"
	"rcuda/bench/rig"
	"rcuda/kernels"
)

// Options describes a run.
type Options struct {
	Sizes  []image.Point // ascending
	Runs   int
	Radius int // of the blur, whose standard deviation is half of it
	Link   relay.Shape
}

// Results are what a run measured.
type Results struct {
	Server       string      `json:"server"`
	Link         relay.Shape `json:"link"`
	Loopback     bool        `json:"loopback"`
	Local        string      `json:"local"` // which driver stands for a local GPU
	LocalDevice  rig.Device  `json:"local_device"`
	RemoteDevice rig.Device  `json:"remote_device"`
	Radius       int         `json:"radius"`
	Cases        []Case      `json:"cases"`

	pictures []report.Picture
}

// Case is one filter on one size of picture.
type Case struct {
	Filter string `json:"filter"`
	Width  int    `json:"width"`
	Height int    `json:"height"`
	Local  Times  `json:"local"`
	Remote Times  `json:"remote"`
}

// Times are the seconds of each run. The total is the sum of transfers, kernel and calls, and comes after start-up.
type Times struct {
	Total     report.Samples `json:"total"`
	Transfers report.Samples `json:"transfers"`
	Kernel    report.Samples `json:"kernel"`
	Calls     report.Samples `json:"calls"`
	Start     report.Samples `json:"start"`
}

func (t *Times) add(s rig.Sample) {
	t.Total = append(t.Total, s.Time.Seconds())
	t.Transfers = append(t.Transfers, (s.Up + s.Down).Seconds())
	t.Kernel = append(t.Kernel, s.Kernel.Seconds())
	t.Calls = append(t.Calls, (s.Time - s.Up - s.Down - s.Kernel).Seconds())
	t.Start = append(t.Start, s.Start.Seconds())
}

// filter is one kernel, ready for one picture.
type filter struct {
	name, ptx string
	channels  int
	arguments []any // for rcuda-probe, after those that every filter has
	check     func(got []byte) error
}

// Run measures. After a failure it still returns the results so far, if there are any.
func Run(r *rig.Rig, o Options) (*Results, error) {
	r.Progress.Step("filters: finding the local and the remote GPU")
	site, err := r.Open("auto")
	if err != nil {
		return nil, err
	}
	defer site.Close()
	route, err := site.Through(o.Link)
	if err != nil {
		return nil, err
	}
	defer route.Close()
	e := experiment{Options: o, rig: r, route: route, results: &Results{Link: o.Link, Loopback: site.Own(), Radius: o.Radius}}
	if e.results.Server, err = site.Describe(); err != nil {
		return nil, err
	}
	if e.results.RemoteDevice, err = rig.Inspect(route.Remote); err != nil {
		return nil, err
	}
	if e.library, e.results.Local, e.results.LocalDevice, err = r.FindLocal(); err != nil {
		return nil, err
	}
	if !e.results.RemoteDevice.RunsKernels {
		return e.results, nil
	}
	for _, size := range o.Sizes {
		if err := e.measure(size); err != nil {
			return e.results, err
		}
	}
	return e.results, nil
}

type experiment struct {
	Options
	rig     *rig.Rig
	route   *rig.Route
	library string
	results *Results
}

func (e *experiment) measure(size image.Point) error {
	e.rig.Progress.Step("filters: drawing a picture of %dx%d", size.X, size.Y)
	in, sigma := picture.Generate(size.X, size.Y), demo.DefaultStrength(e.Radius)
	if err := errors.Join(e.write("in", in.Pix), e.write("weights", gaussian(e.Radius, sigma))); err != nil {
		return err
	}
	pictures := []report.Picture{{Caption: "Before", Image: in}}
	for _, f := range []filter{
		{"grayscale", kernels.Grayscale, 1, []any{size.X * size.Y}, func(got []byte) error { return demo.CheckGrayscale(in, got) }},
		{"blur", kernels.Blur, 4, []any{"weights=weights", size.X, size.Y, e.Radius}, func(got []byte) error { return demo.CheckBlur(in, got, e.Radius, sigma) }},
	} {
		out, err := e.compare(f, size)
		if err != nil {
			return fmt.Errorf("%s of %dx%d: %w", f.name, size.X, size.Y, err)
		}
		pictures = append(pictures, report.Picture{Caption: "After the remote " + f.name, Image: picture.FromSamples(out, size, f.channels)})
	}
	// A large picture would be shown so reduced that its blur could not be seen.
	if e.results.pictures == nil || size.X <= 640 && size.Y <= 640 {
		e.results.pictures = pictures
	}
	return nil
}

func (e *experiment) write(name string, content []byte) error {
	return os.WriteFile(e.rig.File(name), content, 0o600)
}

var entry = regexp.MustCompile(`\.entry (\w+)`)

// compare runs a filter on both sides in turn, and returns a remote result.
func (e *experiment) compare(f filter, size image.Point) (remote []byte, err error) {
	if err := e.write("ptx", []byte(f.ptx)); err != nil {
		return nil, err
	}
	pixels := size.X * size.Y
	command := append([]any{"filter", "ptx", entry.FindStringSubmatch(f.ptx)[1], "in", "out", pixels * f.channels, pixels}, f.arguments...)
	c := Case{Filter: f.name, Width: size.X, Height: size.Y}
	sides := [2]struct {
		name    string
		start   func() (*rig.Probe, error)
		times   *Times
		checked []byte
	}{
		{name: "local", start: func() (*rig.Probe, error) { return e.rig.Local(e.library) }, times: &c.Local},
		{name: "remote", start: e.route.Remote, times: &c.Remote},
	}
	for run := range e.Runs {
		e.rig.Progress.Step("filters: %s of %dx%d, run %d of %d", f.name, size.X, size.Y, run+1, e.Runs)
		for i := range sides {
			side := &sides[(run+i)%2] // neither is always first
			s, out, err := e.runOnce(side.start, command)
			if err == nil && len(out) != pixels*f.channels {
				err = fmt.Errorf("the result has %d bytes, not %d", len(out), pixels*f.channels)
			}
			if err == nil && !bytes.Equal(out, side.checked) {
				side.checked, err = out, f.check(out)
			}
			if err != nil {
				return nil, fmt.Errorf("%s: %w", side.name, err)
			}
			side.times.add(s)
		}
	}
	e.results.Cases = append(e.results.Cases, c)
	return sides[1].checked, nil
}

// runOnce gives each run a process of its own, as a user's program has.
func (e *experiment) runOnce(start func() (*rig.Probe, error), command []any) (s rig.Sample, out []byte, err error) {
	e.rig.Sleep(40 * time.Millisecond) // the server may still be ending a session
	p, err := start()
	if err != nil {
		return s, nil, err
	}
	if s, err = p.Do(command...); err != nil {
		return s, nil, err
	}
	if _, err = p.Finish(); err != nil {
		return s, nil, err
	}
	out, err = os.ReadFile(e.rig.File("out"))
	return s, out, err
}

// gaussian returns the content of the blur's table of weights.
func gaussian(radius int, sigma float64) (table []byte) {
	var weights []float64
	total := 0.0
	for dy := -radius; dy <= radius; dy++ {
		for dx := -radius; dx <= radius; dx++ {
			weight := math.Exp(-float64(dx*dx+dy*dy) / (2 * sigma * sigma))
			weights, total = append(weights, weight), total+weight
		}
	}
	for _, weight := range weights {
		table = binary.LittleEndian.AppendUint32(table, math.Float32bits(float32(weight/total)))
	}
	return table
}
