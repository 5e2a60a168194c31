"""The review queue: ranks the photos that wait in the library, and offers them to reviewers."""

import logging
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import islice

import numpy as np

from onstream_api.review.frames import BATCH
from onstream_api.review.intake import Intake
from onstream_api.review.pool import Photo
from onstream_api.review.ranking import Item, Ranking, grouping_distance
from onstream_core import images
from onstream_core.bus import Bus
from onstream_core.config.limits import Limits
from onstream_core.doubt import pixel_features, sketches
from onstream_core.doubt.traffic import Cameras
from onstream_core.doubt.verdicts import Judge
from onstream_core.errors import BusError, LibraryError, SampleError
from onstream_core.library import waiting
from onstream_core.library.reading import Library, require
from onstream_core.library.waiting import WaitingPhoto
from onstream_core.networks.model import Outputs
from onstream_core.wire.feedback import GUESSES, Reason

JUDGED_AT_ONCE = 128
MAX_COMING = 200
MAX_UNREAD = 8 * BATCH  # A label does not wait for more predictions than this.
WORKING_SHARE = 0.05  # of the time, while predictions keep coming and nobody is reviewing
# In seconds:
IN_USE_FOR = 600  # after a request
CATCH_UP_FOR = 0.1  # before a request is answered
POLL_EVERY = 0.5

log = logging.getLogger(__name__)


class ReviewQueue:
    """`judge` returns the judge of the model in service."""

    def __init__(
        self,
        bus: Bus,
        library: Library | None,
        judge: Callable[[], Judge | None],
        cameras: Cameras,
        limits: Limits,
    ) -> None:
        self._library, self._judge, self._limits = library, judge, limits
        self._cameras = cameras
        self._intake = Intake(
            bus, library, limits, lambda: grouping_distance(self._copy_distance())
        )
        self._pool, self._lock = self._intake.pool, threading.Lock()
        self._asked_at = -math.inf

    def __len__(self) -> int:
        with suppress(LibraryError):
            return max(self._intake.count(), 0)
        return 0

    def run(self, stop: threading.Event) -> None:
        """Keep up with the bus until `stop` is set, and then save the frames that wait."""
        pause, unread = 0.0, 0
        with suppress(LibraryError, BusError), self._lock:
            self._intake.sync()
        while not stop.wait(pause):
            started, has_worked, is_flooded = time.thread_time(), False, False
            with suppress(LibraryError, BusError), self._lock:  # Others report an outage.
                is_flooded = self._intake.unread() > unread and not self._is_in_use()
                has_worked, unread = self._step(), self._intake.unread()
                self._intake.save_frames_if_due()
            rest = is_flooded * (time.thread_time() - started) / WORKING_SHARE
            pause = max(rest, 0.02 if has_worked else POLL_EVERY)
        try:
            with self._lock:
                self._take_frames()
                self._intake.save([*self._intake.unsaved])
        except (LibraryError, BusError) as error:
            log.warning("the newest frames are not kept for review: %s", error)

    def offer(self, limit: int, reviewer: str = "", *, audits_only: bool = False) -> list[Item]:
        """The best photos that no other reviewer has. They are reserved if `reviewer` is given."""
        self._asked_at, intake = time.monotonic(), self._intake
        with self._lock:
            deadline = time.monotonic() + CATCH_UP_FOR
            while self._step() and time.monotonic() < deadline:
                pass
            intake.sync()
            ranking = self._ranking(reviewer, now := time.time())
            items = [
                *islice(ranking.items(intake.done, self._draw(), audits_only=audits_only), limit)
            ]
            self._judge_again(shown := [item.photo for item in items])
            deadline = time.monotonic() + 3 * CATCH_UP_FOR
            while self._look_at_one(shown) and time.monotonic() < deadline:
                pass
            news = {
                photo: reason
                for item in items
                for photo, reason in _reasons(item)
                if not (old := intake.offers.get(photo.key))
                or photo.id in intake.unsaved
                or not old.is_up_to_date(reason, reviewer, now)
            }
            if not news:
                return items
            intake.save([photo.id for photo in news if photo.id in intake.unsaved])
            with intake.transaction() as transaction:
                reasons = {photo.key: reason for photo, reason in news.items()}
                lost = reasons.keys() - waiting.offer(transaction, reasons, reviewer, now)
                intake.offers = waiting.offers(transaction.connection)
        return [
            item._replace(similar=[copy for copy in item.similar if copy.key not in lost])
            for item in items
            if item.photo.key not in lost
        ]

    def release(self, reviewer: str) -> None:
        with self._lock, self._intake.transaction() as transaction:
            waiting.release(transaction, reviewer)

    def secure(self, name: str) -> WaitingPhoto | None:
        """The latest photo of this id, which is stored first, so that an undo can put it back."""
        with self._lock:
            self._take_frames()
            with suppress(LibraryError):
                if self._intake.unread() <= MAX_UNREAD:
                    for _ in range(MAX_UNREAD // BATCH):
                        if not self._intake.take_predictions():
                            break
                self._intake.save([name])
            frame = self._intake.frames.find(name, time.time())
        with suppress(LibraryError):
            return waiting.find(require(self._library), name) or frame
        return frame

    def image(self, name: str) -> bytes | None:
        """Of a photo that waits."""
        with suppress(LibraryError):
            if photo := waiting.find(require(self._library), name, waiting.IS_OPEN):
                return photo.image
        is_unsaved = name in self._intake.unsaved
        frame = self._intake.frames.find(name, time.time()) if is_unsaved else None
        return frame.image if frame else None

    def recent_image(self, name: str) -> bytes | None:
        """Of a frame that is still in memory, or a photo that waits."""
        frame = self._intake.frames.find(name, time.time())
        return frame.image if frame else self.image(name)

    def _is_in_use(self) -> bool:
        return time.monotonic() - self._asked_at < IN_USE_FOR

    def _take_frames(self) -> None:
        while len(self._intake.take_frames()) >= BATCH:
            pass

    def _step(self) -> bool:
        """Do a little of what is due. Returns whether there was anything."""
        if bool(self._intake.take_frames()) | self._intake.take_predictions():
            return True
        return self._is_in_use() and (self._judge_again([*self._pool]) or self._look_at_one())

    def _judge_again(self, photos: list[Photo]) -> bool:
        """Renew some guesses from their features, which last only with a frozen backbone."""
        if not ((judge := self._judge()) and judge.model.frozen and not judge.model.uses_patches):
            return False
        stale = (p for p in photos if p.judged_by is not judge.token and p.space == judge.space)
        if not (batch := [*islice(stale, JUDGED_AT_ONCE)]):
            return False
        for photo in batch:
            photo.judged_by = judge.token
        # Any client can write to the topic, so the features may not fit the model.
        if batch := [photo for photo in batch if len(photo.features) == judge.model.width]:
            features = np.stack([photo.features for photo in batch]).astype(np.float32)
            self._renew(batch, judge, Outputs(judge.model.classify(features), features))
        return True

    def _look_at_one(self, shown: list[Photo] | None = None) -> bool:
        """Run the model on a photo whose features will not do, such as one that came before any.

        A model that uses patches is run again only for the photos that are `shown`.
        """
        if not (judge := self._judge()):
            return False
        model = judge.model

        def is_due(photo: Photo) -> bool:
            if photo.judged_by is judge.token or not photo.space:
                return False
            is_foreign = (
                photo.space != judge.space if model.frozen else photo.space == pixel_features.SPACE
            )
            is_unscored = bool(judge.detector) and photo.judgement.abnormality is None
            return is_foreign or is_unscored or (model.uses_patches and shown is not None)

        if not (photo := next(filter(is_due, self._pool if shown is None else shown), None)):
            return False
        try:
            pixels = images.decode(self.image(photo.id) or b"", model.size, self._limits)
        except SampleError:
            photo.space = ""  # It keeps what it has.
            return True
        outputs = model.run(pixels[None])
        photo.space, photo.features = judge.space, outputs.features[0].astype(np.float16)
        self._pool.sketches[self._pool.slots[photo.id]] = photo.sketch()
        self._renew([photo], judge, outputs)
        return True

    def _renew(self, photos: list[Photo], judge: Judge, outputs: Outputs) -> None:
        for photo, row, seen in zip(photos, outputs[0], judge.look(outputs), strict=True):
            photo.top, photo.judged_by = judge.model.likeliest(row, GUESSES), judge.token
            photo.judgement = self._cameras.verdict(photo.camera, judge, seen)

    def _draw(self) -> Callable[[Photo], bool]:
        """Which photos are better drawn at random than ranked."""
        if (judge := self._judge()) and not judge.model.frozen:
            return lambda _: True  # Ranking by a trained network's features teaches less.
        since = self._cameras.to_audit(judge) if judge else {}
        return lambda photo: photo.time >= since.get(photo.camera, math.inf)

    def _ranking(self, reviewer: str, now: float) -> Ranking:
        pool, offers = self._pool, self._intake.offers
        reserved = {key for key, offer in offers.items() if not offer.is_free_for(reviewer, now)}
        taken = [slot for slot, photo in pool.photos.items() if photo.key in reserved]
        free = [slot for slot, photo in pool.photos.items() if photo.key not in reserved]
        coming = [photo.sketch() for photo in self._intake.labelled.values()]
        coming += [*pool.sketches[taken[:MAX_COMING]]]
        covered = np.array(coming, np.float32).reshape(-1, sketches.WIDTH)
        return Ranking(pool, np.array(free, np.intp), covered, self._copy_distance())

    def _copy_distance(self) -> float:
        judge = self._judge()
        return judge.copy_distance if judge else sketches.SAME


def _reasons(item: Item) -> list[tuple[Photo, Reason]]:
    """A near-copy of an audit was not drawn at random, so its label must not count as one."""
    reason = Reason.DOUBT if item.reason is Reason.AUDIT else item.reason
    return [(item.photo, item.reason), *((photo, reason) for photo in item.similar)]
