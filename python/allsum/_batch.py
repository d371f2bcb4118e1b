"""Turns tensors into the buffers of allsum's calls."""

from __future__ import annotations

import struct
from collections.abc import Sequence

import torch
from torch import Tensor

from allsum._library import KINDS, OPS, TYPES

# The words that readCall takes in Go, for a call without counts.
CALL = struct.Struct("11q")
ALLREDUCE = KINDS["allreduce"]
SUM = OPS["sum"]
# Other subclasses may keep their data elsewhere.
PLAIN_TYPES = (Tensor, torch.nn.Parameter)


def is_plain(tensor: Tensor) -> bool:
    """Returns whether the tensor's elements lie end to end in host memory."""
    return (
        type(tensor) in PLAIN_TYPES
        and tensor.is_cpu
        and tensor.is_contiguous()
        and not tensor.is_neg()
        and not tensor.is_conj()
    )


class Batch:
    """The calls for one of PyTorch's collectives, and the memory that they use.

    A buffer is a tensor whose memory Go can use as it is. For any other tensor, and for
    a list, the batch makes a buffer. It copies the results out in `finish`.
    """

    kind = "allreduce"  # of its last call
    on_gpu = False
    receives = False
    finished: torch.cuda.Event | None = None  # follows the copies of `finish` on a GPU

    def __init__(self, rank: int, size: int) -> None:
        self.rank = rank
        self.size = size
        self.calls = b""
        self.buffers: list[Tensor] = []
        self.results: list[tuple[Tensor, Tensor]] = []  # a tensor, and its buffer

    is_buffer = staticmethod(is_plain)

    def empty(self, length: int, dtype: torch.dtype) -> Tensor:
        """Returns a new buffer."""
        buffer = torch.empty(length, dtype=dtype, device="cpu")
        if type(buffer) is not Tensor:
            raise ValueError(f"allsum cannot send a {type(buffer).__name__}")
        return buffer

    def input(self, tensor: Tensor) -> Tensor:
        return tensor if self.is_buffer(tensor) else self.inputs([tensor])

    def output(self, tensor: Tensor) -> Tensor:
        return tensor if self.is_buffer(tensor) else self.outputs([tensor])

    def in_place(self, tensor: Tensor) -> Tensor:
        if self.is_buffer(tensor):
            return tensor
        buffer = self.inputs([tensor])
        self.results.append((tensor, buffer.view(tensor.shape)))
        return buffer

    def inputs(self, tensors: Sequence[Tensor]) -> Tensor:
        """Returns a new buffer with copies of the tensors, end to end."""
        buffer, parts = self.parts(tensors)
        with torch.inference_mode():
            for tensor, part in parts:
                part.copy_(tensor)
        return buffer

    def outputs(self, tensors: Sequence[Tensor]) -> Tensor:
        """Returns a new buffer, from which `finish` fills the tensors."""
        buffer, parts = self.parts(tensors)
        self.results += parts
        return buffer

    def parts(
        self, tensors: Sequence[Tensor]
    ) -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
        for tensor in tensors:
            if tensor.layout != torch.strided or tensor.is_meta:
                kind = f"{tensor.layout} tensor on {tensor.device}"
                raise ValueError(f"this collective cannot take a {kind}")
            check_types(tensors[0], tensor)
        lengths = [tensor.numel() for tensor in tensors]
        buffer = self.empty(sum(lengths), tensors[0].dtype)
        parts = zip(tensors, buffer.split_with_sizes(lengths), strict=True)
        return buffer, [(tensor, part.view(tensor.shape)) for tensor, part in parts]

    def apart(self, src: Tensor, dst: Tensor, offset: int | None = None) -> Tensor:
        """Returns the buffer `src`, or a copy if it overlaps `dst` in a way that allsum
        refuses. In place, it begins `offset` bytes after `dst`."""
        distance = src.data_ptr() - dst.data_ptr()
        if distance == offset or not -src.nbytes < distance < dst.nbytes:
            return src
        return self.inputs([src])

    def add(
        self,
        kind: str,
        dst: Tensor,
        src: Tensor,
        op: int = 0,
        root: int = 0,
        tag: int = 0,
        counts: Sequence[int] = (),
        src_counts: Sequence[int] = (),
    ) -> None:
        """Adds a call. For a buffer that this rank does not use, give the other one."""
        self.kind = kind
        self.buffers += dst, src
        dtype = dst.dtype
        if dtype != src.dtype:
            check_types(dst, src)
        scale = 1
        if dtype not in TYPES:
            if op:
                raise ValueError(f"allsum cannot reduce {dtype}")
            scale = dtype.itemsize
            dtype = torch.uint8
        call = CALL.pack(
            KINDS[kind],
            TYPES[dtype],
            op,
            root,
            tag,
            dst.data_ptr(),
            dst.numel() * scale,
            src.data_ptr(),
            src.numel() * scale,
            0,
            0,
        )
        if counts:
            call = call[:-16] + words(counts, scale) + words(src_counts, scale)
        self.calls += call

    def finish(self) -> None:
        """Copies the results out, after the calls have succeeded."""
        if self.results:
            with torch.inference_mode():
                for tensor, buffer in self.results:
                    # Autograd must not see a change, as it sees none under Gloo.
                    tensor.data.copy_(buffer)


class PlainSum(Batch):
    """The in-place sum of one buffer of real numbers. That is by far the most common
    call, and this builds it in a fifth of the usual time."""

    TYPES = {t: n for t, n in TYPES.items() if not t.is_complex and t != torch.bool}
    results = []

    def __init__(self, buffer: Tensor, dtype: int) -> None:
        self.buffers = [buffer]
        address, length = buffer.data_ptr(), buffer.numel()
        self.calls = CALL.pack(
            ALLREDUCE, dtype, SUM, 0, 0, address, length, address, length, 0, 0
        )


def words(counts: Sequence[int], scale: int) -> bytes:
    scaled = [count * scale for count in counts]
    return struct.pack(f"{1 + len(counts)}q", len(counts), *scaled)


def check_types(one: Tensor, other: Tensor) -> None:
    if one.dtype != other.dtype:
        raise ValueError(f"the tensors' types differ: {one.dtype} and {other.dtype}")
