// Matrices of small integers, whose products are exact in every type, and a plain loop to check them against.
#pragma once

#include "check.h"

template <class T>
std::vector<T> smallNumbers(size_t count, uint32_t seed) {
  std::vector<T> values(count);
  for (T& value : values) value = T(int((seed = nextRandom(seed)) >> 16) % 7 - 3);
  return values;
}

template <class T>
T* upload(const std::vector<T>& values) {
  T* device;
  CHECK(cudaMalloc(&device, values.size() * sizeof(T)));
  CHECK(cudaMemcpy(device, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice));
  CHECK(cudaDeviceSynchronize());
  return device;
}

// Every leading dimension has room to spare, which a product must leave alone.
constexpr int M = 4, N = 8, K = 12, LDA = 16, LDB = 20, LDC = 8;

// C = alpha A' B + beta C, where A is K by M, for a batch of matrices that follow each other.
template <class T, class In = T>
struct Product {
  static constexpr int strideA = LDA * M, strideB = LDB * N, strideC = LDC * N;
  int batch;
  std::vector<In> a, b;
  std::vector<T> c;
  In *A, *B;
  T* C;

  explicit Product(int batch = 1)
      : batch(batch),
        a(smallNumbers<In>(batch * strideA, 1)),
        b(smallNumbers<In>(batch * strideB, 2)),
        c(smallNumbers<T>(batch * strideC, 3)),
        A(upload(a)),
        B(upload(b)),
        C(upload(c)) {}

  void onHost(T alpha, T beta, int first = 0, int last = -1) {
    for (int n = first; n < (last < 0 ? batch : last); n++)
      for (int j = 0; j < N; j++)
        for (int i = 0; i < M; i++) {
          T sum = T(0);
          for (int k = 0; k < K; k++) sum = sum + T(a[n * strideA + i * LDA + k]) * T(b[n * strideB + j * LDB + k]);
          T& to = c[n * strideC + j * LDC + i];
          to = alpha * sum + beta * to;
        }
  }

  bool matches() const { return download(C, c.size()) == c; }

  void expect(T alpha, T beta) {
    onHost(alpha, beta);
    EXPECT(matches());
  }

  // The device's array of a batch's addresses.
  template <class U>
  U** each(U* first, int stride) const {
    std::vector<U*> addresses;
    for (int n = 0; n < batch; n++) addresses.push_back(first + n * stride);
    return upload(addresses);
  }
};

// A scalar at the very end of a page, so that reading more than its size is fatal.
template <class T>
T* atPageEnd(T value) {
  const size_t page = sysconf(_SC_PAGESIZE);
  char* memory = static_cast<char*>(mmap(nullptr, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  EXPECT(memory != MAP_FAILED && mprotect(memory + page, page, PROT_NONE) == 0);
  return new (memory + page - sizeof(T)) T(value);
}

template <class Work>
cudaGraphExec_t captured(cudaStream_t stream, Work work) {
  cudaGraph_t graph;
  cudaGraphExec_t exec;
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  work();
  CHECK(cudaStreamEndCapture(stream, &graph));
  CHECK(cudaGraphInstantiate(&exec, graph, 0));
  return exec;
}
