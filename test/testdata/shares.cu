// Cases for a program with a share of 256 MiB, and commands that other tests of shares run.
#include <cufft.h>

#include <chrono>
#include <string>

#define main runCases
#include "../conformance/check.h"
#undef main

static const size_t MiB = 1 << 20, share = 256 * MiB;

static size_t freeBytes() {
  size_t available, total;
  CHECK(cudaMemGetInfo(&available, &total));
  EXPECT(available <= total);
  return available;
}

// An allocator has room for 160 MiB once but not twice, and again after that has been freed.
template <class T, class Allocate, class Release> static void counts(Allocate allocate, Release release) {
  T first, second;
  CHECK(allocate(&first));
  EXPECT(freeBytes() <= share - 160 * MiB);
  EXPECT((int)allocate(&second) == (int)cudaErrorMemoryAllocation);
  (void)cudaGetLastError();
  CHECK(release(first));
  CHECK(allocate(&second));
  CHECK(release(second));
  CHECK(cudaDeviceSynchronize());
  void* all;
  CHECK(cudaMalloc(&all, share));
  CHECK(cudaFree(all));
}

CASE(exactly_the_share) {
  void *small, *all, *more;
  CHECK(cudaMalloc(&small, 100));
  CHECK(cudaFree(small));
  EXPECT(cudaMalloc(&all, share + 1) == cudaErrorMemoryAllocation);
  CHECK(cudaMalloc(&all, share));
  EXPECT(freeBytes() == 0);
  EXPECT(cudaMalloc(&more, 1) == cudaErrorMemoryAllocation);
  CHECK(cudaMemset(all, 1, 100));
  CHECK(cudaFree(all));
  EXPECT(freeBytes() == share);
}

CASE(linear_memory) {
  const auto release = [](void* p) { return cudaFree(p); };
  size_t pitch;
  counts<void*>([](void** p) { return cudaMalloc(p, 160 * MiB); }, release);
  counts<void*>([&](void** p) { return cudaMallocPitch(p, &pitch, 4000, 40960); }, release);
  counts<void*>([](void** p) { return cudaMallocManaged(p, 160 * MiB); }, release);
  counts<void*>([](void** p) { return cudaMallocAsync(p, 160 * MiB, 0); }, [](void* p) { return cudaFreeAsync(p, 0); });
}

CASE(arrays) {
  const cudaChannelFormatDesc format = cudaCreateChannelDesc<float>();
  counts<cudaArray_t>([&](cudaArray_t* a) { return cudaMallocArray(a, &format, 8192, 5120); }, cudaFreeArray);
  counts<cudaMipmappedArray_t>([&](cudaMipmappedArray_t* a) { return cudaMallocMipmappedArray(a, &format, {8192, 4096, 0}, 3); },
                               cudaFreeMipmappedArray);
  cudaArray_t left;
  CHECK(cudaMallocArray(&left, &format, 8192, 5120));
  CHECK(cudaDeviceReset());
  EXPECT(freeBytes() == share);
}

CASE(virtual_memory) {
  CHECK(cudaFree(0));
  CUmemAllocationProp prop = {};
  prop.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  prop.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  const size_t size = 160 * MiB;
  counts<CUmemGenericAllocationHandle>([&](CUmemGenericAllocationHandle* h) { return cuMemCreate(h, size, &prop, 0); }, cuMemRelease);
  // A mapping holds memory without a handle, and so does a handle that was got from the mapping.
  CUmemGenericAllocationHandle h;
  CUdeviceptr at;
  CHECK(cuMemAddressReserve(&at, size, 0, 0, 0));
  CHECK(cuMemCreate(&h, size, &prop, 0));
  CHECK(cuMemMap(at, size, 0, h, 0));
  CHECK(cuMemRelease(h));
  EXPECT(freeBytes() == share - size);
  CHECK(cuMemRetainAllocationHandle(&h, (void*)(at + 4096)));
  CHECK(cuMemUnmap(at, size));
  EXPECT(freeBytes() == share - size);
  CHECK(cuMemRelease(h));
  EXPECT(freeBytes() == share);
}

static cudaGraphExec_t allocatingGraph(cudaStream_t stream, bool together) {
  void *first, *second;
  cudaGraph_t graph;
  cudaGraphExec_t exec;
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  EXPECT(cudaMallocAsync(&first, share + MiB, stream) == cudaErrorMemoryAllocation);
  CHECK(cudaMallocAsync(&first, 160 * MiB, stream));
  if (!together) CHECK(cudaFreeAsync(first, stream));
  CHECK(cudaMallocAsync(&second, 160 * MiB, stream));
  if (together) CHECK(cudaFreeAsync(first, stream));
  CHECK(cudaFreeAsync(second, stream));
  CHECK(cudaStreamEndCapture(stream, &graph));
  CHECK(cudaGraphInstantiate(&exec, graph));
  return exec;
}

CASE(graphs) {
  cudaStream_t stream;
  CHECK(cudaStreamCreate(&stream));
  EXPECT(cudaGraphLaunch(allocatingGraph(stream, true), stream) == cudaErrorMemoryAllocation);
  EXPECT(freeBytes() == share);
  CHECK(cudaGraphLaunch(allocatingGraph(stream, false), stream));
  CHECK(cudaStreamSynchronize(stream));
  EXPECT(freeBytes() == share - 160 * MiB);
  void* all;
  CHECK(cudaMalloc(&all, share));
}

CASE(module_variables) {
  CHECK(cudaFree(0));
  const char* ptx = ".version 7.0\n.target sm_75\n.address_size 64\n.visible .global .align 4 .b8 big[167772160];\n";
  counts<CUmodule>([&](CUmodule* m) { return cuModuleLoadData(m, ptx); }, cuModuleUnload);
}

CASE(heap_limit) {
  EXPECT(cudaDeviceSetLimit(cudaLimitMallocHeapSize, share + 2 * MiB) == cudaErrorMemoryAllocation);
  CHECK(cudaDeviceSetLimit(cudaLimitMallocHeapSize, 160 * MiB));
  EXPECT(freeBytes() == share - 160 * MiB);
}

CASE(library_workspace) {
  cufftHandle plan;
  EXPECT(cufftPlan1d(&plan, 1 << 26, CUFFT_C2C, 1) == CUFFT_ALLOC_FAILED);
  EXPECT(freeBytes() == share);
  EXPECT(cufftPlan1d(&plan, 1 << 22, CUFFT_C2C, 1) == CUFFT_SUCCESS);
  EXPECT(freeBytes() < share);
  EXPECT(cufftDestroy(plan) == CUFFT_SUCCESS);
  EXPECT(freeBytes() == share);
}

// The server allows 8 MiB.
CASE(page_locked_memory) {
  const auto map = [](void** host) {
    void* device;
    const cudaError_t status = cudaHostAlloc(host, 6 * MiB, cudaHostAllocMapped);
    return status != cudaSuccess ? status : cudaHostGetDevicePointer(&device, *host, 0);
  };
  void *first, *second;
  CHECK(map(&first));
  EXPECT(map(&second) == cudaErrorMemoryAllocation);
  CHECK(cudaFreeHost(first));
  CHECK(map(&second));
}

__global__ void add(int* sum, int n) { atomicAdd(sum, n); }
__global__ void await(volatile int* flag) {
  while (*flag == 0) {
  }
}

// Timing must add nothing to a capture, nor spoil it.
CASE(capture_under_a_cap) {
  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t exec;
  int *sum, got;
  size_t nodes;
  CHECK(cudaStreamCreate(&stream));
  CHECK(cudaMalloc(&sum, sizeof got));
  CHECK(cudaMemsetAsync(sum, 0, sizeof got, stream));
  add<<<1, 1, 0, stream>>>(sum, 1);
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  for (int i = 0; i < 10; i++) add<<<1, 1, 0, stream>>>(sum, 10);
  CHECK(cudaStreamEndCapture(stream, &graph));
  CHECK(cudaGraphGetNodes(graph, nullptr, &nodes));
  EXPECT(nodes == 10);
  CHECK(cudaGraphInstantiate(&exec, graph));
  for (int i = 0; i < 20; i++) CHECK(cudaGraphLaunch(exec, stream));
  CHECK(cudaStreamDestroy(stream));
  CHECK(cudaMemcpy(&got, sum, sizeof got, cudaMemcpyDeviceToHost));
  EXPECT(got == 2001);
}

__global__ void last(long long nanoseconds) {
  const auto now = [] {
    long long time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
  };
  for (const long long end = now() + nanoseconds; now() < end;) continue;
}

// Only a lower bound, which a slow machine cannot break: 300 ms at 50%, less what is saved up or paid afterwards.
CASE(graphs_are_charged) {
  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t exec;
  CHECK(cudaStreamCreate(&stream));
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  last<<<1, 1, 0, stream>>>(10000000);
  CHECK(cudaStreamEndCapture(stream, &graph));
  CHECK(cudaGraphInstantiate(&exec, graph));
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < 30; i++) CHECK(cudaGraphLaunch(exec, stream));
  CHECK(cudaStreamSynchronize(stream));
  EXPECT(std::chrono::steady_clock::now() - start > std::chrono::milliseconds(420));
}

CASE(kernel_that_waits_for_a_later_one) {
  cudaStream_t early, late;
  int* flag;
  CHECK(cudaStreamCreateWithFlags(&early, cudaStreamNonBlocking));
  CHECK(cudaStreamCreateWithFlags(&late, cudaStreamNonBlocking));
  CHECK(cudaMalloc(&flag, sizeof *flag));
  CHECK(cudaMemsetAsync(flag, 0, sizeof *flag, early));
  CHECK(cudaStreamSynchronize(early));
  await<<<1, 1, 0, early>>>(flag);
  usleep(100000);  // past the end of its turn
  add<<<1, 1, 0, late>>>(flag, 1);
  CHECK(cudaDeviceSynchronize());
}

// "cards" prints each card's size in MiB and its number on the server. "take MIB" says whether it got that much and how much is
// then free. "wait" reads a line.
int main(int argc, char** argv) {
  const std::string first = argc > 1 ? argv[1] : "";
  if (first != "cards" && first != "take") return runCases(argc, argv);
  for (char** word = argv + 1; *word; word++, fflush(stdout)) {
    if (!strcmp(*word, "cards")) {
      int count = 0;
      if (cudaGetDeviceCount(&count) != cudaSuccess) return 3;
      printf("cards");
      for (int i = 0; i < count; i++) {
        cudaDeviceProp properties;
        size_t available, total, size;
        CHECK(cudaSetDevice(i));
        CHECK(cudaGetDeviceProperties(&properties, i));
        CHECK(cudaMemGetInfo(&available, &total));
        CHECK(cuDeviceTotalMem(&size, i));
        EXPECT(total == size && size == properties.totalGlobalMem);
        printf(" %zu@%d", total / MiB, properties.pciBusID - 1);
      }
      puts("");
    } else if (!strcmp(*word, "take")) {
      void* memory;
      const bool got = cudaMalloc(&memory, atoi(*++word) * MiB) == cudaSuccess;
      printf("%s %zu\n", got ? "got" : "refused", freeBytes() / MiB);
    } else {
      for (int c; (c = getchar()) != '\n' && c != EOF;) continue;
    }
  }
  return 0;
}
