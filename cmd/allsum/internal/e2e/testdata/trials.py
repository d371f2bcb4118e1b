"""One of two nodes that try Gloo or torchrun many times, with one import of PyTorch.

Arguments: a directory, the node's rank, and the master's address. Trial N begins when
the file N appears there, with NAME=value words, and ends the trial before it.
"""

import datetime
import itertools
import os
import signal
import sys
import time

import torch
import torch.distributed as dist
from torch.distributed import run
from torch.distributed.elastic.rendezvous import dynamic_rendezvous

directory, rank, master = sys.argv[1], int(sys.argv[2]), sys.argv[3]


def gloo(port):
    dist.init_process_group("gloo", f"tcp://{master}:{port}", rank=rank, world_size=2)
    x = torch.ones(1)
    dist.all_reduce(x)
    assert x.item() == 2


class Behind(datetime.datetime):
    """A clock that is ten minutes behind."""

    @classmethod
    def now(cls, tz=None):
        return datetime.datetime.now(tz) - datetime.timedelta(minutes=10)


def torchrun(flags):
    if rank == 1 and "BEHIND" in os.environ:
        dynamic_rendezvous.datetime = Behind
    flags = flags.replace("RANK", str(rank)).split(",")
    run.main(["--nnodes=2", *flags, "--no-python", "sh", "-c", "test $WORLD_SIZE = 2"])


child = None
for n in itertools.count():
    while not os.path.exists(f"{directory}/{n}"):
        time.sleep(0.02)
    if child:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
    child = os.fork()
    if child == 0:
        with open(f"{directory}/{n}") as file:
            os.environ.update(word.split("=", 1) for word in file.read().split())
        try:
            if "TORCHRUN" in os.environ:
                torchrun(os.environ["TORCHRUN"])
            else:
                gloo(29510 + n)
            print(f"trial {n} passed", flush=True)
        except Exception as error:
            print(f"trial {n} failed: {error!r}", flush=True)
        time.sleep(600)  # the other node may still need this one's sockets
        os._exit(0)
