package report

import (
	"fmt"
	"math"
	"slices"
	"strconv"
)

// Samples are repeated measurements of one thing, in the order taken.
type Samples []float64

// Median is NaN if there are no samples.
func (s Samples) Median() float64 {
	if len(s) == 0 {
		return math.NaN()
	}
	sorted := slices.Sorted(slices.Values(s))
	return (sorted[(len(s)-1)/2] + sorted[len(s)/2]) / 2
}

// Mean is NaN if there are no samples.
func (s Samples) Mean() float64 {
	sum := 0.0
	for _, v := range s {
		sum += v
	}
	return sum / float64(len(s))
}

// RSD is the sample standard deviation as a fraction of the mean. It is NaN for fewer than two samples.
func (s Samples) RSD() float64 {
	mean, squares := s.Mean(), 0.0
	for _, v := range s {
		squares += (v - mean) * (v - mean)
	}
	return math.Sqrt(squares/float64(len(s)-1)) / mean
}

// Absent is how every format here shows NaN, which stands for a figure that was not measured.
const Absent = "–"

// scaled gives three digits in the largest unit that fits. The first unit is worth one, and each other step times the last.
func scaled(v, step float64, units ...string) string {
	if !finite(v) {
		return Absent
	}
	for len(units) > 1 && math.Abs(v) >= step-0.5 {
		v, units = v/step, units[1:]
	}
	decimals := 0
	for limit := 99.95; v != 0 && math.Abs(v) < limit && decimals < 4; limit /= 10 {
		decimals++
	}
	return strconv.FormatFloat(v, 'f', decimals, 64) + units[0]
}

func finite(v float64) bool { return !math.IsNaN(v) && !math.IsInf(v, 0) }

// Seconds formats a time.
func Seconds(v float64) string { return scaled(v*1e9, 1000, " ns", " µs", " ms", " s") }

// Throughput formats bytes a second.
func Throughput(v float64) string { return scaled(v, 1000, " B/s", " kB/s", " MB/s", " GB/s") }

// BitRate formats bits a second.
func BitRate(v float64) string { return scaled(v, 1000, " bit/s", " kbit/s", " Mbit/s", " Gbit/s") }

// Count formats a number of things.
func Count(v float64) string { return scaled(v, 1000, "", " k", " M", " G") }

// Ratio formats a multiple.
func Ratio(v float64) string { return scaled(v, 1, "×") }

// Percent formats a fraction.
func Percent(v float64) string { return scaled(100*v, 1, "%") }

// Size formats a number of bytes, exactly if it is a whole number of some unit.
func Size(v float64) string {
	units := []string{"B", "KiB", "MiB", "GiB", "TiB"}
	for len(units) > 1 && v >= 1024 {
		v, units = v/1024, units[1:]
	}
	return fmt.Sprintf("%.4g %s", v, units[0])
}
