package daemon

/*
#include <stdbool.h>
#include <string.h>

// Package monitor's, which the worker imports.
extern __attribute__((weak)) bool rcuda_slow_monitor;

// Go has started by the time that a command could say so.
__attribute__((constructor)) static void slow_the_monitor_of_a_worker(int argc, char **argv)
{
	rcuda_slow_monitor = argc > 1 && strcmp(argv[1], "worker") == 0;
}
*/
import "C"
