package driver

import (
	"crypto/sha256"
	"fmt"
	"strconv"
	"strings"

	"rcuda/proto/abi"
	"rcuda/proto/abi/cu"
)

type device struct {
	*profile
	ordinal     cu.CUdevice
	uuid        cu.CUuuid
	attributes  [cu.CU_DEVICE_ATTRIBUTE_MAX]int32
	total, used uint64

	primary *context // destroyed while it is not active
	retains int

	pool, defaultPool *pool
	graphPool         pool
}

func cardUUID(number int, seed string) (uuid cu.CUuuid) {
	id := sha256.Sum256(fmt.Append(nil, number, " ", seed))
	copy(uuid.Bytes[:], id[:])
	return uuid
}

// newDevice makes the card of that number in the machine.
func (d *Driver) newDevice(ordinal, number int, card *profile, memory uint64, seed string) *device {
	dev := &device{profile: card, ordinal: cu.CUdevice(ordinal), attributes: commonAttributes, total: memory}
	machine := sha256.Sum256([]byte(seed))
	dev.uuid = cardUUID(number, seed)
	for attribute, value := range map[cu.CUdevice_attribute]int{
		cu.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:             card.arch / 10,
		cu.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:             card.arch % 10,
		cu.CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR:       card.threads,
		cu.CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR:        card.blocks,
		cu.CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: card.shared(),
		cu.CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:    card.sharedOptIn(),
		cu.CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK:     card.sharedReserved,
		cu.CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID:                        int(machine[0])<<8 | int(machine[1]),
		cu.CU_DEVICE_ATTRIBUTE_PCI_BUS_ID:                           number + 1,
		cu.CU_DEVICE_ATTRIBUTE_MULTI_GPU_BOARD_GROUP_ID:             number,
	} {
		dev.attributes[attribute] = int32(value)
	}
	dev.primary = &context{d: d, dev: dev, destroyed: true}
	dev.primary.handle = register[cu.CUcontext](d, dev.primary)
	dev.defaultPool, dev.graphPool = d.newPool(dev), pool{dev: dev, limit: memory}
	dev.pool = dev.defaultPool
	return dev
}

func (d *Driver) device(ordinal cu.CUdevice) *device {
	require(ordinal >= 0 && int(ordinal) < len(d.devices), cu.CUDA_ERROR_INVALID_DEVICE)
	return d.devices[ordinal]
}

// chargeFor takes bytes from the device's free memory if there are enough and allocate succeeds.
func (dev *device) chargeFor(bytes uint64, allocate func()) {
	require(bytes <= dev.total-dev.used, cu.CUDA_ERROR_OUT_OF_MEMORY)
	allocate()
	dev.used += bytes
}

func (dev *device) pci() (domain, bus int32) {
	return dev.attributes[cu.CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID], dev.attributes[cu.CU_DEVICE_ATTRIBUTE_PCI_BUS_ID]
}

func putText(buffer *byte, size int32, text string) {
	valid(buffer != nil && size > 0)
	abi.PutText(abi.Slice(buffer, size), text)
}

func (t *Thread) CuDeviceGetCount(count *int32) cu.CUresult {
	return t.call(func() { put(count, int32(len(t.d.devices))) })
}

func (t *Thread) CuDeviceGet(dev *cu.CUdevice, ordinal int32) cu.CUresult {
	return t.call(func() { put(dev, t.d.device(cu.CUdevice(ordinal)).ordinal) })
}

func (t *Thread) CuDeviceGetName(name *byte, size int32, dev cu.CUdevice) cu.CUresult {
	return t.call(func() { putText(name, size, "rcuda software GPU ("+t.d.device(dev).name()+")") })
}

func (t *Thread) CuDeviceGetUuid_v2(uuid *cu.CUuuid, dev cu.CUdevice) cu.CUresult {
	return t.call(func() { put(uuid, t.d.device(dev).uuid) })
}

func (t *Thread) CuDeviceTotalMem_v2(bytes *uint64, dev cu.CUdevice) cu.CUresult {
	return t.call(func() { put(bytes, t.d.device(dev).total) })
}

func (t *Thread) CuDeviceGetAttribute(value *int32, attribute cu.CUdevice_attribute, dev cu.CUdevice) cu.CUresult {
	return t.call(func() {
		card := t.d.device(dev)
		valid(attribute > 0 && attribute < cu.CU_DEVICE_ATTRIBUTE_MAX)
		put(value, card.attributes[attribute])
	})
}

func (t *Thread) CuDeviceComputeCapability(major, minor *int32, dev cu.CUdevice) cu.CUresult {
	return t.call(func() {
		arch := int32(t.d.device(dev).arch)
		put(major, arch/10)
		put(minor, arch%10)
	})
}

func (t *Thread) CuDeviceGetPCIBusId(id *byte, size int32, dev cu.CUdevice) cu.CUresult {
	return t.call(func() {
		domain, bus := t.d.device(dev).pci()
		putText(id, size, fmt.Sprintf("%04X:%02X:00.0", domain, bus))
	})
}

// CuDeviceGetByPCIBusId takes domain:bus:device.function, from which the domain or the function may be left out.
func (t *Thread) CuDeviceGetByPCIBusId(out *cu.CUdevice, id *byte) cu.CUresult {
	return t.call(func() {
		var parts []int32
		for _, text := range strings.FieldsFunc(abi.String(id), func(r rune) bool { return r == ':' || r == '.' }) {
			n, err := strconv.ParseInt(strings.TrimSpace(text), 16, 32)
			valid(err == nil)
			parts = append(parts, int32(n))
		}
		valid(len(parts) == 3 || len(parts) == 4)
		for _, dev := range t.d.devices {
			domain, bus := dev.pci()
			want := [4]int32{domain, bus}
			if strings.Count(abi.String(id), ":") == 1 {
				want = [4]int32{bus}
			}
			if want == [4]int32(append(parts, 0)) {
				put(out, dev.ordinal)
				return
			}
		}
		fail(cu.CUDA_ERROR_INVALID_DEVICE)
	})
}

func (t *Thread) CuDeviceGetExecAffinitySupport(out *int32, kind cu.CUexecAffinityType, dev cu.CUdevice) cu.CUresult {
	return t.call(func() {
		t.d.device(dev)
		valid(kind < cu.CU_EXEC_AFFINITY_TYPE_MAX)
		put(out, 0)
	})
}

func (t *Thread) CuDeviceCanAccessPeer(can *int32, dev, peer cu.CUdevice) cu.CUresult {
	return t.call(func() { put(can, flag[int32](t.d.device(dev) != t.d.device(peer))) })
}

func (t *Thread) CuDeviceGetP2PAttribute(value *int32, attribute cu.CUdevice_P2PAttribute, src, dst cu.CUdevice) cu.CUresult {
	return t.call(func() {
		require(t.d.device(src) != t.d.device(dst), cu.CUDA_ERROR_INVALID_DEVICE)
		switch attribute {
		case cu.CU_DEVICE_P2P_ATTRIBUTE_ACCESS_SUPPORTED, cu.CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED,
			cu.CU_DEVICE_P2P_ATTRIBUTE_CUDA_ARRAY_ACCESS_SUPPORTED:
			put(value, 1)
		case cu.CU_DEVICE_P2P_ATTRIBUTE_PERFORMANCE_RANK, cu.CU_DEVICE_P2P_ATTRIBUTE_ONLY_PARTIAL_NATIVE_ATOMIC_SUPPORTED:
			put(value, 0)
		default:
			valid(false)
		}
	})
}
