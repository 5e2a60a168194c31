"""What every onstream process does alike: logging, stop signals and error messages."""

import gc
import logging
import resource
import signal
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from onstream_core.errors import OnstreamError

OPEN_FILES = 4096  # Each classifier keeps some twenty files open in a process.
INTERRUPTED = 130  # the exit status after Ctrl-C


class ServiceDiedError(OnstreamError):
    """A child process crashed or was killed. Unlike other errors, this is not a user's mistake."""


class LineHandler(logging.Handler):
    def __init__(self, write: Callable[[str], None]) -> None:
        super().__init__()
        self._write = write

    def emit(self, record: logging.LogRecord) -> None:
        self._write(self.format(record))


def set_up_process(write_log: Callable[[str], None]) -> None:
    logging.basicConfig(format="%(message)s", handlers=[LineHandler(write_log)])
    allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(allowed, OPEN_FILES), most))
    # These libraries log bad images and requests, which onstream reports to their sender itself.
    warnings.filterwarnings("ignore", module="PIL")
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)


@contextmanager
def importing() -> Iterator[None]:
    """Modules are never garbage, and searching them for some slows a start."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def stop_on_signals() -> threading.Event:
    """Returns an event that is set by Ctrl-C, SIGTERM or a closed terminal.

    The main thread must poll it with `is_set`, since `wait` holds a lock that the handler needs.
    """
    stop, numbers = threading.Event(), [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
        numbers.append(signal.SIGHUP)
    for number in numbers:
        signal.signal(number, lambda *_: stop.set())
    return stop


def one_line(error: OnstreamError | OSError) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"cannot use {error.filename}: {error.strerror}"
    return " ".join(str(error).splitlines())
