"""One camera's recent photos. An answer is `sure` only on evidence that resembles them."""

import math
import threading
from collections import deque
from typing import Self

import msgspec
import numpy as np

from onstream_core.doubt import shift, sketches
from onstream_core.doubt.evidence import Evidence
from onstream_core.doubt.verdicts import Judge, Judgement, Sighting

WINDOW = 200  # photos
WEIGH_EVERY = 10  # photos, or more often while there are few


class Traffic:
    """Any thread may use it. It has no clock and no I/O."""

    def __init__(self, camera: str = "") -> None:
        self.camera = camera
        self.is_shifted = False
        self.since = 0.0  # Audits of earlier answers say nothing of this traffic.
        self._window: deque[tuple[float, Sighting]] = deque(maxlen=WINDOW)  # with their times
        self._space, self._token = "", object()  # of the judge that last weighed them
        self._evidence, self._unweighed = Evidence(), 0
        self._lock = threading.RLock()

    @property
    def seen_at(self) -> float:
        with self._lock:
            return self._window[-1][0] if self._window else 0.0

    def answer(self, judge: Judge, seen: Sighting, now: float = 0.0) -> Judgement:
        """Takes note of a new photo, and gives its verdict."""
        with self._lock:
            self._follow(judge)
            self._window.append((now, seen))
            self._unweighed += 1
            return self.verdict(judge, seen)

    def verdict(self, judge: Judge, seen: Sighting) -> Judgement:
        with self._lock:
            self._follow(judge)
            if self._unweighed >= min(WEIGH_EVERY, 1 + len(self._window) // 8):
                self._weigh(judge)
            return judge.verdict(seen, self._evidence.sure_from.get(seen.answer, math.inf))

    def evidence(self, judge: Judge) -> Evidence:
        """It also brings `is_shifted` and `since` up to date."""
        with self._lock:
            self._follow(judge)
            if self._unweighed:
                self._weigh(judge)
            return self._evidence

    def _follow(self, judge: Judge) -> None:
        if judge.token is self._token:
            return
        if judge.space != self._space:
            self._window.clear()
            self.is_shifted = False
        if judge.model.frozen and self._window:  # Otherwise features drift, and old places stand.
            places = judge.place(np.stack([seen.sketch for _, seen in self._window]))
            moved = zip([*self._window], places, strict=True)
            self._window = deque(((t, s._replace(place=p)) for (t, s), p in moved), WINDOW)
        self._space, self._token, self._unweighed = judge.space, judge.token, WINDOW

    def _weigh(self, judge: Judge) -> None:
        window, was_shifted = self._window, self.is_shifted
        self.is_shifted = shift.is_shifted(judge, [s for _, s in window], was_shifted=was_shifted)
        while self.is_shifted and not was_shifted and len(window) > shift.FEWEST:
            window.popleft()  # It came before the shift.
        if self.is_shifted and window:
            self.since = window[0][0]
        audits = [a for a in judge.audits if a.camera == self.camera and a.time >= self.since]
        evidence = Evidence.weigh(judge, [seen for _, seen in window], audits)
        self._evidence = evidence._replace(sure_from={}) if self.is_shifted else evidence
        self._unweighed = 0
