"""Joins a job through one of PyTorch's stores."""

from __future__ import annotations

import os
import warnings
from base64 import b64decode, b64encode
from contextlib import suppress
from datetime import timedelta
from typing import TypedDict, cast

from torch._C._distributed_c10d import PrefixStore, Store, TCPStore

from allsum import _library, _replace
from allsum._error import CollectiveError


class GroupInfo(TypedDict):
    handle: int
    id: int
    shares_gpu: bool
    why_no_ipc: str


class Joined(TypedDict):
    group: GroupInfo
    warning: str
    port: int
    peers: list[str] | None
    key: list[int]


class StoreCall(TypedDict):
    method: str
    key: str
    value: str | None


class Step(TypedDict, total=False):
    store: StoreCall
    joined: Joined


def join(
    store: Store, rank: int, size: int, ranks: list[int] | None, timeout: timedelta
) -> Joined:
    """Waits for all ranks. `ranks` has their global numbers, if those are others."""
    replaces_gloo = "gloo" in _replace.backends()
    local_size = os.getenv("LOCAL_WORLD_SIZE")
    settings = {
        "Rank": rank,
        "Size": size,
        "Global": ranks,
        "OneHost": local_size == os.getenv("WORLD_SIZE") == str(size),
        "Timeout": _library.nanoseconds(timeout) or -1,
        "GPU": _replace.shares_gpus(),
        "Variables": {k: v for k, v in os.environ.items() if k.startswith("ALLSUM_")},
        "Interfaces": os.getenv("GLOO_SOCKET_IFNAME", "") if replaces_gloo else "",
        "StoreHost": host_of(store),
    }
    try:
        joined = serve(cast(int, _library.call_json("join", 0, settings)), store)
    except CollectiveError as error:
        if not replaces_gloo or not error.culprits:
            raise
        message = f"{error}; check also that all ranks have ALLSUM_REPLACE=gloo"
        raise CollectiveError(message, error.culprits) from None
    if joined["warning"]:
        message = f"allsum ignores GLOO_SOCKET_IFNAME: {joined['warning']}"
        warnings.warn(message, stacklevel=1)
    return joined


def host_of(store: Store) -> str:
    while isinstance(store, PrefixStore):
        store = store.underlying_store
    return store.host if isinstance(store, TCPStore) else ""


def serve(handle: int, store: Store) -> Joined:
    """Makes the calls of the store that the join asks for, until it has ended."""
    try:
        return serve_from(handle, store, {})
    except (CollectiveError, ValueError):
        raise
    except BaseException as error:  # such as Ctrl-C; the other ranks must hear of it
        cause = type(error).__name__
        with suppress(CollectiveError):
            joined = serve_from(handle, store, {"Cancel": cause, "Error": cause})
            _library.call("abort", joined["group"]["handle"], cause.encode())
        raise


def serve_from(handle: int, store: Store, answer: dict[str, object]) -> Joined:
    while True:
        step = cast(Step, _library.call_json("continue_join", handle, answer))
        if "joined" in step:
            return step["joined"]
        try:
            answer = {"Value": b64encode(use(store, step["store"])).decode()}
        except Exception as error:
            answer = {"Error": str(error).partition("\n")[0] or repr(error)}


def use(store: Store, call: StoreCall) -> bytes:
    if call["method"] == "get":
        return store.get(call["key"])
    getattr(store, call["method"])(call["key"], b64decode(call["value"] or ""))
    return b""
