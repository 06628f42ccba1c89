package transport

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"hash"

	"golang.org/x/crypto/chacha20poly1305"
)

type suite struct {
	hash     func() hash.Hash
	keyBytes int
	aead     func(key []byte) (cipher.AEAD, error)
}

func suiteOf(id uint16) (suite, error) {
	switch id {
	case tls.TLS_AES_128_GCM_SHA256:
		return suite{sha256.New, 16, newGCM}, nil
	case tls.TLS_AES_256_GCM_SHA384:
		return suite{sha512.New384, 32, newGCM}, nil
	case tls.TLS_CHACHA20_POLY1305_SHA256:
		return suite{sha256.New, chacha20poly1305.KeySize, chacha20poly1305.New}, nil
	}
	return suite{}, fmt.Errorf("unknown TLS cipher suite %#x", id)
}

func newGCM(key []byte) (cipher.AEAD, error) {
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCM(block)
}

// keys protect one direction's records, as sections 5.3, 7.2 and 7.3 of RFC 8446 lay down.
type keys struct {
	Direction
	suite     suite
	aead      cipher.AEAD
	iv, nonce [12]byte
}

// expand is HKDF-Expand-Label with no context.
func (k *keys) expand(label string, length int) ([]byte, error) {
	label = "tls13 " + label
	info := append(append([]byte{0, byte(length), byte(len(label))}, label...), 0)
	return hkdf.Expand(k.suite.hash, k.Secret, string(info), length)
}

func (k *keys) derive() error {
	key, keyErr := k.expand("key", k.suite.keyBytes)
	iv, err := k.expand("iv", len(k.iv))
	if err = errors.Join(keyErr, err); err == nil {
		copy(k.iv[:], iv)
		k.aead, err = k.suite.aead(key)
	}
	return err
}

// update moves on to the next generation of keys.
func (k *keys) update() error {
	secret, err := k.expand("traffic upd", k.suite.hash().Size())
	if err != nil {
		return err
	}
	k.Direction = Direction{Secret: secret}
	return k.derive()
}

// nextNonce counts a record.
func (k *keys) nextNonce() []byte {
	k.nonce = k.iv
	binary.BigEndian.PutUint64(k.nonce[4:], binary.BigEndian.Uint64(k.iv[4:])^k.Sequence)
	k.Sequence++
	return k.nonce[:]
}
