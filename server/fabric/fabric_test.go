package fabric

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/Mellanox/rdmamap"
)

func TestParse(t *testing.T) {
	for text, want := range map[string]Setting{"on": {}, "OFF": {Off: true}, "::ffff:192.0.2.1": {Address: netip.MustParseAddr("192.0.2.1")}} {
		if got, err := Parse(text); err != nil || got != want {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "ib0", "0.0.0.0", "fe80::1", "192.0.2.1:80"} {
		if _, err := Parse(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

func TestPortBehindAnInterface(t *testing.T) {
	root, before := t.TempDir(), rdmamap.RdmaClassDir
	rdmamap.RdmaClassDir = t.TempDir()
	defer func() { rdmamap.RdmaClassDir = before }()
	for path, text := range map[string]string{
		"mlx4_0/ports/1/state": "1: DOWN", "mlx4_0/ports/1/gids/0": "fe80:0000:0000:0000:0002:c903:0000:0a01",
		"mlx4_0/ports/2/state": "4: ACTIVE", "mlx4_0/ports/2/gids/0": "fe80:0000:0000:0000:0002:c903:0000:0a02",
		"mlx5_0/ports/1/state": "4: ACTIVE", "mlx5_0/ports/1/gid_attrs/ndevs/0": "fast0", "mlx5_0/ports/1/gid_attrs/ndevs/4": "fast0.100",
	} {
		device, _, _ := strings.Cut(path, "/")
		_ = os.Symlink(filepath.Join(root, device), filepath.Join(rdmamap.RdmaClassDir, device)) // the first of its files makes it
		path = filepath.Join(root, path)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text+"\n"), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	ipoib := func(last byte) net.Interface {
		return net.Interface{Name: "fake-ib", HardwareAddr: append(make([]byte, 12), 0, 2, 0xc9, 3, 0, 0, 0xa, last)}
	}
	for want, i := range map[string]net.Interface{
		"mlx4_0 port 2": ipoib(2),
		"mlx5_0 port 1": {Name: "fast0.100"},
		"the RDMA port behind 192.0.2.1 is down: mlx4_0 port 1 is DOWN":              ipoib(1),
		"no RDMA port is behind 192.0.2.1 (slow0); give rcuda-server --rdma ADDRESS": {Name: "slow0"},
	} {
		port, err := locate(netip.MustParseAddr("192.0.2.1"), i)
		if got := port.String(); err != nil && fmt.Sprint(err) != want || err == nil && got != want {
			t.Errorf("got %v, %v; want %s", port, err, want)
		}
	}
}
