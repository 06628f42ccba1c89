// cuSOLVER, on systems whose solutions are known. The cases named steps_* also have their round trips counted.
//
// libraries: cusolver cusparse
#define DISABLE_CUSOLVER_DEPRECATED
#include <cusolverDn.h>
#include <cusolverRf.h>
#include <cusolverSp_LOWLEVEL_PREVIEW.h>

#include <cmath>
#include <numeric>

#include "blas.h"

constexpr int n = 7, ld = 9;
constexpr auto LOWER = CUBLAS_FILL_MODE_LOWER;
constexpr auto F64 = CUDA_R_64F;

// A positive definite matrix with one right-hand side. Its rows may be reversed, which LU must undo by pivoting.
struct System {
  std::vector<double> a = std::vector<double>(ld * n), x = smallNumbers<double>(n, 8), b = std::vector<double>(n);
  double *A, *B, *work = deviceZeros<double>(1 << 17);
  int* info = upload(std::vector<int>{9, 9});

  explicit System(bool reversed = false) {
    for (int j = 0; j < n; j++)
      for (int i = 0; i < n; i++) {
        const int row = reversed ? n - 1 - i : i;
        a[j * ld + row] = i == j ? 10 + i : (i + j) % 3 - 1;
        b[row] += a[j * ld + row] * x[j];
      }
    A = upload(a), B = upload(b);
  }

  void expect(const std::vector<double>& got) const {
    for (int i = 0; i < n; i++) EXPECT(std::abs(got[i] - x[i]) < 1e-10);
  }

  void expectSolved() const {
    expect(download(B, n));
    EXPECT_EQ(valueAt(info), 0);
  }
};

static cusolverDnHandle_t newHandle() {
  cusolverDnHandle_t h;
  CHECK(cusolverDnCreate(&h));
  return h;
}

static void solveByLU(cusolverDnHandle_t h, const System& s, int* pivots) {
  int length = -1;
  CHECK(cusolverDnDgetrf_bufferSize(h, n, n, s.A, ld, &length));
  EXPECT(length >= 0 && length <= 1 << 17);
  CHECK(cusolverDnDgetrf(h, n, n, s.A, ld, s.work, pivots, s.info));
  CHECK(cusolverDnDgetrs(h, CUBLAS_OP_N, n, 1, s.A, ld, pivots, s.B, n, s.info));
}

static void solveByCholesky(cusolverDnHandle_t h, cusolverDnParams_t params, const System& s) {
  size_t onDevice = SIZE_MAX, onHost = SIZE_MAX;
  CHECK(cusolverDnXpotrf_bufferSize(h, params, LOWER, n, F64, s.A, ld, F64, &onDevice, &onHost));
  EXPECT(onDevice <= 1 << 20 && onHost <= 1 << 20);
  static char host[1 << 20];
  CHECK(cusolverDnXpotrf(h, params, LOWER, n, F64, s.A, ld, F64, s.work, onDevice, host, onHost, s.info));
  CHECK(cusolverDnXpotrs(h, params, LOWER, n, 1, F64, s.A, ld, F64, s.B, n, s.info));
}

CASE(lu) {
  const System s(true);
  int* pivots = deviceZeros<int>(n);
  solveByLU(newHandle(), s, pivots);
  s.expectSolved();
  EXPECT_EQ(valueAt(pivots), n);
}

CASE(a_host_workspace_and_no_options) {
  const System s;
  solveByCholesky(newHandle(), nullptr, s);
  s.expectSolved();
}

CASE(qr) {
  const System s(true);
  cusolverDnHandle_t h = newHandle();
  double* tau = deviceZeros<double>(n);
  int lengths[2];
  CHECK(cusolverDnDgeqrf_bufferSize(h, n, n, s.A, ld, &lengths[0]));
  CHECK(cusolverDnDormqr_bufferSize(h, CUBLAS_SIDE_LEFT, CUBLAS_OP_T, n, 1, n, s.A, ld, tau, s.B, n, &lengths[1]));
  double* work = deviceZeros<double>(lengths[0] + lengths[1]);
  CHECK(cusolverDnDgeqrf(h, n, n, s.A, ld, tau, work, lengths[0], s.info));
  CHECK(cusolverDnDormqr(h, CUBLAS_SIDE_LEFT, CUBLAS_OP_T, n, 1, n, s.A, ld, tau, s.B, n, work, lengths[1], s.info));
  auto r = download(s.A, ld * n), x = download(s.B, n);
  for (int j = n - 1; j >= 0; j--) {
    x[j] /= r[j * ld + j];
    for (int i = 0; i < j; i++) x[i] -= r[j * ld + i] * x[j];
  }
  s.expect(x);
}

CASE(a_managed_batch_in_a_graph) {
  cusolverDnHandle_t h = newHandle();
  struct Batch {
    double *matrices[2], values[2][4];
    int info[2];
  }* batch;
  cudaStream_t stream, got;
  CHECK(cudaMallocManaged(&batch, sizeof *batch));
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  CHECK(cusolverDnSetStream(h, stream));
  CHECK(cusolverDnGetStream(h, &got));
  EXPECT(got == stream);
  cudaGraphExec_t exec = captured(stream, [&] { CHECK(cusolverDnDpotrfBatched(h, LOWER, 2, batch->matrices, 2, batch->info, 2)); });
  for (double root : {2, 4}) {
    *batch = {{batch->values[0], batch->values[1]}, {{root * root, root, root, 10}, {1, 2, 2, 1}}, {9, 9}};
    CHECK(cudaGraphLaunch(exec, stream));
    CHECK(cudaStreamSynchronize(stream));
    EXPECT(std::abs(batch->values[0][0] - root) + std::abs(batch->values[0][1] - 1) + std::abs(batch->values[0][3] - 3) < 1e-12);
    EXPECT(batch->info[0] == 0 && batch->info[1] == 2);
  }
}

// Each fails at once, and leaves nothing behind for a later call.
CASE(mistakes) {
  const System s;
  cusolverDnHandle_t h = newHandle();
  int* pivots = deviceZeros<int>(n);
  EXPECT_EQ(cusolverDnDgetrf(nullptr, n, n, s.A, ld, s.work, pivots, s.info), CUSOLVER_STATUS_NOT_INITIALIZED);
  EXPECT_EQ(cusolverDnDgetrf(h, n, n, s.A, n - 1, s.work, pivots, s.info), CUSOLVER_STATUS_INVALID_VALUE);
  EXPECT_EQ(cusolverDnDpotrs(h, LOWER, -1, 1, s.A, ld, s.B, n, s.info), CUSOLVER_STATUS_INVALID_VALUE);
  EXPECT_ERROR(cusolverDnXpotrs(h, nullptr, LOWER, n, 1, F64, s.A, ld, CUDA_R_32F, s.B, n, s.info));
  solveByLU(h, s, pivots);
  s.expectSolved();
}

static void steps(int count) {
  const System s, original;
  int* pivots = deviceZeros<int>(n);
  for (int step = 0; step < 2 * count; step++) {
    cusolverDnHandle_t h = newHandle();
    cusolverDnParams_t params;
    cusolverDeterministicMode_t mode;
    syevjInfo_t jacobi;
    CHECK(cusolverDnSetStream(h, cudaStreamLegacy));
    CHECK(cusolverDnSetDeterministicMode(h, CUSOLVER_ALLOW_NON_DETERMINISTIC_RESULTS));
    CHECK(cusolverDnGetDeterministicMode(h, &mode));
    EXPECT_EQ(mode, CUSOLVER_ALLOW_NON_DETERMINISTIC_RESULTS);
    CHECK(cusolverDnCreateSyevjInfo(&jacobi));
    CHECK(cusolverDnXsyevjSetTolerance(jacobi, 1e-7));
    CHECK(cusolverDnDestroySyevjInfo(jacobi));
    CHECK(cusolverDnCreateParams(&params));
    CHECK(cudaMemcpyAsync(s.A, original.A, ld * n * sizeof(double), cudaMemcpyDeviceToDevice));
    CHECK(cudaMemcpyAsync(s.B, original.B, n * sizeof(double), cudaMemcpyDeviceToDevice));
    step % 2 ? solveByCholesky(h, params, s) : solveByLU(h, s, pivots);
    CHECK(cusolverDnDestroyParams(params));
    CHECK(cusolverDnDestroy(h));
  }
  s.expectSolved();
}

CASE(steps_one) { steps(1); }
CASE(steps_many) { steps(20); }

struct SparseSystem : System {
  std::vector<int> starts, columns;
  std::vector<double> values, got = std::vector<double>(n);
  int nnz;
  cusolverSpHandle_t h;
  cusparseMatDescr_t descr;

  SparseSystem(bool reversed, int base) : System(reversed), starts{base} {
    for (int i = 0; i < n; i++) {
      for (int j = 0; j < n; j++)
        if (a[j * ld + i] != 0) columns.push_back(j + base), values.push_back(a[j * ld + i]);
      starts.push_back(base + (nnz = values.size()));
    }
    CHECK(cusolverSpCreate(&h));
    CHECK(cusparseCreateMatDescr(&descr));
    CHECK(cusparseSetMatIndexBase(descr, cusparseIndexBase_t(base)));
  }
};

CASE(sparse_solvers) {
  SparseSystem s(false, 1);
  for (auto solve : {cusolverSpDcsrlsvqr, cusolverSpDcsrlsvchol}) {
    int singularity = 9;
    double* x = deviceZeros<double>(n);
    CHECK(solve(s.h, n, s.nnz, s.descr, upload(s.values), upload(s.starts), upload(s.columns), s.B, 1e-12, 1, x, &singularity));
    EXPECT_EQ(singularity, -1);
    s.expect(download(x, n));
  }
  for (auto solve : {cusolverSpDcsrlsvqrHost, cusolverSpDcsrlsvcholHost, cusolverSpDcsrlsvluHost}) {
    int singularity = 9;
    s.got.assign(n + 1, 9);
    CHECK(solve(s.h, n, s.nnz, s.descr, s.values.data(), s.starts.data(), s.columns.data(), s.b.data(), 1e-12, 0, s.got.data(), &singularity));
    EXPECT(singularity == -1 && s.got[n] == 9);
    s.expect(s.got);
  }
}

CASE(sparse_reordering) {
  SparseSystem s(false, 0);
  std::vector<int> p(n), from(s.nnz);
  int *starts = s.starts.data(), *columns = s.columns.data(), symmetric = 0;
  size_t size;
  std::iota(from.begin(), from.end(), 0);
  CHECK(cusolverSpXcsrissymHost(s.h, n, s.nnz, s.descr, starts, starts + 1, columns, &symmetric));
  EXPECT_EQ(symmetric, 1);
  CHECK(cusolverSpXcsrsymrcmHost(s.h, n, s.nnz, s.descr, starts, columns, p.data()));
  CHECK(cusolverSpXcsrperm_bufferSizeHost(s.h, n, n, s.nnz, s.descr, starts, columns, p.data(), p.data(), &size));
  CHECK(cusolverSpXcsrpermHost(s.h, n, n, s.nnz, s.descr, starts, columns, p.data(), p.data(), from.data(), Bytes(size).data()));
  EXPECT_EQ(starts[n], s.nnz);
  for (int i = 0; i < n; i++)
    for (int k = starts[i]; k < starts[i + 1]; k++) EXPECT(s.values[from[k]] == s.a[p[columns[k]] * ld + p[i]]);
}

// LU on the host gives the pivots and patterns, with which the device factorises twice the matrix.
CASE(refactorisation) {
  SparseSystem s(true, 0);
  int *starts = s.starts.data(), *columns = s.columns.data(), position = 9, inL, inU;
  csrluInfoHost_t info;
  size_t internal, size;
  CHECK(cusolverSpCreateCsrluInfoHost(&info));
  CHECK(cusolverSpXcsrluAnalysisHost(s.h, n, s.nnz, s.descr, starts, columns, info));
  CHECK(cusolverSpDcsrluBufferInfoHost(s.h, n, s.nnz, s.descr, s.values.data(), starts, columns, info, &internal, &size));
  Bytes buffer(size);
  CHECK(cusolverSpDcsrluFactorHost(s.h, n, s.nnz, s.descr, s.values.data(), starts, columns, info, 1, buffer.data()));
  CHECK(cusolverSpDcsrluZeroPivotHost(s.h, info, 1e-12, &position));
  EXPECT_EQ(position, -1);
  CHECK(cusolverSpDcsrluSolveHost(s.h, n, s.b.data(), s.got.data(), info, buffer.data()));
  s.expect(s.got);
  CHECK(cusolverSpXcsrluNnzHost(s.h, &inL, &inU, info));
  std::vector<int> p(n), q(n);
  int startsL[n + 1], startsU[n + 1], columnsL[n * n], columnsU[n * n];
  double l[n * n], u[n * n];
  CHECK(cusolverSpDcsrluExtractHost(s.h, p.data(), q.data(), s.descr, l, startsL, columnsL, s.descr, u, startsU, columnsU, info, buffer.data()));
  EXPECT(startsL[n] == inL && startsU[n] == inU && columnsU[inU - 1] == n - 1 && u[0] == s.a[q[0] * ld + p[0]]);
  CHECK(cusolverSpDestroyCsrluInfoHost(info));

  cusolverRfHandle_t rf;
  CHECK(cusolverRfCreate(&rf));
  CHECK(cusolverRfSetMatrixFormat(rf, CUSOLVERRF_MATRIX_FORMAT_CSR, CUSOLVERRF_UNIT_DIAGONAL_ASSUMED_L));
  CHECK(cusolverRfSetupHost(n, s.nnz, starts, columns, s.values.data(), inL, startsL, columnsL, l, inU, startsU, columnsU, u, p.data(), q.data(), rf));
  CHECK(cusolverRfAnalyze(rf));
  for (double& value : s.values) value *= 2;
  for (double& value : s.x) value /= 2;
  int *P = upload(p), *Q = upload(q);
  CHECK(cusolverRfResetValues(n, s.nnz, upload(s.starts), upload(s.columns), upload(s.values), P, Q, rf));
  CHECK(cusolverRfRefactor(rf));
  CHECK(cusolverRfSolve(rf, P, Q, 1, s.work, n, s.B, n));
  s.expect(download(s.B, n));
  CHECK(cusolverRfDestroy(rf));
}
