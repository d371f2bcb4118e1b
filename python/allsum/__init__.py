"""allsum as a backend of torch.distributed.

    dist.init_process_group("allsum")

That needs no import of this package, which only has the error that its calls raise.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from allsum._error import CollectiveError

__all__ = ["CollectiveError"]


def __getattr__(name: str) -> object:
    """Imports PyTorch only when it is needed."""
    if name == "__version__":
        from importlib.metadata import version

        return version("allsum")
    if name != "CollectiveError":
        raise AttributeError(f"module 'allsum' has no attribute {name!r}")
    from allsum._error import CollectiveError

    return CollectiveError
