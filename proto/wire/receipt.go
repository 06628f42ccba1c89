package wire

import (
	"rcuda/proto/resume"
	"rcuda/proto/transport"
)

// Receipt, from either end, acknowledges the bytes of a stream that can resume. Tag and Extra are the halves of its count.
// A Reader takes it out; anywhere else its kind is unknown.
const Receipt Kind = 32

// AppendReceipt appends a Receipt frame, if conn is a stream that has read enough for one. Unlike an acknowledgement on
// the lifeline it wakes no thread, and it lets the peer use the same memory for its next copy, which is still in the cache.
func AppendReceipt(b []byte, conn transport.Conn) []byte {
	if stream, ok := conn.(*resume.Conn); ok {
		if count, due := stream.Receipt(); due {
			return Header{Kind: Receipt, Tag: uint32(count), Extra: uint32(count >> 32)}.Append(b)
		}
	}
	return b
}

// takeReceipt reports whether h was a Receipt frame that is in its place.
func (r *Reader) takeReceipt(h Header) bool {
	if h.Kind != Receipt || h.Size != 0 || r.stream == nil {
		return false
	}
	r.stream.Acknowledge(uint64(h.Extra)<<32 | uint64(h.Tag))
	return true
}
