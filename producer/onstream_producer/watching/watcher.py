"""Publishes each photo of a watched folder once it is whole, and then each change of its label."""

import heapq
import logging
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from onstream_core import images
from onstream_core.bus import Bus
from onstream_core.config.limits import Limits
from onstream_core.errors import DataError, SampleError
from onstream_core.outages import StoppedError, retry_until_bus_returns
from onstream_core.wire.messages import Topic
from onstream_producer.backpressure import SampleWriter
from onstream_producer.readers.files import Photo
from onstream_producer.settings import StreamSettings
from onstream_producer.watching.events import changed_paths
from onstream_producer.watching.finder import Found, PhotoFinder
from onstream_producer.watching.following import Follower, Update
from onstream_producer.watching.polling import FolderPoller
from onstream_producer.watching.published import PublishedFiles, version_of

SETTLE_SECONDS = 1.0  # for which a file must stay unchanged
LONG_WAIT_SECONDS = 60.0  # for a file that ends in zeros, or could not be opened

log = logging.getLogger(__name__)


def watched_folder(settings: StreamSettings) -> Path:
    """The folder that `--data` names, or the one that holds the label file that it names."""
    path = Path(settings.data or "").expanduser()
    if not (settings.data and path.exists()):
        raise DataError("--watch needs --data to be an existing folder, or a label file")
    return path if path.is_dir() else path.parent


class QueuedPhoto(NamedTuple):
    """Photos that are due together sort by version, which is a hash and so mixes the classes."""

    due: float
    version: str
    photo: Photo
    waited_long: bool = False


class Watcher:
    """Writes only to the state folder, so the watched one may be read-only."""

    def __init__(self, settings: StreamSettings, bus: Bus, state: Path, limits: Limits) -> None:
        self._root, self._bus, self._limits = watched_folder(settings), bus, limits
        self._writer = SampleWriter(bus)
        self._sent = PublishedFiles(state, self._root, bus.identity, resume=not settings.resend)
        self._finder = PhotoFinder(self._root, settings)
        self._finder.note_wrappers(
            (os.fsdecode(taught.path), taught.label) for taught in self._sent.files().values()
        )
        self._follower = Follower(self._root, self._sent, unlearn_deleted=settings.unlearn_deleted)
        self._queue: list[QueuedPhoto] = []  # a heap
        self._queued: dict[str, Photo] = {}  # by version, with its latest label
        self._damaged: set[str] = set()
        self._prepared: Update | None = None  # kept while the bus is down or full
        self.published = 0

    def run(
        self, stop: threading.Event, on_progress: Callable[[int], None] = lambda _: None
    ) -> None:
        publish_due = partial(self._publish_due, stop, on_progress)
        with suppress(StoppedError):
            retry_until_bus_returns(self._forget_lost_photos, stop, "producer")
            poller = FolderPoller(self._root)
            for notified in changed_paths(self._root):
                self._enqueue(self._finder.find(notified | poller.new_paths()))
                retry_until_bus_returns(publish_due, stop, "producer")
                self._sent.save()
                on_progress(self.published)
                if stop.is_set():
                    return

    def _forget_lost_photos(self) -> None:
        """After a power cut, Kafka can lack its newest records although it acknowledged them."""
        if lost := self._sent.forget_from(self._next_offset()):
            log.warning("the bus has lost its last %d photos, so they are sent again", lost)

    def _enqueue(self, found: Found) -> None:
        photos = {version: photo for photo in found.photos if (version := version_of(photo))}
        if found.complete:
            self._damaged &= photos.keys()
        due = time.monotonic() + SETTLE_SECONDS
        for version, photo in photos.items():
            if version in self._queued:
                self._queued[version] = photo
            elif not (version in self._damaged or self._follower.is_current(version, photo)):
                self._push(QueuedPhoto(due, version, photo))
        if found.complete:
            is_settled = all(queued.waited_long for queued in self._queue)
            photos |= self._follower.established(self._finder.disputed)
            self._follower.note_scan(photos, self._finder.withheld, is_settled=is_settled)
            if self._follower.wants_scan:
                self._finder.forget_last_scan()

    def _push(self, queued: QueuedPhoto) -> None:
        heapq.heappush(self._queue, queued)
        self._queued[queued.version] = queued.photo

    def _postpone(self, queued: QueuedPhoto) -> None:
        self._push(queued._replace(due=time.monotonic() + LONG_WAIT_SECONDS, waited_long=True))

    def _publish_due(self, stop: threading.Event, on_progress: Callable[[int], None]) -> None:
        """If this raises `BusDownError`, calling it again carries on with the same photo."""
        now = time.monotonic()
        while not stop.is_set():
            if self._prepared:
                self._publish(self._prepared)
                self._prepared = None
                on_progress(self.published)
            elif self._follower.updates:
                self._prepared = self._follower.updates.popleft()
            elif self._queue and self._queue[0].due <= now:
                queued = heapq.heappop(self._queue)
                photo = self._queued.pop(queued.version)
                self._prepared = self._prepare(queued._replace(photo=photo))
            else:
                return

    def _publish(self, update: Update) -> None:
        """The watcher's only write to the bus. It is retried after a `BusDownError`."""
        offset = None
        if update.record:
            offset = self._next_offset()
            self._writer.write([update.record])
            self.published += 1
        self._sent.add(update.version, offset, update.taught)

    def _next_offset(self) -> int:
        return sum(held.stop for held in self._bus.offsets(Topic.SAMPLES))

    def _prepare(self, queued: QueuedPhoto) -> Update | None:
        """What to publish. None if the file is damaged or gone, or has been queued again."""
        photo = queued.photo
        if photo.name in self._finder.left_out or photo.name in self._finder.withheld:
            return None  # Files that came later have changed its meaning.
        image = photo.read() if version_of(photo) == queued.version else None
        if image is None or version_of(photo) != queued.version:
            self._enqueue(Found([photo]))
            self._finder.forget_last_scan()  # The file may be back by then, as after an outage.
            return None
        # Some programs make a file its full size first, and then fill it.
        if image.endswith(bytes(64)) and not queued.waited_long:
            self._postpone(queued)
            return None
        try:
            images.decode(image, 1, self._limits)  # This fails on a copy that has stalled.
            fitted = images.fit_record(image, self._limits)
            return self._follower.update_for(queued.version, photo, image, fitted)
        except SampleError as error:
            if image or not queued.waited_long:
                log.warning("skipped %r until it changes: %s", photo.name, error)
            if image:
                self._damaged.add(queued.version)
            else:  # Fixing a file's permissions does not change its version.
                self._postpone(queued)
            return None
