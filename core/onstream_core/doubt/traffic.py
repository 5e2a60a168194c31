"""Each camera's recent photos. An answer is `sure` only on evidence that resembles them."""

import math
import threading
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from onstream_core.doubt import shift
from onstream_core.doubt.accuracy import Accuracy, if_telling
from onstream_core.doubt.evidence import Evidence
from onstream_core.doubt.verdicts import Judge, Judgement, Sighting

WINDOW = 200  # photos
WEIGH_EVERY = 10  # photos, or more often while there are few
ENOUGH_AUDITS, MORE_AUDITS = 30, 10  # for an accuracy, and if its interval is still too wide
FEWEST_TAUGHT = 40  # photos. Until then, a label is better spent on teaching than on an audit.
MAX_CAMERAS = 64
IDLE_FOR = 24 * 3600  # seconds behind the other cameras, after which one no longer counts


class Summary(Struct, frozen=True):
    """What is remembered of a camera's traffic when its photos are gone."""

    camera: str = ""
    seen_at: float = 0.0
    is_shifted: bool = False
    since: float = 0.0  # the latest shift. Audits of earlier answers say nothing of this traffic.
    similar: Accuracy | None = None  # of the taught photos that stand in for it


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
        self._window: deque[tuple[float, Sighting]] = deque(maxlen=WINDOW)  # with their times
        self._space, self._token = "", object()  # of the judge that last weighed them
        self._evidence, self._unweighed = Evidence(), 0
        self._lock = threading.RLock()

    def __len__(self) -> int:
        return len(self._window)

    def answer(self, judge: Judge, seen: Sighting, now: float = 0.0) -> Judgement:
        """Takes note of a new photo, and gives its verdict."""
        with self._lock:
            self._follow(judge)
            if not self._repeats_last(seen):
                self._window.append((now, seen))
                self._unweighed += 1
            return self.verdict(judge, seen)

    def answer_all(self, judge: Judge, sightings: list[Sighting]) -> list[Judgement]:
        """For photos that are all at hand. The first ones are judged in the light of the next."""
        with self._lock:
            self._follow(judge)
            self._window.extend((0.0, seen) for seen in sightings[: shift.SPAN])
            self._weigh(judge)
            first = [self.verdict(judge, seen) for seen in sightings[: shift.SPAN]]
            return first + [self.answer(judge, seen) for seen in sightings[shift.SPAN :]]

    def verdict(self, judge: Judge, seen: Sighting) -> Judgement:
        with self._lock:
            self._follow(judge)
            if self._unweighed >= min(WEIGH_EVERY, 1 + len(self._window) // 8):
                self._weigh(judge)
            # A few photos cannot show a shift, so each must be familiar by itself.
            may_be_sure = len(self._window) >= shift.FEWEST or judge.is_familiar(seen)
            sure_from = self._evidence.sure_from if may_be_sure else {}
            return judge.verdict(seen, sure_from.get(seen.answer, math.inf))

    def standing(self, judge: Judge) -> Standing:
        with self._lock:
            self._follow(judge)
            if self._unweighed:
                self._weigh(judge)
            summary, evidence = self.summary, self._evidence
        audited, audits = evidence.audited, evidence.audited.count if evidence.audited else 0
        # After a shift, the taught photos can flatter a model by 25 points.
        guess = None if summary.since else _safer(summary.similar, judge.findings.accuracy)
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

    def _repeats_last(self, seen: Sighting) -> bool:
        """The page asks about its photo again whenever the model changes."""
        return bool(self._window) and np.array_equal(self._window[-1][1].sketch, seen.sketch)

    def _follow(self, judge: Judge) -> None:
        if judge.token is self._token:
            return
        if self._space not in ("", judge.space):
            self._window.clear()
            self.summary = Summary(self.summary.camera, self.summary.seen_at)
        if judge.model.frozen and self._window:  # Otherwise features drift, and old places stand.
            places = judge.place(np.stack([seen.sketch for _, seen in self._window]))
            moved = zip([*self._window], places, strict=True)
            self._window = deque(((t, s._replace(place=p)) for (t, s), p in moved), WINDOW)
        self._space, self._token, self._unweighed = judge.space, judge.token, WINDOW

    def _weigh(self, judge: Judge) -> None:
        window, old = self._window, self.summary
        is_shifted = shift.is_shifted(judge, [s for _, s in window], was_shifted=old.is_shifted)
        while is_shifted and not old.is_shifted and len(window) > shift.FEWEST:
            window.popleft()  # It came before the shift.
        since = window[0][0] if is_shifted and len(window) >= shift.FEWEST else old.since
        audits = [a for a in judge.audits if a.camera == old.camera and a.time >= since]
        evidence = Evidence.weigh(judge, [seen for _, seen in window], audits)
        self._evidence = evidence._replace(sure_from={}) if is_shifted else evidence
        similar = evidence.similar if evidence.scenes >= shift.FEWEST else old.similar
        self.summary = replace(old, is_shifted=is_shifted, since=since, similar=similar)
        if window:
            self.summary = replace(self.summary, seen_at=window[-1][0])
        self._unweighed = 0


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
        telling = [each for t, each in found.items() if each.estimates or t.summary.since]
        return sorted(telling, key=lambda each: each.camera) or [self[""].standing(judge)]

    def to_audit(self, judge: Judge) -> dict[str, float]:
        """The cameras whose accuracy only audits can tell, and since when their photos count."""
        standings = self.standings(judge) if judge.taught >= FEWEST_TAUGHT else []
        return {s.camera: self[s.camera].summary.since for s in standings if s.labels_needed}

    def _active(self) -> list[Traffic]:
        with self._lock:
            every = [*self._traffic.values()]
        oldest = max((traffic.summary.seen_at for traffic in every), default=0) - IDLE_FOR
        return [traffic for traffic in every if not 0 < traffic.summary.seen_at < oldest]
