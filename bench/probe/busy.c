// Keeps the device busy with a fixed amount of arithmetic for each launch.
#include "driver.h"

// One thread runs a chain of dependent steps. It adds its result to the first word, and the time that it took to the second.
static const char ptx[] =
    ".version 7.0\n"
    ".target sm_75\n"
    ".address_size 64\n"
    ".visible .entry busy(.param .u64 busy_param_0, .param .u32 busy_param_1)\n"
    "{\n"
    "  .reg .pred %p;\n"
    "  .reg .b32 %r<2>;\n"
    "  .reg .b64 %rd<6>;\n"
    "  mov.u64 %rd2, %globaltimer;\n"
    "  ld.param.u64 %rd0, [busy_param_0];\n"
    "  ld.param.u32 %r0, [busy_param_1];\n"
    "  cvta.to.global.u64 %rd1, %rd0;\n"
    "  ld.global.u32 %r1, [%rd1];\n"
    "again:\n"
    "  mad.lo.u32 %r1, %r1, %r1, %r0;\n"
    "  sub.u32 %r0, %r0, 1;\n"
    "  setp.ne.u32 %p, %r0, 0;\n"
    "  @%p bra again;\n"
    "  st.global.u32 [%rd1], %r1;\n"
    "  mov.u64 %rd3, %globaltimer;\n"
    "  sub.u64 %rd3, %rd3, %rd2;\n"
    "  ld.global.u64 %rd4, [%rd1+8];\n"
    "  add.u64 %rd5, %rd4, %rd3;\n"
    "  st.global.u64 [%rd1+8], %rd5;\n"
    "  ret;\n"
    "}\n";

void measureBusy(const struct path* path, char** words) {
  static void* kernel;
  static DevicePointer state;
  const uint64_t hour = 3600ull * 1000000000;
  const uint64_t at = number(words[0], 0, now() + hour), length = number(words[1], 1, hour), burst = number(words[3], 1, 1 << 20);
  uint32_t steps = (uint32_t)number(words[2], 1, UINT32_MAX);
  uint64_t totals[2] = {0}, count = 0;
  if (!kernel) {
    void* module;
    openDevice();
    CU(cuModuleLoadData, &module, ptx);
    CU(cuModuleGetFunction, &kernel, module, "busy");
    CU(cuMemAlloc_v2, &state, sizeof totals);
  }
  CU(cuMemcpyHtoD_v2, state, totals, sizeof totals);
  CU(cuCtxSynchronize);
  sleepUntil(at);
  const uint64_t begin = now();
  do {
    for (uint64_t i = 0; i < burst; i++, count++) CU(cuLaunchKernel, kernel, 1, 1, 1, 1, 1, 1, 0, NULL, (void*[]){&state, &steps}, NULL);
    CU(cuMemcpyDtoH_v2, totals, state, sizeof totals);
  } while (now() < begin + length);
  put("ns", now() - begin);
  put("count", count);
  put("kernel_ns", totals[1]);
}
