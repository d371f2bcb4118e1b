"""A PyTorch rank that makes and checks the calls of everyCall in torch_test.go."""

import torch
import torch.distributed as dist

torch.cuda.set_device(0)
dist.init_process_group("nccl")
rank, size = dist.get_rank(), dist.get_world_size()


def of(r: int, n: int) -> torch.Tensor:
    """Returns the first n elements of a rank's data."""
    return (torch.arange(n, device="cuda") % 251 + 1000 * r).float()


def expect(got: torch.Tensor, want: torch.Tensor) -> None:
    assert torch.equal(got, want), f"rank {rank} has {got}, not {want}"


for n in (3, 300_000):
    own = slice(rank * n, (rank + 1) * n)
    total = torch.stack([of(r, n * size) for r in range(size)]).sum(0)
    everyone = torch.cat([of(r, n) for r in range(size)])
    part, whole = torch.empty(n, device="cuda"), torch.empty(n * size, device="cuda")

    dist.all_reduce(data := of(rank, n))
    expect(data, total[:n])
    dist.all_reduce(data := of(rank, n).long(), dist.ReduceOp.MAX)
    expect(data, of(size - 1, n).long())
    dist.all_gather_into_tensor(whole, of(rank, n))
    expect(whole, everyone)
    dist.reduce_scatter_tensor(part, of(rank, n * size))
    expect(part, total[own])
    dist.all_to_all_single(whole, of(rank, n * size))
    expect(whole, torch.cat([of(r, n * size)[own] for r in range(size)]))
    dist.barrier()
    for root in range(size):
        dist.broadcast(data := of(rank, n), root)
        expect(data, of(root, n))
        dist.reduce(data := of(rank, n), root)
        dist.gather(
            of(rank, n), list(whole.zero_().chunk(size)) if rank == root else None, root
        )
        if rank == root:
            expect(data, total[:n])
            expect(whole, everyone)
        dist.scatter(
            part, list(of(rank, n * size).chunk(size)) if rank == root else None, root
        )
        expect(part, of(root, n * size)[own])

votes = torch.tensor([True, rank == 0, False], device="cuda")
dist.all_reduce(data := votes.clone(), dist.ReduceOp.MIN)
assert data.tolist() == [True, False, False], data
dist.all_reduce(data := votes.clone(), dist.ReduceOp.MAX)
assert data.tolist() == [True, True, False], data
dist.all_reduce(data := torch.tensor([rank + 1j], device="cuda"))
assert data.item() == sum(r + 1j for r in range(size)), data
dist.broadcast(data := torch.tensor([rank + 2j], device="cuda").cdouble(), 1)
assert data.item() == 1 + 2j, data
dist.destroy_process_group()
