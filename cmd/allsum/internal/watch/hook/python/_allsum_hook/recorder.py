"""Gives the agent access to PyTorch's flight recorder."""

from __future__ import annotations

import ctypes
import os
import resource
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch

from .connection import Connection, memory_file

# By backend, the function that returns its record as JSON.
DUMPERS = {"nccl": "_dump_nccl_trace_json", "gloo": "_dump_fr_trace_json"}


class Recorder:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.dumpers: dict[str, Callable[..., bytes]] = {}
        self.stop_server: Callable[[], None] | None = None
        connection.counters = self.counters
        connection.at_exit = self.finish

    def watch(self, backend: str) -> None:
        """Begins to watch the record of a backend that a new group uses."""
        if backend in self.dumpers:
            return
        dumper = getattr(torch._C._distributed_c10d, DUMPERS.get(backend, ""), None)
        size = os.getenv(
            "TORCH_FR_BUFFER_SIZE", os.getenv("TORCH_NCCL_TRACE_BUFFER_SIZE")
        )
        if dumper is None or size == "0":
            self.connection.event(no_recorder=backend)
            return
        self.dumpers[backend] = dumper
        if self.stop_server is None:
            self.start_server()
        self.connection.event(served=backend)

    def start_server(self) -> None:
        """Starts PyTorch's server for the record, which needs no GIL."""
        # It starts a thread for each CPU, and ends the process if it cannot.
        threads = (os.cpu_count() or 8) * int(os.getenv("LOCAL_WORLD_SIZE", "1"))
        if 2 * threads > thread_limit():
            raise RuntimeError("the limit on threads is too low for its server")
        path = self.connection.socket_path(f"recorder-{os.getpid()}")
        with without_server_log():
            server = torch._C._distributed_c10d._WorkerServer(path)
        # It must never be destroyed: a forked child would wait for its thread forever.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(server))
        self.stop_server = server.shutdown

    def counters(self) -> object:
        return tuple(
            dump(includeCollectives=False) for dump in list(self.dumpers.values())
        )

    def finish(self) -> None:
        if self.stop_server is not None:
            with without_server_log():
                self.stop_server()
        for backend, dump in self.dumpers.items():
            self.connection.raw_event(
                b'{"final":{"%s":%s}}' % (backend.encode(), dump())
            )


def thread_limit() -> int:
    """Returns the lowest limit on threads: the user's, or any enclosing cgroup's."""
    limits = [1 << 30, resource.getrlimit(resource.RLIMIT_NPROC)[0]]
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controller, path = line.split(":", 2)  # cgroup v2 names no controller
        cgroup = Path("/sys/fs/cgroup", controller, path.lstrip("/"))
        for directory in cgroup, *cgroup.parents:
            with suppress(OSError, ValueError):  # the file may say "max"
                limits.append(int((directory / "pids.max").read_text()))
    return min(limit for limit in limits if limit > 0)


@contextmanager
def without_server_log() -> Iterator[None]:
    """Keeps the server's warnings that it has started and stopped off stderr."""
    with open(memory_file(), "rb") as held, open(os.dup(2), "wb") as stderr:
        os.dup2(held.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(stderr.fileno(), 2)
            held.seek(0)
            stderr.writelines(line for line in held if b"WorkerServer.cpp" not in line)
