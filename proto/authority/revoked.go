package authority

import (
	"fmt"
	"math/big"
	"os"
	"path/filepath"
	"strings"
	"time"

	"rcuda/proto/textfile"
)

// The list of revoked credentials is this line, and then an ID on each. A # begins a comment.
const (
	revokedHeader   = "rcuda revoked 1"
	maxRevokedBytes = 64 << 20
	maxIDDigits     = 64
)

// ParseID reads an ID as we or openssl print it.
func ParseID(text string) (string, error) {
	digits := strings.TrimPrefix(strings.ToLower(strings.ReplaceAll(strings.TrimSpace(text), ":", "")), "0x")
	if len(digits) <= maxIDDigits {
		if number, ok := new(big.Int).SetString(digits, 16); ok && number.Sign() >= 0 {
			return number.Text(16), nil
		}
	}
	return "", fmt.Errorf("%.20q is not a token's ID, which is a hexadecimal number", text)
}

// Revoked returns the IDs on the list in dir.
func Revoked(dir string) (map[string]bool, error) {
	path := filepath.Join(dir, RevokedFile)
	text, err := textfile.Read(path, maxRevokedBytes)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	var ids map[string]bool
	number := 0
	for line := range strings.Lines(text) {
		number++
		line, _, _ = strings.Cut(line, "#")
		switch line = strings.Join(strings.Fields(line), " "); {
		case line == "":
		case ids == nil && strings.EqualFold(line, revokedHeader):
			ids = map[string]bool{}
		case ids == nil:
			return nil, fmt.Errorf("%s:%d: want %q, the only version that this release reads", path, number, revokedHeader)
		default:
			id, err := ParseID(line)
			if err != nil {
				return nil, fmt.Errorf("%s:%d: %w", path, number, err)
			}
			ids[id] = true
		}
	}
	if ids == nil {
		return nil, fmt.Errorf("%s is empty: it must begin with %q", path, revokedHeader)
	}
	return ids, nil
}

// Revoke adds IDs to the list in dir. One appending write keeps it whole for a server that reads it meanwhile.
func Revoke(dir string, ids ...string) error {
	known, err := Revoked(dir)
	if err != nil {
		return err
	}
	path := filepath.Join(dir, RevokedFile)
	before, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if strings.Contains(string(before), "\x00") {
		return fmt.Errorf("%s is saved as UTF-16; save it as UTF-8", path)
	}
	var lines []byte
	if !strings.HasSuffix(string(before), "\n") {
		lines = append(lines, '\n')
	}
	for _, id := range ids {
		if !known[id] {
			known[id], lines = true, fmt.Appendf(lines, "%s # %s\n", id, time.Now().UTC().Format(time.RFC3339))
		}
	}
	return write(path, os.O_APPEND, lines)
}
