// cuFFT, against the definition of the transform. The cases named steps_* also have their round trips counted.
//
// libraries: cufft
#include <cufftXt.h>

#include <complex>

#include "blas.h"

using Complex = std::complex<double>;
using Single = std::complex<float>;

// The transform of an array in C's order, at the element whose coordinates are those of index k.
template <class T>
static Complex transformAt(const T* x, const std::vector<int>& shape, int k, int direction = CUFFT_FORWARD, int stride = 1) {
  int points = 1;
  for (int size : shape) points *= size;
  Complex sum;
  for (int i = 0; i < points; i++) {
    double turns = 0;
    int a = i, b = k;
    for (int d = shape.size(); d-- > 0; a /= shape[d], b /= shape[d]) turns += double(a % shape[d]) * (b % shape[d]) / shape[d];
    sum += Complex(x[i * stride]) * std::polar(1.0, direction * 2 * M_PI * turns);
  }
  return sum;
}

static bool near(Complex got, Complex want) { return std::abs(got - want) < 2e-3; }

// Two complex signals of that shape, one after the other.
struct Signals {
  std::vector<int> shape;
  int points = 1;
  std::vector<Single> x;
  cufftComplex *in, *out;

  explicit Signals(std::vector<int> sizes) : shape(sizes) {
    for (int size : shape) points *= size;
    const auto parts = smallNumbers<float>(4 * points, points);
    for (int i = 0; i < 2 * points; i++) x.emplace_back(parts[2 * i], parts[2 * i + 1]);
    in = reinterpret_cast<cufftComplex*>(upload(x));
    out = deviceZeros<cufftComplex>(x.size());
  }

  void expect(int batch, int direction = CUFFT_FORWARD) const {
    const auto y = download(reinterpret_cast<Single*>(out), x.size());
    for (int i = 0; i < 2 * points; i++)
      EXPECT(near(y[i], i < batch * points ? transformAt(&x[i / points * points], shape, i % points, direction) : 0));
    CHECK(cudaMemset(out, 0, x.size() * sizeof *out));
  }

  void run(cufftHandle plan, int batch) const {
    for (int direction : {CUFFT_FORWARD, CUFFT_INVERSE}) {
      CHECK(cufftExecC2C(plan, in, out, direction));
      expect(batch, direction);
    }
    CHECK(cufftDestroy(plan));
  }
};

static cufftHandle newPlan() {
  cufftHandle plan;
  CHECK(cufftCreate(&plan));
  return plan;
}

// The second time, each plan is one that the client has seen made.
CASE(every_form_of_plan) {
  const Signals line({15}), plane({4, 6}), solid({2, 3, 5});
  int n[] = {4, 6};
  long long wide[] = {2, 3, 5};
  for (int time = 0; time < 2; time++) {
    cufftHandle plan;
    size_t size;
    CHECK(cufftPlan1d(&plan, 15, CUFFT_C2C, 2));
    line.run(plan, 2);
    CHECK(cufftPlan2d(&plan, 4, 6, CUFFT_C2C));
    plane.run(plan, 1);
    CHECK(cufftPlan3d(&plan, 2, 3, 5, CUFFT_C2C));
    solid.run(plan, 1);
    CHECK(cufftPlanMany(&plan, 2, n, nullptr, 1, 0, nullptr, 1, 0, CUFFT_C2C, 2));
    plane.run(plan, 2);
    CHECK(cufftMakePlan1d(plan = newPlan(), 15, CUFFT_C2C, 1, &size));
    line.run(plan, 1);
    CHECK(cufftMakePlan2d(plan = newPlan(), 4, 6, CUFFT_C2C, &size));
    plane.run(plan, 1);
    CHECK(cufftMakePlan3d(plan = newPlan(), 2, 3, 5, CUFFT_C2C, &size));
    solid.run(plan, 1);
    CHECK(cufftMakePlanMany(plan = newPlan(), 2, n, n, 1, 24, n, 1, 24, CUFFT_C2C, 2, &size));
    plane.run(plan, 2);
    CHECK(cufftMakePlanMany64(plan = newPlan(), 3, wide, nullptr, 1, 0, nullptr, 1, 0, CUFFT_C2C, 2, &size));
    solid.run(plan, 2);
    CHECK(cufftXtMakePlanMany(plan = newPlan(), 3, wide, wide, 1, 30, CUDA_C_32F, wide, 1, 30, CUDA_C_32F, 2, &size, CUDA_C_32F));
    CHECK(cufftXtExec(plan, solid.in, solid.out, CUFFT_INVERSE));
    solid.expect(2, CUFFT_INVERSE);
    solid.run(plan, 2);
  }
}

// Three interleaved signals, to spectra that have room between them, and back.
template <class Real, class Pair, class Forward, class Backward>
static void realAndBack(cufftType there, cufftType back, Forward forward, Backward backward) {
  int n = 10, room = 8;
  const auto x = smallNumbers<Real>(3 * n, 5);
  Real *in = upload(x), *again = deviceZeros<Real>(x.size());
  Pair* spectra = deviceZeros<Pair>(3 * room);
  cufftHandle plans[2];
  CHECK(cufftPlanMany(&plans[0], 1, &n, &n, 3, 1, &room, 1, room, there, 3));
  CHECK(cufftPlanMany(&plans[1], 1, &n, &room, 1, room, &n, 3, 1, back, 3));
  CHECK(forward(plans[0], in, spectra));
  const auto y = download(spectra, 3 * room);
  for (int signal = 0; signal < 3; signal++)
    for (int k = 0; k <= n / 2; k++) EXPECT(near({y[signal * room + k].x, y[signal * room + k].y}, transformAt(&x[signal], {n}, k, CUFFT_FORWARD, 3)));
  CHECK(backward(plans[1], spectra, again));
  const auto scaled = download(again, x.size());
  for (size_t i = 0; i < x.size(); i++) EXPECT(near(scaled[i], n * x[i]));
  for (cufftHandle plan : plans) CHECK(cufftDestroy(plan));
}

CASE(real_signals_with_strides) {
  realAndBack<float, cufftComplex>(CUFFT_R2C, CUFFT_C2R, cufftExecR2C, cufftExecC2R);
  realAndBack<double, cufftDoubleComplex>(CUFFT_D2Z, CUFFT_Z2D, cufftExecD2Z, cufftExecZ2D);
}

CASE(managed_memory_in_a_graph) {
  constexpr int n = 12;
  Complex* data;
  cudaStream_t stream;
  cufftHandle plan;
  CHECK(cudaMallocManaged(&data, n * sizeof *data));
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  CHECK(cufftPlan1d(&plan, n, CUFFT_Z2Z, 1));
  CHECK(cufftSetStream(plan, stream));
  auto* operand = reinterpret_cast<cufftDoubleComplex*>(data);
  cudaGraphExec_t exec = captured(stream, [&] { CHECK(cufftExecZ2Z(plan, operand, operand, CUFFT_FORWARD)); });
  for (int replay = 0; replay < 3; replay++) {
    const auto x = smallNumbers<double>(n, replay);
    std::copy(x.begin(), x.end(), data);
    if (replay == 0) CHECK(cufftExecZ2Z(plan, operand, operand, CUFFT_FORWARD));
    if (replay > 0) CHECK(cudaGraphLaunch(exec, stream));
    CHECK(cudaStreamSynchronize(stream));
    for (int k = 0; k < n; k++) EXPECT(near(data[k], transformAt(x.data(), {n}, k)));
  }
}

// Each fails at once, and leaves nothing behind for a later call.
CASE(mistakes) {
  const Signals s({8});
  cufftHandle plan = newPlan(), never;
  size_t size;
  EXPECT_ERROR(cufftExecC2C(plan, s.in, s.out, CUFFT_FORWARD));
  for (int time = 0; time < 2; time++) EXPECT_EQ(cufftPlan1d(&never, 0, CUFFT_C2C, 1), CUFFT_INVALID_SIZE);
  EXPECT_ERROR(cufftPlan1d(&never, 8, cufftType(1), 1));
  CHECK(cufftMakePlan1d(plan, 8, CUFFT_C2C, 1, &size));
  EXPECT_ERROR(cufftExecC2C(plan, nullptr, s.out, CUFFT_FORWARD));
  s.run(plan, 1);
  EXPECT_EQ(cufftExecC2C(plan, s.in, s.out, CUFFT_FORWARD), CUFFT_INVALID_PLAN);
  EXPECT_EQ(cufftDestroy(plan), CUFFT_INVALID_PLAN);
#ifdef CUFFT_PLAN_NULL
  CHECK(cufftDestroy(CUFFT_PLAN_NULL));
#endif
  CHECK(cudaDeviceSynchronize());
}

// As a framework does it: a new plan each time, with a work area of its own.
static void steps(int count) {
  const Signals s({4, 6});
  void* area = deviceZeros(1 << 20);
  cudaStream_t stream;
  CHECK(cudaStreamCreate(&stream));
  for (int step = 0; step < count; step++) {
    const cufftHandle plan = newPlan();
    long long n[] = {4, 6};
    size_t estimate = SIZE_MAX, size = SIZE_MAX, again = 1;
    int version = 0;
    CHECK(cufftGetVersion(&version));
    EXPECT(version > 10000);
    CHECK(cufftEstimate2d(4, 6, CUFFT_C2C, &estimate));
    CHECK(cufftSetAutoAllocation(plan, 0));
    CHECK(cufftXtMakePlanMany(plan, 2, n, nullptr, 1, 0, CUDA_C_32F, nullptr, 1, 0, CUDA_C_32F, 2, &size, CUDA_C_32F));
    CHECK(cufftGetSize(plan, &again));
    EXPECT(estimate <= 1 << 20 && size <= 1 << 20 && again == size);
    CHECK(cufftSetWorkArea(plan, area));
    CHECK(cufftSetStream(plan, stream));
    CHECK(cufftXtExec(plan, s.in, s.out, CUFFT_FORWARD));
    CHECK(cufftDestroy(plan));
  }
  s.expect(2);
}

CASE(steps_one) { steps(1); }
CASE(steps_many) { steps(100); }

CASE(large_plans) {
  for (int time = 0; time < 3; time++) {
    cufftHandle plan;
    CHECK(cufftPlan2d(&plan, 2048, 1024, CUFFT_C2C));
    CHECK(cufftDestroy(plan));
  }
}
