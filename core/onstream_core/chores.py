"""Work that is done beside the thread that asks for it."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self, TypeVar

T = TypeVar("T")


class Chore:
    """One job at a time, on a thread of its own or, if not `aside`, there and then.

    A job's error is raised by whichever call first finds that the job is over.
    """

    def __init__(self, *, aside: bool) -> None:
        self._aside = aside
        self._thread = ThreadPoolExecutor(1)
        self._job: Future[Any] | None = None

    def start(self, job: Callable[[], object]) -> None:
        """It first waits for the job before, so that work cannot pile up."""
        self.wait()
        if self._aside:
            self._job = self._thread.submit(job)
        else:
            job()

    def then(self, read: Callable[[], T]) -> Callable[[], T]:
        """Call `read` as soon as the job in hand is over. What is returned waits for its result."""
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

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """No job outlives the block."""
        self._thread.shutdown()

    def wait(self) -> None:
        job, self._job = self._job, None
        if job:
            job.result()
