package library

import (
	"cmp"
	"strings"
	"sync"

	"rcuda/client/driver"
	"rcuda/proto/abi"
	"rcuda/proto/abi/cu"
	"rcuda/proto/abi/cublas"
	"rcuda/proto/libcall"
)

// cuBLAS's first API has no handles. Its calls go to the newer functions, with a handle of ours for each context.

type legacyKey struct {
	place   driver.Place
	release int64
}

var legacyState struct {
	sync.Mutex
	handles map[legacyKey]cublas.CublasHandle_t
	last    Status // of the latest function that returns none
}

func (t *Thread) legacyKey() (legacyKey, Status) {
	if result := t.runtime.Bind(); result != 0 {
		return legacyKey{}, t.status(result)
	}
	place, result := t.driver.Here()
	return legacyKey{place, t.release}, t.status(result)
}

func (t *Thread) legacyHandle() (cublas.CublasHandle_t, Status) {
	key, status := t.legacyKey()
	legacyState.Lock()
	defer legacyState.Unlock()
	if known := legacyState.handles[key]; status != 0 || known != 0 {
		return known, status
	}
	var h cublas.CublasHandle_t
	if status = Status(t.remote.CublasCreate_v2(&h)); status == 0 {
		if legacyState.handles == nil {
			legacyState.handles = map[legacyKey]cublas.CublasHandle_t{}
		}
		legacyState.handles[key] = h
	}
	return h, status
}

func (t *Thread) CublasInit() cublas.CublasStatus_t {
	_, status := t.legacyHandle()
	return cublas.CublasStatus_t(status)
}

func (t *Thread) CublasShutdown() cublas.CublasStatus_t {
	key, status := t.legacyKey()
	legacyState.Lock()
	h := legacyState.handles[key]
	delete(legacyState.handles, key)
	legacyState.Unlock()
	return cmp.Or(cublas.CublasStatus_t(status), t.remote.CublasDestroy_v2(h))
}

func (t *Thread) CublasGetError() cublas.CublasStatus_t {
	legacyState.Lock()
	defer legacyState.Unlock()
	last := legacyState.last
	legacyState.last = 0
	return cublas.CublasStatus_t(last)
}

func (t *Thread) CublasGetVersion(version *int32) cublas.CublasStatus_t {
	return t.remote.CublasGetVersion_v2(0, version)
}

func (t *Thread) CublasSetKernelStream(stream cu.CUstream) cublas.CublasStatus_t {
	h, status := t.legacyHandle()
	if status != 0 {
		return cublas.CublasStatus_t(status)
	}
	return t.remote.CublasSetStream_v2(h, stream)
}

func (t *Thread) CublasAlloc(n, size int32, address *uintptr) cublas.CublasStatus_t {
	if n <= 0 || size <= 0 {
		return cublas.CUBLAS_STATUS_INVALID_VALUE
	}
	return cublas.CublasStatus_t(t.status(t.runtime.CudaMalloc(address, uint64(n)*uint64(size))))
}

func (t *Thread) CublasFree(address uintptr) cublas.CublasStatus_t {
	return cublas.CublasStatus_t(t.status(t.runtime.CudaFree(address)))
}

// option turns a letter into its enumerator, and a wrong one into a value that no enumerator has.
func option(name string, letter int64) int64 {
	letters := cmp.Or(map[string]string{"uplo": "LU", "side": "LR", "diag": "NU"}[name], "NTC")
	return int64(uint32(strings.IndexByte(letters, byte(letter)&^('a'-'A'))))
}

// legacy serves a function by its namesake, which takes a handle first, enums for letters and pointers to its scalars.
func (t *Thread) legacy(old *Call) Status {
	h, status := t.legacyHandle()
	if status == 0 {
		c := t.begin(old.Library.Named(old.Name + "_v2"))
		c.Args[0] = int64(h)
		for i := range old.Params {
			p, to := &old.Params[i], &c.Args[1+i]
			switch *to = old.Args[p.Word]; {
			case p.Class == libcall.Char:
				*to = option(p.Name, *to)
			case p.Class.InFloatRegister():
				*to = int64(abi.Addr(&old.Args[p.Word]))
			}
		}
		if old.Function.Result != libcall.Void {
			c.SetArg("result", int64(abi.Addr(&old.Result)))
		} else if strings.HasSuffix(old.Name, "trmm") { // which used to work in place
			c.SetArg("C", c.Arg("B"))
			c.SetArg("ldc", c.Arg("ldb"))
		}
		status = t.forward(c)
		t.finish()
	}
	legacyState.Lock()
	defer legacyState.Unlock()
	legacyState.last = cmp.Or(status, legacyState.last)
	return status
}
