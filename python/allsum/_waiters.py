"""Threads that finish the works which the program may never wait for itself.

A future's callback may start another call and wait for that one's future. So no task
waits for a thread: there are as many threads as there are tasks.
"""

from __future__ import annotations

import os
import queue
import threading
import time
import weakref
from collections.abc import Callable
from typing import Protocol

Task = Callable[[], None]

MAX_IDLE = 4

# Each thread has a queue of its own. Those of the idle threads are here.
idle: list[queue.SimpleQueue[Task]] = []
threads: list[threading.Thread] = []

os.register_at_fork(after_in_child=threads.clear)


def run(task: Task) -> None:
    try:
        tasks = idle.pop()
    except IndexError:
        tasks = queue.SimpleQueue()
        thread = threading.Thread(
            target=serve, args=[tasks], name="allsum", daemon=True
        )
        threads.append(thread)
        thread.start()
    tasks.put(task)


def serve(tasks: queue.SimpleQueue[Task]) -> None:
    while True:
        tasks.get()()
        if len(idle) >= MAX_IDLE:
            threads.remove(threading.current_thread())
            return
        idle.append(tasks)


class Work(Protocol):
    def has_finished(self) -> bool: ...
    def finish(self) -> None: ...


DELAY = 0.02  # seconds
lock = threading.Lock()  # guards the following
recent: list[weakref.ref[Work]] = []
is_sweeping = False


def finish_later(work: Work) -> None:
    """Gives the work to a thread, unless the program finishes it soon.

    To wake a thread for each would cost more than a short call does. On a host without
    a free core it costs milliseconds, since that thread needs the GIL.
    """
    global is_sweeping
    with lock:
        recent.append(weakref.ref(work))
        was_sweeping, is_sweeping = is_sweeping, True
    if not was_sweeping:
        run(sweep)


def sweep() -> None:
    global recent, is_sweeping
    older: list[weakref.ref[Work]] = []
    while True:
        for work in older:
            hand_over(work())
        with lock:
            older, recent = recent, []
            is_sweeping = bool(older)
        if not older:
            return
        time.sleep(DELAY)


def hand_over(work: Work | None) -> None:
    if work is not None and not work.has_finished():
        run(work.finish)


def await_idle() -> None:
    """Waits briefly for all threads. One that is inside PyTorch when Python ends can
    crash the process."""
    deadline = time.monotonic() + 1
    while len(idle) < len(threads) and time.monotonic() < deadline:
        time.sleep(0.001)
