"""Keeps the library up with the log, on a thread of the learner's process.

The library reads the log by itself, and is usually ahead of the learner. All that it needs from the
learner is which samples were held out. A checkpoint waits until it has been told, so after a kill
the learner decides again on whatever the library has not heard.
"""

import logging
import math
import threading
import time
from dataclasses import asdict
from typing import Any, Self

import msgspec
from msgspec.structs import replace

from onstream_core.bus import Bus
from onstream_core.config.limits import Limits
from onstream_core.corrections.names import ClassNames
from onstream_core.corrections.rules import Decision
from onstream_core.errors import BusError, StateError
from onstream_core.library.erasing import has_erasures
from onstream_core.library.following import Follower
from onstream_core.library.reading import Library, Totals
from onstream_core.library.rows import Cursor
from onstream_core.library.transaction import Transaction, delete_unused_files, writing
from onstream_core.outages import OutageLog
from onstream_core.wire.messages import Announcement, LibraryStatus, Pin, Topic
from onstream_core.wire.receipts import Outcome
from onstream_core.wire.records import Relabel, Sample, Split, id_key
from onstream_learner.learner import Learner
from onstream_learner.library import facts
from onstream_learner.library.eraser import Eraser

# In seconds:
POLL_EVERY = 1.0  # unless somebody is waiting
YIELD_FOR = 0.12  # between turns: longer than another process waits before it asks for SQLite again
LONGEST_WAIT = 10.0
STUCK_AFTER = 30.0
LOG_LOSS_EVERY = 600.0

log = logging.getLogger(__name__)


class LibraryKeeper:
    def __init__(self, library: Library, follower: Follower, limits: Limits) -> None:
        self._library, self._follower, self._limits = library, follower, limits
        self._thread = threading.Thread(target=self._run, name="library", daemon=True)
        self._changed, self._wake = threading.Condition(), threading.Event()
        self._outage = OutageLog(
            "Learning goes on, and the library will catch up.", "the library is back"
        )
        self._splits: dict[int, Split] = {}  # by key: the learner's choices, yet to be written
        self._inherited: tuple[dict[str, str], list[int]] | None = None  # None once it is open
        self._begun = self._finished = 0  # updates
        self._closing, self._busy_since = False, math.inf
        self._totals = Totals(0, 0, 0, 0)
        self._first_waiting: dict[int, int] = {}
        self._lost, self._loss_logged_at = 0, -math.inf
        self._facts: dict[str, Any] = {}  # yet to be written
        self._served: tuple[Announcement | None, Pin | None] = None, None
        self._has_erasures = False
        self.eraser = Eraser(library, follower.bus, lambda: self._has_erasures)

    def start(self, learner: Learner) -> None:
        """Call once this learner is the only one on its topics."""
        self._splits = dict.fromkeys(learner.scoreboard.held_out.keys.tolist(), Split.TEST)
        self._inherited = learner.known.aliases, [*learner.removed]
        self._facts = {facts.SETTINGS: asdict(learner.settings)}
        self._wake.set()
        self._thread.start()

    def note(self, decision: Decision, learner: Learner) -> None:
        """Hear what the learner has just done with a record. It never blocks.

        An undo may bring a sample back with the split that the library had guessed, before it heard
        of the learner's draw. So the learner's last word counts, and not only its first.
        """
        item = decision.change
        if not isinstance(item, Sample | Relabel):
            return
        key, split = id_key(item.id), item.split
        if isinstance(item, Sample) and split is None:
            split = Split.TEST if decision.outcome is Outcome.HELD_OUT else Split.TRAIN
        elif not (split and item.split_was_drawn):
            return
        elif key in learner.scoreboard.held_out:
            split = Split.TEST
        elif learner.method.row_of(key) is not None:
            split = Split.TRAIN
        with self._changed:
            self._splits[key] = split

    def wait(self) -> None:
        """Wait until the library has all that the learner does, unless it is away or far behind."""
        with self._changed:
            target = self._begun + 1
            self._wake.set()
            self._changed.wait_for(
                lambda: self._finished >= target or not self._is_available(), LONGEST_WAIT
            )

    def needed_offsets(self, partitions: int) -> tuple[int, ...]:
        """For each partition, the oldest record that the library may still have to read."""
        cursors = self._follower.cursors
        return tuple(
            self._first_waiting.get(n, cursors[n].offset if n in cursors else 0)
            for n in range(partitions)
        )

    def status(self, offsets: tuple[int, ...]) -> LibraryStatus:
        """`offsets` are the learner's."""
        cursors, limit = self._follower.cursors, self._library.settings.max_bytes
        lag = sum(max(at - cursors[n].offset, 0) for n, at in enumerate(offsets) if n in cursors)
        return LibraryStatus(
            available=self._is_available(),
            max_size=int(limit) if limit < math.inf else None,
            lag=lag,
            **self._totals._asdict(),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._thread.is_alive():
            self.wait()
            self._closing = True
            self._wake.set()
            self._thread.join(LONGEST_WAIT)

    def _is_available(self) -> bool:
        is_stuck = time.monotonic() - self._busy_since > STUCK_AFTER
        return self._thread.is_alive() and not (self._outage.ongoing or is_stuck)

    def _run(self) -> None:
        while not self._closing:
            self._wake.wait(POLL_EVERY)
            self._wake.clear()
            with self._changed:
                self._begun += 1
                splits, self._splits = self._splits, {}
            try:
                self._update(splits)
            except (StateError, BusError) as error:
                self._outage.note(error)
            else:
                self._outage.end()
            with self._changed:
                self._splits, self._finished = splits | self._splits, self._begun
                self._busy_since = math.inf
                self._changed.notify_all()

    def _update(self, splits: dict[int, Split]) -> None:
        """Empties `splits` once they are written."""
        self._busy_since = time.monotonic()
        if self._inherited:
            self._open(*self._inherited)
        ends = [offsets.stop for offsets in self._follower.bus.offsets(Topic.SAMPLES)]
        is_behind = not _has_read(self._follower.cursors, ends)
        is_due = bool(is_behind or splits or self._totals.waiting or self._outage.ongoing)
        while is_due and not self._closing:
            with self._follower.turn(self._library, self._limits) as (transaction, at_end):
                if has_read := at_end or _has_read(transaction.cursors, ends):
                    _set_splits(transaction, splits)
                is_due = self._follower.store_waiting_images(transaction) or not has_read
            if has_read:
                splits.clear()
            self._busy_since = time.monotonic()
            time.sleep(YIELD_FOR * is_due)
        self._write_facts()
        self._measure()

    def _write_facts(self) -> None:
        bus = self._follower.bus
        if (served := (bus.latest(Announcement), bus.latest(Pin))) != self._served and served[0]:
            self._facts[facts.SERVED] = msgspec.to_builtins(served)
        if self._facts:
            with writing(self._library, self._limits) as transaction:
                for name, value in self._facts.items():
                    transaction.set_fact(name, value)
            self._facts, self._served = {}, served

    def _open(self, aliases: dict[str, str], removed: list[int]) -> None:
        open_for_learner(self._library, self._follower.bus, self._limits, aliases, removed)
        self._lost, self._inherited = self._library.totals().lost, None

    def _measure(self) -> None:
        self._has_erasures = has_erasures(self._library)
        was_full, self._totals = self._totals.waiting, self._library.totals()
        self._first_waiting = self._library.first_waiting() if self._totals.waiting else {}
        if self._totals.waiting and not was_full:
            log.warning(
                "the library is full, so new images wait in the log: "
                "raise max_library_gb, or remove samples"
            )
        lost, now = self._totals.lost, time.monotonic()
        if lost > self._lost and now - self._loss_logged_at >= LOG_LOSS_EVERY:
            log.warning(
                "%s records left the log while the library was full, away or off, "
                "so it lacks their labels",
                f"{lost - self._lost:,}",
            )
            self._lost, self._loss_logged_at = lost, now


def open_for_learner(
    library: Library, bus: Bus, limits: Limits, aliases: dict[str, str], removed: list[int]
) -> None:
    """If the library has missed records, the learner still knows their corrections."""
    library.database.create()
    delete_unused_files(library)  # A crash may have left some.
    starts = [offsets.start for offsets in bus.offsets(Topic.SAMPLES)]
    has_gap = any(starts) and not _has_read(library.cursors(bus.identity), starts)
    with writing(library, limits) as transaction:
        transaction.set_fact("limits", asdict(limits))
        if has_gap:
            if not transaction.samples:
                transaction.names = ClassNames.of(aliases)
            for key in removed:
                transaction.erase(key, starts, for_good=True)


def _has_read(cursors: dict[int, Cursor], ends: list[int]) -> bool:
    return all(n in cursors and cursors[n].offset >= end for n, end in enumerate(ends))


def _set_splits(transaction: Transaction, splits: dict[int, Split]) -> None:
    transaction.look_up(splits)
    for key, split in splits.items():
        if (row := transaction.get(key)) and row.split_was_drawn:
            transaction.put(key, replace(row, split=split))
