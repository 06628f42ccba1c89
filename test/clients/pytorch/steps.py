"""usage: steps.py MODEL plain|pinned STEPS

Trains on the GPU and nothing else, so that two runs' statistics differ by what the further steps cost.
"""

import sys

import models

name, feed, steps = sys.argv[1:]
options = {"plain": {}, "pinned": {"num_workers": 2, "pin_memory": True}}[feed]
print(len(models.train(*models.build(name, "cuda", int(steps), **options))))
