"""Keeps a set of processes and threads running, and restarts a process that dies."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from typing import TypeVar

from onstream.supervision.child import ChildProcess, Target
from onstream.supervision.processes import ServiceDiedError
from onstream_core.wire.messages import Report

T = TypeVar("T")

POLL_SECONDS = 0.1
RESTART_DELAYS = (1.0, 2.0, 4.0, 8.0)  # seconds; one more death in a row is a crash loop
STABLE_SECONDS = 300.0  # A process that ran this long starts again from the first delay.

log = logging.getLogger(__name__)


class Service:
    """A child process that is restarted after it crashes or is killed.

    It is not restarted after an `OnstreamError`, which only the user can fix.
    """

    def __init__(self, name: str, target: Target) -> None:
        self._name, self._target = name, target
        self._deaths = 0  # in a row
        self._start()

    @property
    def report(self) -> Report | None:
        """The latest report of the latest process, which has none while it starts."""
        return self._child.report

    @property
    def headline(self) -> str:
        return self._child.headline

    def keep_running(self) -> None:
        """Restart the process if that is due. Raises on a user's error or a crash loop."""
        if self._restart_at is None:
            try:
                self._child.check()
            except ServiceDiedError as error:
                self._schedule_restart(error)
        elif time.monotonic() >= self._restart_at:
            self._start()

    def stop(self) -> None:
        self._child.stop()

    def _start(self) -> None:
        self._child = ChildProcess(self._name, self._target)
        self._started_at = time.monotonic()
        self._restart_at: float | None = None

    def _schedule_restart(self, error: ServiceDiedError) -> None:
        now = time.monotonic()
        self._deaths = 1 if now - self._started_at >= STABLE_SECONDS else self._deaths + 1
        if self._deaths > len(RESTART_DELAYS):
            raise ServiceDiedError(
                f"{error}. It has died {self._deaths} times in a row, so everything was stopped"
            )
        delay = RESTART_DELAYS[self._deaths - 1]
        log.warning("%s. Restarting it in %g s.", error, delay)
        self._restart_at = now + delay


class Supervisor(ExitStack):
    """On leaving its `with` block, it stops what it started, in reverse order."""

    def __init__(self, stop: threading.Event) -> None:
        super().__init__()
        self._stop = stop
        self._checks: list[Callable[[], object]] = []

    def start_process(self, name: str, target: Target) -> Service:
        service = Service(name, target)
        self.callback(service.stop)
        self._checks.append(service.keep_running)
        return service

    def start_thread(self, target: Callable[[threading.Event], T]) -> Future[T]:
        stop = threading.Event()
        future = self.enter_context(ThreadPoolExecutor()).submit(target, stop)
        self.callback(stop.set)
        self._checks.append(lambda: future.done() and future.result())
        return future

    def poll(self) -> bool:
        """Pause briefly, and restart what has died. Returns False once told to stop.

        Raises the error of a thread that failed, or of a process that cannot be restarted.
        """
        time.sleep(POLL_SECONDS)
        if self._stop.is_set():
            return False
        for check in self._checks:
            check()
        return True

    def wait_until(self, condition: Callable[[], object]) -> bool:
        """Returns False if told to stop before `condition` holds."""
        while not condition():
            if not self.poll():
                return False
        return True
