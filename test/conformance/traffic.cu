// Workloads whose calls, round trips, bytes and memory the Go tests compare with each other.
//
// nvcc: -lcuda
#include <string>

#include <atomic>
#include <thread>

#include "check.h"

// Makes the module large, even compressed, so that sending it shows in the byte counts.
struct Ballast {
  uint32_t words[8192];
  constexpr Ballast() : words() {
    uint32_t state = 1;
    for (uint32_t& word : words) word = state = state * 1664525u + 1013904223u;
  }
};
__device__ Ballast ballast;

__global__ void add(uint32_t* total, int index) { *total += ballast.words[index]; }

// Launches once, lets more work add to the total, and checks the sum.
template <class Work>
static void afterOneLaunch(Work work) {
  uint32_t* total = deviceZeros<uint32_t>();
  add<<<1, 1>>>(total, 0);
  const uint32_t more = work(total);
  EXPECT_EQ(valueAt(total), Ballast().words[0] + more);
}

CASE(no_launch) { EXPECT_EQ(valueAt(deviceZeros<uint32_t>()), 0); }

CASE(first_kernel) {
  uint32_t* total;
  CHECK(cudaMalloc(&total, sizeof *total));
  CHECK(cudaMemset(total, 0, sizeof *total));
  add<<<1, 1>>>(total, 0);
  EXPECT_EQ(valueAt(total), Ballast().words[0]);
}

CASE(one_launch) {
  afterOneLaunch([](uint32_t*) { return 0; });
}

CASE(launch_on_each_device) {
  for (int device = 0; device < deviceCount(); device++) {
    CHECK(cudaSetDevice(device));
    afterOneLaunch([](uint32_t*) { return 0; });
  }
}

CASE(two_modules_in_turn) {
  uint32_t* stored = deviceZeros<uint32_t>();
  for (int turn = 0; turn < 4; turn++) {
    const std::string ptx = ".version 7.0\n.target sm_75\n.address_size 64\n// " + std::string(sizeof(Ballast), 'x') +
                            "\n.visible .entry store(.param .u64 to) { .reg .u64 %p; ld.param.u64 %p, [to]; st.u32 [%p], " +
                            std::to_string(turn % 2 + 1) + "; ret; }";
    CUmodule module;
    CUfunction store;
    void* arguments[] = {&stored};
    CHECK(cuModuleLoadData(&module, ptx.c_str()));
    CHECK(cuModuleGetFunction(&store, module, "store"));
    CHECK(cuLaunchKernel(store, 1, 1, 1, 1, 1, 1, 0, nullptr, arguments, nullptr));
    EXPECT_EQ(valueAt(stored), turn % 2 + 1);
    CHECK(cuModuleUnload(module));
  }
}

CASE(many_launches) {
  afterOneLaunch([](uint32_t* total) {
    const Ballast host;
    uint32_t sum = 0;
    for (int i = 0; i < 10000; i++) {
      int device = -1;
      add<<<1, 1>>>(total, i % 8192);
      CHECK(cudaGetLastError());
      CHECK(cudaGetDevice(&device));
      EXPECT_EQ(device, 0);
      sum += host.words[i % 8192];
    }
    return sum;
  });
}

CASE(many_properties) {
  afterOneLaunch([](uint32_t*) {
    for (int i = 0; i < 100; i++) {
      cudaDeviceProp properties;
      CHECK(cudaGetDeviceProperties(&properties, i % deviceCount()));
      EXPECT_EQ(properties.warpSize, 32);
    }
    return 0;
  });
}

CASE(many_queued_calls) {
  afterOneLaunch([](uint32_t* total) {
    for (uint32_t i = 1; i <= 100; i++) {
      cudaStream_t stream;
      cudaEvent_t event;
      CHECK(cudaStreamCreate(&stream));
      CHECK(cudaEventCreate(&event));
      CHECK(cudaMemsetAsync(total, 0xff, 4, stream));
      CHECK(cudaEventRecord(event, stream));
      CHECK(cudaStreamWaitEvent(0, event));
      CHECK(cudaMemcpy(total, &i, 4, cudaMemcpyHostToDevice));
      CHECK(cudaEventDestroy(event));
      CHECK(cudaStreamDestroy(stream));
    }
    add<<<1, 1>>>(total, 0);
    return 100;
  });
}

CASE(many_downloads) {
  afterOneLaunch([](uint32_t* total) {
    const uint32_t want = Ballast().words[0];
    for (int i = 0; i < 100; i++) EXPECT_EQ(valueAt(total), want);
    return 0;
  });
}

// What the stack last held, in a struct that was never filled in.
struct Leftovers {
  const void* words[8];
};

__global__ void addBeside(uint32_t* total, Leftovers) { *total += ballast.words[0]; }

// A training loop as frameworks write it: each upload is waited for, and another thread asks when its source is free.
CASE(many_batches) {
  afterOneLaunch([](uint32_t* total) {
    uint32_t *batch = pinnedZeros<uint32_t>(2), *loss = pinnedZeros<uint32_t>();
    const uint32_t word = Ballast().words[0];
    std::atomic<cudaEvent_t> asked{nullptr};
    std::thread loader([&] {
      for (int i = 0; i < 200; i++) {
        while (!asked) usleep(50);
        CHECK(cudaEventQuery(asked));
        asked = nullptr;
      }
    });
    const auto ask = [&](cudaEvent_t event) {
      for (asked = event; asked;) usleep(50);
    };
    cudaEvent_t uploaded, computed;
    CHECK(cudaEventCreate(&uploaded));
    CHECK(cudaEventCreate(&computed));
    CHECK(cudaStreamSynchronize(0));
    for (uint32_t i = 1; i <= 100; i++) {
      CHECK(cudaMemcpyAsync(total, &i, 4, cudaMemcpyHostToDevice));
      CHECK(cudaStreamSynchronize(0));
      CHECK(cudaMemcpy(total, &i, 4, cudaMemcpyHostToDevice));
      CHECK(cudaMemcpyAsync(total, &(*batch = 3 * i), 4, cudaMemcpyHostToDevice));
      CHECK(cudaEventRecord(uploaded));
      addBeside<<<1, 1>>>(total, {{&i, batch, &word}});
      CHECK(cudaEventRecord(computed));
      CHECK(cudaEventSynchronize(uploaded));
      ask(uploaded);
      CHECK(cudaMemcpyAsync(loss, total, 4, cudaMemcpyDeviceToHost));
      CHECK(cudaStreamSynchronize(0));
      ask(computed);
      CHECK(cudaStreamQuery(0));
      EXPECT_EQ(*loss, 3 * i + word);
    }
    loader.join();
    return 300;
  });
}

// As llama.cpp sends its inputs, having once used the legacy stream, for which it never waits.
CASE(many_uploads_beside_the_legacy_stream) {
  afterOneLaunch([](uint32_t* total) {
    CHECK(cudaMemset(total, 0, 4));
    for (uint32_t i = 1; i <= 100; i++) {
      CHECK(cudaMemcpyAsync(total, &i, 4, cudaMemcpyHostToDevice, cudaStreamPerThread));
      CHECK(cudaStreamSynchronize(cudaStreamPerThread));
    }
    add<<<1, 1>>>(total, 0);
    return 100;
  });
}

// Lets a test look at the processes. With no input it does not wait.
static void pauseAt(const char* point) {
  std::printf("%s: %s\n", Case::running, point);
  std::fflush(stdout);
  std::getchar();
}

// Both buffers are resident before the first pause, so any growth after it is the copy's own.
CASE(large_copy) {
  constexpr size_t kWords = 32 << 20;
  std::vector<uint64_t> host(kWords);
  uint64_t* device = deviceZeros<uint64_t>(kWords);
  CHECK(cudaMemset(device, 1, kWords * 8));
  CHECK(cudaDeviceSynchronize());
  for (size_t i = 0; i < kWords; i++) host[i] = i * 0x9e3779b97f4a7c15;
  pauseAt("ready");
  CHECK(cudaMemcpy(device, host.data(), kWords * 8, cudaMemcpyHostToDevice));
  std::memset(host.data(), 0, kWords * 8);
  CHECK(cudaMemcpy(host.data(), device, kWords * 8, cudaMemcpyDeviceToHost));
  for (size_t i = 0; i < kWords; i++) EXPECT_EQ(host[i], i * 0x9e3779b97f4a7c15);
  pauseAt("copied");
}
