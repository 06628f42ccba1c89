package report

import (
	"fmt"
	"math"
	"slices"
)

// The verdicts on a target.
const (
	Met       = "met"
	Missed    = "missed"
	NotJudged = "not judged"
)

// Target is a figure that the project aims at, and what was measured.
type Target struct {
	Name    string  `json:"name"`
	Bound   string  `json:"bound"`
	Limit   float64 `json:"limit"`
	Value   float64 `json:"value"`
	Unit    string  `json:"unit"`
	Verdict string  `json:"verdict"`
}

// AtMost judges a value that must not exceed the limit.
func AtMost(name string, value, limit float64, unit string) Target {
	return Target{name, "at most", limit, value, unit, verdict(value <= limit)}
}

// AtLeast judges a value that must reach the limit.
func AtLeast(name string, value, limit float64, unit string) Target {
	return Target{name, "at least", limit, value, unit, verdict(value >= limit)}
}

// Under judges a value that must stay below the limit.
func Under(name string, value, limit float64, unit string) Target {
	return Target{name, "under", limit, value, unit, verdict(value < limit)}
}

func verdict(met bool) string {
	if met {
		return Met
	}
	return Missed
}

// If withholds the verdict unless the run had the setting that the target was set for.
func (t Target) If(applies bool) Target {
	if !applies {
		t.Verdict = NotJudged
	}
	return t
}

func targetSection(targets []Target) Section {
	table := Table{Head: []string{"", "target", "measured", "verdict"}}
	for _, t := range targets {
		value := scaled(t.Value, 1, t.Unit)
		if t.Value == math.Trunc(t.Value) {
			value = fmt.Sprintf("%.0f%s", t.Value, t.Unit)
		}
		table.Add(t.Name, fmt.Sprintf("%s %g%s", t.Bound, t.Limit, t.Unit), value, t.Verdict)
	}
	section := Section{Title: "Targets", Tables: []Table{table}}
	if slices.ContainsFunc(targets, func(t Target) bool { return t.Verdict == NotJudged }) {
		section.Notes = []string{"A target is not judged if it was set for another driver, device or network than this run's."}
	}
	return section
}
