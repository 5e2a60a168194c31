"""The one loop that feeds a log to a learner, for experiments and for the live service alike."""

import logging
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, Protocol

import torch

from onstream_core.errors import BusDownError, BusError, SampleError, StateError
from onstream_core.outages import Outage
from onstream_core.records import Entry
from onstream_core.settings import Limits
from onstream_learner.checkpoints import Checkpoints
from onstream_learner.learner import Learner
from onstream_learner.reader import Log, Position, Reader
from onstream_learner.resolving import resolve
from onstream_learner.settings import LoopSettings
from onstream_learner.state import State

POLL = 0.02  # seconds
RETRY = 0.5
CORES = torch.get_num_threads()
MOST_THREADS = 8  # A small batch cannot keep more busy.

log = logging.getLogger(__name__)


class Listener(Protocol):
    def ready(self, loop: "Loop") -> bool:
        """Whether learning may begin."""

    def tick(self, loop: "Loop", now: float) -> None:
        """Called after each record, and every so often while there are none."""

    def reject(self, entry: Entry, reason: str) -> None: ...


@contextmanager
def _flushing_denormals() -> Iterator[None]:
    """Numbers too small to matter build up in training, and slow a CPU's step by a third."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


class Loop:
    """Resumes from `folder`, which the caller has claimed."""

    def __init__(
        self, log: Log, folder: Path, values: Mapping[str, Any], *, alone: bool = False
    ) -> None:
        """`alone` says that no producer or API needs a core."""
        self.folder = folder
        self.settings = LoopSettings.pick(values)
        learning = resolve(values)
        # Other methods keep the services' thread count, and so learn the same bits as they do.
        spare = not (alone and learning.method == "frozen")
        torch.set_num_threads(self.settings.threads or min(max(CORES - spare, 1), MOST_THREADS))
        self.learner = Learner(learning, Limits.pick(values))
        self.position = Position(log.identity)
        self.checkpoints = Checkpoints(folder)
        if checkpoint := self.checkpoints.load():
            self._check_fit(checkpoint.learner)
            self.learner.restore(checkpoint.learner, checkpoint.held_out)
            self.position = checkpoint.position
        self.reader = Reader(log, self.position, skip_gap=self.settings.skip_gap)
        self.checkpoint_failures = 0
        self._skipped = self.settings.skipped
        self._tried_at, self._tried_records = time.monotonic(), self.position.records

    @_flushing_denormals()
    def run(self, listener: Listener, stop: threading.Event, *, until_end: bool) -> bool:
        """Learn until `stop`. With `until_end`, return True at an end that nothing follows."""
        outage = Outage("The learner is waiting.", "the learner has the bus again")
        while not (stop.is_set() or (until_end and self.reader.ended)):
            try:
                if not (listener.ready(self) and self._learn_some(listener, stop)):
                    time.sleep(POLL)
                outage.end()
            except BusDownError as error:  # The position stands at the record that met it.
                outage.note(error)
                self._save_if_due(time.monotonic())
                time.sleep(RETRY)
            except BusError:
                self._save()
                raise
        self._save()
        return until_end and self.reader.ended

    def _learn_some(self, listener: Listener, stop: threading.Event) -> bool:
        """Returns whether there were any records."""
        started = time.monotonic()
        entries = self.reader.fetch(self._skipped)
        for entry in entries:
            self._apply(entry, listener)
            self.reader.advance(entry)
            if (entry.partition, entry.offset) == self._skipped:
                self._save()  # so that the next start need not skip it again
            now = time.monotonic()
            self.position.seconds, started = self.position.seconds + now - started, now
            self._tick(listener, now)
            if stop.is_set():
                break
        if not entries:
            self._tick(listener, time.monotonic())
        return bool(entries)

    def _apply(self, entry: Entry, listener: Listener) -> None:
        try:
            if (entry.partition, entry.offset) == self._skipped:
                raise SampleError("passed over with --skip-record")
            if not self.reader.is_copy(entry):
                self.learner.apply(entry.record)
        except SampleError as error:
            listener.reject(entry, str(error))
            self.position.rejected += 1
        except Exception as error:
            error.add_note(f"If this recurs, try --skip-record {entry.partition}:{entry.offset}")
            raise

    def _tick(self, listener: Listener, now: float) -> None:
        self._save_if_due(now)
        listener.tick(self, now)

    def _save_if_due(self, now: float) -> None:
        settings = self.settings
        if (
            now - self._tried_at >= settings.checkpoint_seconds
            or self.position.records - self._tried_records >= settings.checkpoint_every
        ):
            try:
                self._save()
            except StateError as error:  # The log still has all that the last checkpoint lacks.
                self.checkpoint_failures += 1
                log.warning("%s", error)

    def _save(self) -> None:
        self._tried_at, self._tried_records = time.monotonic(), self.position.records
        if self.position.records > self.checkpoints.records_saved:
            self.checkpoints.save(self.learner, self.position)

    def _check_fit(self, state: State) -> None:
        saved = state["settings"]
        changes = [
            f"{name}={saved[name]} (now {value})"
            for name, value in asdict(self.learner.settings).items()
            if name != "device" and saved.get(name, value) != value
        ]
        if changes:
            raise StateError(
                f"{self.folder} was learned with {', '.join(changes)}: "
                "give the same settings, or start anew with --fresh"
            )
        if state["method_sha256"] != self.learner.method_sha256:
            log.warning("the method's file has changed since learning began: --fresh starts anew")
