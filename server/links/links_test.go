package links

import (
	"errors"
	"testing"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"github.com/NVIDIA/go-nvml/pkg/nvml/mock"
)

// Far ends of NVLinks, other than a card's number.
const (
	nvswitch = 100 + iota
	inactive
)

// machine has PCIe switches of two cards and NUMA nodes of four. Each card has a list of the far ends of its NVLinks.
func machine(version nvml.NvlinkVersion, ends ...[]int) (devices []nvml.Device) {
	number := map[nvml.Device]int{}
	for i, far := range ends {
		d := &mock.Device{
			GetPciInfoFunc:               func() (nvml.PciInfo, nvml.Return) { return nvml.PciInfo{Domain: uint32(i)}, nvml.SUCCESS },
			GetMaxPcieLinkGenerationFunc: func() (int, nvml.Return) { return 4, nvml.SUCCESS },
			GetMaxPcieLinkWidthFunc:      func() (int, nvml.Return) { return 16, nvml.SUCCESS },
			GetNvLinkVersionFunc:         func(int) (uint32, nvml.Return) { return uint32(version), nvml.SUCCESS },
			GetNvLinkStateFunc: func(link int) (nvml.EnableState, nvml.Return) {
				switch {
				case len(far) == 0:
					return 0, nvml.ERROR_NOT_SUPPORTED
				case link >= len(far):
					return 0, nvml.ERROR_INVALID_ARGUMENT
				case far[link] == inactive:
					return nvml.FEATURE_DISABLED, nvml.SUCCESS
				}
				return nvml.FEATURE_ENABLED, nvml.SUCCESS
			},
			GetNvLinkRemoteDeviceTypeFunc: func(link int) (nvml.IntNvLinkDeviceType, nvml.Return) {
				if far[link] == nvswitch {
					return nvml.NVLINK_DEVICE_TYPE_SWITCH, nvml.SUCCESS
				}
				return nvml.NVLINK_DEVICE_TYPE_GPU, nvml.SUCCESS
			},
			GetNvLinkRemotePciInfoFunc: func(link int) (nvml.PciInfo, nvml.Return) {
				return nvml.PciInfo{Domain: uint32(far[link])}, nvml.SUCCESS
			},
			GetTopologyCommonAncestorFunc: func(other nvml.Device) (nvml.GpuTopologyLevel, nvml.Return) {
				switch j := number[other]; {
				case i/2 == j/2:
					return nvml.TOPOLOGY_SINGLE, nvml.SUCCESS
				case i/4 == j/4:
					return nvml.TOPOLOGY_NODE, nvml.SUCCESS
				}
				return nvml.TOPOLOGY_SYSTEM, nvml.SUCCESS
			},
		}
		number[d], devices = i, append(devices, d)
	}
	return devices
}

func expect(t *testing.T, devices []nvml.Device, wantErr error, want map[[2]int]string) {
	t.Helper()
	links, err := Read(devices)
	if !errors.Is(err, wantErr) || links.Check() != nil {
		t.Fatal(err, links.Check())
	}
	for pair, text := range want {
		if got := links.Between(pair[0], pair[1]).String(); got != text {
			t.Errorf("%v: got %s, want %s", pair, got, text)
		}
	}
}

func TestBridgesAndPCIe(t *testing.T) {
	devices := machine(nvml.NVLINK_VERSION_2_0, []int{2, inactive, 2, 4}, nil, []int{0, 0, 77}, nil, []int{0})
	devices[3].(*mock.Device).GetMaxPcieLinkWidthFunc = func() (int, nvml.Return) { return 4, nvml.SUCCESS }
	expect(t, devices, nil, map[[2]int]string{
		{0, 2}: "NVLink, 50 GB/s", {0, 4}: "NVLink, 25 GB/s", {0, 1}: "PCIe switch, 25.2 GB/s", {1, 2}: "NUMA node, 15.75 GB/s",
		{2, 3}: "PCIe switch, 6.3 GB/s", {2, 4}: "between NUMA nodes, 9.45 GB/s"})
}

func TestNVSwitch(t *testing.T) {
	whole := []int{nvswitch, nvswitch, nvswitch}
	expect(t, machine(nvml.NVLINK_VERSION_5_0, whole, whole, []int{nvswitch, inactive, nvswitch}, nil), nil, map[[2]int]string{
		{0, 1}: "NVLink, 150 GB/s", {1, 2}: "NVLink, 100 GB/s", {2, 3}: "PCIe switch, 25.2 GB/s"})
}

func TestUnreadableCardsLeaveTheRestKnown(t *testing.T) {
	devices := machine(nvml.NVLINK_VERSION_1_0, []int{1}, []int{0}, nil, nil)
	devices[2] = nil
	devices[3].(*mock.Device).GetTopologyCommonAncestorFunc = func(nvml.Device) (nvml.GpuTopologyLevel, nvml.Return) {
		return 0, nvml.ERROR_GPU_IS_LOST
	}
	expect(t, devices, nvml.ERROR_GPU_IS_LOST, map[[2]int]string{
		{0, 1}: "NVLink, 20 GB/s", {2, 3}: "between NUMA nodes, 4.725 GB/s", {0, 3}: "between NUMA nodes, 9.45 GB/s"})
}
