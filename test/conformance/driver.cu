// The driver API's devices, contexts, memory and entry points, and its shared state with the runtime.
// nvcc: -lcuda -ldl
#include <dlfcn.h>

#include <thread>

#include "context.h"

static CUcontext currentContext() {
  CUcontext context;
  CHECK(cuCtxGetCurrent(&context));
  return context;
}

static Bytes bytesAt(CUdeviceptr device, size_t size) {
  Bytes host(size);
  CHECK(cuMemcpyDtoH(host.data(), device, size));
  return host;
}

CASE(calls_fail_before_init) {
  int value;
  CUdevice device;
  CUcontext context;
  CUdeviceptr pointer;
  CHECK(cuDriverGetVersion(&value));
  EXPECT_EQ(cuDeviceGetCount(&value), CUDA_ERROR_NOT_INITIALIZED);
  EXPECT_EQ(cuDeviceGet(&device, 0), CUDA_ERROR_NOT_INITIALIZED);
  EXPECT_EQ(cuDeviceGetAttribute(&value, CU_DEVICE_ATTRIBUTE_WARP_SIZE, 0), CUDA_ERROR_NOT_INITIALIZED);
  EXPECT_EQ(cuCtxGetCurrent(&context), CUDA_ERROR_NOT_INITIALIZED);
  EXPECT_EQ(cuMemAlloc(&pointer, 4), CUDA_ERROR_NOT_INITIALIZED);
  EXPECT_EQ(cuInit(1), CUDA_ERROR_INVALID_VALUE);
}

CASE(calls_need_a_context) {
  CHECK(cuInit(0));
  CUdevice device;
  CUdeviceptr pointer;
  CUstream stream;
  CUevent event;
  EXPECT_EQ(currentContext(), nullptr);
  EXPECT_EQ(cuCtxGetDevice(&device), CUDA_ERROR_INVALID_CONTEXT);
  EXPECT_EQ(cuMemAlloc(&pointer, 4), CUDA_ERROR_INVALID_CONTEXT);
  EXPECT_EQ(cuStreamCreate(&stream, 0), CUDA_ERROR_INVALID_CONTEXT);
  EXPECT_EQ(cuEventCreate(&event, 0), CUDA_ERROR_INVALID_CONTEXT);
  EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_INVALID_CONTEXT);
}

CASE(error_names) {
  const char* text;
  CHECK(cuGetErrorName(CUDA_ERROR_NOT_READY, &text));
  EXPECT(!std::strcmp(text, "CUDA_ERROR_NOT_READY"));
  CHECK(cuGetErrorString(CUDA_ERROR_OUT_OF_MEMORY, &text));
  EXPECT(*text);
  EXPECT_EQ(cuGetErrorName(CUresult(987), &text), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(text, nullptr);
}

CASE(devices_match_the_runtime) {
  int count;
  CUdevice device;
  CHECK(cuInit(0));
  CHECK(cuDeviceGetCount(&count));
  EXPECT_EQ(count, deviceCount());
  EXPECT_EQ(cuDeviceGet(&device, count), CUDA_ERROR_INVALID_DEVICE);
  for (int ordinal = 0; ordinal < count; ordinal++) {
    cudaDeviceProp properties;
    char name[256];
    CUuuid uuid;
    size_t memory;
    CHECK(cudaGetDeviceProperties(&properties, ordinal));
    CHECK(cuDeviceGet(&device, ordinal));
    CHECK(cuDeviceGetName(name, sizeof name, device));
    EXPECT(!std::strcmp(name, properties.name));
    std::memset(name, '#', sizeof name);
    CHECK(cuDeviceGetName(name, 4, device));
    EXPECT(!std::strncmp(name, properties.name, 3) && name[4] == '#');
    CHECK(cuDeviceGetUuid(&uuid, device));
    EXPECT(!std::memcmp(&uuid, &properties.uuid, sizeof uuid));
    CHECK(cuDeviceTotalMem(&memory, device));
    EXPECT_EQ(memory, properties.totalGlobalMem);
    REPORT(memory);
  }
}

CASE(context_stack_is_per_thread) {
  CUcontext first = newContext(), second = newContext(), popped;
  EXPECT(first != second && currentContext() == second);
  std::thread([&] {
    EXPECT_EQ(currentContext(), nullptr);
    CHECK(cuCtxSetCurrent(first));
    CHECK(cuMemFree(allocate(4)));
  }).join();
  CHECK(cuCtxPushCurrent(first));
  for (CUcontext want : {first, second, first}) {
    CHECK(cuCtxPopCurrent(&popped));
    EXPECT_EQ(popped, want);
  }
  EXPECT_EQ(cuCtxPopCurrent(&popped), CUDA_ERROR_INVALID_CONTEXT);
}

CASE(destroying_a_context_frees_its_memory) {
  CUcontext kept = newContext(), doomed = newContext();
  const CUdeviceptr pointer = allocate(4096);
  CHECK(cuCtxDestroy(doomed));
  EXPECT_EQ(currentContext(), kept);
  unsigned type;
  EXPECT_EQ(cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, pointer), CUDA_ERROR_INVALID_VALUE);
}

CASE(a_context_destroyed_by_another_thread_says_so) {
  CUcontext context = newContext();
  std::thread([&] { CHECK(cuCtxDestroy(context)); }).join();
  CUdeviceptr pointer;
  EXPECT_EQ(cuMemAlloc(&pointer, 4), CUDA_ERROR_CONTEXT_IS_DESTROYED);
}

static bool primaryIsActive() {
  unsigned flags;
  int active;
  CHECK(cuDevicePrimaryCtxGetState(0, &flags, &active));
  return active;
}

CASE(primary_context_is_counted) {
  CUcontext first, second;
  CHECK(cuInit(0));
  EXPECT(!primaryIsActive());
  CHECK(cuDevicePrimaryCtxRetain(&first, 0));
  CHECK(cuDevicePrimaryCtxRetain(&second, 0));
  EXPECT(first == second && currentContext() == nullptr);
  CHECK(cuDevicePrimaryCtxRelease(0));
  EXPECT(primaryIsActive());
  CHECK(cuDevicePrimaryCtxRelease(0));
  EXPECT(!primaryIsActive());
  EXPECT_EQ(cuDevicePrimaryCtxRelease(0), CUDA_ERROR_INVALID_CONTEXT);
}

__global__ void addOne(unsigned char* bytes) { bytes[threadIdx.x]++; }

CASE(runtime_uses_the_primary_context) {
  unsigned char* device = deviceZeros(8);
  CUcontext primary;
  CUstream stream;
  CHECK(cuDevicePrimaryCtxRetain(&primary, 0));
  EXPECT_EQ(currentContext(), primary);
  CHECK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  CHECK(cuMemsetD8Async(CUdeviceptr(device), 4, 8, stream));
  addOne<<<1, 8, 0, stream>>>(device);
  CHECK(cudaStreamSynchronize(stream));
  EXPECT(bytesAt(CUdeviceptr(device), 8) == Bytes(8, 5));
  CHECK(cuMemFree(CUdeviceptr(device)));
}

CASE(runtime_follows_the_current_context) {
  for (int round = 0; round < 3; round++) {
    CUcontext context = newContext(), owner;
    unsigned char* device = deviceZeros(8);
    addOne<<<1, 8>>>(device);
    EXPECT(download(device, 8) == Bytes(8, 1));
    CHECK(cuPointerGetAttribute(&owner, CU_POINTER_ATTRIBUTE_CONTEXT, CUdeviceptr(device)));
    EXPECT(owner == context && currentContext() == context);
    if (round > 0) CHECK(cuCtxDestroy(context));
  }
}

CASE(runtime_spares_the_primary_context_from_another) {
  unsigned char* device = deviceZeros(8);
  addOne<<<1, 8>>>(device);
  const CUcontext context = newContext();
  unsigned char* other = deviceZeros(8);
  if (deviceCount() > 1) EXPECT_ERROR(cudaDeviceEnablePeerAccess(1, 0));
  CHECK(cudaDeviceReset());
  CHECK(cuMemFree(CUdeviceptr(other)));
  CHECK(cuCtxDestroy(context));
  EXPECT(download(device, 8) == Bytes(8, 1));
}

CASE(a_popped_context_does_not_choose_the_device) {
  needTwoDevices();
  CUcontext context;
  int device = -1;
  CHECK(cuDevicePrimaryCtxRetain(&context, 1));
  CHECK(cuCtxPushCurrent(context));
  CHECK(cudaGetDevice(&device));
  EXPECT_EQ(device, 1);
  CHECK(cuCtxPopCurrent(&context));
  CHECK(cudaGetDevice(&device));
  EXPECT_EQ(device, 0);
}

CASE(copies) {
  newContext();
  const Bytes data = randomBytes(300007, 7);
  const size_t size = data.size();
  const CUdeviceptr first = allocate(size), second = allocate(size + 1);
  CHECK(cuMemcpyHtoD(first, data.data(), size));
  CHECK(cuMemcpyDtoD(second + 1, first, size));
  EXPECT(bytesAt(second + 1, size) == data);

  unsigned char* pinned;
  CHECK(cuMemAllocHost(reinterpret_cast<void**>(&pinned), size));
  CHECK(cuMemcpyAsync(CUdeviceptr(pinned), second + 2, size - 1, nullptr));
  CHECK(cuMemcpy(first, CUdeviceptr(pinned), size - 1));
  EXPECT(bytesAt(first, size - 1) == Bytes(data.begin() + 1, data.end()));
  CHECK(cuMemFreeHost(pinned));
}

CASE(memset_widths) {
  newContext();
  const CUdeviceptr device = allocate(16);
  CHECK(cuMemsetD32(device, 0x04030201, 4));
  CHECK(cuMemsetD16(device + 2, 0x0605, 2));
  CHECK(cuMemsetD8(device + 9, 7, 3));
  EXPECT_EQ(cuMemsetD32(device + 2, 0, 1), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemsetD16(device + 1, 0, 1), CUDA_ERROR_INVALID_VALUE);
  EXPECT(bytesAt(device, 16) == Bytes{1, 2, 5, 6, 5, 6, 3, 4, 1, 7, 7, 7, 1, 2, 3, 4});
}

CASE(address_ranges_follow_free) {
  newContext();
  CUdeviceptr base;
  size_t size;
  EXPECT_EQ(cuMemAlloc(&base, 0), CUDA_ERROR_INVALID_VALUE);
  for (size_t want : {4096, 1024, 4 << 20}) {
    const CUdeviceptr device = allocate(want);
    CHECK(cuMemGetAddressRange(&base, nullptr, device + want - 1));
    CHECK(cuMemGetAddressRange(nullptr, &size, device + 1));
    EXPECT(base == device && size == want);
    CHECK(cuMemFree(device));
    EXPECT_ERROR(cuMemGetAddressRange(&base, &size, device));
  }
}

// The query of many attributes gives defaults where the query of one gives an error.
CASE(pointer_attributes) {
  newContext();
  unsigned type;
  int ordinal;
  CUpointer_attribute names[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  void* values[] = {&type, &ordinal};
  CHECK(cuPointerGetAttributes(2, names, values, allocate(100) + 50));
  EXPECT(type == CU_MEMORYTYPE_DEVICE && ordinal == 0);
  CHECK(cuPointerGetAttributes(2, names, values, CUdeviceptr(&type)));
  EXPECT_EQ(type, 0);
  EXPECT_EQ(cuPointerGetAttribute(&type, names[0], CUdeviceptr(&type)), CUDA_ERROR_INVALID_VALUE);
}

// Like PyTorch's expandable segments, it asks for memory that could be exported, and never exports it.
static CUmemGenericAllocationHandle createOn(CUdevice device, size_t* size) {
  const CUmemAllocationProp prop = {
      CU_MEM_ALLOCATION_TYPE_PINNED, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, {CU_MEM_LOCATION_TYPE_DEVICE, device}};
  CUmemGenericAllocationHandle memory;
  CHECK(cuMemGetAllocationGranularity(size, &prop, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
  CHECK(cuMemCreate(&memory, *size, &prop, 0));
  return memory;
}

static uint64_t attributeOf(CUdeviceptr pointer, CUpointer_attribute attribute) {
  uint64_t value = 0;
  void* data = &value;
  CHECK(cuPointerGetAttributes(1, &attribute, &data, pointer));
  return value;
}

CASE(attributes_of_a_reservation) {
  newContext();
  size_t size;
  CUdeviceptr start;
  const auto memory = createOn(0, &size);
  const CUmemAccessDesc reading = {{CU_MEM_LOCATION_TYPE_DEVICE, 0}, CU_MEM_ACCESS_FLAGS_PROT_READ};
  CHECK(cuMemAddressReserve(&start, 3 * size, 0, 0, 0));
  for (size_t i : {1, 2}) CHECK(cuMemMap(start + i * size, size, 0, memory, 0));
  for (size_t i : {0, 1}) {
    EXPECT_EQ(attributeOf(start + i * size + 8, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR), start);
    EXPECT_EQ(attributeOf(start + i * size + 8, CU_POINTER_ATTRIBUTE_RANGE_SIZE), 3 * size);
    EXPECT_EQ(attributeOf(start + i * size + 8, CU_POINTER_ATTRIBUTE_MAPPED), i);
  }
  EXPECT_EQ(attributeOf(start + size + 8, CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR), start + size);
  EXPECT_EQ(attributeOf(start + size, CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID), attributeOf(start + 2 * size, CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID));
  CHECK(cuMemSetAccess(start + size, size, &reading, 1));
  EXPECT_EQ(attributeOf(start + size, CU_POINTER_ATTRIBUTE_ACCESS_FLAGS), CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READ);
  EXPECT_EQ(attributeOf(allocate(4), CU_POINTER_ATTRIBUTE_ACCESS_FLAGS), CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READWRITE);
}

CASE(a_reservation_takes_any_devices_memory) {
  needTwoDevices();
  newContext();
  size_t size;
  CUdeviceptr start;
  unsigned long long flags;
  const auto memory = createOn(1, &size);
  const CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, 1}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  const CUmemLocation other = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
  CHECK(cuMemAddressReserve(&start, size, 0, 0, 0));
  CHECK(cuMemMap(start, size, 0, memory, 0));
  CHECK(cuMemSetAccess(start, size, &access, 1));
  CHECK(cuMemGetAccess(&flags, &other, start));
  EXPECT_EQ(flags, CU_MEM_ACCESS_FLAGS_PROT_NONE);
  CHECK(cudaSetDevice(1));
  CHECK(cuMemsetD8(start, 3, 8));
  EXPECT(bytesAt(start, 8) == Bytes(8, 3));
  CHECK(cuMemUnmap(start, size));
  CHECK(cuMemAddressFree(start, size));
}

// As ThreadSanitizer does.
CASE(memory_is_found_when_the_middle_addresses_are_taken) {
  void* const middle = reinterpret_cast<void*>(0x3f00ull << 32);
  if (mmap(middle, 0x800ull << 32, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) != middle) skip("cannot take the addresses");
  unsigned char* device = deviceZeros(8);
  addOne<<<1, 8>>>(device);
  EXPECT(download(device, 8) == Bytes(8, 1));
}

__global__ void fetch(cudaTextureObject_t texture, int* out) { *out = tex1Dfetch<int>(texture, 3); }

CASE(a_texture_reads_host_memory) {
  int *host = pinnedZeros<int>(256), *out = deviceZeros<int>();
  CUDA_RESOURCE_DESC resource = {CU_RESOURCE_TYPE_LINEAR};
  CUDA_TEXTURE_DESC sampling = {};
  CUtexObject texture;
  resource.res.linear = {CUdeviceptr(host), CU_AD_FORMAT_SIGNED_INT32, 1, 1024};
  sampling.flags = CU_TRSF_READ_AS_INTEGER;
  CHECK(cuTexObjectCreate(&texture, &resource, &sampling, nullptr));
  host[3] = 77;
  fetch<<<1, 1>>>(texture, out);
  EXPECT_EQ(valueAt(out), 77);
}

CASE(bad_arguments_of_ordering_calls_fail_at_once) {
  CUstream streams[2];
  CUevent event;
  CUcontext first = newContext();
  CHECK(cuStreamCreate(&streams[0], 0));
  newContext();
  CHECK(cuStreamCreate(&streams[1], 0));
  CHECK(cuEventCreate(&event, 0));
  EXPECT_EQ(cuCtxRecordEvent(first, event), CUDA_ERROR_INVALID_HANDLE);
  EXPECT_ERROR(cuStreamCopyAttributes(streams[0], streams[1]));
  EXPECT_ERROR(cuStreamWaitEvent(streams[1], event, CU_EVENT_WAIT_EXTERNAL));
  CHECK(cuCtxSynchronize());
}

CASE(a_context_waits_for_another_devices_event) {
  needTwoDevices();
  CUevent event;
  CUcontext first = newContext();
  CHECK(cudaSetDevice(1));
  CHECK(cuEventCreate(&event, 0));
  CHECK(cuCtxRecordEvent(currentContext(), event));
  CHECK(cuCtxWaitEvent(first, event));
  CHECK(cuCtxSetCurrent(first));
  CHECK(cuCtxSynchronize());
  CHECK(cuEventQuery(event));
}

CASE(null_output_asks_for_the_count) {
  newContext();
  CUgraph graph;
  CUgraphNode added[3], listed[5] = {};
  CHECK(cuGraphCreate(&graph, 0));
  for (CUgraphNode& node : added) CHECK(cuGraphAddEmptyNode(&node, graph, nullptr, 0));
  size_t count = 0;
  CHECK(cuGraphGetNodes(graph, nullptr, &count));
  EXPECT_EQ(count, 3);
  count = 2;
  CHECK(cuGraphGetNodes(graph, listed, &count));
  EXPECT(listed[0] && listed[1] && !listed[2]);
  count = 5;
  listed[4] = added[0];
  CHECK(cuGraphGetNodes(graph, listed, &count));
  EXPECT(count == 3 && listed[2] && !listed[3] && !listed[4]);
}

template <class Function = void>
static Function* entryPoint(const char* name, int version, cuuint64_t flags = CU_GET_PROC_ADDRESS_DEFAULT) {
  void* function;
  CUdriverProcAddressQueryResult found;
  CHECK(cuGetProcAddress(name, &function, version, flags, &found));
  EXPECT_EQ(found, CU_GET_PROC_ADDRESS_SUCCESS);
  return reinterpret_cast<Function*>(function);
}

CASE(entry_points_depend_on_the_version) {
  CHECK(cuInit(0));
  CUcontext old, newer;
  CHECK(entryPoint<CUresult(CUcontext*, unsigned, CUdevice)>("cuCtxCreate", 3020)(&old, 0, 0));
  CHECK(entryPoint<CUresult(CUcontext*, CUexecAffinityParam*, int, unsigned, CUdevice)>("cuCtxCreate", 11040)(&newer, nullptr, 0, 0, 0));
  EXPECT(old != newer && currentContext() == newer);
  EXPECT(entryPoint("cuStreamQuery", 12000, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM) !=
         entryPoint("cuStreamQuery", 12000, CU_GET_PROC_ADDRESS_LEGACY_STREAM));

  CUdeviceptr device;
  CHECK(entryPoint<CUresult(CUdeviceptr*, size_t)>("cuMemAlloc", 12000)(&device, 4));
  CHECK(reinterpret_cast<decltype(&cuMemsetD8)>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuMemsetD8_v2"))(device, 9, 4));
  EXPECT(bytesAt(device, 4) == Bytes(4, 9));
}

CASE(missing_entry_points) {
  CHECK(cuInit(0));
  void* function = &function;
  CUdriverProcAddressQueryResult found;
  CHECK(cuGetProcAddress("cuNoSuchFunction", &function, 12000, 0, &found));
  EXPECT(!function && found == CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
  CHECK(cuGetProcAddress("cuMemAllocAsync", &function, 11000, 0, &found));
  EXPECT(!function && found == CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT);
  const auto firstVersion = entryPoint<CUresult(const char*, void**, int, cuuint64_t)>("cuGetProcAddress", 11030);
  EXPECT_EQ(firstVersion("cuNoSuchFunction", &function, 11030, 0), CUDA_ERROR_NOT_FOUND);
}
