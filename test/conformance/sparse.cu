// cuSPARSE. The cases named steps_* also have their round trips counted.
//
// libraries: cusparse
#define DISABLE_CUSPARSE_DEPRECATED
#include <cusparse.h>

#include <cmath>
#include <complex>
#include <string>

#include "blas.h"

using Ints = std::vector<int>;
constexpr auto I32 = CUSPARSE_INDEX_32I;
constexpr auto BASE = CUSPARSE_INDEX_BASE_ZERO;
constexpr auto PLAIN = CUSPARSE_OPERATION_NON_TRANSPOSE;
constexpr auto INVALID = CUSPARSE_STATUS_INVALID_VALUE;

template <class T>
constexpr cudaDataType typeOf = sizeof(T) == 4 ? CUDA_R_32F : sizeof(T) == 8 ? CUDA_R_64F : CUDA_C_64F;

struct Handle {
  cusparseHandle_t raw;
  Handle() { CHECK(cusparseCreate(&raw)); }
  ~Handle() { CHECK(cusparseDestroy(raw)); }
  operator cusparseHandle_t() const { return raw; }
};

// A matrix by rows, and its nonzero entries on the host and the device.
template <class T>
struct Csr {
  int rows, cols;
  std::vector<T> dense, values;
  Ints offsets{0}, columns;
  int *Offsets, *Columns;
  T* Values;

  Csr(int rows, int cols, std::vector<T> entries) : rows(rows), cols(cols), dense(entries) {
    for (int i = 0; i < rows; offsets.push_back(values.size()), i++)
      for (int j = 0; j < cols; j++)
        if (dense[i * cols + j] != T(0)) columns.push_back(j), values.push_back(dense[i * cols + j]);
    Offsets = upload(offsets), Columns = upload(columns), Values = upload(values);
  }
  Csr(int rows = 5, int cols = 7) : Csr(rows, cols, smallNumbers<T>(rows * cols, 1)) {}

  cusparseSpMatDescr_t describe() const {
    cusparseSpMatDescr_t d;
    return CHECK(cusparseCreateCsr(&d, rows, cols, values.size(), Offsets, Columns, Values, I32, I32, BASE, typeOf<T>)), d;
  }

  // c = alpha A b + beta c, for n columns stored by rows.
  void multiply(T alpha, const T* b, T beta, T* c, int n = 1) const {
    for (int i = 0; i < rows * n; i++) {
      T sum = 0;
      for (int k = 0; k < cols; k++) sum += dense[i / n * cols + k] * b[k * n + i % n];
      c[i] = alpha * sum + beta * c[i];
    }
  }
};

template <class T>
cusparseDnVecDescr_t vector(int size, T* values) {
  cusparseDnVecDescr_t d;
  return CHECK(cusparseCreateDnVec(&d, size, values, typeOf<T>)), d;
}

template <class T>
cusparseDnMatDescr_t matrix(int rows, int cols, T* values) {
  cusparseDnMatDescr_t d;
  return CHECK(cusparseCreateDnMat(&d, rows, cols, cols, values, typeOf<T>, CUSPARSE_ORDER_ROW)), d;
}

static void* workspace(size_t size) {
  static void* memory = deviceZeros(1 << 20);
  EXPECT(size <= 1 << 20);
  return memory;
}

// As frameworks do it: with descriptors of its own, and a query for the workspace.
template <class T>
void spmv(cusparseHandle_t h, const Csr<T>& a, const T* alpha, T* x, const T* beta, T* y) {
  const auto A = a.describe();
  const auto X = vector(a.cols, x), Y = vector(a.rows, y);
  size_t size;
  CHECK(cusparseSpMV_bufferSize(h, PLAIN, alpha, A, X, beta, Y, typeOf<T>, CUSPARSE_SPMV_ALG_DEFAULT, &size));
  CHECK(cusparseSpMV(h, PLAIN, alpha, A, X, beta, Y, typeOf<T>, CUSPARSE_SPMV_ALG_DEFAULT, workspace(size)));
  CHECK(cusparseDestroySpMat(A));
  CHECK(cusparseDestroyDnVec(X));
  CHECK(cusparseDestroyDnVec(Y));
}

template <class T>
void bothPointerModes(T alpha, T beta) {
  Handle h;
  const Csr<T> a;
  auto x = smallNumbers<T>(a.cols, 2), y = smallNumbers<T>(a.rows, 3);
  T *X = upload(x), *Y = upload(y), *factors = upload<T>({beta, alpha});
  spmv(h, a, &alpha, X, &beta, Y);
  CHECK(cusparseSetPointerMode(h, CUSPARSE_POINTER_MODE_DEVICE));
  spmv(h, a, factors, X, factors + 1, Y);
  a.multiply(alpha, x.data(), beta, y.data());
  a.multiply(beta, x.data(), alpha, y.data());
  EXPECT(download(Y, a.rows) == y);
}

CASE(factors_have_the_compute_type) {
  bothPointerModes<float>(2, -3);
  bothPointerModes<double>(2, -3);
  bothPointerModes<std::complex<double>>({2, 1}, {-3, 4});
}

static void steps(int count) {
  Handle h;
  const Csr<float> a;
  auto b = smallNumbers<float>(a.cols * 4 * 32, 2), c = smallNumbers<float>(a.rows * 4, 3), y = smallNumbers<float>(a.rows, 4);
  float *B = upload(b), *C = upload(c), *Y = upload(y);
  const float alpha = 2, one = 1;
  for (int i = 0; i < count; i++) {
    const int at = i % 2 * 64;
    CHECK(cusparseSetStream(h, nullptr));
    spmv(h, a, &alpha, B + at, &one, Y);
    const auto A = a.describe();
    const auto dB = matrix(a.cols, 4, B + at), dC = matrix(a.rows, 4, C);
    size_t size;
    CHECK(cusparseSpMM_bufferSize(h, PLAIN, PLAIN, &alpha, A, dB, &one, dC, CUDA_R_32F, CUSPARSE_SPMM_ALG_DEFAULT, &size));
    CHECK(cusparseSpMM(h, PLAIN, PLAIN, &alpha, A, dB, &one, dC, CUDA_R_32F, CUSPARSE_SPMM_ALG_DEFAULT, workspace(size)));
    int64_t rows, cols, nnz;
    CHECK(cusparseSpMatGetSize(A, &rows, &cols, &nnz));
    EXPECT_EQ(nnz, a.values.size());
    CHECK(cusparseDestroySpMat(A));
    CHECK(cusparseDestroyDnMat(dB));
    CHECK(cusparseDestroyDnMat(dC));
    a.multiply(alpha, &b[at], 1, y.data());
    a.multiply(alpha, &b[at], 1, c.data(), 4);
  }
  EXPECT(download(Y, y.size()) == y && download(C, c.size()) == c);
}

CASE(steps_2) { steps(2); }
CASE(steps_50) { steps(50); }

// Two matrices alike in all but their entries must each get their own count.
CASE(the_library_counts_the_entries) {
  Handle h;
  for (uint32_t seed : {1, 2, 3}) {
    const Csr<float> want(5, 7, smallNumbers<float>(35, seed));
    const auto dense = matrix(5, 7, upload(want.dense));
    int* offsets = deviceZeros<int>(6);
    cusparseSpMatDescr_t sparse;
    CHECK(cusparseCreateCsr(&sparse, 5, 7, 0, offsets, nullptr, nullptr, I32, I32, BASE, CUDA_R_32F));
    const auto alg = CUSPARSE_DENSETOSPARSE_ALG_DEFAULT;
    size_t size;
    CHECK(cusparseDenseToSparse_bufferSize(h, dense, sparse, alg, &size));
    CHECK(cusparseDenseToSparse_analysis(h, dense, sparse, alg, workspace(size)));
    int64_t rows, cols, nnz;
    CHECK(cusparseSpMatGetSize(sparse, &rows, &cols, &nnz));
    EXPECT_EQ(nnz, want.values.size());
    int* columns = deviceZeros<int>(nnz);
    float* values = deviceZeros<float>(nnz);
    CHECK(cusparseCsrSetPointers(sparse, offsets, columns, values));
    CHECK(cusparseDenseToSparse_convert(h, dense, sparse, alg, workspace(size)));
    EXPECT(download(offsets, 6) == want.offsets && download(columns, nnz) == want.columns && download(values, nnz) == want.values);
  }
}

CASE(results_follow_the_pointer_mode) {
  Handle h;
  const Csr<double> a;
  double *dense = upload(a.dense), dot = 0, *Dot = deviceZeros<double>();
  int *perColumn = deviceZeros<int>(a.rows), count = 0, *Count = deviceZeros<int>();
  cusparseMatDescr_t general;
  cusparseSpVecDescr_t x;
  CHECK(cusparseCreateMatDescr(&general));
  CHECK(cusparseCreateSpVec(&x, 35, 2, upload(Ints{3, 30}), upload<double>({2, -5}), I32, BASE, CUDA_R_64F));
  const auto y = vector(35, dense);
  for (bool device : {false, true}) {
    CHECK(cusparseSetPointerMode(h, device ? CUSPARSE_POINTER_MODE_DEVICE : CUSPARSE_POINTER_MODE_HOST));
    CHECK(cusparseDnnz(h, CUSPARSE_DIRECTION_COLUMN, a.cols, a.rows, general, dense, a.cols, perColumn, device ? Count : &count));
    size_t size;
    CHECK(cusparseSpVV_bufferSize(h, PLAIN, x, y, device ? Dot : &dot, CUDA_R_64F, &size));
    CHECK(cusparseSpVV(h, PLAIN, x, y, device ? Dot : &dot, CUDA_R_64F, workspace(size)));
  }
  EXPECT(valueAt(Count) == count && valueAt(Dot) == dot);
  EXPECT(count == int(a.values.size()) && dot == 2 * a.dense[3] - 5 * a.dense[30]);
}

// The factors of a full matrix are exact, and a triangular solve with each of them undoes it.
CASE(factorise_and_solve) {
  Handle h;
  const Csr<double> a(3, 3, {2, 1, 1, 4, 6, 3, 2, 9, 11}), singular(2, 2, {1, 2, 2, 4});
  cusparseMatDescr_t general;
  CHECK(cusparseCreateMatDescr(&general));
  for (const Csr<double>* m : {&a, &singular}) {
    csrilu02Info_t info;
    int size, position = 99, nnz = m->values.size();
    const auto policy = CUSPARSE_SOLVE_POLICY_USE_LEVEL;
    CHECK(cusparseCreateCsrilu02Info(&info));
    CHECK(cusparseDcsrilu02_bufferSize(h, m->rows, nnz, general, m->Values, m->Offsets, m->Columns, info, &size));
    CHECK(cusparseDcsrilu02_analysis(h, m->rows, nnz, general, m->Values, m->Offsets, m->Columns, info, policy, workspace(size)));
    CHECK(cusparseDcsrilu02(h, m->rows, nnz, general, m->Values, m->Offsets, m->Columns, info, policy, workspace(size)));
    EXPECT_EQ(cusparseXcsrilu02_zeroPivot(h, info, &position), m == &a ? 0 : CUSPARSE_STATUS_ZERO_PIVOT);
    EXPECT_EQ(position, m == &a ? -1 : 1);
    CHECK(cusparseDestroyCsrilu02Info(info));
  }
  std::vector<double> x{1, -2, 3}, b(3);
  a.multiply(1, x.data(), 0, b.data());
  double *from = upload(b), one = 1;
  for (auto fill : {CUSPARSE_FILL_MODE_LOWER, CUSPARSE_FILL_MODE_UPPER}) {
    auto diagonal = fill == CUSPARSE_FILL_MODE_LOWER ? CUSPARSE_DIAG_TYPE_UNIT : CUSPARSE_DIAG_TYPE_NON_UNIT;
    const auto A = a.describe();
    CHECK(cusparseSpMatSetAttribute(A, CUSPARSE_SPMAT_FILL_MODE, &fill, sizeof fill));
    CHECK(cusparseSpMatSetAttribute(A, CUSPARSE_SPMAT_DIAG_TYPE, &diagonal, sizeof diagonal));
    double* to = deviceZeros<double>(3);
    const auto B = vector(3, from), X = vector(3, to);
    const auto alg = CUSPARSE_SPSV_ALG_DEFAULT;
    cusparseSpSVDescr_t analysis;
    size_t size;
    CHECK(cusparseSpSV_createDescr(&analysis));
    CHECK(cusparseSpSV_bufferSize(h, PLAIN, &one, A, B, X, CUDA_R_64F, alg, analysis, &size));
    CHECK(cusparseSpSV_analysis(h, PLAIN, &one, A, B, X, CUDA_R_64F, alg, analysis, workspace(size)));
    CHECK(cusparseSpSV_solve(h, PLAIN, &one, A, B, X, CUDA_R_64F, alg, analysis));
    from = to;
  }
  EXPECT(download(from, 3) == x);
}

CASE(streams_capture_and_managed_memory) {
  Handle h;
  cudaStream_t stream, kept;
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  CHECK(cusparseSetStream(h, stream));
  CHECK(cusparseGetStream(h, &kept));
  EXPECT(kept == stream);
  const Csr<float> a;
  float *x, one = 1;
  CHECK(cudaMallocManaged(&x, 64 * sizeof *x));
  float* y = x + 32;
  std::vector<float> want(a.rows);
  const auto round = [&](uint32_t seed, auto run) {
    const auto values = smallNumbers<float>(a.cols, seed);
    std::copy(values.begin(), values.end(), x);
    std::copy(want.begin(), want.end(), y);
    run();
    CHECK(cudaStreamSynchronize(stream));
    a.multiply(1, values.data(), 1, want.data());
    EXPECT(std::equal(want.begin(), want.end(), y));
  };
  for (uint32_t seed : {1, 2}) round(seed, [&] { spmv(h, a, &one, x, &one, y); });
  cudaGraph_t graph;
  cudaGraphExec_t exec;
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  spmv(h, a, &one, x, &one, y);
  CHECK(cudaStreamEndCapture(stream, &graph));
  CHECK(cudaGraphInstantiate(&exec, graph));
  for (uint32_t seed : {3, 4}) round(seed, [&] { CHECK(cudaGraphLaunch(exec, stream)); });
}

CASE(a_bad_call_fails_at_once) {
  Handle h;
  const Csr<float> a;
  float *x = deviceZeros<float>(8), one = 1;
  spmv(h, a, &one, x, &one, deviceZeros<float>(8));
  const auto alg = CUSPARSE_SPMV_ALG_DEFAULT;
  EXPECT_EQ(cusparseSpMV(h, PLAIN, &one, a.describe(), vector(6, x), &one, vector(5, x), CUDA_R_32F, alg, workspace(0)), INVALID);
  EXPECT_EQ(cusparseSpMV(h, PLAIN, nullptr, a.describe(), vector(7, x), &one, vector(5, x), CUDA_R_32F, alg, workspace(0)), INVALID);
  EXPECT_ERROR(cusparseSpMV(h, PLAIN, &one, a.describe(), vector(7, x), &one, vector(5, x), CUDA_R_8I, alg, workspace(0)));
  CHECK(cudaDeviceSynchronize());
}

// NVIDIA's library passes this without a GPU.
CASE(descriptors) {
  alignas(16) static char memory[64];
  char* p = memory;
  cusparseSpMatDescr_t a;
  EXPECT_EQ(cusparseCreateCsr(&a, 4, 5, 21, p, p, p, I32, I32, BASE, CUDA_R_32F), INVALID);
  EXPECT_EQ(cusparseCreateCsr(&a, 1ll << 31, 5, 6, p, p, p, I32, I32, BASE, CUDA_R_32F), INVALID);
  EXPECT_EQ(cusparseCreateCsr(&a, 4, 5, 6, p, p, p + 4, I32, I32, BASE, CUDA_R_64F), INVALID);
  EXPECT_EQ(cusparseCreateCsr(&a, 4, 5, 6, p, p, p, CUSPARSE_INDEX_64I, I32, BASE, CUDA_R_32F), CUSPARSE_STATUS_NOT_SUPPORTED);
  CHECK(cusparseCreateCsc(&a, 4, 5, 6, p, p + 8, p + 16, I32, I32, CUSPARSE_INDEX_BASE_ONE, CUDA_R_16F));
  EXPECT_EQ(cusparseCsrSetPointers(a, p, p, p), INVALID);
  CHECK(cusparseSpMatSetValues(a, p + 32));
  int64_t rows, cols, nnz;
  void *offsets, *indices, *values;
  cusparseIndexType_t offsetType, indexType;
  cusparseIndexBase_t base;
  cudaDataType type;
  CHECK(cusparseCscGet(a, &rows, &cols, &nnz, &offsets, &indices, &values, &offsetType, &indexType, &base, &type));
  EXPECT(rows == 4 && cols == 5 && nnz == 6 && offsets == p && indices == p + 8 && values == p + 32);
  EXPECT(offsetType == I32 && indexType == I32 && base == CUSPARSE_INDEX_BASE_ONE && type == CUDA_R_16F);
  cusparseFormat_t format;
  cusparseFillMode_t fill = CUSPARSE_FILL_MODE_UPPER;
  CHECK(cusparseSpMatGetFormat(a, &format));
  CHECK(cusparseSpMatGetAttribute(a, CUSPARSE_SPMAT_FILL_MODE, &fill, sizeof fill));
  EXPECT(format == CUSPARSE_FORMAT_CSC && fill == CUSPARSE_FILL_MODE_LOWER);
  CHECK(cusparseCreateBsr(&a, 4, 5, 6, 2, 2, p, p, p, I32, I32, BASE, CUDA_R_32F, CUSPARSE_ORDER_ROW));
  CHECK(cusparseSpMatGetSize(a, &rows, &cols, &nnz));
  EXPECT(rows == 8 && cols == 10 && nnz == 24);

  const auto dense = matrix(4, 5, reinterpret_cast<float*>(p));
  int batch;
  EXPECT_EQ(cusparseDnMatSetStridedBatch(dense, 2, 19), INVALID);
  CHECK(cusparseDnMatSetStridedBatch(dense, 3, 20));
  CHECK(cusparseDnMatGetStridedBatch(dense, &batch, &nnz));
  EXPECT(batch == 3 && nnz == 20);
  cusparseMatDescr_t old;
  CHECK(cusparseCreateMatDescr(&old));
  CHECK(cusparseSetMatType(old, CUSPARSE_MATRIX_TYPE_TRIANGULAR));
  EXPECT(cusparseGetMatType(old) == CUSPARSE_MATRIX_TYPE_TRIANGULAR && cusparseGetMatIndexBase(old) == BASE);
  EXPECT(std::string(cusparseGetErrorString(CUSPARSE_STATUS_ZERO_PIVOT)) == "zero pivot");
}
