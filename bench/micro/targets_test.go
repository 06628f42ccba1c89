package micro

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"rcuda/bench/relay"
	"rcuda/bench/report"
)

func TestTargetsAreRatiosOfMedians(t *testing.T) {
	type s = report.Samples
	bulk := Copy{Bytes: bulkSize, Pageable: Transfer{s{1}, s{4}}, Pinned: Transfer{s{2}, s{8}}, Bare: Transfer{s{1}, s{2}}}
	r := Results{Loopback: true, Links: []*Link{{
		BareRoundTrip: s{900, 20, 10}, Call: s{21}, Launch: s{1}, Step: s{30}, Copies: []Copy{{Bytes: 4}, bulk, {Bytes: 1 << 30}},
		Start:   Start{RoundTrips: s{6}},
		Clients: []Crowd{{1, s{50}, nil}, {2, s{200}, nil}, {32, s{170}, nil}},
		Idle:    &Idle{Cores: map[string]float64{"client": 0.002}},
	}, {
		Asked: relay.Shape{Delay: time.Millisecond, Rate: 1e9}, BareRoundTrip: s{1}, Step: s{2}, Copies: []Copy{bulk},
	}}}
	describe := func() string {
		var all []string
		for _, target := range r.targets() {
			all = append(all, fmt.Sprint(target.Value, " ", target.Verdict))
		}
		return strings.Join(all, ", ")
	}
	if got := describe(); got != "1.05 missed, 0.05 met, 1.5 met, 1 met, 0.5 missed, 0.5 missed, 0.25 missed, 6 missed, 85 met, 0.2 missed, 2 missed, 0.25 missed" {
		t.Error(got)
	}
	r.Loopback = false
	if got := describe(); strings.Count(got, report.NotJudged) != 10 {
		t.Error(got)
	}
	r.Device.Transport = "rdma"
	if got := describe(); !strings.Contains(got, "6 "+report.NotJudged) {
		t.Error(got)
	}
}
