"""Where in the log the last action began, so that a rollback can go to the model before it."""

from msgspec import Struct

from onstream_core.wire.origin import Origin
from onstream_core.wire.records import Entry

RUN_GAP_MS = 1000  # Single samples that follow each other this closely come from one script.
OUTLASTS_STREAM_MS = 600_000
MOST_KEPT = 20  # actions, whose records may be interleaved


class LastAction(Struct):
    start: int | None = None  # the sum of the offsets before its first record
    stamp: int = 0  # of its last record
    is_one_sample: bool = False
    recent: dict[str, int] = {}  # where each action began, by its id, with the latest last

    def note(self, entry: Entry, offset: int, *, is_sample: bool) -> None:
        """Call for each record that changes the learner. A producer's are in no action."""
        action, stamp = Origin.of(entry.record).action, entry.stamp or 0
        if not action:
            if stamp - self.stamp > OUTLASTS_STREAM_MS:
                self.start = None
            return
        is_one_sample = is_sample and action not in self.recent
        self.recent[action] = start = self.recent.pop(action, offset)
        if not (is_one_sample and self.is_one_sample and stamp - self.stamp <= RUN_GAP_MS):
            self.start = start
        self.stamp, self.is_one_sample = stamp, is_one_sample
        if len(self.recent) > MOST_KEPT:
            del self.recent[next(iter(self.recent))]
