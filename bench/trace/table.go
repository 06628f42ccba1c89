package trace

import (
	"bytes"
	"encoding/binary"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
)

const (
	maxFile       = 256 << 20
	maxTitleBytes = 64 << 10 // above the header
	maxLine       = 64 << 10
)

// row is a line of a table. It keeps the first mistake that is found in it.
type row struct {
	columns   map[string]int
	cells     []string
	separator rune
	err       error
}

// readTable calls visit for each row below the header that names the required columns.
func readTable(path string, required []string, visit func(*row)) error {
	text, err := readText(path)
	if err != nil {
		return err
	}
	var header []string
	r, above := &row{}, 0
	for line := range strings.Lines(text[:min(len(text), maxTitleBytes)]) {
		if header, r.separator = asHeader(line, required); header != nil {
			text = text[len(line):]
			break
		}
		text, above = text[len(line):], above+1
	}
	if header == nil {
		return fmt.Errorf("%s: no line near the top is a CSV header that names the columns %s", path, strings.Join(required, " and "))
	}
	r.columns = map[string]int{}
	for i, name := range header {
		if _, twice := r.columns[name]; twice && name != "" {
			return fmt.Errorf("%s:%d: two columns are named %.40q", path, above+1, name)
		}
		r.columns[name] = i
	}
	reader := newReader(text, r.separator)
	for {
		if r.cells, err = reader.Read(); errors.Is(err, io.EOF) {
			return nil
		} else if bad, ok := errors.AsType[*csv.ParseError](err); ok {
			return fmt.Errorf("%s:%d: %w", path, above+1+bad.StartLine, bad.Err)
		}
		switch first := columnName(r.cells[0]); {
		case blank(r.cells), first == "total", strings.HasPrefix(r.cells[0], "#"), columnName(r.text(required[0])) == required[0]:
		case len(r.cells) > len(header) && !blank(r.cells[len(header):]):
			r.fail("the row has %d cells, and the header %d", len(r.cells), len(header))
		default:
			visit(r)
		}
		if r.err != nil {
			line, _ := reader.FieldPos(0)
			return fmt.Errorf("%s:%d: %w", path, above+1+line, r.err)
		}
	}
}

// readText returns a file as UTF-8 with plain line ends.
func readText(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFile+1))
	if err != nil {
		return "", err
	} else if len(data) > maxFile {
		return "", fmt.Errorf("%s is larger than %d MiB", path, maxFile>>20)
	}
	text := string(data)
	for mark, order := range map[string]binary.ByteOrder{"\xff\xfe": binary.LittleEndian, "\xfe\xff": binary.BigEndian} {
		if bytes.HasPrefix(data, []byte(mark)) {
			units := make([]uint16, len(data)/2)
			for i := range units {
				units[i] = order.Uint16(data[2*i:])
			}
			text = string(utf16.Decode(units))
		}
	}
	text = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\ufeff", "", "\x1a", "").Replace(text)
	for line := range strings.Lines(text) {
		if len(line) > maxLine {
			return "", fmt.Errorf("%s has a line of over %d KiB", path, maxLine>>10)
		}
	}
	return text, nil
}

func newReader(text string, separator rune) *csv.Reader {
	r := csv.NewReader(strings.NewReader(text))
	r.Comma, r.FieldsPerRecord, r.TrimLeadingSpace, r.ReuseRecord = separator, -1, separator != '\t', true
	return r
}

func asHeader(line string, required []string) (names []string, separator rune) {
	for _, separator := range ",;\t|" {
		names, _ := newReader(line, separator).Read()
		for i := range names {
			names[i] = columnName(names[i])
		}
		if !slices.ContainsFunc(required, func(name string) bool { return !slices.Contains(names, name) }) {
			return names, separator
		}
	}
	return nil, 0
}

func columnName(cell string) string {
	return strings.Join(strings.FieldsFunc(strings.ToLower(cell), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) }), "_")
}

func blank(cells []string) bool {
	return !slices.ContainsFunc(cells, func(cell string) bool { return strings.TrimSpace(cell) != "" })
}

func (r *row) fail(format string, args ...any) {
	if r.err == nil {
		r.err = fmt.Errorf(format, args...)
	}
}

// text is empty if there is no such column or cell.
func (r *row) text(column string) string {
	if i, ok := r.columns[column]; ok && i < len(r.cells) {
		return strings.TrimSpace(r.cells[i])
	}
	return ""
}

var (
	zeroDecimals = regexp.MustCompile(`[.,]00?$`)
	thousands    = regexp.MustCompile(`^[1-9]\d{0,2}([ ,'’\x{a0}\x{202f}]\d{3})+$`)
	exponent     = regexp.MustCompile(`^\d(\.\d+)?[eE]\+?\d\d?$`)
	notDigit     = regexp.MustCompile(`\D`)
)

// number reads a whole number, which is 0 if the table has no such column.
func (r *row) number(column string, most int) int {
	if _, ok := r.columns[column]; !ok {
		return 0
	}
	n, err := strconv.Atoi(r.text(column))
	if err != nil {
		text := zeroDecimals.ReplaceAllString(r.text(column), "")
		// Where commas do not separate cells, 1,000 may well mean one.
		if thousands.MatchString(text) && (r.separator == ',' || !strings.Contains(text, ",")) {
			text = notDigit.ReplaceAllString(text, "")
		}
		if exponent.MatchString(text) {
			value, _ := strconv.ParseFloat(text, 64)
			text = strconv.FormatFloat(value, 'f', -1, 64)
		}
		n, err = strconv.Atoi(text)
	}
	if err != nil || n < 0 || n > most {
		r.fail("%s is %.40q; want a whole number from 0 to %d, in plain digits", column, r.text(column), most)
		return 0
	}
	return n
}
