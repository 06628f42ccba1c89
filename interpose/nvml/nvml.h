// libnvidia-ml.so.1: NVML's queries, answered for the program's share. docs/operating.md lists them.
//
// Launchers count devices with NVML and then fork, which a process with a Go runtime cannot survive. So this library is
// plain C, and a helper process (client/nvml) talks to the servers.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "../say.h"

#define EXPORT __attribute__((visibility("default")))
#define ALIAS(name, function) EXPORT __typeof__(function) name __attribute__((alias(#function)))

typedef enum {
	OK = 0,
	UNINITIALIZED = 1,
	INVALID_ARGUMENT = 2,
	NOT_SUPPORTED = 3,
	NOT_FOUND = 6,
	INSUFFICIENT_SIZE = 7,
	DRIVER_NOT_LOADED = 9,
	GPU_IS_LOST = 15,
	VERSION_MISMATCH = 25,
} status;

// A handle is the device's index plus one.
typedef uintptr_t handle;

// The numbers on a device's line, in the helper's order.
enum figure {
	MEMORY_TOTAL,
	MEMORY_USED,
	BUSY,
	MEMORY_BUSY,
	MAJOR,
	MINOR,
	PCI_DOMAIN,
	PCI_BUS,
	PCI_DEVICE,
	PCI_ID,
	PCI_SUBSYSTEM,
	TEMPERATURE,
	FAN,
	POWER,
	POWER_LIMIT,
	GRAPHICS_CLOCK,
	SM_CLOCK,
	MEMORY_CLOCK,
	FIGURES,
};

enum { UNKNOWN = -1 };

struct process {
	unsigned pid;
	unsigned long long memory;
	int busy; // percent, or UNKNOWN
	const char *name;
};

struct device {
	long long figures[FIGURES]; // or UNKNOWN
	const char *uuid, *name;
	struct process *processes;
	unsigned process_count;
};

struct view {
	int cuda_version;
	const char *driver_version;
	struct device *devices;
	unsigned device_count;
	struct process *processes; // of all the devices
	unsigned process_count;
	char *text; // that the strings point into
};

// How old a view may be, in milliseconds. A program that has just allocated must see that.
enum age { LIVE = 0, RECENT = 100, ANY = -1 };

// view.c. Opening takes the library's lock, even if it fails, and close_view releases it.
extern struct view view;
status open_view(enum age age);
status open_device(handle h, enum age age, const struct device **device);
status close_view(status result);

// helper.c. ask_helper returns the helper's answer for the caller to free, or NULL and why.
char *ask_helper(const char **problem);
void dismiss_helper(void);
