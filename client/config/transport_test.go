package config

import "testing"

func TestTransportSettings(t *testing.T) {
	for _, c := range []struct {
		ours, theirs string
		want         Transport
	}{
		{"", "", Auto}, {" RDMA\r", "", RDMA}, {"tcp", "", TCP}, {"", "IB", RDMA}, {"", " tcp ", TCP}, {"auto", "IB", Auto}, {"tcp", "nonsense", TCP},
	} {
		got, err := Load(func(name string) string { return map[string]string{EnvTransport: c.ours, EnvProtocol: c.theirs}[name] })
		if err != nil || got.Transport != c.want {
			t.Errorf("%+v: got %v, %v", c, got.Transport, err)
		}
	}
	_, err := Load(func(name string) string { return map[string]string{EnvProtocol: "UDP"}[name] })
	if want := `RCUDAPROTO="UDP": want TCP or IB`; err == nil || err.Error() != want {
		t.Errorf("got %v, want %s", err, want)
	}
}

func TestAutoKeepsEncryptedSessionsOffRDMA(t *testing.T) {
	for _, r := range []Route{{}, {Encrypted: true}, {Loopback: true}, {Encrypted: true, Loopback: true}} {
		if Auto.TriesRDMA(r) != (r == Route{}) || TCP.TriesRDMA(r) || !RDMA.TriesRDMA(r) {
			t.Errorf("%+v: auto %v, tcp %v, rdma %v", r, Auto.TriesRDMA(r), TCP.TriesRDMA(r), RDMA.TriesRDMA(r))
		}
	}
}
