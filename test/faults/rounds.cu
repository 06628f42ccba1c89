// Does rounds of work until its input ends, and checks each against the host's own sums. Every step would show if it were
// lost or made twice. The argument is the largest copy, in bytes.

#include <poll.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <random>
#include <vector>

#define REQUIRE(holds) \
  if (!(holds)) exit((printf("line %d failed: %s\n", __LINE__, cudaGetErrorName(cudaPeekAtLastError())), 1))
#define CHECK(call) REQUIRE((call) == cudaSuccess)

// The hash depends on the order of the launches too.
struct Tally {
  unsigned launches, hash;
};

__global__ void count(Tally *tally, unsigned value, unsigned char *data, unsigned *managed) {
  tally->launches++;
  tally->hash = tally->hash * 31 + value;
  ++*data;
  ++*managed;
}

static void CUDART_CB onHost(void *calls) { ++*(unsigned *)calls; }

int main(int, char **argv) {
  const size_t largest = atol(argv[1]);
  std::mt19937 random(1);
  std::vector<unsigned char> noise(2 * largest), sent(largest), pageable(largest);
  for (auto &byte : noise) byte = random();

  unsigned char *device, *pinned;
  unsigned *managed, rounds = 0, hostCalls = 0;
  Tally *tally, want = {}, got;
  cudaStream_t stream;
  CHECK(cudaMalloc(&device, largest));
  CHECK(cudaMalloc(&tally, sizeof *tally));
  CHECK(cudaMemset(tally, 0, sizeof *tally));
  CHECK(cudaMallocHost(&pinned, largest));
  CHECK(cudaMallocManaged(&managed, sizeof *managed));
  CHECK(cudaStreamCreate(&stream));
  *managed = 0;
  puts("ready");
  fflush(stdout);

  pollfd input = {0, POLLIN, 0};
  do {
    const size_t size = 1 + random() % (largest >> random() % 12);
    unsigned char *expected = &noise[random() % largest], *back = rounds % 2 ? pinned : pageable.data();
    memcpy(sent.data(), expected, size);
    CHECK(cudaMemcpyAsync(device, sent.data(), size, cudaMemcpyHostToDevice, stream));
    memset(sent.data(), 0, size);  // pageable memory is the program's again
    for (int launches = 1 + random() % 8; launches > 0; launches--) {
      const unsigned value = random(), at = value % size;
      count<<<1, 1, 0, stream>>>(tally, value, device + at, managed);
      want = {want.launches + 1, want.hash * 31 + value};
      expected[at]++;
    }
    CHECK(cudaLaunchHostFunc(stream, onHost, &hostCalls));
    CHECK(cudaMemcpyAsync(back, device, size, cudaMemcpyDeviceToHost, stream));
    CHECK(cudaMemcpy(&got, tally, sizeof got, cudaMemcpyDeviceToHost));
    CHECK(cudaDeviceSynchronize());
    rounds++;
    REQUIRE(memcmp(back, expected, size) == 0);
    REQUIRE(got.launches == want.launches && got.hash == want.hash);
    REQUIRE(hostCalls == rounds && *managed == want.launches + rounds - 1);
    ++*managed;
  } while (poll(&input, 1, argv[2] ? atoi(argv[2]) : 0) == 0);  // a second argument is a pause, in milliseconds
  printf("%u rounds, %u launches\n", rounds, got.launches);
}
