package fatbin

import (
	"bytes"
	"encoding/binary"
	"slices"
)

// MaxMembers limits a fatbin's contents.
const MaxMembers = 1 << 16

// MemberHeaderBytes is the least that a member's header takes.
const MemberHeaderBytes = 64

// The kinds of member that we tell apart. There are others, such as LTO IR.
const (
	PTXMember   = 1
	CubinMember = 2
)

// Member is one entry of a fatbin: its header, its payload and any padding. It aliases the fatbin's bytes.
type Member []byte

// Kind says what the member holds.
func (m Member) Kind() uint16 { return binary.LittleEndian.Uint16(m) }

// Arch is 80 for sm_80 and compute_80.
func (m Member) Arch() int { return int(binary.LittleEndian.Uint32(m[28:])) }

// Body is what follows the header.
func (m Member) Body() []byte { return m[binary.LittleEndian.Uint32(m[4:]):] }

// Members splits a fatbin, reading only headers.
func Members(image []byte) ([]Member, error) {
	parsed, err := Parse(image)
	if err != nil {
		return nil, err
	}
	if parsed.Kind != Fatbin {
		return nil, invalid("not a fatbin")
	}
	le := binary.LittleEndian
	var members []Member
	for rest := parsed.Bytes[HeaderBytes:]; len(rest) > 0; {
		if len(members) == MaxMembers {
			return nil, invalid("more than %d members", MaxMembers)
		}
		room := uint64(len(rest))
		if room < MemberHeaderBytes {
			return nil, invalid("member %d is cut short", len(members))
		}
		header, padded, packed := uint64(le.Uint32(rest[4:])), le.Uint64(rest[8:]), uint64(le.Uint32(rest[16:]))
		if header < MemberHeaderBytes || header > room || padded > room-header || packed > padded {
			return nil, invalid("member %d has impossible sizes", len(members))
		}
		members, rest = append(members, rest[:header+padded]), rest[header+padded:]
	}
	return members, nil
}

// generation is what a card and the machine code that it runs have in common: the major version. sm_101 became sm_110.
func generation(arch int) int {
	if arch/10 == 11 {
		return 10
	}
	return arch / 10
}

// Prune returns a fatbin without the machine code for other generations of card than arch (80 for sm_80), which is most of
// a framework's. The choice among the rest is the driver's, and so is the verdict on an image that would have nothing left
// or that we do not fully understand: those come back as they are.
func Prune(image []byte, arch int) []byte {
	members, err := Members(image)
	if err != nil || slices.ContainsFunc(members, func(m Member) bool { return m.Kind() != PTXMember && m.Kind() != CubinMember }) {
		return image
	}
	kept := [][]byte{image[:HeaderBytes]}
	for _, m := range members {
		if m.Kind() == PTXMember || generation(m.Arch()) == generation(arch) {
			kept = append(kept, m)
		}
	}
	if n := len(kept) - 1; n == 0 || n == len(members) {
		return image
	}
	pruned := bytes.Join(kept, nil)
	binary.LittleEndian.PutUint64(pruned[8:], uint64(len(pruned)-HeaderBytes))
	return pruned
}
