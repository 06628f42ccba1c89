"""Numba's CUDA target against NumPy."""

import gc
import math
import threading
import unittest
import warnings

import numpy as np
from numba import cuda, float32, guvectorize, int32, vectorize
from numba.core.errors import NumbaPerformanceWarning
from numba.cuda import random
from numpy.testing import assert_allclose, assert_array_equal

rng = np.random.default_rng(1)


@cuda.jit
def histogram(values, bins):
    local = cuda.shared.array(64, int32)
    if cuda.threadIdx.x < 64:
        local[cuda.threadIdx.x] = 0
    cuda.syncthreads()
    for i in range(cuda.grid(1), values.size, cuda.gridsize(1)):
        cuda.atomic.add(local, values[i], 1)
    cuda.syncthreads()
    if cuda.threadIdx.x < 64:
        cuda.atomic.add(bins, cuda.threadIdx.x, local[cuda.threadIdx.x])


@cuda.jit
def add(x, amount):
    i = cuda.grid(1)
    if i < x.size:
        x[i] += amount


class Kernels(unittest.TestCase):
    def setUp(self):
        warnings.simplefilter("ignore", NumbaPerformanceWarning)

    def test_shared_memory_and_atomics(self):
        values = rng.integers(0, 64, 100_003, dtype=np.int32)
        bins = np.zeros(64, np.int32)
        histogram[12, 128](values, bins)
        assert_array_equal(bins, np.bincount(values))

    def test_tiled_product_in_dynamic_shared_memory(self):
        @cuda.jit
        def product(a, b, c):
            tiles = cuda.shared.array(0, float32)
            x, y = cuda.grid(2)
            tx, ty = cuda.threadIdx.x, cuda.threadIdx.y
            total = float32(0)
            for start in range(0, a.shape[1], 8):
                tiles[ty * 8 + tx] = a[y, start + tx]
                tiles[64 + ty * 8 + tx] = b[start + ty, x]
                cuda.syncthreads()
                for k in range(8):
                    total += tiles[ty * 8 + k] * tiles[64 + k * 8 + tx]
                cuda.syncthreads()
            c[y, x] = total

        a, b = rng.random((24, 40), np.float32), rng.random((40, 16), np.float32)
        c = cuda.device_array((24, 16), np.float32)
        product[(2, 3), (8, 8), 0, 512](cuda.to_device(a), cuda.to_device(b), c)
        assert_allclose(c.copy_to_host(), a @ b, rtol=1e-5)

    def test_warps_constants_and_mathematics(self):
        weights = np.linspace(1, 2, 32)

        @cuda.jit
        def sums(x, out):
            value = cuda.const.array_like(weights)[cuda.laneid] * math.erf(math.sin(x[cuda.grid(1)]))
            for distance in (16, 8, 4, 2, 1):
                value += cuda.shfl_down_sync(0xFFFFFFFF, value, distance)
            if cuda.laneid == 0:
                out[cuda.grid(1) // 32] = value

        x, out = rng.normal(0, 100, 256), np.zeros(8)
        sums[2, 128](x, out)
        assert_allclose(out, np.vectorize(math.erf)(np.sin(x)).reshape(8, 32) @ weights, rtol=1e-12)

    def test_grid_synchronisation(self):
        @cuda.jit
        def reverse(rows):
            i = cuda.grid(1)
            for r in range(1, rows.shape[0]):
                rows[r, i] = rows[r - 1, rows.shape[1] - 1 - i] + 1
                cuda.cg.this_grid().sync()

        rows = np.zeros((6, 64), np.int32)
        rows[0] = np.arange(64)
        reverse[2, 32](rows)
        assert_array_equal(rows[5], np.arange(64)[::-1] + 5)

    def test_exception_in_a_kernel(self):
        @cuda.jit(debug=True, opt=False)
        def check(x):
            if x[cuda.grid(1)] < 0:
                raise ValueError("negative")

        check[1, 4](np.array([1, 2, 3, 4]))
        with self.assertRaisesRegex(ValueError, r"tid=\[0, 0, 2\].*negative"):
            check[1, 4](np.array([1, 2, -3, 4]))

    def test_linked_cuda_source(self):
        source = cuda.CUSource('extern "C" __device__ int cube(int *out, int x) { *out = x * x * x; return 0; }')
        cube = cuda.declare_device("cube", "int32(int32)")

        @cuda.jit(link=[source])
        def cubes(x):
            x[cuda.grid(1)] = cube(x[cuda.grid(1)])

        x = np.arange(32, dtype=np.int32)
        cubes[1, 32](x)
        assert_array_equal(x, np.arange(32) ** 3)

    def test_ufuncs_and_reductions(self):
        @vectorize(["float32(float32, float32)"], target="cuda")
        def hypot(a, b):
            return math.sqrt(a * a + b * b)

        @guvectorize(["void(float32[:], float32[:])"], "(n)->(n)", target="cuda")
        def running(row, out):
            total = float32(0)
            for i in range(row.size):
                total += row[i]
                out[i] = total

        x = rng.random((50, 30), np.float32)
        assert_allclose(hypot(x, x[:1]), np.hypot(x, x[:1]), rtol=1e-6)
        assert_allclose(running(x), x.cumsum(1), rtol=1e-6)
        self.assertEqual(cuda.reduce(lambda a, b: a + b)(np.arange(20_000)), 19_999 * 10_000)

    def test_random_numbers(self):
        @cuda.jit
        def draw(states, out):
            out[cuda.grid(1)] = random.xoroshiro128p_uniform_float64(states, cuda.grid(1))

        states, out = random.create_xoroshiro128p_states(64, seed=7), np.zeros(64)
        on_host = states.copy_to_host()
        draw[2, 32](states, out)
        assert_array_equal(out, [random.xoroshiro128p_uniform_float64(on_host, i) for i in range(64)])

    def test_streams_events_and_callbacks(self):
        first, second, done = cuda.stream(), cuda.stream(), threading.Event()
        begin, middle = cuda.event(), cuda.event()
        x = cuda.pinned_array(5000, np.int64)
        x[:] = np.arange(5000)
        begin.record(first)
        on_device = cuda.to_device(x, first)
        add.forall(x.size, stream=first)(on_device, 1)
        middle.record(first)
        middle.wait(second)
        add.forall(x.size, stream=second)(on_device, 10)
        on_device.copy_to_host(x, second)
        seen = []
        second.add_callback(lambda stream, status, arg: (seen.append((status, x.copy())), done.set()))
        second.synchronize()
        self.assertTrue(done.wait(60))
        self.assertEqual(seen[0][0], 0)
        assert_array_equal(seen[0][1], np.arange(5000) + 11)
        self.assertGreater(begin.elapsed_time(middle), 0)

    def test_memory_that_the_host_shares(self):
        for x in cuda.managed_array(5000, np.int64), cuda.mapped_array(5000, np.int64):
            x[:] = np.arange(5000)
            add.forall(x.size)(x, 2)
            cuda.synchronize()
            assert_array_equal(x, np.arange(5000) + 2)
        x = np.arange(5000)
        with cuda.mapped(x) as on_device:
            add.forall(x.size)(on_device, 3)
            cuda.synchronize()
        with cuda.pinned(x):
            add.forall(x.size)(x, 4)
        assert_array_equal(x, np.arange(5000) + 7)

    def test_threads(self):
        arrays = [np.arange(1000) * n for n in range(4)]
        threads = [threading.Thread(target=add[8, 128], args=(x, 5)) for x in arrays]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert_array_equal(arrays, [np.arange(1000) * n + 5 for n in range(4)])

    def test_running_out_of_memory(self):
        total = cuda.current_context().get_memory_info().total
        with self.assertRaisesRegex(cuda.cudadrv.driver.CudaAPIError, "OUT_OF_MEMORY"):
            cuda.device_array(total + 1, np.uint8)
        assert_array_equal(cuda.to_device(np.arange(9))[2:5].copy_to_host(), [2, 3, 4])


class Lifetime(unittest.TestCase):
    def test_closing_and_starting_again(self):
        for amount in 1, 2:
            x = np.arange(100)
            with warnings.catch_warnings(action="ignore"):
                cuda.jit(add.py_func)[1, 128](x, amount)
            assert_array_equal(x, np.arange(100) + amount)
            gc.collect()
            cuda.close()


if __name__ == "__main__":
    unittest.main()
