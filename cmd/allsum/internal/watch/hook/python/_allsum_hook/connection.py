"""The hook's connection to the launcher's agent on this host.

The hook writes to three files in memory, and so does not wait for the agent. The agent
can read them also when the rank is stopped, holds the GIL or has died:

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
import resource
import signal
import socket
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress

from . import read, start_thread, write

# These are also in notes.go and process.go.
NOTE_BYTES = 256
NOTE_SLOTS = 16384
STACK_SIGNAL = 61  # a real-time signal that nothing else is known to use


def moved_up(file: int) -> int:
    """Gives a descriptor a high number.

    A program may close all descriptors that it does not know. Its next files then get
    the lowest numbers, and the hook must not write to those.
    """
    lowest = min(resource.getrlimit(resource.RLIMIT_NOFILE)[0], 1024) - 64
    moved = fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, lowest)
    os.close(file)
    return moved


def memory_file() -> int:
    # conda's Python has no os.memfd_create.
    return moved_up(ctypes.CDLL(None).memfd_create(b"allsum", 0))


def before_fork() -> None:
    """Keeps Python from warning about threads, if the only other one is the hook's."""
    with suppress(OSError):
        if len(os.listdir("/proc/self/task")) == 2:
            warnings.filterwarnings("ignore", "This process .* is multi-threaded")


def has_handler(number: int) -> bool:
    """Reports whether a signal has a handler, even one that is not Python's."""
    with open("/proc/self/status") as status:
        masks = [line.split()[1] for line in status if line.startswith("SigCgt:")]
    return any(int(mask, 16) >> (number - 1) & 1 for mask in masks)


def nothing() -> None:
    pass


class Connection:
    def __init__(self, directory: str, rank: int) -> None:
        self.directory = directory
        self.active = True  # false in a forked child
        # Its result changes as the rank makes progress.
        self.counters: Callable[[], object] = nothing
        self.at_exit: Callable[[], None] = nothing
        self.exception_sent = False
        self.handling = ""

        self.notes_file = memory_file()
        self.events_file = memory_file()
        self.stacks_file = memory_file()
        for file in self.events_file, self.stacks_file:
            fcntl.fcntl(file, fcntl.F_SETFL, os.O_APPEND)
        os.ftruncate(self.notes_file, (1 + NOTE_SLOTS) * NOTE_BYTES)
        self.notes = mmap.mmap(self.notes_file, 0)
        self.note_numbers = itertools.count(1)

        self.directory_file = moved_up(os.open(directory, os.O_PATH))
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(1)
            connection.connect(self.socket_path("agent"))
            files = [self.notes_file, self.events_file, self.stacks_file]
            socket.send_fds(connection, [b"%d\n" % rank], files)
            self.socket_file = moved_up(connection.detach())
        os.set_blocking(self.socket_file, True)

        self.dumps_on_signal = self.dump_on_signal()
        if not has_handler(signal.SIGSEGV):  # such as faulthandler's, or a JVM's
            faulthandler.enable(self.stacks_file)
        os.register_at_fork(before=before_fork, after_in_child=self.leave_in_child)
        atexit.register(self.finish)
        start_thread(self.serve, ())

    def socket_path(self, name: str) -> str:
        """Names a socket in the directory, whose own path may be too long for that."""
        return f"/proc/self/fd/{self.directory_file}/{name}"

    def dump_on_signal(self) -> bool:
        """Lets the agent get the stacks while some thread holds the GIL."""
        in_main_thread = threading.current_thread() is threading.main_thread()
        if not in_main_thread or has_handler(STACK_SIGNAL):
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
            while request := read(self.socket_file, 1):
                write(self.socket_file, b"%d\n" % self.answer(request))

    def answer(self, request: bytes) -> int:
        counters = None
        with suppress(Exception):  # the next request may fare better
            if request == b"s":
                faulthandler.dump_traceback(self.stacks_file)
                self.send_handling()
            if not threading.main_thread().is_alive():
                self.send_exception()
            counters = self.counters()
        return hash((counters, self.notes[:8]))

    def send_handling(self) -> None:
        """Sends the exception that the main thread is handling, if it has changed."""
        if sys.hexversion < 0x030C0000:  # there, asking for it can deadlock
            return
        error = sys._current_exceptions().get(threading.main_thread().ident or 0)
        text = ""
        if isinstance(error, Exception):
            text = f"{type(error).__name__}: {error}".splitlines()[0][:200]
        if text != self.handling:
            self.handling = text
            self.event(handling=text)

    def send_exception(self) -> None:
        """Sends the exception that has ended the program, if there is one."""
        error = getattr(sys, "last_value", None)
        if isinstance(error, BaseException) and not self.exception_sent:
            self.exception_sent = True
            lines = traceback.format_exception(type(error), error, error.__traceback__)
            self.event(traceback="".join(lines)[-65536:], at=time.time_ns())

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
            os.close(self.socket_file)
            # A crash of the child is not the rank's.
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self.stacks_file, inheritable=False)
