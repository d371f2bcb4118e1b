"""A job is the ranks that have joined together, with all groups that they make.

Usually that is PyTorch's default group and its subgroups. If the default group has
another backend, the first group of all ranks takes its place. A group that is made
while there is no such job is a job of its own.
"""

from __future__ import annotations

import atexit
import os
import socket
import stat
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import cast

import torch.distributed as dist
from torch._C._distributed_c10d import Store

from allsum import _core, _library, _site, _waiters
from allsum._error import CollectiveError
from allsum._join import GroupInfo, join

jobs: list[Job] = []  # that are open


class Job:
    def __init__(
        self, store: Store, rank: int, ranks: list[int], timeout: timedelta
    ) -> None:
        world_size = dist.get_world_size() if dist.is_initialized() else len(ranks)
        in_order = ranks == list(range(len(ranks)))
        joined = join(store, rank, len(ranks), None if in_order else ranks, timeout)
        self.group = joined["group"]
        self.handle = self.group["handle"]
        self.rank = rank
        self.ranks = ranks
        self.port = joined["port"]
        self.peers = joined["peers"] or []
        self.key = joined["key"]
        self.takes_subgroups = in_order and len(ranks) == world_size
        # For each group that has not been destroyed, by handle: whether it can close.
        self.groups: dict[int, Callable[[], bool]] = {}
        self.can_close = True
        self.error_was_raised = False
        jobs.append(self)

    def subgroup(self, ranks: list[int], timeout: timedelta) -> GroupInfo:
        site = _site.find()
        timeout_ns = _library.nanoseconds(timeout) or -1
        settings = {"Ranks": ranks, "Timeout": timeout_ns, "Site": site}
        try:
            return cast(
                GroupInfo, _library.call_json("subgroup", self.handle, settings)
            )
        except CollectiveError as error:
            raise self.to_raise(error, site) from None

    def to_raise(self, error: CollectiveError, site: int) -> CollectiveError:
        """Returns the error for the program, with the line of this rank's call."""
        self.error_was_raised = True
        message = str(error)
        name = _site.names.get(site)
        if name is not None and name not in message:
            message += f" (this rank's call is at {name})"
        return CollectiveError(message, error.culprits)

    def abort(self, cause: str) -> None:
        if self in jobs:
            _library.call("abort", self.handle, cause.encode(errors="replace"))
        self.error_was_raised = True

    def close_group(self, handle: int) -> None:
        """Closes a group. The joined one stays open until all others are closed too."""
        if handle not in self.groups:
            return
        # A receive cannot be withdrawn. Closing would wait for it until its timeout,
        # so the job is then left open.
        can_close = self.groups.pop(handle)()
        self.can_close = self.can_close and can_close
        try:
            if handle == self.handle:
                self.takes_subgroups = False
            elif can_close:
                self.close(handle)
        finally:
            if not self.groups and self.can_close:
                jobs.remove(self)
                self.close(self.handle)

    def close(self, handle: int) -> None:
        """Raises the job's error, unless the program has had that already."""
        is_interrupted = sys.exc_info()[0] is KeyboardInterrupt
        try:
            _library.call("close", handle)
        except CollectiveError as error:
            if not self.error_was_raised and not is_interrupted:
                raise self.to_raise(error, 0) from None


def add_group(
    store: Store, rank: int, ranks: list[int], timeout: timedelta
) -> tuple[Job, GroupInfo]:
    """Makes a group of these global ranks, which alone call this."""
    for job in reversed(jobs):
        if job.takes_subgroups and dist.is_initialized():
            return job, job.subgroup(ranks, timeout)
    job = Job(store, rank, ranks, timeout)
    return job, job.group


@atexit.register
def leave() -> None:
    """Closes what the program has left open, or tells the others why it has crashed."""
    crash = getattr(sys, "last_value", None)
    for job in list(jobs):
        if crash is not None:
            job.abort(traceback.format_exception_only(crash)[-1].partition("\n")[0])
        for handle in reversed(list(job.groups)):
            try:
                job.close_group(handle)
            except CollectiveError as error:
                print(f"allsum.CollectiveError: {error}", file=sys.stderr)
                _core.fail_at_exit()
    _waiters.await_idle()


def leave_in_child() -> None:
    """Closes a forked child's copies of the sockets. They would hide a death."""
    ports = {job.port for job in jobs}
    peers = {peer for job in jobs for peer in job.peers}
    for job in jobs:
        job.groups.clear()
    for name in os.listdir("/proc/self/fd") if jobs else []:
        with suppress(OSError):
            if is_ours(int(name), ports, peers):
                os.close(int(name))
    jobs.clear()


os.register_at_fork(after_in_child=leave_in_child)


def is_ours(file: int, ports: set[int], peers: set[str]) -> bool:
    if not stat.S_ISSOCK(os.fstat(file).st_mode):
        return False
    # Without this type, a default timeout would change the mode of the parent's socket.
    connection = socket.socket(type=socket.SOCK_NONBLOCK, fileno=file)
    try:
        if connection.proto != socket.IPPROTO_TCP:
            return False
        if connection.getsockname()[1] in ports:
            return True
        host, port = connection.getpeername()[:2]
        return f"{host}:{port}" in peers or f"[{host}]:{port}" in peers
    finally:
        connection.detach()
