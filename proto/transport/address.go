package transport

import (
	"net/netip"

	"golang.org/x/sys/unix"
)

// Addresses returns those of a TCP connection's two ends. They are not valid for any other Conn.
func Addresses(c Conn) (local, peer netip.Addr) {
	near, far := Ends(c)
	return near.Addr(), far.Addr()
}

// Ends is Addresses with the ports.
func Ends(c Conn) (local, peer netip.AddrPort) {
	return endOf(unix.Getsockname(Descriptor(c))), endOf(unix.Getpeername(Descriptor(c)))
}

func endOf(address unix.Sockaddr, _ error) netip.AddrPort {
	switch a := address.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(a.Addr), uint16(a.Port))
	case *unix.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(a.Addr).Unmap(), uint16(a.Port))
	}
	return netip.AddrPort{}
}
