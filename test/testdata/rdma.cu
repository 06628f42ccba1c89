// Workloads whose cost on RDMA rdma_test.go counts, and victims for it to kill.
#include <csignal>

#include "../conformance/order.h"

constexpr size_t kBytes = 4 << 20;

static void pauseAt(const char* point) {
  std::printf("%s: %s\n", Case::running, point);
  std::fflush(stdout);
  std::getchar();
}

static void calls(int count) {
  const uint32_t* word = deviceZeros<uint32_t>();
  for (int i = 0; i < count; i++) EXPECT_EQ(valueAt(word), 0);
}

CASE(one_call) { calls(1); }
CASE(more_calls) { calls(201); }

static void thereAndBack(unsigned char* from, unsigned char* device, unsigned char* to, uint32_t seed) {
  const Bytes want = randomBytes(kBytes, seed);
  std::memcpy(from, want.data(), kBytes);
  if (seed % 2) {
    CHECK(cudaMemcpyAsync(device, from, kBytes, cudaMemcpyHostToDevice));
    CHECK(cudaMemcpyAsync(to, device, kBytes, cudaMemcpyDeviceToHost));
    CHECK(cudaDeviceSynchronize());
  } else {
    CHECK(cudaMemcpy(device, from, kBytes, cudaMemcpyHostToDevice));
    CHECK(cudaMemcpy(to, device, kBytes, cudaMemcpyDeviceToHost));
  }
  EXPECT(std::memcmp(to, want.data(), kBytes) == 0);
}

// One buffer of each page-locked kind. The registered one shares its first and last page with the heap.
struct Buffers {
  unsigned char* device = deviceZeros(kBytes);
  unsigned char* allocated = pinnedZeros<unsigned char>(kBytes);
  unsigned char* registered = static_cast<unsigned char*>(std::malloc(kBytes + 100)) + 100;
  Buffers() { CHECK(cudaHostRegister(registered, kBytes, cudaHostRegisterDefault)); }
  void round(uint32_t i) { i / 2 % 2 ? thereAndBack(allocated, device, registered, i) : thereAndBack(registered, device, allocated, i); }
};

CASE(pinned) {
  Buffers b;
  for (int i = 0; i < 4; i++) b.round(i);
}

// Eight of the largest pieces, and a short one.
CASE(large) {
  constexpr size_t kWords = (8 * kBytes + (64 << 10)) / 8;
  uint64_t *device, *host = pinnedZeros<uint64_t>(kWords);
  CHECK(cudaMalloc(&device, 8 * kWords));
  for (size_t i = 0; i < kWords; i++) host[i] = ~i;
  CHECK(cudaMemcpy(device, host, 8 * kWords, cudaMemcpyHostToDevice));
  std::memset(host, 0, 8 * kWords);
  CHECK(cudaMemcpy(host, device, 8 * kWords, cudaMemcpyDeviceToHost));
  size_t wrong = 0;
  for (size_t i = 0; i < kWords; i++) wrong += host[i] != ~i;
  EXPECT_EQ(wrong, 0);
}

CASE(one_round) { Buffers().round(0); }

CASE(pageable) {
  Bytes from(kBytes), to(kBytes);
  thereAndBack(from.data(), deviceZeros(kBytes), to.data(), 0);
}

// Offers cross in both directions, among other threads' small calls.
CASE(threads) {
  std::vector<std::thread> threads;
  for (int i = 0; i < 3; i++)
    threads.emplace_back([i] {
      constexpr size_t kSize = (1 << 20) + 70000;
      const cudaStream_t stream = newStream();
      unsigned char *device = deviceZeros(kSize), *host = pinnedZeros<unsigned char>(kSize);
      for (int round = 0; round < 4; round++) {
        const Bytes want = randomBytes(kSize, 10 * i + round);
        std::memcpy(host, want.data(), kSize);
        CHECK(cudaMemcpyAsync(device, host, kSize, cudaMemcpyHostToDevice, stream));
        CHECK(cudaStreamSynchronize(stream));
        std::memset(host, 0, kSize);
        CHECK(cudaMemcpyAsync(host, device, kSize, cudaMemcpyDeviceToHost, stream));
        CHECK(cudaStreamSynchronize(stream));
        EXPECT(std::memcmp(host, want.data(), kSize) == 0);
      }
    });
  calls(50);
  for (auto& thread : threads) thread.join();
}

// The first upload makes the worker allocate, which may wait for the host function.
CASE(gated) {
  constexpr size_t kSize = 1 << 20;
  unsigned char *device = deviceZeros(kSize), *host = pinnedZeros<unsigned char>(kSize);
  const Bytes want = randomBytes(kSize, 1);
  std::memcpy(host, want.data(), kSize);
  const cudaStream_t held = newStream(), other = newStream();
  Gate gate(held);
  CHECK(cudaMemcpyAsync(device, host, kSize, cudaMemcpyHostToDevice, other));
  gate.open();
  CHECK(cudaDeviceSynchronize());
  EXPECT(download(device, kSize) == want);
}

CASE(freed) {
  Buffers b;
  b.round(0);
  pauseAt("copied");
  CHECK(cudaFreeHost(b.allocated));
  CHECK(cudaHostUnregister(b.registered));
  CHECK(cudaDeviceReset());
  Buffers again;  // likely at the same addresses, in other pages
  again.round(1);
  CHECK(cudaDeviceReset());
  calls(1);
  CHECK(cudaDeviceReset());
  pauseAt("released");
}

CASE(forked) {
  Buffers b;
  b.round(0);
  const auto scribble = [&] {
    std::memset(b.allocated, 1, kBytes);
    std::memset(b.registered - 100, 2, kBytes);
  };
  const pid_t lasting = startChild([] { pause(); });
  awaitChild(startChild(scribble));
  b.round(2);  // the parent's writes must not move its pages
  b.round(1);
  kill(lasting, SIGKILL);
}

CASE(bad_pointer) {
  unsigned char* device = deviceZeros(kBytes);
  void* host = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  EXPECT_EQ(mprotect(static_cast<char*>(host) + kBytes - (512 << 10), 512 << 10, PROT_NONE), 0);
  EXPECT_EQ(cudaMemcpy(device, host, kBytes, cudaMemcpyHostToDevice), cudaErrorInvalidValue);
  EXPECT_EQ(cudaMemcpy(host, device, kBytes, cudaMemcpyDeviceToHost), cudaErrorInvalidValue);
  calls(1);
}

// Copies until a call fails, and then ends as the victim of failure_test.go does. A child outlives it.
static void copyForEver(cudaMemcpyKind kind) {
  Buffers b;
  b.round(0);
  startChild([] { close(1), close(2), pause(); });
  std::puts("ready");
  std::fflush(stdout);
  const bool up = kind == cudaMemcpyHostToDevice;
  cudaError_t error;
  while (!(error = cudaMemcpy(up ? b.device : b.allocated, up ? b.allocated : b.device, kBytes, kind))) continue;
  std::printf("error %s\n", cudaGetErrorName(error));
  std::exit(cudaDeviceSynchronize() != cudaSuccess ? 3 : 4);
}

CASE(uploading) { copyForEver(cudaMemcpyHostToDevice); }
CASE(downloading) { copyForEver(cudaMemcpyDeviceToHost); }
