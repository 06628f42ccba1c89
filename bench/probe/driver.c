// Loads the CUDA driver.
#include "driver.h"

#include <dlfcn.h>

struct driver driver;

void failCall(const char* name, int status) {
  const char* text = NULL;
  if (driver.cuGetErrorName) driver.cuGetErrorName(status, &text);
  fail("%s: %s (%d)", name, text ? text : "error", status);
}

int openDevice(void) {
  static void* context;
  static int device;
  if (context) return device;
  void* library = dlopen(libraryName, RTLD_NOW);
  if (!library) fail("%s", dlerror());
#define X(name, ...) driver.name = dlsym(library, #name);
  DRIVER_FUNCTIONS(X)
#undef X
  CU(cuInit, 0);
  CU(cuDeviceGet, &device, 0);
  CU(cuDevicePrimaryCtxRetain, &context, device);
  CU(cuCtxSetCurrent, context);
  return device;
}
