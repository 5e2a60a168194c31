"""CLIB's learning-rate schedule, which needs no knowledge of the stream's length."""

import math
import statistics

from onstream_learner.state import State
from onstream_learner.training import saving

RATIO = 0.95
TURN = 10  # updates at one rate
TURNS_COMPARED = 10
CRITICAL_T = 1.734  # one-sided p = 0.05, with 2 × 10 − 2 degrees of freedom
SAVED = ("high", "at_low", "drops", "turn_drop", "turn_updates")


class AdaptiveRate:
    """Alternates between two close rates, and shifts both towards the one that works better."""

    def __init__(self, rate: float) -> None:
        self.high = rate
        self.at_low = False
        self.drops: list[list[float]] = [[], []]  # drops in loss, in recent turns at each rate
        self.turn_drop, self.turn_updates = 0.0, 0

    @property
    def current(self) -> float:
        return self.high * RATIO if self.at_low else self.high

    def record(self, drop: float, updates: int) -> None:
        """Record that the loss fell by `drop` in this many updates at the current rate."""
        self.turn_drop += drop
        self.turn_updates += updates
        if self.turn_updates < TURN:
            return
        self.drops[self.at_low] = [*self.drops[self.at_low], self.turn_drop][-TURNS_COMPARED:]
        self.at_low, self.turn_drop, self.turn_updates = not self.at_low, 0.0, 0
        high, low = self.drops
        if len(high) == len(low) == TURNS_COMPARED:
            lead = statistics.fmean(high) - statistics.fmean(low)
            error = math.sqrt(sum(map(statistics.variance, self.drops)) / TURNS_COMPARED)
            if abs(lead) > CRITICAL_T * error:
                self.high *= 1 / RATIO if lead > 0 else RATIO
                self.drops = [[], []]

    def state(self) -> State:
        return saving.gather(self, SAVED)

    def restore(self, state: State) -> None:
        saving.scatter(self, SAVED, state, "cpu")
