"""The one loop that feeds a log to a learner, for experiments and for the live service alike."""

import threading
import time
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, Protocol

import torch

from onstream_core.errors import SampleError, StateError
from onstream_core.records import Record
from onstream_core.settings import Limits
from onstream_learner.checkpoints import Checkpoint, Checkpoints, Position
from onstream_learner.learner import Learner
from onstream_learner.presets import resolve
from onstream_learner.settings import LoopSettings

FETCH = 64
POLL = 0.02  # seconds
# One core is left for the producer and the API, and a small batch cannot keep many busy.
DEFAULT_THREADS = min(max(torch.get_num_threads() - 1, 1), 8)


class Log(Protocol):
    identity: str

    def read(self, offset: int, limit: int) -> list[Record]: ...


class Listener(Protocol):
    def tick(self, loop: "Loop", now: float) -> None:
        """Called after each record, and every so often while there are none."""

    def reject(self, record: Record, offset: int, reason: str) -> None: ...


class Loop:
    """Resumes from `folder`, which the caller has claimed."""

    def __init__(self, log: Log, folder: Path, values: Mapping[str, Any]) -> None:
        self.log = log
        self.folder = folder
        self.settings = LoopSettings.pick(values)
        torch.set_num_threads(self.settings.threads or DEFAULT_THREADS)
        self.learner = Learner(resolve(values), Limits.pick(values))
        self.position = Position(log.identity)
        self.checkpoints = Checkpoints(folder)
        if checkpoint := self.checkpoints.load():
            self._check_fit(checkpoint)
            self.learner.restore(checkpoint.learner, checkpoint.held_out)
            self.position = checkpoint.position
        self._saved_at = time.monotonic()

    def run(self, listener: Listener, stop: threading.Event, *, until_end: bool) -> bool:
        """Learn until `stop`. With `until_end`, return True at an end that nothing follows."""
        finished = False
        while not (finished or stop.is_set()):
            started = time.monotonic()
            records = self.log.read(self.position.offset, FETCH)
            for record in records:
                self._apply(record, listener)
                self._tick(listener)
                if stop.is_set():
                    break
            if records:
                self.position.seconds += time.monotonic() - started
            else:
                finished = until_end and self.learner.ended
                self._tick(listener)
                time.sleep(POLL)
        self._save()
        return finished

    def _apply(self, record: Record, listener: Listener) -> None:
        try:
            self.learner.apply(record)
        except SampleError as error:
            listener.reject(record, self.position.offset, str(error))
        self.position.offset += 1

    def _tick(self, listener: Listener) -> None:
        now = time.monotonic()
        unsaved = self.position.offset - self.checkpoints.newest_offset
        overdue = now - self._saved_at >= self.settings.checkpoint_seconds
        if overdue or unsaved >= self.settings.checkpoint_every:
            self._save()
        listener.tick(self, now)

    def _save(self) -> None:
        if self.position.offset > self.checkpoints.newest_offset:
            self.checkpoints.save(self.learner, self.position)
        self._saved_at = time.monotonic()

    def _check_fit(self, checkpoint: Checkpoint) -> None:
        saved = checkpoint.learner["settings"]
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
        if checkpoint.position.log != self.log.identity:
            raise StateError(
                f"{self.folder} was learned from another stream or bus: "
                "give the same one, or start anew with --fresh"
            )
