"""Publishes predictions in the background, so that late labels can be matched to them."""

import logging
import queue
import threading
import time
from contextlib import suppress
from typing import NamedTuple

from PIL import Image

from onstream_core import images
from onstream_core.bus import Bus
from onstream_core.config.limits import Limits
from onstream_core.config.settings import MB
from onstream_core.errors import BusDownError, BusError, SampleError
from onstream_core.library.files import sha256_of
from onstream_core.outages import StoppedError, retry_until_bus_returns
from onstream_core.wire import feedback
from onstream_core.wire.messages import Topic
from onstream_core.wire.records import Record, content_id

MAX_QUEUED = 1000
MAX_QUEUED_BYTES = 100 * MB  # Beyond this, only the pixels that the model saw are queued.
MAX_FILE_BYTES = 100_000  # A larger file is recorded as a smaller JPEG.
RECORDED_SIDE = 512  # of that JPEG, or twice the model's
FLUSH_SECONDS = 0.025  # at least, between two flushes
STOP_CHECK_SECONDS = 0.1
REFUSAL_PAUSE_SECONDS = 2  # A refusal resets the Kafka connection, which the whole API shares.

log = logging.getLogger(__name__)


def image_to_record(file: bytes, model_side: int, limits: Limits) -> bytes:
    if len(file) <= MAX_FILE_BYTES:
        return file
    return images.fit_record(
        images.shrink(file, max(RECORDED_SIDE, 2 * model_side), limits), limits
    )


class QueuedPrediction(NamedTuple):
    id: str
    image: bytes | images.Pixels
    side: int
    label: str
    model_version: int
    time: float
    details: feedback.Details | None
    camera: str

    def record(self, limits: Limits) -> Record:
        if isinstance(self.image, bytes):
            image = image_to_record(self.image, self.side, limits)
        else:
            image = images.encode(Image.fromarray(self.image), "JPEG")
        record = feedback.prediction(
            self.id, image, self.label, self.model_version, self.time, self.details
        )
        if self.camera:
            record.headers["camera"] = self.camera.encode()
        if isinstance(file := self.image, bytes) and file is not image:
            record.headers["original"] = f"{sha256_of(file)} {content_id(file)}".encode()
        return record


class Recorder:
    """No request waits for it. Predictions that overflow its queue or are refused are dropped."""

    def __init__(self, bus: Bus, limits: Limits) -> None:
        self._bus, self._limits = bus, limits
        self._queue: queue.Queue[QueuedPrediction] = queue.Queue(MAX_QUEUED)
        self._unsent: list[Record] = []
        self._overflowed = self._refused = 0  # separate, because different threads count them
        self._bytes_added = self._bytes_taken = 0  # of queued files; separate for the same reason
        self._logged_refusal: str | None = None
        self._has_news, self._flushing = threading.Event(), threading.Lock()

    @property
    def dropped(self) -> int:
        return self._overflowed + self._refused

    def add(
        self,
        name: str,
        file: bytes,
        pixels: images.Pixels,
        label: str,
        version: int,
        details: feedback.Details | None = None,
        camera: str = "",
    ) -> None:
        has_room = self._bytes_added - self._bytes_taken + len(file) <= MAX_QUEUED_BYTES
        image = file if has_room else pixels
        try:
            self._queue.put_nowait(
                QueuedPrediction(
                    name, image, len(pixels), label, version, time.time(), details, camera
                )
            )
            self._bytes_added += len(file) * has_room
            self._has_news.set()
        except queue.Full:
            self._overflowed += 1

    def run(self, stop: threading.Event) -> None:
        """Flush whatever comes until `stop` is set, and once more after that."""
        pause, stopping = FLUSH_SECONDS, False
        with suppress(StoppedError):
            while not stopping:
                stopping, refused_before = stop.wait(pause), self._refused
                has_news = self._has_news.wait(0 if stopping else STOP_CHECK_SECONDS)
                self._has_news.clear()
                retry_until_bus_returns(self.flush, stop, "prediction recorder")
                pause = FLUSH_SECONDS * has_news
                if self._refused > refused_before:
                    pause = REFUSAL_PAUSE_SECONDS

    def flush(self) -> None:
        """Publish the queue. After a `BusDownError`, the next call sends the same records first."""
        with self._flushing:
            self._publish_unsent()
            for _ in range(self._queue.qsize()):
                queued = self._queue.get()
                self._bytes_taken += len(queued.image) if isinstance(queued.image, bytes) else 0
                try:
                    self._unsent.append(queued.record(self._limits))
                except SampleError:  # It could be decoded at the model's size, but not at this one.
                    self._refused += 1
            self._publish_unsent()

    def _publish_unsent(self) -> None:
        if self._unsent and self._publish(self._unsent) is not None:
            self._publish_one_by_one()
        self._unsent = []

    def _publish_one_by_one(self) -> None:
        """Save what can be saved of a refused batch.

        A bus refuses either the whole topic or records over some size. So the smallest record goes
        first, and the first refusal applies to all that are left.
        """
        self._unsent.sort(key=lambda record: record.size, reverse=True)
        while self._unsent and (refusal := self._publish(self._unsent[-1:])) is None:
            self._unsent.pop()
        self._refused += len(self._unsent)
        if self._unsent and refusal != self._logged_refusal:
            self._logged_refusal = refusal
            log.warning("%s. Refused predictions are dropped, and get no late label.", refusal)

    def _publish(self, records: list[Record]) -> str | None:
        """Return the bus's reason if it refuses the records, which retrying would not change."""
        try:
            self._bus.publish(Topic.PREDICTIONS, records)
        except BusDownError:
            raise
        except BusError as error:
            return str(error)
        return None
