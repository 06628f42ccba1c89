package member

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"rcuda/proto/fatbin"
	"rcuda/test/toolkit"
)

func TestBestPTXFromBothToolkits(t *testing.T) {
	toolkit.Each(t, func(t *testing.T, k *toolkit.Toolkit) {
		image, err := os.ReadFile(k.CompileText(t, "k.cu", "__global__ void k(int* p) { *p = 1234567; }", "-fatbin", "-Xfatbin=-compress-all",
			"-gencode=arch=compute_75,code=sm_75", "-gencode=arch=compute_80,code=compute_80", "-gencode=arch=compute_90a,code=compute_90a"))
		if err != nil {
			t.Fatal(err)
		}
		members, err := List(image)
		if err != nil || len(members) != 3 {
			t.Fatalf("listed %v, %v", members, err)
		}
		for _, m := range members {
			if b, err := m.Bytes(); err != nil || m.flags&(flagLZ4|flagZstd) == 0 || bytes.HasPrefix(b, []byte("\x7fELF")) != (m.Kind == Cubin) {
				t.Errorf("%v with flags %#x: %v", m, m.flags, err)
			}
		}
		for arch, want := range map[int]string{80: "sm_80", 89: "sm_80", 90: "sm_90a", 100: "sm_80"} {
			text, err := BestPTX(image, arch)
			if err != nil || !bytes.Contains(text, []byte(".target "+want+"\n")) || !bytes.Contains(text, []byte("1234567")) || bytes.Contains(text, []byte{0}) {
				t.Errorf("sm_%d: got %q, %v", arch, text, err)
			}
		}
		if _, err := BestPTX(image, 75); !errors.Is(err, ErrNoPTX) || !strings.Contains(err.Error(), "compute_90a") {
			t.Errorf("sm_75: got %v", err)
		}
	})
}

// single is a fatbin with one PTX member that claims to unpack to size bytes.
func single(flags, size uint64, payload []byte) []byte {
	le, b := binary.LittleEndian, make([]byte, fatbin.HeaderBytes+fatbin.MemberHeaderBytes)
	copy(b, "\x50\xed\x55\xba\x01\x00\x10\x00")
	le.PutUint64(b[8:], uint64(fatbin.MemberHeaderBytes+len(payload)))
	for offset, value := range map[int]uint64{0: uint64(PTX), 4: fatbin.MemberHeaderBytes, 8: uint64(len(payload)), 16: uint64(len(payload)), 40: flags, 56: size} {
		le.PutUint32(b[fatbin.HeaderBytes+offset:], uint32(value))
	}
	return slices.Concat(b, payload)
}

func TestSizesMustBeTrueAndWithinLimits(t *testing.T) {
	packed := zstd.EncodeTo(nil, bytes.Repeat([]byte("x"), 5000))
	if text, err := BestPTX(single(flagZstd, 5000, packed), 80); err != nil || len(text) != 5000 {
		t.Errorf("got %d bytes, %v", len(text), err)
	}
	for _, image := range [][]byte{
		single(flagZstd, 4999, packed), single(flagZstd, MaxBytes, packed), single(flagZstd, MaxBytes+1, packed), single(flagLZ4, MaxBytes, []byte("\x20ab")),
	} {
		if _, err := BestPTX(image, 80); !errors.Is(err, fatbin.ErrInvalid) {
			t.Errorf("got %v", err)
		}
	}
}

func FuzzBestPTX(f *testing.F) {
	f.Add(single(0, 0, []byte("text")))
	f.Add(single(flagLZ4, 2, []byte("\x20ab")))
	f.Add(single(flagZstd, 4, zstd.EncodeTo(nil, []byte("text"))))
	f.Fuzz(func(t *testing.T, image []byte) {
		if _, err := BestPTX(image, 80); err != nil && !errors.Is(err, fatbin.ErrInvalid) && !errors.Is(err, ErrNoPTX) {
			t.Errorf("an error of no stated kind: %v", err)
		}
	})
}
