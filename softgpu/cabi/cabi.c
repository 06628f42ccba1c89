#include <stdio.h>

#include "_cgo_export.h"

// Every argument of the functions that we implement, unless it is a float, travels in an integer register or a stack slot.
typedef uintptr_t word;

static __thread word thread_slot;
static __thread bool in_callback;

static int enter(int index, word *args) {
  enum { CUDA_ERROR_NOT_PERMITTED = 800 };
  return in_callback ? CUDA_ERROR_NOT_PERMITTED : softgpu_call(&thread_slot, index, args);
}

#ifdef SOFTGPU_STANDALONE
#define ENTRY
#else
#define ENTRY static
#endif

#include "entries.gen.h"

// The libraries' functions are numbered after the driver's.
enum { DRIVER_FUNCTIONS = sizeof entries / sizeof entries[0] };
#define BITS(type, value) ((union { type from; word to; }){value}.to)

#include "libraries.gen.h"

uintptr_t softgpu_address(int index) {
  return index < DRIVER_FUNCTIONS ? entries[index] : library_entries[index - DRIVER_FUNCTIONS];
}

uintptr_t softgpu_call_back(word fn, word a, word b, word c) {
  in_callback = true;
  word result = ((word(*)(word, word, word))fn)(a, b, c);
  in_callback = false;
  return result;
}

void softgpu_write(bool to_stderr, const void *text, size_t size) {
  FILE *file = to_stderr ? stderr : stdout;
  fwrite(text, 1, size, file);
  fflush(file);
}
