"""How onstream's processes start, stop, and say why."""

import logging
import multiprocessing
import signal
import sys
import threading
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection
from pkgutil import resolve_name

from onstream.terminal import LogHandler
from onstream_core.errors import OnstreamError

GRACE = 60  # seconds that a service gets to save its state before it is killed


def set_up_process() -> None:
    logging.basicConfig(format="onstream: %(message)s", handlers=[LogHandler()])
    # Pillow warns of large or odd files; the decoder has its own limit and its own messages.
    warnings.filterwarnings("ignore", module="PIL")


def stop_on_signals() -> threading.Event:
    """Ctrl-C or SIGTERM sets the event. Poll it: `wait` holds a lock that the handler needs."""
    stop = threading.Event()
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda *_: stop.set())
    return stop


def one_line(error: OnstreamError | OSError) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"cannot use {error.filename}: {error.strerror}"
    return " ".join(str(error).splitlines())


class ServiceDiedError(OnstreamError):
    """Unlike the other errors, this is no mistake of the user's."""


class Service:
    """Runs `module:function(values, stop, *args)` in its own process, which ends with this one."""

    def __init__(self, name: str, target: str, values: object, *args: object) -> None:
        context = multiprocessing.get_context("spawn")
        self._name = name
        self._errors, sender = context.Pipe(duplex=False)
        self._process = context.Process(target=_main, args=(sender, target, values, *args))
        # Ctrl-C reaches the whole process group. The child inherits deafness to it, and so waits
        # to be stopped in its turn.
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            self._process.start()
        finally:
            signal.signal(signal.SIGINT, handler)
        self._sender = sender  # Kept open, so that the pipe is readable only with a message in it.

    def check(self) -> None:
        """Raise if the service is no longer running."""
        if (code := self._process.exitcode) is None:
            return
        if self._errors.poll():
            raise OnstreamError(f"the {self._name} stopped: {self._errors.recv()}")
        if code < 0:
            how = f"was killed by {signal.Signals(-code).name}"
        else:
            how = f"failed with status {code}" if code else "was told to stop"
        raise ServiceDiedError(f"the {self._name} {how}, so the other services were stopped")

    def stop(self) -> None:
        """Stop the service, and raise if it could not finish its work."""
        if not self._process.is_alive():
            return
        self._process.terminate()
        self._process.join(GRACE)
        self._process.kill()
        self._process.join()
        if self._process.exitcode not in (0, -signal.SIGTERM):
            self.check()


def _main(errors: Connection, target: str, values: object, *args: object) -> None:
    set_up_process()
    service: Callable[..., object] = resolve_name(target)
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    threading.Thread(target=_stop_with_parent, args=(stop,), daemon=True).start()
    try:
        service(values, stop, *args)
    except (OnstreamError, OSError) as error:
        errors.send(one_line(error))
        sys.exit(2)


def _stop_with_parent(stop: threading.Event) -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        stop.set()
