package fatbin

import (
	"bytes"
	"errors"
	"os"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"rcuda/test/toolkit"
)

// guarded copies b to just before a page that cannot be read.
func guarded(t *testing.T, b []byte) unsafe.Pointer {
	page := os.Getpagesize()
	end := (len(b) + page - 1) / page * page
	memory, err := unix.Mmap(-1, 0, end+page, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err == nil {
		t.Cleanup(func() { _ = unix.Munmap(memory) })
		err = unix.Mprotect(memory[end:], unix.PROT_NONE)
	}
	if err != nil {
		t.Fatal(err)
	}
	copy(memory[end-len(b):], b)
	return unsafe.Pointer(&memory[end-len(b)])
}

const kernel = `__device__ int big[1 << 20];
__global__ void k(int* p) { __shared__ int s[8000]; s[*p] = big[*p]; __syncthreads(); *p = s[1]; }`

func TestInspectMeasuresWhatNvccWrites(t *testing.T) {
	toolkit.Each(t, func(t *testing.T, k *toolkit.Toolkit) {
		for _, c := range []struct {
			kind  Kind
			flags []string
		}{{Fatbin, []string{"-fatbin"}}, {ELF, []string{"-cubin"}}, {ELF, []string{"-cubin", "-rdc=true"}}, {PTX, []string{"-ptx"}}} {
			file, err := os.ReadFile(k.CompileText(t, "k.cu", kernel, append(c.flags, "-arch=sm_80")...))
			if err != nil {
				t.Fatal(err)
			}
			if c.kind == PTX {
				file = append(file, 0)
			} else if _, err := Parse(file[:len(file)-1]); !errors.Is(err, ErrInvalid) {
				t.Errorf("%v cut short: got %v", c.flags, err)
			}
			if image, err := Inspect(guarded(t, file)); err != nil || image.Kind != c.kind || !bytes.Equal(image.Bytes, file) {
				t.Errorf("%v: kind %d and %d bytes of %d, %v", c.flags, image.Kind, len(image.Bytes), len(file), err)
			}
		}
	})
}

func container(payload string) []byte {
	return append([]byte(fatbinMagic+"\x01\x00\x10\x00"), append([]byte{byte(len(payload)), 7: 0}, payload...)...)
}

func TestInspectFollowsWrappers(t *testing.T) {
	linked, part := container("linked.."), container("part....")
	parts := []unsafe.Pointer{guarded(t, part), guarded(t, part), nil}
	for version, want := range map[uint32]int{1: 0, 2: 2} {
		w := &wrapper{version: version, data: guarded(t, linked), prelinked: &parts[0]}
		copy(unsafe.Slice((*byte)(unsafe.Pointer(w)), 4), wrapperMagic)
		image, err := Inspect(unsafe.Pointer(w))
		if err != nil || !bytes.Equal(image.Bytes, linked) || len(image.Prelinked) != want || want > 0 && !bytes.Equal(image.Prelinked[1], part) {
			t.Errorf("version %d: got %+v, %v", version, image, err)
		}
	}
}

func TestShortAndStrayImages(t *testing.T) {
	if image, err := Inspect(guarded(t, []byte("P\x00"))); err != nil || len(image.Bytes) != 2 {
		t.Errorf("text that starts like a fatbin: got %+v, %v", image, err)
	}
	for _, p := range []unsafe.Pointer{nil, guarded(t, []byte{0}), guarded(t, []byte{'a', 1})} {
		if _, err := Inspect(p); !errors.Is(err, ErrInvalid) {
			t.Errorf("got %v", err)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(container("payload."))
	f.Add(append([]byte(elfMagic+"\x02"), []byte{35: 64, 53: 64, 55: 1, 130: 0}...))
	f.Fuzz(func(t *testing.T, b []byte) {
		if image, err := Parse(b); err == nil && !bytes.HasPrefix(b, image.Bytes) || err != nil && !errors.Is(err, ErrInvalid) {
			t.Errorf("got %d bytes of %d, %v", len(image.Bytes), len(b), err)
		}
	})
}

func TestPruneLeavesWhatTheCardCanUse(t *testing.T) {
	toolkit.Each(t, func(t *testing.T, k *toolkit.Toolkit) {
		build := func(codes ...string) []byte {
			flags := []string{"-fatbin"}
			for _, code := range codes {
				flags = append(flags, "-gencode=arch=compute_75,code="+code)
			}
			image, err := os.ReadFile(k.CompileText(t, "k.cu", "__global__ void k(int* p) { *p = 7; }", flags...))
			if err != nil {
				t.Fatal(err)
			}
			return image
		}
		all := build("sm_75", "sm_80", "sm_86", "sm_90", "compute_75")
		// The reference is what nvcc writes when it is asked for no more.
		for arch, want := range map[int][]byte{86: build("sm_80", "sm_86", "compute_75"), 120: build("compute_75")} {
			if got := Prune(all, arch); !bytes.Equal(got, want) {
				t.Errorf("sm_%d: got %d bytes of %d, which are not nvcc's %d", arch, len(got), len(all), len(want))
			}
		}
		unknown := bytes.Clone(all)
		unknown[HeaderBytes] = 0x40
		for name, image := range map[string][]byte{"no use": build("sm_75"), "unknown member": unknown, "cut short": all[:len(all)-1]} {
			if !bytes.Equal(Prune(image, 90), image) {
				t.Errorf("%s: the image has changed", name)
			}
		}
	})
}
