"""What a launcher does: it counts the devices, which PyTorch does through NVML, and forks a worker for each."""

import multiprocessing

import torch


def work(rank):
    assert torch.arange(5, device=f"cuda:{rank}").sum().item() == 10


assert torch.cuda.device_count() == 2
workers = [multiprocessing.get_context("fork").Process(target=work, args=(rank,)) for rank in range(2)]
for worker in workers:
    worker.start()
for worker in workers:
    worker.join()
assert [worker.exitcode for worker in workers] == [0, 0]
