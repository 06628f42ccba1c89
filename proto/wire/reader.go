package wire

import (
	"bufio"
	"cmp"
	"errors"
	"io"
	"runtime/debug"

	"rcuda/proto/resume"
	"rcuda/proto/transport"
)

const (
	readBuffer = 64 << 10
	// sipBytes is enough for the head of a frame. One large body is mostly followed by another, which need not be buffered.
	sipBytes = 256
)

// Reader reads frames. Small ones share a system call; large bodies go straight to where they are wanted.
type Reader struct {
	buf    *bufio.Reader
	source source
	large  []byte
	stream *resume.Conn // under buf, if that is what it reads
}

// NewReader returns a Reader of the frames in r.
func NewReader(r io.Reader) *Reader { return NewCountingReader(r, func(int) {}) }

// NewCountingReader is NewReader, and tells count the size of each read from r.
func NewCountingReader(r io.Reader, count func(bytes int)) *Reader {
	reader := &Reader{source: source{Reader: r, count: count}}
	reader.stream, _ = r.(*resume.Conn)
	reader.buf = bufio.NewReaderSize(&reader.source, readBuffer)
	return reader
}

type source struct {
	io.Reader
	count func(int)
	sip   bool // at the next read
}

func (s *source) Read(p []byte) (int, error) {
	if s.sip {
		p, s.sip = p[:min(len(p), sipBytes)], false
	}
	n, err := s.Reader.Read(p)
	s.count(n)
	return n, err
}

// Header reads the next header. It returns io.EOF only if the stream ends between frames.
func (r *Reader) Header() (Header, error) {
	r.large = nil
	for {
		b, err := r.buf.Peek(HeaderSize)
		if len(b) > 0 {
			err = unexpected(err)
		}
		if err != nil {
			return Header{}, err
		}
		_, _ = r.buf.Discard(HeaderSize) // they are buffered, so this cannot fail
		if h, err := parseHeader(b); !r.takeReceipt(h) {
			return h, err
		}
	}
}

// Drained reports whether Header may have to wait for the connection.
func (r *Reader) Drained() bool {
	if r.buf.Buffered() < HeaderSize {
		return true
	}
	b, _ := r.buf.Peek(1) // it is buffered, so this cannot fail
	return Kind(b[0]) == Receipt
}

// Next returns the next n bytes, which are valid until the next read.
func (r *Reader) Next(n uint32) ([]byte, error) {
	if n > readBuffer {
		r.large = make([]byte, n)
		return r.large, r.Fill(r.large)
	}
	b, err := r.buf.Peek(int(n))
	if err != nil {
		return nil, unexpected(err)
	}
	_, _ = r.buf.Discard(len(b)) // they are buffered, so this cannot fail
	return b, nil
}

// Fill reads exactly len(p) bytes. If p is not writable memory, it skips them and returns transport.ErrFault.
func (r *Reader) Fill(p []byte) error {
	large := len(p) >= readBuffer
	for len(p) > 0 {
		n, err := r.fillSome(p, large)
		if p = p[n:]; errors.Is(err, transport.ErrFault) {
			return cmp.Or(r.Skip(uint32(len(p))), err)
		}
		if err != nil && len(p) > 0 {
			return unexpected(err)
		}
	}
	r.source.sip = large
	return nil
}

func (r *Reader) fillSome(p []byte, large bool) (int, error) {
	if large && r.buf.Buffered() == 0 {
		r.source.sip = false
		return r.source.Read(p)
	}
	if _, err := r.buf.Peek(1); err != nil {
		return 0, err
	}
	b, _ := r.Next(uint32(min(len(p), r.buf.Buffered()))) // they are buffered, so this cannot fail
	return len(b), Copy(p, b)
}

// Copy copies to or from a program's buffer, and returns transport.ErrFault if that is not accessible memory.
func Copy(dst, src []byte) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if recover() != nil {
			err = transport.ErrFault
		}
	}()
	copy(dst, src)
	return nil
}

// Skip drops the next n bytes.
func (r *Reader) Skip(n uint32) error {
	_, err := r.buf.Discard(int(n))
	return unexpected(err)
}

func unexpected(err error) error {
	if err != nil && errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}
