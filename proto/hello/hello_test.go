package hello

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"testing/iotest"
	"time"
	"unicode"
)

func message(version uint32, body string) string {
	header := binary.LittleEndian.AppendUint32([]byte("\x89RCUDA\r\n"), version)
	return string(binary.LittleEndian.AppendUint32(header, uint32(len(body)))) + body
}

// serve runs handle on each connection to a new loopback port.
func serve(t *testing.T, handle func(net.Conn)) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			handle(conn)
			_ = conn.Close()
		}
	}()
	return listener.Addr().String()
}

func TestOpenThenAttach(t *testing.T) {
	want := Welcome{Session: 7, Secret: "s3cret", Driver: "software GPU", Software: true}
	requests := make(chan Request, 2)
	addr := serve(t, func(conn net.Conn) {
		request, _ := ReadRequest(conn)
		requests <- request
		var out bytes.Buffer
		_ = Accept(&out, want)
		_, _ = conn.Write(append(out.Bytes(), "a frame"...))
	})
	conn, got, err := Access{}.Open(addr)
	if err != nil || got != want {
		t.Fatalf("got %+v, %v", got, err)
	}
	defer func() { _ = conn.Close() }()
	if rest, _ := io.ReadAll(conn); string(rest) != "a frame" {
		t.Errorf("after the welcome came %q", rest)
	}
	if r := <-requests; r != (Request{Program: "hello.test", PID: os.Getpid()}) {
		t.Errorf("opened with %+v", r)
	}
	second, err := Access{}.Attach(addr, got)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = second.Close() }()
	if r := <-requests; r != (Request{Secret: want.Secret}) {
		t.Errorf("attached with %+v", r)
	}
}

func TestClientNamesWhatAnswered(t *testing.T) {
	for answer, want := range map[string]string{
		"HTTP/1.1 400 Bad Request\r\n\r\n":       "speaks HTTP",
		"SSH-2.0-OpenSSH\r\n":                    "speaks SSH",
		"\x00\n":                                 `sent "\x00\n"`,
		"":                                       "no handshake within",
		Magic:                                    "no handshake within",
		message(9, "anything"):                   "client speaks protocol version 1 and the server version 9",
		message(1, `{"refusal":"too\nbusy"}`):    "refused: too busy",
		message(1, "{"):                          "malformed",
		message(1, strings.Repeat(" ", 1+1<<14)): "past the limit",
	} {
		limit := Timeout
		if strings.HasPrefix(want, "no handshake") {
			limit = 300 * time.Millisecond
		}
		addr := serve(t, func(conn net.Conn) {
			_, _ = io.WriteString(conn, answer)
			_, _ = io.Copy(io.Discard, conn)
		})
		_, _, err := finish(Access{}.dial(addr, Request{}, limit))
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), addr) {
			t.Errorf("answer %.30q: got %v, want %q and the address", answer, err, want)
		}
	}
}

func TestRequestLeavesPipelinedBytesAndIgnoresNewFields(t *testing.T) {
	stream := strings.NewReader(message(1, `{"program":"a\u001bb","pid":3,"later":[1]}`) + "call")
	got, err := ReadRequest(iotest.OneByteReader(stream))
	if err != nil || got != (Request{Program: "a b", PID: 3}) || stream.Len() != len("call") {
		t.Errorf("got %+v, %v, with %d bytes left", got, err, stream.Len())
	}
}

func TestServerNamesBothVersions(t *testing.T) {
	_, err := ReadRequest(strings.NewReader(message(2, "")))
	if v, ok := errors.AsType[*VersionError](err); !ok || *v != (VersionError{Client: 2, Server: 1}) {
		t.Errorf("got %v", err)
	}
}

func FuzzMessages(f *testing.F) {
	f.Add(message(1, `{"program":"p","pid":1,"secret":"s"}`))
	f.Add(message(1, `{"welcome":{"session":1,"driver":"d\n"}}`))
	f.Add(message(1, `{"refusal":"\r"}`))
	f.Add("GET / HTTP/1.1\r\n")
	f.Fuzz(func(t *testing.T, input string) {
		stream := strings.NewReader(input)
		request, requestErr := ReadRequest(stream)
		if used := len(input) - stream.Len(); requestErr == nil && input[:used] != message(1, input[headerSize:used]) {
			t.Errorf("accepted %q as one message", input[:used])
		}
		welcome, replyErr := readReply(strings.NewReader(input))
		shown := request.Program + welcome.Driver
		for _, err := range []error{requestErr, replyErr} {
			if err != nil {
				shown += err.Error()
			}
		}
		if strings.ContainsFunc(shown, unicode.IsControl) {
			t.Errorf("control characters in %q", shown)
		}
	})
}
