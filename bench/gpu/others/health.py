"""What --gpu-health is held against: cuBLAS's sustained rate, and PyTorch's copies."""

import statistics
from collections.abc import Callable

import torch


def seconds(work: Callable[[], object], repeats: int) -> float:
    """Return the GPU's time for one call."""
    began, ended = (torch.Event("cuda", enable_timing=True) for _ in range(2))
    began.record()
    for _ in range(repeats):
        work()
    ended.record()
    ended.synchronize()
    return began.elapsed_time(ended) / 1e3 / repeats


def copy_rate(dst: torch.Tensor, src: torch.Tensor) -> float:
    """Return the best rate, in GB/s."""
    times = [seconds(lambda: dst.copy_(src, non_blocking=True), 1) for _ in range(8)]
    return src.nbytes / min(times) / 1e9


n = 8192
a, b, c = (torch.randn(n, n, device="cuda", dtype=torch.bfloat16) for _ in range(3))
times: list[float] = []
while 20 * sum(times) < 10:
    times.append(seconds(lambda: torch.mm(a, b, out=c), 20))
tflops = 2 * n**3 / statistics.median(times[len(times) // 2 :]) / 1e12

memory = torch.randint(256, (2, 1 << 31), device="cuda", dtype=torch.uint8)
pinned = torch.empty(1 << 27, dtype=torch.uint8, pin_memory=True)
part = memory[0, : 1 << 27]
print(f"PyTorch: {tflops:.0f} TFLOP/s")
print(f"  {2 * copy_rate(memory[0], memory[1]):.0f} GB/s in memory")
print(f"  {copy_rate(part, pinned):.1f} GB/s from the host")
print(f"  {copy_rate(pinned, part):.1f} GB/s to the host")
