"""A sensor's episodes, each with a few frames that differ. The library keeps them."""

import itertools
import threading
import time
from typing import NamedTuple

from onstream_api.monitoring.views import Seen
from onstream_api.sensors.state import UNAVAILABLE, UNKNOWN
from onstream_core.config.limits import Limits
from onstream_core.config.settings import MB
from onstream_core.doubt import sketches
from onstream_core.library import episodes
from onstream_core.library.episodes import Episode
from onstream_core.library.reading import Library
from onstream_core.library.transaction import writing

MAX_FRAMES = 3  # of one episode
FURTHER = 1.5  # A frame replaces another if it is this many times as far from the rest.
MAX_UNSAVED = 30  # episodes
PICTURE_BYTES_A_DAY, PICTURE_BYTES_AT_ONCE = 1000 * MB, 50 * MB


class Allowance:
    """The bytes of pictures that may be written, so that a state that flaps spares the disk."""

    def __init__(self) -> None:
        self._left, self._at = float(PICTURE_BYTES_AT_ONCE), time.monotonic()

    def take(self, size: int) -> bool:
        earned, self._at = (time.monotonic() - self._at) / 86_400, time.monotonic()
        self._left = min(self._left + earned * PICTURE_BYTES_A_DAY, PICTURE_BYTES_AT_ONCE)
        if has_room := size <= self._left:
            self._left -= size
        return has_room


class Draft(NamedTuple):
    state: str
    since: float
    frames: tuple[Seen, ...] = ()


class Timeline:
    """One thread calls `note`, which never waits for the library. Any may call the rest."""

    def __init__(self, sensor: str, library: Library | None, allowance: Allowance) -> None:
        self._sensor, self._library, self._allowance = sensor, library, allowance
        self._current: Draft | None = None
        self._unsaved: dict[float, Draft] = {}  # by its start, oldest first
        self._stored_start: float | None = None
        self._considered, self._saving = "", threading.Lock()

    @property
    def picture(self) -> bytes | None:
        """The first of the current episode."""
        return self._current.frames[0].image if self._current and self._current.frames else None

    @property
    def has_unsaved(self) -> bool:
        return bool(self._unsaved)

    def resume(self) -> Episode | None:
        """The last stored episode. If that goes on, it keeps the frames that it has."""
        last = next(reversed(self._stored()), None)
        self._stored_start = last.since if last and last.frames else None
        return last

    def note(self, state: str, since: float, seen: Seen | None, copy_distance: float) -> None:
        """`seen` is the newest frame, if its answer is this state."""
        old = self._current
        draft = old if old and old.since == since else Draft(state, since)
        if seen and seen.image and (draft is not old or seen.answer.id != self._considered):
            self._considered = seen.answer.id
            # Frames that are all unknown need not show the same thing.
            most = 1 if state in (UNKNOWN, UNAVAILABLE) else MAX_FRAMES
            if (frames := _varied(draft.frames, seen, most, copy_distance)) != draft.frames:
                draft = draft._replace(frames=frames)
        self._current = draft
        if draft is not old and self._library and since != self._stored_start:
            self._unsaved = dict([*(self._unsaved | {since: draft}).items()][-MAX_UNSAVED:])

    def save(self) -> None:
        """Raises `LibraryError`."""
        with self._saving:
            if not (self._library and (drafts := [*self._unsaved.values()])):
                return
            with writing(self._library, Limits()) as transaction:
                for state, since, frames in drafts:
                    affordable = (seen for seen in frames if self._allowance.take(len(seen.image)))
                    images = {seen.answer.id: seen.image for seen in affordable}
                    episodes.write_episode(transaction, self._sensor, Episode(state, since), images)
            self._unsaved = {at: new for at, new in self._unsaved.items() if new not in drafts}

    def read(self) -> list[Episode]:
        """Oldest first."""
        self.save()
        return self._stored()

    def image(self, frame: str) -> bytes | None:
        library = self._library
        return episodes.read_picture(library, self._sensor, frame) if library else None

    def delete(self) -> None:
        with self._saving:
            library, self._library = self._library, None
            if library:
                with writing(library, Limits()) as transaction:
                    episodes.delete_episodes(transaction, self._sensor)

    def _stored(self) -> list[Episode]:
        return episodes.read_episodes(self._library, self._sensor) if self._library else []


def _varied(kept: tuple[Seen, ...], new: Seen, most: int, copy_distance: float) -> tuple[Seen, ...]:
    """The first frame always stays."""
    if not kept:
        return (new,)
    if len(kept) < most:
        return (*kept, new) if _least_gap((*kept, new)) > copy_distance else kept
    swaps = [(*kept[:n], *kept[n + 1 :], new) for n in range(1, len(kept))]
    best = max(swaps, key=_least_gap, default=None)
    return best if best and _least_gap(best) > FURTHER * _least_gap(kept) else kept


def _least_gap(frames: tuple[Seen, ...]) -> float:
    known = [(seen.features, seen.space) for seen in frames if seen.features is not None]
    points = (sketches.sketch(features[None], space) for features, space in known)
    gaps = (sketches.distances(*pair).item() for pair in itertools.combinations(points, 2))
    return min(gaps) if len(known) == len(frames) else 0
