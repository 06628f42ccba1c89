"""usage: first_operation.py DEVICE

Prints the result of a first operation, and the most bytes that the process has had resident before and after it.
"""

import re
import sys
from pathlib import Path

import torch


def peak():
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


imported = peak()
total = (torch.arange(10.0, device=sys.argv[1]) * 2 + 1).sum().item()
print(int(total), imported, peak())
