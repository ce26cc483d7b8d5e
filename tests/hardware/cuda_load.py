"""Holds MIB of the first GPU's memory and keeps it busy for DUTY (0 to 1) of the time: cuda_load.py MIB DUTY."""

import sys
import time

import torch

mib, duty = int(sys.argv[1]), float(sys.argv[2])
held = torch.zeros(mib * 1024 * 1024, dtype=torch.uint8, device="cuda")
matrix = torch.rand(4096, 4096, device="cuda")


def work():
    began = time.monotonic()
    for _ in range(4):
        matrix @ matrix
    torch.cuda.synchronize()
    return time.monotonic() - began


work()  # loads cuBLAS, so that memory is steady from here on
print("ready", flush=True)
while duty:
    time.sleep(work() * (1 - duty) / duty)
time.sleep(3600)
