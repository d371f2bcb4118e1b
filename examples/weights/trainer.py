"""Fits a line, and broadcasts its weights as it goes. It knows nothing of allsum."""

import os

import torch
import torch.distributed as dist

UPDATES, STEPS = 5, 20

torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
dist.init_process_group("nccl")

x = torch.linspace(-1, 1, 1000, device="cuda")
weights = torch.zeros(2, device="cuda", requires_grad=True)

dist.broadcast(torch.tensor([UPDATES], device="cuda"), 0)
for _ in range(UPDATES):
    for _ in range(STEPS):
        loss = (weights[0] * x + weights[1] - (3 * x + 2)).square().mean()
        (gradient,) = torch.autograd.grad(loss, weights)
        weights.data -= 0.3 * gradient
    dist.broadcast(weights.data, 0)
torch.cuda.synchronize()
dist.destroy_process_group()
