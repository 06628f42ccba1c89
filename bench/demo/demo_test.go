package demo

import (
	"image"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestGrayscaleReference(t *testing.T) {
	in := &image.NRGBA{Pix: []byte{255, 0, 0, 255, 0, 255, 0, 0, 0, 0, 255, 9, 255, 255, 255, 255}, Stride: 16, Rect: image.Rect(0, 0, 4, 1)}
	acceptsOnly(t, []byte{76, 150, 29, 255}, func(got []byte) error { return CheckGrayscale(in, got) })
}

func TestBlurReference(t *testing.T) {
	// This sigma gives the weights 1/4, 1/2, 1/4. At a clamped corner they are 3/4 and 1/4 each way.
	sigma := 1 / math.Sqrt(2*math.Ln2)
	in := image.NewNRGBA(image.Rect(0, 0, 3, 2))
	in.Pix[1] = 160
	want := make([]byte, len(in.Pix))
	for pixel, green := range []byte{90, 30, 0, 30, 10, 0} {
		want[4*pixel+1] = green
	}
	acceptsOnly(t, want, func(got []byte) error { return CheckBlur(in, got, 1, sigma) })
}

// acceptsOnly shows that a check notices any one sample being off by one.
func acceptsOnly(t *testing.T, want []byte, check func([]byte) error) {
	t.Helper()
	if err := check(want); err != nil {
		t.Error(err)
	}
	for i := range want {
		wrong := slices.Clone(want)
		wrong[i] ^= 1
		if check(wrong) == nil {
			t.Errorf("accepted %d for sample %d", wrong[i], i)
		}
	}
}

func TestBadOptionsNameTheCause(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"grayscale", "blur", "blur.png"} {
		if err := os.WriteFile(filepath.Join(dir, name), nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for want, args := range map[string][]string{
		"from 0 to 32":      {"--radius", "33"},
		"above 0, not NaN":  {"--strength", "nan"},
		"above 0, not 0":    {"--strength", "0"},
		"WIDTHxHEIGHT":      {"--size", "big"},
		"has no pixels":     {"--size", " 0 X 5"},
		"over the limit":    {"--size", "4294967296x4294967296"},
		"its own size":      {"--size", "5x5", "photo.png"},
		"would overwrite":   {filepath.Join(dir, "blur.png")},
		"no such file":      {filepath.Join(dir, "absent.png")},
		"with `make kernel": {"--programs", t.TempDir()},
	} {
		cmd := Command()
		cmd.SetOut(io.Discard)
		cmd.SetErr(io.Discard)
		cmd.SetArgs(append([]string{"--programs", dir, "--out", dir}, args...))
		if err := cmd.Execute(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", args, err, want)
		}
	}
}
