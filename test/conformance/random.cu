// cuRAND, against its own device API run on the CPU. The cases named steps_* also have their round trips counted.
//
// libraries: curand
#define QUALIFIERS static inline __host__ __device__
#include <curand.h>
#include <curand_kernel.h>

#include <cmath>

#include "blas.h"

constexpr unsigned long long seed = 0x123456789abcdefULL;

// The documented order of the default generator: 4,096 subsequences take turns.
static unsigned numberAt(size_t position) {
  curandStateXORWOW_t state;
  curand_init(seed, position % 4096, position / 4096, &state);
  return curand(&state);
}

static curandGenerator_t newGenerator(decltype(curandCreateGenerator) create = curandCreateGenerator) {
  curandGenerator_t g;
  CHECK(create(&g, CURAND_RNG_PSEUDO_DEFAULT));
  CHECK(curandSetPseudoRandomGeneratorSeed(g, seed));
  CHECK(curandSetGeneratorOrdering(g, CURAND_ORDERING_PSEUDO_LEGACY));
  return g;
}

static void expectNumbers(const unsigned* got, size_t count, size_t first) {
  for (size_t i = 0; i < count; i += 1 + count / 50) EXPECT_EQ(got[i], numberAt(first + i));
  EXPECT_EQ(got[count - 1], numberAt(first + count - 1));
}

CASE(seed_and_offset) {
  curandGenerator_t g = newGenerator();
  unsigned* out = deviceZeros<unsigned>(5001);
  CHECK(curandSetGeneratorOffset(g, 77));
  for (int first : {77, 5077}) {
    CHECK(curandGenerate(g, out, 5000));
    expectNumbers(download(out, 5000).data(), 5000, first);
  }
  EXPECT_EQ(valueAt(out + 5000), 0);
  CHECK(curandDestroyGenerator(g));
}

// Each distribution on the device and on the host, which must agree, with the mean that it should have.
template <class T, class... Parameters>
static void expectMean(double mean, curandStatus_t (*generate)(curandGenerator_t, T*, size_t, Parameters...), Parameters... parameters) {
  constexpr int n = 20000;
  curandGenerator_t onDevice = newGenerator(), onHost = newGenerator(curandCreateGeneratorHost);
  T* out = deviceZeros<T>(n);
  std::vector<T> host(n + 1, 9);
  CHECK(generate(onDevice, out, n, parameters...));
  CHECK(generate(onHost, host.data(), n, parameters...));
  const auto device = download(out, n);
  double sum = 0, apart = 0;
  for (int i = 0; i < n; i++) sum += host[i], apart += std::abs(double(host[i]) - device[i]);
  EXPECT(std::abs(sum / n / mean - 1) < 0.02 && apart / n < 1e-3 && host[n] == 9);
  for (auto g : {onDevice, onHost}) CHECK(curandDestroyGenerator(g));
}

CASE(distributions) {
  expectMean(0.5, curandGenerateUniform);
  expectMean(0.5, curandGenerateUniformDouble);
  expectMean(7, curandGenerateNormal, 7.0f, 2.0f);
  expectMean(-7, curandGenerateNormalDouble, -7.0, 2.0);
  expectMean(std::exp(1.125), curandGenerateLogNormal, 1.0f, 0.5f);
  expectMean(std::exp(1.125), curandGenerateLogNormalDouble, 1.0, 0.5);
  expectMean(12, curandGeneratePoisson, 12.0);
}

// More than one call's arguments may hold.
CASE(a_large_host_output) {
  const size_t n = (17 << 20) + 3;
  std::vector<unsigned> out(n + 1, 9);
  curandGenerator_t g = newGenerator(curandCreateGeneratorHost);
  CHECK(curandGenerate(g, out.data(), 5));
  EXPECT_EQ(curandGenerateNormal(g, reinterpret_cast<float*>(out.data()), n, 0, 1), CURAND_STATUS_LENGTH_NOT_MULTIPLE);
  CHECK(curandGenerate(g, out.data(), n));
  expectNumbers(out.data(), n, 5);
  EXPECT_EQ(out[n], 9);
}

// In the first dimension a point is its Gray code backwards. The second has Pascal's triangle for its matrix.
static unsigned sobolAt(int dimension, unsigned point) {
  unsigned x = 0, direction = 1u << 31;
  for (unsigned code = point ^ point >> 1; code != 0; code >>= 1) {
    x ^= code & 1 ? direction : 0;
    direction = direction >> 1 ^ (dimension == 1 ? direction : 0);
  }
  return x;
}

CASE(quasirandom_dimensions) {
  curandGenerator_t g;
  for (bool onHost : {false, true}) {
    const size_t points = onHost ? 1500001 : 101;
    std::vector<unsigned> out(3 * points);
    unsigned* to = onHost ? out.data() : deviceZeros<unsigned>(out.size());
    CHECK((onHost ? curandCreateGeneratorHost : curandCreateGenerator)(&g, CURAND_RNG_QUASI_SOBOL32));
    CHECK(curandSetQuasiRandomGeneratorDimensions(g, 3));
    CHECK(curandSetGeneratorOffset(g, 6));
    EXPECT_EQ(curandGenerate(g, to, out.size() - 1), CURAND_STATUS_LENGTH_NOT_MULTIPLE);
    CHECK(curandGenerate(g, to, out.size()));
    if (!onHost) out = download(to, out.size());
    for (int d = 0; d < 2; d++)
      for (size_t i = 0; i < points; i++) EXPECT_EQ(out[d * points + i], sobolAt(d, 6 + i));
  }
  // As NVIDIA's host generator gives it.
  const std::vector<unsigned> far{0xa6a3348b, 0xf228c15d, 0xb0379753, 0x1954449, 0x3462899f, 0x2620e725, 0x6f6cde69, 0xc8b78d2b};
  std::vector<unsigned> point(8);
  CHECK(curandSetQuasiRandomGeneratorDimensions(g, 8));
  CHECK(curandSetGeneratorOffset(g, 0x9e3779b9));
  CHECK(curandGenerate(g, point.data(), 8));
  EXPECT(point == far);
}

CASE(managed_memory_in_a_graph) {
  curandGenerator_t g = newGenerator();
  unsigned* out;
  cudaStream_t stream;
  CHECK(cudaMallocManaged(&out, 4096 * sizeof *out));
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  CHECK(curandSetStream(g, stream));
  CHECK(curandGenerate(g, out, 4096));
  CHECK(cudaStreamSynchronize(stream));
  cudaGraphExec_t exec = captured(stream, [&] { CHECK(curandGenerate(g, out, 4096)); });
  expectNumbers(out, 4096, 0);
  CHECK(cudaGraphLaunch(exec, stream));
  CHECK(cudaStreamSynchronize(stream));
  expectNumbers(out, 4096, 4096);
}

CASE(mistakes) {
  curandGenerator_t g = newGenerator(), quasi;
  float* out = deviceZeros<float>(8);
  EXPECT_EQ(curandCreateGenerator(&quasi, curandRngType_t(99)), CURAND_STATUS_TYPE_ERROR);
  CHECK(curandCreateGenerator(&quasi, CURAND_RNG_QUASI_DEFAULT));
  EXPECT_EQ(curandSetPseudoRandomGeneratorSeed(quasi, 1), CURAND_STATUS_TYPE_ERROR);
  EXPECT_EQ(curandSetQuasiRandomGeneratorDimensions(g, 2), CURAND_STATUS_TYPE_ERROR);
  EXPECT_EQ(curandSetQuasiRandomGeneratorDimensions(quasi, 20001), CURAND_STATUS_OUT_OF_RANGE);
  EXPECT_EQ(curandSetGeneratorOrdering(g, CURAND_ORDERING_QUASI_DEFAULT), CURAND_STATUS_OUT_OF_RANGE);
  EXPECT_EQ(curandGenerateNormal(g, out, 3, 0, 1), CURAND_STATUS_LENGTH_NOT_MULTIPLE);
  EXPECT_EQ(curandGenerateLongLong(g, reinterpret_cast<unsigned long long*>(out), 2), CURAND_STATUS_TYPE_ERROR);
  EXPECT_EQ(curandGeneratePoisson(g, reinterpret_cast<unsigned*>(out), 2, -1), CURAND_STATUS_OUT_OF_RANGE);
  EXPECT_EQ(curandGenerateUniform(nullptr, out, 2), CURAND_STATUS_NOT_INITIALIZED);
  CHECK(cudaDeviceSynchronize());
}

static void steps(int count) {
  unsigned* out = deviceZeros<unsigned>(64);
  for (int step = 0; step < count; step++) {
    curandGenerator_t g = newGenerator();
    CHECK(curandSetStream(g, cudaStreamLegacy));
    CHECK(curandGenerateNormal(g, reinterpret_cast<float*>(out), 64, 0, 1));
    CHECK(curandSetGeneratorOffset(g, step));
    CHECK(curandGenerate(g, out, 64));
    CHECK(curandDestroyGenerator(g));
  }
  expectNumbers(download(out, 64).data(), 64, count - 1);
}

CASE(steps_one) { steps(1); }
CASE(steps_many) { steps(20); }
