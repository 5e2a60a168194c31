"""Chooses the photos whose labels would teach the most, and mixes in audits.

The choice is a greedy coverage of the pool in which doubtful photos count for more: uncertainty
herding (Bae et al., 2025). It has no clock and no I/O.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from onstream_api.review.pool import AUDIT_ONE_IN, MAX_COPIES, Photo, Pool, Slots
from onstream_core.doubt import sketches
from onstream_core.doubt.verdicts import Verdict
from onstream_core.networks.model import Floats
from onstream_core.wire.feedback import Reason

MAX_CANDIDATES = 500
MAX_OTHERS = 1500  # photos, besides the candidates, whose coverage is counted
REACH = 1.2  # in copy distances: how far one label's lesson carries
MIN_REACH = 0.01
DOUBT_POWER = 3


class Item(NamedTuple):
    photo: Photo
    reason: Reason
    similar: list[Photo]


class Ranking:
    """Ranks the photos in the `free` slots.

    `coming` holds the sketches of photos whose labels the model may not have learned yet. Photos
    within `copy_distance` belong to one burst, and within half of it they are shown as one.
    """

    def __init__(self, pool: Pool, free: Slots, coming: Floats, copy_distance: float) -> None:
        self._pool, self._coming = pool, coming
        self._reach = max(REACH * copy_distance, MIN_REACH)
        self._grouped_within = grouping_distance(copy_distance)
        self._free = free[np.argsort([pool.photos[slot].key for slot in free.tolist()])]
        self._is_open = np.zeros(len(pool.sketches), bool)
        self._is_open[free] = True

    def items(
        self, done: int, is_drawn: Callable[[Photo], bool], *, audits_only: bool = False
    ) -> Iterator[Item]:
        """Best first. Counting the `done` photos before these, every tenth one is an audit.

        Before those come the abnormal photos, and then all for which `is_drawn` holds, as audits
        in a random order.
        """
        photos = self._pool.photos
        abnormal = [slot for slot in self._free.tolist() if photos[slot].judgement.abnormal]
        abnormal.sort(key=lambda slot: photos[slot].judgement.abnormality or 0, reverse=True)
        self._is_open[abnormal if audits_only else []] = False
        yield from (self._take(slot) for slot in abnormal if self._is_open[slot])
        for slot in self._free.tolist():
            if (
                self._is_open[slot]
                and (photo := self._pool.photos[slot]).was_answered
                and is_drawn(photo)
            ):
                yield self._take(slot)._replace(reason=Reason.AUDIT)
        is_audit = self._pool.is_audit[self._free]
        audits = (slot for slot in self._free[is_audit].tolist() if self._is_open[slot])
        others = iter(()) if audits_only else self._by_coverage(self._free[~is_audit])
        while True:
            done += 1
            first, second = (others, audits) if done % AUDIT_ONE_IN else (audits, others)
            if (slot := next(first, None)) is None and (slot := next(second, None)) is None:
                return
            yield self._take(slot)

    def _take(self, slot: int) -> Item:
        pool, photo = self._pool, self._pool.photos[slot]
        self._is_open[slot] = False
        near = sketches.distances(pool.sketches[[slot]], pool.sketches)[0]
        # An audit is always shown on its own, or common scenes would be missing from the audits.
        copies = pool.copies(photo, near, self._grouped_within)
        copies = copies[self._is_open[copies] & ~pool.is_audit[copies]]
        copies = copies[near[copies].argsort(kind="stable")]
        similar = [n for n in copies.tolist() if pool.photos[n].guess == photo.guess]
        self._is_open[similar] = False
        is_new = not photo.top or photo.judgement.verdict is Verdict.UNKNOWN
        is_audit = pool.is_audit[slot] and not photo.judgement.abnormal  # which comes out of turn
        reason = Reason.AUDIT if is_audit else Reason.NEW if is_new else Reason.DOUBT
        return Item(photo, reason, [pool.photos[n] for n in similar[:MAX_COPIES]])

    def _by_coverage(self, slots: Slots) -> Iterator[int]:
        """The candidates are the photos that need a label most. `slots` are in a random order."""
        coming = [self._coming]
        while len(slots := slots[self._is_open[slots]]):
            judgements = [self._pool.photos[slot].judgement for slot in slots.tolist()]
            margins, nearest = np.array([(j.margin, j.distance) for j in judgements], np.float32).T
            points = self._pool.sketches[slots]
            soon = sketches.distances(points, np.concatenate(coming)).min(1, initial=1)
            weights = (1.01 - margins) ** DOUBT_POWER
            covered = weights * self._closeness(np.minimum(nearest, soon))

            candidates = np.argsort(covered - weights, kind="stable")[:MAX_CANDIDATES]
            counted = np.union1d(candidates, np.arange(min(len(slots), MAX_OTHERS)))
            gaps = sketches.distances(points[candidates], points[counted])
            gaps[np.arange(len(candidates)), counted.searchsorted(candidates)] = 0
            covers, covered = weights[counted] * self._closeness(gaps), covered[counted]
            while len(left := np.flatnonzero(self._is_open[slots[candidates]])):
                best = left[np.maximum(covers, covered).sum(1)[left].argmax()]
                covered = np.maximum(covered, covers[best])
                coming.append(points[[candidates[best]]])
                yield int(slots[candidates[best]])

    def _closeness(self, distances: Floats) -> Floats:
        # The cap keeps results clear of denormal numbers, on which a CPU is very slow.
        closeness: Floats = np.exp(-np.minimum(distances / self._reach, 30))
        return closeness


def grouping_distance(copy_distance: float) -> float:
    """Stricter than a burst, since a whole group may get one label unseen."""
    return max(copy_distance / 2, sketches.SAME)
