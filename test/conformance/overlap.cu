// A large copy must not hold up another thread's small calls.
#include <thread>

#include "check.h"

constexpr size_t kWords = 8 << 20;
// Each attempt may find the copy over by the time that the other thread runs.
constexpr uint64_t kAttempts = 20;

static cudaStream_t independentStream() {
  cudaStream_t stream;
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

static uint64_t wordAt(const uint64_t* device, cudaStream_t stream) {
  uint64_t word;
  CHECK(cudaMemcpyAsync(&word, device, sizeof word, cudaMemcpyDeviceToHost, stream));
  CHECK(cudaStreamSynchronize(stream));
  return word;
}

CASE(small_calls_finish_during_an_upload) {
  uint64_t* device = deviceZeros<uint64_t>(kWords);
  const cudaStream_t large = independentStream(), small = independentStream();
  bool during = false;
  for (uint64_t attempt = 1; attempt <= kAttempts && !during; attempt++) {
    const std::vector<uint64_t> host(kWords, attempt);
    std::thread copier([&] {
      CHECK(cudaMemcpyAsync(device, host.data(), kWords * 8, cudaMemcpyHostToDevice, large));
      CHECK(cudaStreamSynchronize(large));
    });
    while (wordAt(device, small) != attempt) {
    }
    during = wordAt(device + kWords - 1, small) != attempt;
    copier.join();
    EXPECT_EQ(wordAt(device + kWords - 1, small), attempt);
  }
  EXPECT_EQ(during, true);
}

CASE(small_calls_finish_during_a_download) {
  uint64_t *device = deviceZeros<uint64_t>(kWords), *other = deviceZeros<uint64_t>();
  const cudaStream_t large = independentStream(), small = independentStream();
  bool during = false;
  for (uint64_t attempt = 1; attempt <= kAttempts && !during; attempt++) {
    std::vector<uint64_t> host(kWords, attempt);
    const volatile uint64_t* watched = host.data();
    std::thread copier([&] {
      CHECK(cudaMemcpyAsync(host.data(), device, kWords * 8, cudaMemcpyDeviceToHost, large));
      CHECK(cudaStreamSynchronize(large));
    });
    while (watched[0] != 0) std::this_thread::yield();
    EXPECT_EQ(wordAt(other, small), 0);
    during = watched[kWords - 1] != 0;
    copier.join();
    EXPECT_EQ(host.back(), 0);
  }
  EXPECT_EQ(during, true);
}
