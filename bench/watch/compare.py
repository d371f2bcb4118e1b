"""Measures what watching costs, in runs with and without --no-watch in turn.

    python bench/watch/compare.py ALLSUM [--rounds N] [--seconds S]

It needs PyTorch, and uses NCCL if there is a GPU.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable


def timed(work: Callable[[], object], times: int) -> float:
    began = time.perf_counter()
    for _ in range(times):
        work()
    return (time.perf_counter() - began) / times


def run_rank(what: str, seconds: float) -> None:
    """Prints one time, in seconds."""
    import torch
    import torch.distributed as dist

    device = "cuda" if torch.cuda.is_available() else "cpu"
    os.environ["NCCL_HOSTID"] = os.environ["RANK"]  # so that ranks can share a GPU
    dist.init_process_group("nccl" if device == "cuda" else "gloo")
    result = time.time() - float(os.environ["LAUNCHED_AT"])
    one = torch.ones(1, device=device)
    if what != "start":
        for _ in range(2000):  # a full flight recorder takes longest to read
            dist.all_reduce(one)
    if what == "call":
        result = timed(lambda: dist.all_reduce(one), 50000)
    if what == "step":
        layers = [torch.nn.Linear(512, 512, device=device) for _ in range(4)]
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
        batch = torch.ones(256, 512, device=device)

        def step() -> object:
            loss = model(batch).sum()
            loss.backward()
            return loss.item()

        timed(step, 20)
        steps = torch.tensor(int(seconds / timed(step, 20)), device=device)
        dist.broadcast(steps, 0)
        result = timed(step, int(steps))
    if dist.get_rank() == 0:
        print(result)
    dist.destroy_process_group()


def measure(args: argparse.Namespace, what: str, ranks: int, watch: bool) -> float:
    command = [args.allsum, "run", f"--nproc-per-node={ranks}"]
    command += [] if watch else ["--no-watch"]
    command += [__file__, args.allsum, f"--rank={what}", f"--seconds={args.seconds}"]
    variables = {"PYTHON_EXEC": sys.executable, "LAUNCHED_AT": str(time.time())}
    output = subprocess.check_output(command, env=os.environ | variables)
    return float(output.split()[-1])


def compare(args: argparse.Namespace, what: str, ranks: int, rounds: int) -> None:
    times: dict[bool, list[float]] = {False: [], True: []}
    for i in range(rounds):
        for watch in (i % 2 == 0, i % 2 == 1):
            times[watch].append(measure(args, what, ranks, watch) * 1000)
    plain = statistics.median(times[False])
    added = sorted(a - b for a, b in zip(times[True], times[False], strict=True))
    low, median, high = statistics.quantiles(added, n=4)
    print(
        f"{what}: {plain:.4g} ms; watched, {median:+.3g} ms ({median / plain:+.2%}); "
        f"half of the {rounds} rounds are within {low:.3g} to {high:.3g} ms",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("allsum")
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--seconds", type=float, default=20, help="of DDP steps")
    parser.add_argument("--rank", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.rank:
        run_rank(args.rank, args.seconds)
        return
    compare(args, "start", 1, 3 * args.rounds)
    compare(args, "call", 1, max(args.rounds // 2, 2))
    compare(args, "step", 2, args.rounds)


main()
