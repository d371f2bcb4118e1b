"""The results of all calls. Each rank computes what it should get from all inputs."""

import functools
import gc
import os
import threading
import time
import weakref
from datetime import timedelta

import runner
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from runner import announce, await_announcement, case, equal, join, raises
from torch.distributed import ReduceOp

SIZE = 3
RANKS = range(SIZE)
INTEGERS = [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
COMPLEX = [torch.complex64, torch.complex128]
NOT_REDUCED = [torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz]


def data(rank, *shape, dtype=torch.float32):
    """Returns small whole numbers, whose sums and products are exact in any type."""
    random = torch.Generator().manual_seed(rank)
    return torch.randint(0, 4, shape, generator=random).to(dtype)


def strided(tensor):
    """Returns a copy that is not contiguous."""
    wide = torch.zeros(*tensor.shape, 2, dtype=tensor.dtype)
    return wide[..., 0].copy_(tensor)


def forms():
    """Yields each layout, with each way to wait."""
    for layout in torch.clone, strided:
        yield layout, lambda call, *args, **kw: call(*args, **kw)
        yield layout, lambda call, *args, **kw: call(*args, **kw, async_op=True).wait()
        yield (
            layout,
            lambda call, *args, **kw: (
                call(*args, **kw, async_op=True).get_future().wait()
            ),
        )


@case()
def all_types_and_operators(rank):
    bitwise = {
        ReduceOp.BAND: torch.bitwise_and,
        ReduceOp.BOR: torch.bitwise_or,
        ReduceOp.BXOR: torch.bitwise_xor,
    }
    arithmetic = {
        ReduceOp.SUM: torch.add,
        ReduceOp.PRODUCT: torch.mul,
        ReduceOp.MIN: torch.minimum,
        ReduceOp.MAX: torch.maximum,
    }
    for types, operators in [
        ([*INTEGERS, torch.bool], arithmetic | bitwise),
        (FLOATS, arithmetic),
        (COMPLEX, {ReduceOp.SUM: torch.add}),
    ]:
        for dtype in types:
            for op, combine in operators.items():
                inputs = [data(r, 101, dtype=dtype) for r in RANKS]
                tensor = inputs[rank].clone()
                dist.all_reduce(tensor, op)
                equal(tensor, functools.reduce(combine, inputs))
    for dtype in torch.uint16, torch.uint32, torch.uint64:
        tensor = torch.tensor([rank], dtype=dtype)
        dist.all_reduce(tensor)
        assert tensor.item() == 3
    tensor = torch.tensor([3.0 * rank])
    dist.all_reduce(tensor, ReduceOp.AVG)
    equal(tensor, [3])
    dist.all_reduce(tensor, dist._make_nccl_premul_sum(0.5 * rank))
    equal(tensor, [4.5])


@case()
def types_that_are_only_moved(rank):
    for dtype in [*NOT_REDUCED, torch.bits16]:
        inputs = [data(r, 6, dtype=torch.uint8) for r in RANKS]
        output = torch.empty(6 * SIZE, dtype=torch.uint8)
        dist.all_gather_into_tensor(output.view(dtype), inputs[rank].view(dtype))
        equal(output, torch.cat(inputs))
        dist.all_to_all_single(output.view(dtype), output.clone().view(dtype))
        equal(output, inputs[rank].repeat(SIZE))
        with raises(ValueError, "reduce"):
            dist.all_reduce(output.view(dtype))


@case()
def every_collective_in_every_form(rank):
    for rows in 0, 1, 40_000:
        inputs = [data(r, SIZE, rows, 2) for r in RANKS]
        own, total = inputs[rank], sum(inputs)
        columns = torch.stack([tensor[rank] for tensor in inputs])
        for layout, run in forms():

            def blank(like, layout=layout):
                return layout(torch.full_like(like, -1))

            run(dist.all_reduce, got := layout(own))
            equal(got, total)
            run(dist.reduce, got := layout(own), 1)
            equal(got, total if rank == 1 else own)
            run(dist.broadcast, got := layout(own), 2)
            equal(got, inputs[2])
            run(dist.all_gather, parts := [blank(own) for _ in RANKS], layout(own))
            equal(torch.cat(parts), torch.cat(inputs))
            got = blank(torch.cat(inputs))
            run(dist.all_gather_into_tensor, got, layout(own))
            equal(got, torch.cat(inputs))
            parts = [blank(own) for _ in RANKS] if rank == 1 else None
            run(dist.gather, layout(own), parts, 1)
            equal(torch.cat(parts or inputs), torch.cat(inputs))
            parts = [layout(part) for part in own]
            run(dist.scatter, got := blank(own[0]), parts if rank == 2 else None, 2)
            equal(got, inputs[2][rank])
            run(dist.reduce_scatter, got := blank(own[0]), parts)
            equal(got, total[rank])
            run(dist.reduce_scatter_tensor, got := blank(own[:1]), layout(own))
            equal(got[0], total[rank])
            run(dist.all_to_all, outputs := [blank(own[0]) for _ in RANKS], parts)
            equal(torch.stack(outputs), columns)
            run(dist.all_to_all_single, got := blank(own), layout(own))
            equal(got, columns)
            run(dist.barrier)


@case()
def uneven_parts(rank):
    parts = [torch.empty(r, 2) for r in RANKS]
    dist.all_gather(parts, data(rank, rank, 2))
    equal(torch.cat(parts), torch.cat([data(r, r, 2) for r in RANKS]))
    dist.reduce_scatter(got := torch.empty(rank, 2), parts)
    equal(got, SIZE * data(rank, rank, 2))
    # Rank 0's parts are equal, and it gives no splits.
    rows = [[1, 1, 1], [1, 0, 4], [1, 2, 3]]
    sent, received = rows[rank], [rows[r][rank] for r in RANKS]
    got = torch.empty(sum(received), 2)
    splits = (received, sent) if rank else ()
    dist.all_to_all_single(got, torch.full((sum(sent), 2), float(rank)), *splits)
    equal(got[:, 1], [r for r in RANKS for _ in range(received[r])])


@case()
def tensors_that_overlap(rank):
    for part in rank, (rank + 1) % SIZE:
        tensor = torch.full((SIZE, 2), rank + 1.0)
        dist.all_gather_into_tensor(tensor.view(-1), tensor[part])
        equal(tensor[:, 0], [1, 2, 3])
        dist.reduce_scatter_tensor(tensor[part], tensor.view(-1))
        equal(tensor[part], [SIZE * (rank + 1)] * 2)
    tensor = torch.arange(SIZE) + 10 * rank
    dist.all_to_all_single(tensor, tensor)
    equal(tensor, [rank + 10 * r for r in RANKS])


@case()
def unusual_tensors(rank):
    parameter = torch.nn.Parameter(strided(torch.ones(4)))
    dist.all_reduce(parameter, async_op=True).wait()
    equal(parameter.data, [3] * 4)
    with torch.inference_mode():
        parts = [torch.empty(()) for _ in RANKS]
    dist.all_gather(parts, torch.tensor(float(rank)), async_op=True).get_future().wait()
    equal(torch.stack(parts), [0, 1, 2])
    negated = torch.tensor([1j]).conj().imag if rank else torch.tensor([5.0])
    dist.all_reduce(negated)
    equal(negated.resolve_neg(), [3])
    unfinished = functional.all_reduce(torch.ones(2), "sum", dist.group.WORLD)
    dist.all_reduce(unfinished)
    equal(unfinished + 0, [9, 9])


@case()
def autograd_sees_no_change(rank):
    weight = strided(torch.ones(4)).requires_grad_()
    loss = weight.square().sum()
    dist.all_reduce(weight.detach())
    loss.backward()


@case()
def a_blocking_call_sees_earlier_results(rank):
    for layout in torch.clone, strided:
        dist.all_reduce(tensor := layout(torch.ones(2)), async_op=True)
        dist.all_reduce(tensor)
        equal(tensor, [9, 9])


@case(ranks=2)
def ddp_with_uneven_inputs(rank):
    norm = torch.nn.BatchNorm1d(1)  # its buffers add a blocking call to each step
    model = torch.nn.parallel.DistributedDataParallel(norm)
    with model.join(divide_by_initial_world_size=False):
        for _ in range(2 + rank):
            model.zero_grad()
            model(torch.ones(2, 1)).sum().backward()
            equal(norm.bias.grad, [2])


@case(ranks=2)
def the_profiler_sees_calls(rank):
    with torch.profiler.profile() as profile:
        dist.all_reduce(torch.ones(1))
        dist.broadcast(torch.ones(1), 0, async_op=True).wait()
    names = [event.name for event in profile.events() if "allsum" in event.name]
    assert names == ["allsum:allreduce", "allsum:broadcast", "allsum:wait"], names


@case(ranks=2)
def many_futures_leave_few_threads(rank):
    if rank == 1:
        await_announcement("started")
    works = [dist.all_reduce(torch.ones(1), async_op=True) for _ in range(100)]
    futures = [work.get_future() for work in works]
    announce("started")
    assert all(result[0] == 2 for result in torch.futures.wait_all(futures))
    while threading.active_count() > 10:
        time.sleep(0.01)


@case()
def sparse_sum(rank):
    dense = [data(r, 5, 4) * (data(r + 9, 5, 1) < r) for r in RANKS]  # one is all zero
    for sparse_dimensions in 1, 2:
        tensor = dense[rank].to_sparse(sparse_dimensions)
        dist.all_reduce(tensor)
        equal(tensor.to_dense(), sum(dense))
    with raises(ValueError, "the sparse tensors differ"):
        dist.all_reduce(torch.ones(2 + rank).to_sparse())


@case()
def coalesced_and_functional(rank):
    tensors = [torch.ones(2), strided(torch.ones(3))]
    with dist._coalescing_manager(async_ops=True) as manager:
        for tensor in tensors:
            dist.all_reduce(tensor)
    manager.wait()
    equal(torch.cat(tensors), [3] * 5)
    got = torch.zeros(1)
    with dist._coalescing_manager(device=torch.device("cpu")):
        dist.irecv(got, (rank + 1) % SIZE)
        dist.isend(torch.tensor([float(rank)]), (rank - 1) % SIZE)
    equal(got, [(rank + 1) % SIZE])

    world, own = dist.group.WORLD, torch.arange(SIZE) + 10 * rank
    equal(functional.all_reduce(own, "max", world) + 0, [20, 21, 22])
    equal(functional.broadcast(own, 1, world) + 0, [10, 11, 12])
    equal(functional.all_gather_tensor(own[:1], 0, world) + 0, [0, 10, 20])
    equal(functional.reduce_scatter_tensor(own, "sum", 0, world) + 0, [30 + 3 * rank])
    got = functional.all_to_all_single(own, None, None, world)
    equal(got + 0, [rank + 10 * r for r in RANKS])
    got = functional.all_gather_into_tensor_coalesced([own[:1], own[2:]], world)
    equal(torch.cat(got), [0, 10, 20, 2, 12, 22])
    got = functional.reduce_scatter_tensor_coalesced([own, own], "min", [0, 0], world)
    equal(torch.cat(got), [rank, rank])


@case()
def short_forms_of_the_methods(rank):
    group, tensor = dist.group.WORLD, torch.tensor([rank + 1])
    group.allreduce(tensor, op=ReduceOp.PRODUCT, timeout=timedelta(minutes=1)).wait()
    group.allreduce([tensor]).wait()
    equal(tensor, [18])
    group.broadcast(tensor := torch.tensor([rank]), 2).wait()
    equal(tensor, [2])
    group.allgather(parts := [torch.tensor(0) for _ in RANKS], tensor[0] + rank).wait()
    equal(torch.stack(parts), [2, 3, 4])
    group.alltoall_base(got := torch.empty(3), torch.ones(3) * rank, [], []).wait()
    equal(got, [0, 1, 2])
    assert (group.name(), group.rank(), group.size()) == ("allsum", rank, SIZE)
    assert (group.group_name, group.group_desc) == ("0", "default_pg")


@case()
def objects(rank):
    dist.all_gather_object(got := [None] * SIZE, {"rank": "x" * rank})
    assert got == [{"rank": "x" * r} for r in RANKS]
    dist.broadcast_object_list(got := [rank, str(rank)], 1)
    assert got == [1, "1"]
    dist.gather_object(rank, got := [None] * SIZE if rank == 0 else None)
    assert got == ([0, 1, 2] if rank == 0 else None)
    dist.scatter_object_list(got := [None], ["a", "bb", "ccc"])
    assert len(got[0]) == rank + 1
    if rank == 2:
        dist.send_object_list(["hello"], 0)
    elif rank == 0:
        assert dist.recv_object_list(got := [None], 2) == 2 and got == ["hello"]


@case()
def messages(rank):
    before, after = (rank - 1) % SIZE, (rank + 1) % SIZE
    for length in 0, 3, 4 << 20:
        for layout in torch.clone, strided:
            got = layout(torch.empty(length))
            operations = [
                dist.P2POp(dist.isend, layout(data(rank, length)), after),
                dist.P2POp(dist.irecv, got, before),
            ]
            for work in dist.batch_isend_irecv(operations):
                work.wait()
            equal(got, data(before, length))
    sends = [dist.isend(torch.tensor(tag), after, tag=tag) for tag in (5, 7)]
    for tag in 7, 5:
        assert dist.recv(got := torch.tensor(0), tag=tag) == before
        equal(got, tag)
    assert all(work.wait() for work in sends)


@case(ranks=2)
def a_work_says_whether_it_is_done(rank):
    if rank == 1:
        await_announcement("asked")
    got, total = torch.zeros(1), torch.ones(1)
    works = [dist.irecv(got), dist.all_reduce(total, async_op=True)]
    if rank == 0:
        assert not any(work.is_completed() for work in works)
        announce("asked")
    dist.send(torch.tensor([7.0]), 1 - rank)
    while not all(work.is_completed() for work in works):
        time.sleep(0.001)
    equal(torch.cat([got, total]), [7, 2])
    assert works[0]._source_rank() == 1 - rank
    assert works[1].result()[0] is total and works[1].exception() is None


@case()
def calls_finish_without_a_wait(rank):
    parts = [torch.zeros(1) for _ in RANKS]
    dist.all_gather(parts, torch.ones(1), async_op=True)
    while sum(parts) != SIZE:
        time.sleep(0.001)
    # A tensor that the program has dropped lives just until its call has ended.
    if rank == 0:
        await_announcement("dropped")
    tensor = torch.ones(1 << 20)
    alive = weakref.ref(tensor)
    dist.all_reduce(tensor, async_op=True)
    del tensor
    gc.collect()
    if rank == 1:
        assert alive() is not None
        announce("dropped")
    dist.barrier()
    assert alive() is None


@case(ranks=2)
def dropped_sends_do_not_pile_up(rank):
    alive = []
    for _ in range(300):
        if rank == 0:
            dist.isend(tensor := torch.ones(1), 1)
            alive.append(weakref.ref(tensor))
            dist.recv(torch.ones(1), 1)
        else:
            dist.recv(torch.ones(1), 0)
            dist.send(torch.ones(1), 0)
    assert sum(ref() is not None for ref in alive) < 10


@case()
def a_callback_can_wait_for_another_future(rank):
    def again(future):
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()

    future = dist.all_reduce(torch.ones(1), async_op=True).get_future()
    equal(future.then(again).then(again).wait()[0], [27])


@case(ranks=2)
def groups_used_in_opposite_orders(rank):
    groups = [dist.new_group(), dist.new_group()]
    for _ in range(20):
        tensors = [torch.ones(1), torch.ones(1)]
        order = (rank, 1 - rank)
        works = [
            dist.all_reduce(tensors[i], group=groups[i], async_op=True) for i in order
        ]
        assert all(work.wait() for work in works)
        equal(torch.cat(tensors), [2, 2])


@case(ranks=2)
def threads_share_a_group(rank):
    totals = []

    def work():
        for _ in range(200):
            dist.all_reduce(total := torch.ones(1))
            totals.append(total.item())

    threads = [threading.Thread(target=work) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert totals == [2] * 600


@case(ranks=4)
def subgroups(rank):
    for members in [1, 3], [0, 1, 2], [2], [1, 3]:
        group = dist.new_group(members)
        if rank in members:
            dist.all_reduce(total := torch.tensor(rank), group=group)
            equal(total, sum(members))
            dist.broadcast(got := torch.tensor(rank), members[-1], group)
            equal(got, members[-1])
            dist.destroy_process_group(group)
            with raises(ValueError, "destroyed"):
                group.allreduce([total])
    if rank < 2:
        group = dist.new_group([0, 1], use_local_synchronization=True)
        dist.all_reduce(total := torch.tensor(1), group=group)
        equal(total, 2)


@case(init=False)
def beside_another_default_backend(rank):
    join(rank, SIZE, "gloo")
    groups = [dist.new_group(m, backend="allsum") for m in ([1, 2], None, [0, 2])]
    dist.destroy_process_group(groups.pop(1))
    groups.append(dist.new_group([0, 1], backend="allsum"))
    for group in groups:
        if group != dist.GroupMember.NON_GROUP_MEMBER:
            dist.all_reduce(total := torch.tensor(rank), group=group)
            equal(total, sum(dist.get_process_group_ranks(group)))


@case(init=False)
def joining_again_leaves_nothing(rank):
    counts = []
    for backend in "allsum", "cpu:allsum", "allsum", "allsum":
        join(rank, SIZE, backend)  # with the same keys in the same store
        dist.all_reduce(total := torch.ones(1), group=dist.new_group())
        equal(total, [SIZE])
        dist.destroy_process_group()
        counts.append(len(os.listdir("/proc/self/fd")))
    assert counts[-1] <= counts[0], counts


@case(ranks=1)
def one_rank(rank):
    dist.all_gather_into_tensor(got := torch.empty(2), torch.ones(2))
    equal(got, [1, 1])


@case()
def bad_arguments_do_no_harm(rank):
    one = torch.ones(1)
    with raises(ValueError, "the list has 2 tensors for 3 ranks"):
        dist.all_gather([one, one], one)
    with raises(ValueError, "2 elements", "3 are needed"):
        dist.all_gather_into_tensor(torch.ones(2), one, async_op=True)
    with raises(ValueError, "torch.int64 and torch.float32"):
        dist.all_gather_into_tensor(torch.arange(3), one)
    with raises(ValueError, "3 ranks cannot share 4 rows"):
        dist.all_to_all_single(torch.ones(4), torch.ones(4))
    with raises(ValueError, "[1, 1, 2] do not divide 3 rows"):
        dist.all_to_all_single(torch.ones(3), torch.ones(3), [1, 1, 2])
    with raises(ValueError, "and does not work on float32"):
        dist.all_reduce(one, ReduceOp.BAND)
    with raises(ValueError, "no rank 7"):
        dist.broadcast(one, 7)
    with raises(ValueError, "tag -1"):
        dist.isend(one, (rank + 1) % SIZE, tag=-1)
    with raises(ValueError, "meta"):
        dist.all_reduce(one.to("meta"))
    with raises(ValueError, "sparse"):
        dist.broadcast(one.to_sparse(), 0)
    with raises(ValueError, "FakeTensor"), torch._subclasses.FakeTensorMode():
        dist.all_reduce(torch.ones(1))
    dist.all_reduce(one)
    equal(one, [SIZE])


if __name__ == "__main__":
    runner.main()
