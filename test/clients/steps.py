"""usage: steps.py cupy|cupy_libraries|numba|pycuda STEPS

Each step uploads an array, runs kernels on it and reads the result back. The Go tests count the round trips.
"""

import sys

import numpy as np


def cupy():
    import cupy as cp

    return lambda x: (2 * cp.array(x) + 1).sum().item()


def cupy_libraries():
    import cupy as cp
    from cupyx.scipy import sparse

    identity, double = cp.eye(40), sparse.csr_matrix(2 * cp.eye(1000))

    def step(x):
        x = cp.fft.irfft(cp.fft.rfft(double @ cp.array(x)))
        x = cp.linalg.solve(identity, identity @ x.reshape(40, 25))
        return round((x + cp.ceil(0.5 + cp.random.rand(40, 25) / 4)).sum().item())

    return step


def numba():
    from numba import cuda

    @cuda.jit
    def accumulate(x, total):
        if cuda.grid(1) < x.size:
            cuda.atomic.add(total, 0, 2 * x[cuda.grid(1)] + 1)

    x_on_device, total = cuda.device_array(1000), cuda.device_array(1)

    def step(x):
        x_on_device.copy_to_device(x)
        total.copy_to_device(np.zeros(1))
        accumulate.forall(x.size)(x_on_device, total)
        return total.copy_to_host()[0]

    return step


def pycuda():
    import pycuda.autoinit  # noqa: F401
    from pycuda import gpuarray

    return lambda x: gpuarray.sum(2 * gpuarray.to_gpu(x) + 1).get()


step = globals()[sys.argv[1]]()
for i in range(int(sys.argv[2])):
    x = np.arange(1000.0) + i
    assert step(x) == (2 * x + 1).sum()
