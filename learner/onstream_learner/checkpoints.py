"""A learner's whole state on disk, with its place in the log."""

import logging
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import msgspec

from onstream_core import archive
from onstream_core.errors import StateError
from onstream_learner.learner import Learner
from onstream_learner.reader import Position
from onstream_learner.state import State

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Checkpoint:
    position: Position
    learner: State
    held_out: State


class Kept(NamedTuple):
    records: int
    held_out: int
    log: str
    offsets: tuple[int, ...]


class Checkpoints:
    """The newest checkpoint and the one before it, numbered by the records read.

    Held-out samples are large and seldom change, so they have files of their own. Checkpoints take
    turns with two copies of them, so that no single damaged file can spoil both.
    """

    def __init__(self, state_folder: Path) -> None:
        self._folder = state_folder / "checkpoints"
        self._held_out = self._folder / "held-out"
        self._kept: list[Kept] = []  # oldest first
        self.saved_at: float | None = None

    @property
    def records_saved(self) -> int:
        return self._kept[-1].records if self._kept else 0

    def oldest_offsets(self, log: str) -> tuple[int, ...]:
        """Where a learner would read from again if the newest checkpoint were damaged."""
        return self._kept[0].offsets if len(self._kept) == 2 and self._kept[0].log == log else ()

    def save(self, learner: Learner, position: Position) -> None:
        held_out = learner.scoreboard.held_out
        copy = 2 * held_out.added
        if self._kept and self._kept[-1].held_out == copy:
            copy += 1
        tree = {
            "position": msgspec.to_builtins(position),
            "learner": learner.state(),
            "held_out": copy,
        }
        try:
            if copy not in (kept.held_out for kept in self._kept):
                path = self._held_out / archive.file_name(copy)
                archive.save(path, "held-out set", held_out.state())
            archive.save(self._folder / archive.file_name(position.records), "checkpoint", tree)
            self._kept, self.saved_at = [*self._kept[-1:], _kept(position, copy)], time.time()
        except OSError as error:
            raise StateError(
                f"cannot write a checkpoint in {self._folder} ({error.strerror}), "
                "so the last one stands: free some space, or mend the folder"
            ) from error
        finally:
            _sweep(self._folder, [kept.records for kept in self._kept])
            _sweep(self._held_out, [kept.held_out for kept in self._kept])

    def load(self) -> Checkpoint | None:
        """The newest that is whole, or None if none was ever written."""
        damage = []
        for number in reversed(archive.numbers(self._folder.glob("*"))):
            file = self._folder / archive.file_name(number)
            try:
                tree = archive.load(file, "checkpoint")
                path = self._held_out / archive.file_name(tree["held_out"])
                held_out = archive.load(path, "held-out set")
            except archive.DamagedError as error:
                damage.append(error)
                continue
            for problem in damage:
                log.warning("%s; going back to the checkpoint before it", problem)
            position = msgspec.convert(tree["position"], Position)
            self._kept, self.saved_at = [_kept(position, tree["held_out"])], file.stat().st_mtime
            return Checkpoint(position, tree["learner"], held_out)
        if damage:
            raise StateError(f"{damage[0]}: restore it from a backup, or start anew with --fresh")
        return None


def _kept(position: Position, held_out: int) -> Kept:
    return Kept(position.records, held_out, position.log, position.offsets)


def _sweep(folder: Path, kept: list[int]) -> None:
    """Delete the other archives, and whatever a crash left half-written."""
    stale = [archive.file_name(n) for n in archive.numbers(folder.glob("*")) if n not in kept]
    for path in [*(folder / name for name in stale), *folder.glob(".*.partial")]:
        path.unlink()
