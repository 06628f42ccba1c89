package topology

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

const (
	maxDescription = 1 << 16
	maxNVLinks     = 36
	usualNVLinks   = 12
)

var (
	pcieNames  = map[string]Kind{"numa": NUMA, "bridge": HostBridge, "switches": Switches, "switch": Switch}
	spacedSign = regexp.MustCompile(`\s*([:+])\s*`)
	separator  = regexp.MustCompile(`[\s,;]+`)
)

// Parse reads the links of n cards from a description such as "numa:8,switch:4,nvlink:2,nv1:0+4".
// KIND:SIZE joins each run of that many cards, and KIND:A+B+... the cards named. A pair keeps the fastest link that it is given.
func Parse(description string, n int) (Links, error) {
	if n < 0 || n > MaxCards {
		return nil, fmt.Errorf("a server may have at most %d cards, not %d", MaxCards, n)
	}
	if len(description) > maxDescription {
		return nil, fmt.Errorf("a description of links may have at most %d bytes", maxDescription)
	}
	links := Unknown(n)
	for _, term := range separator.Split(spacedSign.ReplaceAllString(strings.ToLower(description), "$1"), -1) {
		if term == "" {
			continue
		}
		name, members, _ := strings.Cut(term, ":")
		link, err := parseKind(name)
		if err == nil {
			err = links.join(members, link)
		}
		if err != nil {
			return nil, fmt.Errorf("%.40q: %w", term, err)
		}
	}
	return links, nil
}

func parseKind(name string) (Link, error) {
	if kind, ok := pcieNames[name]; ok {
		return OverPCIe(kind, DefaultPCIe), nil
	}
	if name == "nvlink" {
		return Link{NVLink, usualNVLinks * NVLinkRate}, nil
	}
	digits, ok := strings.CutPrefix(name, "nv")
	if count, err := strconv.Atoi(digits); ok && err == nil && count >= 1 && count <= maxNVLinks {
		return Link{NVLink, int64(count) * NVLinkRate}, nil
	}
	return Link{}, fmt.Errorf("want a kind of link: nvlink, nv1 to nv%d, switch, switches, bridge or numa", maxNVLinks)
}

func (l Links) join(members string, link Link) error {
	var numbers []int
	for text := range strings.SplitSeq(members, "+") {
		number, err := strconv.Atoi(text)
		if err != nil || number < 0 {
			return errors.New("want a group's size or its cards after the colon, such as switch:4 or nvlink:0+2")
		}
		numbers = append(numbers, number)
	}
	if size := numbers[0]; len(numbers) == 1 {
		if size < 1 || size > MaxCards {
			return fmt.Errorf("a group has from 1 to %d cards", MaxCards)
		}
		for start := 0; start < len(l); start += size {
			l.raise(All(size)<<start&All(len(l)), link)
		}
		return nil
	}
	for _, card := range numbers {
		if card >= len(l) {
			return fmt.Errorf("there is no card %d among %d, which are numbered from 0", card, len(l))
		}
	}
	l.raise(SetOf(numbers...), link)
	return nil
}

func (l Links) raise(group Set, link Link) {
	cards := group.Cards()
	for i, a := range cards {
		for _, b := range cards[:i] {
			if link.Compare(l[a][b]) > 0 {
				l[a][b] = link
			}
		}
	}
}
