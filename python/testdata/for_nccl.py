"""Small programs as people write them for NCCL, with a GPU for each rank.

allsum run --share-gpus --nproc-per-node 4 for_nccl.py [BACKEND]
"""

import os
import sys
import time
from datetime import timedelta

import torch
import torch.distributed as dist
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
torch.cuda.set_device(device)
backend = sys.argv[1] if len(sys.argv) > 1 else "nccl"
dist.init_process_group(backend, device_id=device, timeout=timedelta(seconds=60))
rank, size = dist.get_rank(), dist.get_world_size()


def scatter():
    whole = torch.arange(size * 6.0, device=device).view(size, 2, 3)
    part = torch.empty(2, 3, device=device)
    dist.scatter(part, list(whole) if rank == 0 else None)
    parts = [torch.empty_like(part) for _ in range(size)] if rank == 0 else None
    dist.gather(part * 2 + 1, parts)
    assert rank != 0 or torch.equal(torch.stack(parts), whole * 2 + 1)


def smoke():
    total = torch.full((1 << 20,), rank + 1.0, device=device)
    dist.all_reduce(total)
    assert torch.all(total == size * (size + 1) / 2)
    magic = torch.tensor(0x0123456789ABCDEF if rank == 0 else 0, device=device)
    dist.broadcast(magic, 0)
    assert magic.item() == 0x0123456789ABCDEF
    dist.all_gather_object(names := [None] * size, f"rank {rank}")
    assert names[-1] == f"rank {size - 1}"
    dist.barrier(device_ids=[device.index])


def steplog():
    for step in range(3):
        print(f"rank {rank}: before step {step}")
        value = torch.tensor([step], device=device)
        dist.all_reduce(value, async_op=True).wait()
        print(f"rank {rank}: after step {step}")
        assert value.item() == step * size


def streams():
    """A call comes after the kernels on its stream."""
    side = torch.cuda.Stream()
    for step in range(5):
        with torch.cuda.stream(side):
            tensor = torch.zeros(1 << 22, device=device)
            torch.cuda._sleep(10**7 * (rank == step % size))
            tensor += step
            work = dist.all_reduce(tensor, async_op=True)
        work.wait()
        assert torch.all(tensor == step * size)


def mixed_precision():
    """FSDP2 averages its gradients with AVG, unless they are float64."""
    torch.manual_seed(1)
    model = torch.nn.Linear(64, 64, bias=False, device=device)
    fully_shard(model, mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.float32))
    model(torch.full((1, 64), float(rank), device=device)).sum().backward()
    assert torch.all(model.weight.grad.full_tensor() == (size - 1) / 2)


def ring():
    got = torch.empty(1000, device=device)
    operations = [
        dist.P2POp(dist.isend, torch.full_like(got, rank), (rank + 1) % size),
        dist.P2POp(dist.irecv, got, (rank - 1) % size),
    ]
    for work in dist.batch_isend_irecv(operations):
        work.wait()
    assert torch.all(got == (rank - 1) % size)


def timing():
    tensor = torch.empty(16 << 20, device=device)
    times = []
    for _ in range(6):
        tensor.fill_(1)
        torch.cuda.synchronize()
        dist.barrier()
        began = time.perf_counter()
        dist.all_reduce(tensor)
        torch.cuda.synchronize()
        seconds = torch.tensor(time.perf_counter() - began, device=device)
        dist.all_reduce(seconds, dist.ReduceOp.MAX)
        times.append(seconds.item())
        assert torch.all(tensor == size)
    if rank == 0:
        name = dist.group.WORLD.name()
        print(f"{name}: 64 MiB on {size} ranks in {sorted(times[1:])[2] * 1e3:.2f} ms")


# Gloo cannot send a tensor that is on a GPU.
for test in scatter, smoke, steplog, streams, mixed_precision, ring, timing:
    if backend != "gloo" or test is timing:
        test()
dist.destroy_process_group()
