"""Limits the memory that all the threads of a process use for decoding at one time."""

import ctypes
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from onstream_core.config.settings import MB

NEGLIGIBLE = 8 * MB  # An image that needs less never waits behind a large one.
WORTH_TRIMMING = 32 * MB
LARGE_BLOCK = 4 * MB
ARENAS = 2
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8  # glibc's parameters of `mallopt`


class MemoryBudget:
    def __init__(self) -> None:
        self.reserved = 0  # bytes
        self._released = threading.Condition()
        self._next_in_line = threading.Lock()  # so that smaller images cannot starve a large one

    @contextmanager
    def reserve(self, size: int, capacity: float) -> Iterator[None]:
        """Waits until `size` more bytes fit within `capacity`, and holds them for the block."""
        assert size <= capacity, "this would wait for ever"
        if size < NEGLIGIBLE:
            yield
            return
        with self._next_in_line, self._released:
            self._released.wait_for(lambda: self.reserved + size <= capacity)
            self.reserved += size
        try:
            yield
        finally:
            if size >= WORTH_TRIMMING:
                return_freed_memory()
            with self._released:
                self.reserved -= size
                self._released.notify()


def return_freed_memory() -> None:
    """Without this, glibc would keep a photo's worth of freed memory for each decoding thread."""
    _call_glibc("malloc_trim", 0)


def return_large_blocks_when_freed() -> None:
    """By default, each thread keeps freed blocks of up to 32 MB, such as a copy of an upload.

    Training reuses such blocks at every step, and would be slower for this.
    """
    _call_glibc("mallopt", M_MMAP_THRESHOLD, LARGE_BLOCK)
    _call_glibc("mallopt", M_TRIM_THRESHOLD, 2 * LARGE_BLOCK)
    _call_glibc("mallopt", M_ARENA_MAX, ARENAS)  # so that threads reuse what others have freed
    return_freed_memory()


def keep_freed_memory() -> None:
    """For training, which frees its activations after each step and then needs as much again.

    glibc would return them to the system, and the page faults would take a sixteenth of the step.
    """
    _call_glibc("mallopt", M_MMAP_THRESHOLD, WORTH_TRIMMING)
    _call_glibc("mallopt", M_TRIM_THRESHOLD, 2 * WORTH_TRIMMING)


def _call_glibc(name: str, *arguments: int) -> None:
    if sys.platform == "linux" and (function := getattr(ctypes.CDLL(None), name, None)):
        function(*arguments)


PROCESS_BUDGET = MemoryBudget()
