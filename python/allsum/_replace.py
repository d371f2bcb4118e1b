"""Gives allsum's groups to a script that asks for another backend, if the user says so.

ALLSUM_REPLACE=gloo replaces Gloo. Under `allsum run --share-gpus`, NCCL is replaced.
"""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable

from torch.distributed import distributed_c10d as c10d


def shares_gpus() -> bool:
    return os.getenv("ALLSUM_SHARE_GPUS") == "1"


def backends() -> set[str]:
    """Returns the names of those that are replaced."""
    given = os.getenv("ALLSUM_REPLACE", "")
    names = {given.strip().lower()} - {""}
    if not names <= {"gloo"}:
        raise ValueError(f"ALLSUM_REPLACE={given!r}: only gloo can be replaced")
    return names | {"nccl"} if shares_gpus() else names


def install() -> None:
    original: Callable[..., tuple[object, object]] = c10d._new_process_group_helper
    signature = inspect.signature(original)

    @functools.wraps(original)
    def new_group(*args: object, **kwargs: object) -> object:
        given = signature.bind(*args, **kwargs)
        asked = given.arguments["backend"]
        config = c10d.BackendConfig(asked)
        by_device = config.get_device_backend_map()
        if backends().isdisjoint(by_device.values()):
            return original(*args, **kwargs)
        given.arguments.update(backend=c10d.Backend("allsum"), device_id=None)
        group, store = original(*given.args, **given.kwargs)

        from allsum._group import Group

        if isinstance(group, Group):  # it is not, on a rank that is no member
            is_gloo = by_device.get("cuda") == "gloo"
            group.gpu.through_host = is_gloo and group.gpu.pool is None
            # Scripts, and PyTorch itself, choose what to do by the backend's name.
            c10d._world.pg_map[group] = (asked, c10d._world.pg_map[group][1])
            c10d._world.pg_backend_config[group] = str(config)
        return group, store

    vars(c10d)["_new_process_group_helper"] = new_group
