package wire_test

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"rcuda/proto/wire"
)

func TestAHeadersBytes(t *testing.T) {
	h := wire.Header{Kind: wire.Blocking, Flags: wire.Concurrent, Call: 0x0304, Tag: 0x05060708, Size: 0x010a0b0c, Extra: 0x0d0e0f10}
	want := []byte{2, 1, 4, 3, 8, 7, 6, 5, 0xc, 0xb, 0xa, 1, 0x10, 0xf, 0xe, 0xd}
	got, err := wire.NewReader(bytes.NewReader(want)).Header()
	if !bytes.Equal(h.Append(nil), want) || got != h || err != nil {
		t.Errorf("wrote %x and read %+v, %v", h.Append(nil), got, err)
	}
}

func TestBadHeadersNameTheirCause(t *testing.T) {
	for h, want := range map[wire.Header]string{
		{}:          "unknown kind 0",
		{Kind: 15}:  "unknown kind 15",
		{Kind: 200}: "unknown kind 200",
		{Kind: wire.Data, Size: wire.MaxBody + 1}:    "over the limit of 67108864",
		{Kind: wire.Queued, Extra: wire.MaxBulk + 1}: "over the limit of 2147483648",
	} {
		if _, err := wire.NewReader(bytes.NewReader(h.Append(nil))).Header(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v gave %v, want %q", h, err, want)
		}
	}
}

// The reader must give back exactly the stream's bytes, however they arrive and whichever way they are asked for.
func FuzzReader(f *testing.F) {
	var stream []byte
	for _, size := range []uint32{0, 1, 17, 300} {
		stream = append(wire.Header{Kind: wire.Data, Size: size}.Append(stream), bytes.Repeat([]byte{byte(size)}, int(size))...)
	}
	for way := range uint8(9) {
		f.Add(stream, way, uint32(0))
		f.Add(stream[:len(stream)-int(way)*37], way, uint32(0))
		for _, around := range []uint32{64<<10 - 1, 64 << 10, 64<<10 + 1, 200 << 10} {
			f.Add(stream, way, around)
		}
	}
	f.Fuzz(func(t *testing.T, rest []byte, way uint8, first uint32) {
		first %= 256 << 10
		stream := wire.Header{Kind: wire.Reply, Size: first}.Append(nil)
		for i := range first {
			stream = append(stream, byte(i^i>>8))
		}
		stream = append(stream, rest...)
		deliver := []func(io.Reader) io.Reader{iotest.OneByteReader, iotest.HalfReader, iotest.DataErrReader}[way%3]
		r := wire.NewReader(deliver(bytes.NewReader(stream)))
		for ; ; way += 3 {
			h, err := r.Header()
			if errors.Is(err, io.EOF) != (len(stream) == 0) || errors.Is(err, io.ErrUnexpectedEOF) != (len(stream) > 0 && len(stream) < wire.HeaderSize) {
				t.Fatalf("with %d bytes left, a header gave %v", len(stream), err)
			}
			if err != nil {
				return
			}
			if !bytes.HasPrefix(stream, h.Append(nil)) || h.Size > wire.MaxBody {
				t.Fatalf("read %+v from %x", h, stream[:wire.HeaderSize])
			}
			stream = stream[wire.HeaderSize:]
			var body []byte
			size := min(h.Size, uint32(len(stream))+1)
			switch way / 3 % 3 {
			case 0:
				body, err = r.Next(size)
			case 1:
				body = make([]byte, size)
				err = r.Fill(body)
			default:
				body, err = stream[:min(int(size), len(stream))], r.Skip(size)
			}
			if int(size) > len(stream) && errors.Is(err, io.ErrUnexpectedEOF) {
				return
			}
			if err != nil || len(body) != int(size) || !bytes.HasPrefix(stream, body) {
				t.Fatalf("%d bytes of %d gave %d and %v", size, len(stream), len(body), err)
			}
			stream = stream[size:]
		}
	})
}

func TestPiecesOnRDMAGrowWithTheCopy(t *testing.T) {
	for total, want := range map[uint64]uint64{1: 256 << 10, 4<<20 - 1: 256 << 10, 4 << 20: 512 << 10, 31 << 20: 2 << 20, 32 << 20: 4 << 20, 1 << 63: 4 << 20} {
		if got := wire.PieceOnRDMA(total, 256<<10); got != want {
			t.Errorf("a copy of %d bytes has pieces of %d, want %d", total, got, want)
		}
	}
}
