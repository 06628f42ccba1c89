// Queries of the system and its devices.

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "nvml.h"

#define VERSION(type, number) (sizeof(type) | (number) << 24)

struct memory {
	unsigned long long total, free, used;
};

struct memory_v2 {
	unsigned version;
	unsigned long long total, reserved, free, used;
};

struct pci {
	char short_id[16];
	unsigned domain, bus, device, id, subsystem;
	char long_id[32]; // before version 3, only its first 16 bytes exist, and are reserved
};

struct temperature {
	unsigned version, sensor;
	int celsius;
};

static status give(unsigned *to, long long value)
{
	if (!to)
		return INVALID_ARGUMENT;
	if (value == UNKNOWN)
		return NOT_SUPPORTED;
	*to = value;
	return OK;
}

static status give_text(char *to, unsigned size, const char *text)
{
	if (!to)
		return INVALID_ARGUMENT;
	if (strlen(text) >= size)
		return INSUFFICIENT_SIZE;
	strcpy(to, text);
	return OK;
}

EXPORT status nvmlSystemGetDriverVersion(char *text, unsigned size)
{
	return close_view(open_view(ANY) ?: give_text(text, size, view.driver_version));
}

// NVML's version is CUDA's major version, and then the driver's.
EXPORT status nvmlSystemGetNVMLVersion(char *text, unsigned size)
{
	char version[80];
	status result = open_view(ANY);
	if (result == OK)
		snprintf(version, sizeof version, "%d.%s", view.cuda_version / 1000, view.driver_version);
	return close_view(result ?: give_text(text, size, version));
}

EXPORT status nvmlSystemGetCudaDriverVersion_v2(unsigned *version) { return close_view(open_view(ANY) ?: give(version, view.cuda_version)); }
ALIAS(nvmlSystemGetCudaDriverVersion, nvmlSystemGetCudaDriverVersion_v2);

EXPORT status nvmlDeviceGetCount_v2(unsigned *count) { return close_view(open_view(ANY) ?: give(count, view.device_count)); }
ALIAS(nvmlDeviceGetCount, nvmlDeviceGetCount_v2);

EXPORT status nvmlDeviceGetHandleByIndex_v2(unsigned index, handle *h)
{
	status result = open_view(ANY) ?: h && index < view.device_count ? OK : INVALID_ARGUMENT;
	if (result == OK)
		*h = index + 1;
	return close_view(result);
}
ALIAS(nvmlDeviceGetHandleByIndex, nvmlDeviceGetHandleByIndex_v2);

// The view must be live, since a share may have been booked since the last, on another card than was foreseen.
static status find(bool (*matches)(const struct device *, const void *), const void *key, handle *h)
{
	status result = open_view(LIVE) ?: key && h ? NOT_FOUND : INVALID_ARGUMENT;
	for (unsigned i = 0; result == NOT_FOUND && i < view.device_count; i++)
		if (matches(&view.devices[i], key)) {
			*h = i + 1;
			result = OK;
		}
	return close_view(result);
}

static bool has_uuid(const struct device *d, const void *uuid) { return strcasecmp(d->uuid, uuid) == 0; }

EXPORT status nvmlDeviceGetHandleByUUID(const char *uuid, handle *h) { return find(has_uuid, uuid, h); }

static bool has_address(const struct device *d, const void *key)
{
	const unsigned *address = key;
	return d->figures[PCI_DOMAIN] == address[0] && d->figures[PCI_BUS] == address[1] && d->figures[PCI_DEVICE] == address[2];
}

EXPORT status nvmlDeviceGetHandleByPciBusId_v2(const char *id, handle *h)
{
	unsigned address[3];
	int parts = id ? sscanf(id, "%x:%x:%x", &address[0], &address[1], &address[2]) : 0;
	if (parts == 2) { // it has no domain
		address[2] = address[1];
		address[1] = address[0];
		address[0] = 0;
	}
	return find(has_address, parts >= 2 ? address : NULL, h);
}
ALIAS(nvmlDeviceGetHandleByPciBusId, nvmlDeviceGetHandleByPciBusId_v2);

EXPORT status nvmlDeviceGetIndex(handle h, unsigned *index)
{
	const struct device *d;
	return close_view(open_device(h, ANY, &d) ?: give(index, h - 1));
}

EXPORT status nvmlDeviceGetName(handle h, char *text, unsigned size)
{
	const struct device *d;
	return close_view(open_device(h, RECENT, &d) ?: give_text(text, size, d->name));
}

EXPORT status nvmlDeviceGetUUID(handle h, char *text, unsigned size)
{
	const struct device *d;
	return close_view(open_device(h, LIVE, &d) ?: give_text(text, size, d->uuid));
}

// read_figures copies a device's figures, for a query whose arguments are valid or not.
static status read_figures(handle h, enum age age, bool valid, long long figures[FIGURES])
{
	const struct device *d;
	status result = open_device(h, age, &d) ?: valid ? OK : INVALID_ARGUMENT;
	if (result == OK)
		memcpy(figures, d->figures, sizeof d->figures);
	return close_view(result);
}

static status read_figure(handle h, bool valid, enum figure which, unsigned *value)
{
	long long f[FIGURES] = {0};
	return read_figures(h, RECENT, valid, f) ?: give(value, f[which]);
}

static status pci_info(handle h, struct pci *pci, bool long_id)
{
	long long f[FIGURES] = {0};
	status result = read_figures(h, LIVE, pci, f) ?: f[PCI_BUS] == UNKNOWN ? NOT_SUPPORTED : OK;
	if (result != OK)
		return result;
	pci->domain = f[PCI_DOMAIN];
	pci->bus = f[PCI_BUS];
	pci->device = f[PCI_DEVICE];
	pci->id = f[PCI_ID];
	pci->subsystem = f[PCI_SUBSYSTEM];
	snprintf(pci->short_id, sizeof pci->short_id, "%04X:%02X:%02X.0", pci->domain & 0xffff, pci->bus & 0xff, pci->device & 0xff);
	if (long_id)
		snprintf(pci->long_id, sizeof pci->long_id, "%08X:%02X:%02X.0", pci->domain, pci->bus, pci->device);
	return OK;
}

EXPORT status nvmlDeviceGetPciInfo_v3(handle h, struct pci *pci) { return pci_info(h, pci, true); }
EXPORT status nvmlDeviceGetPciInfo_v2(handle h, struct pci *pci) { return pci_info(h, pci, false); }
ALIAS(nvmlDeviceGetPciInfo, nvmlDeviceGetPciInfo_v2);

EXPORT status nvmlDeviceGetCudaComputeCapability(handle h, unsigned *major, unsigned *minor)
{
	long long f[FIGURES] = {0};
	return read_figures(h, RECENT, major && minor, f) ?: give(major, f[MAJOR]) ?: give(minor, f[MINOR]);
}

EXPORT status nvmlDeviceGetMemoryInfo(handle h, struct memory *memory)
{
	long long f[FIGURES] = {0};
	status result = read_figures(h, LIVE, memory, f);
	if (result == OK)
		*memory = (struct memory){f[MEMORY_TOTAL], f[MEMORY_TOTAL] - f[MEMORY_USED], f[MEMORY_USED]};
	return result;
}

// What the driver keeps for itself is outside every share, so nothing is reserved.
EXPORT status nvmlDeviceGetMemoryInfo_v2(handle h, struct memory_v2 *memory)
{
	struct memory m;
	status result = nvmlDeviceGetMemoryInfo(h, memory ? &m : NULL) ?: memory->version == VERSION(*memory, 2) ? OK : VERSION_MISMATCH;
	if (result == OK)
		*memory = (struct memory_v2){memory->version, m.total, 0, m.free, m.used};
	return result;
}

EXPORT status nvmlDeviceGetUtilizationRates(handle h, unsigned rates[2])
{
	long long f[FIGURES] = {0};
	return read_figures(h, RECENT, rates, f) ?: give(&rates[0], f[BUSY]) ?: give(&rates[1], f[MEMORY_BUSY]);
}

EXPORT status nvmlDeviceGetTemperature(handle h, unsigned sensor, unsigned *celsius) { return read_figure(h, sensor == 0, TEMPERATURE, celsius); }
EXPORT status nvmlDeviceGetFanSpeed(handle h, unsigned *percent) { return read_figure(h, true, FAN, percent); }
EXPORT status nvmlDeviceGetPowerUsage(handle h, unsigned *milliwatts) { return read_figure(h, true, POWER, milliwatts); }
EXPORT status nvmlDeviceGetEnforcedPowerLimit(handle h, unsigned *milliwatts) { return read_figure(h, true, POWER_LIMIT, milliwatts); }

EXPORT status nvmlDeviceGetTemperatureV(handle h, struct temperature *t)
{
	if (t && t->version != VERSION(*t, 1))
		return VERSION_MISMATCH;
	return read_figure(h, t && t->sensor == 0, TEMPERATURE, t ? (unsigned *)&t->celsius : NULL);
}

// A share has no video engines, so it answers for them as a card without any does.
EXPORT status nvmlDeviceGetEncoderUtilization(handle h, unsigned *percent, unsigned *period)
{
	long long f[FIGURES] = {0};
	return read_figures(h, ANY, percent && period, f) ?: NOT_SUPPORTED;
}
ALIAS(nvmlDeviceGetDecoderUtilization, nvmlDeviceGetEncoderUtilization);

EXPORT status nvmlDeviceGetClockInfo(handle h, unsigned clock, unsigned *megahertz)
{
	enum { VIDEO = 3 };
	long long f[FIGURES] = {0};
	return read_figures(h, RECENT, clock <= VIDEO, f) ?: give(megahertz, clock == VIDEO ? UNKNOWN : f[GRAPHICS_CLOCK + clock]);
}
