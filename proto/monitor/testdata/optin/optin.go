// Package optin gives a test's process a slow monitor.
package optin

/*
#include <stdbool.h>
#include <sys/prctl.h>

extern __attribute__((weak)) bool rcuda_slow_monitor;

static int slack;

__attribute__((constructor)) static void opt_in(void)
{
	rcuda_slow_monitor = true;
	slack = prctl(PR_GET_TIMERSLACK);
}

static int first_slack(void) { return slack; }
*/
import "C"

// UsualSlack is the timer slack with which the process started.
func UsualSlack() int { return int(C.first_slack()) }
