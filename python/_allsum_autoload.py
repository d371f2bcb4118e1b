"""Registers the backend "allsum" when PyTorch is imported.

PyTorch finds this through the wheel's entry points, and an exception here would break
`import torch`. So it is a module of its own, which a script that happens to be called
allsum.py cannot hide, and it loads nothing until a group is made.
"""

from __future__ import annotations

import os
import warnings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from torch._C._distributed_c10d import ProcessGroup, _DistributedBackendOptions

registered = False


class Unlisted(dict[str, object]):
    """PyTorch's table of plug-ins, with allsum left out of its list of keys.

    If that list has any, PyTorch before 2.14 gives a group of "cpu:gloo" no name, and
    warns about it.
    """

    def keys(self) -> list[str]:  # type: ignore[override]
        return [key for key in self if key != "ALLSUM"]


def register() -> None:
    """Never raises an exception, and can be repeated."""
    global registered
    if registered:
        return
    registered = True
    try:
        import torch
        import torch.distributed as dist

        if not dist.is_available():
            return
        dist.Backend.register_backend(
            "allsum", create_group, extended_api=True, devices=["cpu", "cuda"]
        )
        if torch.__version__.startswith(("2.10.", "2.11.", "2.12.", "2.13.")):
            dist.Backend._plugins = Unlisted(dist.Backend._plugins)  # type: ignore[assignment]
        if os.getenv("ALLSUM_REPLACE") or os.getenv("ALLSUM_SHARE_GPUS"):
            from allsum import _replace

            _replace.install()
    except Exception as error:
        warnings.warn(f"allsum cannot be set up: {error}", stacklevel=1)


def create_group(
    options: _DistributedBackendOptions, nccl_options: object
) -> ProcessGroup:
    import torch

    if torch.__version__ < "2.10.0.dev0":
        raise RuntimeError(f"allsum needs PyTorch 2.10 or later: {torch.__version__}")
    import allsum._patches  # noqa: F401
    from allsum._group import Group

    return Group(options, nccl_options)
