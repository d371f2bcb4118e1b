"""The table of ProcessGroup's collectives, and the forms of their arguments."""

from __future__ import annotations

from collections.abc import Callable
from datetime import timedelta
from typing import NamedTuple, Protocol

import torch
from torch._C import _distributed_c10d as c10d

from allsum import _collectives as calls


class Options(Protocol):
    timeout: timedelta
    asyncOp: bool


class Method(NamedTuple):
    # PyTorch has renamed some, and each version calls only its own names.
    names: tuple[str, ...]
    add_calls: Callable[..., list[torch.Tensor]]
    options: type
    # For each argument before the options, how many lists are around its items.
    depths: tuple[int, ...]

    def normalize(self, *args: object, **keywords: object) -> tuple[object, ...]:
        """Turns a short form, such as `broadcast(tensor, 0)`, into the full one."""
        if len(args) == len(self.depths) + 1 and type(args[-1]) is self.options:
            return args
        if len(args) < len(self.depths):
            raise TypeError(f"{self.names[0]} takes its tensors by position")
        data = [nested(*pair) for pair in zip(args, self.depths, strict=False)]
        options = self.options()
        for setting in *args[len(data) :], *keywords.values():
            if isinstance(setting, self.options):
                options = setting
            elif isinstance(setting, c10d.ReduceOp | c10d.ReduceOp.RedOpType):
                options.reduceOp = setting
            elif isinstance(setting, timedelta):
                options.timeout = setting
            elif setting is not None:
                options.rootRank = setting
        return *data, options


def nested(argument: object, depth: int) -> object:
    """Puts a tensor, or a list of them, into as many lists as the full form has."""
    inner = argument
    while isinstance(inner, list | tuple):
        if not inner:
            return argument
        inner = inner[0]
        depth -= 1
    for _ in range(depth):
        argument = [argument]
    return argument


# Group has a method of its own for this, with a shortcut.
ALLREDUCE = Method(("allreduce",), calls.allreduce, c10d.AllreduceOptions, (1,))

METHODS = [
    Method(("barrier",), calls.barrier, c10d.BarrierOptions, ()),
    Method(("broadcast",), calls.broadcast, c10d.BroadcastOptions, (1,)),
    Method(
        ("allreduce_coalesced",), calls.allreduce, c10d.AllreduceCoalescedOptions, (1,)
    ),
    Method(("reduce",), calls.reduce, c10d.ReduceOptions, (1,)),
    Method(("allgather",), calls.allgather, c10d.AllgatherOptions, (2, 1)),
    Method(
        ("allgather_coalesced",),
        calls.allgather_coalesced,
        c10d.AllgatherOptions,
        (2, 1),
    ),
    Method(
        ("all_gather_single", "_allgather_base"),
        calls.allgather_single,
        c10d.AllgatherOptions,
        (0, 0),
    ),
    Method(
        ("all_gather_single_coalesced", "allgather_into_tensor_coalesced"),
        calls.allgather_single_coalesced,
        c10d.AllgatherOptions,
        (1, 1),
    ),
    Method(("gather",), calls.gather, c10d.GatherOptions, (2, 1)),
    Method(
        ("gather_single", "gather_into_tensor"),
        calls.gather_single,
        c10d.GatherOptions,
        (0, 0),
    ),
    Method(("scatter",), calls.scatter, c10d.ScatterOptions, (1, 2)),
    Method(
        ("reduce_scatter",), calls.reduce_scatter, c10d.ReduceScatterOptions, (1, 2)
    ),
    Method(
        ("reduce_scatter_single", "_reduce_scatter_base"),
        calls.reduce_scatter_single,
        c10d.ReduceScatterOptions,
        (0, 0),
    ),
    Method(
        ("reduce_scatter_single_coalesced", "reduce_scatter_tensor_coalesced"),
        calls.reduce_scatter_single_coalesced,
        c10d.ReduceScatterOptions,
        (1, 1),
    ),
    Method(("alltoall",), calls.alltoall, c10d.AllToAllOptions, (1, 1)),
    Method(
        ("all_to_all_single", "alltoall_base"),
        calls.alltoall_single,
        c10d.AllToAllOptions,
        (0, 0, 1, 1),
    ),
]
