package transport

import (
	"encoding/binary"
	"errors"
)

type messageKind uint32

// These take their turn in the stream, and each costs a credit.
const (
	inlineMessage messageKind = iota + 1 // the bytes follow the header
	chunkMessage                         // length bytes have been written to the ring
	offerMessage                         // length page-locked bytes are next; a worker gives their address and key
)

// These act on arrival.
const (
	wantMessage    messageKind = iota + 16 // from the worker: write up to length bytes of the offer to address
	writtenMessage                         // from the client: length bytes have been written there
	settleMessage                          // length bytes of the offer have been taken, and any others must come as chunks
	creditMessage                          // only the header's counts
)

// spareReceives is the most messages that can be waiting without a credit, so that a receiver is always ready: the
// credit messages for two halves of the slots and four quarters of the ring, and one step of an offer each way.
const spareReceives = 2 + 4 + 2

// header starts every message. Its counts are totals since the start.
type header struct {
	kind         messageKind
	length       uint32
	address      uint64
	key          uint32
	messagesRead uint32 // of those that cost a credit; it wraps
	ringRead     uint64
}

const headerBytes = 32

var errProtocol = errors.New("the peer broke the rules of the RDMA stream")

var order = binary.LittleEndian

func (h *header) put(b []byte) {
	order.PutUint32(b, uint32(h.kind))
	order.PutUint32(b[4:], h.length)
	order.PutUint64(b[8:], h.address)
	order.PutUint32(b[16:], h.key)
	order.PutUint32(b[20:], h.messagesRead)
	order.PutUint64(b[24:], h.ringRead)
}

func parseHeader(b []byte) header {
	return header{
		messageKind(order.Uint32(b)), order.Uint32(b[4:]), order.Uint64(b[8:]), order.Uint32(b[16:]), order.Uint32(b[20:]), order.Uint64(b[24:]),
	}
}
