"""Data-parallel training that saves checkpoints, and knows nothing of its launcher.

resume.py DIR waits in the middle until DIR/go exists. DIR/hang makes rank 1 hang.
"""

import hashlib
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

folder = Path(sys.argv[1])
dist.init_process_group("gloo")
rank, size = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
model = DistributedDataParallel(torch.nn.Linear(8, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
first = 0
if (folder / "saved").exists():
    weights, state, first = torch.load(folder / "saved")
    model.load_state_dict(weights)
    optimizer.load_state_dict(state)

for step in range(first, 20):
    if step == 12:
        print(f"step 12 on {size} ranks, from step {first}")
        go = torch.zeros(1)
        while not go:
            time.sleep(0.05)
            if rank == 1 and (folder / "hang").exists():
                (folder / "hang").unlink()
                time.sleep(600)
            go.fill_((folder / "go").exists())
            dist.all_reduce(go)
    torch.manual_seed(100 * step + rank)
    optimizer.zero_grad()
    model(torch.randn(4, 8)).square().mean().backward()
    optimizer.step()
    if step % 5 == 4 and rank == 0:
        checkpoint = model.state_dict(), optimizer.state_dict(), step + 1
        torch.save(checkpoint, folder / "new")
        (folder / "new").rename(folder / "saved")

if rank == 0:
    values = torch.cat([p.flatten() for p in model.parameters()]).tolist()
    print("weights", hashlib.sha256(repr(values).encode()).hexdigest())
dist.destroy_process_group()
