// Package fabric decides at which address a worker offers RDMA, and finds the device and port behind it.
package fabric

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/Mellanox/rdmamap"

	"rcuda/proto/transport"
	"rcuda/proto/verbs"
)

// Setting is the value of rcuda-server's --rdma: on, off, or an address of this machine.
type Setting struct {
	Off     bool
	Address netip.Addr // if not valid, the one at which each session arrives
}

// Parse reads a Setting.
func Parse(text string) (Setting, error) {
	switch text = strings.ToLower(strings.TrimSpace(text)); text {
	case "on", "off":
		return Setting{Off: text == "off"}, nil
	}
	address, err := netip.ParseAddr(text)
	if err != nil || address.IsUnspecified() || address.IsLinkLocalUnicast() && address.Is6() {
		return Setting{}, errors.New("want on, off or the routable IP address of an RDMA interface")
	}
	return Setting{Address: address.Unmap()}, nil
}

// Listener returns the function that listens for a session which arrived at an address, or nil if RDMA is off.
func (s Setting) Listener() func(arrivedAt netip.Addr) (*transport.RDMAListener, error) {
	if s.Off {
		return nil
	}
	return func(arrivedAt netip.Addr) (*transport.RDMAListener, error) {
		if err := verbs.Available(); err != nil {
			return nil, err
		}
		address := cmp.Or(s.Address, arrivedAt)
		listener, err := transport.ListenRDMA(address)
		if err != nil {
			// Locate reads hundreds of files for each port, so a session that works does not pay for it.
			_, why := Locate(address)
			err = cmp.Or(why, err)
		}
		return listener, err
	}
}

// Port is a port of an RDMA device.
type Port struct{ Device, Number string }

func (p Port) String() string { return p.Device + " port " + p.Number }

func (p Port) path() string {
	return filepath.Join(rdmamap.RdmaClassDir, p.Device, rdmamap.RdmaPortsdir, p.Number)
}

func readLine(path string) string {
	text, _ := os.ReadFile(path) // entries that are not in use cannot be read
	return strings.TrimSpace(string(text))
}

// Locate returns the port behind an address of this machine, if it is up.
func Locate(address netip.Addr) (Port, error) {
	interfaces, err := net.Interfaces()
	if err != nil {
		return Port{}, err
	}
	for _, i := range interfaces {
		addresses, _ := i.Addrs() // it may have gone meanwhile
		if slices.ContainsFunc(addresses, func(a net.Addr) bool { return strings.HasPrefix(a.String(), address.String()+"/") }) {
			return locate(address, i)
		}
	}
	return Port{}, fmt.Errorf("no interface has the address %v", address)
}

func locate(address netip.Addr, i net.Interface) (Port, error) {
	// rdmamap knows an IPoIB interface only by its device's GUID, which a port need not share.
	devices := rdmamap.GetRdmaDeviceList()
	if device, _ := rdmamap.GetRdmaDeviceForNetdevice(i.Name); device != "" {
		devices = []string{device}
	}
	for _, device := range devices {
		for _, number := range rdmamap.GetPorts(device) {
			p := Port{device, number}
			if !p.carries(i) {
				continue
			}
			if _, state, _ := strings.Cut(readLine(p.path()+"/state"), ": "); !strings.HasPrefix(state, "ACTIVE") {
				return p, fmt.Errorf("the RDMA port behind %v is down: %v is %s", address, p, state)
			}
			return p, nil
		}
	}
	return Port{}, fmt.Errorf("no RDMA port is behind %v (%s); give rcuda-server --rdma ADDRESS", address, i.Name)
}

// ipoibAddressBytes is a queue pair's number and then a GID, which ends in the port's GUID.
const ipoibAddressBytes = 20

func (p Port) carries(i net.Interface) bool {
	if len(i.HardwareAddr) == ipoibAddressBytes {
		gid, err := netip.ParseAddr(readLine(p.path() + "/gids/0"))
		return err == nil && gid.Is6() && slices.Equal(gid.AsSlice()[8:], i.HardwareAddr[ipoibAddressBytes-8:])
	}
	entries, _ := filepath.Glob(filepath.Join(p.path(), rdmamap.RdmaGidAttrDir, rdmamap.RdmaGidAttrNdevDir, "*")) // the pattern is well formed
	return slices.ContainsFunc(entries, func(entry string) bool { return readLine(entry) == i.Name })
}
