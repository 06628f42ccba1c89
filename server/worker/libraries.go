package worker

import (
	"errors"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"rcuda/proto/abi"
	"rcuda/proto/abi/cu"
	"rcuda/proto/libcall"
	"rcuda/server/native"
)

// libraries are the math libraries that a session has asked for, each loaded at its first call.
type libraries struct {
	mu       sync.Mutex
	bySoname map[string]*native.Library // nil for one that the server lacks
}

// library returns nil, having told the client why, if the server cannot load it.
func (s *session) library(l *libcall.Library, release int64) *native.Library {
	soname := l.Sonames[release]
	s.libraries.mu.Lock()
	defer s.libraries.mu.Unlock()
	loaded, tried := s.libraries.bySoname[soname]
	if tried {
		return loaded
	}
	err := errors.New("it has no math libraries")
	if s.Libraries != nil {
		loaded, err = s.Libraries(soname)
	}
	if err != nil {
		s.tell("the server cannot load %s (%s): %v", l.Title, soname, err)
	}
	if s.libraries.bySoname == nil {
		s.libraries.bySoname = map[string]*native.Library{}
	}
	s.libraries.bySoname[soname] = loaded
	return loaded
}

// invokeLibrary calls a math library. If f is work, its stream is the argument at f.WorkStream.
func (x *executor) invokeLibrary(f *libcall.Function, data []byte) cu.CUresult {
	args := unsafe.Slice((*int64)(unsafe.Pointer(&data[0])), f.Words)
	if f.Normalise(args); uint64(args[f.Release]) >= uint64(len(f.Library.Sonames)) || !f.Consistent(args) {
		return cu.CUDA_ERROR_INVALID_VALUE
	}
	library := x.library(f.Library, args[f.Release])
	if library == nil {
		return f.Library.Uninitialised.OnWire()
	}
	address := library.Function(f.Name)
	if address == 0 {
		if _, again := x.missing.LoadOrStore(f.Name, nil); !again {
			x.tell("%s is not supported: the server's %s does not have it", f.Name, f.Library.Title)
		}
		return f.Library.Unsupported.OnWire()
	}
	scratch, ok := supplyScratch(f, args)
	defer x.releaseScratch(scratch, f, args)
	if !ok {
		return f.Library.Memory.OnWire()
	}
	result := x.registers.Call(address, f, args)
	if f.Answer != 0 {
		*abi.At[uint64](uintptr(args[f.Answer])) = result
	}
	if f.Result != "" {
		return 0
	}
	return libcall.Status(result).OnWire()
}

// maxScratch bounds one host workspace.
const maxScratch = 64 << 30

// supplyScratch puts memory of ours in place of the program's host workspaces.
func supplyScratch(f *libcall.Function, args []int64) (scratch [][]byte, ok bool) {
	for i := range f.Params {
		p := &f.Params[i]
		use, n := p.Chosen(args)
		if use == nil || !use.Scratch || args[p.Word] == 0 {
			continue
		}
		if uint64(n) > maxScratch/uint64(use.Size) {
			return scratch, false
		}
		if n == 0 {
			args[p.Word] = int64(abi.Addr(&args[p.Word])) // any address will do, but null may not
			continue
		}
		memory, err := unix.Mmap(-1, 0, int(n)*int(use.Size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
		if err != nil {
			return scratch, false
		}
		scratch, args[p.Word] = append(scratch, memory), int64(abi.Addr(&memory[0]))
	}
	return scratch, true
}

// releaseScratch waits until the stream has done with the memory. A graph that captures the call keeps it for good.
func (x *executor) releaseScratch(scratch [][]byte, f *libcall.Function, args []int64) {
	if scratch != nil && f.Work {
		stream := cu.CUstream(args[f.WorkStream])
		var status cu.CUstreamCaptureStatus
		if x.CuStreamIsCapturing(stream, &status) != 0 || status != cu.CU_STREAM_CAPTURE_STATUS_NONE {
			return
		}
		_ = x.CuStreamSynchronize(stream) // a fault is sticky, so the program hears of it
	}
	for _, memory := range scratch {
		_ = unix.Munmap(memory)
	}
}
