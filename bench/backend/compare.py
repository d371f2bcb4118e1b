"""Times PyTorch's calls and training steps on allsum and on Gloo, with 2 ranks.

    python bench/backend/compare.py [--rounds N] [--only REGEX]

The wheel must be installed. The backends take turns, each in new processes. Each runs
in several setups, and each case takes its fastest.
"""

import argparse
import ctypes
import functools
import multiprocessing
import os
import re
import statistics
import tempfile
import time
from collections.abc import Callable
from multiprocessing.queues import SimpleQueue

import torch
import torch._dynamo  # noqa: F401  # or each rank would import it, which takes seconds
import torch.distributed as dist
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

# "bound" gives each rank one core, and "batch" is the scheduler's policy.
ALLSUM = ["allsum", "allsum bound"]
GLOO = ["gloo", "gloo batch", "gloo batch bound"]
RANKS = 2
BATCHES = 7
BATCH_SECONDS = 0.04
Step = Callable[[], object]
Times = dict[str, float]  # seconds, by case


def all_reduce(size: int, asynchronous: bool) -> Step:
    def step() -> None:
        work = dist.all_reduce(tensor, async_op=asynchronous)
        if work is not None:
            work.wait()

    tensor = torch.ones(size // 4)
    step()
    if not torch.all(tensor == RANKS):
        raise RuntimeError(f"a sum of ones is {tensor}")
    tensor.zero_()
    return step


def training(kind: str, width: int) -> Step:
    def step() -> None:
        optimizer.zero_grad()
        model(batch).sum().backward()
        optimizer.step()

    layers = [torch.nn.Linear(width, width) for _ in range(4)]
    model: torch.nn.Module = torch.nn.Sequential(*layers)
    if kind == "DDP":
        model = DistributedDataParallel(model)
    else:
        for module in *layers, model:
            fully_shard(module)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-9)
    batch = torch.ones(32, width)
    return step


SIZES = {"8 B": 8, "64 KiB": 64 << 10, "1 MiB": 1 << 20, "64 MiB": 64 << 20}
CASES: dict[str, Callable[[], Step]] = {}
for form, asynchronous in ("", False), (", `async_op` and `wait`", True):
    for label, size in SIZES.items():
        name = f"`all_reduce` of {label}{form}"
        CASES[name] = functools.partial(all_reduce, size, asynchronous)
for kind in "DDP", "FSDP2":
    for width in 128, 1024:
        CASES[f"{kind} step, width {width}"] = functools.partial(training, kind, width)


def time_batch(step: Step, repeats: int) -> float:
    """Returns the time of one step, on the slowest rank."""
    dist.barrier()
    began = time.perf_counter()
    for _ in range(repeats):
        step()
    seconds = torch.tensor((time.perf_counter() - began) / repeats)
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return seconds.item()


def run_rank(
    setup: str, rank: int, store: str, names: list[str], results: "SimpleQueue[Times]"
) -> None:
    torch.set_num_threads(1)
    if "batch" in setup:  # Gloo's threads then do not preempt each other
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    if "bound" in setup:
        os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[rank]])
    backend = setup.split()[0]
    dist.init_process_group(backend, f"file://{store}", rank=rank, world_size=RANKS)
    times = {}
    for name in names:
        step = CASES[name]()
        time_batch(step, 3)
        repeats = max(int(BATCH_SECONDS / time_batch(step, 3)), 2)
        batches = [time_batch(step, repeats) for _ in range(BATCHES)]
        times[name] = statistics.median(batches)
    dist.destroy_process_group()
    if rank == 0:
        results.put(times)


def launch(setup: str, names: list[str]) -> Times:
    fork = multiprocessing.get_context("fork")
    results: SimpleQueue[Times] = fork.SimpleQueue()
    with tempfile.TemporaryDirectory() as directory:
        store = os.path.join(directory, "store")
        ranks = [
            fork.Process(target=run_rank, args=(setup, rank, store, names, results))
            for rank in range(RANKS)
        ]
        for process in ranks:
            process.start()
        for process in ranks:
            process.join()
    if any(process.exitcode for process in ranks):
        raise SystemExit(f"{setup} has failed")
    return results.get()


def keep_freed_memory() -> None:
    """Spares both backends the page faults of new temporary tensors."""
    trim_threshold, mmap_max = -1, -4
    libc = ctypes.CDLL(None)
    libc.mallopt(trim_threshold, 2**31 - 1)
    libc.mallopt(mmap_max, 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--only", default="", metavar="REGEX")
    args = parser.parse_args()
    names = [name for name in CASES if re.search(args.only, name)]
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    keep_freed_memory()
    setups = ALLSUM + GLOO
    rounds = [{s: launch(s, names) for s in setups} for _ in range(args.rounds)]

    title = f"PyTorch {torch.__version__}"
    print(f"| {title} | allsum, µs | Gloo, µs | Times faster | Spread |")
    print("|---|--:|--:|--:|--:|")
    for name in names:
        median = {s: statistics.median(r[s][name] for r in rounds) for s in setups}
        ours = min(ALLSUM, key=median.__getitem__)
        gloo = min(GLOO, key=median.__getitem__)
        ratios = [r[gloo][name] / r[ours][name] for r in rounds]
        print(
            f"| {name} | {median[ours] * 1e6:,.1f} | {median[gloo] * 1e6:,.0f} "
            f"| **{median[gloo] / median[ours]:.2f}** "
            f"| {min(ratios):.1f}–{max(ratios):.1f} |"
        )


if __name__ == "__main__":
    main()
