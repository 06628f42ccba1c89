package filters

import (
	"fmt"
	"math"
	"slices"

	"rcuda/bench/relay"
	"rcuda/bench/report"
)

// Present adds the results to a document.
func (r *Results) Present(d *report.Document) {
	d.Results["filters"] = r
	d.Facts = append(d.Facts,
		report.Fact{Name: "Local GPU", Value: r.Local},
		report.Fact{Name: "Remote GPU", Value: fmt.Sprintf("%s, by %s (%v) from the server %s", r.RemoteDevice.Name, r.RemoteDevice.Transport, r.Link, r.Server)})
	section := report.Section{Title: "Grayscale and blur", Pictures: r.pictures}
	if !r.RemoteDevice.RunsKernels {
		section.Notes = []string{"Not measured, because the server's driver runs no kernels."}
		d.Sections = append(d.Sections, section)
		return
	}
	if len(r.Cases) == 0 {
		return
	}
	section.Notes = []string{fmt.Sprintf("Each time is the mean of %d runs ± their relative standard deviation. A run is a new process, and local and remote "+
		"take turns. It allocates, uploads, runs the kernel, downloads and frees; start-up comes before that. "+
		"The blur's radius is %d. Every pixel of every run matches the CPU reference.", len(r.Cases[0].Local.Total), r.Radius)}
	alike := r.LocalDevice.Name == r.RemoteDevice.Name
	if !alike {
		section.Notes = append(section.Notes, "The local and the remote GPU differ, so the difference in kernel time is not the cost of remoting.")
	}
	for _, name := range []string{"grayscale", "blur"} {
		if cases := slices.DeleteFunc(slices.Clone(r.Cases), func(c Case) bool { return c.Filter != name }); len(cases) > 0 {
			section.Tables = append(section.Tables, table(name, cases))
			section.Charts = append(section.Charts, chart(name, cases))
		}
	}
	d.Sections = append(d.Sections, section)

	for _, c := range r.Cases {
		if c.Filter == "blur" && c.Width == 1920 && c.Height == 1080 {
			local, remote, judged := c.Local.Total.Mean(), c.Remote.Total.Mean(), alike && r.Loopback && r.Link == relay.Shape{}
			d.Targets = append(d.Targets,
				report.AtMost("Remote blur of 1920×1080, beyond the local time", 100*(remote/local-1), 3, "%").If(judged),
				report.AtMost("The same with start-up", 100*((remote+c.Remote.Start.Mean())/(local+c.Local.Start.Mean())-1), 3, "%").If(judged))
		}
	}
}

func (c Case) size() string { return fmt.Sprintf("%d×%d", c.Width, c.Height) }

func table(name string, cases []Case) report.Table {
	t := report.Table{
		Title: "The " + name + ", and where its overhead arises",
		Head:  []string{"picture", "local", "remote", "overhead", "transfers", "kernel", "CUDA calls", "local start-up", "remote start-up"},
	}
	spread := func(s report.Samples) string {
		if math.IsNaN(s.RSD()) {
			return report.Seconds(s.Mean())
		}
		return fmt.Sprintf("%s ± %.1f%%", report.Seconds(s.Mean()), 100*s.RSD())
	}
	beyond := func(remote, local report.Samples) string {
		if remote.Mean() > local.Mean() {
			return "+" + report.Seconds(remote.Mean()-local.Mean())
		}
		return report.Seconds(remote.Mean() - local.Mean())
	}
	for _, c := range cases {
		l, r := c.Local, c.Remote
		t.Add(c.size(), spread(l.Total), spread(r.Total), fmt.Sprintf("%+.1f%%", 100*(r.Total.Mean()/l.Total.Mean()-1)),
			beyond(r.Transfers, l.Transfers), beyond(r.Kernel, l.Kernel), beyond(r.Calls, l.Calls),
			report.Seconds(l.Start.Mean()), report.Seconds(r.Start.Mean()))
	}
	return t
}

func chart(name string, cases []Case) report.Chart {
	bars := report.Bars{
		Title: "The " + name + ": where the time goes", Stacked: true,
		Axis:   report.Axis{Label: "time, as a share of the local run's", Format: report.Percent},
		Series: []report.Series{{Name: "kernel"}, {Name: "transfers"}, {Name: "CUDA calls"}},
	}
	for _, c := range cases {
		bars.Labels = append(bars.Labels, c.size()+" local", "remote")
		for _, t := range []Times{c.Local, c.Remote} {
			for i, part := range []report.Samples{t.Kernel, t.Transfers, t.Calls} {
				bars.Series[i].Values = append(bars.Series[i].Values, max(part.Mean(), 0)/c.Local.Total.Mean())
			}
		}
	}
	return bars
}
