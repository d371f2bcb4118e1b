"""Ordinary data-parallel training, which knows nothing of its launcher.

With --crash, the last rank fails in the middle of the first attempt.
"""

import os
import sys

import torch
import torch.distributed as dist
from torch.distributed.elastic.multiprocessing.errors import record
from torch.nn.parallel import DistributedDataParallel


def main() -> None:
    dist.init_process_group("gloo")
    rank, size = dist.get_rank(), dist.get_world_size()
    attempt = int(os.environ["TORCHELASTIC_RESTART_COUNT"])

    model = DistributedDataParallel(torch.nn.Linear(1, 1, bias=False))
    model(torch.tensor([rank + 1.0])).backward()
    if "--crash" in sys.argv and attempt == 0 and rank == size - 1:
        raise RuntimeError("planned failure")
    dist.barrier()

    gradient = next(model.parameters()).grad
    assert gradient is not None
    print(f"attempt {attempt} rank {rank} gradient {gradient.item():.1f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    record(main)()
