#include <stdbool.h>
#include <sys/prctl.h>

#define SLACK_NANOSECONDS 20000000

// A process opts in by setting this before Go starts.
bool rcuda_slow_monitor;

void __real_x_cgo_thread_start(void *start);

// A thread inherits its creator's slack.
static void start_with_slack(void *start, int slack, int own)
{
	prctl(PR_SET_TIMERSLACK, (unsigned long)slack);
	__real_x_cgo_thread_start(start);
	prctl(PR_SET_TIMERSLACK, (unsigned long)own);
}

// Go starts every thread through this function, and its monitor first. The monitor starts some of the others.
void __wrap_x_cgo_thread_start(void *start)
{
	static int usual;
	const bool first = rcuda_slow_monitor;
	if (first) {
		rcuda_slow_monitor = false;
		usual = prctl(PR_GET_TIMERSLACK); // a real-time thread has none
	}
	if (usual > 0 && first)
		start_with_slack(start, SLACK_NANOSECONDS, usual);
	else if (usual > 0 && prctl(PR_GET_TIMERSLACK) == SLACK_NANOSECONDS)
		start_with_slack(start, usual, SLACK_NANOSECONDS);
	else
		__real_x_cgo_thread_start(start);
}
