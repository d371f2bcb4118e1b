"""Runs some cases of calls.py through CUDA IPC, on the test double of the GPU.

The double's memory is the host's. So PyTorch needs no CUDA: every tensor claims to be
on the GPU, and streams do nothing. This tests the buffers and Go's side, and not the
order on a stream.
"""

import ctypes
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


def as_tensor(data, device=None, as_tensor=torch.as_tensor, **keywords):
    if device is None:
        return as_tensor(data, **keywords)
    interface = data.__cuda_array_interface__
    memory = (ctypes.c_char * interface["shape"][0]).from_address(interface["data"][0])
    return torch.frombuffer(memory, dtype=torch.uint8)


torch.as_tensor = as_tensor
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


sys.argv[1:] = [
    "all_types|only_moved|every_collective|uneven|overlap|messages|subgroup_and_its_error"
]
runner.main()
