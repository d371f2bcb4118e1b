"""Issues a group's batches to Go, and keeps those that have not finished."""

from __future__ import annotations

import struct
from datetime import timedelta

import torch
from torch.autograd import profiler

from allsum import _library, _site, _waiters
from allsum._batch import Batch
from allsum._error import CollectiveError
from allsum._job import Job
from allsum._library import NO_TIME
from allsum._methods import Options
from allsum._work import Done, Pending, Result

# The words that issue takes in Go, before the calls.
HEADER = struct.Struct("3q")
DONE = Done([])


class Queue:
    def __init__(self, job: Job, handle: int, timeout: timedelta) -> None:
        self.job = job
        self.handle = handle
        self.set_timeout(timeout)
        self.started: dict[int, Pending] = {}  # collectives, in order
        self.posted: dict[int, Pending] = {}  # sends and receives
        self.without_work: set[Batch] = set()
        self.sweep_at = 0
        job.groups[handle] = self.can_close

    def set_timeout(self, timeout: timedelta) -> None:
        self.timeout = timeout
        self.timeout_ns = _library.nanoseconds(timeout) or -1

    def finish_started(self) -> None:
        for work in list(self.started.values()):
            work.finish()

    def do(self, batch: Batch, timeout: timedelta, site: int) -> None:
        """Runs collectives, and returns when they and all before them have finished."""
        if self.started:
            self.finish_started()
        self.issue("do", batch, timeout, site)
        batch.finish()

    def run(self, batch: Batch, result: Result, options: Options, site: int) -> Done:
        """Runs collectives, or starts them if the options ask for that."""
        if not options.asyncOp:
            self.do(batch, options.timeout, site)
            return DONE
        work = self.begin("start", batch, result, options.timeout, site)
        if batch.results:  # the tensors must be filled even if nobody waits
            _waiters.finish_later(work)
        return work

    def post(self, batch: Batch, result: Result) -> Pending:
        return self.begin("post", batch, result, NO_TIME, _site.find())

    def begin(
        self, function: str, batch: Batch, result: Result, timeout: timedelta, site: int
    ) -> Pending:
        unfinished = self.started if function == "start" else self.posted
        if len(unfinished) > self.sweep_at:
            self.sweep()
        # A signal handler may raise an exception once Go has the buffers, and before a
        # work has them. So after any exception, they stay here.
        self.without_work.add(batch)
        try:
            handle = self.issue(function, batch, timeout, site)
            work = Pending(self.job, handle, site, batch, result, unfinished)
        except (ValueError, CollectiveError):
            raise
        except BaseException as error:
            self.job.abort(type(error).__name__)
            raise
        self.without_work.remove(batch)
        return work

    def issue(self, function: str, batch: Batch, timeout: timedelta, site: int) -> int:
        timeout_ns = self.timeout_ns
        if timeout > NO_TIME:
            timeout_ns = _library.nanoseconds(timeout)
        if batch.on_gpu:  # the buffers are filled on this stream
            torch.cuda.current_stream().synchronize()
        request = HEADER.pack(timeout_ns, site, batch.on_gpu) + batch.calls
        try:
            if profiler._is_profiler_enabled:
                return _library.profiled(batch.kind, function, self.handle, request)
            return _library.call(function, self.handle, request)
        except CollectiveError as error:
            raise self.job.to_raise(error, site) from None

    def unfinished(self) -> list[Pending]:
        return [*self.started.values(), *self.posted.values()]

    def sweep(self) -> None:
        """Lets go of the works that have ended, and that nobody has waited for."""
        for work in self.unfinished():
            if not work.futures:  # whose callbacks must not run inside another call
                work.poll()
        self.sweep_at = 2 * max(len(self.started), len(self.posted))

    def can_close(self) -> bool:
        """Returns whether every receive has its message."""
        return all(work.poll() for work in self.unfinished() if work.receives)
