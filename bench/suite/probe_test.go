package suite

import (
	"encoding/binary"
	"encoding/json"
	"io"
	"net"
	"strings"
	"testing"

	"rcuda/bench/rig"
	"rcuda/test/harness"
)

func probe(t *testing.T, args ...string) harness.Command {
	return harness.Command{Args: append([]string{harness.Bin(t, "rcuda-probe")}, args...)}
}

func samples(t *testing.T, r harness.Result) (all []rig.Sample) {
	for line := range strings.Lines(r.OK(t).Stdout) {
		var s rig.Sample
		if err := json.Unmarshal([]byte(line), &s); err != nil {
			t.Fatal(err, r)
		}
		all = append(all, s)
	}
	return all
}

func TestProbeMakesTheCallsThatItCounts(t *testing.T) {
	t.Parallel()
	server := harness.StartServer(t)
	base := server.Run(t, probe(t, "start")).OK(t).Stats
	for command, want := range map[string]struct{ calls, roundTrips, kernels uint64 }{
		"call 50":     {50, 50, 0},
		"step 20":     {20 * 12, 20, 200},
		"launch 1000": {1000 + 4, 3, 1000},
	} {
		r := server.Run(t, probe(t, command))
		if s := samples(t, r)[0]; r.Stats.Calls-base.Calls != want.calls || r.Stats.RoundTrips-base.RoundTrips != want.roundTrips || uint64(s.KernelsRun) != want.kernels {
			t.Errorf("%s: %+v after %+v; %+v", command, r.Stats.Counters, base.Counters, s)
		}
	}
}

func TestProbeRunsOnOtherDrivers(t *testing.T) {
	t.Parallel()
	for library, kernels := range map[string]int64{"libnullcuda.so": 0, "softgpu/libcuda.so.1": 30} {
		got := samples(t, harness.Exec(t, probe(t, "--library", harness.Lib(t, library), "--repeat", "2", "step 3", "pinned 2 100003", " TCP copy 2 100003\r")))
		if len(got) != 6 || got[3].KernelsRun != kernels || got[5].Count != 2 || got[5].Down <= 0 {
			t.Errorf("%s: %+v", library, got)
		}
	}
}

type peerRequest struct {
	Magic     [4]byte
	Operation uint32
	Size      uint64
	_         [48]byte
}

// forgetfulPeer answers one connection as the real peer would, but changes the last byte of an upload.
func forgetfulPeer(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	go func() {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		defer conn.Close()
		const upload, download = 2, 3
		var kept []byte
		var request peerRequest
		for binary.Read(conn, binary.LittleEndian, &request) == nil {
			reply := append([]byte("done"), make([]byte, 60)...)
			switch request.Operation {
			case upload:
				kept = make([]byte, request.Size)
				_, _ = io.ReadFull(conn, kept)
				kept[len(kept)-1]++
			case download:
				reply = kept
			}
			_, _ = conn.Write(reply)
		}
	}()
	return listener.Addr().String()
}

func TestProbeFailuresNameTheCause(t *testing.T) {
	t.Parallel()
	for want, args := range map[string][]string{
		"16 bytes came back changed": {"--peer", forgetfulPeer(t), "tcp copy 1 16"},
		"19 bytes came back changed": {"--peer", forgetfulPeer(t), "tcp copy 1 19"},
		"no command is called":       {"sprint"},
		"wrong number of words":      {"copy 1"},
		`not "-1"`:                   {"call -1"},
		"needs CUDA":                 {"tcp step 1"},
		"must come first":            {"tcp call 1", "tcp start"},
		"value is missing":           {"--peer"},
		"want HOST:PORT":             {"--listen", ":0"},
		"libm.so.6 has no cuInit":    {"--library", "libm.so.6", "start"},
	} {
		if r := harness.Exec(t, probe(t, args...)); r.Status != 1 || !strings.Contains(r.Stderr, want) {
			t.Errorf("%q: want %q, got %v", args, want, r)
		}
	}
}

func TestPeerRefusesWhatIsPastItsLimits(t *testing.T) {
	t.Parallel()
	addr := startPeer(t)
	const reserve, download = 1, 3
	for _, c := range []struct {
		magic     string
		operation uint32
		size      uint64
		want      string
	}{{"rcb1", reserve, 1 << 20, "done"}, {"rcb1", reserve, 2<<30 + 1, "full"}, {"rcb1", download, 1, ""}, {"rcb1", 9, 0, ""}, {"GET ", 0, 0, ""}} {
		conn, err := net.Dial("tcp", addr)
		if err != nil {
			t.Fatal(err)
		}
		_ = binary.Write(conn, binary.LittleEndian, peerRequest{Magic: [4]byte([]byte(c.magic)), Operation: c.operation, Size: c.size})
		if got, _ := io.ReadAll(io.LimitReader(conn, 4)); string(got) != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
		conn.Close()
	}
}
