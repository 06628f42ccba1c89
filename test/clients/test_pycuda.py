"""PyCUDA against NumPy."""

import unittest

import numpy as np
import pycuda.autoinit  # noqa: F401
import pycuda.driver as cuda
from numpy.testing import assert_allclose, assert_array_equal
from pycuda import compiler, cumath, gpuarray, scan, tools

rng = np.random.default_rng(1)

module = compiler.SourceModule("""
__constant__ int weight = 1;

__global__ void histogram(const int *values, int n, int *bins) {
    __shared__ int local[64];
    local[threadIdx.x] = 0;
    __syncthreads();
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
        atomicAdd(&local[values[i]], weight);
    __syncthreads();
    atomicAdd(&bins[threadIdx.x], local[threadIdx.x]);
}

__global__ void scale(float *x, float by) { x[blockIdx.x * blockDim.x + threadIdx.x] *= by; }
""")
scale = module.get_function("scale").prepare("Pf")


class Kernels(unittest.TestCase):
    def test_shared_memory_atomics_and_a_constant(self):
        values, histogram = rng.integers(0, 64, 100_003, np.int32), module.get_function("histogram")
        for weight in 1, 5:
            cuda.memcpy_htod(module.get_global("weight")[0], np.int32(weight))
            bins = np.zeros(64, np.int32)
            histogram(cuda.In(values), np.int32(values.size), cuda.InOut(bins), block=(64, 1, 1), grid=(12, 1))
            assert_array_equal(bins, weight * np.bincount(values))
        self.assertEqual(histogram.shared_size_bytes, 256)

    def test_arrays(self):
        x = rng.random(30_001, np.float32)
        on_device = gpuarray.to_gpu(x)
        assert_allclose(cumath.exp(2 * on_device + 1).get(), np.exp(2 * x + 1), rtol=1e-6)
        assert_allclose(gpuarray.dot(on_device, on_device).get(), x @ x, rtol=1e-5)

    def test_scan(self):
        x = rng.integers(0, 100, 30_001, np.int32)
        assert_array_equal(scan.InclusiveScanKernel(np.int32, "a+b")(gpuarray.to_gpu(x)).get(), x.cumsum())

    def test_strided_copies(self):
        x = rng.random((9, 10, 11), np.float32)
        on_device = gpuarray.to_gpu(x)
        assert_array_equal(on_device[2:7, 3, 1:9].get(), x[2:7, 3, 1:9])
        on_device[5:8, 2:5, 3:] = on_device[:3, 6:9, :8]
        x[5:8, 2:5, 3:] = x[:3, 6:9, :8]
        assert_array_equal(on_device.get(), x)

    def test_streams_events_and_pinned_memory(self):
        first, second, begin, middle = cuda.Stream(), cuda.Stream(), cuda.Event(), cuda.Event()
        x = cuda.pagelocked_empty(4096, np.float32)
        x[:] = np.arange(4096)
        on_device = tools.DeviceMemoryPool().allocate(x.nbytes)
        begin.record(first)
        cuda.memcpy_htod_async(on_device, x, first)
        scale.prepared_async_call((32, 1), (128, 1, 1), first, on_device, 2)
        second.wait_for_event(middle.record(first))
        scale.prepared_async_call((32, 1), (128, 1, 1), second, on_device, 3)
        cuda.memcpy_dtoh_async(x, on_device, second)
        second.synchronize()
        assert_array_equal(x, 6 * np.arange(4096))
        self.assertGreater(middle.time_since(begin), 0)

    def test_managed_memory(self):
        x = cuda.managed_empty(4096, np.float32, mem_flags=cuda.mem_attach_flags.GLOBAL)
        x[:] = np.arange(4096)
        scale(x, np.float32(2), block=(128, 1, 1), grid=(32, 1))
        cuda.Context.synchronize()
        assert_array_equal(x, 2 * np.arange(4096))

    def test_errors_that_a_program_survives(self):
        with self.assertRaises(cuda.MemoryError):
            cuda.mem_alloc(cuda.mem_get_info()[1] + 1)
        x = gpuarray.to_gpu(np.ones(2048, np.float32))
        with self.assertRaises(cuda.LogicError):
            scale.prepared_call((1, 1), (2048, 1, 1), x.gpudata, 2)
        scale.prepared_call((2, 1), (1024, 1, 1), x.gpudata, 3)
        assert_array_equal(x.get(), 3)


if __name__ == "__main__":
    unittest.main()
