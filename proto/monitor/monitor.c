#include <stdbool.h>
#include <sys/prctl.h>

#define SLACK_NANOSECONDS 20000000UL

// A process opts in by setting this before Go starts.
bool rcuda_slow_monitor;

void __real_x_cgo_thread_start(void *start);

// Go starts every thread through this function, and its monitor first. A thread inherits its creator's slack.
void __wrap_x_cgo_thread_start(void *start)
{
	const int usual = rcuda_slow_monitor ? prctl(PR_GET_TIMERSLACK) : 0;
	if (usual > 0) {
		rcuda_slow_monitor = false;
		prctl(PR_SET_TIMERSLACK, SLACK_NANOSECONDS);
	}
	__real_x_cgo_thread_start(start);
	if (usual > 0)
		prctl(PR_SET_TIMERSLACK, (unsigned long)usual);
}
