"""Operators give on the GPU what they give on the CPU."""

import unittest

import torch
from torch.nn import functional
from torch.testing import assert_close


class Operators(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)

    def compare(self, cases, *inputs, **tolerances):
        on_gpu = [t.cuda() for t in inputs]
        for name, f in cases.items():
            with self.subTest(name, dtype=inputs[0].dtype):
                assert_close(f(*on_gpu), f(*inputs), check_device=False, **tolerances)

    def test_elementwise(self):
        cases = {
            "arithmetic": lambda a, b: (a + b, a * b, a / b),
            "functions": lambda a, b: (a.exp(), a.sin(), a.abs().log(), a.tanh(), b.sigmoid(), functional.gelu(b)),
            "choice": lambda a, b: (torch.where(a > b, a, b), a.clamp(-0.5, 0.5)),
            "conversions": lambda a, _: (a.int(), a.half(), a.bfloat16(), a.double(), a.t().contiguous()),
        }
        for dtype in (torch.float32, torch.float64, torch.float16, torch.bfloat16):
            self.compare(cases, *torch.randn(2, 37, 129).to(dtype))

    def test_reductions(self):
        cases = {
            "sums": lambda a: (a.sum(), a.sum(0), a.mean(1), a.var(1), a.norm()),
            "extremes": lambda a: (a.max(), a.argmin(1), a.amax(0), a.median()),
            "scans": lambda a: (a.flatten().cumsum(0), a.cumsum(1), a.cummax(0).values),
            "softmax": lambda a: (a.softmax(1), a.log_softmax(0)),
        }
        self.compare(cases, torch.randn(150, 700, dtype=torch.float64))

    def test_indexing(self):
        cases = {
            "gather": lambda a, i: (a[i], a[:, i], a.index_select(1, i), a.gather(0, i.expand(2, -1)[:, :50])),
            "mask": lambda a, _: (a[a > 0], (a > 1).nonzero()),
            "scatter": lambda a, i: (a.index_add(0, i, a[i]), a.index_put((i,), a[i], accumulate=True)),
            "join": lambda a, _: (torch.cat([a, a.t()], 1), torch.stack([a, a]), a.flip(0), a.roll(3, 1), a.tril()),
            "counts": lambda _, i: (i.bincount(), i.unique(return_counts=True)),
        }
        self.compare(cases, torch.randn(50, 50), torch.randint(50, (200,)))

    def test_sort_and_topk(self):
        cases = {
            "sort": lambda a: tuple(a.sort(stable=True)),
            "descending": lambda a: a.argsort(descending=True),
            "topk": lambda a: tuple(a.topk(7)),
        }
        for shape in ((5, 20), (3, 1000), (1, 30000)):
            self.compare(cases, torch.randperm(shape[0] * shape[1]).view(shape).float())

    def test_matrix_products(self):
        cases = {
            "mm": lambda a, b: a[0] @ b[0].t(),
            "bmm": lambda a, b: a @ b.mT,
            "mv": lambda a, b: a[0] @ b[0, 0],
            "dot": lambda a, b: a[0, 0] @ b[0, 0],
            "linear": lambda a, b: functional.linear(a, b[0], b[1, 0, :24]),
        }
        tolerances = {torch.float64: 1e-12, torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 1e-1}
        for dtype, tolerance in tolerances.items():
            self.compare(cases, *torch.randn(2, 3, 24, 40).to(dtype), rtol=tolerance, atol=tolerance)

    def test_attention(self):
        backends = torch.nn.attention.SDPBackend

        def attend(qkv):
            qkv = qkv.clone().requires_grad_()
            out = functional.scaled_dot_product_attention(*qkv, is_causal=True)
            return out, torch.autograd.grad(out.square().sum(), qkv)[0]

        qkv = torch.randn(3, 1, 2, 40, 32).half()
        want = attend(qkv.float())
        for backend in (backends.FLASH_ATTENTION, backends.EFFICIENT_ATTENTION, backends.MATH):
            with self.subTest(backend), torch.nn.attention.sdpa_kernel(backend):
                assert_close(attend(qkv.cuda()), want, rtol=0.02, atol=0.02, check_device=False, check_dtype=False)

    def test_random_numbers(self):
        """The GPU's generator is not the CPU's, so these are checked against their distributions."""
        n = 100_000
        uniform, normal = torch.rand(n, device="cuda"), torch.randn(n, device="cuda")
        quantiles = (torch.arange(n) + 0.5) / n
        assert_close(uniform.cpu().sort().values, quantiles, rtol=0, atol=0.01)
        assert_close(torch.special.ndtr(normal.cpu()).sort().values, quantiles, rtol=0, atol=0.01)
        torch.manual_seed(0)
        self.assertTrue(torch.equal(torch.rand(n, device="cuda"), uniform))
        order = torch.randperm(1000, device="cuda").tolist()
        self.assertNotEqual(order, list(range(1000)))
        self.assertEqual(sorted(order), list(range(1000)))
        weights = torch.tensor([0.1, 0.2, 0.7])
        assert_close(weights.cuda().multinomial(n, True).cpu().bincount() / n, weights, rtol=0, atol=0.01)

    def test_dropout(self):
        x = torch.ones(100_000, device="cuda", requires_grad=True)
        y = functional.dropout(x, 0.2)
        y.sum().backward()
        assert_close(y.detach().cpu().unique(), torch.tensor([0, 1.25]))
        self.assertAlmostEqual((y == 0).float().mean().item(), 0.2, delta=0.01)
        assert_close(x.grad, y.detach())


if __name__ == "__main__":
    unittest.main()
