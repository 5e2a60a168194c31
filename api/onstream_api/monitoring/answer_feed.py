"""Follows the end of `predictions`, for streams of answers and for each camera's newest frame.

It reads the bus, and not this process's own answers, so every replica shows those of all.
"""

import math
import threading
import time
from collections import deque
from contextlib import suppress

from onstream_api.monitoring.views import Seen, Views
from onstream_api.review.follower import Follower
from onstream_core.bus import Bus
from onstream_core.errors import BusError, SampleError
from onstream_core.wire.feedback import Answer
from onstream_core.wire.messages import Topic
from onstream_core.wire.records import Entry

BATCH = 256  # While nobody watches, this many are read a second, which caps the feed's cost.
MAX_BEHIND = 1000  # records in each partition, while there is no subscriber
MAX_UNSENT = 10_000  # answers, for each subscriber
# In seconds:
POLL_EVERY = 0.1
UNWATCHED_POLL_EVERY = 1
WATCHED_FOR = 10  # after a request for the views


class Subscriber:
    """Holds the answers from the offsets `starts` on. If too many wait, the oldest are dropped."""

    def __init__(self, starts: dict[int, int]) -> None:
        self._starts, self._lock = starts, threading.Lock()
        self._unsent: deque[Answer] = deque(maxlen=MAX_UNSENT)
        self._missed = 0

    def wants(self, entry: Entry) -> bool:
        if is_new := entry.offset >= self._starts.get(entry.partition, 0):
            self._starts.pop(entry.partition, None)  # A new topic would begin at 0 again.
        return is_new

    def add(self, answer: Answer) -> None:
        with self._lock:
            self._missed += len(self._unsent) == MAX_UNSENT
            self._unsent.append(answer)

    def take(self) -> tuple[int, list[Answer]]:
        """The number of answers that were dropped, and the next few after those."""
        with self._lock:
            missed, self._missed = self._missed, 0
            return missed, [self._unsent.popleft() for _ in range(min(BATCH, len(self._unsent)))]


class AnswerFeed:
    def __init__(self, bus: Bus, views: Views) -> None:
        self.subscribers: set[Subscriber] = set()
        self.is_closed = False
        self._bus, self._follower, self._views = bus, Follower(bus, BATCH), views
        self._asked_at = self._polled_at = -math.inf

    def views(self) -> dict[str, Seen]:
        self._asked_at = time.monotonic()
        return self._views.current()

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
                if is_watched:
                    self.answer_again()
                self._views.save_if_due()
        self._views.save()

    def poll(self) -> int:
        """Read about a batch, and return the number of records."""
        count = 0
        while count < BATCH and (entries := self._read()):
            count += len(entries)
            for entry in entries:
                with suppress(SampleError):  # The join rejects it.
                    self._hear(entry, Answer.of(entry, time.time()))
        return count

    def answer_again(self) -> None:
        for answer in self._views.answer_again():
            for subscriber in self.subscribers.copy():
                subscriber.add(answer)

    def _read(self) -> list[Entry]:
        return self._follower.read() if self.subscribers else self._follower.read(MAX_BEHIND)

    def _hear(self, entry: Entry, answer: Answer) -> None:
        for subscriber in self.subscribers.copy():
            if subscriber.wants(entry):
                subscriber.add(answer)
        if answer.camera:
            self._views.hear(answer, entry.record)
