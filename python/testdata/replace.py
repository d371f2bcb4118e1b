"""With ALLSUM_REPLACE=gloo, a script that asks for Gloo gets allsum."""

import os
import warnings
from datetime import timedelta

import runner
import torch
import torch.distributed as dist
from runner import announce, await_announcement, blames, case, equal, join, raises


@case(init=False)
def however_it_asks(rank):
    for backend in "gloo", None, "cpu:gloo", dist.Backend.GLOO:
        join(rank, 3, backend)
        for group in dist.group.WORLD, dist.new_group(), dist.new_group(backend="gloo"):
            assert group.name() == "allsum" and "gloo" in dist.get_backend_config(group)
            dist.all_reduce(total := torch.ones(1), group=group)
            equal(total, [3])
        assert backend is None or dist.get_backend() == backend
        dist.destroy_process_group()


@case(init=False)
def monitored_barrier(rank):
    join(rank, 3, "gloo")
    dist.monitored_barrier()
    if rank == 2:
        await_announcement("failed")
    with blames([2], "timed out"):
        dist.monitored_barrier(timeout=timedelta(seconds=1))
    announce("failed")


@case(init=False)
def an_interface_is_only_a_preference(rank):
    os.environ["GLOO_SOCKET_IFNAME"] = "absent0"
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        join(rank, 3, "gloo")
    assert any("absent0" in str(warning.message) for warning in caught)
    dist.barrier()


@case(ranks=1, init=False)
def a_bad_value_is_quoted(rank):
    os.environ["ALLSUM_REPLACE"] = "mpi"
    with raises(ValueError, "ALLSUM_REPLACE='mpi'"):
        join(rank, 1, "gloo")


runner.main()
