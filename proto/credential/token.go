package credential

import (
	"bytes"
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"unicode"

	"rcuda/proto/textfile"
)

// A token is "rcuda1." and then, in URL-safe base 64: the authority's fingerprint, the seed of an Ed25519 key, the
// certificate's length (16 bits), the certificate, the servers' addresses, and the CRC-32 of all that.
const (
	tokenFamily = "rcuda"
	tokenPrefix = tokenFamily + "1."
	tokenHead   = len(Fingerprint{}) + ed25519.SeedSize + 2

	// MaxBytes limits a token, or a file of certificates.
	MaxBytes = 64 << 10
)

// Token returns the one-line form of a credential that has an Ed25519 key and one authority.
func (c *Credential) Token() string {
	certificate := c.Certificate.Certificate[0]
	b := slices.Concat(c.Authorities[0][:], c.Certificate.PrivateKey.(ed25519.PrivateKey).Seed())
	b = slices.Concat(binary.LittleEndian.AppendUint16(b, uint16(len(certificate))), certificate, []byte(c.Servers))
	return tokenPrefix + base64.RawURLEncoding.EncodeToString(binary.LittleEndian.AppendUint32(b, crc32.ChecksumIEEE(b)))
}

// Load reads a file that holds what Parse takes.
func Load(path string) (*Credential, error) {
	text, err := textfile.Read(path, MaxBytes)
	if err != nil {
		return nil, err
	}
	return Parse(text)
}

// Parse reads a token, even one that mail has wrapped or a shell has left in quotes, or else certificates and a key in
// PEM form. Its errors quote none of the text, which is secret.
func Parse(text string) (*Credential, error) {
	if len(text) > MaxBytes {
		return nil, fmt.Errorf("it is longer than %d bytes", MaxBytes)
	}
	if strings.Contains(text, "-----BEGIN ") {
		return fromPEM([]byte(text))
	}
	var token strings.Builder
	for line := range strings.Lines(text) {
		if !strings.HasPrefix(strings.TrimSpace(line), "#") {
			token.WriteString(strings.Join(strings.FieldsFunc(line, isFiller), ""))
		}
	}
	body, ok := strings.CutPrefix(token.String(), tokenPrefix)
	if !ok {
		version, _, dotted := strings.Cut(strings.TrimPrefix(body, tokenFamily), ".")
		if dotted && strings.HasPrefix(body, tokenFamily) && version != "" && strings.Trim(version, "0123456789") == "" {
			return nil, fmt.Errorf("the token is of version %.8s, and this release reads version 1", version)
		}
		return nil, fmt.Errorf("it is not a token, which begins with %q", tokenPrefix)
	}
	b, err := base64.RawURLEncoding.DecodeString(body)
	end := len(b) - crc32.Size
	if err != nil || end < tokenHead || binary.LittleEndian.Uint32(b[end:]) != crc32.ChecksumIEEE(b[:end]) {
		return nil, errDamaged
	}
	return decode(b[:end])
}

var errDamaged = errors.New("the token is damaged: part of it is missing or changed, or more follows it")

func isFiller(r rune) bool {
	return unicode.IsSpace(r) || unicode.In(r, unicode.Quotation_Mark, unicode.Cf)
}

func decode(b []byte) (*Credential, error) {
	size, rest := int(binary.LittleEndian.Uint16(b[tokenHead-2:])), b[tokenHead:]
	if size > len(rest) {
		return nil, errDamaged
	}
	leaf, err := x509.ParseCertificate(rest[:size])
	if err != nil {
		return nil, errDamaged
	}
	key := ed25519.NewKeyFromSeed(b[len(Fingerprint{}):][:ed25519.SeedSize])
	if public, _ := leaf.PublicKey.(ed25519.PublicKey); !bytes.Equal(public, key.Public().(ed25519.PublicKey)) {
		return nil, errDamaged
	}
	return &Credential{
		Certificate: tls.Certificate{Certificate: [][]byte{leaf.Raw}, PrivateKey: key, Leaf: leaf},
		Authorities: []Fingerprint{Fingerprint(b)}, Servers: string(rest[size:]),
	}, nil
}
