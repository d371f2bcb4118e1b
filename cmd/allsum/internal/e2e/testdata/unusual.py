"""Does what a hook in the process could disturb, and prints what it sees."""

import faulthandler
import multiprocessing
import os
import subprocess
import sys
import threading
import time
import traceback
import warnings

import torch
import torch.distributed as dist


def child():
    print("child", os.environ.get("PYTHONPATH"), flush=True)


def fork(end):
    if (pid := os.fork()) == 0:
        end()
    print("forked child", os.waitpid(pid, 0)[1], flush=True)


class Group(dist.ProcessGroup):
    """It overrides no collective."""


def step(x):
    dist.all_reduce(x)
    dist.all_reduce(x * 2, async_op=True).wait()
    return x + 1


def main():
    fork(lambda: os._exit(2))
    warnings.simplefilter(
        "ignore", DeprecationWarning
    )  # about fork with Gloo's threads
    compiled = torch.compile(step, backend="eager")
    for _ in range(2):
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        print(
            compiled(torch.ones(2)),
            sorted(t.name for t in threading.enumerate()),
            flush=True,
        )
        time.sleep(1.5)  # long enough to be asked for the stacks
        dist.destroy_process_group()
    fork(lambda: sys.exit(4))
    dist.init_process_group("gloo")
    for group in dist.group.WORLD, Group(0, 1):
        try:
            dist.broadcast(torch.ones(1), group=group, group_src=5)
        except (RuntimeError, ValueError) as error:
            print([frame.name for frame in traceback.extract_tb(error.__traceback__)])
    print(torch._dynamo.utils.counters["frames"], flush=True)

    for method in "fork", "spawn":
        process = multiprocessing.get_context(method).Process(target=child)
        process.start()
        process.join()
    print(list(torch.utils.data.DataLoader(range(2), num_workers=2)), flush=True)
    subprocess.run(
        [
            "sh",
            "-c",
            "env | grep PYTHONPATH; ls /proc/self/fd; grep SigBlk /proc/self/status",
        ]
    )
    fork(lambda: os._exit(3))

    faulthandler.enable(sys.stderr)
    dist.destroy_process_group()
    print("done")


if __name__ == "__main__":
    main()
