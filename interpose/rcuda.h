// What the parts of librcuda.so share. docs/loading.md explains how they fit together.
#pragma once

#include <link.h>

#include "core/bridge.h"
#include "say.h"

#pragma GCC visibility push(hidden)

// Under the default model every access would be a call.
#define THREAD_LOCAL __thread __attribute__((tls_model("initial-exec")))

// The driver and the runtime give these the same numbers.
enum {
	SUCCESS = 0,
	ERROR_INVALID_VALUE = 1,
	ERROR_OUT_OF_MEMORY = 2,
	ERROR_NOT_INITIALIZED = 3,
	ERROR_MISSING_CONFIGURATION = 52,
	ERROR_NOT_FOUND = 500,
	ERROR_NOT_SUPPORTED = 801,
};

// symbols.S lays out one row for each export, sorted by name.
struct symbol {
	void *function;
	const char *name;
	int32_t since;       // the first version for which cuGetProcAddress gives this symbol
	uint16_t stem;       // how much of the name cuGetProcAddress knows it by
	uint16_t per_thread; // whether it is a _ptsz or _ptds function
};

struct symbols {
	size_t count;
	struct symbol rows[];
};

extern const struct symbols driver_symbols, runtime12_symbols, runtime13_symbols;

// lookup.c
const struct symbol *find_symbol(const struct symbols *table, const char *name);

// calls.c
int forward(uint32_t index, void **args);
void forward_to(uint32_t index, void **args, void *result); // leaves result alone if there is no core
int runtime_result(int result);
bool init_module(uintptr_t image);
void *enter_core(void);
void leave_core(void *thread);
uintptr_t call_program(uintptr_t function, uintptr_t a, uintptr_t b, uintptr_t c);
void forget_thread(void);
void finish(void);

// process.c
enum stage { IDLE, RUNNING, EXITING, FAILED, FORKED };
extern _Atomic enum stage stage;
extern struct core core;
extern struct host host;
bool start_core(void);
void lock_process(void); // guards the registry and the core's start
void unlock_process(void);

// registry.c
void replay_registry(void);

// redirect.c
void redirect(const struct link_map *object);
const char *why_not_redirected(const struct link_map *object);

#pragma GCC visibility pop
