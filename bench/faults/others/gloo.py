"""Gloo's side of bench/faults/compare. See bench/faults/rank."""

import os
import signal
import sys
from datetime import timedelta

import torch
import torch.distributed as dist


def run(fault: str, timeout: timedelta) -> None:
    dist.init_process_group("gloo", timeout=timeout)
    dist.barrier()
    ones = torch.ones(1024, dtype=torch.float32)
    if dist.get_rank() == 2:
        if fault == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        elif fault == "stop":
            os.kill(os.getpid(), signal.SIGSTOP)
        elif fault == "type":
            ones = ones.to(torch.int32)
        elif fault == "count":
            ones = ones[:1022]
    dist.all_reduce(ones)
    print(f"sums from {ones.min().item():g} to {ones.max().item():g}")
    dist.destroy_process_group()


if __name__ == "__main__":
    try:
        run(sys.argv[1], timedelta(seconds=float(os.environ["TIMEOUT"])))
    except RuntimeError as error:
        sys.exit(str(error))
