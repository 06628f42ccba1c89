// The C part of librcuda-core.so. It starts the Go runtime on our terms, in place of Go's own constructor, which
// would take over signal handlers and read the environment that the process was born with.

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/resource.h>
#include <unistd.h>

#include "core/bridge.h"

// build.mk makes these two symbols of the Go runtime visible.
extern void go_start(long argc, char **argv) __asm__("_rt0_amd64_linux_lib");
extern struct {
	int32_t flags;
	const char *name;
	size_t name_length;
} go_signals[NSIG] __asm__("runtime.sigtable");

extern bool rcuda_slow_monitor; // see package monitor

// The exports of package core.
void rcudaStart(const struct host *host);
uintptr_t rcudaNewThread(void);
void rcudaCall(void *thread, uint32_t index, void **args, void *result);
bool rcudaInitModule(void *thread, uintptr_t image);
void rcudaFail(void *thread, int error);
void rcudaExitThread(void *thread);
void rcudaRecord(uintptr_t image, struct record *records, size_t count);
void rcudaAtExit(void);

// Go neither handles nor unblocks a signal that has no flags.
static bool disown_signals(bool trace_faults)
{
	if (go_signals[SIGCHLD].name_length < 7 || memcmp(go_signals[SIGCHLD].name, "SIGCHLD", 7) != 0)
		return false;
	for (int i = 0; i < NSIG; i++)
		if (i != SIGSEGV || !trace_faults)
			go_signals[i].flags = 0;
	return true;
}

// tunes_go reports whether a variable is meant for a program that is itself written in Go.
static bool tunes_go(const char *variable)
{
	static const char *const names[] = {"GODEBUG=", "GOGC=", "GOMAXPROCS=", "GOMEMLIMIT="};
	for (size_t i = 0; i < sizeof names / sizeof *names; i++)
		if (strncmp(variable, names[i], strlen(names[i])) == 0)
			return true;
	return false;
}

// start_vector lays out one argument, today's environment and the auxiliary vector as the kernel would.
static char **start_vector(void)
{
	static const unsigned long auxiliary[] = {AT_PAGESZ, AT_SYSINFO_EHDR, AT_SECURE};
	const size_t pairs = sizeof auxiliary / sizeof *auxiliary;
	size_t count = 0;
	while (environ && environ[count])
		count++;
	char **vector = calloc(count + 4 + 2 * (pairs + 1), sizeof *vector), **next = vector;
	if (!vector)
		return NULL;
	*next++ = program_invocation_name;
	*next++ = NULL;
	// Pre-emption needs a signal, and package core needs its stacks to stay large.
	*next++ = "GODEBUG=asyncpreemptoff=1,gcshrinkstackoff=1";
	for (size_t i = 0; i < count; i++)
		if (!tunes_go(environ[i]))
			*next++ = environ[i];
	*next++ = NULL;
	for (size_t i = 0; i < pairs; i++) {
		*next++ = (char *)auxiliary[i];
		*next++ = (char *)getauxval(auxiliary[i]);
	}
	return vector;
}

static const char *start(const struct host *host)
{
	if (!disown_signals(host->trace_faults))
		return "it was built by a version of Go whose table of signals we do not know";
	char **vector = start_vector(); // Go keeps it
	if (!vector)
		return "out of memory";
	struct rlimit files; // Go raises this limit, and programs that use select count on it
	getrlimit(RLIMIT_NOFILE, &files);
	rcuda_slow_monitor = true;
	go_start(1, vector);
	rcudaStart(host);
	setrlimit(RLIMIT_NOFILE, &files);
	return NULL;
}

__attribute__((visibility("default"))) const struct core rcuda_core = {
	start, rcudaNewThread, rcudaCall, rcudaInitModule, rcudaFail, rcudaExitThread, rcudaRecord, rcudaAtExit,
};
