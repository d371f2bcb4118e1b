"""Times the cases of bench/gpu/shared.go with NCCL and with Gloo, under torchrun."""

import os
import time
from collections.abc import Callable
from functools import partial

import torch
import torch.distributed as dist

BATCHES, CALLS = 3, 2

os.environ["NCCL_HOSTID"] = "rank-" + os.environ["RANK"]
dist.init_process_group("nccl", device_id=torch.device("cuda:0"))
gloo = dist.new_group(backend="gloo")
scratch = torch.zeros(1, device="cuda")


def micros(call: Callable[[], object], compute: bool) -> float:
    """Returns the median over batches of the slowest rank's time for each call."""
    times = torch.zeros(BATCHES)
    for batch in range(-1, BATCHES):  # the first warms up
        dist.barrier(gloo)
        began = time.perf_counter()
        for _ in range(CALLS):
            if compute:
                scratch.add_(1)
            call()
            torch.cuda.synchronize()
        times[batch] = (time.perf_counter() - began) / CALLS * 1e6
    dist.all_reduce(times, dist.ReduceOp.MAX, gloo)
    return float(times.median())


for name, group in (("nccl", None), ("gloo", gloo)):
    for case, size in (
        ("all-reduce", 8),
        ("all-reduce", 64 << 20),
        ("broadcast", 44_859_392),
    ):
        data = torch.rand(size // 4, device="cuda")
        call: Callable[[], object] = partial(dist.broadcast, data, 0, group)
        if case == "all-reduce":
            call = partial(dist.all_reduce, data, dist.ReduceOp.SUM, group)
        alone, computing = micros(call, False), micros(call, True)
        if dist.get_rank() == 0:
            print(
                f"{name:6} {dist.get_world_size()} ranks {case:10} {size:9} B",
                f"{alone:10.1f} µs {computing:10.1f} µs with kernels",
            )
dist.destroy_process_group()
