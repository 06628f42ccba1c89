"""CuPy's kernels, memory and streams against NumPy. None of this needs a CUDA library."""

import ctypes
import threading
import unittest

import cupy as cp
import cupyx
import numpy as np
from cupy.testing import assert_allclose, assert_array_equal

rng = np.random.default_rng(1)


class Arrays(unittest.TestCase):
    def test_elementwise(self):
        def formula(xp, a, b):
            return xp.where(a > b, xp.exp(a) * b, xp.sin(a[::-1]) + b)

        for dtype, tolerance in (np.float16, 1e-2), (np.float32, 1e-5), (np.float64, 1e-13):
            a, b = rng.normal(size=(70, 33)).astype(dtype), rng.normal(size=33).astype(dtype)
            assert_allclose(formula(cp, cp.array(a), cp.array(b)), formula(np, a, b), tolerance, tolerance)
        z = a + 1j * b
        assert_allclose(cp.sqrt(cp.array(z)), np.sqrt(z), 1e-13)
        assert_array_equal(cp.arange(-50, 50) // 7, np.arange(-50, 50) // 7)

    def test_reductions(self):
        x = rng.normal(size=(300, 257)).astype(np.float32)
        for name in "sum", "max", "argmin", "var":
            for axis in None, 0, 1:
                with self.subTest(name=name, axis=axis):
                    assert_allclose(getattr(cp.array(x), name)(axis), getattr(x, name)(axis), 1e-4, 1e-4)

    def test_scans_and_histograms(self):
        x = rng.integers(0, 100, 50_001)
        assert_array_equal(cp.array(x).cumsum(), x.cumsum())
        assert_array_equal(cp.bincount(cp.array(x)), np.bincount(x))

    def test_sort(self):
        for x in rng.random(60_001, np.float32), rng.integers(-99, 99, 60_001), rng.random((20, 301)):
            with self.subTest(dtype=x.dtype):
                assert_array_equal(cp.sort(cp.array(x)), np.sort(x))
                assert_array_equal(cp.argsort(cp.array(x)), np.argsort(x, kind="stable"))

    def test_indexing(self):
        x, rows = rng.random((40, 30)), rng.integers(0, 40, 100)
        on_device = cp.array(x)
        assert_array_equal(on_device[cp.array(rows)].T, x[rows].T)
        assert_array_equal(on_device[on_device > 0.5], x[x > 0.5])
        cp.add.at(on_device, cp.array(rows), 1)
        np.add.at(x, rows, 1)
        assert_allclose(on_device, x)


HISTOGRAM = """
__constant__ int weight;
template <typename T> __global__ void histogram(const T *values, int n, int *bins) {
    extern __shared__ int local[];
    local[threadIdx.x] = 0;
    __syncthreads();
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
        atomicAdd(&local[values[i]], weight);
    __syncthreads();
    atomicAdd(&bins[threadIdx.x], local[threadIdx.x]);
}"""


class Kernels(unittest.TestCase):
    def test_raw_kernel(self):
        source = """extern "C" __global__ void reverse(float *x, float scale) {
            __shared__ float tile[128];
            x += blockIdx.x * 128;
            tile[threadIdx.x] = x[threadIdx.x];
            __syncthreads();
            x[threadIdx.x] = scale * tile[127 - threadIdx.x];
        }"""
        kernel, x = cp.RawKernel(source, "reverse"), rng.random((9, 128), np.float32)
        on_device = cp.array(x)
        kernel((9,), (128,), (on_device, np.float32(3)))
        assert_array_equal(on_device, 3 * x[:, ::-1])
        self.assertEqual(kernel.shared_size_bytes, 512)

    def test_raw_module_with_a_template_and_a_variable(self):
        module = cp.RawModule(code=HISTOGRAM, name_expressions=["histogram<short>"])
        cp.ndarray(1, np.int32, module.get_global("weight")).set(np.array([3], np.int32))
        values, bins = rng.integers(0, 64, 20_000, np.int16), cp.zeros(64, np.int32)
        module.get_function("histogram<short>")((7,), (64,), (cp.array(values), np.int32(20_000), bins), shared_mem=256)
        assert_array_equal(bins, 3 * np.bincount(values))

    def test_fusion(self):
        @cp.fuse
        def fused(v):
            return cp.sum(v * v + 1)

        x = rng.random(1000)
        assert_allclose(fused(cp.array(x)), np.sum(x * x + 1))

    def test_texture(self):
        texture, runtime = cp.cuda.texture, cp.cuda.runtime
        x = rng.random((12, 20), np.float32)
        channel = texture.ChannelFormatDescriptor(32, 0, 0, 0, runtime.cudaChannelFormatKindFloat)
        array = texture.CUDAarray(channel, 20, 12)
        array.copy_from(x)
        sampler = texture.TextureObject(
            texture.ResourceDescriptor(runtime.cudaResourceTypeArray, cuArr=array),
            texture.TextureDescriptor((runtime.cudaAddressModeClamp,) * 2, runtime.cudaFilterModeLinear),
        )
        fetch = cp.ElementwiseKernel("U t", "float32 y", "y = tex2D<float>(t, i % 19 + 1.f, i / 19 + .5f)", "between")
        assert_allclose(fetch(sampler, cp.empty((12, 19), np.float32)), (x[:, 1:] + x[:, :-1]) / 2, 1e-5)


class Streams(unittest.TestCase):
    def test_events_pinned_memory_and_host_functions(self):
        first, second = cp.cuda.Stream(non_blocking=True), cp.cuda.Stream(non_blocking=True)
        x, result, seen = cupyx.empty_pinned(300_000), cupyx.zeros_pinned(300_000), []
        x[:] = np.arange(x.size)
        begin = first.record()
        with first:
            on_device = cp.empty(x.size)
            on_device.set(x)
            on_device += 1
        middle = first.record()
        second.wait_event(middle)
        with second:
            on_device *= 2
            on_device.get(out=result, blocking=False)
            second.launch_host_func(lambda _: seen.append(result.copy()), None)
        second.synchronize()
        assert_array_equal(seen[0], 2 * (x + 1))
        self.assertGreater(cp.cuda.get_elapsed_time(begin, middle), 0)

    def test_graph(self):
        with cp.cuda.Stream(non_blocking=True) as stream:
            x = cp.ones(1000)
            stream.begin_capture()
            x *= 2
            x += 1
            graph = stream.end_capture()
            assert_array_equal(x, 1)
            for _ in range(5):
                graph.launch()
            assert_array_equal(x, 63)

    def test_threads(self):
        results = {}

        def work(n):
            with cp.cuda.Stream():
                x = cp.zeros(1000)
                for _ in range(20):
                    x += n
                results[n] = x.get()

        threads = [threading.Thread(target=work, args=(n,)) for n in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        for n in range(4):
            assert_array_equal(results[n], 20 * n)

    def test_second_device(self):
        x = cp.arange(1000.0)
        x.device.synchronize()
        with cp.cuda.Device(1):
            y = cp.asarray(x)
            y += 1
        y.device.synchronize()
        self.assertEqual(cp.cuda.runtime.pointerGetAttributes(y.data.ptr).device, 1)
        assert_array_equal(cp.asarray(y) + x, 2 * np.arange(1000.0) + 1)


class Memory(unittest.TestCase):
    def test_managed(self):
        with cp.cuda.using_allocator(cp.cuda.malloc_managed):
            x = cp.empty(5000)
        on_host = np.frombuffer((ctypes.c_double * 5000).from_address(x.data.ptr))
        on_host[:] = np.arange(5000)
        x *= 2
        cp.cuda.Device().synchronize()
        assert_array_equal(on_host, 2 * np.arange(5000))

    def test_stream_ordered_pool(self):
        pool = cp.cuda.MemoryAsyncPool()
        with cp.cuda.using_allocator(pool.malloc), cp.cuda.Stream():
            x = cp.ones(1 << 17)
            self.assertEqual(pool.used_bytes(), 1 << 20)
            assert_array_equal(x + 1 + x, 3)

    def test_pool_limit(self):
        pool = cp.cuda.MemoryPool()
        pool.set_limit(size=8 << 20)
        with cp.cuda.using_allocator(pool.malloc):
            held = cp.ones(6 << 17)
            with self.assertRaises(cp.cuda.memory.OutOfMemoryError):
                cp.empty(6 << 17)
        assert_array_equal(held[-3:], 1)

    def test_full_device_makes_the_pool_give_back(self):
        free, total = cp.cuda.Device().mem_info
        with self.assertRaises(cp.cuda.memory.OutOfMemoryError):
            cp.empty(total + 1, np.uint8)
        for share in 0.6, 0.7:  # The second fits only once the first is freed.
            x = cp.empty(int(free * share), np.uint8)
            x[-100:].fill(7)
            assert_array_equal(x[-100:], 7)
            del x
        cp.get_default_memory_pool().free_all_blocks()
        self.assertGreater(cp.cuda.Device().mem_info[0], 0.9 * free)

    def test_sharing_with_numba(self):
        from numba import cuda

        x = cp.arange(100.0)
        cuda.as_cuda_array(x)[10:20].copy_to_device(np.zeros(10))
        assert_array_equal(cp.asarray(cuda.as_cuda_array(x)), np.where(np.arange(100) // 10 == 1, 0, np.arange(100)))


if __name__ == "__main__":
    unittest.main()
