package hello

import (
	"net/netip"
	"testing"
)

func TestPlainConnectionsStayOnLoopback(t *testing.T) {
	for address, local := range map[string]bool{"127.0.0.9": true, "::1": true, "::ffff:127.0.0.1": true, "192.0.2.1": false, "2001:db8::1": false} {
		peer := netip.MustParseAddr(address)
		if (Access{}.AllowsPlain(peer) == nil) != local || (Access{Insecure: true}).AllowsPlain(peer) != nil {
			t.Errorf("%s: %v", address, Access{}.AllowsPlain(peer))
		}
	}
}
