// Package textfile reads small files that people write, however their editor saved them.
package textfile

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"unicode/utf16"
)

// Read returns a file of UTF-8 or UTF-16 as UTF-8, with no byte order mark and with LF at the ends of its lines.
// An error does not repeat the path.
func Read(path string, limit int) (string, error) {
	b, err := readUpTo(path, limit+1)
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		return "", cause.Err
	}
	if len(b) > limit {
		return "", fmt.Errorf("it is longer than %d bytes", limit)
	}
	text := string(b)
	switch {
	case len(b) < 2:
	case strings.HasPrefix(text, "\xff\xfe") || b[0] != 0 && b[1] == 0:
		text = fromUTF16(b, binary.LittleEndian)
	case strings.HasPrefix(text, "\xfe\xff") || b[0] == 0 && b[1] != 0:
		text = fromUTF16(b, binary.BigEndian)
	}
	text = strings.TrimSuffix(strings.TrimPrefix(text, "\ufeff"), "\x1a")
	return strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n").Replace(text), err
}

func readUpTo(path string, limit int) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, int64(limit)))
}

func fromUTF16(b []byte, order binary.ByteOrder) string {
	units := make([]uint16, len(b)/2)
	for i := range units {
		units[i] = order.Uint16(b[2*i:])
	}
	return string(utf16.Decode(units))
}
