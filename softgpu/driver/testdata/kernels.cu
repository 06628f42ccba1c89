// Kernels for the driver's tests.
#include <cassert>
#include <cooperative_groups.h>
#include <cstdio>

extern "C" {

__device__ unsigned counter = 5;
__managed__ unsigned shared_counter = 7;

// step is not commutative, so its result tells the order in which launches ran.
__global__ void step(unsigned *p, unsigned digit) { p[blockIdx.x * blockDim.x + threadIdx.x] = 10 * *p + digit; }

__global__ void count() {
  counter++;
  shared_counter++;
}

__global__ void spin(volatile unsigned *flag) {
  while (*flag == 0) {
  }
}

__global__ void greet(unsigned n) {
  printf("hello %u\n", n);
  assert(n != 13);
}

__global__ void allocate(unsigned *ok, unsigned bytes) {
  void *p = malloc(bytes);
  *ok = p != nullptr;
  free(p);
}

__global__ void __launch_bounds__(128) tiled(unsigned *p) {
  __shared__ unsigned tile[1000];
  tile[threadIdx.x] = p[threadIdx.x];
  __syncthreads();
  p[threadIdx.x] = tile[blockDim.x - 1 - threadIdx.x];
}

__global__ void together(unsigned *p) {
  atomicAdd(p, 1);
  cooperative_groups::this_grid().sync();
  p[1 + blockIdx.x] = *p;
}

// The same, as compilers without cooperative_groups.h write it, and twice over.
__global__ void together_by_calls(unsigned *p) {
  const unsigned long long grid = cudaCGGetIntrinsicHandle(cudaCGScopeGrid);
  atomicAdd(p, 3);
  cudaCGSynchronize(grid, 0);
  const unsigned seen = *p;
  cudaCGSynchronize(grid, 0);
  atomicSub(p, 2);
  p[1 + blockIdx.x] = seen / 3;
}

__global__ void fetch(unsigned *out, cudaTextureObject_t t, int i) { *out = tex1Dfetch<unsigned>(t, i); }

__global__ void sample(unsigned *out, cudaTextureObject_t t, float x, float y, float level) {
  *out = tex2DLod<unsigned>(t, x, y, level);
}

__global__ void paint(cudaSurfaceObject_t s, int x, int y, unsigned value) { surf2Dwrite(value, s, 4 * x, y); }

__global__ void count_down(unsigned *p, cudaGraphConditionalHandle more) { cudaGraphSetConditional(more, --*p); }
}
