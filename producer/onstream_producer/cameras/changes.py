"""Chooses the frames that are worth an answer, by comparing small thumbnails."""

import math
from collections.abc import Mapping
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from onstream_core import images
from onstream_core.wire.layout import Region
from onstream_producer.cameras.pictures import Scaler, TimedFrame
from onstream_producer.settings import FrameSettings

K = TypeVar("K")
Thumbnail = NDArray[np.float32]  # [height, width, 3], from 0 to 255

THUMBNAIL_SIDE = 64  # Each of its pixels is the mean of many, which cancels a sensor's noise.
PICTURE_SIDE = 1024
TOLERANCE = 16  # levels of 255 by which a thumbnail's pixel may differ and count as unchanged
LIGHT_DRIFT = 0.1  # Light that changes by less than this share a second is not a change.
SLIGHT = 0.25  # the share of `min_change` that counts as movement while a scene settles
COMPARE_EVERY = 0.08  # seconds; just under the step of a camera at 10 frames a second
STILL_AFTER, STILL_COMPARE_EVERY = 6, 0.18  # seconds
ROUNDING = 1e-6  # seconds


class ChangeDetector:
    """Compares each thumbnail with the last that it kept, so a slow movement adds up to a change.

    A frame that was kept during a movement may be blurred. So when the scene comes to rest, one
    more is kept if it differs even slightly.
    """

    def __init__(self, settings: FrameSettings) -> None:
        self._min_change, self._interval = settings.min_change, 1 / settings.max_fps - ROUNDING
        self._kept = self._previous = np.empty(0, np.float32)
        self._kept_at = self._previous_at = -math.inf
        self._gain = np.ones(3)  # how the light has changed since the kept frame, by colour
        self._is_settling = False

    def is_due(self, seconds: float) -> bool:
        """Whether a frame at this time is worth the cost of a thumbnail."""
        step = STILL_COMPARE_EVERY if seconds - self._kept_at > STILL_AFTER else COMPARE_EVERY
        return seconds - self._previous_at >= min(step, self._interval)

    def keeps(self, thumbnail: Thumbnail, seconds: float) -> bool:
        previous, elapsed = self._previous, seconds - self._previous_at
        self._previous, self._previous_at = thumbnail, seconds
        if seconds - self._kept_at < self._interval:
            return False
        if not thumbnail.shape == previous.shape == self._kept.shape:
            return self._keep(thumbnail, seconds)
        self._follow_light(thumbnail, elapsed)
        change = _changed_share(thumbnail, np.minimum(self._kept * self._gain, 255))
        if change >= self._min_change:
            self._is_settling = True
            return self._keep(thumbnail, seconds)
        slight = SLIGHT * self._min_change
        if self._is_settling and _changed_share(thumbnail, previous) < slight:
            self._is_settling = False
            return change >= slight and self._keep(thumbnail, seconds)
        return False

    def _keep(self, thumbnail: Thumbnail, seconds: float) -> bool:
        self._kept, self._kept_at, self._gain = thumbnail, seconds, np.ones(3)
        return True

    def _follow_light(self, thumbnail: Thumbnail, elapsed: float) -> None:
        """The median ignores an object that covers less than half of the picture."""
        gain = np.median((thumbnail + 1) / (self._kept + 1), axis=(0, 1))
        step = 1 + LIGHT_DRIFT * min(elapsed, 1)
        self._gain = np.clip(gain, self._gain / step, self._gain * step)


def _changed_share(one: Thumbnail, other: Thumbnail) -> float:
    red, green, blue = (np.abs(one - other) > TOLERANCE).T
    return float(np.count_nonzero(red | green | blue) / red.size)


class FrameSelector(Generic[K]):
    """Applies the top rate and a change detector to each region of one source's frames."""

    def __init__(self, settings: FrameSettings) -> None:
        self._settings, self._detectors = settings, dict[K, ChangeDetector]()
        self._small, self._large = Scaler(THUMBNAIL_SIDE), Scaler(PICTURE_SIDE)

    def select(self, timed: TimedFrame, regions: Mapping[K, Region]) -> dict[K, bytes]:
        """Returns a JPEG file of each region that is worth an answer."""
        (frame, seconds), known = timed, self._detectors
        detectors = {key: known.get(key) or ChangeDetector(self._settings) for key in regions}
        self._detectors, due = detectors, [k for k in regions if detectors[k].is_due(seconds)]
        thumbnails = zip(due, self._small.pictures(frame, [regions[k] for k in due]), strict=True)
        kept = [k for k, t in thumbnails if detectors[k].keeps(np.asarray(t, np.float32), seconds)]
        pictures = zip(kept, self._large.pictures(frame, [regions[k] for k in kept]), strict=True)
        return {key: images.encode(picture, "JPEG") for key, picture in pictures}

    def forget(self, *keys: K) -> None:
        """Select these regions, or all, from the next frame whatever it shows."""
        for key in keys or [*self._detectors]:
            del self._detectors[key]
