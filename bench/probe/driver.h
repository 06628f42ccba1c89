// The CUDA driver functions that the probe calls. It builds without NVIDIA's headers, so handles are plain pointers.
#pragma once

#include "probe.h"

typedef unsigned long long DevicePointer;

#define DRIVER_FUNCTIONS(X)                                                                                      \
  X(cuInit, unsigned)                                                                                            \
  X(cuDriverGetVersion, int*)                                                                                    \
  X(cuGetErrorName, int, const char**)                                                                           \
  X(cuDeviceGet, int*, int)                                                                                      \
  X(cuDeviceGetName, char*, int, int)                                                                            \
  X(cuDevicePrimaryCtxRetain, void**, int)                                                                       \
  X(cuCtxSetCurrent, void*)                                                                                      \
  X(cuCtxSynchronize, void)                                                                                      \
  X(cuModuleLoadData, void**, const void*)                                                                       \
  X(cuModuleGetFunction, void**, void*, const char*)                                                             \
  X(cuModuleGetGlobal_v2, DevicePointer*, size_t*, void*, const char*)                                           \
  X(cuMemGetInfo_v2, size_t*, size_t*)                                                                           \
  X(cuMemAlloc_v2, DevicePointer*, size_t)                                                                       \
  X(cuMemFree_v2, DevicePointer)                                                                                 \
  X(cuMemAllocHost_v2, void**, size_t)                                                                           \
  X(cuMemFreeHost, void*)                                                                                        \
  X(cuMemcpyHtoD_v2, DevicePointer, const void*, size_t)                                                         \
  X(cuMemcpyDtoH_v2, void*, DevicePointer, size_t)                                                               \
  X(cuEventCreate, void**, unsigned)                                                                             \
  X(cuEventRecord, void*, void*)                                                                                 \
  X(cuEventElapsedTime, float*, void*, void*)                                                                    \
  X(cuLaunchKernel, void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void*, void**, void**)

extern struct driver {
#define X(name, ...) int (*name)(__VA_ARGS__);
  DRIVER_FUNCTIONS(X)
#undef X
} driver;

// Calls the driver, and ends the program on any error. A function may be missing until it is needed.
#define CU(name, ...)                                                 \
  do {                                                                \
    if (!driver.name) fail("%s has no %s", libraryName, #name);       \
    const int status = driver.name(__VA_ARGS__);                      \
    if (status) failCall(#name, status);                              \
  } while (0)

_Noreturn void failCall(const char* name, int status);

// Loads the driver and makes the first device's primary context current, once. Returns that device.
int openDevice(void);
