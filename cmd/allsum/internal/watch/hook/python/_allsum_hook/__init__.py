"""allsum's hook in a rank. It does nothing until the program imports torch.

No error of the hook may reach the program. It uses private parts of PyTorch, so it
does without any that is missing, and tells the launcher so.
"""

from __future__ import annotations

import _thread
import os
import sys

# These are taken now, before a library such as gevent can replace them.
start_thread = _thread.start_new_thread
read = os.read
write = os.write


class ImportWatcher:
    """A finder that finds nothing, and so only sees that torch is being imported."""

    def __init__(self, directory: str) -> None:
        self.directory = directory
        self.rank = int(os.environ["RANK"])  # the program may change it
        self.pid = os.getpid()
        self.steps = [self.connect, self.patch]

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if not self.steps or not name.startswith("torch."):
            return
        steps, self.steps = self.steps, []  # a step imports modules too
        try:
            if os.getpid() == self.pid:  # a forked child is no rank
                self.steps = steps[1:] if steps[0]() else steps
        except Exception:
            pass

    def connect(self) -> bool:
        from .connection import Connection

        self.connection = Connection(self.directory, self.rank)
        return True

    def patch(self) -> bool:
        if not hasattr(sys.modules.get("torch.distributed"), "init_process_group"):
            return False
        from . import calls

        calls.patch(self.connection)
        return True


def install(directory: str) -> None:
    if sys.platform == "linux":
        sys.meta_path.insert(0, ImportWatcher(directory))
