"""Each kind of parallelism trains a model to the weights that one process gets.

    allsum run --nproc-per-node 4 training.py BACKEND DIRECTORY [NAME...]

With "nccl" it uses cuda:LOCAL_RANK. All ranks must see the directory.
"""

import copy
import os
import sys
from datetime import timedelta

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
import torch.distributed.checkpoint as checkpoint
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.distributed.tensor import DTensor, parallel
from torch.nn.parallel import DistributedDataParallel

backend, directory, *chosen = sys.argv[1:]
device = torch.device("cpu")
if backend == "nccl":
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
dist.init_process_group(backend, timeout=timedelta(minutes=3))
rank, size = dist.get_rank(), dist.get_world_size()
WIDTH = 16
STEPS = 3

torch.manual_seed(1)
torch.set_default_dtype(torch.float64)  # so that rounding hides no error
blocks = [
    nn.Sequential(nn.Linear(WIDTH, 32), nn.Tanh(), nn.Linear(32, WIDTH))
    for _ in range(size)
]
initial = nn.Sequential(*blocks).to(device)
batches = torch.randn(STEPS, 2, 4 * size, WIDTH).to(device)
mse = nn.functional.mse_loss


def train(model, share=slice(None), backward=None):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for inputs, targets in batches:
        optimizer.zero_grad()
        if backward is None:
            mse(model(inputs[share]), targets[share]).backward()
        else:
            backward(inputs, targets)
        optimizer.step()
    return model


def fresh():
    return copy.deepcopy(initial)


def check(model, wanted):
    for got, want in zip(model.parameters(), wanted.parameters(), strict=True):
        whole = got.full_tensor() if isinstance(got, DTensor) else got
        torch.testing.assert_close(whole, want, rtol=0, atol=1e-10)


reference = train(fresh())
assert not torch.allclose(reference[0][0].weight, initial[0][0].weight, atol=1e-6)
own = slice(4 * rank, 4 * rank + 4)
mesh = init_device_mesh(device.type, (size,))
grid = init_device_mesh(device.type, (size // 2, 2), mesh_dim_names=("a", "b"))


def ddp():
    check(train(DistributedDataParallel(fresh(), bucket_cap_mb=0.005), own), reference)


def ddp_with_hooks():
    model = DistributedDataParallel(fresh(), bucket_cap_mb=0.005)
    model.register_comm_hook(None, default_hooks.allreduce_hook)
    check(train(model, own), reference)

    # This hook's callbacks make further calls. It is not exact, but all ranks agree.
    model = DistributedDataParallel(fresh())
    state = powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2)
    model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    weight = train(model, own).module[0][0].weight.detach()
    assert torch.equal(functional.broadcast(weight, 0, dist.group.WORLD) + 0, weight)


def ddp_with_sparse_gradients():
    def step(model, rows):
        model(rows).square().mean().backward()
        return next(model.parameters()).grad.to_dense()

    if backend != "nccl":  # which lacks them
        table = nn.Embedding.from_pretrained(batches[0, 0], freeze=False, sparse=True)
        rows = torch.arange(4 * size) % 5
        got = step(DistributedDataParallel(copy.deepcopy(table)), rows[own])
        torch.testing.assert_close(got, step(table, rows))


def sharded(mesh):
    model = fresh()
    for module in *model, model:
        fully_shard(module, mesh=mesh)
    return model


def fsdp():
    check(train(sharded(mesh), own), reference)


def hybrid_sharding():
    check(train(sharded(grid), own), reference)


def tensor_parallel_with_fsdp():
    model = fresh()
    for block in model:
        plan = {"0": parallel.ColwiseParallel(), "2": parallel.RowwiseParallel()}
        parallel.parallelize_module(block, grid["b"], plan)
        fully_shard(block, mesh=grid["a"])
    first = 8 * grid["a"].get_local_rank()
    check(train(model, slice(first, first + 8)), reference)


def pipeline():
    def backward(inputs, targets):
        if rank == 0:
            schedule.step(inputs)
        else:
            schedule.step(target=targets if rank == size - 1 else None)

    block = fresh()[rank]
    schedule = Schedule1F1B(PipelineStage(block, rank, size, device), size, mse)
    check(train(block, backward=backward), reference[rank])


def compiled():
    model = torch.compile(DistributedDataParallel(fresh()), backend="aot_eager")
    check(train(model, own), reference)

    @torch.compile(backend="aot_eager", fullgraph=True)
    def total(tensor, group):
        dist.all_reduce(tensor, group=group)
        return functional.all_reduce(tensor * 2, "sum", group) + 1

    for group in dist.group.WORLD, grid.get_group("b"):
        assert total(torch.ones(1, device=device), group) == 2 * group.size() ** 2 + 1

    @torch.compile(backend="eager")
    def with_breaks(tensor):
        dist.barrier()
        dist.all_reduce(tensor, async_op=True).wait()
        return tensor + 1

    assert with_breaks(torch.ones(1, device=device)) == size + 1


def checkpoints():
    state = train(sharded(mesh), own).state_dict()
    checkpoint.save(state, checkpoint_id=f"{directory}/now")
    on_cpu = dist.new_group(backend="gloo") if backend == "nccl" else None
    later = f"{directory}/later"
    checkpoint.async_save(state, checkpoint_id=later, process_group=on_cpu).result()
    for name in "now", "later":
        model = sharded(grid)
        checkpoint.load(model.state_dict(), checkpoint_id=f"{directory}/{name}")
        check(model, reference)


for test in [
    ddp,
    ddp_with_hooks,
    ddp_with_sparse_gradients,
    fsdp,
    hybrid_sharding,
    tensor_parallel_with_fsdp,
    pipeline,
    compiled,
    checkpoints,
]:
    if test.__name__ in chosen or not chosen:
        test()
        if rank == 0:
            print("ok", test.__name__)
dist.destroy_process_group()
