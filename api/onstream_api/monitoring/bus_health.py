"""Tracks whether the bus is usable, so that no request has to wait on it to find out."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from onstream_core.errors import BusError
from onstream_core.outages import OutageLog


class BusHealth:
    """The polling thread makes its calls inside `reading` and `writing`. Any thread may ask.

    A slow bus is not down: only a call that fails or times out says so.
    """

    def __init__(self) -> None:
        self._reads = OutageLog("The API keeps serving.", "the API can read the bus again")
        self._writes = OutageLog("The API keeps serving.", "the API can write to the bus again")

    @property
    def readable(self) -> bool:
        return not self._reads.ongoing

    @property
    def alive(self) -> bool:
        """Whether the bus can be both read and written."""
        return self.readable and not self._writes.ongoing

    def reading(self) -> AbstractContextManager[None]:
        return _watch(self._reads)

    def writing(self) -> AbstractContextManager[None]:
        return _watch(self._writes)


@contextmanager
def _watch(outage: OutageLog) -> Iterator[None]:
    try:
        yield
    except BusError as error:
        outage.note(error)
        raise
    outage.end()
