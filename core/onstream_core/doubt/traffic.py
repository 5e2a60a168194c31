"""Each camera's recent photos. An answer is `sure` only on evidence that resembles them."""

import math
import threading
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from onstream_core.doubt import shift, sketches
from onstream_core.doubt.accuracy import Accuracy, if_telling
from onstream_core.doubt.evidence import Evidence
from onstream_core.doubt.verdicts import Judge, Judgement, Sighting
from onstream_core.networks.model import Floats
from onstream_core.wire.tally import Audit

WINDOW = 200  # scenes. A near-copy takes the place of its earlier photo.
WEIGH_EVERY = 10  # new scenes, or more often while there are few
ENOUGH_AUDITS, MORE_AUDITS = 30, 10  # for an accuracy, and if its interval is still too wide
FEWEST_TAUGHT = 40  # photos. Until then, a label is better spent on teaching than on an audit.
MAX_CAMERAS = 64
IDLE_FOR = 24 * 3600  # seconds behind the other cameras, after which one no longer counts


class Summary(Struct, frozen=True):
    """What is remembered of a camera's traffic when its photos are gone."""

    camera: str = ""
    seen_at: float = 0.0
    model: int = 0  # the stamp of the judge that last weighed it
    similar: Accuracy | None = None  # of the taught photos that stand in for it
    shifted_at: float | None = None  # None unless it is shifted now
    # The start of the last shift in which the model learned. One that passes leaves no mark.
    adapted_at: float | None = None

    @property
    def is_shifted(self) -> bool:
        return self.shifted_at is not None

    @property
    def begun(self) -> float:
        """Audits of earlier answers say nothing of this traffic's accuracy."""
        return self.shifted_at or self.adapted_at or 0.0


@dataclass(frozen=True)
class Standing:
    """How far a model can be trusted on one camera. `camera` is empty for those with no name."""

    camera: str
    shifted: bool
    accuracy: Accuracy | None
    estimates: tuple[Accuracy, ...]
    can_be_sure: bool
    labels_needed: int  # from the review queue, roughly, until `accuracy` has a value


class Traffic:
    """Any thread may use it. It has no clock and no I/O."""

    def __init__(self, summary: Summary | None = None) -> None:
        self.summary = summary or Summary()
        self._window: list[tuple[float, Sighting]] = []  # with their times, oldest first
        self._space, self._token = "", object()  # of the judge that last weighed them
        self._evidence, self._unweighed = Evidence(), 0
        self._lock = threading.RLock()

    def __len__(self) -> int:
        return len(self._window)

    @property
    def is_telling(self) -> bool:
        """Whether it has been seen to differ from the taught photos, or could have been."""
        known = self.summary
        return bool(known.similar) or known.is_shifted or known.adapted_at is not None

    def answer(self, judge: Judge, seen: Sighting, now: float = 0.0) -> Judgement:
        """Takes note of a new photo, and gives its verdict."""
        with self._lock:
            self._note(judge, seen, now)
            return self.verdict(judge, seen)

    def answer_all(self, judge: Judge, sightings: list[Sighting]) -> list[Judgement]:
        """For photos that are all at hand. The first ones are judged in the light of the next."""
        with self._lock:
            for seen in sightings[: shift.SPAN]:
                self._note(judge, seen, 0.0)
            self._catch_up(judge, leeway=0)
            first = [self.verdict(judge, seen) for seen in sightings[: shift.SPAN]]
            return first + [self.answer(judge, seen) for seen in sightings[shift.SPAN :]]

    def verdict(self, judge: Judge, seen: Sighting) -> Judgement:
        with self._lock:
            self._catch_up(judge, leeway=min(WEIGH_EVERY - 1, len(self._window) // 8))
            # A few scenes cannot show a shift, so each must be familiar by itself.
            may_be_sure = len(self._window) >= shift.FEWEST or judge.is_familiar(seen)
            sure_from = self._evidence.sure_from if may_be_sure else {}
            return judge.verdict(seen, sure_from.get(seen.answer, math.inf))

    def standing(self, judge: Judge) -> Standing:
        with self._lock:
            self._catch_up(judge, leeway=0)
            summary, evidence = self.summary, self._evidence
        audited, audits = evidence.audited, evidence.audited.count if evidence.audited else 0
        # After a shift, the taught photos can flatter a model by 25 points.
        is_as_taught = summary.adapted_at is None
        guess = _safer(summary.similar, judge.findings.accuracy) if is_as_taught else None
        if audits >= ENOUGH_AUDITS or (audited and guess and audited.high < guess.value):
            guess = audited
        is_known = len(judge.model.classes) > 1 and not summary.is_shifted
        accuracy = if_telling(guess) if is_known else None
        needed = max(ENOUGH_AUDITS - audits, MORE_AUDITS) + max(FEWEST_TAUGHT - judge.taught, 0)
        return Standing(
            camera=summary.camera,
            shifted=summary.is_shifted,
            accuracy=accuracy,
            estimates=tuple(filter(None, map(if_telling, (audited, summary.similar)))),
            can_be_sure=any(map(math.isfinite, evidence.sure_from.values())),
            labels_needed=0 if accuracy else needed,
        )

    def _note(self, judge: Judge, seen: Sighting, now: float) -> None:
        self._follow(judge)
        window = self._window
        gaps = sketches.distances(seen.sketch[None], self._sketches())[0]
        if len(window) and gaps.min() <= judge.copy_distance / 2:
            del window[gaps.argmin()]
        else:
            self._unweighed += 1
        window.append((now, seen))
        del window[:-WINDOW]
        self.summary = replace(self.summary, seen_at=now)

    def _sketches(self) -> Floats:
        rows = [seen.sketch for _, seen in self._window]
        return np.array(rows, np.float32).reshape(-1, sketches.WIDTH)

    def _follow(self, judge: Judge) -> None:
        if judge.token is self._token:
            return
        old = self.summary
        if self._space not in ("", judge.space):
            self._window, self.summary = [], Summary(old.camera, old.seen_at, judge.stamp)
        elif judge.stamp != old.model:
            adapted_at = old.shifted_at if old.is_shifted else old.adapted_at
            self.summary = replace(old, model=judge.stamp, similar=None, adapted_at=adapted_at)
            if judge.model.frozen:  # Otherwise features drift, and the old places stand.
                moved = zip(self._window, judge.place(self._sketches()), strict=True)
                self._window = [(t, seen._replace(place=place)) for (t, seen), place in moved]
        self._space, self._token, self._unweighed = judge.space, judge.token, WINDOW

    def _catch_up(self, judge: Judge, leeway: int) -> None:
        """Weighs the evidence again, unless no more than `leeway` scenes have come since."""
        self._follow(judge)
        if self._unweighed <= leeway:
            return
        own = [audit for audit in judge.audits if audit.camera == self.summary.camera]
        self._watch_for_shift(judge, own)
        sightings, summary = [seen for _, seen in self._window], self.summary
        evidence = Evidence.weigh(judge, sightings, own, summary.begun)
        self._evidence = evidence._replace(sure_from={}) if summary.is_shifted else evidence
        if len(sightings) >= shift.FEWEST:
            self.summary = replace(summary, similar=evidence.similar)
        self._unweighed = 0

    def _watch_for_shift(self, judge: Judge, audits: list[Audit]) -> None:
        window, old = self._window, self.summary
        if len(window) >= shift.FEWEST:
            is_shifted = shift.is_shifted(judge, [s for _, s in window], was_shifted=old.is_shifted)
        else:  # After a restart, only labels show that the model has caught up.
            is_shifted = old.is_shifted and sum(a.time >= old.begun for a in audits) < ENOUGH_AUDITS
        if is_shifted and not old.is_shifted:
            del window[: -shift.FEWEST]  # They came before the shift.
            self.summary = replace(old, shifted_at=window[0][0])
        elif not is_shifted:
            self.summary = replace(old, shifted_at=None)


def _safer(similar: Accuracy | None, taught: Accuracy | None) -> Accuracy | None:
    """Stand-ins flatter a model whose mistakes look like right answers, as missed defects do.

    So they raise the accuracy only if the traffic is clearly easier than the taught photos.
    """
    if similar and taught and similar.value > taught.value and similar.low <= taught.high:
        return taught
    return similar or taught


class Cameras:
    """The traffic of each camera. Any thread may use it."""

    def __init__(self, summaries: Iterable[Summary] = ()) -> None:
        self._traffic: dict[str, Traffic] = {}  # the one that was used last comes last
        self._lock = threading.Lock()
        self.recall(summaries)

    def __getitem__(self, camera: str) -> Traffic:
        with self._lock:
            traffic = self._traffic.pop(camera, None)
            self._traffic[camera] = Traffic(Summary(camera)) if traffic is None else traffic
            if len(self._traffic) > MAX_CAMERAS:
                del self._traffic[next(iter(self._traffic))]
            return self._traffic[camera]

    def recall(self, summaries: Iterable[Summary]) -> None:
        """Take over what another process knows of cameras whose photos this one has not seen."""
        for summary in summaries:
            if not len(own := self[summary.camera]) and summary != own.summary:
                with self._lock:
                    self._traffic[summary.camera] = Traffic(summary)

    def verdict(self, camera: str, judge: Judge, seen: Sighting) -> Judgement:
        """Of an earlier photo, which is not taken note of again."""
        traffic = self._traffic.get(camera)
        return judge.verdict(seen, math.inf) if traffic is None else traffic.verdict(judge, seen)

    def summaries(self) -> list[Summary]:
        return [traffic.summary for traffic in self._active() if traffic.summary.seen_at]

    def standings(self, judge: Judge) -> list[Standing]:
        """If no camera has sent enough to say anything of, one for photos like the taught ones."""
        found = {traffic: traffic.standing(judge) for traffic in self._active()}
        telling = [each for t, each in found.items() if each.estimates or t.is_telling]
        return sorted(telling, key=lambda each: each.camera) or [self[""].standing(judge)]

    def to_audit(self, judge: Judge) -> dict[str, float]:
        """The cameras whose accuracy only audits can tell, and since when their photos count."""
        standings = self.standings(judge) if judge.taught >= FEWEST_TAUGHT else []
        return {s.camera: self[s.camera].summary.begun for s in standings if s.labels_needed}

    def _active(self) -> list[Traffic]:
        with self._lock:
            every = [*self._traffic.values()]
        oldest = max((traffic.summary.seen_at for traffic in every), default=0) - IDLE_FOR
        return [traffic for traffic in every if not 0 < traffic.summary.seen_at < oldest]
