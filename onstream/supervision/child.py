"""Runs a function in a child process that reports to its parent, and ends with it."""

import logging
import multiprocessing
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection, wait
from typing import NamedTuple

from onstream.supervision.processes import (
    ServiceDiedError,
    one_line,
    set_up_process,
    stop_on_signals,
)
from onstream_core.errors import OnstreamError
from onstream_core.installed import naming_missing_extras
from onstream_core.wire.messages import Report

STOP_TIMEOUT = 60  # seconds that a child gets to save its state before it is killed


class Headline(NamedTuple):
    """What the API says of the model in service, for the progress bar."""

    text: str


OnReport = Callable[[Report | Headline], None]
Target = Callable[[threading.Event, OnReport], object]

log = logging.getLogger(__name__)


class ChildProcess:
    """Calls `target(stop, on_report)` in a new process. `report` is the latest that it gave.

    The child's log lines, reports and last error come back through a pipe. It stops when a second
    pipe closes, which `stop` and the parent's death both do.
    """

    def __init__(self, name: str, target: Target) -> None:
        context = multiprocessing.get_context("spawn")
        self.report: Report | None = None
        self.headline = ""
        self._name = name
        self._error: OnstreamError | None = None
        receiver, sender = context.Pipe(duplex=False)
        lifeline, self._lifeline = context.Pipe(duplex=False)
        self._process = context.Process(target=_run_in_child, args=(target, sender, lifeline))
        # Ctrl-C reaches the whole process group. The child inherits this mask and never sees it,
        # so that the parent can stop its children in order.
        resource_tracker.ensure_running()  # Starting it would lift the mask.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            self._process.start()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        sender.close()
        lifeline.close()
        self._listener = threading.Thread(target=self._listen, args=(receiver,), daemon=True)
        self._listener.start()

    @property
    def ended(self) -> bool:
        return self._process.exitcode is not None

    def check(self) -> None:
        """If the child has ended, raise its own `OnstreamError`, or else `ServiceDiedError`."""
        if (code := self._process.exitcode) is None:
            return
        self._listener.join(STOP_TIMEOUT)
        if self._error:
            raise OnstreamError(f"the {self._name} stopped: {self._error}")
        if code < 0:
            how = f"was killed by {signal.Signals(-code).name}"
        else:
            how = f"failed with status {code}" if code else "was told to stop"
        raise ServiceDiedError(f"the {self._name} {how}")

    def stop(self) -> None:
        """Stop the child, and raise if it could not finish its work."""
        if self.ended:
            return
        self._lifeline.close()
        self._process.join(STOP_TIMEOUT)
        self._process.kill()
        self._process.join()
        if self._process.exitcode not in (0, -signal.SIGTERM):
            self.check()

    def _listen(self, receiver: Connection) -> None:
        with suppress(EOFError, OSError), receiver:
            while True:
                match receiver.recv():
                    case Report() as report:
                        self.report = report
                    case Headline(text):
                        self.headline = text
                    case OnstreamError() as error:
                        self._error = error
                    case line:
                        log.warning("%s", line)


def _run_in_child(target: Target, sender: Connection, lifeline: Connection) -> None:
    stop, sending = stop_on_signals(), threading.Lock()

    def send_to_parent(message: Report | Headline | OnstreamError | str) -> None:
        with sending, suppress(BrokenPipeError):
            sender.send(message)

    def stop_with_parent() -> None:
        wait([lifeline])
        stop.set()

    set_up_process(send_to_parent)
    threading.Thread(target=stop_with_parent, daemon=True).start()
    try:
        with naming_missing_extras():
            target(stop, send_to_parent)
    except (OnstreamError, OSError) as error:
        send_to_parent(OnstreamError(one_line(error)))
        sys.exit(2)
