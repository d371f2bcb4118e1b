"""The all-reduce of a sparse tensor, which DDP needs for sparse gradients."""

from __future__ import annotations

import torch
import torch.distributed as dist
from torch import Tensor

from allsum._collectives import SUM


def allreduce(group: dist.ProcessGroup, tensor: Tensor, op: dist.ReduceOp) -> None:
    """Gathers all ranks' entries, and adds them up. It waits, even in an asynchronous
    call, since the sizes of its later calls depend on the first."""
    if op != SUM:
        raise ValueError("a sparse tensor can only be summed")
    own = tensor.detach().coalesce().cpu()
    header = torch.tensor([own._nnz(), own.sparse_dim(), *own.shape], device="cpu")
    headers = gather(group, header, [len(header)] * group.size())
    for rank, other in enumerate(headers):
        if not torch.equal(other[1:], header[1:]):
            raise ValueError(
                f"the sparse tensors differ: the shape is {list(own.shape)} here, "
                f"and {other[2:].tolist()} on the group's rank {rank}"
            )
    entries = [int(other[0]) for other in headers]
    indices = torch.cat(gather(group, own.indices().t(), entries)).t()
    values = torch.cat(gather(group, own.values(), entries))
    total = torch.sparse_coo_tensor(indices, values, own.shape, check_invariants=False)
    with torch.no_grad():
        tensor.copy_(total.coalesce())


def gather(group: dist.ProcessGroup, own: Tensor, rows: list[int]) -> list[Tensor]:
    parts = [own.new_empty(count, *own.shape[1:]) for count in rows]
    group.allgather([parts], [own]).wait()
    return parts
