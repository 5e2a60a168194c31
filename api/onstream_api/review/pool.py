"""A bounded pool of unlabelled predictions, which keeps variety. It has no clock and no I/O."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from onstream_core.doubt import pixel_features, sketches
from onstream_core.doubt.verdicts import NO_EVIDENCE, Judgement, Verdict
from onstream_core.networks.model import Floats
from onstream_core.wire.feedback import Prediction
from onstream_core.wire.records import id_key

CAPACITY = 5000
AUDIT_ONE_IN = 10
AUDIT_SHARE = 0.1  # of the pool, at most
MAX_COPIES = 100  # of one scene
HALF_LIFE = 12 * 3600  # seconds, of a photo's claim to stay in a full pool

Slots = NDArray[np.intp]


@dataclass(eq=False, slots=True)
class Photo:
    """One unlabelled prediction, without its image."""

    id: str
    key: int  # a hash of its id, which also serves as its lot in a random draw
    time: float
    top: list[tuple[str, float]]
    judgement: Judgement
    space: str
    features: NDArray[np.float16]
    camera: str = ""
    judged_by: object = None  # the judge that last renewed `top` and `judgement`
    # If it came before any model, its thumbnail, which finds its near-copies from then on:
    thumbnail: NDArray[np.int16] | None = None

    @classmethod
    def of(cls, prediction: Prediction) -> Self:
        """Any client can write to the topic, so the details may be missing or damaged."""
        name, answer = prediction.id, prediction.answer
        top, features = [(answer, 0.0)] if answer else [], np.empty(0, np.float16)
        photo = cls(
            name, id_key(name), prediction.time, top, NO_EVIDENCE, "", features, prediction.camera
        )
        if given := prediction.details:
            with suppress(ValueError):
                verdict, features = Verdict(given.verdict), np.frombuffer(given.features, "<f2")
                photo.judgement = Judgement(
                    verdict, given.novelty, given.margin, given.distance, given.abnormality
                )
                photo.top, photo.space = given.top, given.space
                photo.features = np.nan_to_num(features)
                if given.space == pixel_features.SPACE:
                    photo.thumbnail = pixel_features.levels(photo.features)
        return photo

    @property
    def guess(self) -> str | None:
        return self.top[0][0] if self.top else None

    @property
    def was_answered(self) -> bool:
        """Whether anybody was served a guess for it. Otherwise it cannot be an audit."""
        return bool(self.top) and self.thumbnail is None

    def sketch(self) -> Floats:
        features: NDArray[np.floating] = self.features
        space = self.space
        if self.thumbnail is not None:
            features, space = pixel_features.of(self.thumbnail), pixel_features.SPACE
        sketch: Floats = sketches.sketch(features[None], space)[0]
        return sketch


class Pool:
    """When it is full, the photo that is most like another one leaves, so a flood evicts itself.

    A random tenth of the arrivals is drawn for audits, and stays until newer ones replace it.
    """

    def __init__(self, capacity: int = CAPACITY) -> None:
        self.slots: dict[str, int] = {}  # by id
        self.photos: dict[int, Photo] = {}  # by slot
        self.is_audit = np.zeros(capacity, bool)
        self.sketches = np.zeros((capacity, sketches.WIDTH), np.float32)  # zero for a free slot
        self._free = [*reversed(range(capacity))]
        self._used = 0  # No slot from this one on has ever held a photo.
        self._times = np.zeros(capacity)
        # The logarithm of the distance to the nearest photo on arrival, plus a bonus for recency.
        self._claims = np.zeros(capacity)

    def __len__(self) -> int:
        return len(self.slots)

    def __iter__(self) -> Iterator[Photo]:
        return iter(self.photos.values())

    def __getitem__(self, name: str) -> Photo:
        return self.photos[self.slots[name]]

    def claim(self, name: str) -> float:
        return float(self._claims[self.slots[name]])

    def add(self, photos: Sequence[Photo], copy_distance: float) -> list[Photo]:
        """A photo replaces one with the same id. Returns those that have left to make room."""
        if not photos:
            return []
        new, evicted = np.stack([photo.sketch() for photo in photos]), []
        used = min(self._used + len(photos), len(self.sketches))
        to_pool, to_new = (
            sketches.distances(new, self.sketches[:used]),
            sketches.distances(new, new),
        )
        for n, photo in enumerate(photos):
            if photo.id in self.slots:
                to_pool[:, self.remove(photo.id)] = 1
            copies = self.copies(photo, to_pool[n], copy_distance)
            if leaving := self._to_evict(copies[~self.is_audit[copies]]):
                to_pool[:, self.remove(leaving.id)] = 1
                evicted.append(leaving)
            gap = max(min(float(to_pool[n].min()), photo.judgement.distance), sketches.SAME)
            gap = 1 if photo.judgement.abnormal else gap
            slot = self._put(photo, new[n], claim=np.log2(gap) + photo.time / HALF_LIFE)
            to_pool[:, slot] = to_new[:, n]
        return evicted

    def restore(self, photo: Photo, claim: float) -> list[Photo]:
        """Like `add`, for a photo whose claim has been weighed before."""
        if leaving := self._to_evict(copies=np.empty(0, np.intp)):
            self.remove(leaving.id)
        self._put(photo, photo.sketch(), claim)
        return [leaving] if leaving else []

    def remove(self, name: str) -> int:
        slot = self.slots.pop(name)
        del self.photos[slot]
        self.sketches[slot], self.is_audit[slot] = 0, False
        self._free.append(slot)
        return slot

    def copies(self, photo: Photo, distances: Floats, copy_distance: float) -> Slots:
        """The slots of its near-copies. `copy_distance` is that of a model's features."""
        if (own := photo.thumbnail) is None:
            near = np.flatnonzero(distances <= copy_distance).tolist()
            # A small defect hardly moves the features of the whole photo.
            abnormal = photo.judgement.abnormal
            alike = [n for n in near if self.photos[n].judgement.abnormal == abnormal]
            return np.array(alike, np.intp)
        near = np.flatnonzero(distances <= pixel_features.COPY_DISTANCE).tolist()
        others = ((slot, self.photos[slot].thumbnail) for slot in near)
        alike = [slot for slot, other in others if pixel_features.are_alike(own, other)]
        return np.array(alike, np.intp)

    def most_varied(self, names: Collection[str], count: int) -> list[str]:
        """One audit among these, if there is any, then abnormal ones, then the most unusual."""
        slots = np.array([self.slots[name] for name in sorted(names)])
        points, rest = self.sketches[slots], np.delete(self.sketches[: self._used], slots, 0)
        gaps = sketches.distances(points, rest).min(1, initial=1)
        chosen, audits = [], np.flatnonzero(self.is_audit[slots])
        urgency = np.array([bool(self.photos[slot].judgement.abnormal) for slot in slots])
        for n in range(min(count, len(slots))):
            best = audits[0] if len(audits) and not n else (gaps + urgency).argmax()
            gaps = np.minimum(gaps, sketches.distances(points[[best]], points)[0])
            gaps[best] = -2
            chosen.append(self.photos[slots[best]].id)
        return chosen

    def _to_evict(self, copies: Slots) -> Photo | None:
        if len(copies) >= MAX_COPIES:
            return self.photos[int(copies[self._times[copies].argmin()])]
        if self._free:
            return None
        return self.photos[int(np.where(self.is_audit, np.inf, self._claims).argmin())]

    def _put(self, photo: Photo, sketch: Floats, claim: float) -> int:
        slot = self.slots[photo.id] = self._free.pop()
        self.photos[slot], self.sketches[slot], self._times[slot] = photo, sketch, photo.time
        self._used, self._claims[slot] = max(self._used, slot + 1), claim
        if photo.was_answered and photo.key % AUDIT_ONE_IN == 0:
            self.is_audit[slot] = True
            if len(audits := np.flatnonzero(self.is_audit)) > AUDIT_SHARE * len(self.sketches):
                self.is_audit[audits[self._times[audits].argmin()]] = False
        return slot
