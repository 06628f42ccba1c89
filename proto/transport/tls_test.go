package transport

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"slices"
	"testing"
)

// shakeHands returns both ends of a TLS connection over a and b, each in both of its forms.
func shakeHands(t testing.TB, a, b Conn) (ends [2]*tls.Conn, traffic [2]Traffic) {
	public, key, err := ed25519.GenerateKey(nil)
	must(t, err)
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, public, key)
	must(t, err)
	config := &tls.Config{InsecureSkipVerify: true, Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}}}
	served := background(func() (err error) {
		ends[1], traffic[1], err = Handshake(AsNet(b), tls.Server, config)
		return err
	})
	ends[0], traffic[0], err = Handshake(AsNet(a), tls.Client, config)
	must(t, errors.Join(err, <-served))
	return ends, traffic
}

func encrypted(t testing.TB, c Conn, traffic Traffic, records int) *TLS {
	e, err := Encrypt(c, traffic, records)
	must(t, err)
	return e
}

func tlsPair(t testing.TB) (Conn, Conn) {
	a, b := tcpPair(t)
	_, traffic := shakeHands(t, a, b)
	return encrypted(t, a, traffic[0], BulkRecords), encrypted(t, b, traffic[1], BulkRecords)
}

func randomBytes(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.Read(b)
	return b
}

// The reference is crypto/tls, on either side, which also follows our changes of key.
func TestRecordsAreThoseOfCryptoTLS(t *testing.T) {
	for side := range 2 {
		a, b := tcpPair(t)
		ends, traffic := shakeHands(t, a, b)
		ours, theirs := encrypted(t, []Conn{a, b}[side], traffic[side], 2), ends[1-side]
		for i, size := range []int{1, maxPlain - 1, maxPlain, maxPlain + 1, 2 * maxPlain, 100_000, 5} {
			data := append(randomBytes(size-1), 0) // a last zero is not padding
			ours.owesReply.Store(i%3 == 1)
			echoed := background(func() error { _, err := io.CopyN(theirs, theirs, int64(size)); return err })
			must(t, errors.Join(ours.Send(data), expect(ours, data), <-echoed))
		}
		must(t, theirs.Close())
		if _, err := ours.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
			t.Errorf("after the peer's alert: %v", err)
		}
		must(t, ours.Close())
	}
}

func TestKeysAreRenewedInEverySuite(t *testing.T) {
	for _, suite := range []uint16{tls.TLS_AES_128_GCM_SHA256, tls.TLS_AES_256_GCM_SHA384, tls.TLS_CHACHA20_POLY1305_SHA256} {
		a, b := Pair()
		worn := Direction{randomBytes(32), recordsPerKey - 1}
		from, to := encrypted(t, a, Traffic{Suite: suite, In: worn, Out: worn}, 1), encrypted(t, b, Traffic{Suite: suite, In: worn, Out: worn}, 1)
		for _, text := range []string{"old key", "new key"} {
			must(t, errors.Join(from.Send([]byte(text)), expect(to, []byte(text))))
		}
		if from.out.Sequence != 1 || bytes.Equal(from.out.Secret, worn.Secret) {
			t.Errorf("suite %#x: the key is still in use, at record %d", suite, from.out.Sequence)
		}
	}
}

func TestHandingOverLosesNothingAndEndsTheOldHolder(t *testing.T) {
	a, b := Pair()
	_, traffic := shakeHands(t, a, b)
	client, supervisor := encrypted(t, a, traffic[0], BulkRecords), encrypted(t, b, traffic[1], 1)
	data := randomBytes(3 * maxPlain)
	must(t, errors.Join(client.Send(data), expect(supervisor, data[:10]), supervisor.Send([]byte("wel"))))
	state, err := supervisor.HandOver()
	must(t, err)
	if supervisor.Send([]byte("again")) == nil {
		t.Error("the old holder could still use a nonce")
	}
	worker := encrypted(t, b, state, BulkRecords)
	must(t, errors.Join(expect(worker, data[10:]), worker.Send([]byte("come")), expect(client, []byte("welcome"))))
}

// Whatever happens to records on their way, the reader gets only a beginning of what was sent.
func FuzzRecords(f *testing.F) {
	const sent = "first second third"
	key := Direction{Secret: make([]byte, 32)}
	traffic := Traffic{Suite: tls.TLS_AES_128_GCM_SHA256, In: key, Out: key}
	a, b := Pair()
	var records [][]byte
	from := encrypted(f, a, traffic, 1)
	for _, word := range bytes.SplitAfter([]byte(sent), []byte(" ")) {
		must(f, from.Send(word))
		record := make([]byte, 100)
		n, _ := b.Read(record)
		records = append(records, record[:n])
	}
	whole := slices.Concat(records...)
	for _, seed := range [][]byte{whole, whole[1:], slices.Concat(records[0], records[0]), slices.Concat(records[0], records[2]), {23, 3, 3, 255, 255}} {
		f.Add(seed)
	}
	for i := range whole {
		changed := slices.Clone(whole)
		changed[i] ^= 1
		f.Add(changed)
	}
	f.Fuzz(func(t *testing.T, wire []byte) {
		got, _ := io.ReadAll(encrypted(t, recorded{wire: bytes.NewReader(wire)}, traffic, 1))
		if !bytes.HasPrefix([]byte(sent), got) || (string(got) == sent) != bytes.HasPrefix(wire, whole) {
			t.Errorf("read %q", got)
		}
	})
}

type recorded struct {
	Conn
	wire io.Reader
}

func (r recorded) Read(p []byte) (int, error) { return r.wire.Read(p) }
