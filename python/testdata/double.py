"""Runs some cases of calls.py through CUDA IPC, on the test double of the GPU.

The double's memory is the host's. So PyTorch needs no CUDA: every tensor claims to be
on the GPU, and streams do nothing. This tests the buffers and Go's side, and not the
order on a stream.
"""

import importlib
import os
import sys

import calls  # noqa: F401
import runner
import torch
import torch.cuda.nccl
import torch.distributed as dist
from runner import blames, case


class Idle:
    def __init__(self, *args):
        pass

    record = synchronize = wait_event = __init__


def view(address, size):
    storage = torch._C._construct_storage_from_data_pointer(address, CPU, size)
    return torch.empty(0, dtype=torch.uint8).set_(storage)


def join(*args, join=runner.join, **keywords):
    """Loads allsum only now, since it does not survive the fork."""
    importlib.import_module("allsum._cuda").view = view
    join(*args, **keywords)


CPU = torch.device("cpu")
runner.join = join
torch.Tensor.is_cuda, torch.Tensor.is_cpu = True, False
torch.cuda.get_device_capability = lambda device: (9, 0)
torch.cuda.nccl.version = lambda: (2, 0, 0)
torch.cuda.Event = torch.cuda.current_stream = Idle
torch.futures.Future.__init__ = lambda self, devices=(): torch._C.Future.__init__(
    self, []
)


@case(init=False)
def a_subgroup_and_its_error(rank):
    runner.join(rank, 3, "nccl")
    pair = dist.new_group([0, 2])
    if rank != 1:
        dist.all_reduce(total := torch.tensor([rank + 1]), group=pair)
        runner.equal(total, [4])
    with blames([1], "on the GPU"):
        dist.all_reduce(torch.ones(1 + rank % 2))


@case()
def coalesced_sums(rank):
    tensors = [torch.ones(length) for length in (0, 1, 1 << 19, 3, 1 << 20, 0)]
    dist.group.WORLD.allreduce_coalesced(tensors).wait()
    assert torch.all(torch.cat(tensors) == 3)


@case(ranks=2, init=False)
def a_batch_for_nccl_is_coalesced(rank):
    class NCCL:
        supports_coalescing = True
        calls = []

        def __getattr__(self, name):
            return lambda *args: self.calls.append(name) or self

    del os.environ["ALLSUM_SHARE_GPUS"]
    runner.join(rank, 2)
    dist.group.WORLD.gpu.nccl_group = nccl = NCCL()
    torch.Tensor.device = torch.device("cuda")
    tensor = torch.ones(1)
    operations = [dist.P2POp(op, tensor, 1 - rank) for op in (dist.isend, dist.irecv)]
    assert dist.batch_isend_irecv(operations) == [nccl]
    dist.isend(tensor, 1 - rank)
    made = [name for name in nccl.calls if name != "_get_backend"]
    assert made == ["_start_coalescing", "send", "recv", "_end_coalescing", "send"]


sys.argv[1:] = [
    "all_types|only_moved|every_collective|uneven|overlap|autograd|coalesced_sums|nccl|messages|subgroup_and_its_error"
]
runner.main()
