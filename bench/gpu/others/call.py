"""Prints the microseconds of an 8-byte all-reduce in place, as call.c times it."""

import time

import torch
import torch.distributed as dist

CALLS = 20_000

dist.init_process_group(
    "nccl",
    store=dist.HashStore(),  # type: ignore[attr-defined]
    rank=0,
    world_size=1,
    device_id=torch.device("cuda:0"),
)
data = torch.ones(2, device="cuda")
times = []
for _ in range(5):
    torch.cuda.synchronize()
    began = time.perf_counter()
    for _ in range(CALLS):
        dist.all_reduce(data)
    torch.cuda.synchronize()
    times.append((time.perf_counter() - began) / CALLS * 1e6)
print(f"{sorted(times)[2]:.3f}")
dist.destroy_process_group()
