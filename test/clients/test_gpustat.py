"""nvidia-ml-py and gpustat against what CUDA says, in a share of 512 MiB on each of two cards."""

import ctypes
import json
import os
import subprocess
import sys
import unittest
import uuid

import pynvml

SHARE, BLOCK = 512 << 20, 96 << 20


def cuda(name, *args):
    result = getattr(ctypes.CDLL("libcuda.so.1"), name)(*args)
    assert result == 0, (name, result)


def gpustat(*flags):
    return subprocess.check_output([sys.executable, "-m", "gpustat", *flags], text=True)


class Share(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        pynvml.nvmlInit()
        cls.addClassCleanup(pynvml.nvmlShutdown)
        cls.devices = [pynvml.nvmlDeviceGetHandleByIndex(i) for i in range(pynvml.nvmlDeviceGetCount())]
        cls.before = pynvml.nvmlDeviceGetMemoryInfo(cls.devices[1])
        cuda("cuInit", 0)
        context, free, total = ctypes.c_void_p(), ctypes.c_size_t(), ctypes.c_size_t()
        cuda("cuDevicePrimaryCtxRetain", ctypes.byref(context), 1)
        cuda("cuCtxSetCurrent", context)
        cuda("cuMemAlloc_v2", ctypes.byref(ctypes.c_uint64()), ctypes.c_size_t(BLOCK))
        cuda("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
        cls.used = total.value - free.value
        cls.uuids = []
        for ordinal in range(2):
            raw = ctypes.create_string_buffer(16)
            cuda("cuDeviceGetUuid_v2", raw, ordinal)
            cls.uuids.append(f"GPU-{uuid.UUID(bytes=raw.raw)}")

    def test_devices(self):
        self.assertEqual([pynvml.nvmlDeviceGetUUID(d) for d in self.devices], self.uuids)
        self.assertEqual(pynvml.nvmlDeviceGetCudaComputeCapability(self.devices[0]), (8, 0))
        bus = pynvml.nvmlDeviceGetPciInfo(self.devices[1]).busId
        self.assertEqual(pynvml.nvmlDeviceGetIndex(pynvml.nvmlDeviceGetHandleByPciBusId(bus)), 1)

    def test_memory(self):
        self.assertEqual((self.before.total, self.before.used), (SHARE, 0))
        self.assertGreaterEqual(self.used, BLOCK)
        for version in (None, pynvml.nvmlMemory_v2):
            memory = pynvml.nvmlDeviceGetMemoryInfo(self.devices[1], version)
            self.assertEqual((memory.total, memory.used, memory.free), (SHARE, self.used, SHARE - self.used))

    def test_processes(self):
        lists = [pynvml.nvmlDeviceGetComputeRunningProcesses(d) for d in self.devices]
        found = [[(p.pid, p.usedGpuMemory) for p in processes] for processes in lists]
        self.assertEqual(found, [[], [(os.getpid(), self.used)]])

    def test_gpustat_json(self):
        gpus = json.loads(gpustat("--json"))["gpus"]
        self.assertEqual([g["uuid"] for g in gpus], self.uuids)
        self.assertEqual([(g["memory.used"], g["memory.total"]) for g in gpus], [(0, 512), (self.used >> 20, 512)])
        self.assertEqual([(g["utilization.gpu"], g["temperature.gpu"]) for g in gpus], [(0, None)] * 2)
        self.assertEqual([[p["pid"] for p in g["processes"]] for g in gpus], [[], [os.getpid()]])

    def test_gpustat_table(self):
        megabytes = self.used >> 20
        line = rf"\[1\] .* {megabytes} / +512 MB .*python/{os.getpid()}\({megabytes}M\)"
        self.assertRegex(gpustat("--show-all", "--no-color"), line)


if __name__ == "__main__":
    unittest.main()
