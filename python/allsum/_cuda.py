"""Tensors on a GPU."""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import TYPE_CHECKING, NamedTuple, cast

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import PrefixStore, _DistributedBackendOptions

from allsum import _library, _replace, _site
from allsum._batch import Batch
from allsum._methods import Method
from allsum._queue import Queue
from allsum._work import Done, Result

if TYPE_CHECKING:
    from torch.distributed.distributed_c10d import GroupName

CUDA = torch.device("cuda")


@functools.cache
def is_present() -> bool:
    """Unlike torch.cuda.is_available, this lets a forked child use CUDA."""
    return torch.cuda.device_count() > 0


class Route:
    """The way that one group's tensors on a GPU take. It is one of three:

    - CUDA IPC, if all its ranks share one GPU under `allsum run --share-gpus`;
    - through host memory, if the group stands in for Gloo, which does the same;
    - otherwise PyTorch's NCCL.
    """

    def __init__(
        self,
        options: _DistributedBackendOptions,
        nccl_options: object,
        queue: Queue,
        shared: bool,
    ) -> None:
        self.options = options
        self.nccl_options = nccl_options
        self.queue = queue
        self.pool = Pool(queue.handle) if shared else None
        self.through_host = False
        self.to_coalesce = 0
        self.nccl_group: dist.ProcessGroup | None = None
        self.on_nccl: Callable[[dist.ProcessGroup], None] | None = None
        is_world = not options.global_ranks_in_group
        if _replace.shares_gpus() and is_world and options.group_rank == 0:
            way = "CUDA IPC" if shared else "NCCL"
            print(f"allsum: the default group uses {way}", file=sys.stderr)

    def is_nccl(self, where: Tensor | torch.device) -> bool:
        is_cuda = where.is_cuda if isinstance(where, Tensor) else where.type == "cuda"
        return is_cuda and self.pool is None and not self.through_host

    def nccl(self) -> dist.ProcessGroup:
        """Returns a plain group with NCCL. It connects at its first call."""
        if self.nccl_group is not None:
            return self.nccl_group
        if not is_present() or not dist.is_nccl_available():
            raise RuntimeError("for tensors on a GPU, allsum needs PyTorch's NCCL")
        given = self.options
        options = self.nccl_options
        if not isinstance(options, dist.ProcessGroupNCCL.Options):
            options = dist.ProcessGroupNCCL.Options()
        options._timeout = self.queue.timeout
        options.global_ranks_in_group = given.global_ranks_in_group
        name = cast("GroupName", given.group_id)
        options.group_name = name
        store = PrefixStore("nccl", given.store)
        rank, size = given.group_rank, given.group_size
        backend = dist.ProcessGroupNCCL(store, rank, size, options)
        group = dist.ProcessGroup(store, rank, size)
        group._set_default_backend(dist.ProcessGroup.BackendType.NCCL)
        group._register_backend(CUDA, dist.ProcessGroup.BackendType.NCCL, backend)
        group._set_group_name(name)
        self.nccl_group = group
        if self.on_nccl is not None:
            with suppress(Exception):  # no error of the hook may reach the program
                self.on_nccl(group)
        return group

    def run(
        self, method: Method, name: str, args: tuple[object, ...], timeout: timedelta
    ) -> dist.Work:
        if self.pool is None:
            work: dist.Work | None = getattr(self.nccl(), name)(*args)
            return Done([]) if work is None else work
        # Even an asynchronous call waits for the other ranks. Its result is copied out
        # on the caller's stream, which only this thread can do in order.
        batch = self.batch()
        result = method.add_calls(batch, *args)
        self.queue.do(batch, timeout, _site.find())
        return Done(result, batch.finished)

    def coalesce_next(self, transfers: int) -> None:
        self.nccl()._start_coalescing(CUDA)
        self.to_coalesce = transfers

    def transfer(self, name: str, tensors: Result, peer: int, tag: int) -> dist.Work:
        """Sends or receives by NCCL. Coalesced calls share the work of the last."""
        work: dist.Work = getattr(self.nccl(), name)(tensors, peer, tag)
        if self.to_coalesce == 0:
            return work
        self.to_coalesce -= 1
        if self.to_coalesce == 0:
            return self.nccl()._end_coalescing(CUDA)
        return cast(dist.Work, None)  # which batch_isend_irecv leaves out

    def batch(self) -> SharedBatch:
        assert self.pool is not None
        return SharedBatch(self.options.group_rank, self.options.group_size, self.pool)

    def synchronize(self) -> None:
        """Makes a barrier wait for the current stream, as NCCL's does, unless the group
        has had nothing to do with the GPU."""
        uses_gpu = self.pool is not None or self.nccl_group is not None
        if uses_gpu and torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            torch.cuda.current_stream().synchronize()

    def set_timeout(self, timeout: timedelta) -> None:
        if self.nccl_group is not None:
            self.nccl_group._get_backend(CUDA)._set_default_timeout(timeout)

    def shutdown(self) -> None:
        if self.nccl_group is not None:
            self.nccl_group.shutdown()
        if self.pool is not None:
            self.pool.clear()

    def abort(self) -> None:
        if self.nccl_group is not None:
            self.nccl_group.abort()
            self.nccl_group = None


class Block(NamedTuple):
    """Memory of allsum's on the GPU, which the other ranks can reach."""

    memory: Tensor  # of bytes
    last_use: torch.cuda.Event


def view(address: int, size: int) -> Tensor:
    """Returns a tensor of bytes, in memory on the GPU that PyTorch does not own."""
    device = torch.device("cuda", torch.cuda.current_device())
    storage = torch._C._construct_storage_from_data_pointer(address, device, size)
    with torch.inference_mode(False):
        return torch.empty(0, dtype=torch.uint8, device=device).set_(storage)


class Pool:
    """Keeps blocks for later calls, since each new one has to be mapped by a peer."""

    SMALLEST = 2 << 20

    def __init__(self, group: int) -> None:
        self.group = group
        self.lock = threading.Lock()
        self.unused: list[Block] = []  # the smallest first

    def take(self, size: int) -> Block:
        """Returns a block that the current stream can use."""
        with self.lock:
            for i, block in enumerate(self.unused):
                if len(block.memory) >= size:
                    torch.cuda.current_stream().wait_event(block.last_use)
                    return self.unused.pop(i)
            if self.unused:  # the new one can serve in its place
                self.free(self.unused.pop())
        size = max(self.SMALLEST, 1 << (size - 1).bit_length())
        address = cast(int, _library.call_json("alloc", self.group, size))
        return Block(view(address, size), torch.cuda.Event())  # type: ignore[no-untyped-call]

    def give_back(self, memory: list[Tensor], last_use: torch.cuda.Event) -> None:
        with self.lock:
            self.unused += [Block(tensor, last_use) for tensor in memory]
            self.unused.sort(key=lambda block: len(block.memory))

    def free(self, block: Block) -> None:
        block.last_use.synchronize()
        _library.call_json("free", self.group, block.memory.data_ptr())

    def clear(self) -> None:
        with self.lock:
            while self.unused:
                self.free(self.unused.pop())


class SharedBatch(Batch):
    """A batch on a shared GPU. Every tensor is copied, on the current stream."""

    ALIGNMENT = 256
    on_gpu = True
    finished: torch.cuda.Event

    def __init__(self, rank: int, size: int, pool: Pool) -> None:
        super().__init__(rank, size)
        self.pool = pool
        self.memory: list[Tensor] = []
        self.used = 0  # bytes of the last
        self.finished = torch.cuda.Event()  # type: ignore[no-untyped-call]

    def is_buffer(self, tensor: Tensor) -> bool:
        return False

    def empty(self, length: int, dtype: torch.dtype) -> Tensor:
        size = length * dtype.itemsize
        if not self.memory or self.used + size > len(self.memory[-1]):
            self.memory.append(self.pool.take(size).memory)
            self.used = 0
        start = self.used
        self.used += -(-size // self.ALIGNMENT) * self.ALIGNMENT
        return self.memory[-1][start : start + size].view(dtype)

    def finish(self) -> None:
        super().finish()
        self.finished.record()
        self.pool.give_back(self.memory, self.finished)
