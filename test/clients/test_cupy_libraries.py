"""What CuPy does through cuBLAS, cuFFT, cuRAND, cuSPARSE and cuSOLVER, against NumPy."""

import math
import unittest

import cupy as cp
import numpy as np
from cupy import cublas
from cupy.testing import assert_allclose, assert_array_equal
from cupyx.scipy import linalg, sparse

rng = np.random.default_rng(1)
TOLERANCES = {np.float32: 1e-4, np.float64: 1e-11, np.complex64: 1e-4, np.complex128: 1e-11}


def normal(shape, dtype=np.float64):
    x = rng.normal(size=shape)
    return (x + 1j * rng.normal(size=shape) if np.dtype(dtype).kind == "c" else x).astype(dtype)


class Case(unittest.TestCase):
    def check(self, f, *arrays):
        """Runs f(module, *arrays) with both modules."""
        tolerance = TOLERANCES.get(arrays[0].dtype.type, 2e-2)
        with self.subTest(dtype=arrays[0].dtype, shapes=[a.shape for a in arrays]):
            assert_allclose(f(cp, *map(cp.array, arrays)), f(np, *arrays), tolerance, tolerance)


class Blas(Case):
    def test_matmul(self):
        for dtype in np.float16, *TOLERANCES:
            self.check(lambda _, a, b: a @ b, normal((37, 50), dtype), normal((50, 21), dtype))
        self.check(lambda _, a, b: a.T @ b[:, ::2], normal((50, 37)), normal((50, 20)))
        self.check(lambda _, a, b: a @ b, normal((37, 50)), normal(50))

    def test_batches(self):
        self.check(lambda _, a, b: a @ b, normal((5, 7, 9), np.float32), normal((5, 9, 3), np.float32))
        self.check(lambda _, a, b: a @ b, normal((4, 1, 7, 9)), normal((3, 9, 2)))  # through arrays of pointers
        self.check(lambda xp, a, b: xp.einsum("bij,bkj->bik", a, b), normal((4, 7, 9)), normal((4, 3, 9)))

    def test_scalars_on_the_host_and_on_the_device(self):
        x, y = normal(1000), normal(1000)
        for place in np, cp:
            result, total = place.zeros(()), cp.array(y)
            cublas.dot(cp.array(x), total, out=result)
            assert_allclose(result, x @ y)
            cublas.axpy(place.array(2.5), cp.array(x), total)
            assert_allclose(total, 2.5 * x + y)

    def test_in_another_stream(self):
        with cp.cuda.Stream(non_blocking=True):
            self.check(lambda _, a: (a + 1) @ a + 1, normal((150, 150)))


class Fft(Case):
    def test_complex(self):
        for dtype in np.complex64, np.complex128:
            self.check(lambda xp, x: xp.fft.fft(x), normal((3, 105), dtype))
            self.check(lambda xp, x: xp.fft.ifft2(x), normal((2, 16, 12), dtype))
        self.check(lambda xp, x: xp.fft.fftn(x), normal((6, 7, 8), np.complex128))
        self.check(lambda xp, x: xp.fft.fft2(x, axes=(0, 1)), normal((6, 7, 8), np.complex128))

    def test_real(self):
        for dtype in np.float32, np.float64:
            self.check(lambda xp, x: xp.fft.rfft(x), normal((3, 101), dtype))
            self.check(lambda xp, x: xp.fft.irfft2(xp.fft.rfft2(x) * 2), normal((12, 10), dtype))


class Random(unittest.TestCase):
    def assert_follows(self, sample, cdf):
        """Kolmogorov and Smirnov's test, at a level of 0.1%. The seeds are fixed."""
        ranks = np.vectorize(cdf)(np.sort(sample.get()))
        self.assertLess(np.abs(ranks - np.arange(ranks.size) / ranks.size).max(), 1.95 / math.sqrt(ranks.size))

    def test_distributions(self):
        for dtype in np.float32, np.float64:
            state = cp.random.RandomState(5)
            self.assert_follows(state.random_sample(20_000, dtype), lambda x: x)
            self.assert_follows(state.normal(3, 2, 20_001, dtype), lambda x: (1 + math.erf((x - 3) / 8**0.5)) / 2)
        self.assert_follows(cp.random.default_rng(5).standard_exponential(20_000), lambda x: 1 - math.exp(-x))

    def test_seeds(self):
        def draw(seed):
            cp.random.seed(seed)
            return cp.random.randint(0, 1000, 500).get()

        assert_array_equal(draw(1), draw(1))
        self.assertLess(np.mean(draw(1) == draw(2)), 0.02)
        assert_array_equal(np.sort(cp.random.permutation(1000).get()), np.arange(1000))


class Sparse(unittest.TestCase):
    def setUp(self):
        self.dense = normal((40, 30)) * (rng.random((40, 30)) < 0.1)
        self.matrix = sparse.csr_matrix(cp.array(self.dense))

    def test_products(self):
        x, y, z = normal(30), normal((30, 7)), normal(40)
        assert_allclose(self.matrix @ cp.array(x), self.dense @ x, atol=1e-12)
        assert_allclose(self.matrix @ cp.array(y), self.dense @ y, atol=1e-12)
        assert_allclose(self.matrix.T @ cp.array(z), self.dense.T @ z, atol=1e-12)

    def test_conversions(self):
        rows, columns = self.dense.nonzero()
        assert_array_equal(self.matrix.indices, columns)
        assert_array_equal(self.matrix.tocoo().row, rows)
        assert_array_equal(self.matrix.tocsc().data, self.dense.T[self.dense.T != 0])
        order = rng.permutation(rows.size)
        data, rows, columns = (cp.array(part[order]) for part in (self.dense[rows, columns], rows, columns))
        assert_array_equal(sparse.coo_matrix((data, (rows, columns)), (40, 30)).tocsr().toarray(), self.dense)


class Solvers(Case):
    def test_solve(self):
        for dtype in TOLERANCES:
            a = normal((30, 30), dtype) + 20 * np.eye(30, dtype=dtype)[::-1]  # needs pivoting
            self.check(lambda xp, a, b: xp.linalg.solve(a, b), a, normal((30, 4), dtype))

    def test_inverse_and_determinant(self):
        for shape in (12, 12), (5, 6, 6):
            self.check(lambda xp, a: xp.linalg.inv(a), normal(shape))
            self.check(lambda xp, a: xp.linalg.det(a), normal(shape))

    def test_cholesky(self):
        a, b = normal((20, 40)), normal((20, 3))
        lower = cp.linalg.cholesky(cp.array(a @ a.T))
        assert_allclose(lower, np.linalg.cholesky(a @ a.T), atol=1e-12)
        assert_allclose(linalg.solve_triangular(lower, cp.array(b), lower=True), np.linalg.solve(lower.get(), b))


if __name__ == "__main__":
    unittest.main()
