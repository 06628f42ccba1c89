// Device memory is this process's own, so a device address is a pointer.
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "nullcuda.h"

#define GRANULE ((size_t)2 << 20)
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)

static atomic_size_t used;

API cuMemGetInfo_v2(size_t* available, size_t* total) {
  const size_t taken = used;
  if (available) *available = taken < TOTAL_MEMORY ? TOTAL_MEMORY - taken : 0;
  if (total) *total = TOTAL_MEMORY;
  return SUCCESS;
}

API cuMemGetAllocationGranularity(size_t* granularity, const void* properties, int option) { return GIVE(granularity, GRANULE); }

API cuMemAddressReserve(char** address, size_t size, size_t alignment, char* hint, unsigned long long flags) {
  if (alignment < GRANULE) alignment = GRANULE;
  if (size == 0 || size > SIZE_MAX - alignment) return INVALID_VALUE;
  if (hint && mmap(hint, size, PROT_NONE, ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == hint) return GIVE(address, hint);
  char* room = mmap(NULL, size + alignment, PROT_NONE, ANONYMOUS, -1, 0);
  if (room == MAP_FAILED) return OUT_OF_MEMORY;
  const size_t before = -(uintptr_t)room % alignment;
  if (before) munmap(room, before);
  munmap(room + before + size, alignment - before);
  return GIVE(address, room + before);
}

API cuMemAddressFree(void* address, size_t size) { return munmap(address, size) ? INVALID_VALUE : SUCCESS; }

// Pages belong to the mapping, so an allocation is counted while it is mapped. It can be mapped only twice: by a worker
// that clears it, and then for use.
struct allocation {
  size_t size;
  int mapped;
};

API cuMemCreate(struct allocation** handle, size_t size, const void* properties, unsigned long long flags) {
  if (size == 0 || size % GRANULE) return INVALID_VALUE;
  if (size > TOTAL_MEMORY || used > TOTAL_MEMORY - size || !(*handle = malloc(sizeof **handle))) return OUT_OF_MEMORY;
  **handle = (struct allocation){.size = size};
  return SUCCESS;
}

API cuMemRelease(struct allocation* handle) {
  free(handle);
  return SUCCESS;
}

API cuMemMap(void* address, size_t size, size_t offset, struct allocation* handle, unsigned long long flags) {
  if (offset || size > handle->size) return INVALID_VALUE;
  if (handle->mapped == 2) return NOT_SUPPORTED;
  if (mprotect(address, size, PROT_READ | PROT_WRITE)) return OUT_OF_MEMORY;
  handle->mapped++;
  used += size;
  return SUCCESS;
}

API cuMemSetAccess(void* address, size_t size, const void* descriptions, size_t count) { return SUCCESS; }

API cuMemUnmap(void* address, size_t size) {
  if (mmap(address, size, PROT_NONE, ANONYMOUS | MAP_FIXED, -1, 0) == MAP_FAILED) return INVALID_VALUE;
  used -= size;
  return SUCCESS;
}

API cuMemHostAlloc(void** pointer, size_t size, unsigned flags) { return posix_memalign(pointer, 4096, size) ? OUT_OF_MEMORY : SUCCESS; }
API cuMemAllocHost_v2(void** pointer, size_t size) { return cuMemHostAlloc(pointer, size, 0); }
API cuMemAlloc_v2(void** pointer, size_t size) { return size ? cuMemHostAlloc(pointer, size, 0) : INVALID_VALUE; }

API cuMemFreeHost(void* pointer) {
  free(pointer);
  return SUCCESS;
}

API cuMemFree_v2(void* pointer) { return cuMemFreeHost(pointer); }

#define COPY(name, asyncName)                                                            \
  API name(void* to, const void* from, size_t size) {                                    \
    memmove(to, from, size);                                                             \
    return SUCCESS;                                                                      \
  }                                                                                      \
  API asyncName(void* to, const void* from, size_t size, void* stream) { return name(to, from, size); }

COPY(cuMemcpy, cuMemcpyAsync)
COPY(cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2)
COPY(cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2)
COPY(cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2)

// Zeroing whole granules, as a worker does with each allocation, commits no pages.
static int dropped(void* to, size_t size) { return ((uintptr_t)to | size) % GRANULE == 0 && madvise(to, size, MADV_DONTNEED) == 0; }

#define FILL(bits)                                                                       \
  API cuMemsetD##bits##_v2(uint##bits##_t* to, uint##bits##_t value, size_t count) {     \
    if (value == 0 && dropped(to, count * sizeof *to)) return SUCCESS;                   \
    for (size_t i = 0; i < count; i++) to[i] = value;                                    \
    return SUCCESS;                                                                      \
  }                                                                                      \
  API cuMemsetD##bits##Async(uint##bits##_t* to, uint##bits##_t value, size_t count, void* stream) { \
    return cuMemsetD##bits##_v2(to, value, count);                                       \
  }

FILL(8)
FILL(16)
FILL(32)
