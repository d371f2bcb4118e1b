"""Gloo's side of the comparison: a bfloat16 all-reduce. job.go gives the protocol.

Gloo works only in place, which spares it a buffer. The timed calls sum zeros, so
that nothing overflows. A call of its own is verified.
"""

import os
import socket
import sys
import time

import torch
import torch.distributed as dist


def batch(data: torch.Tensor, calls: int) -> float:
    woke = time.perf_counter()
    while time.perf_counter() - woke < 0.008:
        os.sched_yield()
    for _ in range(calls - 1):
        dist.all_reduce(data)
    dist.barrier()
    began = time.perf_counter()
    for _ in range(calls):
        dist.all_reduce(data)
    seconds = time.perf_counter() - began
    dist.barrier()
    return seconds


def verify(count: int) -> None:
    size, pattern = dist.get_world_size(), torch.arange(count) % 13
    data = (pattern + dist.get_rank()).to(torch.bfloat16)
    dist.all_reduce(data)
    want = (pattern * size + size * (size - 1) // 2).to(torch.bfloat16)
    if not torch.equal(data, want):
        sys.exit("wrong result")


def main() -> None:
    dist.init_process_group("gloo")
    data = torch.zeros(0)
    with socket.socket(socket.AF_UNIX) as driver:
        driver.connect(sys.argv[2])
        for line in driver.makefile():
            size, calls = map(int, line.split())
            if data.nbytes != size:
                data = torch.zeros(size // 2, dtype=torch.bfloat16)
            if calls == 0:
                verify(len(data))
            driver.sendall(f"{batch(data, calls)}\n".encode())
    dist.destroy_process_group()


main()
