"""Notes what the flight recorder leaves out: each group's members, a call's operator,
root and line, and Gloo's sends and receives.

It wraps methods of PyTorch's classes, and none of the functions that programs call,
since torch.compile knows those by their identity.
"""

from __future__ import annotations

import fcntl
import functools
import inspect
import os
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from types import FrameType
from weakref import WeakKeyDictionary

import torch
from torch.distributed import ProcessGroup, Work, distributed_c10d

from .connection import Connection
from .recorder import Recorder

Arguments = tuple[object, ...]
Channel = tuple[str, str, object]  # a group's name, send or recv, and the peer
Method = Callable[..., object]
# A Before is called with a method's receiver and arguments. It may return an After,
# which is then called with the method's result, or with FAILED.
After = Callable[[object], None]
Before = Callable[[object, Arguments], "After | None"]
FAILED = object()

# For each collective of ProcessGroup, the argument that has this rank's own tensor.
COLLECTIVES = {
    "allreduce": 0,
    "broadcast": 0,
    "reduce": 0,
    "allgather": 1,
    "_allgather_base": 1,
    "all_gather_single": 1,
    "reduce_scatter": 0,
    "_reduce_scatter_base": 1,
    "reduce_scatter_single": 1,
    "gather": 1,
    "scatter": 0,
    "alltoall_base": 1,
    "all_to_all_single": 1,
}
ANY_RANK = -1
TORCH = os.path.dirname(torch.__file__) + os.sep
HOOK = os.path.dirname(__file__) + os.sep


def patch(connection: Connection) -> None:
    try:
        Calls(connection).patch()
    except Exception as error:
        connection.event(
            problem=f"PyTorch {torch.__version__} lacks what it needs ({error!r})"
        )


class Calls:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.recorder = Recorder(connection)
        self.transfers: Counter[Channel] = Counter()
        self.works: WeakKeyDictionary[object, Transfer] = WeakKeyDictionary()
        self.sees_waits = False

    def patch(self) -> None:
        self.wrap_new_group()
        for name, position in COLLECTIVES.items():
            self.wrap(
                ProcessGroup, name, functools.partial(self.collective, name, position)
            )
        for name in "send", "recv", "recv_anysource":
            self.wrap(ProcessGroup, name, functools.partial(self.transfer, name))
        self.wrap(ProcessGroup, "monitored_barrier", self.monitored_barrier)
        # Reading NCCL's record queries CUDA events, which would break a graph's capture
        # in another thread. So the agent reads it only if it can get this lock.
        graph = getattr(torch._C, "_CUDAGraph", object)
        self.wrap(graph, "capture_begin", self.capture_begin)
        self.wrap(graph, "capture_end", self.capture_end)

    def wrap(self, cls: type, name: str, before: Before) -> None:
        original: Method | None = getattr(cls, name, None)
        if original is None:
            return
        connection = self.connection

        def method(self: object, *args: object, **kwargs: object) -> object:
            after = None
            if connection.active:
                try:
                    after = before(self, args)
                except Exception:
                    pass  # such as arguments that PyTorch will refuse
            result = FAILED
            try:
                result = original(self, *args, **kwargs)
                return result
            except BaseException as error:
                drop_own_frame(error)
                raise
            finally:
                if after is not None:
                    with suppress(Exception):
                        after(result)

        # By this name, pybind11 knows that the caller is no override of the method.
        method.__code__ = method.__code__.replace(co_name=name)
        method.__doc__ = original.__doc__
        hide_from_compiler(method)
        setattr(cls, name, method)

    def wrap_new_group(self) -> None:
        original: Callable[..., Arguments] = distributed_c10d._new_process_group_helper
        signature = inspect.signature(original)

        @functools.wraps(original)
        def new_group(*args: object, **kwargs: object) -> object:
            with suppress(Exception):
                given = signature.bind(*args, **kwargs).arguments
                is_member = given["group_rank"] is not None
                members = given["global_ranks_in_group"] if is_member else []
                group = {
                    "name": given["group_name"],
                    "description": given.get("group_desc"),
                    "rank": given["group_rank"],
                    "size": given["group_size"],
                    "members": list(members),
                    "created": time.time_ns(),
                }
                self.connection.event(group=group)
            try:
                result = original(*args, **kwargs)
            except BaseException as error:
                drop_own_frame(error)
                raise
            try:
                self.watch(result[0])
            except Exception as error:
                self.connection.event(
                    problem=f"PyTorch's flight recorder cannot be read: {error}"
                )
            return result

        vars(distributed_c10d)["_new_process_group_helper"] = new_group

    def watch(self, group: object) -> None:
        if not isinstance(group, ProcessGroup) or not self.connection.active:
            return
        if hasattr(group, "allsum_watch"):  # allsum's backend, which has its own record
            self.connection.event(backend=group.allsum_watch(self.watch))
            return
        for device in group._device_types:
            backend = group._get_backend(device).name()
            if (
                backend == "nccl"
            ):  # so that the record says when a call starts on the GPU
                with suppress(Exception):
                    group._enable_collectives_timing()  # type: ignore[attr-defined]
            self.recorder.watch(backend)

    def collective(
        self, name: str, position: int, group: object, args: Arguments
    ) -> None:
        assert isinstance(group, ProcessGroup)
        tensor = first_tensor(args[position])
        backend = group._get_backend(tensor.device)
        number = backend._get_sequence_number_for_group() + 1  # type: ignore[attr-defined]
        operator = getattr(args[-1], "reduceOp", None)
        operator = "" if operator is None else operator_name(operator.op)
        root = getattr(args[-1], "rootRank", "")
        self.note(
            name,
            backend.name(),
            group.group_name,
            number,
            root,
            operator,
            describe(tensor),
        )

    def transfer(self, name: str, group: object, args: Arguments) -> After | None:
        assert isinstance(group, ProcessGroup)
        tensor = first_tensor(args[0])
        if group._get_backend(tensor.device).name() != "gloo":
            return None  # NCCL's are in the record
        if not self.sees_waits:
            self.sees_waits = True
            self.wrap(Work, "wait", self.wait)
        peer = ANY_RANK if name == "recv_anysource" else args[1]
        channel = (group.group_name, name[:4], peer)
        self.transfers[channel] += 1
        transfer = Transfer(
            channel, self.transfers[channel], args[-1], describe(tensor)
        )
        self.note_transfer("posted", transfer)

        def remember(work: object) -> None:
            self.works[work] = transfer

        return remember

    def wait(self, work: object, args: Arguments) -> After | None:
        transfer = self.works.pop(work, None)
        if transfer is None:
            return None
        self.note_transfer("awaited", transfer)

        def end(result: object) -> None:
            self.note_transfer("failed" if result is FAILED else "ended", transfer)
            group, kind, peer = transfer.channel
            if peer == ANY_RANK and isinstance(work, Work):
                self.transfers[group, kind, work._source_rank()] += 1

        return end

    def monitored_barrier(self, group: object, args: Arguments) -> None:
        assert isinstance(group, ProcessGroup)
        self.note("monitored_barrier", "gloo", group.group_name, 0, "", "", "\t\t")

    def note_transfer(self, state: str, transfer: Transfer) -> None:
        group, kind, peer = transfer.channel
        self.note(
            f"{kind} {state}",
            "gloo",
            group,
            transfer.number,
            peer,
            transfer.tag,
            transfer.data,
        )

    def note(
        self,
        what: str,
        backend: str,
        group: str,
        number: int,
        peer: object,
        detail: object,
        data: str,
    ) -> None:
        """Writes the fields that notes.go reads."""
        self.connection.note(
            f"{time.time_ns()}\t{what}\t{backend}\t{group}\t{number}\t{peer}\t{detail}\t{data}"
        )

    def capture_begin(self, graph: object, args: Arguments) -> After:
        for _ in range(200):  # an agent that is stopped must not hang the rank
            with suppress(OSError):
                fcntl.lockf(self.connection.notes_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            time.sleep(0.01)
        return self.unlock_if_failed

    def capture_end(self, graph: object, args: Arguments) -> After:
        return self.unlock

    def unlock_if_failed(self, result: object) -> None:
        if result is FAILED:
            self.unlock(result)

    def unlock(self, result: object) -> None:
        fcntl.lockf(self.connection.notes_file, fcntl.LOCK_UN)


@dataclass
class Transfer:
    """A send or a receive under Gloo."""

    channel: Channel
    number: int
    tag: object
    data: str  # see describe


def drop_own_frame(error: BaseException) -> None:
    """Keeps the catching frame out of the traceback that the program will see."""
    if error.__traceback__ is not None:
        error.__traceback__ = error.__traceback__.tb_next


def first_tensor(argument: object) -> torch.Tensor:
    tensor = argument[0] if isinstance(argument, list) else argument
    # To look at a subclass would run its own code.
    assert isinstance(tensor, torch.Tensor) and type(tensor) in (
        torch.Tensor,
        torch.nn.Parameter,
    )
    return tensor


def describe(tensor: torch.Tensor) -> str:
    """Returns the fields for a call's type, its shape, and its line outside PyTorch."""
    frame: FrameType | None = sys._getframe(3)
    while frame is not None and frame.f_code.co_filename.startswith((TORCH, HOOK)):
        frame = frame.f_back
    site = ""
    if frame is not None:
        site = f"{frame.f_code.co_filename.rpartition(os.sep)[2]}:{frame.f_lineno}"
    return f"{tensor.dtype}\t{list(tensor.shape)}\t{site}"


@functools.cache
def operator_name(operator: torch.distributed.ReduceOp.RedOpType) -> str:
    return operator.name.lower()


def hide_from_compiler(function: Method) -> None:
    """Keeps torch.compile from tracing a function, and those that it calls."""
    vars(function)["_torchdynamo_disable"] = True
    frames = vars(torch._C._dynamo.eval_frame)
    if "set_code_exec_strategy" in frames:
        skip = frames["_FrameAction"].SKIP
        frames["set_code_exec_strategy"](
            function.__code__, frames["_FrameExecStrategy"](skip, skip)
        )
    else:
        frames["skip_code"](function.__code__)
