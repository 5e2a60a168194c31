"""Moves unlabelled predictions from the bus into the library, and keeps a pool of those that wait.

Every replica of the API does so, and they share one position in the topic. Frames on the embedded
log would wear the disk out, so they wait in memory until they are needed, or are among the few
that are saved each minute.
"""

import math
import time
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache, partial

import sqlalchemy as sa

from onstream_api.review import migration
from onstream_api.review.follower import Follower
from onstream_api.review.frames import BATCH, RecentFrames, photo_of
from onstream_api.review.pool import Photo, Pool
from onstream_core.actions.writer import create_if_missing
from onstream_core.bus import Bus
from onstream_core.config.limits import Limits
from onstream_core.errors import LibraryError
from onstream_core.library import waiting
from onstream_core.library.reading import Library, require
from onstream_core.library.transaction import Transaction, writing
from onstream_core.library.waiting import Offer, WaitingPhoto
from onstream_core.wire.records import id_key

SAVE_EVERY = 30  # seconds
SAVED_AT_ONCE = 4  # frames, which makes 11,520 a day
MAX_LABELLED = 200
ABSENT = Offer(time=-1)


class Intake:
    """Only one thread at a time may use it. `copy_distance` gives that of the model in service."""

    def __init__(
        self, bus: Bus, library: Library | None, limits: Limits, copy_distance: Callable[[], float]
    ) -> None:
        self._bus, self._library, self._limits = bus, library, limits
        self._copy_distance = copy_distance
        self.pool, self.frames = Pool(), RecentFrames(bus)
        self.offers: dict[int, Offer] = {}  # of the photos in the library, by key
        self.unsaved: set[str] = set()  # the ids of the pool's other photos
        self.labelled: OrderedDict[int, Photo] = OrderedDict()  # the latest that left it, by key
        self.done = 0  # offered photos that have left it
        self._follower = Follower(bus, BATCH, lambda partition: partition != bus.fleeting_answers)
        self._evicted: set[int] = set()  # keys, which the library has yet to be told
        self._saved_at = time.monotonic()
        self._closing_times = lru_cache(1)(partial(migration.closing_times, bus))

    def unread(self) -> int:
        """Predictions, apart from frames in memory."""
        return self._follower.unread()

    def count(self) -> int:
        """The photos that wait. Any thread may call this."""
        return waiting.count(require(self._library)) + len(self.unsaved) - len(self._evicted)

    def take_predictions(self) -> bool:
        """Store the next few. Returns whether there were any."""
        if not (self._library and self.unread()):
            return False
        position = f"predictions of {self._bus.identity}"
        try:
            with self.transaction() as transaction:
                since, offsets = transaction.fact(position) or (time.time(), [])
                self._follower.offsets = dict(offsets)
                photos = (photo_of(entry, time.time()) for entry in self._follower.read())
                open_ones = [p for p in photos if p and not self._was_closed(p, since)]
                self._store(transaction, self._admit(transaction, open_ones))
                transaction.set_fact(position, [since, [*self._follower.offsets.items()]])
        except BaseException:
            self._follower.offsets = {}
            raise
        return True

    def take_frames(self) -> list[WaitingPhoto]:
        """Add the next few to the pool, which writes nothing."""
        frames = self.frames.read(time.time())
        for name in [name for name in self.unsaved if name not in self.frames]:
            self.unsaved.remove(name)
            self.pool.remove(name)
        if frames and self._library:
            with suppress(LibraryError), self.transaction(writes_evictions=False) as transaction:
                admitted = self._admit(transaction, frames)
                self.unsaved.update(frame.prediction.id for frame in admitted)
        return frames

    def save_frames_if_due(self) -> None:
        if self.unsaved and time.monotonic() - self._saved_at >= SAVE_EVERY:
            self._saved_at = time.monotonic()
            self.save(self.pool.most_varied(self.unsaved, SAVED_AT_ONCE))

    def save(self, names: Collection[str]) -> None:
        """Store any of these that are frames in memory, even if they have left the pool."""
        names = [name for name in names if name in self.frames]
        for start in range(0, len(names), BATCH):
            batch = names[start : start + BATCH]
            frames = (self.frames.find(name, time.time()) for name in batch)
            with self.transaction() as transaction:
                found = [frame for frame in frames if frame and frame.image]
                self._store(transaction, waiting.new_ones(transaction, found))
            self.unsaved.difference_update(batch)

    def sync(self) -> None:
        """Make the pool agree with the library, which other threads and replicas change too."""
        library = require(self._library)
        create_if_missing(library, self._bus)
        with library.database.reading() as (connection, _):
            self._sync(connection)

    @contextmanager
    def transaction(self, *, writes_evictions: bool = True) -> Iterator[Transaction]:
        create_if_missing(library := require(self._library), self._bus)
        with writing(library, self._limits) as transaction:
            self._sync(transaction.connection)
            yield transaction
            if writes_evictions:
                waiting.evict(transaction, self._evicted)
        if writes_evictions:
            self._evicted.clear()

    def _sync(self, connection: sa.Connection) -> None:
        pool, before = self.pool, self.offers
        self.offers = offers = waiting.offers(connection)
        stale = {
            photo.key: photo
            for photo in pool
            if photo.id not in self.unsaved
            and (photo.key not in offers or offers[photo.key].time != photo.time)
        }
        labelled = waiting.labelled(connection, [*stale, *map(id_key, self.unsaved)])
        for photo in [*stale.values(), *(pool[n] for n in self.unsaved if id_key(n) in labelled)]:
            pool.remove(photo.id)
            self.unsaved.discard(photo.id)
            self.done += bool(before.get(photo.key, ABSENT).reason)
            if photo.key in labelled:
                self.labelled[photo.key] = photo
        missing = offers.keys() - {photo.key for photo in pool} - self._evicted
        for prediction, claim in waiting.load(connection, missing):
            self.labelled.pop(id_key(prediction.id), None)
            self._note_evictions(pool.restore(Photo.of(prediction), claim))
        # Another replica may have saved a frame.
        self.unsaved -= {
            n for n in self.unsaved if offers.get(id_key(n), ABSENT)[0] == pool[n].time
        }
        while len(self.labelled) > MAX_LABELLED:
            self.labelled.popitem(last=False)

    def _admit(self, transaction: Transaction, photos: list[WaitingPhoto]) -> list[WaitingPhoto]:
        """Returns those that the pool takes."""
        new = waiting.new_ones(transaction, [photo for photo in photos if photo.image])
        self._evicted -= {id_key(photo.prediction.id) for photo in new}
        self.unsaved -= {photo.prediction.id for photo in new}
        left = self.pool.add([Photo.of(photo.prediction) for photo in new], self._copy_distance())
        self._note_evictions(left)
        return [photo for photo in new if photo.prediction.id in self.pool.slots]

    def _note_evictions(self, photos: list[Photo]) -> None:
        self._evicted |= {photo.key for photo in photos if photo.id not in self.pool.slots}
        self._evicted &= self.offers.keys()
        self.unsaved -= {photo.id for photo in photos}

    def _store(self, transaction: Transaction, photos: list[WaitingPhoto]) -> None:
        names = [photo.prediction.id for photo in photos]
        claims = {n: self.pool.claim(n) if n in self.pool.slots else -math.inf for n in names}
        waiting.add(transaction, claims, photos)

    def _was_closed(self, photo: WaitingPhoto, since: float) -> bool:
        """The library has followed the topic `since` that time, and knows nothing older."""
        asked = photo.prediction
        return asked.time < since and asked.time <= self._closing_times(since).get(asked.id, -1)
