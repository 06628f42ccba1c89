package config

import (
	"errors"
	"slices"
	"strings"
)

// Transport is how a session's calls and data are to travel.
type Transport int

// The transports.
const (
	Auto Transport = iota
	TCP
	RDMA
)

var transportNames = []string{Auto: "auto", TCP: "tcp", RDMA: "rdma"}

func (t Transport) String() string { return transportNames[t] }

// Route describes a session's TCP connection.
type Route struct {
	Encrypted bool
	Loopback  bool // it leads to this machine, or into a tunnel
}

// TriesRDMA is the one place that decides whether a session may leave TCP. RDMA is not encrypted, so only a user who
// names it can move a session that is, or may be.
func (t Transport) TriesRDMA(r Route) bool {
	return t == RDMA || t == Auto && !r.Encrypted && !r.Loopback
}

func (t *Transport) read(name string) error {
	i := slices.Index(transportNames, strings.ToLower(name))
	if i < 0 {
		return errors.New("want auto, tcp or rdma")
	}
	*t = Transport(i)
	return nil
}

func (t *Transport) readProtocol(name string) error {
	known, ok := map[string]Transport{"TCP": TCP, "IB": RDMA}[strings.ToUpper(name)]
	if !ok {
		return errors.New("want TCP or IB")
	}
	*t = known
	return nil
}
