from collections.abc import Sequence

from torch.distributed import DistBackendError


class CollectiveError(DistBackendError):
    """Says why a job has failed. Every rank gets the same cause.

    `culprits` has the global ranks that are at fault, and never those that only waited
    for them. It is empty if they cannot be told.

    All groups of the job raise this error from then on. To go on, call
    `destroy_process_group` and `init_process_group` again.
    """

    __module__ = "allsum"

    def __init__(self, message: str, culprits: Sequence[int] = ()) -> None:
        super().__init__(message)
        self.culprits: list[int] = list(culprits)
