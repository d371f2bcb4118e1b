"""Each of PyTorch's collectives, as calls of allsum.

A function here takes a batch and the arguments of ProcessGroup's method. It adds its
calls to the batch, and returns the tensors that will hold the result.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor
from torch._C._distributed_c10d import (
    AllgatherOptions,
    AllreduceOptions,
    AllToAllOptions,
    BarrierOptions,
    BroadcastOptions,
    GatherOptions,
    ReduceOp,
    ReduceOptions,
    ReduceScatterOptions,
    ScatterOptions,
)

from allsum._batch import Batch
from allsum._library import OPS

Tensors = list[Tensor]

SUM: object = ReduceOp.SUM
# By PyTorch's name, allsum's operator for numbers, and for bools.
OPERATORS = {
    "SUM": ("sum", "or"),
    "PREMUL_SUM": ("sum", "sum"),
    "PRODUCT": ("prod", "and"),
    "MIN": ("min", "and"),
    "MAX": ("max", "or"),
    "AVG": ("avg", "avg"),
    "BAND": ("and", "and"),
    "BOR": ("or", "or"),
    "BXOR": ("xor", "xor"),
}


def operands(batch: Batch, op: ReduceOp, src: Tensor) -> tuple[int, Tensor]:
    """Returns allsum's operator, and the buffer to reduce in place of `src`."""
    is_bool = src.dtype is torch.bool
    if op == SUM and not is_bool:  # the usual case, and the quickest to ask for
        return OPS["sum"], src
    kind, factor = cast(tuple[ReduceOp.RedOpType, float], op.__getstate__())
    if kind.name == "PREMUL_SUM":
        src = batch.inputs([src])
        with torch.no_grad():
            src.mul_(factor)
    return OPS[OPERATORS[kind.name][is_bool]], src


def only(items: Sequence[Tensor]) -> Tensor:
    if len(items) != 1:
        raise ValueError(f"allsum takes one tensor from each rank, not {len(items)}")
    return items[0]


def for_each_rank(batch: Batch, tensors: Tensors) -> list[int]:
    """Returns the lengths of a list that must have a tensor for each rank."""
    if len(tensors) != batch.size:
        raise ValueError(f"the list has {len(tensors)} tensors for {batch.size} ranks")
    return [tensor.numel() for tensor in tensors]


def check_parts(batch: Batch, parts: Tensors, own: Tensor) -> None:
    for rank, length in enumerate(for_each_rank(batch, parts)):
        if length != own.numel():
            raise ValueError(
                f"the list's tensor for rank {rank} has {length} elements, "
                f"and this rank's own has {own.numel()}"
            )


def is_uneven(counts: list[int]) -> bool:
    return min(counts) != max(counts)


def barrier(batch: Batch, options: BarrierOptions) -> Tensors:
    batch.add("barrier", NOTHING, NOTHING)
    return []


NOTHING = torch.empty(0, device="cpu")


def broadcast(batch: Batch, tensors: Tensors, options: BroadcastOptions) -> Tensors:
    root = options.rootRank
    use = batch.input if batch.rank == root else batch.output
    buffer = use(only(tensors))
    batch.add("broadcast", buffer, buffer, root=root)
    return tensors


def allreduce(batch: Batch, tensors: Tensors, options: AllreduceOptions) -> Tensors:
    op = options.reduceOp
    for tensor in tensors:
        dst = batch.in_place(tensor)
        operator, src = operands(batch, op, dst)
        batch.add("allreduce", dst, src, operator)
    return tensors


def reduce(batch: Batch, tensors: Tensors, options: ReduceOptions) -> Tensors:
    root = options.rootRank
    use = batch.in_place if batch.rank == root else batch.input
    dst = use(only(tensors))
    operator, src = operands(batch, options.reduceOp, dst)
    batch.add("reduce", dst, src, operator, root)
    return tensors


def allgather(
    batch: Batch, outputs: list[Tensors], inputs: Tensors, options: AllgatherOptions
) -> Tensors:
    """The parts may differ in size, as under NCCL."""
    src = batch.input(only(inputs))
    (parts,) = outputs
    counts = for_each_rank(batch, parts)
    if is_uneven(counts):
        batch.add("allgatherv", batch.outputs(parts), src, counts=counts)
    else:
        batch.add("allgather", batch.outputs(parts), src)
    return parts


def allgather_coalesced(
    batch: Batch, outputs: list[Tensors], inputs: Tensors, options: AllgatherOptions
) -> Tensors:
    """`outputs` has a list for each rank, which is like `inputs`."""
    for tensor, *parts in zip(inputs, *outputs, strict=True):
        allgather(batch, [parts], [tensor], options)
    return [tensor for parts in outputs for tensor in parts]


def allgather_single(
    batch: Batch, output: Tensor, input: Tensor, options: AllgatherOptions
) -> Tensors:
    dst = batch.output(output)
    src = batch.input(input)
    batch.add("allgather", dst, batch.apart(src, dst, batch.rank * src.nbytes))
    return [output]


def allgather_single_coalesced(
    batch: Batch, outputs: Tensors, inputs: Tensors, options: AllgatherOptions
) -> Tensors:
    for output, input in zip(outputs, inputs, strict=True):
        allgather_single(batch, output, input, options)
    return outputs


def gather(
    batch: Batch, outputs: list[Tensors], inputs: Tensors, options: GatherOptions
) -> Tensors:
    src = dst = batch.input(only(inputs))
    parts = []
    if batch.rank == options.rootRank:
        (parts,) = outputs
        check_parts(batch, parts, src)
        dst = batch.outputs(parts)
    batch.add("gather", dst, src, root=options.rootRank)
    return parts


def gather_single(
    batch: Batch, output: Tensor, input: Tensor, options: GatherOptions
) -> Tensors:
    src = dst = batch.input(input)
    if batch.rank == options.rootRank:
        dst = batch.output(output)
        src = batch.apart(src, dst, batch.rank * src.nbytes)
    batch.add("gather", dst, src, root=options.rootRank)
    return [output]


def scatter(
    batch: Batch, outputs: Tensors, inputs: list[Tensors], options: ScatterOptions
) -> Tensors:
    src = dst = batch.output(only(outputs))
    if batch.rank == options.rootRank:
        (parts,) = inputs
        check_parts(batch, parts, dst)
        src = batch.inputs(parts)
    batch.add("scatter", dst, src, root=options.rootRank)
    return outputs


def reduce_scatter(
    batch: Batch, outputs: Tensors, inputs: list[Tensors], options: ReduceScatterOptions
) -> Tensors:
    """The parts may differ in size."""
    dst = batch.output(only(outputs))
    (parts,) = inputs
    counts = for_each_rank(batch, parts)
    operator, src = operands(batch, options.reduceOp, batch.inputs(parts))
    if is_uneven(counts):
        batch.add("reducescatterv", dst, src, operator, counts=counts)
    else:
        batch.add("reducescatter", dst, src, operator)
    return outputs


def reduce_scatter_single(
    batch: Batch, output: Tensor, input: Tensor, options: ReduceScatterOptions
) -> Tensors:
    dst = batch.output(output)
    operator, src = operands(batch, options.reduceOp, batch.input(input))
    src = batch.apart(src, dst, -batch.rank * dst.nbytes)
    batch.add("reducescatter", dst, src, operator)
    return [output]


def reduce_scatter_single_coalesced(
    batch: Batch, outputs: Tensors, inputs: Tensors, options: ReduceScatterOptions
) -> Tensors:
    for output, input in zip(outputs, inputs, strict=True):
        reduce_scatter_single(batch, output, input, options)
    return outputs


# An all-to-all always has counts. One rank's parts may be equal, and another's not.


def alltoall(
    batch: Batch, outputs: Tensors, inputs: Tensors, options: AllToAllOptions
) -> Tensors:
    counts = for_each_rank(batch, outputs)
    src_counts = for_each_rank(batch, inputs)
    dst = batch.outputs(outputs)
    src = batch.inputs(inputs)
    batch.add("alltoallv", dst, src, counts=counts, src_counts=src_counts)
    return outputs


def alltoall_single(
    batch: Batch,
    output: Tensor,
    input: Tensor,
    output_splits: list[int],
    input_splits: list[int],
    options: AllToAllOptions,
) -> Tensors:
    counts = split_counts(batch, output, output_splits)
    src_counts = split_counts(batch, input, input_splits)
    dst = batch.output(output)
    src = batch.apart(batch.input(input), dst)
    batch.add("alltoallv", dst, src, counts=counts, src_counts=src_counts)
    return [output]


def split_counts(batch: Batch, tensor: Tensor, splits: list[int]) -> list[int]:
    """Returns the elements in each rank's rows. By default, all get equally many."""
    rows = len(tensor)
    if not splits and rows % batch.size != 0:
        raise ValueError(f"{batch.size} ranks cannot share {rows} rows equally")
    splits = splits or [rows // batch.size] * batch.size
    if len(splits) != batch.size or sum(splits) != rows or min(splits) < 0:
        raise ValueError(
            f"the split sizes {splits} do not divide {rows} rows "
            f"among {batch.size} ranks"
        )
    return [split * tensor.shape[1:].numel() for split in splits]
