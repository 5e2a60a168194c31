"""Runs jobs on background threads."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, Self, TypeVar

from onstream_core.outages import RETRY_SECONDS, OutageLog

T = TypeVar("T")


@contextmanager
def in_background(**jobs: Callable[[threading.Event], object]) -> Iterator[None]:
    """Runs each job on a thread of its name. After the block, it tells them to stop, and waits.

    A job that fails is started again, since nothing else would notice that it has gone.
    """
    stop = threading.Event()

    def keep_running(name: str) -> None:
        failures = OutageLog("It is started again.")
        while True:
            try:
                jobs[name](stop)
                return
            except Exception as error:
                failures.note(RuntimeError(f"the thread {name!r} has failed: {error!r}"))
            if stop.wait(RETRY_SECONDS):
                return

    threads = [threading.Thread(target=keep_running, args=(name,), name=name) for name in jobs]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join()


class BackgroundJob:
    """Runs one job at a time: on a thread of its own if `threaded`, and otherwise in the caller's.

    A job's error is raised by the first call that finds the job finished.
    """

    def __init__(self, *, threaded: bool) -> None:
        self._threaded = threaded
        self._thread = ThreadPoolExecutor(1)
        self._job: Future[Any] | None = None

    def start(self, job: Callable[[], object]) -> None:
        """Wait for the previous job, so that work cannot pile up, and then start `job`."""
        self.wait()
        if self._threaded:
            self._job = self._thread.submit(job)
        else:
            job()

    def then(self, read: Callable[[], T]) -> Callable[[], T]:
        """Call `read` once the current job ends. Returns a function that waits for its result."""
        if not (job := self._job):
            result = read()
            return lambda: result
        future = self._thread.submit(lambda: (job.result(), read())[1])
        self._job = future
        return future.result

    def is_free(self) -> bool:
        if self._job and self._job.done():
            self.wait()
        return self._job is None

    def wait(self) -> None:
        job, self._job = self._job, None
        if job:
            job.result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Wait for the current job, so that no job outlives the `with` block."""
        self._thread.shutdown()
