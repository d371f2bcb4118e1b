"""The hook's connection to the launcher's agent on this host.

The hook never waits for the agent. It writes to three files in memory, which the agent
can still read when the rank is stopped, holds the GIL or has died:

- notes: a ring with a line for each call that Python code makes;
- events: lines of JSON, for each group, the final exception and the last record;
- stacks: what faulthandler writes.
"""

from __future__ import annotations

import atexit
import ctypes
import faulthandler
import fcntl
import itertools
import json
import mmap
import os
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress

from . import read, start_thread, write

# These are also in notes.go and process.go.
NOTE_BYTES = 256
NOTE_SLOTS = 16384
STACK_SIGNAL = 61  # a real-time signal that nothing else is known to use


def memory_file() -> int:
    close_on_exec = 1
    # conda's Python has no os.memfd_create.
    return int(ctypes.CDLL(None).memfd_create(b"allsum", close_on_exec))


class Agent:
    def __init__(self, directory: str, rank: int) -> None:
        self.directory = directory
        self.active = True  # false in a forked child
        self.counters: Callable[[], object] = (
            int  # its result changes as the rank makes progress
        )
        self.at_exit: Callable[[], object] = int
        self.exception_sent = False

        self.notes_file = memory_file()
        self.events_file = memory_file()
        self.stacks_file = memory_file()
        for file in self.events_file, self.stacks_file:
            fcntl.fcntl(file, fcntl.F_SETFL, os.O_APPEND)
        os.ftruncate(self.notes_file, (1 + NOTE_SLOTS) * NOTE_BYTES)
        self.notes = mmap.mmap(self.notes_file, 0)
        self.note_numbers = itertools.count(1)

        self.directory_file = os.open(directory, os.O_PATH)
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(1)
            connection.connect(self.socket_path("agent"))
            files = [self.notes_file, self.events_file, self.stacks_file]
            socket.send_fds(connection, [b"%d\n" % rank], files)
            self.connection = connection.detach()
        os.set_blocking(self.connection, True)

        self.dumps_on_signal = self.dump_on_signal()
        if not faulthandler.is_enabled():
            faulthandler.enable(self.stacks_file)
        os.register_at_fork(after_in_child=self.leave_in_child)
        atexit.register(self.finish)
        start_thread(self.serve, ())

    def socket_path(self, name: str) -> str:
        """Names a socket in the directory, whose own path may be too long for that."""
        return f"/proc/self/fd/{self.directory_file}/{name}"

    def dump_on_signal(self) -> bool:
        """Lets the agent get the stacks while some thread holds the GIL."""
        in_main_thread = threading.current_thread() is threading.main_thread()
        if not in_main_thread or signal.getsignal(STACK_SIGNAL) != signal.SIG_DFL:
            return False
        # When faulthandler ends, it restores this. The default would kill the rank.
        signal.signal(STACK_SIGNAL, signal.SIG_IGN)
        faulthandler.register(STACK_SIGNAL, self.stacks_file)
        return True

    def note(self, text: str) -> None:
        """Writes a line into the ring, whose first slot has the last line's number."""
        number = next(self.note_numbers)
        line = f"{number}\t{text}".encode(errors="replace")
        start = (1 + number % NOTE_SLOTS) * NOTE_BYTES
        self.notes[start : start + NOTE_BYTES] = line[:NOTE_BYTES].ljust(NOTE_BYTES)
        self.notes[:8] = number.to_bytes(8, "little")

    def event(self, **fields: object) -> None:
        self.raw_event(json.dumps(fields).encode())

    def raw_event(self, line: bytes) -> None:
        if self.active:
            write(self.events_file, line + b"\n")

    def serve(self) -> None:
        """Answers each request with a number that changes as the rank progresses."""
        with suppress(Exception):
            signal.pthread_sigmask(
                signal.SIG_SETMASK, signal.valid_signals() - {STACK_SIGNAL}
            )
            if self.dumps_on_signal:
                self.event(thread=threading.get_native_id())
            while request := read(self.connection, 1):
                if request == b"s":
                    faulthandler.dump_traceback(self.stacks_file)
                if not threading.main_thread().is_alive():
                    self.send_exception()
                write(
                    self.connection, b"%d\n" % hash((self.counters(), self.notes[:8]))
                )

    def send_exception(self) -> None:
        """Sends the exception that has ended the program, if there is one."""
        error = getattr(sys, "last_value", None)
        if isinstance(error, BaseException) and not self.exception_sent:
            self.exception_sent = True
            lines = traceback.format_exception(type(error), error, error.__traceback__)
            self.event(traceback="".join(lines)[-65536:])

    def finish(self) -> None:
        if self.active:
            with suppress(Exception):
                self.send_exception()
            with suppress(Exception):
                self.at_exit()

    def leave_in_child(self) -> None:
        if not self.active:
            return
        self.active = False
        with suppress(OSError):
            os.close(self.connection)
            with open(
                os.devnull, "wb"
            ) as nowhere:  # a crash of the child is not the rank's
                os.dup2(nowhere.fileno(), self.stacks_file, inheritable=False)
