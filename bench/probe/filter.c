// Runs one kernel over a picture, as the programs in kernels/ do, and times each part.
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "driver.h"

enum { THREADS_PER_BLOCK = 256, MAX_INTEGERS = 8 };

// The content ends with a zero byte, as PTX must.
static char* readFile(const char* name, size_t* size) {
  struct stat status;
  FILE* file = fopen(name, "rb");
  if (!file || fstat(fileno(file), &status)) fail("%s: %s", name, strerror(errno));
  *size = (size_t)status.st_size;
  char* content = calloc(*size + 1, 1);
  if (!content || fread(content, *size, 1, file) != 1) fail("%s: it is empty, or cannot be read whole", name);
  fclose(file);
  return content;
}

static void writeFile(const char* name, const char* content, size_t size) {
  FILE* file = fopen(name, "wb");
  if (!file || fwrite(content, size, 1, file) != 1 || fclose(file)) fail("%s: %s", name, strerror(errno));
}

// The words are PTX_FILE ENTRY IN_FILE OUT_FILE OUT_BYTES THREADS [VARIABLE=FILE] INTEGER...
// The kernel takes its input, its output, and the integers.
void measureFilter(const struct path* path, char** words) {
  size_t ptxSize, inSize, tableSize = 0, room;
  char *ptx = readFile(words[0], &ptxSize), *in = readFile(words[2], &inSize), *table = NULL;
  const size_t outSize = number(words[4], 1, MAX_COPY_BYTES);
  const unsigned blocks = (unsigned)((number(words[5], 1, INT32_MAX) + THREADS_PER_BLOCK - 1) / THREADS_PER_BLOCK);
  char* out = malloc(outSize);
  if (!out) fail("no memory for a picture of %zu bytes", outSize);
  memset(out, 0x55, outSize);

  char** rest = words + 6;
  const char* variable = *rest && strchr(*rest, '=') ? strsep(rest, "=") : NULL;
  if (variable) table = readFile(*rest++, &tableSize);
  DevicePointer deviceIn, deviceOut, deviceTable = 0;
  int integers[MAX_INTEGERS];
  void* parameters[2 + MAX_INTEGERS] = {&deviceIn, &deviceOut};
  for (int i = 0; rest[i]; i++) {
    if (i == MAX_INTEGERS) fail("a filter takes at most %d integers", MAX_INTEGERS);
    integers[i] = (int)number(rest[i], 0, INT32_MAX);
    parameters[2 + i] = &integers[i];
  }

  void *module, *kernel, *before, *after;
  const uint64_t begin = now();
  openDevice();
  CU(cuModuleLoadData, &module, ptx);
  CU(cuModuleGetFunction, &kernel, module, words[1]);
  if (variable) {
    CU(cuModuleGetGlobal_v2, &deviceTable, &room, module, variable);
    if (tableSize > room) fail("%s holds %zu bytes, not %zu", variable, room, tableSize);
  }
  CU(cuEventCreate, &before, 0);
  CU(cuEventCreate, &after, 0);
  CU(cuCtxSynchronize);

  // Each part ends with a wait, so that none is charged for the work of the one before.
  const uint64_t ready = now();
  CU(cuMemAlloc_v2, &deviceIn, inSize);
  CU(cuMemAlloc_v2, &deviceOut, outSize);
  CU(cuCtxSynchronize);
  const uint64_t allocated = now();
  if (variable) CU(cuMemcpyHtoD_v2, deviceTable, table, tableSize);
  CU(cuMemcpyHtoD_v2, deviceIn, in, inSize);
  CU(cuCtxSynchronize);
  const uint64_t uploaded = now();
  CU(cuEventRecord, before, NULL);
  CU(cuLaunchKernel, kernel, blocks, 1, 1, THREADS_PER_BLOCK, 1, 1, 0, NULL, parameters, NULL);
  CU(cuEventRecord, after, NULL);
  CU(cuCtxSynchronize);
  const uint64_t computed = now();
  CU(cuMemcpyDtoH_v2, out, deviceOut, outSize);
  const uint64_t downloaded = now();
  CU(cuMemFree_v2, deviceIn);
  CU(cuMemFree_v2, deviceOut);
  CU(cuCtxSynchronize);
  put("ns", now() - ready);

  float milliseconds;
  CU(cuEventElapsedTime, &milliseconds, before, after);
  put("start_ns", ready - begin);
  put("up_ns", uploaded - allocated);
  put("kernel_ns", (uint64_t)(milliseconds * 1e6));
  put("down_ns", downloaded - computed);
  writeFile(words[3], out, outSize);
  free(ptx);
  free(in);
  free(table);
  free(out);
}
