"""Calls the Go library, whose side of each function is in package bridge.

Importing this starts Go's runtime, which does not survive a fork. So nothing imports it
before the first group is made.
"""

from __future__ import annotations

import json
import os
from datetime import timedelta
from typing import TypedDict, cast

import torch

from allsum import _core
from allsum._error import CollectiveError

forked = False  # this process is a child of the one that has started Go


def note_fork() -> None:
    global forked
    forked = True


os.register_at_fork(after_in_child=note_fork)


def call(function: str, handle: int = 0, data: bytes = b"") -> int:
    """Calls a function that returns a number. The GIL is released meanwhile."""
    if forked:
        raise RuntimeError(
            "allsum cannot be used in a child that was forked after its parent had "
            'made a group: start the child with the method "spawn", or fork it before '
            "init_process_group"
        )
    reply = _core.invoke(function, handle, data)
    if type(reply) is int:
        return reply
    value = json.loads(cast(bytes, reply))
    if "failure" not in value:
        return value  # type: ignore[no-any-return]
    if value["refused"]:
        raise ValueError(value["failure"])
    raise CollectiveError(value["failure"], value["culprits"])


def profiled(name: str, function: str, handle: int, data: bytes) -> int:
    """Is `call`, as an event of PyTorch's profiler."""
    with torch.profiler.record_function(f"allsum:{name}"):
        return call(function, handle, data)


def call_json(function: str, handle: int = 0, request: object = None) -> object:
    """Calls a function that takes JSON, and may return that."""
    return call(function, handle, json.dumps(request).encode())


class Constants(TypedDict):
    kinds: dict[str, int]
    types: dict[str, int]
    ops: dict[str, int]
    any_rank: int


CONSTANTS = cast(Constants, call_json("constants"))
KINDS = CONSTANTS["kinds"]
OPS = CONSTANTS["ops"]
ANY_RANK = CONSTANTS["any_rank"]

TORCH_NAMES = {"f8e4m3": "float8_e4m3fn", "f8e5m2": "float8_e5m2"}
TYPES: dict[torch.dtype, int] = {
    getattr(torch, TORCH_NAMES.get(name, name)): number
    for name, number in CONSTANTS["types"].items()
}

NO_TIME = timedelta(0)


def nanoseconds(timeout: timedelta) -> int:
    """Converts a timeout. One that is not positive, as when it is unset, becomes 0."""
    microseconds = max(timeout, NO_TIME) // timedelta(microseconds=1)
    return min(1000 * microseconds, 1 << 62)
