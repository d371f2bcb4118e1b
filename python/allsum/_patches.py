"""Makes the parts of PyTorch that serve only its own kinds of group serve allsum's too.

Importing this applies the patches. They change nothing for other groups.
"""

from __future__ import annotations

import functools
from datetime import timedelta
from weakref import WeakKeyDictionary

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import Reducer
from torch.distributed import distributed_c10d as c10d

from allsum._group import Group

check_p2p_op_list = c10d._check_p2p_op_list
set_pg_timeout = c10d._set_pg_timeout
monitored_barrier = c10d.monitored_barrier
set_forward_work = Reducer._set_forward_pass_work_handle
forward_works: WeakKeyDictionary[Reducer, dist.Work] = WeakKeyDictionary()


def keep_forward_work(reducer: Reducer, work: dist.Work, static: bool) -> None:
    """Under DDP's join, the reducer keeps only the C++ half of a work. Without its
    Python half, a wait for it would never end."""
    forward_works[reducer] = work
    set_forward_work(reducer, work, static)


def check_batch(operations: list[dist.P2POp]) -> None:
    """batch_isend_irecv calls this first, and then makes the calls one by one. Under
    NCCL, they would wait for each other unless they are coalesced."""
    check_p2p_op_list(operations)
    group = operations[0].group
    if isinstance(group, Group) and group.gpu.is_nccl(operations[0].tensor):
        group.gpu.coalesce_next(len(operations))


@functools.wraps(set_pg_timeout)
def set_timeout(timeout: timedelta, group: dist.ProcessGroup | None = None) -> None:
    chosen = dist.group.WORLD if group is None else group
    if isinstance(chosen, Group):
        chosen.set_timeout(timeout)
    else:
        set_pg_timeout(timeout, group)


@functools.wraps(monitored_barrier)
def barrier(
    group: dist.ProcessGroup | None = None,
    timeout: timedelta | float | None = None,
    wait_all_ranks: bool = False,
) -> None:
    chosen = dist.group.WORLD if group is None else group
    if not isinstance(chosen, Group):
        monitored_barrier(group, timeout, wait_all_ranks)
    elif isinstance(timeout, int | float):
        chosen.monitored_barrier(timedelta(seconds=timeout))
    else:
        chosen.monitored_barrier(timeout)


Reducer._set_forward_pass_work_handle = keep_forward_work  # type: ignore[method-assign, assignment]
if torch.__version__ < "2.14.0.dev0":
    vars(c10d).update(_check_p2p_op_list=check_batch, _set_pg_timeout=set_timeout)
    vars(c10d)["monitored_barrier"] = vars(dist)["monitored_barrier"] = barrier
