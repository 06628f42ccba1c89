package micro

import (
	"fmt"
	"time"

	"rcuda/bench/report"
	"rcuda/bench/rig"
)

const (
	// Sizes are powers of growth, so they include both bulkSize and 1 GiB.
	smallestCopy, growth = 4, 4
	bulkSize             = 256 << 20 // that of the targets

	// A size is left out if the one before says that a copy would take longer than this.
	longestCopy, longestBulkCopy = 4 * time.Second, time.Second
	fewSamples                   = 3 // for copies that are long enough to be steady
)

// Copy is the times of copies of one size.
type Copy struct {
	Bytes    int64    `json:"bytes"`
	Pageable Transfer `json:"pageable"`
	Pinned   Transfer `json:"pinned"`
	Bare     Transfer `json:"bare,omitzero"`
}

// Transfer is the times of copies to the device and from it.
type Transfer struct {
	Up   report.Samples `json:"up"`
	Down report.Samples `json:"down"`
}

// largestCopy returns the most that memory allows, and the reason if that is less than was asked for.
func (m *meter) largestCopy() (size int64, why string) {
	size = m.MaxCopy
	if room := m.results.Device.FreeBytes / 2; room < size {
		size, why = room, fmt.Sprintf("the device has %s free", report.Size(float64(m.results.Device.FreeBytes)))
	}
	// Pageable, pinned and bare buffers, two more for a far end on this machine, and one to spare.
	if free := rig.FreeMemory(); free/6 < size {
		size, why = free/6, fmt.Sprintf("this machine has %s free", report.Size(float64(free)))
	}
	return size, why
}

func (m *meter) copies() error {
	p, err := m.openPair()
	if err != nil {
		return err
	}
	defer p.close()
	largest, why := m.largestCopy()
	if !m.first {
		return m.bulkCopy(p, min(largest, bulkSize))
	}
	for size, took := int64(smallestCopy), 0.0; size <= m.MaxCopy; size *= growth {
		if size > largest {
			m.results.CopyLimit = why
			break
		}
		if size > 1<<20 && growth*took > longestCopy.Seconds() {
			m.results.CopyLimit = fmt.Sprintf("a larger one would take over %v", longestCopy)
			break
		}
		samples := m.Samples
		if size > bulkSize || took > 0.25 {
			samples = min(samples, fewSamples)
		}
		if took, err = m.copyOf(p, size, samples); err != nil {
			return err
		}
	}
	return nil
}

// bulkCopy measures only the largest size that is quick.
func (m *meter) bulkCopy(p pair, largest int64) error {
	size := int64(smallestCopy)
	for ; size*growth <= largest; size *= growth {
		if size < 64<<10 {
			continue
		}
		s, err := p.rcuda.Do("copy", 1, size)
		if err != nil {
			return err
		}
		if growth*min(s.Up, s.Down) > longestBulkCopy {
			break
		}
	}
	_, err := m.copyOf(p, size, min(m.Samples, fewSamples))
	return err
}

// copyOf returns the seconds that one upload took.
func (m *meter) copyOf(p pair, size int64, samples int) (float64, error) {
	m.announce("copies of %s", report.Size(float64(size)))
	c := Copy{Bytes: size}
	err := m.interleave(samples,
		task{probe: p.rcuda, command: "copy", bytes: size, transfer: &c.Pageable},
		task{probe: p.rcuda, command: "pinned", bytes: size, transfer: &c.Pinned},
		task{probe: p.bare, command: "copy", bytes: size, transfer: &c.Bare})
	if err == nil {
		m.link.Copies = append(m.link.Copies, c)
	}
	return c.Pageable.Up.Median(), err
}
