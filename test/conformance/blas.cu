// cuBLAS and cuBLASLt. The cases named steps_* also have their round trips counted.
//
// libraries: cublas cublaslt
#include <cublasLt.h>
#include <cublas_v2.h>

#include <complex>
#include <thread>

#include "blas.h"

// From cublas.h, which cannot be included beside cublas_v2.h.
namespace legacy {
#undef cublasSdot
#undef cublasZdotu
#undef cublasCdotu
#undef cublasZgemm
#undef cublasStrmm
#undef cublasIsamax
extern "C" {
cublasStatus_t cublasInit(), cublasShutdown(), cublasGetError(), cublasAlloc(int, int, void**), cublasFree(void*);
float cublasSdot(int, const float*, int, const float*, int);
int cublasIsamax(int, const float*, int);
cuComplex cublasCdotu(int, const cuComplex*, int, const cuComplex*, int);
cuDoubleComplex cublasZdotu(int, const cuDoubleComplex*, int, const cuDoubleComplex*, int);
void cublasZgemm(char, char, int, int, int, cuDoubleComplex, const cuDoubleComplex*, int, const cuDoubleComplex*, int, cuDoubleComplex,
                 cuDoubleComplex*, int);
void cublasStrmm(char, char, char, char, int, int, float, const float*, int, float*, int);
}
}  // namespace legacy

using Complex = std::complex<double>;
constexpr auto T = CUBLAS_OP_T, PLAIN = CUBLAS_OP_N;

static cublasHandle_t newHandle() {
  cublasHandle_t handle;
  CHECK(cublasCreate(&handle));
  return handle;
}

static cublasStatus_t sgemm(cublasHandle_t h, Product<float>& p, const float* alpha, const float* beta) {
  return cublasSgemm(h, T, PLAIN, M, N, K, alpha, p.A, LDA, p.B, LDB, beta, p.C, LDC);
}

static const float two = 2, one = 1, minusOne = -1;

CASE(settings) {
  cublasHandle_t h = newHandle();
  cudaStream_t stream, got = cudaStreamPerThread;
  cublasPointerMode_t pointers;
  cublasMath_t math;
  int version = 0, major = 0;
  CHECK(cublasGetStream(h, &got));
  CHECK(cublasGetPointerMode(h, &pointers));
  CHECK(cublasGetMathMode(h, &math));
  EXPECT(got == nullptr && pointers == CUBLAS_POINTER_MODE_HOST && math == CUBLAS_DEFAULT_MATH);
  CHECK(cudaStreamCreate(&stream));
  CHECK(cublasSetStream(h, stream));
  CHECK(cublasSetMathMode(h, CUBLAS_TF32_TENSOR_OP_MATH));
  CHECK(cublasGetStream(h, &got));
  CHECK(cublasGetMathMode(h, &math));
  EXPECT(got == stream && math == CUBLAS_TF32_TENSOR_OP_MATH);
  EXPECT_EQ(cublasSetPointerMode(h, cublasPointerMode_t(7)), CUBLAS_STATUS_INVALID_VALUE);
  EXPECT_EQ(cublasSetWorkspace(h, deviceZeros(1024) + 8, 512), CUBLAS_STATUS_INVALID_VALUE);
  EXPECT_EQ(cublasSetStream(nullptr, stream), CUBLAS_STATUS_NOT_INITIALIZED);
  CHECK(cublasGetVersion(h, &version));
  CHECK(cublasGetProperty(MAJOR_VERSION, &major));
  EXPECT(major >= 12 && version / 10000 == major && cublasLtGetVersion() == size_t(version));
  EXPECT(!std::strcmp(cublasGetStatusName(CUBLAS_STATUS_NOT_SUPPORTED), "CUBLAS_STATUS_NOT_SUPPORTED"));
  EXPECT(*cublasGetStatusString(CUBLAS_STATUS_NOT_SUPPORTED));
  CHECK(cublasDestroy(h));
}

CASE(pointer_modes) {
  cublasHandle_t h = newHandle();
  Product<float> p;
  float alpha = 2, dot = 0, want = 0;
  CHECK(sgemm(h, p, &alpha, &minusOne));
  alpha = 100;  // a host scalar has been read by now
  p.expect(2, -1);
  for (int i = 0; i < K; i++) want += p.a[2 * i] * p.b[3 * i];
  CHECK(cublasSdot_v2(h, K, p.A, 2, p.B, 3, &dot));
  EXPECT(dot == want && want != 0);

  float* scalars = upload(std::vector<float>{0, 3});
  CHECK(cublasSetPointerMode(h, CUBLAS_POINTER_MODE_DEVICE));
  CHECK(cublasSdot_v2(h, K, p.A, 2, p.B, 3, scalars));
  CHECK(sgemm(h, p, scalars, scalars + 1));
  p.expect(want, 3);

  float a = 3, b = 4, c, s;
  CHECK(cublasSetPointerMode(h, CUBLAS_POINTER_MODE_HOST));
  CHECK(cublasSrotg(h, &a, &b, &c, &s));
  EXPECT(std::abs(a - 5) + std::abs(c - 0.6) + std::abs(s - 0.8) < 1e-5);
}

template <class Scalar, class Out, class In>
static void gemmEx(cublasHandle_t h, cudaDataType in, cudaDataType out, cublasComputeType_t compute, Scalar alpha, Scalar beta) {
  Product<Out, In> p;
  CHECK(cublasGemmEx(h, T, PLAIN, M, N, K, atPageEnd(alpha), p.A, in, LDA, p.B, in, LDB, atPageEnd(beta), p.C, out, LDC, compute,
                     CUBLAS_GEMM_DEFAULT));
  p.expect(Out(alpha), Out(beta));
}

CASE(scalars_follow_the_compute_type) {
  cublasHandle_t h = newHandle();
  gemmEx<__half, __half, __half>(h, CUDA_R_16F, CUDA_R_16F, CUBLAS_COMPUTE_16F, 2.f, -1.f);
  gemmEx<float, __half, __half>(h, CUDA_R_16F, CUDA_R_16F, CUBLAS_COMPUTE_32F, 2, -1);
  gemmEx<int, int, int8_t>(h, CUDA_R_8I, CUDA_R_32I, CUBLAS_COMPUTE_32I, 1, 1);
  gemmEx<double, double, double>(h, CUDA_R_64F, CUDA_R_64F, CUBLAS_COMPUTE_64F, 0.5, 3);
  using Single = std::complex<float>;
  gemmEx<Single, Single, Single>(h, CUDA_C_32F, CUDA_C_32F, CUBLAS_COMPUTE_32F, {1, 2}, {0, -1});
  gemmEx<Complex, Complex, Complex>(h, CUDA_C_64F, CUDA_C_64F, CUBLAS_COMPUTE_64F, {1, 2}, {0, -1});

  __half* x = upload(std::vector<__half>{3.f, 4.f});
  __half* norm = atPageEnd(__half(0.f));
  CHECK(cublasNrm2Ex(h, 2, x, CUDA_R_16F, 1, norm, CUDA_R_16F, CUDA_R_32F));
  EXPECT(float(*norm) == 5);
}

CASE(bad_arguments_fail_at_once) {
  cublasHandle_t h = newHandle();
  Product<float> p;
  // The library prints its complaint on standard output.
  const int out = dup(1);
  dup2(2, 1);
  EXPECT_EQ(cublasSgemm(h, T, PLAIN, M, N, K, &two, p.A, K - 1, p.B, LDB, &two, p.C, LDC), CUBLAS_STATUS_INVALID_VALUE);
  EXPECT_EQ(cublasSgemm(h, T, PLAIN, M, -1, K, &two, p.A, LDA, p.B, LDB, &two, p.C, LDC), CUBLAS_STATUS_INVALID_VALUE);
  EXPECT_EQ(cublasSgemv(h, PLAIN, M, N, &two, p.A, LDA, p.B, 0, &two, p.C, 1), CUBLAS_STATUS_INVALID_VALUE);
  EXPECT_EQ(cublasGemmEx(h, T, PLAIN, M, N, K, &two, p.A, CUDA_R_32F, LDA, p.B, CUDA_R_16F, LDB, &two, p.C, CUDA_R_8I, LDC,
                         CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
            CUBLAS_STATUS_NOT_SUPPORTED);
  std::fflush(stdout);
  dup2(out, 1);
  EXPECT(p.matches());
}

CASE(batches) {
  cublasHandle_t h = newHandle();
  Product<float> p(3);
  float **A = p.each(p.A, p.strideA), **B = p.each(p.B, p.strideB), **C = p.each(p.C, p.strideC);
  CHECK(cublasSgemmBatched(h, T, PLAIN, M, N, K, &two, A, LDA, B, LDB, &one, C, LDC, 3));
  p.expect(2, 1);
  CHECK(cublasSgemmStridedBatched_64(h, T, PLAIN, M, N, K, &one, p.A, LDA, p.strideA, p.B, LDB, p.strideB, &minusOne, p.C, LDC, p.strideC, 3));
  p.expect(1, -1);

  const cublasOperation_t transa[] = {T, T}, transb[] = {PLAIN, PLAIN};
  const int m[] = {M, M}, n[] = {N, N}, k[] = {K, K}, lda[] = {LDA, LDA}, ldb[] = {LDB, LDB}, ldc[] = {LDC, LDC}, sizes[] = {1, 2};
  const float alphas[] = {2, 3}, betas[] = {1, 0};
  CHECK(cublasSgemmGroupedBatched(h, transa, transb, m, n, k, alphas, A, lda, B, ldb, betas, C, ldc, 2, sizes));
  p.onHost(2, 1, 0, 1);
  p.onHost(3, 0, 1, 3);
  EXPECT(p.matches());
}

CASE(batched_solve) {
  cublasHandle_t h = newHandle();
  double *a = upload(std::vector<double>{0, 2, 4, 1}), *b = upload(std::vector<double>{8, 8});
  double **A = upload(std::vector<double*>{a}), **B = upload(std::vector<double*>{b});
  int *pivots = deviceZeros<int>(2), *deviceInfo = upload(std::vector<int>{-1}), info = -1;
  CHECK(cublasDgetrfBatched(h, 2, A, 2, pivots, deviceInfo, 1));
  CHECK(cublasDgetrsBatched(h, PLAIN, 2, 1, A, 2, pivots, B, 2, &info, 1));
  EXPECT(info == 0 && valueAt(deviceInfo) == 0 && download(b, 2) == std::vector<double>{3, 2});
}

CASE(wide_results) {
  cublasHandle_t h = newHandle();
  float* x = upload(std::vector<float>{1, -9, 3});
  int64_t wide = -1;
  int narrow[2] = {-1, -1};
  CHECK(cublasIsamax_64(h, 3, x, 1, &wide));
  CHECK(cublasIsamax_v2(h, 3, x, 1, narrow));
  EXPECT(wide == 2 && narrow[0] == 2 && narrow[1] == -1);
}

CASE(vectors_and_matrices) {
  const std::vector<int> host = {1, 2, 3, 4, 5, 6, 7, 8, 9};
  int* device = deviceZeros<int>(9);
  CHECK(cublasSetVector(3, sizeof(int), host.data(), 3, device, 2));
  EXPECT(download(device, 6) == std::vector<int>{1, 0, 4, 0, 7, 0});
  CHECK(cublasSetMatrix_64(2, 2, sizeof(int), host.data() + 1, 3, device, 4));
  EXPECT(download(device, 7) == std::vector<int>{2, 3, 4, 0, 5, 6, 0});
  int* back = pinnedZeros<int>(6);
  CHECK(cublasGetMatrixAsync(2, 2, sizeof(int), device, 4, back, 3, cudaStreamPerThread));
  CHECK(cudaStreamSynchronize(cudaStreamPerThread));
  EXPECT(std::vector<int>(back, back + 6) == std::vector<int>{2, 3, 0, 5, 6, 0});
  CHECK(cublasGetVector(3, sizeof(int), device, 1, back, 1));
  EXPECT(back[2] == 4 && back[3] == 5);
  EXPECT_EQ(cublasGetVector(3, 0, device, 1, back, 1), CUBLAS_STATUS_INVALID_VALUE);
}

CASE(legacy_api) {
  using namespace legacy;
  CHECK(cublasInit());
  Product<Complex> p;
  auto z = [](Complex* at) { return reinterpret_cast<cuDoubleComplex*>(at); };
  cublasZgemm('t', 'N', M, N, K, {1, 2}, z(p.A), LDA, z(p.B), LDB, {3, -1}, z(p.C), LDC);
  p.expect({1, 2}, {3, -1});
  Complex* v = upload(std::vector<Complex>{{1, 2}});
  const cuDoubleComplex square = cublasZdotu(1, z(v), 1, z(v), 1);
  EXPECT(square.x == -3 && square.y == 4);

  float* x;
  const float values[] = {1, 2, 3, -7};
  CHECK(cublasAlloc(4, sizeof(float), reinterpret_cast<void**>(&x)));
  CHECK(cublasSetVector(4, sizeof(float), values, 1, x, 1));
  const cuComplex product = cublasCdotu(1, reinterpret_cast<cuComplex*>(x), 1, reinterpret_cast<cuComplex*>(x) + 1, 1);
  EXPECT(cublasSdot(4, x, 1, x, 1) == 63 && cublasIsamax(4, x, 1) == 4 && product.x == 17 && product.y == -1);
  float* b = upload(std::vector<float>{1, 1});
  cublasStrmm('L', 'U', 'N', 'N', 2, 1, 2, x, 2, b, 2);
  EXPECT(download(b, 2) == std::vector<float>{8, -14});
  CHECK(cublasGetError());
  CHECK(cublasFree(x));
  CHECK(cublasShutdown());
}

CASE(work_follows_the_handle_s_stream) {
  cublasHandle_t h = newHandle();
  Product<float> p;
  float* zeros = deviceZeros<float>(p.a.size());
  CHECK(sgemm(h, p, &two, &one));  // whatever the library sets up at first, it has now
  p.expect(2, 1);
  cudaStream_t stream;
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  CHECK(cublasSetStream(h, stream));
  CHECK(cublasSetWorkspace(h, deviceZeros(1 << 20), 1 << 20));
  CHECK(cudaLaunchHostFunc(stream, [](void*) { usleep(20000); }, nullptr));
  CHECK(cudaMemcpyAsync(p.A, zeros, p.a.size() * sizeof(float), cudaMemcpyDeviceToDevice, stream));
  CHECK(sgemm(h, p, &two, &two));
  CHECK(cudaStreamSynchronize(stream));
  p.expect(0, 2);
}

// Capture shows which stream the work went to.
CASE(each_thread_has_its_own_default_stream) {
  cublasHandle_t h = newHandle();
  Product<float> p;
  CHECK(cublasSetStream(h, cudaStreamPerThread));
  CHECK(cublasSetWorkspace(h, deviceZeros(1 << 20), 1 << 20));
  auto twice = [&] {
    cudaGraphExec_t exec = captured(cudaStreamPerThread, [&] { CHECK(sgemm(h, p, &one, &one)); });
    EXPECT(p.matches());
    CHECK(cudaGraphLaunch(exec, cudaStreamPerThread));
    CHECK(cudaGraphLaunch(exec, cudaStreamPerThread));
    p.expect(2, 1);
  };
  twice();
  std::thread(twice).join();
  twice();
}

CASE(managed_and_mapped_operands) {
  cublasHandle_t h = newHandle();
  float *x, *y = pinnedZeros<float>(2), *result = pinnedZeros<float>();
  CHECK(cudaMallocManaged(&x, 2 * sizeof(float)));
  for (float round = 1; round < 3; round++) {
    x[0] = round, x[1] = 5, y[0] = 1, y[1] = round;
    CHECK(cublasSetPointerMode(h, CUBLAS_POINTER_MODE_HOST));
    CHECK(cublasSaxpy(h, 2, &two, y, 1, x, 1));
    CHECK(cublasSetPointerMode(h, CUBLAS_POINTER_MODE_DEVICE));
    CHECK(cublasSdot_v2(h, 2, x, 1, y, 1, result));
    CHECK(cudaDeviceSynchronize());
    EXPECT(x[0] == round + 2 && x[1] == 5 + 2 * round && *result == x[0] + round * x[1]);
  }
}

template <class Value>
static void set(cublasLtMatmulDesc_t desc, cublasLtMatmulDescAttributes_t attribute, Value value) {
  CHECK(cublasLtMatmulDescSetAttribute(desc, attribute, &value, sizeof value));
}

// A linear layer as frameworks make it: new descriptors, a heuristic, and the product, on a cuBLAS handle.
static void linear(cublasHandle_t blas, Product<float>& p, const float* bias, void* workspace, cudaStream_t stream) {
  const auto h = reinterpret_cast<cublasLtHandle_t>(blas);
  const size_t room = 1 << 16;
  cublasLtMatmulDesc_t desc;
  cublasLtMatrixLayout_t a, b, c;
  cublasLtMatmulPreference_t preference;
  CHECK(cublasLtMatmulDescCreate(&desc, CUBLAS_COMPUTE_32F, CUDA_R_32F));
  set(desc, CUBLASLT_MATMUL_DESC_TRANSA, T);
  set(desc, CUBLASLT_MATMUL_DESC_EPILOGUE, bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT);
  set(desc, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
  CHECK(cublasLtMatrixLayoutCreate(&a, CUDA_R_32F, K, M, LDA));
  CHECK(cublasLtMatrixLayoutCreate(&b, CUDA_R_32F, K, N, LDB));
  CHECK(cublasLtMatrixLayoutCreate(&c, CUDA_R_32F, M, N, LDC));
  CHECK(cublasLtMatmulPreferenceCreate(&preference));
  CHECK(cublasLtMatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &room, sizeof room));
  cublasLtMatmulHeuristicResult_t best = {};
  int found = 0;
  CHECK(cublasLtMatmulAlgoGetHeuristic(h, desc, a, b, c, c, preference, 1, &best, &found));
  EXPECT(found == 1 && best.state == CUBLAS_STATUS_SUCCESS);
  CHECK(cublasLtMatmul(h, desc, &one, p.A, a, p.B, b, &one, p.C, c, p.C, c, &best.algo, workspace, room, stream));
  CHECK(cublasLtMatmulPreferenceDestroy(preference));
  for (auto layout : {a, b, c}) CHECK(cublasLtMatrixLayoutDestroy(layout));
  CHECK(cublasLtMatmulDescDestroy(desc));
}

// Each step has another bias, and so descriptors that no earlier one had.
static void steps(int count) {
  constexpr int spacing = 64, most = 5000;
  cublasHandle_t h = newHandle();
  Product<float> p;
  const std::vector<float> biases = smallNumbers<float>(most * spacing, 4);
  float *bias = upload(biases), *result = deviceZeros<float>();
  void* workspace = deviceZeros(1 << 16);
  cudaStream_t stream, got;
  CHECK(cudaStreamCreate(&stream));
  auto step = [&](int n) {
    CHECK(cublasSetStream(h, stream));
    CHECK(cublasSetWorkspace(h, workspace, 1 << 16));
    CHECK(cublasGetStream(h, &got));
    CHECK(cublasSetPointerMode(h, CUBLAS_POINTER_MODE_DEVICE));
    CHECK(cublasSdot_v2(h, K, p.A, 1, p.B, 1, result));
    CHECK(cublasSetPointerMode(h, CUBLAS_POINTER_MODE_HOST));
    linear(h, p, bias + n * spacing, workspace, stream);
    CHECK(cublasGemmEx(h, T, PLAIN, M, N, K, &minusOne, p.A, CUDA_R_32F, LDA, p.B, CUDA_R_32F, LDB, &one, p.C, CUDA_R_32F, LDC,
                       CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
  };
  for (int n = 0; n < count; n++) {
    step(n);
    for (int j = 0; j < N; j++)
      for (int i = 0; i < M; i++) p.c[j * LDC + i] += biases[n * spacing + i];
  }
  EXPECT(p.matches());
}

CASE(steps_one) { steps(1); }
CASE(steps_many) { steps(5000); }

CASE(a_handle_for_each_device) {
  needTwoDevices();
  cublasHandle_t handles[2];
  for (int device : {0, 1}) {
    CHECK(cudaSetDevice(device));
    handles[device] = newHandle();
  }
  for (int device : {0, 1}) {
    CHECK(cudaSetDevice(device));
    Product<float> p;
    CHECK(sgemm(handles[device], p, &two, &one));
    linear(handles[device], p, nullptr, deviceZeros(1 << 16), nullptr);
    p.expect(3, 1);
  }
  for (cublasHandle_t h : handles) CHECK(cublasDestroy(h));
}

CASE(lt_in_a_graph) {
  cublasHandle_t h = newHandle();
  Product<float> p;
  float* bias = deviceZeros<float>(M);
  void* workspace = deviceZeros(1 << 16);
  cudaStream_t stream;
  CHECK(cudaStreamCreate(&stream));
  cudaGraphExec_t exec = captured(stream, [&] { linear(h, p, bias, workspace, stream); });
  EXPECT(p.matches());
  for (int i = 0; i < 3; i++) CHECK(cudaGraphLaunch(exec, stream));
  p.expect(3, 1);
}

CASE(lt_descriptors_in_the_program_s_memory) {
  cublasLtHandle_t h;
  CHECK(cublasLtCreate(&h));
  Product<double> p;
  cublasLtMatmulDescOpaque_t desc;
  cublasLtMatrixLayoutOpaque_t a, b, c;
  CHECK(cublasLtMatmulDescInit(&desc, CUBLAS_COMPUTE_64F, CUDA_R_64F));
  CHECK(cublasLtMatrixLayoutInit(&a, CUDA_R_64F, K, M, LDA));
  CHECK(cublasLtMatrixLayoutInit(&b, CUDA_R_64F, K, N, LDB));
  CHECK(cublasLtMatrixLayoutInit(&c, CUDA_R_64F, M, N, LDC));
  set(&desc, CUBLASLT_MATMUL_DESC_TRANSA, T);

  int32_t count = 0;
  int64_t ld = 0;
  size_t size = 0;
  CHECK(cublasLtMatrixLayoutGetAttribute(&b, CUBLASLT_MATRIX_LAYOUT_LD, &ld, sizeof ld, nullptr));
  CHECK(cublasLtMatrixLayoutGetAttribute(&b, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &count, sizeof count, nullptr));
  CHECK(cublasLtMatrixLayoutGetAttribute(&b, CUBLASLT_MATRIX_LAYOUT_ROWS, nullptr, 0, &size));
  EXPECT(ld == LDB && count == 1 && size == 8);
  EXPECT_EQ(cublasLtMatrixLayoutSetAttribute(&b, CUBLASLT_MATRIX_LAYOUT_LD, &count, sizeof count), CUBLAS_STATUS_INVALID_VALUE);

  cublasLtMatmulDescOpaque_t copy = desc;
  set(&copy, CUBLASLT_MATMUL_DESC_POINTER_MODE, CUBLASLT_POINTER_MODE_DEVICE);
  double* scalars = upload(std::vector<double>{3, -1});
  CHECK(cublasLtMatmul(h, &copy, scalars, p.A, &a, p.B, &b, scalars + 1, p.C, &c, p.C, &c, nullptr, nullptr, 0, nullptr));
  p.expect(3, -1);
  CHECK(cublasLtMatmul(h, &desc, atPageEnd(0.5), p.A, &a, p.B, &b, atPageEnd(2.0), p.C, &c, p.C, &c, nullptr, nullptr, 0, nullptr));
  p.expect(0.5, 2);
  CHECK(cublasLtDestroy(h));
}

CASE(lt_transform) {
  cublasLtHandle_t h;
  cublasLtMatrixTransformDesc_t desc;
  cublasLtMatrixLayout_t from, to;
  CHECK(cublasLtCreate(&h));
  CHECK(cublasLtMatrixTransformDescCreate(&desc, CUDA_R_32F));
  CHECK(cublasLtMatrixTransformDescSetAttribute(desc, CUBLASLT_MATRIX_TRANSFORM_DESC_TRANSA, &T, sizeof T));
  CHECK(cublasLtMatrixLayoutCreate(&from, CUDA_R_32F, 2, 3, 2));
  CHECK(cublasLtMatrixLayoutCreate(&to, CUDA_R_32F, 3, 2, 3));
  float *a = upload(std::vector<float>{1, 2, 3, 4, 5, 6}), *c = deviceZeros<float>(6), zero = 0;
  CHECK(cublasLtMatrixTransform(h, desc, &two, a, from, &zero, nullptr, nullptr, c, to, nullptr));
  EXPECT(download(c, 6) == std::vector<float>{2, 6, 10, 4, 8, 12});
}
