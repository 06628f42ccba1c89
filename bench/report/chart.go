package report

import (
	"fmt"
	"html"
	"slices"
	"strings"
	"unicode/utf8"
)

// Chart is Lines or Bars.
type Chart interface {
	draw() *drawing
}

// Series is one named run of values. NaN leaves a gap, and a series of nothing else is left out.
type Series struct {
	Name     string
	Values   []float64
	Baseline bool // drawn in grey, as what the others are compared with
}

// Lines plots each series against the same X values.
type Lines struct {
	Title  string
	X, Y   Axis
	At     []float64
	Series []Series
}

// Bars has a row of horizontal bars for each label, on a linear axis.
type Bars struct {
	Title   string
	Axis    Axis
	Labels  []string
	Series  []Series
	Stacked bool // then the values must not be negative
}

const (
	chartWidth  = 520.0
	rightMargin = 28.0
	axisHeight  = 44.0 // tick labels, and the axis's own
	letterWidth = 6.6
)

// drawing is the content of an SVG element. The page's style sheet colours it.
type drawing struct {
	Title  string
	Height float64
	Legend []key
	svg    strings.Builder
}

type key struct {
	Series
	Class string
}

func newDrawing(title string, series []Series) *drawing {
	const colours = 6
	d, next := &drawing{Title: title}, 0
	for _, s := range series {
		class := "baseline"
		if !s.Baseline {
			class = fmt.Sprint("c", next%colours)
			next++
		}
		if slices.ContainsFunc(s.Values, finite) {
			d.Legend = append(d.Legend, key{s, class})
		}
	}
	return d
}

func (d *drawing) add(format string, args ...any) { fmt.Fprintf(&d.svg, format+"\n", args...) }

func (d *drawing) text(x, y float64, anchor, text string) {
	d.add(`<text x="%.1f" y="%.1f" text-anchor="%s">%s</text>`, x, y, anchor, html.EscapeString(text))
}

func (d *drawing) rule(x1, y1, x2, y2 float64) {
	d.add(`<line x1="%.1f" y1="%.1f" x2="%.1f" y2="%.1f"/>`, x1, y1, x2, y2)
}

// bottomAxis ends the drawing below the plot.
func (d *drawing) bottomAxis(x scale, top, bottom float64) {
	const mostLabels = 8
	for i, tick := range x.Ticks {
		if i%((len(x.Ticks)+mostLabels-1)/mostLabels) == 0 {
			d.rule(x.at(tick), top, x.at(tick), bottom)
			d.text(x.at(tick), bottom+17, "middle", x.tickLabel(tick))
		}
	}
	d.text((x.from+x.to)/2, bottom+38, "middle", x.Label)
	d.Height = bottom + axisHeight
}

func (c Lines) draw() *drawing {
	const left, top, bottom = 88.0, 10.0, 240.0
	d := newDrawing(c.Title, c.Series)
	var all []float64
	for _, s := range c.Series {
		all = append(all, s.Values...)
	}
	x, y := c.X.over(c.At, left, chartWidth-rightMargin), c.Y.over(all, bottom, top)
	d.bottomAxis(x, top, bottom)
	for _, tick := range y.Ticks {
		d.rule(x.from, y.at(tick), x.to, y.at(tick))
		d.text(left-8, y.at(tick)+4, "end", y.tickLabel(tick))
	}
	d.add(`<text transform="translate(13 %.0f) rotate(-90)" text-anchor="middle">%s</text>`, (top+bottom)/2, html.EscapeString(y.Label))
	for _, s := range d.Legend {
		path, pen := "", "M"
		d.add(`<g class="%s">`, s.Class)
		for i, v := range s.Values {
			if !y.shows(v) || !x.shows(c.At[i]) {
				pen = "M"
				continue
			}
			path, pen = fmt.Sprintf("%s%s%.1f %.1f", path, pen, x.at(c.At[i]), y.at(v)), "L"
			d.add(`<circle cx="%.1f" cy="%.1f" r="3"><title>%s</title></circle>`, x.at(c.At[i]), y.at(v),
				html.EscapeString(fmt.Sprintf("%s at %s: %s", s.Name, x.tickLabel(c.At[i]), y.Format(v))))
		}
		d.add(`<path d="%s"/></g>`, path)
	}
	return d
}

func (c Bars) draw() *drawing {
	const top, thickness, gap, valueWidth = 4.0, 16.0, 10.0, 56.0
	d := newDrawing(c.Title, c.Series)
	left, rowHeight := 0.0, thickness*float64(len(d.Legend))+gap
	if c.Stacked {
		rowHeight = thickness + gap
	}
	ends := make([]float64, len(c.Labels))
	var all []float64
	for i, label := range c.Labels {
		left = max(left, min(letterWidth*float64(utf8.RuneCountInString(label))+12, chartWidth/2))
		for _, s := range d.Legend {
			if all = append(all, s.Values[i]); c.Stacked && finite(s.Values[i]) {
				ends[i] += s.Values[i]
			}
		}
	}
	x := c.Axis.over(append(all, ends...), left, chartWidth-valueWidth)
	d.bottomAxis(x, top, top+rowHeight*float64(len(c.Labels)))
	for i, label := range c.Labels {
		y, start := top+rowHeight*float64(i)+gap/2, 0.0
		d.text(left-8, y+(rowHeight-gap)/2+4, "end", label)
		for _, s := range d.Legend {
			v := s.Values[i]
			if finite(v) {
				from, to := x.at(start+min(v, 0)), x.at(start+max(v, 0))
				d.add(`<rect class="%s" x="%.1f" y="%.1f" width="%.1f" height="%.0f"><title>%s</title></rect>`,
					s.Class, from, y+1, to-from, thickness-2, html.EscapeString(s.Name+": "+x.Format(v)))
				if c.Stacked {
					start += v
				} else {
					d.text(to+5, y+12, "start", x.Format(v))
				}
			}
			if !c.Stacked {
				y += thickness
			}
		}
		if c.Stacked {
			d.text(x.at(start)+5, y+12, "start", x.Format(start))
		}
	}
	return d
}
