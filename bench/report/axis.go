package report

import (
	"math"
	"regexp"
	"slices"
)

// Axis describes one dimension of a chart.
type Axis struct {
	Label  string
	Log    bool
	Format func(float64) string
	Ticks  []float64 // ascending, and spanning the values; nil to choose round ones
}

func (a Axis) shows(v float64) bool { return finite(v) && (!a.Log || v > 0) }

var spareZeros = regexp.MustCompile(`(\.\d*[1-9])0+(\D|$)|\.0+(\D|$)`)

func (a Axis) tickLabel(v float64) string { return spareZeros.ReplaceAllString(a.Format(v), "$1$2$3") }

// scale is an axis laid over a range of pixels.
type scale struct {
	Axis
	from, to float64
}

func (a Axis) over(values []float64, from, to float64) scale {
	values = slices.DeleteFunc(slices.Clone(values), func(v float64) bool { return !a.shows(v) })
	if len(values) == 0 {
		values = []float64{1}
	}
	switch low, high := slices.Min(values), slices.Max(values); {
	case a.Ticks != nil:
	case a.Log:
		for power := math.Floor(math.Log10(low)); len(a.Ticks) < 2 || power < math.Log10(high)+1; power++ {
			a.Ticks = append(a.Ticks, math.Pow(10, power))
		}
	default:
		a.Ticks = roundTicks(min(low, 0), max(high, 0))
	}
	return scale{a, from, to}
}

// roundTicks spans the range in at most six steps of 1, 2 or 5 times a power of ten.
func roundTicks(low, high float64) (ticks []float64) {
	if low == high {
		high++
	}
	least := (high - low) / 5
	step := math.Pow(10, math.Floor(math.Log10(least)))
	for _, factor := range []float64{2, 2.5, 2} {
		if step < least {
			step *= factor
		}
	}
	for i := math.Floor(low / step); i < high/step+1; i++ {
		ticks = append(ticks, i*step)
	}
	return ticks
}

func (s scale) at(v float64) float64 {
	low, high := s.Ticks[0], s.Ticks[len(s.Ticks)-1]
	if s.Log {
		v, low, high = math.Log(v), math.Log(low), math.Log(high)
	}
	if low == high {
		return (s.from + s.to) / 2
	}
	return s.from + (s.to-s.from)*(v-low)/(high-low)
}
