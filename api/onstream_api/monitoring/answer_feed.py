"""Follows the end of `predictions`, for streams of answers and for each camera's newest frame.

It reads the bus, and not this process's own answers, so every replica shows those of all.
"""

import math
import threading
import time
from collections import OrderedDict, deque
from contextlib import suppress

from onstream_api.review.follower import Follower
from onstream_core.bus import Bus
from onstream_core.config.limits import Limits
from onstream_core.errors import BusError, LibraryError, SampleError
from onstream_core.library.cameras import View, read_views, write_views
from onstream_core.library.reading import Library, require
from onstream_core.library.transaction import writing
from onstream_core.wire.feedback import Answer
from onstream_core.wire.messages import Topic
from onstream_core.wire.records import Entry

BATCH = 256  # While nobody watches, this many are read a second, which caps the feed's cost.
MAX_BEHIND = 1000  # records in each partition, while there is no subscriber
MAX_UNSENT = 10_000  # answers, for each subscriber
MAX_CAMERAS = 32
# In seconds:
POLL_EVERY = 0.1
UNWATCHED_POLL_EVERY = 1
SAVE_EVERY = 600
WATCHED_FOR = 10  # after a request for the cameras
REORDERED_WITHIN = 10  # Partitions can deliver one camera's frames out of order.


class Subscriber:
    """Holds the answers from the offsets `starts` on. If too many wait, the oldest are dropped."""

    def __init__(self, starts: dict[int, int]) -> None:
        self._starts, self._lock = starts, threading.Lock()
        self._unsent: deque[Answer] = deque(maxlen=MAX_UNSENT)
        self._missed = 0

    def add(self, entry: Entry, answer: Answer) -> None:
        if entry.offset >= self._starts.get(entry.partition, 0):
            self._starts.pop(entry.partition, None)  # A new topic would begin at 0 again.
            with self._lock:
                self._missed += len(self._unsent) == MAX_UNSENT
                self._unsent.append(answer)

    def take(self) -> tuple[int, list[Answer]]:
        """The number of answers that were dropped, and the next few after those."""
        with self._lock:
            missed, self._missed = self._missed, 0
            return missed, [self._unsent.popleft() for _ in range(min(BATCH, len(self._unsent)))]


class AnswerFeed:
    def __init__(self, bus: Bus, library: Library | None, limits: Limits) -> None:
        self.subscribers: set[Subscriber] = set()
        self.is_closed = False
        self._bus, self._follower = bus, Follower(bus, BATCH)
        self._library, self._limits = library, limits
        self._views: OrderedDict[str, View] = OrderedDict()  # the least recently heard first
        self._saved: dict[str, View] | None = None  # None until the library has been read
        self._asked_at = self._polled_at = self._saved_at = -math.inf

    def cameras(self) -> dict[str, View]:
        self._asked_at = time.monotonic()
        return self._views.copy()

    def ends(self) -> dict[int, int]:
        """Where the next answers will be written, by partition."""
        return {n: held.stop for n, held in enumerate(self._bus.offsets(Topic.PREDICTIONS))}

    def close(self) -> None:
        """End the streams, so that the server can stop."""
        self.is_closed = True

    def run(self, stop: threading.Event) -> None:
        pause = 0.0
        while not stop.wait(pause):
            now, pause = time.monotonic(), POLL_EVERY
            is_watched = self.subscribers or now - self._asked_at < WATCHED_FOR
            if is_watched or now - self._polled_at >= UNWATCHED_POLL_EVERY:
                self._polled_at = now
                with suppress(BusError):  # The monitor reports an outage.
                    pause = 0 if self.poll() >= BATCH and is_watched else POLL_EVERY
                if now - self._saved_at >= SAVE_EVERY:
                    self.save()
        self.save()

    def save(self) -> None:
        """Keep the cameras' frames in the library, so that a quiet one outlasts a restart."""
        with suppress(LibraryError):
            library = require(self._library)
            if self._saved is None:
                self._saved = {str(view.answer.camera): view for view in read_views(library)}
                self._views = OrderedDict([*(self._saved | self._views).items()][-MAX_CAMERAS:])
            if self._views != self._saved:
                with writing(library, self._limits) as transaction:
                    write_views(transaction, self._views.values())
                self._saved, self._saved_at = dict(self._views), time.monotonic()

    def poll(self) -> int:
        """Read about a batch, and return the number of records."""
        count = 0
        while count < BATCH and (entries := self._read()):
            count += len(entries)
            for entry in entries:
                with suppress(SampleError):  # The join rejects it.
                    self._hear(entry, Answer.of(entry, time.time()))
        return count

    def _read(self) -> list[Entry]:
        return self._follower.read() if self.subscribers else self._follower.read(MAX_BEHIND)

    def _hear(self, entry: Entry, answer: Answer) -> None:
        for subscriber in self.subscribers.copy():
            subscriber.add(entry, answer)
        if (camera := answer.camera) and self._is_newest(camera, answer):
            self._views[camera] = View(answer, entry.record.value)
            self._views.move_to_end(camera)
            if len(self._views) > MAX_CAMERAS:
                self._views.popitem(last=False)

    def _is_newest(self, camera: str, answer: Answer) -> bool:
        """A much later answer always counts, or a clock that is set back would freeze the view."""
        if not (view := self._views.get(camera)):
            return True
        shown = view.answer
        return answer.taken >= shown.taken or answer.time > shown.time + REORDERED_WITHIN
