// Threads, warps and blocks that work together and wait for each other.
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>

#include <cub/agent/single_pass_scan_operators.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_scan.cuh>
#include <cuda/barrier>

#define KERNEL extern "C" __global__ void

namespace cg = cooperative_groups;

__device__ int self() { return blockIdx.x * blockDim.x + threadIdx.x; }

__device__ __noinline__ int swapInCall(int v) { return __shfl_xor_sync(~0u, v, 1); }

KERNEL warpWide(int (*out)[12]) {
  const int i = threadIdx.x;
  int* o = out[i];
  o[0] = __shfl_up_sync(~0u, i, 3, 8);
  o[1] = __shfl_down_sync(~0u, i, 5, 16);
  o[2] = __shfl_sync(~0u, i, i * 3, 4);
  o[3] = __ballot_sync(~0u, i % 3 == 0);
  o[4] = __match_any_sync(~0u, (long long)(i % 4) << 40);
  o[5] = __reduce_max_sync(0xffffu << (i & 16), -i);
  o[6] = i % 2 ? swapInCall(i) : __shfl_xor_sync(~0u, -i, 1);  // the two halves meet from different code
  o[7] = __syncthreads_count(i % 5 == 0) + 100 * __syncthreads_and(i < 64) + 1000 * __syncthreads_or(i > 64);
  o[8] = __any_sync(~0u, i == 40) + 2 * __all_sync(~0u, i < 32);
  o[9] = cg::reduce(cg::tiled_partition<64>(cg::this_thread_block()), i, cg::plus<int>());
  if (i % 4 == 3) return;
  __syncwarp();
  o[10] = cg::inclusive_scan(cg::coalesced_threads(), 1);
  o[11] = __syncthreads_count(1);
}

KERNEL spinLock(int* lock, volatile int* total) {
  while (atomicCAS(lock, 0, 1) != 0) continue;
  __threadfence();
  *total = *total + self();
  __threadfence();
  atomicExch(lock, 0);
}

// Every thread waits for the one after it, across warps and blocks.
KERNEL backwardChain(volatile int* values, int n) {
  const int i = self();
  while (i + 1 < n && values[i + 1] == 0) continue;
  values[i] = i + 1 < n ? values[i + 1] + 1 : 1;
}

KERNEL gridRotate(int* values, int rounds) {
  const cg::grid_group grid = cg::this_grid();
  for (int r = 0; r < rounds; r++) {
    const int next = values[(self() + blockDim.x) % grid.size()];
    grid.sync();
    values[self()] = next;
    grid.sync();
  }
}

// Two reductions share their slots with no barrier between the first's read and the second's write.
__device__ __forceinline__ int blockSum(int value, int* slots) {
  for (int d = 16; d; d /= 2) value += __shfl_xor_sync(~0u, value, d);
  if (threadIdx.x % 32 == 0) slots[threadIdx.x / 32] = value;
  __syncthreads();
  value = threadIdx.x % 32 < blockDim.x / 32 ? slots[threadIdx.x % 32] : 0;
  for (int d = 16; d; d /= 2) value += __shfl_xor_sync(~0u, value, d);
  return value;
}

KERNEL sumTwice(int* out) {
  __shared__ int slots[32];
  out[threadIdx.x] = blockSum(blockSum(threadIdx.x, slots), slots);
}

// The first warp produces and the second consumes, through named barriers.
KERNEL namedBarriers(int* out) {
  __shared__ int slot[32];
  int total = 0;
  for (int r = 0; r < 5; r++) {
    if (threadIdx.x < 32) {
      slot[threadIdx.x] = r * threadIdx.x;
      asm volatile("bar.arrive 1, 64; bar.sync 2, 64;" ::: "memory");
    } else {
      asm volatile("bar.sync 1, 64;" ::: "memory");
      total += slot[63 - threadIdx.x];
      asm volatile("bar.arrive 2, 64;" ::: "memory");
    }
  }
  out[threadIdx.x] = total;
}

KERNEL stagedCopy(const int* in, int* out) {
  alignas(16) __shared__ int tile[128];
#pragma nv_diag_suppress static_var_with_dynamic_init
  __shared__ cuda::barrier<cuda::thread_scope_block> ready;
  const auto block = cg::this_thread_block();
  if (threadIdx.x == 0) init(&ready, block.size());
  block.sync();
  int total = 0;
  for (int r = 0; r < 3; r++) {
    cuda::memcpy_async(block, tile, in + 128 * r, cuda::aligned_size_t<16>(sizeof tile), ready);
    ready.arrive_and_wait();
    total += tile[127 - threadIdx.x];
    ready.arrive_and_wait();
  }
  cg::memcpy_async(block, tile, in, sizeof tile);
  cg::wait(block);
  out[threadIdx.x] = total + tile[threadIdx.x];
}

KERNEL blockSort(float* keys) {
  using Sort = cub::BlockRadixSort<float, 128, 4>;
  __shared__ Sort::TempStorage storage;
  Sort(storage).Sort(*reinterpret_cast<float(*)[4]>(keys + 4 * self()));
}

using Tiles = cub::ScanTileState<long long>;
struct TileView : Tiles {
  __device__ explicit TileView(void* memory) { d_tile_descriptors = static_cast<TxnWord*>(memory); }
};

KERNEL startLookBack(void* memory, int tiles) { TileView(memory).InitializeStatus(tiles); }

// A one-pass scan, as CUB's device-wide ones are.
KERNEL lookBack(void* memory, long long* values) {
  using Scan = cub::BlockScan<long long, 64>;
  using Prefix = cub::TilePrefixCallbackOp<long long, cuda::std::plus<>, Tiles>;
  __shared__ Scan::TempStorage storage;
  __shared__ Prefix::TempStorage prefixStorage;
  TileView tiles(memory);
  long long v = values[self()], total;
  if (blockIdx.x == 0) {
    Scan(storage).InclusiveSum(v, v, total);
    if (threadIdx.x == 0) tiles.SetInclusive(0, total);
  } else {
    Prefix prefix(tiles, prefixStorage, {}, blockIdx.x);
    Scan(storage).InclusiveSum(v, v, prefix);
  }
  values[self()] = v;
}
