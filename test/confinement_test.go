package test

import (
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"rcuda/proto/abi/cu"
	"rcuda/proto/calls"
	"rcuda/proto/handle"
	"rcuda/proto/hello"
	"rcuda/server/confine"
	"rcuda/test/harness"
	"rcuda/test/loopback"
)

func TestAServerWhoseDriverFailsInConfinementDoesNotStart(t *testing.T) {
	t.Parallel()
	null, dir := harness.Lib(t, "libnullcuda.so"), t.TempDir()
	source, driver := filepath.Join(dir, "needy.c"), filepath.Join(dir, "libneedy.so")
	loopback.Must(t, os.WriteFile(source, []byte("#include <sys/socket.h>\nint cuInit(void) { return socket(AF_INET, SOCK_STREAM, 0) < 0 ? 304 : 0; }"), 0o600))
	harness.Exec(t, commandOf("gcc", "-shared", "-fPIC", "-o", driver, source, "-Wl,--no-as-needed", null, "-Wl,-rpath,"+filepath.Dir(null))).OK(t)
	r := harness.Exec(t, commandOf(harness.Bin(t, "rcuda-server"), "--listen", "127.0.0.1:0", "--driver", driver))
	if r.Status == 0 || !strings.Contains(r.Stderr, "not in a confined worker: cuInit failed with CUDA_ERROR_OPERATING_SYSTEM") {
		t.Error(r)
	}
	harness.StartServer(t, "--driver", driver, "--no-sandbox").Run(t, commandOf(harness.Bin(t, "rcuda-probe"), "call 1")).OK(t)
}

func TestWorkersAreConfined(t *testing.T) {
	t.Parallel()
	keys, libraries := newKeys(t), t.TempDir()
	loopback.Must(t, os.Chmod(filepath.Dir(libraries), 0o700)) // as /root is
	null, driver := harness.Lib(t, "libnullcuda.so"), filepath.Join(libraries, "libintruder.so")
	harness.Exec(t, commandOf("gcc", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-pthread", "-o", driver, filepath.Join("testdata", "intruder.c"),
		"-Wl,--no-as-needed", null, "-Wl,-rpath,"+filepath.Dir(null), "-ldl")).OK(t)
	harness.Exec(t, commandOf("gcc", "-shared", "-o", filepath.Join(libraries, "liblater.so"), "-xc", os.DevNull)).OK(t)

	public, err := os.MkdirTemp("", "rcuda-public-")
	loopback.Must(t, err)
	t.Cleanup(func() { os.RemoveAll(public) })
	loopback.Must(t, os.Chmod(public, 0o777))
	loopback.Must(t, os.WriteFile(filepath.Join(public, "public"), nil, 0o644))
	tcp, err := loopback.Listen()
	loopback.Must(t, err)
	defer tcp.Close()
	_, port, _ := net.SplitHostPort(tcp.Addr().String())
	local, err := net.Listen("unix", "@"+public+strings.Repeat("\x00", 107-len(public))) // the whole of sun_path
	loopback.Must(t, err)
	defer local.Close()

	token := keys.issue(t, "alice")
	attempts := func(flags ...string) map[string]bool {
		caches := t.TempDir()
		p := harness.Start(t, harness.Command{
			Args: append([]string{harness.Bin(t, "rcuda-server"), "--listen", "127.0.0.1:0", "--keys", string(keys), "--driver", driver, "--library-path", libraries}, flags...),
			Env:  []string{"TEST_KEYS=" + string(keys), "TEST_DIR=" + public, "TEST_PORT=" + port, "TEST_SOCKET=" + public, "CUDA_CACHE_PATH=" + caches, token},
		})
		server, outcomes := harness.Server{Process: p, Addr: p.AwaitLine(t, "listening on ")}, map[string]bool{}
		for line := range strings.Lines(server.Run(t, probe(t, token, "call 1")).OK(t).Stdout) {
			if what, outcome, ok := strings.Cut(strings.TrimSpace(line), ": "); ok && (outcome == "yes" || outcome == "no") {
				outcomes[what] = outcome == "yes"
			}
		}
		return outcomes
	}
	want := func(got map[string]bool, outcome bool, list ...string) {
		t.Helper()
		for _, what := range list {
			if did, tried := got[what]; !tried || did != outcome {
				t.Errorf("want %q to be %v in %v", what, outcome, got)
			}
		}
	}
	needed := []string{"starts a thread", "names a thread", "reads /sys", "binds a Unix socket", "finds no daemon", "loads a library later", "writes its JIT cache"}
	bySeccomp := []string{"changes a mode", "may truncate by name", "signals the supervisor", "connects by TCP", "connects to a Unix socket", "forks"}
	byLandlock := []string{"reads the key", "reads a file that is open to all", "makes a file", "an early thread reads the key or makes a socket"}
	sameUser := []string{"--worker-user", strconv.Itoa(os.Geteuid())}

	// The same attempts succeed where nothing is in their way.
	open := attempts(append(sameUser, "--no-sandbox")...)
	want(open, true, append(append(needed, bySeccomp...), byLandlock...)...)
	usual := attempts()
	for _, got := range []map[string]bool{usual, attempts(sameUser...)} {
		want(got, true, needed...)
		want(got, false, append(bySeccomp, "traces the supervisor", "has a token")...)
		if confine.Landlock() > 0 {
			want(got, false, byLandlock...)
		}
	}
	if _, err := confine.FindUser(confine.Nobody); err == nil || os.Geteuid() != 0 {
		want(usual, false, "is root", "opens the supervisor's memory")
	}
}

// rawSession sends what the client library never would.
type rawSession struct {
	*loopback.Client
	t       *testing.T
	context handle.ID
}

func openRaw(t *testing.T, server *harness.Server) *rawSession {
	conn, _, err := hello.Access{}.Open(server.Addr)
	loopback.Must(t, err)
	t.Cleanup(func() { conn.Close() })
	s := &rawSession{Client: loopback.NewClient(conn), t: t}
	s.want(0, loopback.NewCall(calls.RcDescribe, &calls.RcDescribeArgs{Maker: 1}))
	open := &calls.RcOpenContextArgs{Ctx: new(cu.CUcontext), Primary: 1, Priorities: &new([2]int32)[0]}
	s.want(0, loopback.NewCall(calls.RcOpenContext, open))
	s.context = handle.ID(*open.Ctx)
	return s
}

func (s *rawSession) want(result cu.CUresult, call loopback.Call) {
	s.t.Helper()
	blocking := *call.Call
	blocking.Queued = false
	call.Call, call.Context = &blocking, s.context
	if got := s.Do(call); got.Err != nil || got.Result != result {
		s.t.Errorf("%s gave %+v, want %v", call.Name, got, result)
	}
}

const granule = 2 << 20

// allocate maps a granule at the start of a reservation of two.
func (s *rawSession) allocate() (at cu.CUdeviceptr, memory cu.CUmemGenericAllocationHandle) {
	where := cu.CUmemLocation{Type: cu.CU_MEM_LOCATION_TYPE_DEVICE}
	s.want(0, loopback.NewCall(calls.CuMemAddressReserve, &calls.CuMemAddressReserveArgs{Ptr: &at, Size: 2 * granule}))
	s.want(0, loopback.NewCall(calls.CuMemCreate, &calls.CuMemCreateArgs{
		Handle: &memory, Size: granule, Prop: &cu.CUmemAllocationProp{Type: cu.CU_MEM_ALLOCATION_TYPE_PINNED, Location: where},
	}))
	s.want(0, loopback.NewCall(calls.CuMemMap, &calls.CuMemMapArgs{Ptr: at, Size: granule, Handle: memory}))
	s.want(0, loopback.NewCall(calls.CuMemSetAccess, &calls.CuMemSetAccessArgs{
		Ptr: at, Size: granule, Desc: &cu.CUmemAccessDesc{Location: where, Flags: cu.CU_MEM_ACCESS_FLAGS_PROT_READWRITE}, Count: 1,
	}))
	return at, memory
}

// touch tries each way of reading or writing 8 bytes, with own as the other end of a copy.
func (s *rawSession) touch(result cu.CUresult, at, own cu.CUdeviceptr) {
	s.t.Helper()
	box := func(kind cu.CUmemorytype) *cu.CUDA_MEMCPY3D {
		return &cu.CUDA_MEMCPY3D{
			SrcMemoryType: kind, SrcHost: uintptr(at), SrcDevice: at, SrcPitch: 4, SrcHeight: 2, WidthInBytes: 4, Height: 2, Depth: 1,
			DstMemoryType: cu.CU_MEMORYTYPE_DEVICE, DstDevice: own, DstPitch: 4, DstHeight: 2,
		}
	}
	upload := loopback.NewCall(calls.RcUpload, &calls.RcUploadArgs{Dst: at, Size: 8, Wait: 1})
	upload.Bulk = make([]byte, 8)
	list := []loopback.Call{
		upload,
		loopback.NewCall(calls.RcDownload, &calls.RcDownloadArgs{Src: at, Size: 8}),
		loopback.NewCall(calls.CuMemcpyAsync, &calls.CuMemcpyAsyncArgs{Dst: own, Src: at, ByteCount: 8}),
		loopback.NewCall(calls.CuMemcpyAsync, &calls.CuMemcpyAsyncArgs{Dst: at, Src: own, ByteCount: 8}),
		loopback.NewCall(calls.CuMemcpy3DAsync_v2, &calls.CuMemcpy3DAsync_v2Args{PCopy: box(cu.CU_MEMORYTYPE_UNIFIED)}),
		loopback.NewCall(calls.CuMemsetD32Async, &calls.CuMemsetD32AsyncArgs{DstDevice: at, N: 2}),
		loopback.NewCall(calls.CuMemsetD2D16Async, &calls.CuMemsetD2D16AsyncArgs{DstDevice: at, DstPitch: 4, Width: 2, Height: 2}),
	}
	if result != 0 {
		list = append(list, loopback.NewCall(calls.CuMemcpy3DAsync_v2, &calls.CuMemcpy3DAsync_v2Args{PCopy: box(cu.CU_MEMORYTYPE_HOST)}))
	}
	for _, call := range list {
		s.want(result, call)
	}
	s.want(0, loopback.NewCall(calls.RcSettle, &calls.RcSettleArgs{}))
}

func TestASessionReachesOnlyItsOwnMemoryAndHandles(t *testing.T) {
	t.Parallel()
	const invalid = cu.CUDA_ERROR_INVALID_VALUE
	server := harness.StartServer(t)
	first, second := openRaw(t, server), openRaw(t, server)
	theirs, memory := first.allocate()
	second.touch(invalid, theirs, theirs+64)
	second.want(handle.Allocation.Invalid(), loopback.NewCall(calls.CuMemRelease, &calls.CuMemReleaseArgs{Handle: memory}))

	own, _ := second.allocate()
	second.touch(0, own+granule-8, own)
	second.touch(invalid, own+granule-4, own)
	second.touch(invalid, ^cu.CUdeviceptr(3), own)
	second.touch(invalid, workersOwnMemory, own)
	gone, _ := second.allocate()
	second.want(0, loopback.NewCall(calls.CuMemUnmap, &calls.CuMemUnmapArgs{Ptr: gone, Size: granule}))
	second.touch(invalid, gone, own)
}

// workersOwnMemory is where Go's linker puts a program, which a driver would copy as it does any pageable memory.
const workersOwnMemory = 0x400000
