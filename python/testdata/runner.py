"""Runs test cases, each on ranks that are forked so that PyTorch is imported once.

python FILE [REGEX]
"""

import multiprocessing
import os
import re
import signal
import sys
import tempfile
import time
import traceback
from contextlib import contextmanager
from datetime import timedelta

import allsum
import torch
import torch._dynamo  # noqa: F401  # or each rank would import it, which takes seconds
import torch.distributed as dist

cases = []
directory = None  # of the case that is running


def case(ranks=3, init=True, codes=None):
    """Marks a function of the rank. `codes` has, by rank, any exit code but 0."""

    def add(function):
        cases.append((function, ranks, init, codes or {}))
        return function

    return add


def join(rank, size, backend="allsum", name="store", seconds=120):
    store = dist.FileStore(os.path.join(directory, name))
    timeout = timedelta(seconds=seconds)
    dist.init_process_group(
        backend, store=store, rank=rank, world_size=size, timeout=timeout
    )


def announce(name):
    """Tells the other ranks that this one has come so far, without a call."""
    open(os.path.join(directory, name), "w").close()


def await_announcement(name):
    while not os.path.exists(os.path.join(directory, name)):
        time.sleep(0.01)


def equal(got, want):
    want = torch.as_tensor(want, dtype=got.dtype)
    assert got.shape == want.shape and torch.equal(got, want), f"{got}, want {want}"


@contextmanager
def raises(kind, *phrases):
    caught = []
    try:
        yield caught
    except kind as error:
        caught.append(error)
    assert caught, f"no {kind.__name__}"
    for phrase in phrases:
        assert phrase in str(caught[0]), f"no {phrase!r} in: {caught[0]}"


@contextmanager
def blames(culprits, *phrases):
    with raises(allsum.CollectiveError, *phrases) as caught:
        yield
    assert caught[0].culprits == culprits, f"{caught[0].culprits}: {caught[0]}"


def run_rank(function, rank, size, init):
    if init:
        join(rank, size)
    function(rank)
    if dist.is_initialized():
        dist.destroy_process_group()


def run_ranks(name, targets, seconds=180):
    """Runs each target in a process. Returns their exit codes, and all their output."""
    fork = multiprocessing.get_context("fork")
    with tempfile.TemporaryFile("a+", errors="replace") as log:

        def start(target):
            os.setpgid(0, 0)
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
            try:
                target()
            except Exception:
                traceback.print_exc()
                sys.exit(1)

        processes = [fork.Process(target=start, args=[t], name=name) for t in targets]
        for process in processes:
            process.start()
        deadline = time.monotonic() + seconds
        for process in processes:
            # It is not reaped before the kill, so its id is still ours.
            flags = os.WEXITED | os.WNOHANG | os.WNOWAIT
            while not os.waitid(os.P_PID, process.pid, flags):
                if time.monotonic() > deadline:
                    break
                time.sleep(0.005)
        for process in processes:
            os.killpg(process.pid, signal.SIGKILL)  # with any children
            process.join()
        log.seek(0)
        return [process.exitcode for process in processes], log.read()


def main():
    global directory
    torch.set_num_threads(1)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    pattern = sys.argv[1] if len(sys.argv) > 1 else ""
    chosen = [c for c in cases if re.search(pattern, c[0].__name__)]
    failed = 0
    for function, size, init, codes in chosen:
        began = time.monotonic()
        with tempfile.TemporaryDirectory() as directory:
            targets = [
                lambda f=function, r=rank, n=size, i=init: run_rank(f, r, n, i)
                for rank in range(size)
            ]
            got, output = run_ranks(function.__name__, targets)
        passed = got == [codes.get(rank, 0) for rank in range(size)]
        took = time.monotonic() - began
        print("ok  " if passed else "FAIL", function.__name__, f"{took:.1f} s")
        if not passed:
            failed += 1
            print(f"exit codes: {got}\n{output}")
        sys.stdout.flush()
    sys.exit(1 if failed or not chosen else 0)
