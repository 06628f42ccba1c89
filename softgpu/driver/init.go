package driver

import (
	"cmp"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"

	"rcuda/proto/abi"
	"rcuda/proto/abi/cu"
)

// The variables that cuInit reads.
const (
	EnvGPUs   = "RCUDA_SOFT_GPUS"   // the number of cards
	EnvMemory = "RCUDA_SOFT_MEMORY" // of each card, in bytes
	EnvArch   = "RCUDA_SOFT_ARCH"   // such as sm_80
	EnvSeed   = "RCUDA_SOFT_SEED"   // any text; equal seeds give equal UUIDs
)

// Limits on the settings.
const (
	MaxGPUs   = 64
	MinMemory = granularity
	MaxMemory = 1 << 40
)

// CuInit reads the settings.
func (t *Thread) CuInit(flags uint32) cu.CUresult {
	d := t.d
	d.mu.Lock()
	defer d.mu.Unlock()
	return attempt(func() {
		valid(flags == 0)
		if d.devices != nil {
			return
		}
		count := d.setting(EnvGPUs, 1, 0, MaxGPUs)
		memory := d.setting(EnvMemory, 4<<30, MinMemory, MaxMemory)
		card, err := findProfile(cmp.Or(strings.TrimSpace(d.host.Getenv(EnvArch)), "sm_80"))
		if err != nil {
			d.output.say(EnvArch + ": " + err.Error())
			fail(cu.CUDA_ERROR_INVALID_VALUE)
		}
		require(count > 0, cu.CUDA_ERROR_NO_DEVICE)
		// A server's workers share their parent, so they agree on the cards and differ from another server's.
		hostname, _ := os.Hostname()
		seed := cmp.Or(d.host.Getenv(EnvSeed), fmt.Sprint(hostname, " ", os.Getppid()))
		for ordinal, number := range visible(d.host.Getenv(envVisible), int(count), seed) {
			d.devices = append(d.devices, d.newDevice(ordinal, number, card, memory, seed))
		}
	})
}

func (d *Driver) setting(name string, unset, least, most uint64) uint64 {
	text := strings.TrimSpace(d.host.Getenv(name))
	if text == "" {
		return unset
	}
	n, err := strconv.ParseUint(text, 10, 64)
	if err != nil || n < least || n > most {
		d.output.say(fmt.Sprintf("%s is %q, not a number from %d to %d", name, text, least, most))
		fail(cu.CUDA_ERROR_INVALID_VALUE)
	}
	return n
}

func (t *Thread) CuDriverGetVersion(version *int32) cu.CUresult {
	return attempt(func() { put(version, cu.CUDA_VERSION) })
}

func (t *Thread) CuGetErrorName(r cu.CUresult, text **byte) cu.CUresult {
	return describe(r, text, r.String())
}

func (t *Thread) CuGetErrorString(r cu.CUresult, text **byte) cu.CUresult {
	words := strings.TrimPrefix(strings.TrimPrefix(r.String(), "CUDA_"), "ERROR_")
	return describe(r, text, strings.ToLower(strings.ReplaceAll(words, "_", " ")))
}

// errorTexts keeps the strings that C has been given.
var errorTexts sync.Map

func describe(r cu.CUresult, out **byte, text string) cu.CUresult {
	return attempt(func() {
		put(out, nil)
		valid(strings.HasPrefix(r.String(), "CUDA_"))
		kept, _ := errorTexts.LoadOrStore(text, abi.CString(text))
		*out = kept.(*byte)
	})
}

func (t *Thread) CuGetProcAddress(symbol *byte, fn *uintptr, version int32, flags uint64) cu.CUresult {
	result := t.CuGetProcAddress_v2(symbol, fn, version, flags, nil)
	if result == cu.CUDA_SUCCESS && *fn == 0 {
		return cu.CUDA_ERROR_NOT_FOUND
	}
	return result
}

func (t *Thread) CuGetProcAddress_v2(
	symbol *byte, fn *uintptr, version int32, flags uint64, status *cu.CUdriverProcAddressQueryResult,
) cu.CUresult {
	const perThread = uint64(cu.CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM)
	return attempt(func() {
		valid(symbol != nil && flags <= perThread && version <= cu.CUDA_VERSION)
		address, found := t.d.host.ProcAddress(abi.String(symbol), int(version), flags == perThread)
		put(fn, address)
		abi.Put(status, found)
	})
}

// No profiler can be attached, and without one NVIDIA's driver too only checks the context.

func (t *Thread) CuProfilerStart() cu.CUresult { return t.call(func() { t.context() }) }
func (t *Thread) CuProfilerStop() cu.CUresult  { return t.CuProfilerStart() }
