"""The objects by which PyTorch waits for a call."""

from __future__ import annotations

import struct
import threading
from datetime import timedelta

import torch
import torch.distributed as dist
from torch.autograd import profiler
from torch.futures import Future

from allsum import _library, _waiters
from allsum._batch import Batch
from allsum._error import CollectiveError
from allsum._job import Job
from allsum._library import NO_TIME

WORD = struct.Struct("q")
ZERO = WORD.pack(0)
ONE = WORD.pack(1)
Result = list[torch.Tensor]


class Done(dist.Work):
    """Calls that have already succeeded. On a GPU, the result is ready at an event."""

    def __init__(self, result: Result, event: torch.cuda.Event | None = None) -> None:
        super().__init__()
        self.tensors = result
        self.event = event

    def wait(self, timeout: timedelta = NO_TIME) -> bool:
        if self.event is not None:
            torch.cuda.current_stream().wait_event(self.event)
        return True

    def is_completed(self) -> bool:
        return self.event is None or self.event.query()  # type: ignore[no-untyped-call]

    def is_success(self) -> bool:
        return True

    def exception(self) -> Exception | None:
        return None

    def result(self) -> Result:
        return self.tensors

    def get_future(self) -> Future[Result]:
        self.wait()
        devices = {t.device for t in self.tensors if t.is_cuda}
        future: Future[Result] = Future(devices=list(devices))
        future.set_result(self.tensors)
        return future


class Pending(Done):
    """Calls that Go is running. They progress without the GIL.

    `unfinished` holds this work, and so its tensors, until the calls have ended.
    """

    def __init__(
        self,
        job: Job,
        handle: int,
        site: int,
        batch: Batch,
        result: Result,
        unfinished: dict[int, Pending],
    ) -> None:
        super().__init__(result, batch.finished)
        self.job = job
        self.handle = handle
        self.site = site
        self.unfinished = unfinished
        self.source = -1
        self.receives = batch.receives
        self.lock = threading.Lock()  # guards the following
        self.batch: Batch | None = batch  # None once this has finished
        self.error: Exception | None = None
        self.futures: tuple[Future[Result], ...] = ()
        unfinished[handle] = self

    def wait(self, timeout: timedelta = NO_TIME) -> bool:
        """If the timeout passes, the job ends with an error that says who is late."""
        self.finish(WORD.pack(_library.nanoseconds(timeout)) if timeout else ZERO)
        if self.error is not None:
            raise self.exception() or self.error
        return super().wait()

    def finish(self, timeout: bytes = ZERO) -> None:
        """Waits, fills the tensors and completes the future. It keeps any error."""
        if self.batch is None:
            return
        error: Exception | None = None
        try:
            if profiler._is_profiler_enabled:
                source = _library.profiled("wait", "wait", self.handle, timeout)
            else:
                source = _library.call("wait", self.handle, timeout)
        except CollectiveError as failure:
            error = failure
            source = -1
        with self.lock:
            if self.batch is None:  # another thread was first
                return
            if error is None:
                try:
                    self.batch.finish()
                except Exception as failure:
                    error = failure
            self.source = source
            self.error = error
            self.batch = None
            del self.unfinished[self.handle]
            futures, self.futures = self.futures, ()
        _library.call("release", self.handle)
        for future in futures:
            self.complete(future)

    def has_finished(self) -> bool:
        return self.batch is None

    def poll(self, waiting: bytes = ZERO) -> bool:
        """Finishes if that needs no wait, and returns whether it has."""
        if self.batch is not None and _library.call("finished", self.handle, waiting):
            self.finish()
        return self.batch is None

    def is_completed(self) -> bool:
        return self.poll(waiting=ONE) and super().is_completed()

    def is_success(self) -> bool:
        return not self.poll() or self.error is None

    def exception(self) -> Exception | None:
        self.poll()
        if isinstance(self.error, CollectiveError):
            return self.job.to_raise(self.error, self.site)
        return self.error

    def source_rank(self) -> int:
        self.wait()
        return self.source

    _source_rank = source_rank

    def get_future(self) -> Future[Result]:
        if any(t.is_cuda for t in self.tensors):  # it must record the caller's stream
            return super().get_future()
        if torch._C._current_graph_task_id() != -1:
            # DDP waits for its futures in C++, at the end of the backward pass. This
            # wait comes first. It needs no other thread, and keeps the error's type.
            engine = torch.autograd.Variable._execution_engine
            engine.queue_callback(self.wait)  # type: ignore[arg-type]
            _waiters.finish_later(self)
            return self.add_future(FutureOfWork(self))
        future = self.add_future(Future())
        if not self.has_finished():
            _waiters.run(self.finish)
        # To C++, an exception that was set is only a value. A callback's is an error.
        return future.then(Future.wait)

    def add_future(self, future: Future[Result]) -> Future[Result]:
        with self.lock:
            if self.batch is not None:
                self.futures += (future,)
                return future
        self.complete(future)
        return future

    def complete(self, future: Future[Result]) -> None:
        error = self.exception()
        if error is None:
            future.set_result(self.tensors)
        else:
            future.set_exception(error)  # type: ignore[arg-type]


class FutureOfWork(Future[Result]):
    """A future whose waiter finishes the work itself."""

    def __init__(self, work: Pending) -> None:
        super().__init__()
        self.work = work

    def wait(self) -> Result:
        self.work.wait()
        return self.work.tensors


class Several(Done):
    """The works that were begun in one coalescing manager."""

    def __init__(self, works: list[Pending]) -> None:
        super().__init__([])
        self.works = works

    def wait(self, timeout: timedelta = NO_TIME) -> bool:
        return all(work.wait(timeout) for work in self.works)

    def is_completed(self) -> bool:
        return all(work.is_completed() for work in self.works)
