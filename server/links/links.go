// Package links asks NVML how a server's cards are linked to each other.
package links

import (
	"errors"
	"fmt"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"rcuda/proto/topology"
)

var kinds = map[nvml.GpuTopologyLevel]topology.Kind{
	nvml.TOPOLOGY_INTERNAL:   topology.Switch, // two GPUs on one board
	nvml.TOPOLOGY_SINGLE:     topology.Switch,
	nvml.TOPOLOGY_MULTIPLE:   topology.Switches,
	nvml.TOPOLOGY_HOSTBRIDGE: topology.HostBridge,
	nvml.TOPOLOGY_NODE:       topology.NUMA,
}

// laneRates are the bytes a second of one PCIe lane, from the first generation on.
var laneRates = []int64{250e6, 500e6, 984_375e3, 1_968_750e3, 3_937_500e3, 7_562_500e3}

type address struct{ domain, bus, device uint32 }

// card has rates in bytes a second.
type card struct {
	address  *address
	slot     int64
	toSwitch int64
	toPeer   map[address]int64
}

// Read describes devices, in their order. A nil device is one that NVML does not know. The links are usable even beside an
// error, which says what could not be read: they assume the worst of that.
func Read(devices []nvml.Device) (topology.Links, error) {
	links := topology.Unknown(len(devices))
	cards := make([]card, len(devices))
	failures := make([]error, len(devices))
	for a, device := range devices {
		if device == nil {
			continue
		}
		ok := func(status nvml.Return) bool {
			switch status {
			case nvml.SUCCESS, nvml.ERROR_NOT_SUPPORTED, nvml.ERROR_INVALID_ARGUMENT: // the last, for a link that it lacks
			default:
				failures[a] = fmt.Errorf("NVML cannot read the links of GPU %d: %w", a, status)
			}
			return status == nvml.SUCCESS
		}
		cards[a] = readCard(device, ok)
		for b, other := range devices[:a] {
			if other == nil {
				continue
			}
			if rate := max(min(cards[a].toSwitch, cards[b].toSwitch), cards[a].rateTo(cards[b])); rate > 0 {
				links[a][b] = topology.Link{Kind: topology.NVLink, Bandwidth: rate}
				continue
			}
			kind := topology.System
			if level, status := device.GetTopologyCommonAncestor(other); ok(status) {
				kind = max(kind, kinds[level])
			}
			links[a][b] = topology.OverPCIe(kind, min(cards[a].slot, cards[b].slot))
		}
	}
	return links, errors.Join(failures...)
}

func (c card) rateTo(peer card) int64 {
	if peer.address == nil {
		return 0
	}
	return c.toPeer[*peer.address]
}

func readCard(device nvml.Device, ok func(nvml.Return) bool) card {
	c := card{slot: topology.DefaultPCIe, toPeer: map[address]int64{}}
	if pci, status := device.GetPciInfo(); ok(status) {
		c.address = &address{pci.Domain, pci.Bus, pci.Device}
	}
	// The greatest generation and width, since an idle card lowers the current ones.
	if generation, status := device.GetMaxPcieLinkGeneration(); ok(status) && generation > 0 {
		if width, status := device.GetMaxPcieLinkWidth(); ok(status) && width > 0 {
			c.slot = laneRates[min(generation, len(laneRates))-1] * int64(width)
		}
	}
	for link := range nvml.NVLINK_MAX_LINKS {
		if state, status := device.GetNvLinkState(link); !ok(status) || state != nvml.FEATURE_ENABLED {
			continue
		}
		rate := int64(topology.NVLinkRate)
		if version, status := device.GetNvLinkVersion(link); ok(status) {
			rate = nvlinkRate(nvml.NvlinkVersion(version))
		}
		if far, status := device.GetNvLinkRemoteDeviceType(link); ok(status) && far == nvml.NVLINK_DEVICE_TYPE_SWITCH {
			c.toSwitch += rate
		} else if pci, status := device.GetNvLinkRemotePciInfo(link); ok(status) {
			c.toPeer[address{pci.Domain, pci.Bus, pci.Device}] += rate
		}
	}
	return c
}

func nvlinkRate(version nvml.NvlinkVersion) int64 {
	switch {
	case version == nvml.NVLINK_VERSION_1_0:
		return 20e9
	case version >= nvml.NVLINK_VERSION_5_0:
		return 2 * topology.NVLinkRate
	}
	return topology.NVLinkRate
}
