"""UCL's two-tier memory (algorithm 1): a FIFO, and a long-term tier fed by what the FIFO ejects."""

import numpy as np
from numpy.typing import NDArray

from onstream_learner.memory import turns
from onstream_learner.memory.policies import POLICIES, Indices
from onstream_learner.state import State

FREE = -1


class Memory:
    """Slot numbers and labels only, on the host. A sample keeps its slot when it changes tier."""

    def __init__(
        self, size: int, short_size: int, policy: str, rng: np.random.Generator, *, in_turn: bool
    ) -> None:
        self.short_size = short_size
        self.long_size = size - short_size
        self.labels = np.full(size, FREE)  # by slot
        self.short: Indices = np.empty(0, np.int64)  # slots, oldest first
        self.long: Indices = np.empty(0, np.int64)  # the same or, in turn, the next to draw first
        self._in_turn = in_turn
        self._offered = 0
        self.policy = POLICIES[policy]
        self._rng = rng

    def __len__(self) -> int:
        return len(self.short) + len(self.long)

    @property
    def slots(self) -> Indices:
        """Those that hold a sample."""
        return np.flatnonzero(self.labels != FREE)

    def add(self, label: int) -> int | None:
        """The slot for a new sample, or None if it is not kept."""
        if self.short_size and len(self.short) == self.short_size:
            self._eject()
        if not self.short_size and not self._make_room(label):
            return None
        slot = int(self.labels.argmin())  # a free one
        self.labels[slot] = label
        if self.short_size:
            self.short = np.append(self.short, slot)
        else:
            self._keep(slot)
        return slot

    def drop(self, slots: Indices) -> None:
        self.labels[slots] = FREE
        self.short, self.long = (tier[~np.isin(tier, slots)] for tier in (self.short, self.long))

    def relabel(self, slots: Indices, label: int) -> None:
        """In turn, they are drawn next."""
        self.labels[slots] = label
        if self._in_turn:
            self.long = self.long[np.isin(self.long, slots, invert=True).argsort(kind="stable")]

    def flush(self) -> None:
        """Empty the FIFO into the long-term tier, as at a task boundary."""
        while len(self.short):
            self._eject()

    def draw(self, count: int, short_share: float) -> Indices:
        """`count` slots. They repeat only where a tier or, in turn, a class has too few."""
        return np.concatenate([self._take(*part) for part in self.parts(count, short_share)])

    def parts(self, count: int, short_share: float) -> list[tuple[Indices, int]]:
        """The tiers that such a draw takes from, the FIFO first, and how many from each."""
        if not len(self.short) or not len(self.long):
            return [(self.short if len(self.short) else self.long, count)]
        from_short = int(np.ceil(round(count * short_share, 6)))
        return [(self.short, from_short), (self.long, count - from_short)]

    def expected_shares(self, count: int, short_share: float, classes: int) -> NDArray[np.float64]:
        """The share of such a draw that each class has on average."""
        shares = np.zeros(classes)
        for tier, part in self.parts(count, short_share):
            labels = self.labels[tier]
            if self._takes_turns(tier):
                shares += turns.shares(labels, classes) * (part / count)
            else:
                shares += np.bincount(labels, minlength=classes) * (part / count / len(tier))
        return shares

    def class_sizes(self, classes: int, slots: Indices | None = None) -> Indices:
        """In both tiers, or in these slots."""
        return np.bincount(self.labels[self.slots if slots is None else slots], minlength=classes)

    def state(self) -> State:
        arrays = {name: getattr(self, name).tolist() for name in ("labels", "short", "long")}
        return arrays | {"offered": self._offered}

    def restore(self, state: State) -> None:
        for name in "labels", "short", "long":
            setattr(self, name, np.array(state[name], np.int64))
        self._offered = state["offered"]

    def _takes_turns(self, tier: Indices) -> bool:
        return self._in_turn and tier is self.long

    def _take(self, tier: Indices, count: int) -> Indices:
        if not self._takes_turns(tier):
            return self._rng.choice(tier, count, replace=count > len(tier))
        drawn = turns.next_up(self.labels[tier], count, self._rng)
        self.long = np.concatenate([np.delete(tier, drawn), tier[[*dict.fromkeys(drawn)]]])
        return tier[drawn]

    def _keep(self, slot: int) -> None:
        """In turn, a newcomer goes first."""
        self.long = np.append(slot, self.long) if self._in_turn else np.append(self.long, slot)

    def _eject(self) -> None:
        slot, self.short = self.short[0], self.short[1:]
        if self._make_room(self.labels[slot]):
            self._keep(slot)
        else:
            self.labels[slot] = FREE

    def _make_room(self, label: int) -> bool:
        """Offer a sample to the long-term tier. If it is wanted, there is now room for it."""
        self._offered += 1
        if len(self.long) < self.long_size:
            return True
        position = self.policy(self.labels[self.long], label, self._offered, self._rng)
        if position >= len(self.long):
            return False
        self.labels[self.long[position]] = FREE
        self.long = np.delete(self.long, position)
        return True
