package calls

import (
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"testing"

	"rcuda/proto/codec"
)

var add = flag.Bool("add", false, "add new calls to "+released)

// released lists the calls that peers may rely on. Its lines never change while hello.Version stays the same.
// A call that it lacks is not an error.
const released = "testdata/numbers.txt"

// describe writes what decides a shape's bytes on the wire, which a call's class does not.
func describe(w io.Writer, s *codec.Shape) {
	fmt.Fprint(w, "{", s.Size)
	for _, site := range s.Sites {
		c := site.Count
		fmt.Fprintln(w, site.Offset, site.Op, site.Kind, c.Fixed, c.Offset, c.Size, c.Indirect, site.Guards)
		if site.Elem != nil {
			describe(w, site.Elem)
		}
	}
	fmt.Fprint(w, "}")
}

func line(c *codec.Call) string {
	if c == nil {
		return "nothing"
	}
	hash := sha256.New()
	fmt.Fprintln(hash, c.Always, c.Params)
	describe(hash, &c.Args)
	return fmt.Sprintf("%d %s %x", c.Number, c.Name, hash.Sum(nil)[:6])
}

func TestNumbersAreAppendOnly(t *testing.T) {
	text, err := os.ReadFile(released)
	if err != nil && (!*add || !errors.Is(err, fs.ErrNotExist)) {
		t.Fatal(err)
	}
	for want := range strings.Lines(string(text)) {
		var number uint16
		if _, err := fmt.Sscan(want, &number); err != nil {
			t.Fatalf("%s: %q: %v", released, want, err)
		}
		if want, got := strings.TrimSpace(want), line(ByNumber(number)); got != want {
			t.Errorf("%q has become %q: a changed call needs a new number", want, got)
		}
	}
	var all strings.Builder
	for number := range Libraries[len(Libraries)-1].Last + 1 {
		if c := ByNumber(number); c != nil {
			fmt.Fprintln(&all, line(c))
		}
	}
	if *add && !t.Failed() {
		if err := os.WriteFile(released, []byte(all.String()), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}
