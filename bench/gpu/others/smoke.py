"""The usual smoke test under torchrun: one sum, one broadcast, one barrier."""

import os

import torch
import torch.distributed as dist

os.environ["NCCL_HOSTID"] = "rank-" + os.environ["RANK"]  # the ranks share a GPU
dist.init_process_group("nccl", device_id=torch.device("cuda:0"))
rank, size = dist.get_rank(), dist.get_world_size()
data = torch.full((1 << 20,), rank + 1.0, device="cuda")
dist.all_reduce(data)
assert bool((data == size * (size + 1) / 2).all())
word = torch.tensor([42 - rank], device="cuda")
dist.broadcast(word, 0)
assert int(word) == 42
dist.barrier()
dist.destroy_process_group()
