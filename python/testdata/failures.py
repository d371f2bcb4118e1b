"""A failure gives every rank an error that names the ranks at fault."""

import gc
import importlib
import os
import pickle
import signal
import sys
import threading
import time
import traceback
import weakref
from contextlib import suppress
from datetime import timedelta

import allsum
import runner
import torch
import torch.distributed as dist
from runner import announce, await_announcement, blames, case, equal, join, raises
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

KILLED = -signal.SIGKILL
SHORT = timedelta(seconds=1)


def next_line():
    return f"failures.py:{sys._getframe(1).f_lineno + 1}"


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def come_late():
    """A barrier that others have given up can succeed, until their verdict comes."""
    dist.barrier()
    dist.barrier()


def await_verdict():
    """Stays out of all calls, until rank 0 has had its error."""
    await_announcement("failed")
    with raises(allsum.CollectiveError):
        dist.barrier()


@case()
def another_type(rank):
    tensor = torch.ones(4, dtype=torch.int32 if rank == 2 else torch.float32)
    with blames([2], "4 x int32", "4 x float32", next_line()):
        dist.all_reduce(tensor)
    with raises(dist.DistBackendError) as caught:  # so does every later call
        dist.barrier()
    assert pickle.loads(pickle.dumps(caught[0])).culprits == [2]


@case(ranks=4)
def a_subgroup_names_global_ranks(rank):
    group = dist.new_group([1, 2, 3])
    if rank == 0:
        return await_verdict()
    line = next_line()
    work = dist.all_reduce(torch.ones(rank // 3 + 1), group=group, async_op=True)
    with blames([3], "rank 3 on", line):
        work.wait()
    assert work.is_completed() and not work.is_success()
    announce("failed")


@case(ranks=4, init=False)
def so_does_one_beside_another_backend(rank):
    join(rank, 4, "gloo")
    group = dist.new_group([1, 2, 3], backend="allsum")
    if rank > 0:
        with blames([3], "rank 3 is at fault", "[1 2 3] count from 0"):
            dist.all_reduce(torch.ones(rank // 3 + 1), group=group)


@case(codes={2: KILLED})
def a_future_fails(rank):
    if rank == 2:
        await_announcement("0"), await_announcement("1"), die()
    future = dist.all_reduce(torch.ones(1), async_op=True).get_future()
    announce(str(rank))
    with raises(RuntimeError, "rank 2 on"):
        torch.futures.wait_all([future])
    with raises(RuntimeError, "CollectiveError", "rank 2 on"):
        future.wait()


@case(codes={2: KILLED})
def a_rank_is_killed_under_ddp(rank):
    model = DistributedDataParallel(torch.nn.Linear(4, 4))
    for _ in range(3):
        model(torch.ones(4)).sum().backward()
    loss = model(torch.ones(4)).sum()
    if rank == 2:
        await_announcement("0"), await_announcement("1"), die()
    announce(str(rank))
    with blames([2], next_line()):
        loss.backward()


@case(init=False)
def each_kind_of_timeout(rank):
    def of_a_group():
        dist.all_reduce(torch.ones(1), group=group)

    def of_a_call():
        dist.group.WORLD.allreduce(torch.ones(1), timeout=SHORT).wait()

    def of_a_wait():
        dist.all_reduce(torch.ones(1), async_op=True).wait(SHORT)

    def of_a_receive():
        dist.irecv(torch.ones(1), 1).wait(SHORT)

    def of_a_barrier():
        dist.monitored_barrier(timeout=SHORT)

    for call in of_a_barrier, of_a_group, of_a_call, of_a_wait, of_a_receive:
        join(rank, 3)
        group = dist.new_group()
        dist.distributed_c10d._set_pg_timeout(SHORT, group)
        if rank == 1:
            await_announcement(call.__name__)
            call = come_late
        with blames([1], "timed out"):
            call()
        announce(call.__name__)
        dist.destroy_process_group()


@case(init=False)
def a_rank_does_not_join(rank):
    if rank != 1:
        with blames([1], "rank 1"):
            join(rank, 3, seconds=5)


def press_control_c():
    """Sends the signal once the main thread has stayed a while in one allsum call."""

    def calls_of_allsum():
        stack = traceback.walk_stack(
            sys._current_frames()[threading.main_thread().ident]
        )
        return {f for f, _ in stack if f.f_globals["__name__"].startswith("allsum")}

    def press():
        earlier = set()
        while not earlier & (now := calls_of_allsum()):
            earlier = now
            time.sleep(0.25)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=press, daemon=True).start()


@case(ranks=2, init=False)
def control_c_ends_any_wait(rank):
    def backward():
        model(torch.ones(1)).backward()

    def destroy():
        dist.broadcast(torch.ones(1), 0)
        dist.destroy_process_group()

    for number, wait in enumerate(
        [
            lambda: dist.all_reduce(torch.ones(1)),
            lambda: dist.all_reduce(torch.ones(1), async_op=True).wait(),
            lambda: dist.recv(torch.ones(1), 1),
            dist.new_group,
            backward,
            destroy,
        ]
    ):
        join(rank, 2)
        model = DistributedDataParallel(torch.nn.Linear(1, 1))
        if rank == 0:
            with raises(KeyboardInterrupt):
                press_control_c()
                wait()
            announce(str(number))
        else:
            await_announcement(str(number))
            with blames([0], "Ctrl-C"):
                dist.barrier()
        dist.destroy_process_group()


@case(ranks=1, init=False)
def control_c_ends_a_join(rank):
    importlib.import_module("allsum._group")  # or the signal could come during that

    with raises(KeyboardInterrupt):
        press_control_c()
        join(0, 2)


@case(ranks=2)
def a_handler_that_raises_nothing_ends_nothing(rank):
    def handler(*_):
        with raises(ValueError, "signal handler"):
            dist.barrier()
        announce("handled")

    if rank == 0:
        signal.signal(signal.SIGINT, handler)
        press_control_c()
    else:
        await_announcement("handled")
    dist.all_reduce(total := torch.ones(1))
    equal(total, [2])


@case(ranks=2)
def an_interrupt_just_after_a_call_was_issued(rank):
    def interrupted(function, *args):
        result = call(function, *args)
        if function == "post":
            raise KeyboardInterrupt
        return result

    if rank == 1:
        with blames([0], "KeyboardInterrupt"):
            dist.barrier()
        return
    library = sys.modules["allsum._library"]
    call, library.call = library.call, interrupted
    tensor = torch.ones(1)
    alive = weakref.ref(tensor)
    with suppress(KeyboardInterrupt):
        dist.irecv(tensor, 1)
    del tensor
    gc.collect()
    assert alive() is not None


@case(ranks=2, codes={1: 3})
def a_handler_destroys_the_group(rank):
    if rank == 0:
        await_announcement("destroyed")
        with blames([1], "signal handler"):
            come_late()
        return

    def handler(*_):
        dist.destroy_process_group()
        announce("destroyed")
        sys.exit(3)

    signal.signal(signal.SIGINT, handler)
    press_control_c()
    dist.barrier()


@case(ranks=2)
def a_blocked_call_releases_the_gil(rank):
    if rank == 0:
        threading.Timer(0.3, announce, ["ran"]).start()
    else:
        await_announcement("ran")
    dist.barrier()


@case(ranks=2)
def data_loaders_fork_freely(rank):
    for _ in range(3):
        loader = DataLoader(range(20), num_workers=2, multiprocessing_context="fork")
        for batch in loader:
            dist.all_reduce(total := batch.clone())
            equal(total, 2 * batch)


@case(init=False, codes={2: KILLED})
def a_child_hides_no_death(rank):
    os.environ["ALLSUM_SILENCE"] = "-1"  # so that only the sockets can show it
    os.environ["ALLSUM_TRANSPORT"] = "tcp"
    join(rank, 3)
    dist.barrier()
    if rank == 2:
        if os.fork() == 0:
            time.sleep(1000)
        await_announcement("0"), await_announcement("1"), die()
    announce(str(rank))
    with blames([2], "peer lost"):
        dist.barrier()


@case(ranks=2)
def a_forked_child_gets_an_error(rank):
    dist.all_reduce(torch.ones(1), async_op=True).get_future().wait()
    if os.fork() == 0:
        status = 1
        try:
            with raises(RuntimeError, "forked", "spawn"):
                dist.barrier()
            dist.destroy_process_group()
            with raises(RuntimeError, "forked", "spawn"):
                join(0, 1, name="child")
            status = 0
        finally:
            os._exit(status)
    assert os.wait()[1] == 0
    dist.barrier()


@case()
def a_rank_may_exit_after_its_last_call(rank):
    pair = dist.new_group([1, 2])
    tensor = torch.tensor([rank + 7])
    if rank == 0:
        dist.broadcast(tensor, 0)
        announce("exiting")
        os._exit(0)
    await_announcement("exiting")
    time.sleep(0.3)
    dist.broadcast(tensor, 0)
    dist.all_reduce(tensor, group=pair)
    equal(tensor, [14])


@case(ranks=2)
def a_receive_without_a_message_holds_up_nothing(rank):
    dist.irecv(torch.ones(1), 1 - rank, tag=9)
    dist.destroy_process_group()
    join(rank, 2)
    dist.barrier()


@case(ranks=2)
def destroying_reports_a_mismatch_that_no_call_has(rank):
    with blames([], "the root differs"):
        dist.broadcast(torch.ones(1), rank)
        dist.destroy_process_group()


@case(ranks=2)
def aborting_a_group(rank):
    if rank == 1:
        dist.distributed_c10d._abort_process_group()
    else:
        with blames([1], "aborted"):
            dist.barrier()


@case(ranks=1, init=False)
def a_bad_variable_is_quoted(rank):
    os.environ["ALLSUM_TRANSPORT"] = "pigeon"
    with raises(ValueError, 'ALLSUM_TRANSPORT="pigeon"'):
        join(0, 1)


@case(ranks=1, init=False)
def a_store_that_fails(rank):
    class Broken(dist.Store):
        def set(self, key, value):
            raise OSError("the disk is full")

        append = set

    store = Broken()
    with raises(allsum.CollectiveError, "the disk is full"):
        dist.init_process_group("allsum", store=store, rank=0, world_size=2)


if __name__ == "__main__":
    runner.main()
