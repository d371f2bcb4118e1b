"""Gloo's side of the comparison: a bfloat16 all-reduce. rank/main.go gives the method.

Gloo works only in place, which spares it a buffer. The timed calls sum zeros, so
that nothing overflows; one call before them is verified.
"""

import statistics
import sys
import time

import torch
import torch.distributed as dist

BATCHES, BATCH_TIME = 7, 0.025


def batch(data: torch.Tensor, calls: int) -> float:
    dist.barrier()
    began = time.perf_counter()
    for _ in range(calls):
        dist.all_reduce(data)
    seconds = torch.tensor([time.perf_counter() - began], dtype=torch.float64)
    dist.all_reduce(seconds, op=dist.ReduceOp.MAX)
    return float(seconds[0]) / calls


def measure(count: int) -> float:
    size, pattern = dist.get_world_size(), torch.arange(count) % 13
    data = (pattern + dist.get_rank()).to(torch.bfloat16)
    dist.all_reduce(data)
    want = (pattern * size + size * (size - 1) // 2).to(torch.bfloat16)
    if not torch.equal(data, want):
        sys.exit("wrong result")
    data.zero_()
    calls = max(1, int(BATCH_TIME / batch(data, 2)))
    return statistics.median(batch(data, calls) for _ in range(BATCHES)) * 1e6


def main() -> None:
    dist.init_process_group("gloo")
    for size in sys.argv[2:]:
        micros = measure(int(size) // 2)
        if dist.get_rank() == 0:
            print(size, f"{micros:.4f}")
    dist.destroy_process_group()


main()
