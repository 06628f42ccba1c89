// The library's state: whether it is initialised, and the helper's latest answer.

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "nvml.h"

#define FORMAT "nvml 1" // client/nvml describes it

// By this name a server knows the library for ours.
EXPORT const char rcuda_nvml[] = FORMAT;

struct view view;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static int cancel_state;
static unsigned users;
static long long taken; // in milliseconds
static bool failing;    // and stderr has been told why

// A thread that was cancelled while it waited for the helper would keep the lock.
static void lock(void)
{
	int state;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
	pthread_mutex_lock(&mutex);
	cancel_state = state;
}

static void unlock(void)
{
	int state = cancel_state;
	pthread_mutex_unlock(&mutex);
	pthread_setcancelstate(state, NULL);
}

static void after_fork_in_child(void)
{
	dismiss_helper(); // the child starts its own when it needs one
	unlock();
}

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(lock, unlock, after_fork_in_child); }

static long long now(void)
{
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec * 1000LL + t.tv_nsec / 1000000;
}

static void discard(struct view *v)
{
	free(v->devices);
	free(v->processes);
	free(v->text);
	*v = (struct view){0};
}

static long long number(char **line)
{
	const char *word = strsep(line, " ");
	return word ? strtoll(word, NULL, 10) : UNKNOWN;
}

// parse fills in v from its text, and returns NULL or what is wrong.
static const char *parse(struct view *v)
{
	static const char foreign[] = "rcuda has been replaced by another version while this program ran";
	char *rest = v->text, *line = strsep(&rest, "\n");
	if (strcmp(line, FORMAT) != 0)
		return foreign;
	line = strsep(&rest, "\n");
	if (strncmp(line, "error ", 6) == 0)
		return line + 6;
	long long devices = number(&line), processes = number(&line);
	v->cuda_version = number(&line);
	v->driver_version = line;
	if (!line || devices < 0 || processes < 0)
		return foreign;
	if (!(v->devices = calloc(devices + 1, sizeof *v->devices)) || !(v->processes = calloc(processes + 1, sizeof *v->processes)))
		return "out of memory";
	while (v->device_count < devices) {
		struct device *d = &v->devices[v->device_count++];
		line = strsep(&rest, "\n");
		long long count = number(&line);
		for (int i = 0; i < FIGURES; i++)
			d->figures[i] = number(&line);
		d->uuid = strsep(&line, " ");
		if (!(d->name = line) || count < 0 || count > processes - v->process_count)
			return foreign;
		for (d->processes = &v->processes[v->process_count]; d->process_count < count; d->process_count++) {
			struct process *p = &v->processes[v->process_count++];
			line = strsep(&rest, "\n");
			p->pid = number(&line);
			p->memory = number(&line);
			p->busy = number(&line);
			if (!(p->name = line))
				return foreign;
		}
	}
	return NULL;
}

static bool refresh(void)
{
	const char *problem = NULL;
	struct view next = {.text = ask_helper(&problem)};
	if (next.text)
		problem = parse(&next);
	if (problem && !failing)
		say("NVML's queries fail: %s", problem);
	if ((failing = problem != NULL)) {
		discard(&next);
		return false;
	}
	discard(&view);
	view = next;
	taken = now();
	return true;
}

status open_view(enum age age)
{
	lock();
	if (users == 0)
		return UNINITIALIZED;
	return age == ANY || (!failing && now() - taken < age) || refresh() ? OK : GPU_IS_LOST;
}

status open_device(handle h, enum age age, const struct device **device)
{
	status result = open_view(age);
	if (result == OK && h - 1 >= view.device_count)
		return INVALID_ARGUMENT;
	*device = result == OK ? &view.devices[h - 1] : NULL;
	return result;
}

status close_view(status result)
{
	unlock();
	return result;
}

// The flags concern attaching to cards, which happens on the server.
EXPORT status nvmlInitWithFlags(unsigned flags)
{
	(void)flags;
	lock();
	if (users == 0 && !refresh()) {
		dismiss_helper();
		return close_view(DRIVER_NOT_LOADED);
	}
	users++;
	return close_view(OK);
}

EXPORT status nvmlInit_v2(void) { return nvmlInitWithFlags(0); }
ALIAS(nvmlInit, nvmlInit_v2);

EXPORT status nvmlShutdown(void)
{
	status result = open_view(ANY);
	if (result == OK && --users == 0) {
		dismiss_helper();
		discard(&view);
	}
	return close_view(result);
}
