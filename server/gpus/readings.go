package gpus

import (
	"sync"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"google.golang.org/protobuf/proto"

	"rcuda/proto/control"
)

// sensorAge spares NVML, some of whose queries take milliseconds, however often clients ask.
const sensorAge = 500 * time.Millisecond

// watched is a card that NVML reports.
type watched struct {
	nvml.Device

	mu      sync.Mutex
	taken   time.Time
	sensors *control.Readings
}

// fill adds to card what NVML knows of it.
func (w *watched) fill(card *control.Card) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if time.Since(w.taken) > sensorAge {
		w.sensors, w.taken = w.readSensors(), time.Now()
	}
	card.Nvml = proto.CloneOf(w.sensors)
	if memory, status := w.GetMemoryInfo(); status == nvml.SUCCESS {
		card.MemoryBytes, card.Nvml.MemoryUsedBytes = memory.Total, &memory.Used
	}
}

func (w *watched) readSensors() *control.Readings {
	rates, ratesStatus := w.GetUtilizationRates()
	pci, pciStatus := w.GetPciInfo()
	return &control.Readings{
		UtilizationPercent:       known(rates.Gpu, ratesStatus),
		MemoryUtilizationPercent: known(rates.Memory, ratesStatus),
		TemperatureCelsius:       known(w.GetTemperature(nvml.TEMPERATURE_GPU)),
		FanPercent:               known(w.GetFanSpeed()),
		PowerMilliwatts:          known(w.GetPowerUsage()),
		PowerLimitMilliwatts:     known(w.GetEnforcedPowerLimit()),
		GraphicsClockMhz:         known(w.GetClockInfo(nvml.CLOCK_GRAPHICS)),
		SmClockMhz:               known(w.GetClockInfo(nvml.CLOCK_SM)),
		MemoryClockMhz:           known(w.GetClockInfo(nvml.CLOCK_MEM)),
		PciDeviceId:              known(pci.PciDeviceId, pciStatus),
		PciSubsystemId:           known(pci.PciSubSystemId, pciStatus),
	}
}

func known(value uint32, status nvml.Return) *uint32 {
	if status != nvml.SUCCESS {
		return nil
	}
	return &value
}
