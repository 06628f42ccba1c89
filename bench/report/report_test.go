package report

import (
	"encoding/xml"
	"image"
	"math"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestStatistics(t *testing.T) {
	s := Samples{9, 2, 4, 4, 5, 4, 5, 7}
	if s.Median() != 4.5 || s[:3].Median() != 4 || s.Mean() != 5 || math.Abs(s.RSD()-0.427618) > 1e-6 || s[0] != 9 {
		t.Error(s, s.Median(), s.Mean(), s.RSD())
	}
}

func TestFormats(t *testing.T) {
	for want, got := range map[string]string{
		"37.5 µs": Seconds(37.46e-6), "1.00 ms": Seconds(999.7e-6), "-12.0 ms": Seconds(-0.012), "1200 s": Seconds(1200), "10.0 ns": Seconds(9.999e-9),
		"2.30 GB/s": Throughput(2.3e9), "940 Mbit/s": BitRate(940e6), "0.0292×": Ratio(0.02917), "0%": Percent(0), "256 MiB": Size(1 << 28),
		Absent: Ratio(Samples{}.Median()), "2.5 k": Axis{Format: Count}.tickLabel(2500), "100": Axis{Format: Count}.tickLabel(100),
	} {
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestVerdicts(t *testing.T) {
	var got []string
	for _, target := range []Target{AtMost("", 1, 1, ""), AtMost("", 1.001, 1, ""), AtLeast("", 1, 1, ""), AtLeast("", 0.9, 1, ""), Under("", 1, 1, ""), AtMost("", 0, 1, "").If(false)} {
		got = append(got, target.Verdict)
	}
	if want := []string{Met, Missed, Met, Missed, Missed, NotJudged}; !slices.Equal(got, want) {
		t.Error(got)
	}
}

func TestAxesSpanTheirValues(t *testing.T) {
	for _, c := range []struct {
		log           bool
		values, ticks []float64
	}{
		{false, []float64{3, 47, math.NaN()}, []float64{0, 10, 20, 30, 40, 50}},
		{false, []float64{-3, 6}, []float64{-4, -2, 0, 2, 4, 6}},
		{true, []float64{0, 20, 300}, []float64{10, 100, 1000}},
		{true, nil, []float64{1, 10}},
	} {
		s := Axis{Log: c.log}.over(c.values, 100, 200)
		if !slices.Equal(s.Ticks, c.ticks) || s.at(s.Ticks[0]) != 100 || math.Abs(s.at(s.Ticks[1])-100-100/float64(len(s.Ticks)-1)) > 1e-9 {
			t.Errorf("%v: ticks %v", c.values, s.Ticks)
		}
	}
}

func TestTextStaysText(t *testing.T) {
	const text = "\"'><script>&</svg>\x1b[2J"
	axis, series := Axis{Label: text, Format: Count}, []Series{{Name: text, Values: []float64{1, math.NaN()}}}
	d := Document{
		Title: text, Failure: text, Advice: text, Facts: []Fact{{"Name", text}}, Headline: []Fact{{text, text}}, Targets: []Target{AtMost(text, 1, 2, text)},
		Sections: []Section{{
			Title: text, Notes: []string{text}, Tables: []Table{{text, []string{text}, [][]string{{text}}}},
			Charts:   []Chart{Lines{text, axis, axis, []float64{1, 2}, series}, Bars{text, axis, []string{text, text}, series, true}, Lines{X: axis, Y: axis}},
			Pictures: []Picture{{text, image.NewGray(image.Rect(0, 0, 1, 1))}},
		}},
	}
	var page, terminal strings.Builder
	if err := d.WriteHTML(&page); err != nil || strings.Contains(page.String(), "<script") || strings.Contains(page.String(), "NaN") {
		t.Errorf("%v\n%s", err, &page)
	}
	drawings := regexp.MustCompile(`(?s)<svg.*?</svg>`).FindAllString(strings.ReplaceAll(page.String(), "\x1b", ""), -1)
	for _, drawing := range drawings {
		if err := xml.Unmarshal([]byte(drawing), new(struct{})); err != nil || len(drawings) != 3 {
			t.Errorf("%v\n%s", err, drawing)
		}
	}
	if err := d.WriteText(&terminal); err != nil || strings.Contains(terminal.String(), "\x1b") {
		t.Errorf("%v\n%q", err, &terminal)
	}
}
