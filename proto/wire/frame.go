// Package wire owns the frames that follow the handshake on a data connection. docs/protocol.md describes them.
package wire

import (
	"encoding/binary"
	"fmt"
	"unsafe"

	"rcuda/proto/codec"
)

// Kind says what a frame is.
type Kind uint8

// From the client.
const (
	Queued   Kind = iota + 1 // a call with no reply; Extra bytes of bulk data follow the body
	Blocking                 // a call whose Data and Reply come back under Tag; bulk data likewise
	Context                  // the body is the context of the calls that follow
	Resume                   // on the second connection: callback Tag has run, and the body is what it fetched
	Push                     // on the second connection: the body is a diff for twin Tag
	Launch                   // a queued launch with no attributes (launch.go)
)

// From the server.
const (
	Reply    Kind = iota + 16 // Extra is the result, and the body holds the outputs
	Late                      // in place of a Reply: queued call Call failed with Extra, in the context in the body
	Data                      // bytes for the receiver that the client set up under Tag
	Output                    // text for the program's descriptor Extra
	Callback                  // run callback Tag; Extra is the stream's status, and the body identifies this run
	Pull                      // the body is a diff from twin Tag
)

// Flags of a frame.
const (
	// Concurrent, on a Blocking frame, says that other threads may have calls to make while this one waits.
	Concurrent = 1 << iota
	// Final, on a Data frame, says that it is the last under its tag.
	Final
	// Refresh, on a Blocking frame, asks for what has changed in the twins ahead of the reply.
	Refresh
)

// Limits on a frame.
const (
	MaxBody = codec.MaxBytes
	MaxBulk = 2 << 30 // a module; copies travel in pieces
	// Piece is the most that one frame of a copy usually holds, which bounds how long it keeps other calls waiting.
	Piece    = 1 << 20
	MaxPiece = 4 * Piece
)

// PieceOnRDMA is the size of a copy's pieces where the link rests for a round trip between them. A large copy has larger
// ones, but enough of them for the device and the network to work at once.
func PieceOnRDMA(total, usual uint64) uint64 {
	for usual < MaxPiece && 16*usual <= total {
		usual *= 2
	}
	return usual
}

// HeaderSize is the size of a frame's header.
const HeaderSize = 16

// Header starts every frame. Size bytes of body follow.
type Header struct {
	Kind  Kind
	Flags uint8
	Call  uint16
	Tag   uint32
	Size  uint32
	Extra uint32
}

// Order is the byte order of everything on the wire.
var Order = binary.LittleEndian

// Append appends the header's encoding to b.
func (h Header) Append(b []byte) []byte {
	b = Order.AppendUint64(b, uint64(h.Kind)|uint64(h.Flags)<<8|uint64(h.Call)<<16|uint64(h.Tag)<<32)
	return Order.AppendUint64(b, uint64(h.Size)|uint64(h.Extra)<<32)
}

func parseHeader(b []byte) (Header, error) {
	// A Header in memory is its own encoding, and copying it whole is several times faster than field by field.
	h := *(*Header)(unsafe.Pointer((*[HeaderSize]byte)(b)))
	switch {
	case (h.Kind < Queued || h.Kind > Launch) && (h.Kind < Reply || h.Kind > Pull):
		return h, fmt.Errorf("a frame has the unknown kind %d", h.Kind)
	case h.Size > MaxBody:
		return h, fmt.Errorf("a frame of %d bytes is over the limit of %d", h.Size, MaxBody)
	case h.Kind <= Blocking && h.Extra > MaxBulk:
		return h, fmt.Errorf("%d bytes of bulk data are over the limit of %d", h.Extra, MaxBulk)
	}
	return h, nil
}
