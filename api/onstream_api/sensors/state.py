"""Makes a steady state of a sensor's answers. It has no clock and no I/O."""

import math
from typing import NamedTuple

from onstream_core.doubt.verdicts import Verdict
from onstream_core.wire.feedback import Answer

UNKNOWN, UNAVAILABLE = "unknown", "unavailable"

# In seconds:
OUTAGE_HOLD = 3  # A camera that is back sooner changes nothing.
# A state that answers have denied for this much longer than the hold, with none of them holding,
# gives way to `unknown`. An outage gives way sooner, whatever the hold.
MOST_DENIED, MOST_DENIED_OUTAGE = 30, 5
# The verdict `unknown` takes one in twenty photos of the known classes, and more in new light. That
# suits the review queue, but not a state, so a picture that is only just beyond it keeps its class.
# Unrelated photos lie about 0.4 from the taught ones. With few of those, the verdict is lenient.
CLEARLY_NOVEL, NEAR, MANY_TAUGHT = 0.6, 0.25, 20


def state_of(label: str) -> str:
    """A class that is named like one of the other two states is put in quotes."""
    return f'"{label}"' if label in (UNKNOWN, UNAVAILABLE) else label


class Reading(NamedTuple):
    state: str
    verdict: str | None
    time: float  # since when it has been so, at least

    @classmethod
    def of(cls, answer: Answer, distance: float, taught: int) -> "Reading":
        """`distance` is to the nearest of the `taught` photos."""
        verdict = answer.verdict
        is_near = (answer.novelty or 0) < CLEARLY_NOVEL and distance < NEAR
        if verdict == Verdict.UNKNOWN and is_near and taught >= MANY_TAUGHT and not answer.abnormal:
            verdict = Verdict.UNSURE
        is_known = answer.label is not None and verdict != Verdict.UNKNOWN
        return cls(state_of(str(answer.label)) if is_known else UNKNOWN, verdict, answer.time)


class HeldState:
    """The state that it begins with must not be shown until a reading has confirmed it."""

    def __init__(self, state: str, since: float, *, is_confirmed: bool) -> None:
        self.state, self.since, self.is_confirmed = state, since, is_confirmed
        self.verdict: str | None = None
        self._before_outage = state
        self._latest = Reading("", None, -math.inf)  # with the time from which it has held
        self._state_from = self._noticed_at = -math.inf  # of the latest reading's state
        self._denied_from = math.inf

    def update(self, reading: Reading, hold: float, now: float) -> None:
        if reading.state != self._latest.state:
            self._state_from, self._noticed_at = min(reading.time, now), now
        if reading[:2] != self._latest[:2]:
            self._latest = reading
        if reading.state == self.state:
            if not (self.is_confirmed and self.verdict) or now - self._latest.time >= hold:
                self.verdict = reading.verdict
            self.is_confirmed, self._denied_from = True, math.inf
            return
        self._denied_from = min(self._denied_from, now)
        is_out = self.state == UNAVAILABLE or not self.is_confirmed
        patience = MOST_DENIED_OUTAGE if is_out else hold + MOST_DENIED
        if now - self._state_from >= self._needed(reading.state, hold):
            self._change(reading.state, reading.verdict, self._noticed_at)
        elif now - self._denied_from >= patience and reading.state != UNAVAILABLE:
            self._change(UNKNOWN, None, now)

    def _needed(self, state: str, hold: float) -> float:
        if state == UNAVAILABLE:
            return OUTAGE_HOLD
        return 0 if self.state == UNAVAILABLE and state == self._before_outage else hold

    def _change(self, state: str, verdict: str | None, since: float) -> None:
        if state != self.state:
            self._before_outage = self.state
            self.state, self.since = state, round(max(since, self.since + 0.001), 3)
        self.verdict, self.is_confirmed, self._denied_from = verdict, True, math.inf
