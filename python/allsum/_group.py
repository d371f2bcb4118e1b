"""allsum's process group.

It is a ProcessGroup, and not one of the Backends that PyTorch 2.14 lets Python define.
The works of those reach the program in a wrapper, which drops `is_completed` and the
source of a receive, and each call would take a detour through PyTorch's dispatcher.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import (
    AllreduceOptions,
    Store,
    _DistributedBackendOptions,
)

from allsum import _cuda, _job, _site, _sparse
from allsum._batch import Batch, PlainSum, is_plain
from allsum._collectives import SUM, only
from allsum._library import ANY_RANK
from allsum._methods import ALLREDUCE, METHODS, Method, Options
from allsum._queue import Queue
from allsum._work import Done, Pending, Several

CPU = torch.device("cpu")
CUDA = torch.device("cuda")


class Group(dist.ProcessGroup):
    """Runs the calls on CPU tensors, and on a GPU that all of its ranks share. It
    passes other tensors on a GPU to PyTorch's NCCL."""

    def __init__(self, options: _DistributedBackendOptions, nccl: object) -> None:
        rank, size = options.group_rank, options.group_size
        super().__init__(rank, size)  # type: ignore[call-arg, arg-type]
        ranks = options.global_ranks_in_group or list(range(size))
        job, group = _job.add_group(options.store, rank, ranks, options.timeout)
        self.queue = Queue(job, group["handle"], options.timeout)
        self.monitor_id = group["id"]
        self.position = (rank, size)
        self.store = options.store
        self.group_id = options.group_id
        self.description = "undefined"
        self.gpu = _cuda.Route(options, nccl, self.queue, group["shares_gpu"])
        if group["why_no_ipc"]:
            message = f"ranks on one GPU cannot use CUDA IPC: {group['why_no_ipc']}"
            warnings.warn(message, stacklevel=1)
        self.before_coalescing: set[Pending] = set()

    def run(self, method: Method, name: str, args: tuple[object, ...]) -> dist.Work:
        """Runs a collective. `name` is the one by which it was called."""
        options: Options = args[-1]  # type: ignore[assignment]
        tensor = first_tensor(args)
        if tensor is None:
            self.gpu.synchronize()
        elif tensor.is_cuda and not self.gpu.through_host:
            return self.gpu.run(method, name, args, options.timeout)
        elif tensor.is_sparse and isinstance(options, AllreduceOptions):
            _sparse.allreduce(self, tensor, options.reduceOp)
            return Done([tensor])
        if self.queue.started and not options.asyncOp:
            self.queue.finish_started()  # their results may be this call's inputs
        batch = Batch(*self.position)
        result = method.add_calls(batch, *args)
        return self.queue.run(batch, result, options, _site.find())

    def allreduce(self, *args: object, **keywords: object) -> dist.Work:
        match args:
            case [[Tensor() as tensor], AllreduceOptions() as options]:
                dtype = PlainSum.TYPES.get(tensor.dtype)
                if dtype and options.reduceOp == SUM and is_plain(tensor):
                    batch = PlainSum(tensor, dtype)
                    return self.queue.run(batch, [tensor], options, _site.find())
        return self.run(ALLREDUCE, "allreduce", ALLREDUCE.normalize(*args, **keywords))

    def send(self, tensors: list[Tensor], dstRank: int, tag: int) -> dist.Work:
        if self.gpu.is_nccl(only(tensors)):
            return self.gpu.transfer("send", tensors, dstRank, tag)
        batch = self.batch_for(tensors[0])
        buffer = batch.input(tensors[0])
        batch.add("send", buffer, buffer, root=dstRank, tag=tag)
        return self.queue.post(batch, tensors)

    def recv(self, tensors: list[Tensor], srcRank: int, tag: int) -> dist.Work:
        if self.gpu.is_nccl(only(tensors)):
            return self.gpu.transfer("recv", tensors, srcRank, tag)
        batch = self.batch_for(tensors[0])
        batch.receives = True
        buffer = batch.output(tensors[0])
        batch.add("recv", buffer, buffer, root=srcRank, tag=tag)
        return self.queue.post(batch, tensors)

    def recv_anysource(self, tensors: list[Tensor], tag: int) -> dist.Work:
        if self.gpu.is_nccl(only(tensors)):
            raise ValueError("NCCL cannot receive from any rank: give the source")
        return self.recv(tensors, ANY_RANK, tag)

    def batch_for(self, tensor: Tensor) -> Batch:
        if tensor.is_cuda and not self.gpu.through_host:
            return self.gpu.batch()
        return Batch(*self.position)

    def monitored_barrier(
        self, timeout: timedelta | None = None, wait_all_ranks: bool = False
    ) -> None:
        """Is an ordinary barrier: any call that times out names all who are late."""
        self.barrier(timeout).wait()

    def _start_coalescing(self, device: torch.device) -> None:
        if self.gpu.is_nccl(device):
            self.gpu.nccl()._start_coalescing(device)
        self.before_coalescing = set(self.queue.unfinished())

    def _end_coalescing(self, device: torch.device) -> dist.Work:
        before, self.before_coalescing = self.before_coalescing, set()
        if self.gpu.is_nccl(device):
            return self.gpu.nccl()._end_coalescing(device)
        return Several([work for work in self.queue.unfinished() if work not in before])

    def set_timeout(self, timeout: timedelta) -> None:
        self.queue.set_timeout(timeout)
        self.gpu.set_timeout(timeout)

    _set_default_timeout = set_timeout

    def shutdown(self) -> None:
        if self.queue.handle not in self.queue.job.groups:
            return
        self.gpu.shutdown()
        self.queue.job.close_group(self.queue.handle)
        if not self.queue.job.can_close:
            left_open.append(self.queue)
        self.queue.sweep()

    def abort(self) -> None:
        self.gpu.abort()
        self.queue.job.abort("it has aborted a process group")
        self.shutdown()

    # PyTorch asks a group's backends for the rest. This group is its own.

    def _get_backend(self, device: torch.device) -> object:  # type: ignore[override]
        if self.gpu.is_nccl(device):
            return self.gpu.nccl()._get_backend(device)
        if torch.device(device.type) not in self._device_types:
            raise RuntimeError(f"allsum has no backend for the device {device}")
        return self

    get_backend = _get_backend
    supports_splitting = False
    supports_coalescing = False
    supports_time_estimate = False
    supports_shrinking = False

    @property
    def _device_types(self) -> list[torch.device]:
        return [CPU, CUDA] if _cuda.is_present() else [CPU]

    def allsum_watch(
        self, on_nccl: Callable[[dist.ProcessGroup], None]
    ) -> dict[str, object]:
        """Tells the hook of allsum run how to ask for the group's calls. `on_nccl` gets
        the group's NCCL, once it has one."""
        self.gpu.on_nccl = on_nccl
        if self.gpu.nccl_group is not None:
            on_nccl(self.gpu.nccl_group)
        job = self.queue.job
        if self.queue.handle != job.handle:
            return {"port": job.port, "group": self.monitor_id}
        return {"port": job.port, "key": job.key, "rank": job.rank, "ranks": job.ranks}

    def get_group_store(self) -> Store:
        return self.store

    def getBackendName(self) -> str:
        return "allsum"

    def getGroupName(self) -> str:
        return self.group_id

    def setGroupName(self, name: str) -> None:
        self.group_id = name

    def getGroupDesc(self) -> str:
        return self.description

    def setGroupDesc(self, description: str) -> None:
        self.description = description


# Go may still write to the tensors of their receives.
left_open: list[Queue] = []


def first_tensor(args: Sequence[object]) -> Tensor | None:
    for arg in args:
        while isinstance(arg, list | tuple) and arg:
            arg = arg[0]
        if isinstance(arg, Tensor):
            return arg
    return None


def entry(method: Method, name: str) -> Callable[..., dist.Work]:
    def collective(self: Group, *args: object, **keywords: object) -> dist.Work:
        return self.run(method, name, method.normalize(*args, **keywords))

    return collective


def hide_from_compiler(function: Callable[..., object]) -> None:
    """Keeps torch.compile from tracing a function, and those that it calls."""
    frames = vars(torch._C._dynamo.eval_frame)
    skip = frames["_FrameAction"].SKIP
    strategy = frames["_FrameExecStrategy"](skip, skip)
    frames["set_code_exec_strategy"](function.__code__, strategy)


def add_methods() -> None:
    for method in METHODS:
        for name in method.names:
            if hasattr(dist.ProcessGroup, name):
                setattr(Group, name, entry(method, name))
    for cls in Group, Done, Pending, Several:
        for function in vars(cls).values():
            if hasattr(function, "__code__"):
                hide_from_compiler(function)


add_methods()
