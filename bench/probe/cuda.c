// The path through CUDA, and the measurements that only it has.
#include "driver.h"

enum { LAUNCHES_PER_STEP = 10 };

static const char ptx[] =
    ".version 7.0\n"
    ".target sm_75\n"
    ".address_size 64\n"
    ".visible .entry add(.param .u64 add_param_0, .param .u32 add_param_1)\n"
    "{\n"
    "  .reg .b32 %r<3>;\n"
    "  .reg .b64 %rd<2>;\n"
    "  ld.param.u64 %rd0, [add_param_0];\n"
    "  ld.param.u32 %r0, [add_param_1];\n"
    "  cvta.to.global.u64 %rd1, %rd0;\n"
    "  ld.global.u32 %r1, [%rd1];\n"
    "  add.u32 %r2, %r1, %r0;\n"
    "  st.global.u32 [%rd1], %r2;\n"
    "  ret;\n"
    "}\n";

static void* kernel;
static DevicePointer counter, buffer;

static void launch(void) {
  static uint32_t one = 1;
  static void* parameters[] = {&counter, &one};
  CU(cuLaunchKernel, kernel, 1, 1, 1, 1, 1, 1, 0, NULL, parameters, NULL);
}

static void synchronize(void) { CU(cuCtxSynchronize); }

static int start(void) {
  if (kernel) return 0;
  void* module;
  openDevice();
  CU(cuModuleLoadData, &module, ptx);
  CU(cuModuleGetFunction, &kernel, module, "add");
  CU(cuMemAlloc_v2, &counter, sizeof(uint32_t));
  launch();
  synchronize();
  return 1;
}

static void reserve(size_t size) {
  static size_t held;
  if (size <= held) return;
  if (held) CU(cuMemFree_v2, buffer);
  CU(cuMemAlloc_v2, &buffer, held = size);
  synchronize();
}

// An upload may return while its bytes are still on their way.
static void upload(const void* from, size_t size) {
  CU(cuMemcpyHtoD_v2, buffer, from, size);
  synchronize();
}

static void download(void* to, size_t size) { CU(cuMemcpyDtoH_v2, to, buffer, size); }

const struct path cudaPath = {"cuda", start, synchronize, reserve, upload, download};

void* pinnedBuffer(size_t size) {
  static void* memory;
  static size_t held;
  if (size <= held) return memory;
  if (held) CU(cuMemFreeHost, memory);
  CU(cuMemAllocHost_v2, &memory, held = size);
  return memory;
}

void describeDevice(const struct path* path, char** words) {
  char name[256] = "";
  int version;
  size_t available, total;
  const int device = openDevice();
  CU(cuDeviceGetName, name, sizeof name - 1, device);
  CU(cuDriverGetVersion, &version);
  CU(cuMemGetInfo_v2, &available, &total);
  putText("name", name);
  put("cuda_version", (uint64_t)version);
  put("free_bytes", available);
}

// A driver for benchmarks runs no kernel, and any other runs each one once. Returns how many ran.
static uint32_t checkCounter(uint32_t before, uint32_t after, uint32_t launches) {
  static int runsKernels = -1;
  if (runsKernels < 0) runsKernels = after != before;
  const uint32_t want = before + (runsKernels ? launches : 0);
  if (after != want) fail("after %u launches the counter is %u, not %u", launches, after, want);
  return after - before;
}

static uint32_t setCounter(void) {
  static uint32_t value;
  value += 0x9e3779b9;
  CU(cuMemcpyHtoD_v2, counter, &value, sizeof value);
  return value;
}

static uint32_t readCounter(void) {
  uint32_t value = 0;
  CU(cuMemcpyDtoH_v2, &value, counter, sizeof value);
  return value;
}

void measureLaunches(const struct path* path, char** words) {
  const uint32_t count = (uint32_t)number(words[0], 1, INT32_MAX);
  start();
  const uint32_t before = setCounter();
  synchronize();
  const uint64_t begin = now();
  for (uint32_t i = 0; i < count; i++) launch();
  synchronize();
  put("ns", now() - begin);
  put("count", count);
  put("kernels_run", checkCounter(before, readCounter(), count));
}

void measureSteps(const struct path* path, char** words) {
  const uint64_t count = number(words[0], 1, INT32_MAX);
  uint64_t ran = 0;
  start();
  const uint64_t begin = now();
  for (uint64_t i = 0; i < count; i++) {
    const uint32_t before = setCounter();
    for (int k = 0; k < LAUNCHES_PER_STEP; k++) launch();
    ran += checkCounter(before, readCounter(), LAUNCHES_PER_STEP);
  }
  put("ns", now() - begin);
  put("count", count);
  put("kernels_run", ran);
}
