"""Keeps the photos that show one thing on one side: all trained on, or all held out."""

from collections import OrderedDict
from collections.abc import Iterable

import numpy as np

from onstream_core.wire.records import Split, id_key
from onstream_learner.ids import RecentIds
from onstream_learner.state import State


class Groups:
    """Remembers the last `window` samples that have a group. Samples and groups are keys."""

    def __init__(self, window: int) -> None:
        self.of_samples: OrderedDict[int, int] = OrderedDict()
        self.trained, self._held_out, self._window = RecentIds(window), RecentIds(window), window

    def join(self, key: int, name: str) -> None:
        """Without a `name`, the sample keeps the group that it has, if any."""
        if name:
            self._add(key, id_key(name))

    def leave(self, key: int) -> None:
        """A group that was trained on stays so, since the weights may still know it."""
        group = self.of_samples.pop(key, None)
        if group is not None and group in self._held_out and group not in self.of_samples.values():
            self._held_out.discard(group)

    def side(self, key: int) -> Split | None:
        """That of the sample's group, if it has one that has a side."""
        if (group := self.of_samples.get(key)) is None:
            return None
        if group in self.trained:
            return Split.TRAIN
        return Split.TEST if group in self._held_out else None

    def hold_out(self, key: int) -> None:
        if key in self.of_samples:
            self._held_out.add(self.of_samples[key])

    def train(self, key: int, held_out: Iterable[int]) -> list[int]:
        """Returns those of the `held_out` samples that can no longer be scored."""
        if (group := self.of_samples.get(key)) is None or group in self.trained:
            return []
        self.trained.add(group)
        if group not in self._held_out:
            return []
        return [other for other in held_out if self.of_samples.get(other) == group]

    def state(self) -> State:
        return {
            "of_samples": np.array([*self.of_samples.items()], np.int64),
            "trained": self.trained.state(),
            "held_out": self._held_out.state(),
        }

    def restore(self, state: State) -> None:
        for key, group in state["of_samples"].tolist():
            self._add(key, group)
        self.trained.restore(state["trained"])
        self._held_out.restore(state["held_out"])

    def _add(self, key: int, group: int) -> None:
        self.of_samples[key] = group
        if len(self.of_samples) > self._window:
            self.of_samples.popitem(last=False)
