// Queries of the share's processes.

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/time.h>

#include "nvml.h"

// Version 1 ends before the instances.
struct process_info {
	unsigned pid;
	unsigned long long memory;
	unsigned gpu_instance, compute_instance;
};

struct process_sample {
	unsigned pid;
	unsigned long long microseconds;
	unsigned busy, memory_busy, encoder, decoder;
};

// make_room turns *count from the length of list into the length that is needed.
static status make_room(unsigned *count, const void *list, unsigned needed)
{
	if (!count)
		return INVALID_ARGUMENT;
	unsigned room = *count;
	*count = needed;
	return room < needed ? INSUFFICIENT_SIZE : needed && !list ? INVALID_ARGUMENT : OK;
}

static status list_processes(handle h, unsigned *count, char *list, size_t size)
{
	const struct device *d;
	status result = open_device(h, LIVE, &d) ?: make_room(count, list, d->process_count);
	for (unsigned i = 0; result == OK && i < d->process_count; i++)
		memcpy(list + i * size, &(struct process_info){d->processes[i].pid, d->processes[i].memory, UINT_MAX, UINT_MAX}, size);
	return close_view(result);
}

EXPORT status nvmlDeviceGetComputeRunningProcesses(handle h, unsigned *count, void *list)
{
	return list_processes(h, count, list, offsetof(struct process_info, gpu_instance));
}

EXPORT status nvmlDeviceGetComputeRunningProcesses_v3(handle h, unsigned *count, void *list)
{
	return list_processes(h, count, list, sizeof(struct process_info));
}
ALIAS(nvmlDeviceGetComputeRunningProcesses_v2, nvmlDeviceGetComputeRunningProcesses_v3);

// A share's processes have no graphics contexts.
EXPORT status nvmlDeviceGetGraphicsRunningProcesses_v3(handle h, unsigned *count, void *list)
{
	const struct device *d;
	return close_view(open_device(h, ANY, &d) ?: make_room(count, list, 0));
}
ALIAS(nvmlDeviceGetGraphicsRunningProcesses_v2, nvmlDeviceGetGraphicsRunningProcesses_v3);
ALIAS(nvmlDeviceGetGraphicsRunningProcesses, nvmlDeviceGetGraphicsRunningProcesses_v3);

// There is one sample for each busy process, and it is of this moment.
static status list_samples(const struct device *d, struct process_sample *list, unsigned *count, unsigned long long since)
{
	if (!count)
		return INVALID_ARGUMENT;
	if (d->figures[BUSY] == UNKNOWN)
		return NOT_SUPPORTED;
	struct timeval time;
	gettimeofday(&time, NULL);
	unsigned long long now = time.tv_sec * 1000000ULL + time.tv_usec;
	unsigned room = list ? *count : 0, needed = 0;
	for (const struct process *p = d->processes; now > since && p < d->processes + d->process_count; p++)
		if (p->busy > 0 && needed++ < room)
			list[needed - 1] = (struct process_sample){.pid = p->pid, .microseconds = now, .busy = p->busy};
	*count = needed;
	return needed == 0 ? NOT_FOUND : needed > room ? INSUFFICIENT_SIZE : OK;
}

EXPORT status nvmlDeviceGetProcessUtilization(handle h, struct process_sample *list, unsigned *count, unsigned long long since)
{
	const struct device *d;
	return close_view(open_device(h, RECENT, &d) ?: list_samples(d, list, count, since));
}

EXPORT status nvmlSystemGetProcessName(unsigned pid, char *name, unsigned size)
{
	status result = open_view(RECENT) ?: name && size ? NOT_FOUND : INVALID_ARGUMENT;
	for (unsigned i = 0; result == NOT_FOUND && i < view.process_count; i++)
		if (view.processes[i].pid == pid) {
			snprintf(name, size, "%s", view.processes[i].name);
			result = OK;
		}
	return close_view(result);
}
