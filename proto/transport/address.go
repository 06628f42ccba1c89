package transport

import (
	"net/netip"

	"golang.org/x/sys/unix"
)

// Addresses returns those of a TCP connection's two ends. They are not valid for any other Conn.
func Addresses(c Conn) (local, peer netip.Addr) {
	return ipOf(unix.Getsockname(Descriptor(c))), ipOf(unix.Getpeername(Descriptor(c)))
}

func ipOf(address unix.Sockaddr, _ error) netip.Addr {
	switch a := address.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrFrom4(a.Addr)
	case *unix.SockaddrInet6:
		return netip.AddrFrom16(a.Addr).Unmap()
	}
	return netip.Addr{}
}
