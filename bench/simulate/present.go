package simulate

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"rcuda/bench/report"
)

func percent(v float64) string { return fmt.Sprintf("%.2f%%", 100*v) }

// Present adds the results to a document.
func (p *Packing) Present(d *report.Document) {
	d.Results["packing"] = p
	table := report.Table{Head: []string{"", "placed", "lowest", "highest", "against the last row"}}
	bars := report.Bars{Title: "Placed, of capacity", Axis: report.Axis{Format: report.Percent}, Series: []report.Series{{Name: "rcuda's placement"}, {Name: "baseline", Baseline: true}}, Stacked: true}
	lines := report.Lines{Title: "As pods arrive", X: report.Axis{Label: "asked for", Format: report.Percent}, Y: report.Axis{Label: "placed", Format: report.Percent}}
	for step := range loadSteps {
		lines.At = append(lines.At, float64(step+1)/10)
	}
	ours, last := p.Placed[0], p.Placed[len(p.Placed)-1]
	for _, c := range p.Placed {
		mean := c.Final.Mean()
		table.Add(c.Name, percent(mean), percent(slices.Min(c.Final)), percent(slices.Max(c.Final)), report.Ratio(mean/last.Final.Mean()))
		values := [2]float64{mean, 0}
		if c.Baseline {
			values = [2]float64{0, mean}
		}
		bars.Labels = append(bars.Labels, c.Name)
		for i, v := range values {
			bars.Series[i].Values = append(bars.Series[i].Values, v)
		}
		if !c.Baseline || c.Name == last.Name {
			lines.Series = append(lines.Series, report.Series{Name: c.Name, Values: c.Curve, Baseline: c.Baseline})
		}
	}
	d.Headline = append(d.Headline, report.Fact{Name: "Placed by " + ours.Name, Value: percent(ours.Final.Mean())},
		report.Fact{Name: "Placed " + last.Name, Value: percent(last.Final.Mean())})
	d.Sections = append(d.Sections, report.Section{Title: "Packing (simulation)", Tables: []report.Table{table}, Charts: []report.Chart{bars, lines}, Notes: []string{
		fmt.Sprintf("%d nodes have %d cards. Pods are drawn at random from %d until they ask for 130%% of the cards; none leaves or waits. "+
			"The figures are the GPU that the placed pods asked for, as a part of capacity, over %d draws.", p.Nodes, p.Cards, p.Pods, p.Seeds),
		"A policy of two words is for servers, and then for cards. Pooled, a pod needs only cards, since it runs elsewhere. " +
			"Unpooled, it needs CPU, memory and cards on one node, chosen by best fit. Unshared, a fraction takes a whole card.",
	}})
}

func join(numbers []int, separator string) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(numbers), "[]"), " ", separator)
}

// runs writes ascending numbers as "0-3,6".
func runs(numbers []int) string {
	var parts []string
	for len(numbers) > 0 {
		n, part := 1, strconv.Itoa(numbers[0])
		for ; n < len(numbers) && numbers[n] == numbers[0]+n; n++ {
			part = fmt.Sprintf("%d-%d", numbers[0], numbers[n])
		}
		parts, numbers = append(parts, part), numbers[n:]
	}
	return strings.Join(parts, ",")
}

func meanSeconds(jobs []Job) float64 {
	var s report.Samples
	for _, j := range jobs {
		s = append(s, j.Seconds)
	}
	return s.Mean()
}

// Present adds the results to a document.
func (m *Mixes) Present(d *report.Document) {
	d.Results["topology"] = m
	jobs := report.Table{Title: "Each job", Head: []string{"mix", "aware: cards", "slowest link", "all-reduce", "in order: cards", "slowest link", "all-reduce"}}
	means := report.Table{Title: "A job's mean all-reduce", Head: []string{"mix", "aware", "in order", "at random", "in order ÷ aware", "at random ÷ aware"}}
	bars := report.Bars{Title: means.Title, Axis: report.Axis{Format: report.Seconds},
		Series: []report.Series{{Name: "aware"}, {Name: "in order"}, {Name: "at random", Baseline: true}}}
	for _, mix := range m.Mixes {
		name := join(mix.Sizes, "+")
		for i, a := range mix.Aware {
			b := mix.InOrder[i]
			jobs.Add(name, runs(a.Cards), a.Slowest, report.Seconds(a.Seconds), runs(b.Cards), b.Slowest, report.Seconds(b.Seconds))
		}
		aware, inOrder, random := meanSeconds(mix.Aware), meanSeconds(mix.InOrder), report.Samples(mix.Random).Mean()
		means.Add(name, report.Seconds(aware), report.Seconds(inOrder), report.Seconds(random), report.Ratio(inOrder/aware), report.Ratio(random/aware))
		bars.Labels = append(bars.Labels, name)
		for i, v := range []float64{aware, inOrder, random} {
			bars.Series[i].Values = append(bars.Series[i].Values, v)
		}
	}
	notes := []string{
		fmt.Sprintf("Jobs arrive in turn on a node of %d cards with the links %q. Two choices are blind to links: the lowest free numbers, "+
			"and the mean of %d draws at random. Every job gets the best ring through its cards.", NodeCards, m.Links, randomDraws),
		fmt.Sprintf("An all-reduce of %s over n cards is modelled as 2(n-1)/n × bytes ÷ the slowest link, with assumed rates and no contention. "+
			"A training step also computes, so it gains less.", report.Size(float64(m.Gradient))),
	}
	if len(m.Busy) > 0 {
		notes = append(notes, fmt.Sprintf("Cards %s were busy from the start. Mixes that do not fit beside them are left out.", join(m.Busy, ",")))
	}
	d.Sections = append(d.Sections, report.Section{Title: "Topology (simulation)", Notes: notes, Tables: []report.Table{jobs, means}, Charts: []report.Chart{bars}})
}

func timesTable(title string, times []Times) report.Table {
	table := report.Table{Title: title, Head: []string{"", "count", "median", "99th percentile", "slowest"}}
	for _, t := range times {
		if t.Count > 0 {
			table.Add(t.Name, strconv.Itoa(t.Count), report.Seconds(t.Median), report.Seconds(t.P99), report.Seconds(t.Slowest))
		}
	}
	return table
}

// Present adds the results to a document.
func (t *Timing) Present(d *report.Document) {
	const targetCards = 10_000
	d.Results["placement_time"] = t
	section := report.Section{Title: "Placement time (simulation)", Notes: []string{
		"The times are real, and the servers are not. A fleet is kept 85% full by ending bookings at random. A quarter of the requests " +
			"name a model, and a tenth spread. Refusals are timed too. Rows in brackets are not part of all requests.",
	}}
	bars := report.Bars{Title: "One placement", Axis: report.Axis{Format: report.Seconds}, Series: []report.Series{{Name: "median"}, {Name: "99th percentile"}}}
	for _, f := range t.Fleets {
		title := fmt.Sprintf("%d cards on %d servers; %d requests refused", f.Cards, f.Servers, f.Refused)
		section.Tables = append(section.Tables, timesTable(title, append([]Times{f.All}, f.Parts...)))
		bars.Labels = append(bars.Labels, fmt.Sprint(f.Cards, " cards"))
		bars.Series[0].Values, bars.Series[1].Values = append(bars.Series[0].Values, f.All.Median), append(bars.Series[1].Values, f.All.P99)
		if f.Cards == targetCards {
			d.Targets = append(d.Targets, report.Under("A placement among 10,000 cards, median", 1e3*f.All.Median, 1, " ms"))
		}
	}
	worst := 0.0
	for _, c := range t.Choices {
		worst = max(worst, c.Median)
	}
	d.Targets = append(d.Targets, report.Under("Choosing 2 to 8 of 16 cards, the worst median", 1e3*worst, 5, " ms"))
	section.Tables, section.Charts = append(section.Tables, timesTable("Choosing among 16 free cards, with nothing remembered", t.Choices)), []report.Chart{bars}
	d.Sections = append(d.Sections, section)
}
