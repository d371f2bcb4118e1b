"""An ordinary training job, in which one rank can have a fault at one step."""

import argparse
import contextlib
import ctypes
import datetime
import os
import signal
import time

import torch
import torch.distributed as dist
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument(
    "job", choices=["loop", "groups", "ddp", "fsdp", "pipeline", "compiled", "graphs"]
)
parser.add_argument("fault", nargs="?", default="none")
parser.add_argument("--culprit", type=int, default=1)
parser.add_argument("--step", type=int, default=3)
parser.add_argument("--steps", type=int, default=8)
parser.add_argument("--work", type=float, default=0, help="seconds in each step")
parser.add_argument("--slowdown", type=float, default=1.3, help="of a slow rank")
parser.add_argument("--timeout", type=float, default=600)
args = parser.parse_args()

rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
device = "cuda" if torch.cuda.is_available() else "cpu"
os.environ["NCCL_HOSTID"] = f"host{rank}"  # so that ranks can share a GPU
step = -1


def now(fault):
    """Reports whether this is the time and the place for that fault."""
    first_attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0") == "0"
    if (fault, rank, step) == (args.fault, args.culprit, args.step) and first_attempt:
        print(f"fault at {time.time():.3f}", flush=True)
        return True
    return False


def load_batch():
    if now("stuck"):
        time.sleep(1000)
    if now("pause"):
        time.sleep(6)
    if now("gil"):
        ctypes.PyDLL(None).sleep(1000)
    if now("stop"):
        os.kill(os.getpid(), signal.SIGSTOP)
    if now("kill"):
        os.kill(os.getpid(), signal.SIGKILL)
    if now("segv"):
        ctypes.string_at(0)
    if now("raise"):
        raise ValueError("bad batch")
    if now("leave"):
        raise SystemExit(0)
    if now("extra"):
        dist.broadcast(torch.ones(3, device=device), 0)
    if now("kernel"):
        torch.cuda._sleep(10**12)
    is_slow = rank == args.culprit
    if args.fault == "slow-kernel" and is_slow:
        torch.cuda._sleep(10**8)
    time.sleep(args.work * (args.slowdown if args.fault == "slow" and is_slow else 1))
    return torch.ones(8, 32, device=device)


def reduce_metric():
    metric = torch.ones(
        512 if now("small") else 2048 if now("large") else 1024, device=device
    )
    if now("type"):
        metric = metric.int()
    dist.all_reduce(metric, dist.ReduceOp.MAX if now("operator") else dist.ReduceOp.SUM)
    return metric[0].item()


def loop():
    return lambda batch: reduce_metric()


def groups():
    """Uses several groups, sizes that differ by right, and a ring of messages."""
    rows, _ = dist.new_subgroups_by_enumeration([[0, 1], list(range(2, size))])
    columns, _ = dist.new_subgroups_by_enumeration(
        [list(range(i, size, 2)) for i in (0, 1)]
    )
    twins, _ = dist.new_subgroups_by_enumeration([[0, 1], list(range(2, size))])

    def train(batch):
        for group in (twins, rows, columns) if now("order") else (rows, twins, columns):
            dist.all_reduce(batch, group=group)
        mine = torch.ones((rank + 1) * size, device=device)
        theirs = torch.empty(size * (size + 1) // 2, device=device)
        dist.all_to_all_single(
            theirs, mine, list(range(1, size + 1)), [rank + 1] * size
        )
        dist.gather(batch, [batch.clone() for _ in range(size)] if rank == 0 else None)
        dist.all_gather_object([None] * size, "x" * rank)
        if rank == 0 and not now("receive-first"):
            dist.send(batch, 1)
        dist.recv(batch, (rank - 1) % size)
        if rank > 0:
            dist.send(batch, (rank + 1) % size)

    return train


def layers():
    return nn.Sequential(*(nn.Linear(32, 32) for _ in range(3))).to(device)


def data_parallel(model):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)

    def train(batch):
        model(batch).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        reduce_metric()

    return train


def ddp():
    return data_parallel(nn.parallel.DistributedDataParallel(layers()))


def fsdp():
    from torch.distributed.fsdp import fully_shard

    model = layers()
    mesh = dist.device_mesh.init_device_mesh(device, (size,))
    for module in *model, model:
        fully_shard(module, mesh=mesh)
    return data_parallel(model)


def pipeline():
    from torch.distributed.pipelining import PipelineStage, Schedule1F1B

    stage = PipelineStage(layers(), rank, size, torch.device(device))
    schedule = Schedule1F1B(stage, 4, loss_fn=nn.functional.mse_loss)

    def train(batch):
        if rank == 0:
            schedule.step(batch)
        else:
            schedule.step(target=batch if rank == size - 1 else None)
        reduce_metric()

    return train


def compiled():
    @torch.compile(backend="eager")
    def train(batch):
        dist.all_reduce(batch)
        dist.all_reduce(batch * 2, async_op=True).wait()  # it breaks the graph
        return batch + 1

    return train


def graphs():
    """Captures CUDA graphs all the time, each while a collective is in flight."""

    def train(batch):
        dist.all_reduce(batch, async_op=True)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(torch.cuda.Stream()):
            graph.capture_begin()
            batch += 1
            time.sleep(0.05)
            graph.capture_end()
        graph.replay()

    return train


def main():
    global step
    load_batch()
    backend = "nccl" if device == "cuda" else "gloo"
    dist.init_process_group(backend, timeout=datetime.timedelta(seconds=args.timeout))
    with contextlib.ExitStack() as cleanup:
        if (
            device == "cpu"
        ):  # as many scripts do. It lets the victims fail before the culprit.
            cleanup.callback(dist.destroy_process_group)
        train = globals()[args.job]()
        for step in range(args.steps):  # noqa: B007
            train(load_batch())
            if step == 0:
                print(f"training at {time.time():.3f}", flush=True)
    if dist.is_initialized():
        dist.destroy_process_group()


main()
