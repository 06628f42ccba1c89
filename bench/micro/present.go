package micro

import (
	"fmt"
	"slices"
	"strconv"

	"rcuda/bench/report"
)

const bareName = "bare TCP"

// Present adds the results to a document.
func (r *Results) Present(d *report.Document) {
	d.Results["micro"] = r
	d.Facts = append(d.Facts, report.Fact{Name: "Server", Value: r.Server})
	if len(r.Links) == 0 {
		return
	}
	first := r.Links[0]
	baseline := "a bare blocking TCP socket on the same link, sampled in turn with rcuda; figures are medians"
	if !r.Baseline {
		baseline = "none, so no ratios: run `rcuda-bench peer` beside the server, and name it with --peer"
	}
	d.Facts = append(d.Facts,
		report.Fact{Name: "Device", Value: r.Device.Name},
		report.Fact{Name: "Transport", Value: r.Device.Transport},
		report.Fact{Name: "Link", Value: first.Asked.String()},
		report.Fact{Name: "Baseline", Value: baseline})
	first.summarise(d)
	d.Targets = append(d.Targets, r.targets()...)
	for _, s := range []report.Section{first.callSection(), r.copySection(), first.sessionSection(), first.encryptionSection(), r.linkSection()} {
		if s.Tables = slices.DeleteFunc(s.Tables, func(t report.Table) bool { return len(t.Rows) == 0 }); len(s.Tables) > 0 {
			d.Sections = append(d.Sections, s)
		}
	}
}

func (l *Link) summarise(d *report.Document) {
	c := l.bulk()
	up, down := c.rate(c.Pageable.Up), c.rate(c.Pageable.Down)
	d.Headline = append(d.Headline, slices.DeleteFunc([]report.Fact{
		{Name: "a blocking call", Value: report.Seconds(l.Call.Median())},
		{Name: "a launch", Value: report.Seconds(l.Launch.Median())},
		{Name: "a step", Value: report.Seconds(l.Step.Median())},
		{Name: report.Size(float64(c.Bytes)) + " upload", Value: report.Throughput(up)},
		{Name: report.Size(float64(c.Bytes)) + " download", Value: report.Throughput(down)},
		{Name: "to a first kernel", Value: report.Seconds(l.Start.FromLoad.Median())},
	}, func(f report.Fact) bool { return f.Value == report.Absent })...)
	if len(l.Call) > 0 && c.Bytes > 0 {
		const share = 0.05
		d.Advice = fmt.Sprintf("On this link (%v), a program spends about 5%% of its time waiting if it makes %.0f blocking calls a second, "+
			"or copies %s. To see how often yours does, use rcuda run --profile.", l.Asked, share/l.Call.Median(), report.Throughput(share*min(up, down)))
	}
}

// column applies a function to each of a list's items.
func column[Item, Value any](items []Item, value func(Item) Value) (values []Value) {
	for _, item := range items {
		values = append(values, value(item))
	}
	return values
}

func (l *Link) callSection() report.Section {
	bare := l.BareRoundTrip.Median()
	table := report.Table{Head: []string{"", "median", "fastest", "slowest", "a second", "÷ bare round trip"}}
	for _, row := range []struct {
		name string
		report.Samples
	}{{"Bare round trip", l.BareRoundTrip}, {"Blocking call", l.Call}, {"Launch", l.Launch}, {"Step", l.Step}} {
		if median := row.Median(); len(row.Samples) > 0 {
			table.Add(row.name, report.Seconds(median), report.Seconds(slices.Min(row.Samples)), report.Seconds(slices.Max(row.Samples)),
				report.Count(1/median), report.Ratio(median/bare))
		}
	}
	return report.Section{Title: "Small calls", Tables: []report.Table{table}, Notes: []string{
		"The blocking call is cuCtxSynchronize. Launches are timed up to the end of a wait for them all. " +
			"A step is a 4-byte upload, 10 launches and a 4-byte download.",
		"rcuda polls briefly before it sleeps and the bare socket does not, so a call can take less than the bare round trip. " +
			"Fastest and slowest are whole samples, not single calls.",
	}}
}

func (c Copy) rate(times report.Samples) float64 { return float64(c.Bytes) / times.Median() }

func (r *Results) copySection() report.Section {
	copies := r.Links[0].Copies
	section := report.Section{Title: "Copies", Notes: []string{"Each copy is waited for. The bytes are random, and are checked afterwards."}}
	if r.CopyLimit != "" {
		section.Notes = append(section.Notes, "The sizes end early, because "+r.CopyLimit+".")
	}
	sizes := column(copies, func(c Copy) float64 { return float64(c.Bytes) })
	for _, way := range []struct {
		name string
		of   func(Transfer) report.Samples
	}{{"Upload", func(t Transfer) report.Samples { return t.Up }}, {"Download", func(t Transfer) report.Samples { return t.Down }}} {
		pageable := column(copies, func(c Copy) float64 { return c.rate(way.of(c.Pageable)) })
		pinned := column(copies, func(c Copy) float64 { return c.rate(way.of(c.Pinned)) })
		bare := column(copies, func(c Copy) float64 { return c.rate(way.of(c.Bare)) })
		table := report.Table{Title: way.name, Head: []string{"size", "time, pageable", "pageable", "pinned", bareName, "pageable ÷ bare", "pinned ÷ bare"}}
		for i, size := range sizes {
			table.Add(report.Size(size), report.Seconds(size/pageable[i]), report.Throughput(pageable[i]), report.Throughput(pinned[i]),
				report.Throughput(bare[i]), report.Ratio(pageable[i]/bare[i]), report.Ratio(pinned[i]/bare[i]))
		}
		section.Tables = append(section.Tables, table)
		section.Charts = append(section.Charts, report.Lines{
			Title:  way.name + " throughput",
			X:      report.Axis{Label: "size of a copy", Log: true, Format: report.Size, Ticks: sizes},
			Y:      report.Axis{Label: "throughput", Format: report.Throughput},
			At:     sizes,
			Series: []report.Series{{Name: "pageable", Values: pageable}, {Name: "pinned", Values: pinned}, {Name: bareName, Values: bare, Baseline: true}},
		})
	}
	return section
}

func (l *Link) sessionSection() report.Section {
	section := report.Section{Title: "Sessions"}
	if len(l.Clients) > 0 {
		section.Notes = append(section.Notes, "Each client is a process that makes blocking calls without a pause. A GPU gets only as many as its free memory allows.")
		table := report.Table{Title: "Calls a second, all clients together", Head: []string{"clients", "rcuda", bareName, "÷ bare", "of rcuda's best"}}
		for _, c := range l.Clients {
			rate, bare := c.Rcuda.Median(), c.Bare.Median()
			table.Add(strconv.Itoa(c.Clients), report.Count(rate), report.Count(bare), report.Ratio(rate/bare), report.Percent(rate/l.bestRate()))
		}
		counts := column(l.Clients, func(c Crowd) float64 { return float64(c.Clients) })
		section.Tables = append(section.Tables, table)
		section.Charts = append(section.Charts, report.Lines{
			Title: "Total call rate",
			X:     report.Axis{Label: "clients", Log: true, Format: report.Count, Ticks: counts},
			Y:     report.Axis{Label: "blocking calls a second", Format: report.Count},
			At:    counts,
			Series: []report.Series{
				{Name: "rcuda", Values: column(l.Clients, func(c Crowd) float64 { return c.Rcuda.Median() })},
				{Name: bareName, Values: column(l.Clients, func(c Crowd) float64 { return c.Bare.Median() }), Baseline: true},
			},
		})
	}
	if s := l.Start; len(s.FromLoad) > 0 {
		section.Notes = append(section.Notes, "Start-up ends when a first kernel has run, on memory allocated for it. The bare socket connects and makes one round trip.")
		section.Tables = append(section.Tables, report.Table{Title: "Start-up", Head: []string{"", "rcuda", bareName}, Rows: [][]string{
			{"From loading the driver", report.Seconds(s.FromLoad.Median()), report.Seconds(s.Bare.Median())},
			{"From starting the process", report.Seconds(s.FromSpawn.Median()), report.Absent},
			{"Round trips", fmt.Sprint(s.RoundTrips.Median()), report.Absent},
		}})
	}
	if i := l.Idle; i != nil {
		section.Tables = append(section.Tables, report.Table{
			Title: fmt.Sprintf("Share of a core while idle for %.1f s", i.Seconds), Head: []string{"", "rcuda", bareName}, Rows: [][]string{
				{"Client", report.Percent(i.of("client")), report.Percent(i.of("bare_client"))},
				{"Server and worker, if started here", report.Percent(i.of("server")), report.Percent(i.of("bare_server"))},
			}})
	}
	return section
}

func (r *Results) linkSection() report.Section {
	if len(r.Links) < 2 {
		return report.Section{}
	}
	calls := report.Table{Title: "Small calls and start-up", Head: []string{"link asked for", "bare round trip", "blocking call", "launch", "step", "step ÷ bare", "start-up"}}
	copies := report.Table{Title: "Bulk copies", Head: []string{"link asked for", "size", "bare up", "bare down", "pageable up", "pageable down", "pinned up", "pinned down", "slowest ÷ bare"}}
	for _, l := range r.Links {
		start := l.Start.FromLoad
		if len(l.Call)+len(l.Launch)+len(l.Step)+len(start) > 0 {
			times := column([]report.Samples{l.BareRoundTrip, l.Call, l.Launch, l.Step}, func(s report.Samples) string { return report.Seconds(s.Median()) })
			calls.Add(slices.Concat([]string{l.Asked.String()}, times, []string{report.Ratio(l.Step.Median() / l.BareRoundTrip.Median()), report.Seconds(start.Median())})...)
		}
		if c := l.bulk(); c.Bytes > 0 {
			rates := column([]report.Samples{c.Bare.Up, c.Bare.Down, c.Pageable.Up, c.Pageable.Down, c.Pinned.Up, c.Pinned.Down},
				func(s report.Samples) string { return report.BitRate(8 * c.rate(s)) })
			copies.Add(slices.Concat([]string{l.Asked.String(), report.Size(float64(c.Bytes))}, rates, []string{report.Ratio(c.worst())})...)
		}
	}
	section := report.Section{Title: "Slower links", Tables: []report.Table{calls, copies}, Notes: []string{
		"A relay on this machine adds the delay and limits the bandwidth, over TCP. What the link really gave is in the bare columns.",
	}}
	labels := column(r.Links, func(l *Link) string { return l.Asked.String() })
	series := func(name string, value func(*Link) float64) report.Series {
		return report.Series{Name: name, Values: column(r.Links, value), Baseline: name == bareName}
	}
	if len(r.Links[0].Step) > 0 {
		section.Charts = append(section.Charts, report.Bars{
			Title: "A step, against one round trip", Axis: report.Axis{Label: "time", Format: report.Seconds}, Labels: labels, Series: []report.Series{
				series("step", func(l *Link) float64 { return l.Step.Median() }),
				series(bareName, func(l *Link) float64 { return l.BareRoundTrip.Median() }),
			}})
	}
	if len(copies.Rows) > 0 {
		section.Charts = append(section.Charts, report.Bars{
			Title: "A bulk upload", Axis: report.Axis{Label: "throughput", Format: report.BitRate}, Labels: labels, Series: []report.Series{
				series("pageable", func(l *Link) float64 { return 8 * l.bulk().rate(l.bulk().Pageable.Up) }),
				series(bareName, func(l *Link) float64 { return 8 * l.bulk().rate(l.bulk().Bare.Up) }),
			}})
	}
	return section
}
