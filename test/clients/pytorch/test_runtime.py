"""What torch.cuda offers beside operators. It runs once for each of PyTorch's allocators."""

import os
import unittest

import torch
from torch.testing import assert_close

MIB = 1 << 20


def stir(x):
    """Takes long enough for a stream that does not wait to overtake it."""
    for _ in range(20):
        x = (x * 3 + 1) % 1009
    return x


class Runtime(unittest.TestCase):
    def setUp(self):
        self.x = torch.arange(200_000)
        self.want = stir(self.x)

    def test_the_allocator_is_the_one_asked_for(self):
        setting, held = os.getenv("PYTORCH_ALLOC_CONF", ""), self.x.cuda()
        self.assertEqual(torch.cuda.get_allocator_backend() == "cudaMallocAsync", "cudaMallocAsync" in setting)
        if "cudaMallocAsync" not in setting:
            kinds = {segment["is_expandable"] for segment in torch.cuda.memory_snapshot()}
            self.assertEqual(kinds, {"expandable_segments:True" in setting})
        self.assertGreaterEqual(torch.cuda.memory_allocated(), held.nbytes)

    def test_streams_and_events(self):
        copying, computing = torch.cuda.Stream(), torch.cuda.Stream(priority=-1)
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        result = torch.zeros_like(self.x).pin_memory()
        with torch.cuda.stream(copying):
            start.record()
            x = self.x.pin_memory().to("cuda", non_blocking=True)
        computing.wait_stream(copying)
        with torch.cuda.stream(computing):
            x.record_stream(computing)
            result.copy_(stir(x), non_blocking=True)
            end.record()
        del x
        while not end.query():
            pass
        assert_close(result, self.want)
        self.assertGreater(start.elapsed_time(end), 0)

    def test_graph(self):
        x, graph = torch.zeros_like(self.x, device="cuda"), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            y, noise = stir(x), torch.rand(100, device="cuda")
        graph.replay()
        earlier = noise.cpu()
        x.copy_(self.x)
        graph.replay()
        assert_close(y.cpu(), self.want)
        self.assertFalse(torch.equal(noise.cpu(), earlier))

    def test_two_devices(self):
        there = stir(self.x.to("cuda:0")).to("cuda:1")
        assert_close(stir(there).to("cuda:0").cpu(), stir(self.want))
        assert_close(there.view(400, 500).t().to("cuda:0", torch.float32).cpu(), self.want.view(400, 500).t().float())

    def test_free_memory_follows_allocations(self):
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        before, total = torch.cuda.mem_get_info()
        self.assertEqual(total, torch.cuda.get_device_properties().total_memory)
        block = torch.empty(200 * MIB, dtype=torch.uint8, device="cuda")
        self.assertAlmostEqual(before - torch.cuda.mem_get_info()[0], block.nbytes, delta=32 * MIB)
        del block
        torch.cuda.empty_cache()
        self.assertAlmostEqual(torch.cuda.mem_get_info()[0], before, delta=32 * MIB)

    def test_recovery_from_running_out_of_memory(self):
        x, total = self.x.cuda(), torch.cuda.mem_get_info()[1]
        blocks = []
        with self.assertRaises(torch.OutOfMemoryError):
            for _ in range(9):
                blocks.append(torch.empty(total // 8, dtype=torch.uint8, device="cuda"))
        self.assertEqual(len(blocks), 7)
        blocks.clear()
        # This fits only once PyTorch has given its cache back.
        large = torch.empty(total // 4 * 3, dtype=torch.uint8, device="cuda")
        self.assertEqual(large[-1].fill_(7).item(), 7)
        assert_close(stir(x).cpu(), self.want)


if __name__ == "__main__":
    unittest.main()
